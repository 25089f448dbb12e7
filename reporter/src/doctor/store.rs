//! Whether the store is in a safe place and sound.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::table::human::{count, time};
use sledger_record::{
    Seconds, Timestamp,
    spool::{INBOX, LOST, Spool},
};
use sledger_store::{self as store, CURE_FOR_FULL_DISK, DiskFull, MailQueue, Store, Verdict};

use super::{
    finding::{Check, Finding, quoted},
    transport::backlog,
};

const PLACE: Check = Check("store's disk");
const CONTENT: Check = Check("store's content");

const NAMED_RECORDS: usize = 10;
/// Nothing shows that an import has made up for a record that was set aside.
const TOLD_FOR: Seconds = Seconds(7 * 86_400);

const NETWORK_FILE_SYSTEMS: &str = "nfs nfs4 cifs smb3 lustre gpfs beegfs ceph afs 9p panfs wekafs pvfs2 gfs2 ocfs2 \
    fuse.sshfs fuse.glusterfs fuse.ceph-fuse fuse.daos fuse.s3fs";

pub fn check(dir: &Path) -> Vec<Finding> {
    let content = content(dir).unwrap_or_else(|error| {
        let cure = "if it is damaged, stop the server, move ledger.db* aside, and copy in a backup's; \
            `sledger import` then fills the gap from sacct. The inbox keeps new records meanwhile";
        let cure = if error.is::<DiskFull>() { "make room, and check again" } else { cure };
        vec![CONTENT.problem(format_args!("{error:#}"), cure)]
    });
    [place(dir)].into_iter().chain(content).chain(refused_records(dir)).chain(damaged_mail(dir)).collect()
}

fn refused_records(dir: &Path) -> Option<Finding> {
    let inbox = Spool::at(dir.join(INBOX));
    let lost = Some(inbox.losses()).filter(|lost| *lost > 0)?;
    Some(CONTENT.warning(
        format_args!(
            "{} found no room while it was full or stalled, or met a fault that slurmctld's log names",
            count(lost, "record")
        ),
        format_args!(
            "`sledger import --since DATE` fills in what sacct has. Then run: rm {}",
            quoted(&inbox.dir().join(LOST))
        ),
    ))
}

fn place(dir: &Path) -> Finding {
    let shown = dir.display();
    match file_system_of(dir) {
        _ if store::is_full(dir) => PLACE.problem(
            format_args!("the disk of {shown} is full, or its quota is used up, so nothing can be stored"),
            CURE_FOR_FULL_DISK,
        ),
        Some(kind) if NETWORK_FILE_SYSTEMS.split(' ').any(|network| network == kind) => PLACE.problem(
            format_args!("{shown} is on a network file system ({kind}), where its database can be damaged"),
            "copy it to a local disk with `sledger backup`, and let other hosts ask `sledger serve`",
        ),
        _ if store::is_nearly_full(dir) => {
            PLACE.warning(format_args!("the disk of {shown} is nearly full"), CURE_FOR_FULL_DISK)
        }
        None => PLACE.skipped("/proc does not say which file system holds it"),
        Some(kind) => PLACE.ok(format_args!("{shown} is on a local file system ({kind})")),
    }
}

fn damaged_mail(dir: &Path) -> Option<Finding> {
    let faults = MailQueue::open(dir).ok()??.faults().ok()?;
    let found = format!("{} will not be sent: {:#}", count(faults.len() as u64, "job mail"), faults.first()?);
    Some(CONTENT.problem(found, "remove what is damaged"))
}

fn impossible_runs(verdict: &Verdict) -> Option<Finding> {
    let (runs @ 1.., named) = &verdict.impossible else { return None };
    let named = Vec::from_iter(named.iter().map(ToString::to_string)).join(", ");
    let found =
        format!("times or nodes that cannot be are taken as unknown in {}: {named}", count(*runs, "run"));
    Some(CONTENT.warning(found, "none; a wrong clock or a mangled dump is the usual cause"))
}

fn file_system_of(dir: &Path) -> Option<String> {
    let (dir, mounts) = (dir.canonicalize().ok()?, fs::read("/proc/self/mounts").ok()?);
    let holders = String::from_utf8_lossy(&mounts).into_owned();
    let holders = holders.lines().filter_map(|line| {
        let mut words = line.split(' ').skip(1);
        let (point, kind) = (words.next()?.replace("\\040", " "), words.next()?);
        dir.starts_with(&point).then_some((point.len(), kind))
    });
    holders.max_by_key(|(depth, _)| *depth).map(|(_, kind)| kind.to_owned())
}

fn content(dir: &Path) -> Result<Vec<Finding>> {
    if !Store::exists(dir) {
        return Ok(vec![CONTENT.skipped("it is empty")]);
    }
    let store = Store::open(dir)?;
    let verdict = store.verify()?;
    let traces = store.has_traces_of_the_forgotten()?.then(|| {
        CONTENT.problem(
            "a forgetting was interrupted, so its files still hold bytes of that person",
            format_args!("run: sledger rebuild --store {}", quoted(dir)),
        )
    });
    Ok([soundness(dir, &store, &verdict)?]
        .into_iter()
        .chain(impossible_runs(&verdict))
        .chain(traces)
        .collect())
}

fn soundness(dir: &Path, store: &Store, verdict: &Verdict) -> Result<Finding> {
    if verdict.faults > 0 {
        return Ok(CONTENT.problem(
            format_args!("the store is damaged in {}", count(verdict.faults, "place")),
            format_args!("run: sledger rebuild --store {}", quoted(dir)),
        ));
    }
    let folded = match store.is_writable().then(|| store.fold_inbox(Duration::from_secs(30))) {
        // The check of the disk has said so.
        Some(Err(error)) if error.is::<DiskFull>() && store::is_full(dir) => None,
        folded => folded.transpose()?,
    };
    if let Some(file) = folded.and_then(|folded| folded.from_newer_version.into_iter().next()) {
        return Ok(CONTENT
            .problem(format_args!("{} is from a newer slurm-ledger", file.display()), "upgrade sledger"));
    }
    // The inbox may have added some since the check.
    let runs = count(store.count_runs()?, "run");
    let (mut set_aside, torn) = (store.set_aside()?, store.damaged_records()?);
    set_aside.retain(|(_, found)| Timestamp::now().since(*found) < Some(TOLD_FOR));
    let named = set_aside
        .iter()
        .rev()
        .take(NAMED_RECORDS)
        .map(|(what, found)| format!("{what}, on {}", time(*found, &TimeZone::system())));
    let losses = [
        (!set_aside.is_empty()).then(|| {
            format!(
                "{} had to be set aside ({})",
                count(set_aside.len() as u64, "damaged record"),
                Vec::from_iter(named).join("; ")
            )
        }),
        (torn > 0).then(|| format!("{} in the inbox had been torn or damaged", count(torn, "record"))),
    ];
    Ok(match Vec::from_iter(losses.into_iter().flatten()).join(", and ").as_str() {
        "" if verdict.lacks_columns => CONTENT.warning(
            format_args!(
                "its database is sound, with {runs}, but lacks this version's columns, so reports are slow"
            ),
            format_args!("run: sledger rebuild --store {}", quoted(dir)),
        ),
        "" if store.inbox().is_some_and(|inbox| backlog(&inbox).is_ok_and(|(bytes, _)| bytes > 0)) => {
            CONTENT.ok(format_args!("its database is sound, with {runs}, and more records wait in its inbox"))
        }
        "" => CONTENT.ok(format_args!("its database is sound, with {runs}")),
        losses => CONTENT.warning(
            format_args!("its database is sound, but {losses}"),
            "`sledger import BACKUP` or `sledger import --since DATE` fills in what a backup or sacct has; \
             a crash, or a full or failing disk, is the usual cause",
        ),
    })
}
