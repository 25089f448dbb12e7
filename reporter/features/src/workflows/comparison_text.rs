//! Two runs of a workflow: three lines a rule for people, and one row a rule for programs.

use std::io::{self, Write};

use sledger_draw::Style;
use sledger_model::table::{
    Heading, Value,
    human::{self, printable},
};

use super::{Comparison, Figure};

const RULE: Heading = Heading { name: "rule", title: "RULE" };

/// One row for each comparison. `with_rules` is false for that of whole runs.
pub fn write_rows(out: impl Write, style: &Style, rows: &[Comparison], with_rules: bool) -> io::Result<()> {
    let (figures, keys) = (Figure::all(), if with_rules { 2 } else { 0 });
    let names = figures.iter().flat_map(|it| [it.column.heading.name, it.other_name, it.change_name]);
    let names = [RULE.name, "only_in"].into_iter().take(keys).chain(names);
    let mut writer = style.rows(out, names.map(|name| Heading { name, title: name }))?;
    for row in rows {
        let values =
            figures.iter().flat_map(|it| [it.of(&row.this), it.of(&row.other), row.change(it).into()]);
        writer
            .write([row.rule.as_ref().into(), row.only_in().into()].into_iter().take(keys).chain(values))?;
    }
    writer.finish()
}

/// The rules, and then the whole runs.
pub fn write_table(
    out: impl Write,
    style: &Style,
    rules: &[Comparison],
    total: &Comparison,
) -> io::Result<()> {
    let mut figures = Figure::all();
    figures.retain(|figure| {
        let has_some = |summary| figure.of(summary).number().is_some_and(|number| number != 0.0);
        figure.column.heading.name == "failed" || has_some(&total.this) || has_some(&total.other)
    });
    let headings = figures.iter().map(|figure| figure.column.heading);
    let mut writer =
        style.rows(out, [RULE, Heading { name: "run", title: "RUN" }].into_iter().chain(headings))?;
    let named = rules.iter().map(|rule| (Value::from(rule.rule.as_ref()), rule));
    for (mut name, row) in named.chain([("total".into(), total)]) {
        let only = if row.only_in().is_some() { "only " } else { "" };
        for (run, summary) in [("other", &row.other), ("this", &row.this)] {
            if summary.is_some() {
                let labels = [std::mem::replace(&mut name, "".into()), format!("{only}{run}").into()];
                writer.write(labels.into_iter().chain(figures.iter().map(|figure| figure.of(summary))))?;
            }
        }
        if row.only_in().is_none() {
            let changes = figures.iter().map(|figure| change(row, figure).into());
            writer.write(["".into(), "change".into()].into_iter().chain(changes))?;
        }
    }
    writer.finish()
}

/// Says which run is which.
pub fn write_legend(mut out: impl Write, this: &str, other: &str) -> io::Result<()> {
    writeln!(out, "\nthis   {}\nother  {}", printable(this), printable(other))
}

/// `+2` for a count, and `-25%` for anything else.
fn change(row: &Comparison, figure: &Figure) -> Option<String> {
    let (change, before) = (row.change(figure)?, figure.of(&row.other));
    let size = match before {
        _ if change == 0.0 => return Some("0".into()),
        Value::Count(_) => change.abs().to_string(),
        _ if before.number() == Some(0.0) => return Some("from 0".into()),
        _ => human::percent(change.abs() / before.number()?),
    };
    Some(format!("{}{size}", if change < 0.0 { '-' } else { '+' }))
}
