//! One self-contained page. Here are its parts; `templates/report.html` lays them out and escapes all text.

mod accounts;
mod activity;
mod books;
mod sections;
pub mod utilization;

use std::io::Write;

use anyhow::Result;
use askama::Template;
use jiff::tz::TimeZone;

pub use self::sections::{Extras, page};
use crate::table::{Column, Value, human};

/// A longer name is cut, which bounds the page's size.
const LONGEST_CELL: usize = 120;

#[derive(Template)]
#[template(path = "report.html")]
pub struct Page {
    title: String,
    subtitle: String,
    /// Each figure under its label.
    headlines: Vec<(&'static str, String)>,
    sections: Vec<Section>,
}

impl Page {
    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        Ok(Template::write_into(self, out)?)
    }
}

#[derive(Default)]
struct Section {
    id: &'static str,
    title: &'static str,
    /// What it shows, or why it shows nothing.
    remark: String,
    charts: Vec<Chart>,
    /// From `Figure::to_svg`, which escapes its own texts.
    picture: Option<String>,
    tables: Vec<Table>,
}

impl Section {
    fn new(id: &'static str, title: &'static str) -> Self {
        Self { id, title, ..Self::default() }
    }

    fn saying(self, remark: impl Into<String>) -> Self {
        Self { remark: remark.into(), ..self }
    }
}

struct Chart {
    title: String,
    is_wide: bool,
    /// What the tallest bar stands for.
    top: String,
    bars: Vec<Bar>,
    /// Spread evenly from the first bar to the last, or one under each.
    labels: Vec<String>,
}

struct Bar {
    /// In percent of the tallest, and of its own height.
    height: f64,
    filled: f64,
    tip: String,
}

impl Chart {
    /// Takes each bar's size, the part of it to fill, and its tooltip.
    fn new(title: &str, bars: Vec<(f64, Option<f64>, String)>, labels: Vec<String>) -> Self {
        let top = bars.iter().fold(0.0, |top, (size, ..)| size.max(top));
        let percent = |part: f64, whole: f64| {
            if whole > 0.0 { (part / whole * 1000.0).round().min(1000.0) / 10.0 } else { 0.0 }
        };
        let bar = |(size, part, tip): (f64, Option<f64>, _)| Bar {
            height: percent(size, top),
            filled: percent(part.unwrap_or(0.0), size),
            tip,
        };
        Self {
            title: title.into(),
            is_wide: false,
            top: figure(top),
            bars: bars.into_iter().map(bar).collect(),
            labels,
        }
    }

    /// How many jobs fall into each class.
    fn histogram(title: &str, classes: impl Iterator<Item = (String, u64)>, labels: Vec<String>) -> Self {
        let bar = |(class, jobs): (String, u64)| {
            (jobs as f64, Some(jobs as f64), format!("{class}: {}", human::count(jobs, "job")))
        };
        Self::new(title, classes.map(bar).collect(), labels)
    }
}

fn figure(number: f64) -> String {
    if number.fract() == 0.0 { human::fixed(number, 0) } else { human::number(number) }
}

struct Table {
    caption: String,
    /// Each with whether its column holds numbers.
    headings: Vec<(&'static str, bool)>,
    rows: Vec<Vec<Cell>>,
}

struct Cell {
    text: String,
    /// What a number sorts by; empty if it is unknown.
    order: Option<String>,
}

impl Table {
    /// Leaves out the columns in which no row has a value.
    fn new<R>(caption: impl Into<String>, columns: &[Column<R>], rows: &[R], zone: &TimeZone) -> Self {
        Self::spelt(caption, columns, rows, |_, value| text(value, zone))
    }

    /// `spell` gives a cell's text from its column's name and its value.
    fn spelt<R>(
        caption: impl Into<String>,
        columns: &[Column<R>],
        rows: &[R],
        spell: impl Fn(&str, &Value) -> String,
    ) -> Self {
        let columns = crate::model::fields::with_values(columns.to_vec(), rows);
        let is_numeric = |column: &Column<R>| rows.iter().any(|row| column.of(row).is_numeric());
        let headings: Vec<_> =
            columns.iter().map(|column| (column.heading.title, is_numeric(column))).collect();
        let cell = |name: &str, value: Value, is_numeric: bool| Cell {
            order: is_numeric.then(|| value.number().map(|number| number.to_string()).unwrap_or_default()),
            text: spell(name, &value),
        };
        let row = |row| {
            columns
                .iter()
                .zip(&headings)
                .map(|(column, heading)| cell(column.heading.name, column.of(row), heading.1))
                .collect()
        };
        Self { caption: caption.into(), rows: rows.iter().map(row).collect(), headings }
    }
}

fn text(value: &Value, zone: &TimeZone) -> String {
    match value {
        Value::Count(count) => figure(*count as f64),
        _ => shortened(human::value(value, zone)),
    }
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(LONGEST_CELL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Keeps the first rows, and gives a caption that says so.
fn largest<R>(kind: &str, room: usize, rows: &mut Vec<R>) -> String {
    let all = rows.len();
    rows.truncate(room);
    if all > room { format!("{kind}: the first {room} of {}", figure(all as f64)) } else { kind.to_owned() }
}
