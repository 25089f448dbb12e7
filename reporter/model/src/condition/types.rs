//! Which operands go together: `elapsed_s > 4G` is a mistake, and not a condition that nothing meets.

use super::Arithmetic;
use crate::table::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Truth,
    Text,
    Number(Unit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A figure typed without a unit, or a product of units. It goes with any but a time.
    Bare,
    Count,
    Bytes,
    Seconds,
    Time,
}

impl From<Kind> for Type {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Text => Self::Text,
            Kind::Flag => Self::Truth,
            Kind::Count | Kind::Joules | Kind::Permille | Kind::Millionths | Kind::Fraction | Kind::Hours => {
                Self::Number(Unit::Count)
            }
            Kind::Bytes => Self::Number(Unit::Bytes),
            Kind::Seconds | Kind::Millis => Self::Number(Unit::Seconds),
            Kind::Time => Self::Number(Unit::Time),
        }
    }
}

impl Type {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Truth => "a condition",
            Self::Text => "a text",
            Self::Number(Unit::Bare | Unit::Count) => "a number",
            Self::Number(Unit::Bytes) => "a size (such as 500M)",
            Self::Number(Unit::Seconds) => "a length of time (such as 90m)",
            Self::Number(Unit::Time) => "a time (such as '2026-03-01')",
        }
    }

    /// The type in which the two can be compared.
    pub fn shared_with(self, other: Self) -> Option<Self> {
        match (self, other) {
            _ if self == other => Some(self),
            (Self::Number(Unit::Bare), Self::Number(unit))
            | (Self::Number(unit), Self::Number(Unit::Bare)) => {
                (unit != Unit::Time).then_some(Self::Number(unit))
            }
            _ => None,
        }
    }

    pub fn calculated(self, arithmetic: Arithmetic, other: Self) -> Option<Self> {
        use Arithmetic::*;
        use Unit::*;
        let (Self::Number(left), Self::Number(right)) = (self, other) else { return None };
        Some(Self::Number(match (left, arithmetic, right) {
            (Time, Subtract, Time) => Seconds,
            (Time, Add | Subtract, Seconds | Bare) | (Seconds | Bare, Add, Time) => Time,
            (Time, ..) | (.., Time) => return None,
            (_, Add | Subtract, _) => return self.shared_with(other),
            (unit, Multiply | Divide, Bare) | (Bare, Multiply, unit) => unit,
            (unit @ (Bytes | Seconds), Multiply | Divide, Count) | (Count, Multiply, unit) => unit,
            _ => Bare,
        }))
    }
}
