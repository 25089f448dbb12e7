//! Columns, which get a cell from a row, and fields, whose type is known before any row is.

use std::borrow::Cow;

use sledger_record::{Bytes, Millis, Seconds, Timestamp};

use super::{Heading, Value};

/// A field's type and unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Flag,
    Count,
    Joules,
    Bytes,
    Seconds,
    /// Shown as seconds.
    Millis,
    Time,
    /// Shown as a fraction.
    Permille,
    Fraction,
    /// Shown as a plain number.
    Millionths,
    /// Of a CPU, a GPU or a GiB.
    Hours,
}

impl Kind {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Flag => "true or false",
            Self::Count | Self::Millionths => "count",
            Self::Joules => "joules",
            Self::Hours => "hours",
            Self::Bytes => "bytes",
            Self::Seconds | Self::Millis => "seconds",
            Self::Time => "time",
            Self::Permille | Self::Fraction => "fraction",
        }
    }
}

/// How a field is read from a row. The variant gives its [`Kind`].
pub enum Read<R> {
    Text(for<'a> fn(&'a R) -> Option<Cow<'a, str>>),
    Word(fn(&R) -> Option<&'static str>),
    Flag(fn(&R) -> bool),
    Count(fn(&R) -> Option<u32>),
    LargeCount(fn(&R) -> Option<u64>),
    Joules(fn(&R) -> Option<u64>),
    Bytes(fn(&R) -> Option<Bytes>),
    Seconds(fn(&R) -> Option<Seconds>),
    Millis(fn(&R) -> Option<Millis>),
    Time(fn(&R) -> Option<Timestamp>),
    Permille(fn(&R) -> Option<u16>),
    Fraction(fn(&R) -> Option<f64>),
    Millionths(fn(&R) -> Option<u64>),
    Hours(fn(&R) -> Option<f64>),
}

impl<R> Read<R> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Text(_) | Self::Word(_) => Kind::Text,
            Self::Flag(_) => Kind::Flag,
            Self::Count(_) | Self::LargeCount(_) => Kind::Count,
            Self::Joules(_) => Kind::Joules,
            Self::Bytes(_) => Kind::Bytes,
            Self::Seconds(_) => Kind::Seconds,
            Self::Millis(_) => Kind::Millis,
            Self::Time(_) => Kind::Time,
            Self::Permille(_) => Kind::Permille,
            Self::Fraction(_) => Kind::Fraction,
            Self::Millionths(_) => Kind::Millionths,
            Self::Hours(_) => Kind::Hours,
        }
    }

    pub fn value<'a>(&self, row: &'a R) -> Value<'a> {
        match self {
            Self::Text(read) => read(row).map_or(Value::Unknown, Value::Text),
            Self::Word(read) => read(row).into(),
            Self::Flag(read) => read(row).into(),
            Self::Count(read) => read(row).into(),
            Self::LargeCount(read) | Self::Joules(read) => read(row).into(),
            Self::Bytes(read) => read(row).into(),
            Self::Seconds(read) => read(row).into(),
            Self::Millis(read) => read(row).into(),
            Self::Time(read) => read(row).into(),
            Self::Permille(read) => Value::fraction(read(row).map(|permille| f64::from(permille) / 1000.0)),
            Self::Fraction(read) => Value::fraction(read(row)),
            Self::Millionths(read) => read(row).map(|millionths| millionths as f64 / 1e6).into(),
            Self::Hours(read) => read(row).into(),
        }
    }
}

pub struct Field<R> {
    pub heading: Heading,
    pub read: Read<R>,
    pub help: &'static str,
    pub aliases: Vec<Alias<R>>,
}

/// What another program calls a field.
pub struct Alias<R> {
    pub name: &'static str,
    /// How that program shows it, where that does not follow from the field's type.
    shown: Option<for<'a> fn(&'a R) -> Value<'a>>,
}

impl<R> Field<R> {
    pub fn new(name: &'static str, title: &'static str, read: Read<R>, help: &'static str) -> Self {
        Self { heading: Heading { name, title }, read, help, aliases: Vec::new() }
    }

    pub fn alias(mut self, name: &'static str) -> Self {
        self.aliases.push(Alias { name, shown: None });
        self
    }

    pub fn alias_as(mut self, name: &'static str, shown: for<'a> fn(&'a R) -> Value<'a>) -> Self {
        self.aliases.push(Alias { name, shown: Some(shown) });
        self
    }

    /// The field as it is shown under this alias, in any letter case.
    pub fn column_called(&self, alias: &str) -> Option<Column<R>> {
        let Alias { name, shown } = *self.aliases.iter().find(|own| own.name.eq_ignore_ascii_case(alias))?;
        let cells = shown.map_or(Cells::Typed(self.read), Cells::Computed);
        Some(Column { heading: Heading { name, title: name }, cells })
    }

    pub fn column(&self) -> Column<R> {
        Column { heading: self.heading, cells: Cells::Typed(self.read) }
    }
}

pub struct Column<R> {
    pub heading: Heading,
    cells: Cells<R>,
}

enum Cells<R> {
    Typed(Read<R>),
    Computed(for<'a> fn(&'a R) -> Value<'a>),
}

impl<R> Column<R> {
    pub const fn new(name: &'static str, title: &'static str, value: for<'a> fn(&'a R) -> Value<'a>) -> Self {
        Self { heading: Heading { name, title }, cells: Cells::Computed(value) }
    }

    pub fn under(self, heading: Heading) -> Self {
        Self { heading, ..self }
    }

    pub fn of<'a>(&self, row: &'a R) -> Value<'a> {
        match &self.cells {
            Cells::Typed(read) => read.value(row),
            Cells::Computed(value) => value(row),
        }
    }
}

/// A derived `Copy` would ask it of the row too.
macro_rules! copy {
    ($($type:ident),*) => {
        $(impl<R> Clone for $type<R> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<R> Copy for $type<R> {})*
    };
}

copy!(Read, Cells, Column);
