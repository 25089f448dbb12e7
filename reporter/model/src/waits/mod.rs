//! When a job will start: its place in the queue, and a range from how like jobs fared.

mod history;
mod load;
pub mod places;
mod range;

use minicbor::{Decode, Encode};
use sledger_record::{Bytes, JobId, Seconds, Text, Timestamp};

pub use self::{
    history::{History, Job},
    range::{QUANTILES, WaitRange},
};
use crate::{fields, run::Run};

/// What a job asks for, over all its nodes. Whatever is unknown has no part in the choice of like jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Shape {
    #[n(0)]
    pub cluster: Option<Text>,
    /// Several may have commas between them.
    #[n(1)]
    pub partition: Option<Text>,
    #[n(2)]
    pub qos: Option<Text>,
    /// Only an admin may name another than themselves.
    #[n(3)]
    pub user: Option<Text>,
    #[n(4)]
    pub cpus: Option<u32>,
    #[n(5)]
    pub nodes: Option<u32>,
    #[n(6)]
    pub gpus: Option<u32>,
    #[n(7)]
    pub memory: Option<Bytes>,
    #[n(8)]
    pub time_limit: Option<Seconds>,
}

impl Shape {
    /// What it was given stands in for a request that is unknown.
    pub fn of(run: &Run) -> Self {
        let (association, asked) = (&run.association, &run.request.resources);
        Self {
            cluster: association.cluster.clone(),
            partition: association.partition.clone(),
            qos: association.qos.clone(),
            user: fields::user_label(association).map(Text::from),
            cpus: asked.cpus.or(run.cpus()),
            nodes: asked.nodes.or(run.nodes()),
            gpus: asked.gpu_count().or(run.gpus()),
            memory: asked.memory.or(run.memory()),
            time_limit: run.time_limit(),
        }
    }
}

/// The job whose wait a ledger is asked for.
#[derive(Clone, Debug, Encode, Decode)]
pub enum WaitQuery {
    /// One that would be submitted now.
    #[n(0)]
    New(#[n(0)] Shape),
    /// A pending run that the viewer may see.
    #[n(1)]
    Pending {
        #[n(0)]
        cluster: Option<Text>,
        #[n(1)]
        id: JobId,
        #[n(2)]
        submit: Option<Timestamp>,
    },
}
