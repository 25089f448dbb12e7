//! An answer, and what its reader must know about it. Every front end shows the two together.

use std::cell::RefCell;

use jiff::tz::TimeZone;
use minicbor::{Decode, Encode};
use sledger_record::Timestamp;

use crate::table::human;

/// A text is one sentence, without its full stop.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub enum Caveat {
    /// It lacks runs that ended before this time and were deleted.
    #[n(0)]
    Pruned(#[n(0)] Timestamp),
    /// The same, of what a budget has spent.
    #[n(1)]
    PrunedFromBudget(#[n(0)] Timestamp),
    /// It lacks runs that cannot be read.
    #[n(2)]
    Damaged,
    /// It is about an account, and lacks runs that the viewer may not see.
    #[n(3)]
    NotEveryones,
    /// The same, of some of the accounts in a tree.
    #[n(10)]
    NotEveryonesInTree,
    /// It lacks what could not be fetched or taken in just now.
    #[n(4)]
    Unavailable(#[n(0)] String),
    /// A cost will still change.
    #[n(5)]
    Provisional(#[n(0)] String),
    /// A cost leaves out hours that have no price.
    #[n(6)]
    Unpriced(#[n(0)] String),
    /// Nothing is priced, since the rates cannot be read.
    #[n(9)]
    BadRates(#[n(0)] String),
    /// A figure leaves out runs for which it is unknown.
    #[n(7)]
    Unknown(#[n(0)] String),
    /// Anything else that could mislead.
    #[n(8)]
    Remark(#[n(0)] String),
}

impl Caveat {
    /// For programs.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Pruned(_) | Self::PrunedFromBudget(_) => "pruned",
            Self::Damaged => "damaged",
            Self::NotEveryones | Self::NotEveryonesInTree => "not_everyones",
            Self::Unavailable(_) => "unavailable",
            Self::Provisional(_) => "provisional",
            Self::Unpriced(_) | Self::BadRates(_) => "unpriced",
            Self::Unknown(_) => "unknown",
            Self::Remark(_) => "remark",
        }
    }

    /// Whether runs are missing, which nothing in the rows could show.
    pub fn means_missing_runs(&self) -> bool {
        matches!(
            self,
            Self::Pruned(_)
                | Self::PrunedFromBudget(_)
                | Self::Damaged
                | Self::NotEveryones
                | Self::NotEveryonesInTree
                | Self::Unavailable(_)
        )
    }

    /// It may quote what users typed.
    pub fn words(&self, zone: &TimeZone) -> String {
        let moment = |time: &Timestamp| format!("{} {}", human::time(*time, zone), human::zone(zone));
        match self {
            Self::Pruned(before) => {
                format!("Incomplete: jobs that ended before {} were pruned", moment(before))
            }
            Self::PrunedFromBudget(before) => format!(
                "Jobs that ended before {} were pruned, and no longer count against a budget",
                moment(before)
            ),
            Self::Damaged => {
                "damaged runs in the store were left out; `sledger doctor` on its host says what to do".into()
            }
            Self::NotEveryones => {
                "Not the whole account: this has only the jobs that the user who asked may see. \
                An admin sees all, and a coordinator those that ran while the account was theirs"
                    .into()
            }
            Self::NotEveryonesInTree => {
                "The totals are of the jobs that you may see: your own, and all those \
                of the accounts that you coordinate"
                    .into()
            }
            Self::Unavailable(text)
            | Self::Provisional(text)
            | Self::Unpriced(text)
            | Self::BadRates(text)
            | Self::Unknown(text)
            | Self::Remark(text) => text.clone(),
        }
    }

    /// With a capital and a full stop, and without control characters.
    pub fn sentence(&self, zone: &TimeZone) -> String {
        human::sentence(&self.words(zone))
    }
}

/// Those of one answer, while it is worked out. Each is kept once.
#[derive(Debug, Default)]
pub struct Caveats(RefCell<Vec<Caveat>>);

impl Caveats {
    pub fn add(&self, caveat: Caveat) {
        let mut all = self.0.borrow_mut();
        if !all.contains(&caveat) {
            all.push(caveat);
        }
    }

    pub fn extend(&self, caveats: impl IntoIterator<Item = Caveat>) {
        caveats.into_iter().for_each(|caveat| self.add(caveat));
    }

    pub fn so_far(&self) -> Vec<Caveat> {
        self.0.borrow().clone()
    }
}

/// The value cannot be had without the caveats.
#[must_use = "its caveats must reach the reader"]
#[derive(Debug)]
pub struct Answer<T> {
    value: T,
    caveats: Vec<Caveat>,
}

impl<T> Answer<T> {
    pub fn new(value: T, caveats: Vec<Caveat>) -> Self {
        Self { value, caveats }
    }

    /// What `work` gives, with the caveats that it meets.
    pub fn of(work: impl FnOnce(&Caveats) -> T) -> Self {
        let caveats = Caveats::default();
        Self { value: work(&caveats), caveats: caveats.0.into_inner() }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Answer<U> {
        Answer { value: change(self.value), caveats: self.caveats }
    }

    /// For use in a larger answer.
    pub fn within(self, larger: &Caveats) -> T {
        larger.extend(self.caveats);
        self.value
    }

    /// For whoever shows them.
    pub fn into_parts(self) -> (T, Vec<Caveat>) {
        (self.value, self.caveats)
    }
}

impl<T, E> Answer<Result<T, E>> {
    pub fn transpose(self) -> Result<Answer<T>, E> {
        Ok(Answer { value: self.value?, caveats: self.caveats })
    }
}
