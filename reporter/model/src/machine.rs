//! The dated facts that make up a cluster's history: its nodes, their outages, and reservations.

use minicbor::{Decode, Encode};
use sledger_record::{Gpus, Resources, Text, Timestamp};

use super::{
    fact::{Body, Fact},
    spans::Span,
};

/// A longer time between two looks at a cluster without slurmdbd is unknown.
pub const LONGEST_GAP_S: i64 = 15 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Resource {
    #[value(alias = "cpus")]
    Cpu,
    #[value(alias = "gpus", alias = "gres/gpu")]
    Gpu,
    #[value(alias = "memory")]
    Mem,
}

impl Resource {
    /// What its hours are hours of.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Gpu => "GPU",
            Self::Mem => "GiB",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Size {
    #[n(0)]
    pub cpus: u32,
    #[n(1)]
    pub memory_bytes: u64,
    #[n(2)]
    pub gpus: Vec<Gpus>,
}

/// CPUs, GiB, or GPUs of each type as Slurm counts them, so with a MIG slice as 1.
pub type Amounts = Vec<(Option<Text>, f64)>;

impl Size {
    pub fn amounts(&self, resource: Resource) -> Amounts {
        match resource {
            Resource::Cpu => vec![(None, self.cpus.into())],
            Resource::Mem => vec![(None, self.memory_bytes as f64 / f64::from(1 << 30))],
            Resource::Gpu => self.gpus.iter().map(|gpus| (gpus.kind.clone(), gpus.count.into())).collect(),
        }
    }
}

impl From<Resources> for Size {
    fn from(resources: Resources) -> Self {
        Self {
            cpus: resources.cpus.unwrap_or(0),
            memory_bytes: resources.memory.map_or(0, |memory| memory.0),
            gpus: resources.gpus.unwrap_or_default(),
        }
    }
}

/// Time for which the store has the cluster's history and everyone's jobs. Its subject is who saw to that.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Covered {}

/// What slurmdbd can be set to delete once it is old.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purgeable {
    Events,
    Reservations,
    Jobs,
}

impl Purgeable {
    pub const ALL: [Self; 3] = [Self::Events, Self::Reservations, Self::Jobs];

    /// Its key in slurmdbd.conf, and the subject of the facts about it.
    pub fn setting(self) -> &'static str {
        ["PurgeEventAfter", "PurgeResvAfter", "PurgeJobAfter"][self as usize]
    }
}

/// Time of which slurmdbd may have deleted a [`Purgeable`].
#[derive(Clone, Debug, Encode, Decode)]
pub struct Purged {}

/// Time of which a [`Purgeable`] was read before slurmdbd could delete it.
#[derive(Clone, Debug, Encode, Decode)]
pub struct ReadWhole {}

/// Which nodes the cluster has. It has no subject.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Roster {
    #[n(0)]
    pub nodes: Text,
    /// Of all together.
    #[n(1)]
    pub size: Size,
    /// slurmdbd knows of none unless `AccountingStorageTRES` names them.
    #[n(2)]
    pub counts_gpus: bool,
}

/// Only the controller knows this, so it dates from when we looked.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Node {
    #[n(0)]
    pub size: Size,
    #[n(1)]
    pub partitions: Vec<Text>,
    /// Only its partitions named it, so `size` says nothing.
    #[n(2)]
    pub is_hidden: Option<bool>,
}

impl Node {
    pub fn known_size(&self) -> Option<&Size> {
        (self.is_hidden != Some(true)).then_some(&self.size)
    }
}

/// A node that is down, or drained and empty. Without a subject, the controller is down.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Outage {
    /// Powered down, or in the state FUTURE.
    #[n(0)]
    pub is_planned: bool,
    /// slurmdbd tells it also of nodes that were gone before we looked.
    #[n(1)]
    pub size: Option<Size>,
    /// As Slurm or an admin gave it.
    #[n(2)]
    pub reason: Option<Text>,
}

/// One that has begun. Its subject is its name.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Reservation {
    #[n(0)]
    pub nodes: Text,
    /// As its TRES, which has no memory, and GPUs only if they were asked for by number.
    #[n(1)]
    pub size: Size,
    #[n(2)]
    pub is_maintenance: bool,
    #[n(3)]
    pub ignores_jobs: bool,
    /// It may be deleted earlier.
    #[n(4)]
    pub planned_end: i64,
}

macro_rules! kinds {
    ($($body:ident: $kind:literal),*) => {
        $(impl Body for $body {
            const KIND: &'static str = $kind;
        })*
    };
}

kinds!(Covered: "covered", Roster: "roster", Node: "node", Outage: "outage", Reservation: "reservation");
kinds!(Purged: "purged", ReadWhole: "read whole");

pub fn span_of(fact: &Fact) -> Span {
    fact.from.0..fact.until.map_or(i64::MAX, |until| until.0)
}

/// A fact for the span. It lengthens the one of its kind and subject in which the span begins, if there is one.
pub fn lengthened<B: Body>(stored: &[Fact], cluster: &str, subject: &str, span: Span, body: &B) -> Fact {
    let own = stored.iter().filter(|fact| (fact.kind.as_str(), fact.subject.as_str()) == (B::KIND, subject));
    let earlier = own
        .map(span_of)
        .filter(|own| (own.start..=own.end).contains(&span.start))
        .max_by_key(|own| own.start);
    let span = earlier.map_or(span.clone(), |earlier| earlier.start..earlier.end.max(span.end));
    Fact::new(cluster, subject, (Timestamp(span.start), Some(Timestamp(span.end))), body)
}

/// What was seen last by then, or else first.
pub fn as_of<T>(seen: &[(i64, T)], time: i64) -> Option<&T> {
    seen.get(seen.partition_point(|(from, _)| *from <= time).saturating_sub(1)).map(|(_, found)| found)
}
