//! What admins add to the books: entries and closings. Nothing in them is ever changed or taken away.
//!
//! These are stored. So as in records, a number is never used again and a new member is optional.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use minicbor::{Decode, Encode};
use sledger_record::{Text, Timestamp};

use super::month::{Calendar, Month};
use crate::{money::Money, query::JobSelector, run::Run};

#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// Numbered from 1.
    pub entries: Vec<Entry>,
    pub closings: Vec<Closing>,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Entry {
    #[n(0)]
    pub number: u32,
    #[n(1)]
    pub time: Timestamp,
    #[n(2)]
    pub author: Text,
    #[n(3)]
    pub reason: String,
    #[n(4)]
    pub kind: EntryKind,
    /// As it was when the entry was made. A refund or a move follows its job's price.
    #[n(5)]
    pub amount: Money,
    #[n(6)]
    pub account: Text,
    /// Of a move.
    #[n(7)]
    pub to: Option<Text>,
    #[n(8)]
    pub job: Option<Text>,
    /// The job's owner.
    #[n(9)]
    pub user: Option<Text>,
    #[n(10)]
    pub runs: Vec<RunKey>,
    /// Of a credit: the month of its statement.
    #[n(11)]
    pub month: Option<Month>,
    /// Of a deposit: when the budget's period began. A later period does not inherit it.
    #[n(12)]
    pub budget_from: Option<Timestamp>,
    #[n(13)]
    pub undoes: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum EntryKind {
    #[default]
    #[n(0)]
    Refund,
    #[n(1)]
    Move,
    #[n(2)]
    Credit,
    #[n(3)]
    Deposit,
    #[n(4)]
    Undo,
}

impl EntryKind {
    pub fn name(self) -> &'static str {
        ["refund", "move", "credit", "deposit", "undo"][self as usize]
    }
}

/// It finds a run again after a rebuild, an import into another store, or a correction.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct RunKey {
    #[n(0)]
    pub job: JobSelector,
    #[n(1)]
    pub cluster: Option<Text>,
    #[n(2)]
    pub submit: Option<Timestamp>,
    #[n(3)]
    pub start: Option<Timestamp>,
}

impl RunKey {
    pub fn of(run: &Run) -> Self {
        let cluster = run.association.cluster.clone();
        Self { job: (&run.id).into(), cluster, submit: run.submit, start: run.outcome.start }
    }

    /// Of a run with this job's id.
    pub fn fits(&self, other: &Self) -> bool {
        let is_same = |a: Option<Timestamp>, b| a.is_some() && a == b;
        self.cluster.as_ref().zip(other.cluster.as_ref()).is_none_or(|(a, b)| a.eq_ignore_ascii_case(b))
            && (is_same(self.submit, other.submit) || is_same(self.start, other.start) || self == other)
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Closing {
    #[n(0)]
    pub time: Timestamp,
    #[n(1)]
    pub author: Text,
    /// Of each month that it closed, and of the next.
    #[n(2)]
    pub starts: Vec<(Month, Timestamp)>,
    /// How many statements have been closed, with those of earlier closings.
    #[n(3)]
    pub statements: u32,
    /// `free_per_month` has no date, so a closed month keeps the amounts that it had.
    #[n(4)]
    pub free_amounts: BTreeMap<Text, Money>,
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.closings.is_empty()
    }

    pub fn entry(&self, number: u32) -> Option<&Entry> {
        self.entries.get(number.checked_sub(1)? as usize)
    }

    /// For each entry that has been undone, the one that did it.
    pub fn undoings(&self) -> BTreeMap<u32, &Entry> {
        self.entries.iter().filter_map(|entry| Some((entry.undoes?, entry))).collect()
    }

    pub fn in_force(&self) -> impl Iterator<Item = &Entry> {
        let undone = self.undoings();
        self.entries.iter().filter(move |entry| entry.undoes.is_none() && !undone.contains_key(&entry.number))
    }

    pub fn statements(&self) -> u32 {
        self.closings.last().map_or(0, |closing| closing.statements)
    }

    pub fn calendar(&self, zone: TimeZone) -> Calendar {
        Calendar { zone, starts: self.closings.iter().flat_map(|closing| &closing.starts).copied().collect() }
    }

    pub fn closing_of(&self, month: Month) -> Option<&Closing> {
        self.closings.iter().find(|closing| closing.starts.last().is_some_and(|(next, _)| month < *next))
    }
}
