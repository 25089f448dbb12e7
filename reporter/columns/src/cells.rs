//! One field of many runs. Every cell is a whole number that sorts as the field does, unless it numbers a text.

use std::{borrow::Cow, ops::RangeInclusive};

use rustc_hash::FxHashMap;
use sledger_model::{fields::user_label, run::Run, table::Read};
use sledger_record::{Association, Text};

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

    /// Gives its number.
    fn push(&mut self, text: &str) -> i64 {
        self.all.push_str(text);
        self.ends.push(self.all.len() as i64);
        self.ends.len() as i64 - 1
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.ends.len()).map(|number| self.get(number as i64).unwrap_or_default())
    }
}

/// Of the known numbers, which is empty if there are none, and whether any is unknown.
pub fn range_of(numbers: &[i64]) -> (RangeInclusive<i64>, bool) {
    let (mut least, mut most, mut has_unknown) = (i64::MAX, i64::MIN, false);
    for &number in numbers {
        has_unknown |= number == UNKNOWN;
        (least, most) = (least.min(if number == UNKNOWN { i64::MAX } else { number }), most.max(number));
    }
    (least..=most, has_unknown)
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

    pub fn of_numbers(numbers: impl Iterator<Item = Option<i64>>) -> Self {
        Self { numbers: numbers.map(|number| number.unwrap_or(UNKNOWN)).collect(), texts: Texts::default() }
    }

    pub(super) fn of_texts<'a>(each: impl Iterator<Item = Option<Cow<'a, str>>>) -> Self {
        let (mut texts, mut known, mut last) = (Texts::default(), FxHashMap::default(), UNKNOWN);
        let mut number = |text: Cow<'a, str>| {
            if texts.get(last) != Some(&text) {
                last = *known.entry(text).or_insert_with_key(|text| texts.push(text));
            }
            last
        };
        let numbers = each.map(|text| text.map_or(UNKNOWN, &mut number)).collect();
        Self { numbers, texts }
    }

    pub fn unknown(runs: usize) -> Self {
        Self { numbers: vec![UNKNOWN; runs], texts: Texts::default() }
    }

    /// These rows, and only the texts that they have.
    pub fn pick(&self, rows: impl Iterator<Item = u32>) -> Self {
        let (mut texts, mut codes) = (Texts::default(), vec![0_u32; self.texts.count()]);
        let renumber = |row: u32| {
            let number = self.numbers[row as usize];
            let Some(code) = codes.get_mut(number as usize) else { return number };
            if *code == 0 {
                *code = texts.push(self.texts.get(number).unwrap_or_default()) as u32 + 1;
            }
            i64::from(*code) - 1
        };
        Self { numbers: rows.map(renumber).collect(), texts }
    }

    /// `None` unless the column follows from a run's association.
    pub fn of_associations<'a>(
        column: ColumnId,
        each: impl Iterator<Item = &'a Association>,
    ) -> Option<Self> {
        let text: fn(&Association) -> &Option<Text> = match column.name() {
            "cluster" => |it| &it.cluster,
            "group" => |it| &it.group,
            "account" => |it| &it.account,
            "partition" => |it| &it.partition,
            "qos" => |it| &it.qos,
            "user" => return Some(Self::of_texts(each.map(|it| user_label(it).map(Cow::Owned)))),
            "uid" => return Some(Self::of_numbers(each.map(|it| it.uid.map(i64::from)))),
            "gid" => return Some(Self::of_numbers(each.map(|it| it.gid.map(i64::from)))),
            _ => return None,
        };
        Some(Self::of_texts(each.map(|it| text(it).as_deref().map(Cow::Borrowed))))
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
