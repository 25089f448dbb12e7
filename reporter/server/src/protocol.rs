//! What follows the handshake of a query. The client sends the user for whom it asks, if it is a proxy, and a
//! [`Request`]. The server sends a stream of [`Item`]s.

use std::{borrow::Cow, time::Duration};

use minicbor::{Decode, Encode};
use sledger_model::{
    accounts::{Tree, budget::Budgets},
    answer::Caveat,
    books::{
        request::{Booked, Booking, BooksQuery, Receipt},
        tariff::Tariff,
    },
    fact::{Fact, FactQuery},
    grouping::{Group, Groupings},
    query::{Filter, Query},
    run::{Run, RunDetail},
    totals::Gaps,
    waits::{WaitQuery, WaitRange},
};
use sledger_record::{Association, Timestamp};
use sledger_store::{TokenAnswer, TokenRequest};

/// The most that the server makes for one answer.
pub const MOST_GROUPS: u64 = 200_000;

/// In bytes.
pub const MAX_REQUEST: usize = 256 << 10;
pub const MAX_ITEM: usize = 1 << 30;

/// How long a query may wait for its turn, and then how long its answer may take.
pub const LONGEST_WAIT: Duration = Duration::from_secs(60);
pub const LONGEST_ANSWER: Duration = Duration::from_secs(30 * 60);

#[derive(Encode, Decode)]
#[cbor(flat)]
pub enum Request {
    #[n(0)]
    Runs(#[n(0)] Query),
    /// Runs with their steps and nodes.
    #[n(1)]
    Details(#[n(0)] Query),
    #[n(2)]
    Groups(#[n(0)] Filter, #[n(1)] Groupings),
    #[n(3)]
    Facts(#[n(0)] FactQuery),
    #[n(4)]
    Tariff,
    #[n(5)]
    Tree,
    #[n(6)]
    Budgets {
        /// Whether they may be a few minutes old.
        #[n(0)]
        recent_will_do: bool,
    },
    /// Asks for nothing, and keeps the caller's choice.
    #[n(7)]
    WantDigests(#[n(0)] bool),
    #[n(8)]
    Wait(#[n(0)] WaitQuery),
    #[n(20)]
    Books(#[n(0)] BooksQuery),
    /// Only an admin's is carried out.
    #[n(21)]
    Book(#[n(0)] Booking),
    #[n(30)]
    Tokens(#[n(0)] TokenRequest),
}

impl Request {
    pub fn filter_mut(&mut self) -> Option<&mut Filter> {
        match self {
            Self::Runs(Query { filter, .. })
            | Self::Details(Query { filter, .. })
            | Self::Groups(filter, _)
            | Self::Books(BooksQuery::Statements(filter, _)) => Some(filter),
            _ => None,
        }
    }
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
    Caveat(#[n(0)] Caveat),
    /// An answer that does not end with this is not whole.
    #[n(4)]
    End {
        #[n(0)]
        sees_everyone: bool,
        #[n(1)]
        queue_seen: Option<Timestamp>,
    },
    #[n(5)]
    Refused(#[n(0)] String),
    /// With the number of its grouping.
    #[n(7)]
    Group(#[n(0)] u32, #[n(1)] Group),
    /// The runs that were grouped.
    #[n(8)]
    Counted(#[n(0)] u64, #[n(1)] Gaps),
    /// It ends the answer.
    #[n(9)]
    TooManyGroups,
    #[n(10)]
    Fact(#[n(0)] Fact),
    #[n(11)]
    Tariff(#[n(0)] Tariff),
    #[n(12)]
    Tree(#[n(0)] Tree),
    #[n(13)]
    Budgets(#[n(0)] Budgets),
    /// It ends the answer to a proxy.
    #[n(14)]
    NotRepresented(#[n(0)] String),
    #[n(15)]
    Wait(#[n(0)] Option<WaitRange>),
    #[n(20)]
    Booked(#[n(0)] Booked),
    #[n(21)]
    Receipt(#[n(0)] Receipt),
    /// It ends the answer.
    #[n(22)]
    NotBooked(#[n(0)] String),
    #[n(30)]
    Tokens(#[n(0)] TokenAnswer),
    /// It ends the answer.
    #[n(31)]
    TokenRefused(#[n(0)] String),
}
