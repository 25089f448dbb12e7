//! Mails. Each kind lays its figures out as a [`Mail`], which the templates turn into text and HTML.

pub mod digest;
pub mod holds;
pub mod job;
pub mod statement;
pub mod templates;
pub mod warnings;

use std::collections::BTreeMap;

use serde::Serialize;
use sledger_features::advice::{Recommendation, text::sbatch_lines};
use sledger_model::table::human::printable;
use unicode_width::UnicodeWidthStr;

pub use self::templates::{Body, Templates};

/// What a template is given. Sites' templates rely on these names.
#[derive(Default, Serialize)]
pub struct Mail {
    /// `job`, `warning`, `digest`, `statement` or `test`.
    pub kind: &'static str,
    pub subject: String,
    pub user: String,
    pub title: String,
    pub tone: Tone,
    pub lead: Vec<String>,
    pub sections: Vec<Part>,
    pub footer: Vec<String>,
    /// The fields of a single job that are known.
    pub job: BTreeMap<&'static str, String>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    #[default]
    Neutral,
    Good,
    Warning,
    Bad,
}

/// One of a mail's `sections`, as templates get it.
#[derive(Default, Serialize)]
pub struct Part {
    title: String,
    text: Vec<String>,
    facts: Vec<Fact>,
    table: Option<Table>,
    timeline: Vec<Track>,
    /// What follows the figures.
    remarks: Vec<String>,
    script: Vec<ScriptLine>,
}

#[derive(Serialize)]
struct Fact {
    label: String,
    text: String,
    /// Of what was asked for, from 0 to 100.
    percent: Option<u8>,
}

#[derive(Serialize)]
struct Table {
    /// The first has the titles.
    rows: Vec<Vec<String>>,
    /// The same, aligned for a fixed font.
    lines: Vec<String>,
}

#[derive(Serialize)]
struct Track {
    label: &'static str,
    peak: String,
    sparkline: String,
    bars: Vec<Bar>,
}

/// In percent of the track. Where nothing was measured, there is no height.
#[derive(Serialize)]
struct Bar {
    width: usize,
    height: Option<u8>,
}

#[derive(Serialize)]
struct ScriptLine {
    option: Option<String>,
    remark: String,
}

impl Part {
    fn titled(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    /// Unless it is unknown.
    fn add_fact(&mut self, label: &str, text: Option<String>, share: Option<f64>) {
        self.facts.extend(text.map(|text| Fact { label: label.into(), text, percent: share.map(percent) }));
    }

    fn add_script(&mut self, row: &Recommendation) {
        let lines = sbatch_lines(&row.advice).into_iter();
        self.script.extend(lines.map(|(option, remark)| ScriptLine { option, remark }));
    }
}

fn percent(share: f64) -> u8 {
    (share * 100.0).round().clamp(0.0, 100.0) as u8
}

impl Table {
    /// The first column has names, and the others figures.
    fn new(rows: Vec<Vec<String>>) -> Self {
        let width = |cell: &String| printable(cell).width();
        let line = |row: &Vec<String>| {
            let cell = |(place, cell): (usize, &String)| {
                let widest = rows.iter().map(|row| width(&row[place])).max().unwrap_or(0);
                let gap = " ".repeat(widest - width(cell));
                if place == 0 { format!("{cell}{gap}") } else { format!("  {gap}{cell}") }
            };
            row.iter().enumerate().map(cell).collect()
        };
        Self { lines: rows.iter().map(line).collect(), rows }
    }
}
