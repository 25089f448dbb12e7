//! Whether the store is in a safe place and sound.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;
use jiff::tz::TimeZone;

use super::finding::{Check, Finding, quoted};
use crate::{
    store::Store,
    table::human::{count, time},
};

const PLACE: Check = Check("store's disk");
const CONTENT: Check = Check("store's content");

const NAMED_RECORDS: usize = 10;

const NETWORK_FILE_SYSTEMS: &str = "nfs nfs4 cifs smb3 lustre gpfs beegfs ceph afs 9p panfs wekafs pvfs2 gfs2 ocfs2 \
    fuse.sshfs fuse.glusterfs fuse.ceph-fuse fuse.daos fuse.s3fs";

pub fn check(dir: &Path) -> Vec<Finding> {
    let content = content(dir).unwrap_or_else(|error| {
        let cure = "if it is damaged, stop the server, move ledger.db* aside, and copy in a backup's; \
            `sledger import` then fills the gap from sacct. The inbox keeps new records meanwhile";
        CONTENT.problem(format_args!("{error:#}"), cure)
    });
    vec![place(dir), content]
}

fn place(dir: &Path) -> Finding {
    match file_system_of(dir) {
        None => PLACE.skipped("/proc does not say which file system holds it"),
        Some(kind) if NETWORK_FILE_SYSTEMS.split(' ').any(|network| network == kind) => PLACE.problem(
            format_args!(
                "{} is on a network file system ({kind}), where its database can be damaged",
                dir.display()
            ),
            "copy it to a local disk with `sledger backup`, and let other hosts ask `sledger serve`",
        ),
        Some(kind) => PLACE.ok(format_args!("{} is on a local file system ({kind})", dir.display())),
    }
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

fn content(dir: &Path) -> Result<Finding> {
    if !Store::exists(dir) {
        return Ok(CONTENT.skipped("it is empty"));
    }
    let store = Store::open(dir)?;
    let verdict = store.verify()?;
    if verdict.faults > 0 {
        return Ok(CONTENT.problem(
            format_args!("the store is damaged in {}", count(verdict.faults, "place")),
            format_args!("run: sledger rebuild --store {}", quoted(dir)),
        ));
    }
    let folded = store.is_writable().then(|| store.fold_inbox(Duration::from_secs(30))).transpose()?;
    if let Some(file) = folded.and_then(|folded| folded.from_newer_version.into_iter().next()) {
        return Ok(CONTENT
            .problem(format_args!("{} is from a newer slurm-ledger", file.display()), "upgrade sledger"));
    }
    let (set_aside, torn) = (store.set_aside()?, store.damaged_records()?);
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
                "its database is sound, with {}, but lacks this version's columns, so reports are slow",
                count(verdict.runs, "run")
            ),
            format_args!("run: sledger rebuild --store {}", quoted(dir)),
        ),
        "" => CONTENT.ok(format_args!("its database is sound, with {}", count(verdict.runs, "run"))),
        losses => CONTENT.warning(
            format_args!("its database is sound, but {losses}"),
            "`sledger import BACKUP` or `sledger import --since DATE` fills in what a backup or sacct has; \
             a crash, or a full or failing disk, is the usual cause",
        ),
    })
}
