//! Rows as `sacct -P` and `sacct -p` print them.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use sledger_draw::data_formats;
use sledger_model::{
    calendar,
    fields::{choice::Chosen, sacct},
    table::{Value, human::printable},
};
use sledger_record::Millis;

use crate::export::sacct::Clock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bars {
    Between,
    AfterEach,
}

impl Bars {
    fn line_end(self) -> &'static str {
        if self == Self::AfterEach { "|\n" } else { "\n" }
    }

    pub fn write_header<R>(self, out: &mut impl Write, columns: &[Chosen<R>]) -> io::Result<()> {
        let names = columns.iter().map(|chosen| chosen.as_sacct.unwrap_or(chosen.column).heading.name);
        write!(out, "{}{}", Vec::from_iter(names).join("|"), self.line_end())
    }

    /// A field that was named in our spelling has our base unit.
    pub fn write_row<R>(
        self,
        out: &mut impl Write,
        columns: &[Chosen<R>],
        row: &R,
        zone: &TimeZone,
    ) -> io::Result<()> {
        for (index, Chosen { column, as_sacct, .. }) in columns.iter().enumerate() {
            out.write_all(if index == 0 { b"" } else { b"|" })?;
            match (as_sacct.unwrap_or(*column).of(row), as_sacct.is_some()) {
                (Value::Text(text), _) => out.write_all(printable(&text).replace('|', "¦").as_bytes())?,
                (Value::Time(time), true) => write!(out, "{}", calendar::local(time, zone))?,
                (Value::Seconds(length), true) => {
                    write!(out, "{}", Clock(Millis((length * 1000.0).round() as u64)))?
                }
                (Value::Bytes(size), true) => write!(out, "{}", sacct::size(sledger_record::Bytes(size)))?,
                (figure, _) => data_formats::write_figure(out, &figure, zone, "")?,
            }
        }
        out.write_all(self.line_end().as_bytes())
    }
}
