//! What single nodes and GPUs showed of a run, and its totals hide.

use minicbor::{Decode, Encode};
use sledger_record::{Millis, Text, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Signs {
    /// From the start of its first stall to the end of its last.
    #[n(0)]
    pub stalled: Option<(Timestamp, Timestamp)>,
    /// The lives of the steps that did anything, over all nodes. Given only where such steps ran side by side.
    #[n(1)]
    pub step_time: Option<Millis>,
    /// The node that wanted least of its cores and the one that used most, if that is twice as much.
    #[n(2)]
    pub unequal_nodes: Option<[NodeLoad; 2]>,
    /// How many of its several GPUs did nothing.
    #[n(3)]
    pub idle_gpus: Option<u32>,
    /// The card that was throttled for longest.
    #[n(4)]
    pub throttled: Option<(Millis, Card)>,
    /// The card that spun for longest: see [`sledger_record::GpuRecord::spinning`].
    #[n(5)]
    pub spinning: Option<(Millis, Card)>,
    /// The first few, by card.
    #[n(6)]
    pub xids: Option<Vec<(Card, u16)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct NodeLoad {
    #[n(0)]
    pub node: Text,
    #[n(1)]
    pub cpu: Millis,
    #[n(2)]
    pub cores: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Card {
    #[n(0)]
    pub node: Text,
    /// Slurm's number for it there.
    #[n(1)]
    pub index: u32,
}

impl std::fmt::Display for Card {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "GPU {} of {}", self.index, self.node)
    }
}
