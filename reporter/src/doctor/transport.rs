//! Whether records get from the nodes to the store, and answers from there to the users.

use std::{fs, io::ErrorKind, time::Duration};

use sledger_record::spool::Spool;
use sledger_wire::{Address, Backlog, Remote, handshake::Server};

use super::{Check, Finding};
use crate::{
    model::query::{Ledger, Query},
    serve::Client,
    table::human::{self, count},
};

const MUNGE: Check = Check("munge");
pub const SERVER: Check = Check("server");
const SPOOL: Check = Check("node's spool");
const INBOX: Check = Check("store's inbox");

/// The timer of `sledger forward` comes round sooner.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub fn server(server: Server) -> Vec<Finding> {
    let (address, mut findings) = (server.address.clone(), Vec::new());
    if let Address::Tcp(_) = address {
        if let Err(error) = server.munge.round_trip() {
            let cure =
                "start munged, or name its socket in `munge_socket` of sledger.toml and plugstack.conf";
            return vec![MUNGE.problem(error, cure), SERVER.skipped(format_args!("{address} needs munge"))];
        }
        findings.push(MUNGE.ok("it makes and accepts credentials"));
    }
    let newest = Query { newest_first: true, limit: Some(1), ..Query::default() };
    findings.push(match Client::new(server).scan(&newest, &mut |_| Ok(())) {
        Ok(()) => SERVER.ok(format_args!("{address} answers")),
        Err(error) => SERVER.problem(
            format_args!("{error:#}"),
            "start `sledger serve` beside the store (systemctl enable --now sledger-serve), and open its port",
        ),
    });
    findings
}

pub fn spool(remote: &Remote) -> Finding {
    let backlog = Backlog::at(&remote.spool);
    let finding =
        waiting(SPOOL, backlog.spool(), "run `sledger forward` to see why, and enable sledger-forward.timer");
    match backlog.losses() {
        lost @ 1.. if finding.cure.is_none() => SPOOL.warning(
            format_args!("{} found no room in it", count(lost, "record")),
            format_args!("raise spool_max= in plugstack.conf, and delete {}/lost", remote.spool.display()),
        ),
        _ => finding,
    }
}

/// For a store whose server should empty the inbox every second.
pub fn inbox(inbox: &Spool) -> Finding {
    waiting(INBOX, inbox, "see the log of `sledger serve`: it is not running, or the disk is full")
}

fn waiting(check: Check, spool: &Spool, cure: &str) -> Finding {
    let files = match spool.files() {
        Ok(files) => files,
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => return check.skipped(format_args!("{}: {error}", spool.dir().display())),
    };
    let held = files.iter().filter_map(|file| fs::metadata(file).ok()).filter(|file| file.len() > 0);
    let (bytes, age) = held.fold((0, Duration::ZERO), |(bytes, age), file| {
        let ages = [file.created(), file.modified()].into_iter().filter_map(|time| time.ok()?.elapsed().ok());
        (bytes + file.len(), ages.fold(age, Duration::max))
    });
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
