//! Prices and sums of money. Both are whole numbers of a small unit, so nothing here is a binary fraction.

use std::{fmt, iter, ops};

use minicbor::{Decode, Encode};
use sledger_record::Text;

use crate::table::{Value, human};

/// In hundredths of the currency.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Money(#[n(0)] pub i64);

impl Money {
    pub fn parse(text: &str) -> Result<Self, BadDecimal> {
        Ok(Self(decimal(text, 2)?.cast_signed()))
    }

    /// `1,234.50 EUR`
    pub fn in_currency(self, currency: Option<&Text>) -> String {
        currency.map_or(self.to_string(), |currency| format!("{self} {}", human::printable(currency)))
    }

    /// For shares and comparisons.
    pub fn units(self) -> f64 {
        self.0 as f64 / 100.0
    }
}

impl ops::Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Money {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl iter::Sum for Money {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self(0), ops::Add::add)
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&human::money(self.0))
    }
}

impl From<Money> for Value<'_> {
    fn from(money: Money) -> Self {
        Self::Money(money.0)
    }
}

/// Of one hour, in billionths of the currency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Price(#[n(0)] pub u64);

impl Price {
    pub const ONE: u64 = 1_000_000_000;

    pub fn parse(text: &str) -> Result<Self, BadDecimal> {
        decimal(text, Self::ONE.ilog10()).map(Self)
    }
}

/// With all its decimals, and at least two.
impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = format!("{:09}", self.0 % Self::ONE);
        write!(f, "{}.{:0<2}", self.0 / Self::ONE, decimals.trim_end_matches('0'))
    }
}

/// A part of a price, in billionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Share(#[n(0)] u32);

impl Share {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(Price::ONE as u32);

    /// What is left when so many percent are taken off.
    pub fn parse_percent_off(text: &str) -> Result<Self, BadDecimal> {
        let off = u32::try_from(decimal(text, 7)?).ok();
        off.and_then(|off| Self::ALL.0.checked_sub(off)).map(Self).ok_or(BadDecimal::TooLarge)
    }

    pub fn percent_off(self) -> f64 {
        f64::from(Self::ALL.0.saturating_sub(self.0)) / 1e7
    }

    pub fn of(self, price: Price) -> Price {
        let one = u128::from(Price::ONE);
        Price(((u128::from(price.0) * u128::from(self.0) + one / 2) / one) as u64)
    }
}

impl ops::Mul for Share {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self(self.of(Price(other.0.into())).0 as u32)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadDecimal {
    #[error("it is not a number such as 0.25")]
    NoNumber,
    #[error("it is negative")]
    Negative,
    #[error("it has more than {0} decimals")]
    TooFine(u32),
    #[error("it is too large")]
    TooLarge,
}

/// Reads `12`, `0.25` or `2.5e-3`, and moves the point `decimals` places to the right.
fn decimal(text: &str, decimals: u32) -> Result<u64, BadDecimal> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (digits, exponent) = ([whole, fraction].concat(), exponent.parse::<i32>().ok());
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    let exponent = exponent.filter(|_| is_number).ok_or(BadDecimal::NoNumber)?;
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Ok(0);
    } else if text.starts_with('-') {
        return Err(BadDecimal::Negative);
    }
    let zeros = i64::from(exponent) + i64::from(decimals) + whole.len() as i64 - significant.len() as i64;
    let zeros = u32::try_from(zeros).map_err(|_| BadDecimal::TooFine(decimals))?;
    let scaled = || significant.parse::<i64>().ok()?.checked_mul(10_i64.checked_pow(zeros)?);
    scaled().map(i64::cast_unsigned).ok_or(BadDecimal::TooLarge)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_is_read_as_it_was_typed() {
        let read = ["0.1", "+2.5e-3", "1E2", "-0.0", ".5", "0.0100000000000"].map(Price::parse);
        let billionths = [100_000_000, 2_500_000, 100_000_000_000, 0, 500_000_000, 10_000_000];
        assert_eq!(read, billionths.map(|price| Ok(Price(price))));
        assert_eq!(Price::parse("-0.01"), Err(BadDecimal::Negative));
        assert_eq!(Price::parse("1e-10"), Err(BadDecimal::TooFine(9)));
        assert_eq!(Money::parse("1e400"), Err(BadDecimal::TooLarge));
        for text in ["", ".", "0,5", "inf", "nan", "1e", "--1", "1.2.3", "€1"] {
            assert_eq!(Money::parse(text), Err(BadDecimal::NoNumber), "{text}");
        }
    }

    #[test]
    fn a_price_reads_back_from_its_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let price = Price(random.u64(..1_000_000) * 10_u64.pow(random.u32(..12)));
            assert_eq!(Price::parse(&price.to_string()), Ok(price));
        }
        assert_eq!([Price(500_000_000), Price(1)].map(|price| price.to_string()), ["0.50", "0.000000001"]);
    }
}
