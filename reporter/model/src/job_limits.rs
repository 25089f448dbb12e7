//! The most that a job may ask for, by its partition and its QOS.

use anyhow::Result;
use minicbor::{Decode, Encode};
use sledger_record::{Association, Bytes, Seconds, Text, Timestamp};

use crate::{
    fact::{Body, Fact, FactQuery},
    inquiry::Inquiry,
};

/// Its subject is the partition's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct PartitionLimits {
    #[n(0)]
    pub time: Option<Seconds>,
    /// What its largest node has for jobs, or its `MaxMemPerNode`.
    #[n(1)]
    pub node_memory: Option<Bytes>,
    /// Slurm gives more CPUs to a job that asks for more than this for each.
    #[n(2)]
    pub cpu_memory: Option<Bytes>,
    /// Of its largest node.
    #[n(3)]
    pub node_cpus: Option<u32>,
    /// The most of any node.
    #[n(4)]
    pub cpus_a_core: Option<u32>,
    #[n(5)]
    pub gives_whole_nodes: bool,
    #[n(6)]
    pub qos: Option<Text>,
    #[n(7)]
    pub is_default: bool,
    /// The most of any node.
    #[n(8)]
    pub node_gpus: Option<u32>,
}

/// Its subject is the QOS's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct QosLimits {
    #[n(0)]
    pub time: Option<Seconds>,
    #[n(1)]
    pub node_memory: Option<Bytes>,
    #[n(2)]
    pub job_memory: Option<Bytes>,
    /// The flag `PartitionTimeLimit`.
    #[n(3)]
    pub lifts_partition_time: bool,
    /// The flag `OverPartQOS`.
    #[n(4)]
    pub precedes_partition_qos: bool,
}

impl Body for PartitionLimits {
    const KIND: &'static str = "partition limits";
}

impl Body for QosLimits {
    const KIND: &'static str = "qos limits";
}

/// Unlike other facts, these tell nothing of anyone's jobs, so every user gets them.
pub const KINDS: [&str; 2] = [PartitionLimits::KIND, QosLimits::KIND];

/// As they are now. Each has its cluster and its name.
#[derive(Clone, Debug, Default)]
pub struct SiteLimits {
    partitions: Vec<(Text, Text, PartitionLimits)>,
    qos: Vec<(Text, Text, QosLimits)>,
}

impl SiteLimits {
    pub fn ask(inquiry: Inquiry) -> Result<Self> {
        Self::read(&inquiry.facts(&FactQuery { since: Some(Timestamp(i64::MAX)), ..FactQuery::of(&KINDS) })?)
    }

    pub fn read(facts: &[Fact]) -> Result<Self> {
        Ok(Self { partitions: of_kind(facts)?, qos: of_kind(facts)? })
    }

    /// With the QOS's limits worked in. `None` if no such partition is known.
    ///
    /// A job that names several partitions, or whose record names none, may pass none of them.
    pub fn of(&self, association: &Association, nodes: u32) -> Option<PartitionLimits> {
        let is_named = |name: &Text| {
            let listed = association.partition.as_ref();
            listed.is_none_or(|list| list.split(',').any(|own| own == name.as_str()))
        };
        let own =
            self.partitions.iter().filter(|(cluster, name, _)| is_on(association, cluster) && is_named(name));
        own.map(|(cluster, _, limits)| self.under_qos(cluster, limits, association, nodes)).reduce(tighter)
    }

    pub fn default_partition(&self, association: &Association) -> Option<&Text> {
        let mut all = self.partitions.iter();
        all.find(|(cluster, _, limits)| limits.is_default && is_on(association, cluster))
            .map(|(_, name, _)| name)
    }

    /// Of the two QOS, the first that sets a limit decides it.
    fn under_qos(
        &self,
        cluster: &Text,
        own: &PartitionLimits,
        job: &Association,
        nodes: u32,
    ) -> PartitionLimits {
        let named = |name: &Option<Text>| {
            let mut all = self.qos.iter();
            all.find(|(on, own, _)| on == cluster && Some(own) == name.as_ref()).map(|(.., limits)| limits)
        };
        let mut both = [named(&own.qos), named(&job.qos)];
        let of_job = both[1].cloned().unwrap_or_default();
        if of_job.precedes_partition_qos {
            both.reverse();
        }
        let both = || both.into_iter().flatten();
        let share = both().find_map(|qos| qos.job_memory).map(|all| Bytes(all.0 / u64::from(nodes.max(1))));
        PartitionLimits {
            time: least(own.time.filter(|_| !of_job.lifts_partition_time), both().find_map(|qos| qos.time)),
            node_memory: least(own.node_memory, least(share, both().find_map(|qos| qos.node_memory))),
            ..own.clone()
        }
    }
}

fn is_on(association: &Association, cluster: &Text) -> bool {
    association.cluster.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(cluster))
}

fn of_kind<B: Body>(facts: &[Fact]) -> Result<Vec<(Text, Text, B)>> {
    let read = |fact: &Fact| Ok(fact.read()?.map(|body| (fact.cluster.clone(), fact.subject.clone(), body)));
    facts.iter().map(read).filter_map(Result::transpose).collect()
}

pub fn least<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}

fn tighter(one: PartitionLimits, other: PartitionLimits) -> PartitionLimits {
    PartitionLimits {
        time: least(one.time, other.time),
        node_memory: least(one.node_memory, other.node_memory),
        cpu_memory: least(one.cpu_memory, other.cpu_memory),
        node_cpus: one.node_cpus.max(other.node_cpus),
        node_gpus: one.node_gpus.max(other.node_gpus),
        cpus_a_core: one.cpus_a_core.max(other.cpus_a_core),
        gives_whole_nodes: one.gives_whole_nodes && other.gives_whole_nodes,
        ..one
    }
}
