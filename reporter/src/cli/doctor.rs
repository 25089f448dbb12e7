//! `sledger doctor`

use std::{io::Write, path::Path};

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use sledger_record::spool::{INBOX, Spool};
use sledger_wire::{Address, Destination, Remote};

use super::{
    filter::time_argument,
    output::{self, FormatArgs},
    source::{StoreArgs, is_open_to_me},
};
use crate::{
    doctor::{Check, Finding, Status, coverage, plugins, store, transport},
    model::query::{Ledger, Viewer},
    serve::Client,
    store::Store,
    system::{
        diagnostics::stdout,
        settings::{self, Settings},
    },
    table::human::{count, printable},
};

/// Check this host's set-up, and give the cure for what is wrong
#[derive(clap::Args)]
#[command(after_help = "Run it on the controller after upgrading Slurm, before you restart slurmctld. \
It exits with 1 if it finds a problem.

Examples:
  sledger doctor
  sledger doctor --format json")]
pub struct Args {
    /// Look for jobs without node records from this time on
    #[arg(short = 'S', long, value_name = "TIME", default_value = "7d")]
    since: String,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    store: StoreArgs,
    /// The server [default: $SLEDGER_SERVER, or the site's]
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<Address>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (zone, mut out) = (TimeZone::system(), stdout());
        let mut findings = plugins::check();
        match Settings::load() {
            Ok(settings) => findings.extend(self.check_site(&settings, &zone)?),
            Err(error) => {
                findings.push(Check("sledger.toml").problem(format_args!("{error:#}"), "correct it"))
            }
        }
        let style = output::style(self.format.format, &zone);
        if style.is_table() {
            for Finding { check, status, found, cure } in &findings {
                writeln!(out, "{:<8} {check:<16} {}", status.name(), printable(found))?;
                cure.iter().try_for_each(|cure| writeln!(out, "{:>25} {}", "cure:", printable(cure)))?;
            }
        } else {
            style.write(&mut out, &Finding::columns(), &findings)?;
        }
        out.flush()?;
        match findings.iter().filter(|finding| finding.status == Status::Problem).count() {
            0 => Ok(()),
            problems => bail!("found {}", count(problems as u64, "problem")),
        }
    }

    fn check_site(&self, settings: &Settings, zone: &TimeZone) -> Result<Vec<Finding>> {
        let since = time_argument(&self.since, zone)?;
        let destination = settings::plugstack_line().and_then(|line| Destination::parse(&line.arguments).0);
        let remote = if let Some(Destination::Server(remote)) = destination { Some(remote) } else { None };
        let for_users =
            self.server.clone().or(super::source::server_in_environment()?).or(settings.site_server()?);
        let dir = self.store.site_dir().or_else(|_| self.store.dir())?;
        let is_here = dir.exists() && is_open_to_me(&dir);

        let mut findings = Vec::new();
        if is_here && (remote.is_some() || for_users.is_some()) {
            findings.push(transport::inbox(&Spool::at(dir.join(INBOX))));
        }
        findings.extend(if is_here { store::check(&dir) } else { vec![self.absent_store(&dir)] });
        let on_servers = check_servers(settings, for_users.clone(), remote.as_ref());
        let answers = on_servers.iter().all(|finding| finding.status != Status::Problem);
        findings.extend(on_servers.into_iter().chain(remote.as_ref().map(transport::spool)));

        let ledger: Option<Box<dyn Ledger>> = match (Store::open(&dir), for_users) {
            (Ok(store), _) => Some(Box::new(store.view(Viewer::Admin))),
            (Err(_), Some(address)) if answers => Some(Box::new(Client::new(settings.server_at(address)))),
            _ => None,
        };
        findings.push(match ledger.map(|ledger| coverage::check(&*ledger, since)) {
            Some(Ok(finding)) => finding,
            Some(Err(error)) => coverage::COVERAGE.skipped(format_args!("{error:#}")),
            None => coverage::COVERAGE.skipped("no jobs can be read from here"),
        });
        Ok(findings)
    }

    fn absent_store(&self, dir: &Path) -> Finding {
        let (check, shown) = (Check("store"), dir.display());
        let is_due = self.store.named().is_some()
            || (plugins::is_controller() && settings::controller_store().is_some());
        match (dir.try_exists(), is_due) {
            (Ok(false), true) => check.problem(
                format_args!("there is no {shown}"),
                format_args!("make it for SlurmUser: install -d -m 700 -o slurm {shown}"),
            ),
            (Ok(false), false) => check.skipped("there is none on this host"),
            _ => check.skipped(format_args!("only root and its owner can check {shown}")),
        }
    }
}

fn check_servers(
    settings: &Settings,
    for_users: Option<Address>,
    for_nodes: Option<&Remote>,
) -> Vec<Finding> {
    let of_nodes = for_nodes.map(|remote| settings.server_of(remote));
    let is_another = |address: &Address| of_nodes.as_ref().is_none_or(|server| server.address != *address);
    let of_users = for_users.clone().filter(is_another).map(|address| settings.server_at(address));
    let mut findings: Vec<_> = of_users.into_iter().chain(of_nodes).flat_map(transport::server).collect();
    if for_users.is_none() {
        let cure =
            format!("run `sledger serve`, and set `server` or `socket` in {}", Settings::path().display());
        findings.push(
            transport::SERVER.warning("none is configured for users, so they cannot see their jobs", cure),
        );
    }
    findings
}
