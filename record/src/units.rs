//! A type for each unit. Sums saturate, so absurd input cannot wrap into a plausible figure.

use std::{
    ops::Add,
    time::{SystemTime, UNIX_EPOCH},
};

use minicbor::{Decode, Encode};

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        #[cbor(transparent)]
        pub struct $name(#[n(0)] pub u64);

        impl Add for $name {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }
    };
}

unit!(Bytes);
unit!(
    /// A length of wall-clock time.
    Seconds
);
unit!(
    /// A length of processor time.
    Millis
);
unit!(Millijoules);

/// Whole joules, to the nearest.
impl From<Millijoules> for u64 {
    fn from(energy: Millijoules) -> Self {
        energy.0.saturating_add(500) / 1000
    }
}

impl Bytes {
    pub const fn from_mib(mib: u64) -> Self {
        Self(mib.saturating_mul(1 << 20))
    }

    pub fn gib(self) -> f64 {
        self.0 as f64 / f64::from(1 << 30)
    }
}

impl Seconds {
    pub fn hours(self) -> f64 {
        self.0 as f64 / 3600.0
    }
}

impl Millis {
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

/// Whole seconds since 1970-01-01 UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Timestamp(#[n(0)] pub i64);

impl Timestamp {
    pub fn now() -> Self {
        Self(Self::now_ms() / 1000)
    }

    /// Milliseconds since 1970.
    pub fn now_ms() -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
    }

    /// `None` when `earlier` is the later of the two.
    pub fn since(self, earlier: Self) -> Option<Seconds> {
        (self >= earlier).then(|| Seconds(self.0.abs_diff(earlier.0)))
    }
}

impl Add<Seconds> for Timestamp {
    type Output = Self;

    fn add(self, length: Seconds) -> Self {
        Self(self.0.saturating_add_unsigned(length.0))
    }
}
