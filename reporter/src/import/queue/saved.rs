//! The output of squeue and sacctmgr as someone saved it, with or without its header.

use std::io::{self, BufRead};

use anyhow::{Context, Result, bail, ensure};

use super::{Accounts, Cells, QueuedJob};

/// About two million jobs.
const MAX_BYTES: u64 = 256 << 20;

/// A table's columns in their usual order, each with the titles that a header may give it.
struct Layout<const N: usize> {
    columns: [&'static [&'static str]; N],
    /// The first so many columns must be there.
    needed: usize,
    /// Without a header, any further ones could be anything.
    unnamed: usize,
    command: &'static str,
}

const QUEUE: Layout<7> = Layout {
    columns: [
        &["user", "username"],
        &["st", "state", "statecompact"],
        &["qos"],
        &["tresalloc", "tres"],
        &["account"],
        &["partition"],
        &["jobid", "jobarrayid"],
    ],
    needed: 6,
    unnamed: 7,
    command: "squeue -h -r -O UserName:50,StateCompact,QOS:50,tres-alloc:1000,Account:50,Partition:200",
};

const ACCOUNTS: Layout<5> = Layout {
    columns: [
        &["account"],
        &["user"],
        &["grptres"],
        &["parname", "parentname"],
        &["defacct", "defaultaccount"],
    ],
    needed: 3,
    unnamed: 3,
    command: "sacctmgr -nop show assoc format=account,user,grptres",
};

pub fn read_queue(text: impl BufRead) -> Result<Vec<QueuedJob>> {
    let mut jobs = Vec::new();
    QUEUE.each_row(text, |[user, state, qos, tres, account, partition, id]| {
        let id = Some(id).filter(|id| !id.is_empty());
        jobs.extend(Cells { user, state, qos, tres, account, partition, id }.job()?);
        Ok(())
    })?;
    Ok(jobs)
}

pub fn read_accounts(text: impl BufRead) -> Result<Accounts> {
    let mut accounts = Accounts::default();
    ACCOUNTS.each_row(text, |[name, user, limits, parent, default]| {
        if !default.is_empty() {
            accounts.default_of_user.insert(user.into(), default.into());
        }
        accounts.add(name, user, limits, parent)
    })?;
    Ok(accounts)
}

impl<const N: usize> Layout<N> {
    fn each_row(&self, text: impl BufRead, mut visit: impl FnMut([&str; N]) -> Result<()>) -> Result<()> {
        let mut places: [Option<usize>; N] =
            std::array::from_fn(|place| (place < self.unnamed).then_some(place));
        // What came before the first row was a title if a header follows, and otherwise a fault.
        let (mut has_begun, mut early_fault) = (false, None);
        let text = io::read_to_string(text.take(MAX_BYTES + 1))?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is longer than the limit of 256 MiB");
        for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
            let cells = split(line);
            if cells.iter().all(|cell| cell.chars().all(|c| c == '-')) {
                continue;
            }
            if let Some(header) = self.header(&cells) {
                (places, has_begun, early_fault) = (header, true, None);
                continue;
            }
            let is_whole =
                places[..self.needed].iter().all(|place| place.is_some_and(|place| place < cells.len()));
            let row = places.map(|place| place.and_then(|place| cells.get(place)).map_or("", String::as_str));
            let read = || {
                if !is_whole {
                    bail!("it has {} of the {} columns of `{}`", cells.len(), self.needed, self.command);
                }
                visit(row)
            };
            match { read }().with_context(|| format!("line {}", index + 1)) {
                Err(fault) if !has_begun => early_fault = early_fault.or(Some(fault)),
                outcome => {
                    early_fault.take().map_or(outcome, Err)?;
                    has_begun = true;
                }
            }
        }
        early_fault.map_or(Ok(()), Err)
    }

    fn header(&self, cells: &[String]) -> Option<[Option<usize>; N]> {
        let plain = |cell: &String| cell.replace(['_', '-', ' '], "").to_ascii_lowercase();
        let places =
            self.columns.map(|titles| cells.iter().position(|cell| titles.contains(&plain(cell).as_str())));
        places[..self.needed].iter().all(Option::is_some).then_some(places)
    }
}

/// Commas part the cells only where nothing else does, since a list of TRES has its own.
fn split(line: &str) -> Vec<String> {
    let first = line.trim_start().find([' ', ',']).map(|at| line.trim_start().as_bytes()[at]);
    let separator = b"|\t;".iter().copied().find(|byte| line.as_bytes().contains(byte));
    match separator.or(first.filter(|byte| *byte == b',')) {
        Some(separator) => crate::import::cells::cells(line, separator),
        None => line.split_whitespace().map(str::to_owned).collect(),
    }
}
