//! What the SPANK plugin measured for one step on one node.

use minicbor::{Decode, Encode};

use crate::{StepId, Text, Timestamp, Usage};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct NodeRecord {
    #[n(0)]
    pub cluster: Option<Text>,
    /// The job's raw id.
    #[n(1)]
    pub job: u32,
    /// From the job's environment, which a user can set: times decide which run this belongs to.
    #[n(2)]
    pub restarts: Option<u32>,
    #[n(3)]
    pub uid: u32,
    #[n(4)]
    pub step: StepId,
    #[n(5)]
    pub node: Text,
    /// Milliseconds since 1970, by the node's clock.
    #[n(6)]
    pub start_ms: i64,
    #[n(7)]
    pub end_ms: i64,
    /// The step's tasks on this node.
    #[n(8)]
    pub tasks: Option<u32>,
    #[n(9)]
    pub usage: Usage,
    /// The name of `uid`. The reporter fills it in, since a plugin looks up no names.
    #[n(10)]
    pub user: Option<Text>,
    /// How many nodes the step ran on, and so how many records like this one are due.
    #[n(11)]
    pub step_nodes: Option<u32>,
}

impl NodeRecord {
    pub fn start(&self) -> Timestamp {
        Timestamp(self.start_ms.div_euclid(1000))
    }

    pub fn end(&self) -> Timestamp {
        Timestamp(self.end_ms.div_euclid(1000))
    }
}
