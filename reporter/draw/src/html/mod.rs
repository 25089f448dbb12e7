//! The parts of pages, which the mailed report and the portal share. `templates/` lays them out and escapes all text.

pub mod links;
pub mod table;

use std::io::Write;

use anyhow::Result;
use askama::{Template, filters::HtmlSafe};
use jiff::tz::TimeZone;
use sledger_model::{answer::Answer, table::human};

use self::{links::Export, table::Table};

/// One self-contained file.
#[derive(Template)]
#[template(path = "report.html")]
pub struct Page {
    title: String,
    subtitle: String,
    caveats: Vec<String>,
    headlines: Vec<Headline>,
    pub sections: Vec<Section>,
}

impl Page {
    pub fn new(title: String, subtitle: String, headlines: Vec<Headline>, sections: Vec<Section>) -> Self {
        Self { title, subtitle, caveats: Vec::new(), headlines, sections }
    }

    pub fn write(answer: Answer<Self>, zone: &TimeZone, out: &mut impl Write) -> Result<()> {
        let (page, caveats) = answer.into_parts();
        let caveats = caveats.iter().map(|caveat| caveat.sentence(zone)).collect();
        Ok(Template::write_into(&Self { caveats, ..page }, out)?)
    }
}

pub const STYLE: &str = include_str!("../../templates/report.css");
pub const SCRIPT: &str = include_str!("../../templates/report.js");

/// For another crate's template.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% import "parts.html" as parts %}{% call parts::headlines(self.0) %}{% endcall %}"#
)]
pub struct Headlines<'a>(pub &'a [Headline]);

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% import "parts.html" as parts %}{% call parts::sections(self.0) %}{% endcall %}"#
)]
pub struct Sections<'a>(pub &'a [Section]);

impl HtmlSafe for Headlines<'_> {}
impl HtmlSafe for Sections<'_> {}

pub struct Headline {
    label: &'static str,
    figure: String,
    link: Option<String>,
}

impl Headline {
    pub fn new(label: &'static str, figure: Option<String>, link: Option<String>) -> Self {
        Self { label, link: link.filter(|_| figure.is_some()), figure: figure.unwrap_or("unknown".into()) }
    }
}

pub struct Link {
    pub text: String,
    pub url: String,
}

impl Link {
    pub fn to(text: impl Into<String>, url: Option<String>) -> Option<Self> {
        Some(Self { text: human::printable(&text.into()).into_owned(), url: url? })
    }
}

/// Lines to copy.
pub struct Snippet {
    pub title: String,
    pub link: Option<String>,
    pub code: String,
    pub reasons: Vec<String>,
}

#[derive(Default)]
pub struct Section {
    pub id: &'static str,
    pub title: &'static str,
    /// What it shows, or why it shows nothing.
    pub remark: String,
    /// Whether another may stand beside it.
    pub is_narrow: bool,
    pub facts: Vec<(&'static str, String)>,
    pub charts: Vec<Chart>,
    pub usage_charts: Vec<UsageCharts>,
    /// From `Figure::to_svg`, which escapes its own texts.
    pub picture: Option<String>,
    pub tables: Vec<Table>,
    pub snippets: Vec<Snippet>,
    pub more: Vec<Link>,
    /// Between them, these have every figure that it shows.
    pub exports: Vec<Export>,
}

impl Section {
    pub fn new(id: &'static str, title: &'static str) -> Self {
        Self { id, title, ..Self::default() }
    }

    pub fn saying(self, remark: impl Into<String>) -> Self {
        Self { remark: remark.into(), ..self }
    }

    pub fn exported(self, export: Option<Export>) -> Self {
        self.exported_as("", export)
    }

    /// `label` tells it from the section's others.
    pub fn exported_as(mut self, label: &'static str, export: Option<Export>) -> Self {
        self.exports.extend(export.map(|export| Export { label, ..export }));
        self
    }

    pub fn narrow(self) -> Self {
        Self { is_narrow: true, ..self }
    }

    /// One without rows is left out.
    pub fn with_table(mut self, table: Table) -> Self {
        self.tables.extend((!table.rows.is_empty()).then_some(table));
        self
    }

    pub fn leading_to(mut self, text: impl Into<String>, url: Option<String>) -> Self {
        self.more.extend(Link::to(text, url));
        self
    }

    /// Without those that are unknown.
    pub fn stating(mut self, facts: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Self {
        let fact = |(label, text): (_, Option<String>)| Some((label, human::printable(&text?).into_owned()));
        self.facts.extend(facts.into_iter().filter_map(fact));
        self
    }
}

/// Of one node, or of all together.
pub struct UsageCharts {
    pub title: String,
    pub length: String,
    pub plots: Vec<Plot>,
    /// Each one's name, and its start and length in percent of the whole.
    pub programs: Vec<(String, [f64; 2])>,
}

/// Drawn on a canvas of 600 by 100, with zero at the top.
pub struct Plot {
    pub name: &'static str,
    pub summary: String,
    /// SVG paths.
    pub line: String,
    pub area: String,
    /// The height of what was requested.
    pub request: Option<f64>,
    /// Where each begins, its width, and its text.
    pub tips: Vec<(usize, usize, String)>,
}

pub struct Chart {
    pub title: String,
    pub is_wide: bool,
    /// What the tallest bar stands for.
    pub top: String,
    pub bars: Vec<Bar>,
    /// Spread evenly from the first bar to the last, or one under each.
    pub labels: Vec<String>,
}

pub struct Bar {
    /// Both in percent of the chart's height.
    height: f64,
    filled: f64,
    tip: String,
    link: Option<String>,
}

impl Chart {
    /// Takes each bar's size, the part of it to fill, and its tooltip.
    pub fn new(title: &str, bars: Vec<(f64, Option<f64>, String)>, labels: Vec<String>) -> Self {
        let top = bars.iter().fold(0.0, |top, (size, ..)| size.max(top));
        let percent = |part: f64| if top > 0.0 { (part / top * 1000.0).round() / 10.0 } else { 0.0 };
        let bar = |(size, part, tip): (f64, Option<f64>, _)| Bar {
            height: percent(size),
            filled: percent(part.unwrap_or(0.0).min(size)),
            tip,
            link: None,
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
    pub fn histogram(title: &str, classes: impl Iterator<Item = (String, u64)>, labels: Vec<String>) -> Self {
        let bar = |(class, jobs): (String, u64)| {
            (jobs as f64, Some(jobs as f64), format!("{class}: {}", human::count(jobs, "job")))
        };
        Self::new(title, classes.map(bar).collect(), labels)
    }

    pub fn linking(mut self, links: impl Iterator<Item = Option<String>>) -> Self {
        self.bars.iter_mut().zip(links).for_each(|(bar, link)| bar.link = link);
        self
    }
}

pub fn figure(number: f64) -> String {
    if number.fract() == 0.0 { human::fixed(number, 0) } else { human::number(number) }
}
