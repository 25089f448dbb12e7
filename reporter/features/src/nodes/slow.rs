//! The nodes on which recurring jobs take longer than they do on others.

use std::collections::BTreeMap;

use anyhow::Result;
use sledger_model::{
    answer::Caveat,
    condition::{Comparison, Condition},
    key::Key,
    query::{Filter, Query},
    recurring,
};
use sledger_record::{State, Text};

use super::{
    FALSE_ALARMS, NodeId,
    chance::{self, Counts, Trials},
};
use crate::selection::Selection;

const MOST_RUNS: u64 = 200_000;

/// Slurm counts whole seconds.
const LEAST_SECONDS: f64 = 10.0;

/// A run is slow, and a node can be, from this many times the usual on.
const SLOW: f64 = 1.2;

#[derive(Clone, Copy, Debug)]
pub struct Speed {
    /// Its runs that have like ones on other nodes.
    pub compared: u64,
    /// The median of their times, each divided by the median of those others.
    pub slowdown: f64,
    pub is_slow: bool,
}

/// By node: the start and the length of each run.
type Alike = BTreeMap<NodeId, Vec<(i64, f64)>>;

/// The lower one, of two in the middle.
fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

pub fn speeds(selection: &Selection) -> Result<BTreeMap<NodeId, Speed>> {
    let mut by_node = BTreeMap::<NodeId, (Vec<Trials>, Vec<f64>)>::new();
    for alike in like_runs(selection)?.into_iter().filter(|alike| alike.len() > 1) {
        let of_node = |runs: &Vec<(i64, f64)>| median(runs.iter().map(|(_, length)| *length));
        let mut medians = Vec::from_iter(alike.values().filter_map(of_node));
        medians.sort_by(f64::total_cmp);
        let (middle, mut everywhere) = ((medians.len() - 2) / 2, Counts::default());
        let usual = medians[(medians.len() - 1) / 2];
        let counts = Vec::from_iter(alike.values().map(|runs| slow_turns(runs, usual)));
        counts.iter().for_each(|here| everywhere.add(*here));
        for ((node, runs), here) in alike.into_iter().zip(counts) {
            // The median of the other nodes' medians.
            let elsewhere = medians[middle + usize::from(of_node(&runs) <= Some(medians[middle]))];
            let (trials, ratios) = by_node.entry(node).or_default();
            trials.push(Trials { here, everywhere });
            ratios.extend(runs.iter().map(|(_, length)| length / elsewhere));
        }
    }
    let limit = FALSE_ALARMS / by_node.len() as f64;
    let speed = |(node, (trials, ratios)): (NodeId, (Vec<Trials>, Vec<f64>))| {
        let (compared, slowdown) = (ratios.len() as u64, median(ratios.into_iter())?);
        let is_slow = slowdown >= SLOW && chance::of_so_many_failures(&trials) <= limit;
        Some((node, Speed { compared, slowdown, is_slow }))
    };
    Ok(by_node.into_iter().filter_map(speed).collect())
}

/// Runs that began together count as one, since an array's neighbouring tasks often have inputs of one size.
fn slow_turns(runs: &[(i64, f64)], usual: f64) -> Counts {
    let (mut runs, mut counts) = (runs.to_vec(), Counts::default());
    runs.sort_by_key(|(start, _)| *start);
    for turn in runs.chunk_by(|a, b| (b.0.abs_diff(a.0) as f64) < usual / 2.0) {
        let is_slow = median(turn.iter().map(|(_, length)| *length)) >= Some(SLOW * usual);
        counts.add(Counts { jobs: 1, failed: is_slow.into() });
    }
    counts
}

/// Completed runs on one node are alike if they have the same user, name, partition, CPUs and GPUs.
fn like_runs(selection: &Selection) -> Result<Vec<Alike>> {
    let filter = (selection.filter.clone())
        .and(Condition::compare("nodes", Comparison::Equal, 1.0))
        .and(Condition::compare("elapsed_s", Comparison::AtLeast, LEAST_SECONDS));
    let states = if filter.states.is_empty() { vec![State::Completed] } else { filter.states.clone() };
    let newest = Query { newest_first: true, limit: Some(MOST_RUNS), ..Filter { states, ..filter }.into() };
    let (mut all, mut seen) = (BTreeMap::<_, Alike>::new(), 0);
    selection.inquiry.scan(&newest, &mut |run| {
        seen += 1;
        let name = recurring::name_if_over(run).filter(|_| run.state() == Some(State::Completed));
        if let (Some(name), Some(node), Some(start), Some(length)) =
            (name, &run.outcome.node_list, run.outcome.start, run.elapsed())
        {
            let [user, cluster, partition] =
                [Key::User, Key::Cluster, Key::Partition].map(|key| key.of_association(&run.association));
            let job = (
                user,
                Text::from(&*name),
                cluster.clone(),
                partition,
                run.cpus(),
                run.gpus(),
                run.gpu_type(),
            );
            all.entry(job)
                .or_default()
                .entry((cluster, node.clone()))
                .or_default()
                .push((start.0, length.0 as f64));
        }
        Ok(())
    })?;
    if seen == MOST_RUNS {
        selection.add_caveat(Caveat::Remark(format!(
            "the nodes' speeds are those of the newest {MOST_RUNS} runs"
        )));
    }
    Ok(all.into_values().collect())
}
