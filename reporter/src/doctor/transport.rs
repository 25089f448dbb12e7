//! Whether records get from the nodes to the store, and answers from there to the users.

use std::{
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    time::{Duration, Instant},
};

use sledger_model::{
    query::{Ledger, Query},
    table::human::{self, count},
};
use sledger_record::spool::Spool;
use sledger_server::Client;
use sledger_site::{diagnostics::heed_damage, settings::Settings};
use sledger_wire::{
    Address, Authority, Backlog, Error, Method, Remote,
    handshake::{Purpose, Server},
};

use super::{
    finding::{Check, Finding, quoted},
    permissions,
};

const MUNGE: Check = Check("munge");
const AUTH_SLURM: Check = Check("auth/slurm");
pub const SERVER: Check = Check("server");
const SPOOL: Check = Check("node's spool");
const INBOX: Check = Check("store's inbox");

/// The timer of `sledger forward` comes round sooner.
pub const LONGEST_WAIT: Duration = Duration::from_secs(600);

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// Less than this may not hold one record with a timeline.
const SMALLEST_SPOOL: u64 = 1 << 20;

/// `named_in` says where the address comes from. `unreachable` gives the cure for a server that takes no connection.
pub fn server(server: Server, named_in: &str, unreachable: impl Fn(&Address) -> String) -> Vec<Finding> {
    let (address, mut findings) = (server.address.clone(), Vec::new());
    let of_site = Settings::read().unwrap_or_default().0.authority();
    let authority = Authority { munge: server.munge.clone(), ..of_site };
    match &address {
        Address::Tcp(_) => {
            let finding = credentials(&authority);
            if finding.cure.is_some() {
                return vec![finding, SERVER.skipped(format_args!("{address} needs a credential"))];
            }
            findings.push(finding);
        }
        Address::Unix(socket) => findings.extend(permissions::closed_socket(SERVER, socket)),
    }
    if let Err(error) = server.connect(Purpose::Query, Instant::now() + CONNECT_TIME) {
        let cure = match &error {
            Error::Untrusted(uid) => format!(
                "run the server as SlurmUser; or set `server_user = {uid}` in sledger.toml \
                and server_uid={uid} in plugstack.conf"
            ),
            Error::Sack(_) | Error::Refused(_) if authority.methods[0] != Method::Munge => {
                "give this host the slurm.key and the time of the server's, and restart the server if AuthType has changed"
                    .to_owned()
            }
            Error::Sack(_) => "the server uses auth/slurm: start sackd here, or restart the server if AuthType has changed".to_owned(),
            Error::Munge(_) if authority.methods[0] != Method::Munge => {
                "the server still uses munge; on its host, run: systemctl restart sledger-serve".to_owned()
            }
            Error::Refused(_) | Error::Munge(_) => {
                "give this host the munge key and the time of the server's, and restart munged".to_owned()
            }
            Error::Version { .. } => {
                "install the same version of slurm-ledger here and on the server's host".to_owned()
            }
            Error::Io(_) => format!("correct the address in {named_in}; or {}", unreachable(&address)),
            _ => format!("another program listens there: correct the address in {named_in}"),
        };
        findings.push(SERVER.problem(format_args!("cannot ask the server at {address}: {error}"), cure));
        return findings;
    }
    let newest = Query { newest_first: true, limit: Some(1), ..Query::default() };
    findings.push(match Client::new(server).scan(&newest, &mut |_| Ok(())).map(heed_damage) {
        Ok(()) => SERVER.ok(format_args!("{address} answers")),
        Err(error) => SERVER
            .problem(format_args!("{error:#}"), "see the server's log, and run `sledger doctor` on its host"),
    });
    findings
}

fn credentials(authority: &Authority) -> Finding {
    let check = if authority.methods[0] == Method::Munge { MUNGE } else { AUTH_SLURM };
    let Err(error) = authority.round_trip() else { return check.ok("it makes and accepts credentials") };
    let cure = match (&error, &authority.munge.socket) {
        (Error::Sack(_), _) => {
            "start this host's Slurm daemon, which on a login host is sackd, and take any disable_sack out of AuthInfo"
                .to_owned()
        }
        (_, Some(socket)) => format!(
            "start munged on {}, or correct `munge_socket` in sledger.toml and plugstack.conf",
            socket.display()
        ),
        (_, None) => "name munged's socket in `munge_socket` of sledger.toml and plugstack.conf, \
            or if it is stopped, run: systemctl restart munge"
            .to_owned(),
    };
    check.problem(error, cure)
}

/// slurmstepd writes there as root, and sends on whatever it finds.
fn spool_fault(remote: &Remote) -> Option<Finding> {
    let (dir, shown) = (&remote.spool, remote.spool.display());
    let is_open = fs::metadata(dir)
        .is_ok_and(|folder| folder.mode() & 0o022 != 0 || !permissions::is_slurms(folder.uid()));
    permissions::unusable_folder(SPOOL, dir)
        .or_else(|| {
            let (found, dir) = (format!("users can put records of their own into {shown}"), quoted(dir));
            is_open.then(|| SPOOL.problem(found, format_args!("run: chown root {dir} && chmod 700 {dir}")))
        })
        .or_else(|| {
            let found = format!("spool_max= is {} bytes, so records are lost in an outage", remote.spool_max);
            (remote.spool_max < SMALLEST_SPOOL)
                .then(|| SPOOL.warning(found, "write spool_max=64M in plugstack.conf"))
        })
}

pub fn spool(remote: &Remote) -> Finding {
    if let Some(fault) = spool_fault(remote) {
        return fault;
    }
    let backlog = Backlog::at(&remote.spool);
    let finding = waiting(SPOOL, backlog.spool(), "enable sledger-forward.timer, and run: sledger forward");
    match backlog.losses() {
        lost @ 1.. if finding.cure.is_none() => SPOOL.warning(
            format_args!("{} found no room in it", count(lost, "record")),
            format_args!(
                "raise spool_max= in plugstack.conf, and run: rm {}",
                quoted(&remote.spool.join(sledger_record::spool::LOST))
            ),
        ),
        _ => finding,
    }
}

/// For a store whose server should empty the inbox every second.
pub fn inbox(inbox: &Spool) -> Finding {
    waiting(INBOX, inbox, "see the server's log for the cause, and run: systemctl restart sledger-serve")
}

/// The bytes that wait in it, and for how long the oldest have.
pub fn backlog(spool: &Spool) -> io::Result<(u64, Duration)> {
    let files = match spool.files() {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        files => files?,
    };
    let held = files.iter().filter_map(|file| fs::metadata(file).ok()).filter(|file| file.len() > 0);
    Ok(held.fold((0, Duration::ZERO), |(bytes, age), file| {
        let ages = [file.created(), file.modified()].into_iter().filter_map(|time| time.ok()?.elapsed().ok());
        (bytes + file.len(), ages.fold(age, Duration::max))
    }))
}

fn waiting(check: Check, spool: &Spool, cure: &str) -> Finding {
    let (bytes, age) = match backlog(spool) {
        Ok(backlog) => backlog,
        Err(error) => return check.skipped(format_args!("{}: {error}", spool.dir().display())),
    };
    let (size, time) = (human::bytes(bytes as f64), human::duration(age.as_secs() as f64));
    match bytes {
        0 => check.ok("no record is waiting"),
        _ if age < LONGEST_WAIT => {
            check.ok(format_args!("{size} bytes of records have waited for up to {time}"))
        }
        _ => check.problem(
            format_args!(
                "a backlog of {size} bytes in {} has waited for up to {time}",
                spool.dir().display()
            ),
            cure,
        ),
    }
}
