//! What is asked of the books, and what an admin has them do.

use minicbor::{Decode, Encode};
use sledger_record::{Text, Timestamp};

use super::{bill::Bill, journal::Entry, month::Month};
use crate::{money::Money, query::Filter};

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
#[allow(clippy::large_enum_variant, reason = "a command has only one")]
pub enum BooksQuery {
    /// With whether each closed one comes with its jobs.
    #[n(0)]
    Statements(#[n(0)] Filter, #[n(1)] bool),
    #[n(1)]
    Log,
}

/// As much as the viewer may know.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Booked {
    /// Those of open months lack their use, which a grouping gives.
    #[n(0)]
    pub bills: Vec<Bill>,
    /// When the first open month begins, unless the period begins later.
    #[n(1)]
    pub open_from: Option<Timestamp>,
    /// Whether there are books, and they are left out since the filter is not for whole months of whole accounts.
    #[n(2)]
    pub is_left_out: bool,
    /// By account.
    #[n(3)]
    pub references: Vec<(Text, Text)>,
    /// Why an account of the filter seems mistyped.
    #[n(4)]
    pub unknown_account: Option<String>,
    #[n(5)]
    pub log: Vec<Logged>,
    /// Whether all months of the period are.
    #[n(6)]
    pub is_closed: bool,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Logged {
    #[n(0)]
    pub entry: Entry,
    /// What it adds to all statements together, at today's prices.
    #[n(1)]
    pub cost: Money,
    #[n(2)]
    pub undone_by: Option<u32>,
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
#[allow(clippy::large_enum_variant, reason = "a command has only one")]
pub enum Booking {
    /// With its reason.
    #[n(0)]
    Enter(#[n(0)] Action, #[n(1)] String),
    /// With whether to change nothing.
    #[n(1)]
    Close(#[n(0)] Month, #[n(1)] bool),
}

#[derive(Clone, Debug, Encode, Decode)]
#[cbor(flat)]
pub enum Action {
    /// The filter names one job.
    #[n(0)]
    Refund(#[n(0)] Filter),
    #[n(1)]
    Move(#[n(0)] Filter, #[n(1)] Text),
    #[n(2)]
    Credit(#[n(0)] Text, #[n(1)] Money, #[n(2)] Option<Month>),
    #[n(3)]
    Deposit(#[n(0)] Text, #[n(1)] Money),
    #[n(4)]
    Undo(#[n(0)] u32),
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Receipt {
    #[n(0)]
    pub entry: Option<Entry>,
    /// On whose statements the entry stands.
    #[n(1)]
    pub months: Vec<Month>,
    #[n(2)]
    pub closed: Vec<MonthTotal>,
    /// What a move adds to the other account's bills, if all of it has a price there.
    #[n(3)]
    pub charged: Option<Money>,
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct MonthTotal {
    #[n(0)]
    pub month: Month,
    /// Of its first statement and its last.
    #[n(1)]
    pub numbers: Option<(u32, u32)>,
    #[n(2)]
    pub cost: Money,
}

/// The books refuse a booking, and are as they were.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotBooked(pub String);
