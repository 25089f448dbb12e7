//! What makes a node's record a snapshot: its step had not ended.

use minicbor::{Decode, Encode};

use crate::{Bytes, Millis};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Live {
    /// Of the sample, in milliseconds since 1970. The server moves it to its own clock.
    #[n(0)]
    pub taken_ms: i64,
    /// By the same clock.
    #[n(1)]
    pub sent_ms: i64,
    /// The time between the step's snapshots.
    #[n(2)]
    pub interval: Millis,
    /// The time since the snapshot before, or since the step's start.
    #[n(3)]
    pub window: Millis,
    /// Millionths of a busy core, over `window`.
    #[n(4)]
    pub cpu: Option<u64>,
    /// In use at the sample, without page cache.
    #[n(5)]
    pub memory: Option<Bytes>,
}

impl Live {
    /// Only the difference between the node's two times is kept, so its clock may be wrong.
    pub fn arrive_at(&mut self, now_ms: i64) {
        self.taken_ms = now_ms.saturating_sub(self.sent_ms.saturating_sub(self.taken_ms).max(0));
        self.sent_ms = now_ms;
    }
}
