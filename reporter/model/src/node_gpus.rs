//! Slurm lists a job's GPUs, and their types, only as far as `AccountingStorageTRES` names them. What is known of the
//! job's nodes tells where such a list falls short. That is worked out for each question, so the records stay as they came.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_record::{Gpus, Text};

use super::{
    fact::{Body, Fact},
    gpu_share, hosts,
    machine::{Node, Roster, as_of},
    run::{Mark, Run},
};

/// Only the clusters whose lists can fall short.
#[derive(Default)]
pub struct NodeGpus(BTreeMap<Text, Cluster>);

/// Each state is from a moment on, in order.
#[derive(Default)]
struct Cluster {
    counts_gpus: Vec<(i64, bool)>,
    /// Those that have ever had GPUs.
    nodes: FxHashMap<Text, Vec<(i64, Vec<Gpus>)>>,
}

/// What a run says of its GPUs, where it was, and who said so.
pub struct Listed<'a> {
    pub source: &'a str,
    pub cluster: &'a str,
    pub nodes: &'a str,
    pub start: i64,
    pub gpus: u32,
    pub has_types: bool,
    /// Whether a step was seen to hold a GPU that shards do not explain.
    pub has_measured_gpus: bool,
}

#[derive(Clone, Copy)]
pub enum Correction {
    /// It lists none, and may have held some.
    UnknownGpus,
    /// Its GPUs were MIG slices, which come to so many millionths of a card.
    Share(u64),
    /// They may have been slices of any of several sizes.
    UnknownShare,
}

impl NodeGpus {
    pub const KINDS: [&str; 2] = [Roster::KIND, Node::KIND];

    /// Each subject's facts are in the order of time.
    pub fn new(facts: Vec<Fact>) -> Result<Self> {
        let mut clusters = BTreeMap::<Text, Cluster>::new();
        for fact in facts {
            let cluster = clusters.entry(fact.cluster.clone()).or_default();
            if let Some(roster) = fact.read::<Roster>()? {
                cluster.counts_gpus.push((fact.from.0, roster.counts_gpus));
            } else if let Some(node) = fact.read::<Node>()?.filter(|node| node.known_size().is_some()) {
                cluster.nodes.entry(fact.subject).or_default().push((fact.from.0, node.size.gpus));
            }
        }
        clusters.retain(|_, Cluster { counts_gpus, nodes }| {
            nodes.retain(|_, seen| seen.iter().any(|(_, gpus)| !gpus.is_empty()));
            let mut all = nodes.values().flatten().flat_map(|(_, gpus)| gpus);
            let is_uncounted = counts_gpus.iter().any(|(_, counts)| !counts);
            all.any(|gpus| is_uncounted || is_slice(gpus))
        });
        Ok(Self(clusters))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Bytes that change whenever a correction may.
    pub fn encoded(&self) -> Vec<u8> {
        let clusters =
            self.0.iter().map(|(name, it)| (name, &it.counts_gpus, BTreeMap::from_iter(&it.nodes)));
        minicbor::to_vec(Vec::from_iter(clusters)).expect("writing to a vector cannot fail")
    }

    /// The plugins take a job's GPUs from its GRES, which do not depend on the accounting.
    pub fn may_fall_short(source: &str) -> bool {
        source != "plugin"
    }

    /// False if no run on these nodes needs a correction.
    pub fn has_any(&self, nodes: &str) -> bool {
        let mut is_found = false;
        let find = |name: &str| is_found |= self.0.values().any(|cluster| cluster.nodes.contains_key(name));
        hosts::each(nodes, find).is_ok() && is_found
    }

    pub fn correction(&self, run: &Listed) -> Option<Correction> {
        let (_, cluster) = self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(run.cluster))?;
        let is_from = |source| run.source.contains(source);
        // squeue names the GRES that a job asked for.
        let may_lack_gpus = run.gpus == 0
            && !is_from("squeue")
            && (!is_from("plugin") || run.has_measured_gpus)
            && as_of(&cluster.counts_gpus, run.start) == Some(&false);
        let may_lack_types = run.gpus > 0 && !run.has_types && !is_from("plugin");
        if !Self::may_fall_short(run.source) || !(may_lack_gpus || may_lack_types) {
            return None;
        }
        let mut present = Vec::<&Gpus>::new();
        let gpus_of = |name: &str| as_of(cluster.nodes.get(name)?, run.start);
        hosts::each(run.nodes, |name| present.extend(gpus_of(name).into_iter().flatten())).ok()?;
        if may_lack_gpus {
            return (!present.is_empty()).then_some(Correction::UnknownGpus);
        }
        let slice = present.iter().find(|gpus| is_slice(gpus))?;
        let as_held = |gpus: &Gpus| gpu_share::millionths(&Gpus { count: run.gpus, kind: gpus.kind.clone() });
        if present.iter().all(|other| as_held(other) == as_held(slice)) {
            Some(Correction::Share(as_held(slice)))
        } else if present.iter().map(|gpus| u64::from(gpus.count)).sum::<u64>() == u64::from(run.gpus) {
            Some(Correction::Share(present.into_iter().map(gpu_share::millionths).sum()))
        } else {
            Some(Correction::UnknownShare)
        }
    }

    /// Says whether the run has changed.
    pub fn correct(&self, run: &mut Run) -> bool {
        let correction = || {
            self.correction(&Listed {
                cluster: run.association.cluster.as_deref().filter(|_| !self.is_empty())?,
                source: &run.source(),
                nodes: run.outcome.node_list.as_deref()?,
                start: run.outcome.start?.0,
                gpus: run.gpus()?,
                has_types: run.gpu_type().is_some(),
                has_measured_gpus: run.usage.gpu_method.is_some() && run.shards().unwrap_or(0) == 0,
            })
        };
        let Some(correction) = correction() else { return false };
        match correction {
            Correction::UnknownGpus => {
                (run.outcome.allocated.gpus, run.request.resources.gpus) = (None, None)
            }
            Correction::Share(millionths) => run.measured_gpu_share = Some(millionths),
            Correction::UnknownShare => run.marks.set(Mark::UnknownGpuShare, true),
        }
        true
    }
}

fn is_slice(gpus: &Gpus) -> bool {
    gpu_share::cards(gpus.kind.as_deref(), 1.0) < 1.0
}
