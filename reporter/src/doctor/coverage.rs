//! Which nodes run jobs and send no measurements.

use std::collections::BTreeMap;

use anyhow::Result;
use sledger_model::{
    hosts,
    inquiry::Inquiry,
    query::{Filter, Query},
    run::{Mark, RunDetail},
    table::human::count,
    why,
};
use sledger_record::{Seconds, Timestamp};

use super::finding::{Check, Finding};

pub const COVERAGE: Check = Check("node records");

const NEWEST_RUNS: u64 = 20_000;
const NAMED_NODES: usize = 10;

/// A node's record comes a few seconds after the controller's.
const GRACE: Seconds = Seconds(30);

/// An allocation that runs no step leaves no record either, so a single gap proves nothing.
const TELLING_STREAK: u64 = 3;

#[derive(Default)]
pub struct Node {
    pub runs: u64,
    pub silent: u64,
    /// Of its newest runs.
    silent_in_a_row: u64,
}

impl Node {
    pub fn has_fallen_silent(&self) -> bool {
        self.silent_in_a_row >= TELLING_STREAK.min(self.runs)
    }
}

/// Those that have run jobs since then.
pub fn nodes(inquiry: Inquiry, since: Timestamp) -> Result<BTreeMap<String, Node>> {
    let filter = Filter { since: Some(since), ..Filter::default() };
    let (mut nodes, now) = (BTreeMap::<String, Node>::new(), Timestamp::now());
    inquiry.scan_details(
        &Query { filter, newest_first: true, limit: Some(NEWEST_RUNS), ..Query::default() },
        &mut |detail| {
            let run = &detail.run;
            // A resized job's steps are all with one of its runs.
            if run.outcome.end.is_some_and(|end| end + GRACE < now)
                && run.is_from_slurm()
                && !run.marks.has(Mark::Resized)
            {
                for (name, has_reported) in nodes_due(&detail) {
                    let node = nodes.entry(name).or_default();
                    node.silent_in_a_row += u64::from(!has_reported && node.silent_in_a_row == node.runs);
                    node.silent += u64::from(!has_reported);
                    node.runs += 1;
                }
            }
            Ok(())
        },
    )?;
    Ok(nodes)
}

pub fn check(inquiry: Inquiry, since: Timestamp) -> Result<Finding> {
    let nodes = nodes(inquiry, since)?;
    let all = nodes.len() as u64;
    let mut silent: Vec<_> = nodes.into_iter().filter(|(_, node)| node.silent > 0).collect();
    silent.sort_by_key(|(_, node)| std::cmp::Reverse((node.silent_in_a_row, node.silent)));
    let named = silent
        .iter()
        .take(NAMED_NODES)
        .map(|(name, node)| format!("{name} ({} of {})", node.silent, node.runs));
    let found = format!(
        "jobs lack records from {}: {}",
        count(silent.len() as u64, "node"),
        Vec::from_iter(named).join(", ")
    );
    Ok(match silent.first() {
        None if all == 0 => COVERAGE.skipped(format_args!("no recent job ended over {} s ago", GRACE.0)),
        None => COVERAGE.ok(format_args!("recent jobs were measured, on {}", count(all, "node"))),
        Some(_) if silent.iter().any(|(_, node)| node.has_fallen_silent()) => COVERAGE
            .problem(found, "run `sledger doctor` on those nodes, and look for \"sledger:\" in slurmd's log"),
        Some(_) => COVERAGE.warning(
            found,
            "none, if those were allocations without steps, or ran before the plugin was set up",
        ),
    })
}

/// The nodes that are known to have run a step, each with whether it reported.
fn nodes_due(detail: &RunDetail) -> Vec<(String, bool)> {
    let mut reported: Vec<_> = detail.node_records.iter().map(|record| record.node.to_string()).collect();
    reported.sort();
    reported.dedup();
    let listed = || detail.run.outcome.node_list.iter().flat_map(|list| hosts::expand(list)).flatten();
    let silent: Vec<_> = match (reported.is_empty(), detail.run.marks.has(Mark::Incomplete)) {
        _ if why::could_not_open_output(&detail.run) => Vec::new(),
        // The first one runs the script; the others may have had nothing to do.
        (true, _) => detail.run.outcome.node_list.as_deref().and_then(hosts::first).into_iter().collect(),
        (false, true) => listed().filter(|name| reported.binary_search(name).is_err()).collect(),
        (false, false) => Vec::new(),
    };
    reported
        .into_iter()
        .map(|name| (name, true))
        .chain(silent.into_iter().map(|name| (name, false)))
        .collect()
}
