//! The checks that depend on the settings: the store, the servers, and what the nodes have sent.

use std::{net::ToSocketAddrs, path::PathBuf};

use jiff::tz::TimeZone;
use sledger_model::{
    answer::{Answer, Caveat, Caveats},
    inquiry::Inquiry,
    query::{Ledger, Viewer},
};
use sledger_record::{
    Timestamp,
    spool::{INBOX, Spool},
};
use sledger_server::Client;
use sledger_site::{
    diagnostics::show_caveats,
    forward::is_backups_store,
    settings::{self, Settings, UserSetting},
};
use sledger_store::Store;
use sledger_wire::{Address, Destination, Remote};

use super::{
    access::{self, Writers},
    backup_controller,
    coverage::{self, COVERAGE},
    daemons::{self, is_controller},
    finding::{Check, Finding, Status, quoted},
    permissions::{self, Account, is_same},
    queue,
    settings::unknown_names,
    store,
    transport::{self, SERVER},
};

const STORE: Check = Check("store");

pub struct Site {
    pub settings: Settings,
    /// It may be on another host.
    pub store: PathBuf,
    pub may_open_store: bool,
    /// By an option or a variable, and not by the settings.
    pub is_store_named: bool,
    /// In place of the settings' server.
    pub server: Option<Address>,
    /// Jobs from then on should have node records.
    pub since: Timestamp,
}

pub fn check(site: &Site) -> Vec<Finding> {
    let destination = settings::plugstack_line().and_then(|line| Destination::parse(&line.arguments).0);
    let remote = if let Some(Destination::Server(remote)) = destination { Some(remote) } else { None };
    let for_users = site.server.clone().map_or_else(|| site.settings.site_server(), |named| Ok(Some(named)));

    let mut findings = site.check_store(remote.is_some() || matches!(for_users, Ok(Some(_))));
    let on_servers = match &for_users {
        Ok(for_users) => site.check_servers(for_users.as_ref(), remote.as_ref()),
        Err(error) => vec![SERVER.problem(format_args!("{error:#}"), "correct that setting")],
    };
    let answers = on_servers.iter().all(|finding| finding.status != Status::Problem);
    findings.extend(on_servers.into_iter().chain(remote.as_ref().map(transport::spool)));

    let caveats = Caveats::default();
    let ledger: Option<Box<dyn Ledger>> = match (Store::open(&site.store), for_users) {
        (Ok(store), _) if !is_backups_store(&site.store) => {
            let everyones = store.view(Viewer::Admin);
            if site.is_the_sites_store() {
                findings.extend(unknown_names(&site.settings, Inquiry::new(&everyones, &caveats)));
            }
            Some(Box::new(everyones))
        }
        (_, Ok(Some(address))) if answers => Some(Box::new(Client::new(site.settings.server_at(address)))),
        _ => None,
    };
    let inquiry = ledger.as_deref().map(|ledger| Inquiry::new(ledger, &caveats));
    findings.extend(inquiry.map(queue::check).unwrap_or_default());
    findings.push(match inquiry.map(|inquiry| coverage::check(inquiry, site.since)) {
        Some(Ok(finding)) => finding,
        Some(Err(error)) => COVERAGE.skipped(format_args!("{error:#}")),
        None => COVERAGE.skipped("no jobs can be read from here"),
    });
    let met = caveats.so_far().into_iter().filter(|caveat| !matches!(caveat, Caveat::Pruned(_)));
    show_caveats(Answer::new(findings, met.collect()), &TimeZone::UTC)
}

impl Site {
    fn is_the_sites_store(&self) -> bool {
        self.settings.site_store().is_some_and(|store| is_same(&store, &self.store))
    }

    fn server_account(&self) -> Account {
        self.settings
            .server_user
            .as_ref()
            .and_then(UserSetting::uid)
            .map_or_else(Account::slurm_user, Account::of)
    }

    fn check_store(&self, has_server: bool) -> Vec<Finding> {
        let dir = &self.store;
        if !(dir.is_dir() && self.may_open_store) {
            return vec![self.absent_store()];
        }
        let is_backups = is_backups_store(dir);
        let is_served = has_server && !is_backups && self.is_the_sites_store();
        let is_the_controllers = settings::controller_store().is_some_and(|store| is_same(&store, dir));
        let writers = Writers {
            controller: is_the_controllers.then(Account::slurm_user),
            server: is_served.then(|| self.server_account()),
        };
        let mut findings = access::check(dir, &writers);
        if is_backups {
            findings.push(backup_controller::check(dir));
        } else if has_server {
            findings.push(transport::inbox(&Spool::at(dir.join(INBOX))));
        }
        // A store that cannot be written would pass for damaged.
        match access::obstacle(dir, &writers) {
            None => findings.extend(store::check(dir)),
            Some(_) => {
                findings.push(STORE.skipped("its disk and content are checked once it can be written"))
            }
        }
        if is_served {
            findings.extend(daemons::outdated_server(&daemons::servers(self.server_account().uid), dir));
        }
        findings
    }

    fn absent_store(&self) -> Finding {
        let (dir, shown) = (&self.store, self.store.display());
        let is_due = self.is_store_named || (is_controller() && settings::controller_store().is_some());
        let is_hidden =
            dir.try_exists().is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
        if dir.is_dir() || is_hidden {
            return STORE.skipped(format_args!("only root and its owner can check {shown}"));
        } else if !is_due || dir.is_relative() && !self.is_store_named {
            return STORE.skipped("there is none on this host");
        }
        permissions::unusable_folder(STORE, dir).unwrap_or_else(|| {
            let owner = quoted(Account::slurm_user().name.as_ref());
            let is_served = !daemons::servers(self.server_account().uid).is_empty();
            let restart = if is_served { " && systemctl restart sledger-serve" } else { "" };
            let cure =
                format!("if the path is right, run: install -d -m 700 -o {owner} {}{restart}", quoted(dir));
            STORE.problem(format_args!("there is no {shown}"), cure)
        })
    }

    fn check_servers(&self, for_users: Option<&Address>, for_nodes: Option<&Remote>) -> Vec<Finding> {
        let named_in = match (&self.server, &self.settings) {
            (Some(_), _) => "--server or SLEDGER_SERVER",
            (None, Settings { server: None, socket: None, .. }) => {
                "JobCompHost and JobCompPort of slurm.conf"
            }
            (None, _) => "sledger.toml",
        };
        let of_users = for_users.map(|address| (self.settings.server_at(address.clone()), named_in));
        // The plugin reads no sledger.toml.
        let of_nodes = for_nodes.map(|remote| (remote.server(settings::slurm_user()), "plugstack.conf"));
        let mut findings = Vec::<Finding>::new();
        for (server, named_in) in of_users.into_iter().chain(of_nodes) {
            for finding in transport::server(server, named_in, |address| self.cure_for_unreachable(address)) {
                if findings.iter().all(|known| known.found != finding.found) {
                    findings.push(finding);
                }
            }
        }
        if for_users.is_none() {
            let file = Settings::path();
            let cure = match settings::is_configless() {
                true => format!(
                    "put JobCompPort=6820 into the controller's slurm.conf, or set `server` in {}",
                    file.display()
                ),
                false => format!("run `sledger serve`, and set `server` or `socket` in {}", file.display()),
            };
            findings
                .push(SERVER.warning("none is configured for users, so they cannot see their jobs", cure));
        }
        findings
    }

    fn cure_for_unreachable(&self, address: &Address) -> String {
        const START: &str = "run: systemctl enable sledger-serve && systemctl restart sledger-serve";
        let name = match address {
            Address::Tcp(name) => name,
            Address::Unix(socket) => {
                return match socket.parent().filter(|folder| !folder.is_dir()) {
                    Some(folder) if !folder.ends_with("run/sledger") => {
                        let owner = quoted(self.server_account().name.as_ref());
                        START.replace("run:", &format!("run: install -d -o {owner} {} &&", quoted(folder)))
                    }
                    _ => START.to_owned(),
                };
            }
        };
        let Some(wanted) = name.to_socket_addrs().ok().and_then(|mut found| found.next()) else {
            return "make that name known to this host".to_owned();
        };
        let listened = self.settings.listen.as_ref().and_then(|listen| listen.to_socket_addrs().ok()?.next());
        let fits = listened.is_some_and(|listened| {
            listened.port() == wanted.port()
                && (listened.ip().is_unspecified() || listened.ip() == wanted.ip())
        });
        match (self.store.is_dir() && !is_backups_store(&self.store), fits) {
            (true, true) => START.to_owned(),
            (true, false) => format!(
                "set `listen = \"0.0.0.0:{}\"` in sledger.toml, and restart the server",
                wanted.port()
            ),
            (false, _) => {
                format!("run `sledger doctor` on the server's host, and open its port {}", wanted.port())
            }
        }
    }
}
