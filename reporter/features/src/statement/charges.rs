//! A statement's tables, in words and figures.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_draw::html::{
    self,
    table::{Cell, Head},
};
use sledger_model::{
    books::bill::{Kind, Line, cost_of},
    money::Money,
    table::{Heading, Value, human},
};
use sledger_record::{Text, Timestamp};
use unicode_width::UnicodeWidthStr;

use super::{
    Statement, cost_of_kind,
    rows::{self, Cells},
    use_by_owner,
};

pub struct Charges {
    pub caption: &'static str,
    /// The value of `--by` that gives its rows, unless another table has that.
    pub by: Option<&'static str>,
    /// Of each row that stands for some jobs: an account, or an account and a user.
    pub labels: Vec<Vec<Option<Text>>>,
    /// How many of the columns hold text. Figures follow.
    pub texts: usize,
    pub headings: Vec<Heading>,
    pub rows: Vec<Vec<String>>,
    pub total: Vec<String>,
}

/// Names and titles.
type Columns<'a> = &'a [(&'static str, &'static str)];

const FIGURES: Columns = &[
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

/// A phone has no room for these.
const MINOR: [&str; 4] = ["entry", "for_month", "partition", "end"];

impl Statement {
    pub(super) fn tables(&self) -> Result<Vec<Charges>> {
        let (lines, mut accounts) = (self.lines(), BTreeMap::<_, Vec<_>>::new());
        lines.iter().for_each(|line| accounts.entry(&line.key.account).or_default().push(*line));
        let (used, entered): (Vec<&Line>, Vec<&Line>) = lines.iter().partition(|line| line.kind == Kind::Use);
        // The account gets a column only if there are several.
        let account: Columns = if accounts.len() > 1 { &[("account", "Account")] } else { &[] };
        let of_use = if entered.is_empty() { "Total" } else { "Use" };
        let mut tables = Vec::new();
        if accounts.len() > 1 {
            tables.push(by_labels(
                ("By account", "account"),
                account,
                accounts.into_values(),
                (&lines, "Total"),
            ));
        }
        if !used.is_empty() {
            let keys = [account, &[("user", "User")]].concat();
            tables.push(by_labels(
                ("By user", "user"),
                &keys,
                use_by_owner(used.iter().copied()),
                (&used, of_use),
            ));
        }
        let use_cost = cost_of_kind(&used, Kind::Use).filter(|_| !used.is_empty());
        tables.extend(use_cost.map(|cost| self.by_rate((of_use, cost))).transpose()?);
        if !entered.is_empty() {
            let texts = [
                ("kind", "Kind"),
                ("for_month", "For"),
                ("entry", "Entry"),
                ("job_id", "Job"),
                ("user", "User"),
                ("cause", "Cause"),
            ];
            let total = ("Sum", Cells::from([("cost", cost_of(entered.iter().copied()).into())]));
            let rows = Vec::from_iter(entered.iter().map(|line| rows::entered(line)));
            let columns = (&[account, &texts].concat()[..], &[("cost", "Amount")][..]);
            tables.push(Charges::new(
                "Adjustments, refunds and credits",
                columns,
                (&rows, total),
                &self.zone,
            ));
        }
        if self.is_itemized && !used.is_empty() {
            let mut rows = Vec::new();
            for bill in &self.bills {
                rows.extend(rows::jobs(bill).map(|mut row| {
                    row.insert("account", rows::account(&bill.account));
                    row
                }));
            }
            let texts = [
                ("job_id", "Job"),
                ("user", "User"),
                ("partition", "Partition"),
                ("start", "From"),
                ("end", "To"),
                ("cause", "Note"),
            ];
            let total = (of_use, rows::figures(&used));
            let columns = (&[account, &texts].concat()[..], &[FIGURES[1], FIGURES[2], FIGURES[8]][..]);
            tables.push(Charges {
                by: Some("job"),
                ..Charges::new("By job", columns, (&rows, total), &self.zone)
            });
        }
        Ok(tables)
    }

    fn by_rate(&self, (label, total): (&str, Money)) -> Result<Charges> {
        let ((items, rounding), mut rows) = (self.items()?, Vec::new());
        for (item, cost) in items {
            let from = item.from.map_or(String::new(), |from| moment(from, &self.zone));
            let what = [item.rate.to_string(), from, item.resource.hours().into()];
            rows.push(
                [what, [hours(item.held.hours(), 4), item.price.to_string(), cost.to_string()]].concat(),
            );
        }
        let summary = |label: &str, amount: Money| {
            [vec![label.to_owned()], vec![String::new(); 4], vec![amount.to_string()]].concat()
        };
        rows.extend((rounding != Money(0)).then(|| summary("Rounding", rounding)));
        let names = ["rate", "valid_from", "item", "quantity", "price", "cost"];
        let titles = ["Rate", "Valid from", "Item", "Quantity", "Price", "Amount"];
        Ok(Charges {
            caption: "By rate",
            by: Some("rate"),
            labels: Vec::new(),
            texts: 3,
            headings: names.into_iter().zip(titles).map(|(name, title)| Heading { name, title }).collect(),
            rows,
            total: summary(label, total),
        })
    }
}

fn by_labels<'a>(
    (caption, by): (&'static str, &'static str),
    keys: Columns,
    groups: impl Iterator<Item = Vec<&'a Line>>,
    (all, label): (&[&Line], &str),
) -> Charges {
    let (mut rows, mut labels) = (Vec::new(), Vec::new());
    for lines in groups {
        let (key, mut row) = (&lines[0].key, rows::figures(&lines));
        row.extend([("account", rows::account(&key.account)), ("user", key.user.as_ref().into())]);
        labels.push(
            [Text::non_empty(&key.account)]
                .into_iter()
                .chain((by == "user").then(|| key.user.clone()))
                .collect(),
        );
        rows.push(row);
    }
    let table = Charges::new(caption, (keys, FIGURES), (&rows, (label, rows::figures(all))), &TimeZone::UTC);
    Charges { by: Some(by), labels, ..table }
}

impl Charges {
    /// It leaves out the texts that no row has, but the first, and the figures that come to nothing, but the cost.
    fn new(
        caption: &'static str,
        (texts, figures): (Columns, Columns),
        (rows, (label, total)): (&[Cells], (&str, Cells)),
        zone: &TimeZone,
    ) -> Self {
        let is_known =
            |name| rows.iter().any(|row| row.get(name).is_some_and(|value| *value != Value::Unknown));
        let texts =
            Vec::from_iter(texts[..1].iter().chain(texts[1..].iter().filter(|(name, _)| is_known(name))));
        let figures = figures.iter().filter(|(name, _)| *name == "cost" || total[name].number() > Some(0.0));
        let headings = Vec::from_iter(
            texts.iter().copied().chain(figures).map(|&(name, title)| Heading { name, title }),
        );
        let cell = |value: Option<&Value>| match value {
            None => String::new(),
            Some(Value::Number(figure)) => hours(*figure, 2),
            Some(Value::Count(count)) => human::fixed(*count as f64, 0),
            Some(other) => human::value(other, zone),
        };
        let cells = |row: &Cells, headings: &[Heading]| {
            Vec::from_iter(headings.iter().map(|it| cell(row.get(it.name))))
        };
        let blank = (0..texts.len()).map(|place| if place == 0 { label.to_owned() } else { String::new() });
        Self {
            caption,
            by: None,
            labels: Vec::new(),
            texts: texts.len(),
            rows: rows.iter().map(|row| cells(row, &headings)).collect(),
            total: blank.chain(cells(&total, &headings[texts.len()..])).collect(),
            headings,
        }
    }

    pub fn into_part(self) -> html::table::Table {
        let head = |(place, Heading { name, title })| Head {
            name,
            title,
            is_numeric: place >= self.texts,
            // A phone keeps whose it is, the jobs, the CPU hours, and what it comes to.
            is_minor: (self.texts + 2..self.headings.len() - 1).contains(&place) || MINOR.contains(&name),
            ..Head::default()
        };
        let cells = |texts: &Vec<String>| {
            texts.iter().map(|text| Cell { text: text.clone(), ..Cell::default() }).collect()
        };
        html::table::Table {
            caption: self.caption.into(),
            headings: self.headings.iter().copied().enumerate().map(head).collect(),
            rows: self.rows.iter().map(cells).collect(),
            total: cells(&self.total),
            is_fixed: true,
            spare_rows: Vec::new(),
        }
    }

    pub fn write_text(&self, out: &mut impl Write) -> Result<()> {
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
pub fn moment(time: Timestamp, zone: &TimeZone) -> String {
    human::time(time, zone).replace(" 00:00:00", "")
}

/// Enough decimals that hours times a price can be checked.
fn hours(hours: f64, decimals: usize) -> String {
    let digits = format!("{hours:.decimals$}");
    let (whole, fraction) = digits.split_once('.').unwrap_or_default();
    format!("{}.{fraction}", human::fixed(whole.parse().unwrap_or(hours), 0))
}
