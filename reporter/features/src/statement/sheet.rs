//! A statement as text, as rows for a program, and as a page to print.

use std::io::Write;

use anyhow::Result;
use askama::Template;
use jiff::{civil::Time, tz::TimeZone};
use sledger_draw::{
    html,
    html::{
        Section,
        links::Links,
        table::{Cell, Head},
    },
};
use sledger_model::{
    answer::{Answer, Caveat},
    books,
    books::HasBooks,
    calendar, fields,
    grouping::{Group, roll_up},
    money::Money,
    table::{Heading, Value, human},
    totals::Totals,
};
use sledger_record::{Text, Timestamp};
use unicode_width::UnicodeWidthStr;

use super::{Item, Statement};
use crate::{books::energy_in_words, selection::Selection};

/// A statement in words and figures, which the text and the page only lay out.
#[derive(Template)]
#[template(path = "statement.html")]
pub struct Sheet {
    pub title: String,
    pub facts: Vec<(&'static str, String)>,
    pub total: String,
    pub is_empty: bool,
    pub caveats: Vec<String>,
    tables: Vec<Charges>,
    remarks: Vec<String>,
}

struct Charges {
    /// What a row stands for.
    by: &'static str,
    labels: Vec<Vec<Option<Text>>>,
    /// How many of the columns hold text. Figures follow.
    texts: usize,
    headings: Vec<Heading>,
    rows: Vec<Vec<String>>,
    total: Vec<String>,
}

const ROUNDING: &str = "Hours are those allocated within the period, without suspended time. Each user's cost is \
    rounded to the cent once a month.";

impl Sheet {
    pub fn new(answer: Answer<Statement>, Selection { filter, zone, .. }: &Selection) -> Self {
        let (statement, caveats) = answer.into_parts();
        let statement = &statement;
        // The box has what keeps the total from being whole and final.
        let (gaps, caveats): (Vec<_>, Vec<_>) =
            caveats.into_iter().partition(|it| matches!(it, Caveat::Unknown(_)));
        let [gaps, caveats] =
            [gaps, caveats].map(|all| Vec::from_iter(all.iter().map(|it| it.sentence(zone))));
        let currency = statement.currency.as_ref();
        let facts = [
            ("From", statement.issuer.as_ref().map(ToString::to_string)),
            ("Period", Some(period(statement, zone))),
            ("Currency", currency.map(ToString::to_string)),
            ("Made", Some(moment(statement.made, zone))),
        ];
        let fact = |(label, text): (_, Option<String>)| Some((label, human::printable(&text?).into_owned()));
        let is_priced = statement.total.cost().is_some() && !statement.rows.is_empty();
        let accounts = roll_up(&statement.rows, &[0]);
        let tables = [
            (accounts.len() > 1).then(|| by_labels("account", &accounts, &statement.total)),
            (!statement.rows.is_empty()).then(|| by_labels("user", &statement.rows, &statement.total)),
            is_priced.then(|| by_rate(statement, zone)),
        ];
        let energy =
            statement.total.books().and_then(energy_in_words).map(|words| format!("Energy: {words}."));
        Self {
            title: human::printable(&crate::selection::words::describe("Statement for jobs", filter))
                .into_owned(),
            facts: facts.into_iter().filter_map(fact).collect(),
            total: statement.total.cost().map_or("not priced".into(), |cost| cost.in_currency(currency)),
            is_empty: statement.rows.is_empty(),
            caveats,
            tables: tables.into_iter().flatten().collect(),
            remarks: match statement.rows.is_empty() {
                true => vec!["No job matches; `sledger accounts` lists the accounts.".into()],
                false => energy.into_iter().chain(gaps).chain([ROUNDING.into()]).collect(),
            },
        }
    }

    pub fn write_page(&self, out: &mut impl Write) -> Result<()> {
        Ok(Template::write_into(self, out)?)
    }

    /// For the portal. `link` is given an account, or an account and a user.
    pub fn into_section(self, links: &Links, link: impl Fn(&[Option<Text>]) -> Option<String>) -> Section {
        let mut section = Section::new("statement", "Charges").saying(self.remarks.join(" "));
        for table in self.tables {
            let export = links.export(
                "statement",
                if table.by == "user" { String::new() } else { format!("by={}", table.by) }.as_str(),
            );
            let of_rows = Vec::from_iter(table.labels.iter().map(|labels| link(labels)));
            section = section
                .exported_as(table.by, export)
                .with_table(table.into_part().linking("jobs", of_rows.into_iter()));
        }
        section
    }

    pub fn write_text(&self, mut out: impl Write) -> Result<()> {
        writeln!(out, "{}", self.title)?;
        for (label, text) in self.facts.iter().chain([&("Total", self.total.clone())]) {
            writeln!(out, "  {label:<9} {text}")?;
        }
        self.caveats.iter().try_for_each(|sentence| writeln!(out, "  {sentence}"))?;
        // They are never cut to the terminal's width, which would cost them their last column.
        for table in &self.tables {
            writeln!(out)?;
            table.write_text(&mut out)?;
        }
        writeln!(out)?;
        self.remarks.iter().try_for_each(|sentence| writeln!(out, "{sentence}"))?;
        Ok(out.flush()?)
    }
}

impl Charges {
    fn into_part(self) -> html::table::Table {
        let head = |(place, Heading { name, title })| Head {
            name,
            title,
            is_numeric: place >= self.texts,
            // A phone keeps whose it is, the jobs, the CPU hours, and what it comes to.
            is_minor: (self.texts + 2..self.headings.len() - 1).contains(&place),
            ..Head::default()
        };
        let cells = |texts: &Vec<String>| texts.iter().map(|text| Cell::plain(text)).collect();
        html::table::Table {
            caption: format!("By {}", self.by),
            headings: self.headings.iter().copied().enumerate().map(head).collect(),
            rows: self.rows.iter().map(cells).collect(),
            total: cells(&self.total),
            is_fixed: true,
            spare_rows: Vec::new(),
        }
    }

    fn write_text(&self, out: &mut impl Write) -> Result<()> {
        let headings = Vec::from_iter(self.headings.iter().map(|heading| heading.title.to_owned()));
        let lines = || [&headings].into_iter().chain(&self.rows).chain([&self.total]);
        let widths =
            Vec::from_iter((0..headings.len()).map(|place| lines().map(|line| line[place].width()).max()));
        for line in lines() {
            let cells = line.iter().zip(&widths).enumerate().map(|(place, (cell, width))| {
                let padding = " ".repeat(width.unwrap_or(0) - cell.width());
                if place < self.texts { format!("{cell}{padding}") } else { padding + cell }
            });
            writeln!(out, "{}", Vec::from_iter(cells).join("  "))?;
        }
        Ok(())
    }
}

/// Midnight is left out.
fn moment(time: Timestamp, zone: &TimeZone) -> String {
    human::time(time, zone).replace(" 00:00:00", "")
}

fn period(Statement { since, until, .. }: &Statement, zone: &TimeZone) -> String {
    let ends_with_a_day = calendar::local(*until, zone).time() == Time::midnight();
    let last = match ends_with_a_day {
        true => format!("{} inclusive", calendar::local(Timestamp(until.0 - 1), zone).date()),
        false => moment(*until, zone),
    };
    let first = since.map_or("up".into(), |since| moment(since, zone));
    format!("{first} to {last}, {}", zone.iana_name().unwrap_or("local time"))
}

/// Enough decimals that hours times a price can be checked.
fn hours(hours: f64, decimals: usize) -> String {
    let digits = format!("{hours:.decimals$}");
    let (whole, fraction) = digits.split_once('.').unwrap_or_default();
    format!("{}.{fraction}", human::fixed(whole.parse().unwrap_or(hours), 0))
}

fn by_labels(by: &'static str, rows: &[Group], total: &Totals) -> Charges {
    let titles = [
        ("jobs", "Jobs"),
        ("cpu_hours", "CPU hours"),
        ("gpu_hours", "GPU hours"),
        ("mem_gib_hours", "GiB hours"),
        ("billing_hours", "Billing hours"),
        ("energy_kwh", "kWh"),
        ("unpriced_cpu_hours", "Unpriced CPU hours"),
        ("provisional_cost", "Provisional"),
        ("cost", "Cost"),
    ];
    let all = [Totals::columns(), books::columns()].concat();
    let mut columns = Vec::from_iter(titles.map(|(name, title)| (title, fields::named(&all, name)[0])));
    columns.retain(|(_, column)| column.heading.name == "cost" || column.of(total).number() > Some(0.0));
    let cell = |value| match value {
        Value::Number(figure) => hours(figure, 2),
        Value::Count(count) => human::fixed(count as f64, 0),
        other => human::value(&other, &TimeZone::UTC),
    };
    let figures = |totals| Vec::from_iter(columns.iter().map(|(_, column)| cell(column.of(totals))));
    // The account gets a column only if there are several.
    let first = usize::from(rows.iter().all(|row| row.labels[0] == rows[0].labels[0]));
    let labels = |row: &Group| {
        Vec::from_iter(
            row.labels[first..].iter().map(|label| human::value(&label.as_ref().into(), &TimeZone::UTC)),
        )
    };
    let keys = [("account", "Account"), ("user", "User")];
    let keys = &keys[first..rows[0].labels.len()];
    let texts = keys.len();
    Charges {
        by,
        labels: rows.iter().map(|row| row.labels.clone()).collect(),
        texts,
        headings: keys
            .iter()
            .copied()
            .chain(columns.iter().map(|(title, column)| (column.heading.name, *title)))
            .map(|(name, title)| Heading { name, title })
            .collect(),
        rows: rows.iter().map(|row| [labels(row), figures(&row.totals)].concat()).collect(),
        total: ["Total", ""][..texts].iter().map(ToString::to_string).chain(figures(total)).collect(),
    }
}

fn by_rate(statement: &Statement, zone: &TimeZone) -> Charges {
    let row = |Item { rate, from, resource, hours: held, price, amount }: &Item| {
        vec![
            rate.clone(),
            from.map_or(String::new(), |from| moment(from, zone)),
            resource.hours().into(),
            hours(*held, 4),
            price.to_string(),
            amount.to_string(),
        ]
    };
    let summary = |label: &str, amount: Money| {
        [vec![label.to_owned()], vec![String::new(); 4], vec![amount.to_string()]].concat()
    };
    let rounding = (statement.rounding != Money(0)).then(|| summary("Rounding", statement.rounding));
    Charges {
        by: "rate",
        labels: Vec::new(),
        texts: 3,
        headings: [
            ("rate", "Rate"),
            ("valid_from", "Valid from"),
            ("item", "Item"),
            ("quantity", "Quantity"),
            ("price", "Price"),
            ("cost", "Amount"),
        ]
        .map(|(name, title)| Heading { name, title })
        .into(),
        rows: statement.items.iter().map(row).chain(rounding).collect(),
        total: summary("Total", statement.total.cost().unwrap_or_default()),
    }
}
