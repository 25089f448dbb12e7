//! A statement as text, as a page to print, and as a part of the portal.

use std::{collections::BTreeSet, io::Write};

use anyhow::Result;
use askama::Template;
use jiff::{civil::Time, tz::TimeZone};
use sledger_draw::html::{Section, links::Links};
use sledger_model::{
    answer::Caveat,
    books::bill::{Bill, Figures, Kind},
    calendar,
    query::Filter,
    table::human,
};
use sledger_record::{Text, Timestamp};

pub use super::charges::Charges;
use super::{Statement, charges::moment};
use crate::{books::kwh_in_words, selection::words::describe};

/// A statement in words and figures, which the text and the page only lay out.
#[derive(Template)]
#[template(path = "statement.html")]
pub struct Sheet {
    pub title: String,
    pub facts: Vec<(&'static str, String)>,
    pub total: String,
    pub is_empty: bool,
    pub caveats: Vec<String>,
    pub tables: Vec<Charges>,
    pub remarks: Vec<String>,
}

const ROUNDING: &str = "Hours are those allocated within the period, without suspended time. Each user's cost is \
    rounded to the cent once a month.";

impl Sheet {
    /// Of one account's statement, as `Statement::split` gives it.
    pub fn of_account(statement: &Statement) -> Result<Self> {
        let accounts = statement.bills.iter().filter_map(|bill| Text::non_empty(&bill.account)).collect();
        let filter = Filter { accounts, ..Filter::default() };
        let sheet = Self::new(statement, &filter)?;
        Ok(if filter.accounts.is_empty() {
            Self { title: "Statement for jobs without an account".into(), ..sheet }
        } else {
            sheet
        })
    }

    pub fn new(statement: &Statement, filter: &Filter) -> Result<Self> {
        let Statement { bills, zone, .. } = statement;
        // The box has what keeps the total from being whole and final.
        let (gaps, caveats): (Vec<_>, Vec<_>) =
            statement.caveats().into_iter().partition(|it| matches!(it, Caveat::Unknown(_)));
        let is_unknown = bills.is_empty() && caveats.contains(&Caveat::NotEveryones);
        let [gaps, caveats] =
            [gaps, caveats].map(|all| Vec::from_iter(all.iter().map(|it| it.sentence(zone))));
        let currency = statement.currency.as_ref();
        let references = BTreeSet::from_iter(bills.iter().map(|bill| bill.reference.as_deref()));
        let is_closed = statement.is_closed && !bills.is_empty();
        let facts = [
            ("Number", numbers(bills)),
            (
                "Reference",
                references.first().copied().flatten().filter(|_| references.len() == 1).map(String::from),
            ),
            ("From", statement.issuer.as_ref().map(ToString::to_string)),
            ("Period", Some(period(statement, zone))),
            ("Currency", currency.map(ToString::to_string)),
            (if is_closed { "Closed" } else { "Made" }, Some(moment(statement.made, zone))),
        ];
        let fact = |(label, text): (_, Option<String>)| Some((label, human::printable(&text?).into_owned()));
        let lines = statement.lines();
        // An adjustment has no figures but its cost.
        let has_use = lines.iter().any(|line| line.kind == Kind::Use);
        let energy = kwh_in_words(Figures::of(&lines).energy)
            .filter(|_| has_use)
            .map(|words| format!("Energy: {words}."));
        Ok(Self {
            title: human::printable(&describe("Statement for jobs", filter)).into_owned(),
            facts: facts.into_iter().filter_map(fact).collect(),
            total: match statement.total() {
                None => "not priced".into(),
                Some(_) if is_unknown => "unknown".into(),
                Some(cost) => cost.in_currency(currency),
            },
            is_empty: bills.is_empty(),
            caveats,
            tables: statement.tables()?,
            remarks: match bills.is_empty() {
                true => vec!["No job matches; `sledger accounts` lists the accounts.".into()],
                false => energy.into_iter().chain(gaps).chain([ROUNDING.into()]).collect(),
            },
        })
    }

    pub fn write_page(&self, out: &mut impl Write) -> Result<()> {
        Ok(Template::write_into(self, out)?)
    }

    /// For the portal. `link` is given an account, or an account and a user.
    pub fn into_section(self, links: &Links, link: impl Fn(&[Option<Text>]) -> Option<String>) -> Section {
        let mut section = Section::new("statement", "Charges").saying(self.remarks.join(" "));
        for table in self.tables {
            if let Some(by) = table.by {
                let options = if by == "user" { String::new() } else { format!("by={by}") };
                section = section.exported_as(by, links.export("statement", &options));
            }
            let of_rows = Vec::from_iter(table.labels.iter().map(|labels| link(labels)));
            section = section.with_table(table.into_part().linking("jobs", of_rows.into_iter()));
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

/// Of the closed ones, with those that follow each other as a range.
fn numbers(bills: &[Bill]) -> Option<String> {
    let numbers = Vec::from_iter(bills.iter().filter_map(Bill::number));
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first} to {last}"),
        _ => run[0].to_string(),
    };
    let all = numbers.chunk_by(|a, b| a + 1 == *b).map(range).reduce(|a, b| a + ", " + &b)?;
    Some(if numbers.len() < bills.len() { all + ", and months that are open" } else { all })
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
