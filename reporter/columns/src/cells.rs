//! One field of many runs. Every cell is a whole number that sorts as the field does, unless it numbers a text.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use sledger_model::{run::Run, table::Read};

use crate::catalog::{ColumnId, KeptRun, Reader};

pub const UNKNOWN: i64 = i64::MIN;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cells {
    pub numbers: Vec<i64>,
    pub texts: Texts,
}

/// The distinct texts end to end, and where each ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Texts {
    pub(super) all: String,
    pub(super) ends: Vec<i64>,
}

impl Texts {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, number: i64) -> Option<&str> {
        let number = usize::try_from(number).ok()?;
        let start = if number == 0 { 0 } else { *self.ends.get(number - 1)? };
        self.all.get(start as usize..*self.ends.get(number)? as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.ends.len()).map(|number| self.get(number as i64).unwrap_or_default())
    }
}

impl Cells {
    pub fn of(column: ColumnId, rows: &[KeptRun]) -> Self {
        let read = match column.reader() {
            Reader::OfRun(read) => read,
            Reader::OfRow(read) => return Self::of_numbers(rows.iter().map(read)),
        };
        let runs = rows.iter().map(|row| -> &Run { &row.run });
        let clamped = |number: u64| number.try_into().unwrap_or(i64::MAX);
        match read {
            Read::Text(read) => Self::of_texts(runs.map(read)),
            Read::Word(read) => Self::of_texts(runs.map(|run| read(run).map(Cow::Borrowed))),
            Read::Flag(read) => Self::of_numbers(runs.map(|run| Some(read(run).into()))),
            Read::Count(read) => Self::of_numbers(runs.map(|run| read(run).map(i64::from))),
            Read::LargeCount(read) | Read::Joules(read) | Read::Millionths(read) => {
                Self::of_numbers(runs.map(|run| read(run).map(clamped)))
            }
            Read::Bytes(read) => Self::of_numbers(runs.map(|run| Some(clamped(read(run)?.0)))),
            Read::Seconds(read) => Self::of_numbers(runs.map(|run| Some(clamped(read(run)?.0)))),
            Read::Millis(read) => Self::of_numbers(runs.map(|run| Some(clamped(read(run)?.0)))),
            Read::Time(read) => Self::of_numbers(runs.map(|run| Some(read(run)?.0.max(UNKNOWN + 1)))),
            Read::Permille(read) => Self::of_numbers(runs.map(|run| read(run).map(i64::from))),
            Read::Fraction(read) | Read::Hours(read) => Self::of_floats(runs.map(read)),
        }
    }

    /// None is negative, so their bits sort as they do.
    pub(super) fn of_floats(floats: impl Iterator<Item = Option<f64>>) -> Self {
        Self::of_numbers(floats.map(|float| Some(float?.to_bits().cast_signed())))
    }

    pub(super) fn of_numbers(numbers: impl Iterator<Item = Option<i64>>) -> Self {
        Self { numbers: numbers.map(|number| number.unwrap_or(UNKNOWN)).collect(), texts: Texts::default() }
    }

    pub(super) fn of_texts<'a>(each: impl Iterator<Item = Option<Cow<'a, str>>>) -> Self {
        let (mut texts, mut known, mut last) = (Texts::default(), FxHashMap::default(), UNKNOWN);
        let mut number = |text: Cow<'a, str>| {
            if texts.get(last) != Some(&text) {
                last = *known.entry(text).or_insert_with_key(|text| {
                    texts.all.push_str(text);
                    texts.ends.push(texts.all.len() as i64);
                    texts.ends.len() as i64 - 1
                });
            }
            last
        };
        let numbers = each.map(|text| text.map_or(UNKNOWN, &mut number)).collect();
        Self { numbers, texts }
    }

    /// With each text replaced.
    pub fn with_texts<'a>(&'a self, replace: impl Fn(&'a str) -> &'a str) -> Self {
        Self::of_texts(self.numbers.iter().map(|number| Some(replace(self.texts.get(*number)?).into())))
    }

    pub fn text(&self, row: u32) -> Option<&str> {
        self.texts.get(self.numbers[row as usize])
    }

    pub fn number(&self, row: u32) -> Option<i64> {
        Some(self.numbers[row as usize]).filter(|number| *number != UNKNOWN)
    }
}
