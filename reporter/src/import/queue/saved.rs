//! The output of squeue and sacctmgr as someone saved it, with or without its header.

use std::io::BufRead;

use anyhow::{Context, Result, bail};

use super::{Accounts, Cells, QueuedJob};

/// A table's columns in their usual order, each with the titles that a header may give it.
struct Layout<const N: usize> {
    columns: [&'static [&'static str]; N],
    /// The first so many columns must be there.
    needed: usize,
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
        let mut places: [Option<usize>; N] = std::array::from_fn(Some);
        // What came before the first row was a title if a header follows, and otherwise a fault.
        let (mut has_begun, mut early_fault) = (false, None);
        for (index, line) in text.lines().enumerate() {
            let cells = split(&line?);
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
