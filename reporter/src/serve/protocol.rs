//! What follows the handshake of a query: the client sends a [`Request`], and the server a stream of [`Item`]s.

use std::{borrow::Cow, time::Duration};

use minicbor::{Decode, Encode};
use sledger_record::{Association, Timestamp};

use crate::model::{
    query::{Query, Summable},
    run::{Run, RunDetail},
    sums::Sums,
};

/// In bytes.
pub const MAX_REQUEST: usize = 256 << 10;
pub const MAX_ITEM: usize = 1 << 30;

/// How long a query may wait for its turn, and then how long its answer may take.
pub const LONGEST_WAIT: Duration = Duration::from_secs(60);
pub const LONGEST_ANSWER: Duration = Duration::from_secs(30 * 60);

#[derive(Encode, Decode)]
pub struct Request {
    #[n(0)]
    pub query: Query,
    #[n(1)]
    pub details: bool,
    /// Lets the server send sums in place of runs.
    #[n(2)]
    pub summable: Option<Summable>,
}

/// A run comes with the number of its association: they are counted from 0 as they are sent.
#[derive(Encode, Decode)]
#[cbor(flat)]
#[allow(clippy::large_enum_variant, reason = "most items are the large kinds")]
pub enum Item<'a> {
    #[n(0)]
    Association(#[n(0)] Cow<'a, Association>),
    #[n(1)]
    Run(#[n(0)] u32, #[n(1)] Cow<'a, Run>),
    #[n(2)]
    Detail(#[n(0)] u32, #[n(1)] RunDetail),
    #[n(3)]
    Warning(#[n(0)] String),
    /// An answer that does not end with this is not whole.
    #[n(4)]
    End {
        #[n(0)]
        shows_everyone: bool,
    },
    #[n(5)]
    Refused(#[n(0)] String),
    #[n(6)]
    Sums(#[n(0)] u32, #[n(1)] Option<Timestamp>, #[n(2)] Cow<'a, Sums>),
}
