//! The months by which the books are kept.

use std::{collections::BTreeMap, fmt, str::FromStr};

use jiff::{civil::Date, tz::TimeZone};
use minicbor::{Decode, Encode};
use sledger_record::Timestamp;

use crate::{accounts::Span, calendar};

/// Counted from January of the year 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Month(#[n(0)] pub i32);

impl Month {
    pub fn of(time: Timestamp, zone: &TimeZone) -> Self {
        Self::of_day(calendar::local(time, zone).date())
    }

    fn of_day(day: Date) -> Self {
        Self(i32::from(day.year()) * 12 + i32::from(day.month()) - 1)
    }

    pub fn plus(self, months: i32) -> Self {
        Self(self.0.saturating_add(months))
    }

    /// A month outside the calendar begins at the end of time.
    pub fn start_in(self, zone: &TimeZone) -> Timestamp {
        let start = || {
            let day =
                Date::new(self.0.div_euclid(12).try_into().ok()?, self.0.rem_euclid(12) as i8 + 1, 1).ok()?;
            zone.to_timestamp(day.into()).ok()
        };
        Timestamp(start().map_or(i64::MAX, |start| start.as_second()))
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}", self.0.div_euclid(12), self.0.rem_euclid(12) + 1)
    }
}

impl FromStr for Month {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let day = Date::strptime("%Y-%m-%d", format!("{text}-01"));
        day.map(Self::of_day).map_err(|_| "expected a month such as 2026-03, `last` or `this`")
    }
}

/// A month as people name it.
#[derive(Clone, Copy)]
pub enum TypedMonth {
    Named(Month),
    /// So many months before this one.
    Ago(i32),
}

impl FromStr for TypedMonth {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        match typed.trim().to_ascii_lowercase().as_str() {
            "this" => Ok(Self::Ago(0)),
            "last" => Ok(Self::Ago(1)),
            named => named.parse().map(Self::Named),
        }
    }
}

impl TypedMonth {
    pub fn in_zone(self, zone: &TimeZone) -> Month {
        match self {
            Self::Named(month) => month,
            Self::Ago(months) => Month::of(Timestamp::now(), zone).plus(-months),
        }
    }
}

/// A closed month keeps its bounds when the site's zone is changed, so that no hour is billed twice or never.
#[derive(Clone)]
pub struct Calendar {
    pub zone: TimeZone,
    /// Of the closed months, and of the one after them.
    pub starts: BTreeMap<Month, Timestamp>,
}

impl Calendar {
    /// `None` until the first closing.
    pub fn first_open(&self) -> Option<Month> {
        self.starts.keys().next_back().copied()
    }

    pub fn is_closed(&self, month: Month) -> bool {
        Some(month) < self.first_open()
    }

    pub fn start(&self, month: Month) -> Timestamp {
        self.starts.get(&month).copied().unwrap_or_else(|| month.start_in(&self.zone))
    }

    pub fn span(&self, month: Month) -> Span {
        self.start(month).0..self.start(month.plus(1)).0
    }

    pub fn month_of(&self, time: Timestamp) -> Month {
        let near = Month::of(time, &self.zone);
        let span = self.span(near);
        near.plus(i32::from(time.0 >= span.end) - i32::from(time.0 < span.start))
    }
}
