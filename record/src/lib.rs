//! What the plugins and the reporter share: the records, their encoding, and the files that hold them.
//!
//! Every type is encoded as CBOR with numbered fields. A field's number is never reused and a new
//! field is always optional, so older and newer programs can read each other's records.

#![forbid(unsafe_code)]

pub mod cut;
pub mod frame;
mod id;
mod io_profile;
mod job;
pub mod limiter;
mod live;
mod node;
pub mod parameters;
pub mod spool;
mod state;
mod task_range;
mod text;
mod timeline;
pub mod tres;
mod units;
mod usage;

pub use id::{JobId, Part, StepId, TaskRange};
pub use io_profile::{IoInterface, IoProfile};
pub use job::{
    Association, Gpus, HeldBy, JobRecord, Layout, MemoryPer, Outcome, Provenance, Request, Resources,
    StepRecord, TimeLimit, Witness,
};
pub use live::Live;
use minicbor::{Decode, Encode};
pub use node::{GpuRecord, NodeRecord, ProgramRecord, Stall};
pub use state::State;
pub use text::Text;
pub use timeline::{Series, Timeline};
pub use units::{Bytes, Millijoules, Millis, Seconds, Timestamp};
pub use usage::{Method, Usage};

/// One piece of evidence about one run of a job.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[allow(clippy::large_enum_variant, reason = "most records are the largest kind")]
pub enum Record {
    #[n(0)]
    Job(#[n(0)] JobRecord),
    #[n(1)]
    Node(#[n(0)] NodeRecord),
    #[n(2)]
    Io(#[n(0)] IoProfile),
}

impl Record {
    /// Decodes a record, and keeps its bytes if they hold more than this version knows.
    /// `None` if it cannot be read without loss.
    pub fn keeping_all_of(cbor: &[u8]) -> Option<Self> {
        let mut record: Self = minicbor::decode(cbor).ok()?;
        if minicbor::to_vec(&record).ok()? != cbor {
            match &mut record {
                Self::Job(JobRecord { original, .. }) | Self::Node(NodeRecord { original, .. }) => {
                    *original = Some(cbor.into())
                }
                Self::Io(_) => return None,
            }
        }
        Some(record)
    }

    pub fn original(&self) -> Option<&[u8]> {
        match self {
            Self::Job(JobRecord { original, .. }) | Self::Node(NodeRecord { original, .. }) => {
                original.as_deref()
            }
            Self::Io(_) => None,
        }
    }

    /// As far as the record knows it.
    pub fn job_id(&self) -> JobId {
        match self {
            Self::Job(job) => job.id.clone(),
            Self::Node(node) => JobId::plain(node.job),
            Self::Io(profile) => JobId::plain(profile.job),
        }
    }
}

impl From<JobRecord> for Record {
    fn from(job: JobRecord) -> Self {
        Self::Job(job)
    }
}

impl From<NodeRecord> for Record {
    fn from(node: NodeRecord) -> Self {
        Self::Node(node)
    }
}
