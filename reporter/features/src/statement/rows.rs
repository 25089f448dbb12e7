//! A statement for programs.

use std::io::Write;

use anyhow::Result;
use sledger_draw::Style;
use sledger_model::{
    fields,
    grouping::{Group, roll_up},
    money::Money,
    table::{Column, Heading, Value},
    totals::Totals,
};

use super::{Item, Statement};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    User,
    Account,
    Rate,
}

/// Each row says whose, when and in what currency, so that the files of many statements can be joined.
pub fn write(out: impl Write, statement: &Statement, by: By, style: &Style) -> Result<()> {
    let common = || [statement.since.into(), statement.until.into(), statement.currency.as_ref().into()];
    let named = |list: &'static str| list.split(',').map(|name| Heading { name, title: name });
    if by == By::Rate {
        let mut rows =
            style.rows(out, named("rate,valid_from,item,since,until,currency,quantity,price,cost"))?;
        for item in &statement.items {
            let Item { rate, from, resource, hours, price, amount } = item;
            let figures = [(*hours).into(), price.to_string().parse::<f64>().ok().into(), (*amount).into()];
            let what = [rate.as_str().into(), (*from).into(), resource.hours().into()];
            rows.write(what.into_iter().chain(common()).chain(figures))?;
        }
        if statement.rounding != Money(0) {
            let [what, figures] = [
                ["Rounding".into(), Value::Unknown, Value::Unknown],
                [Value::Unknown, Value::Unknown, statement.rounding.into()],
            ];
            rows.write(what.into_iter().chain(common()).chain(figures))?;
        }
        return Ok(rows.finish()?);
    }
    let held = fields::named(&Totals::columns(), "jobs,cpu_hours,gpu_hours,mem_gib_hours");
    let columns: Vec<Column<Group>> = [held, sledger_model::books::columns()].concat();
    let (keys, places): (_, &[usize]) =
        if by == By::User { ("account,user", &[0, 1]) } else { ("account", &[0]) };
    let headings =
        named(keys).chain(named("since,until,currency")).chain(columns.iter().map(|it| it.heading));
    let mut rows = style.rows(out, headings)?;
    for row in &roll_up(&statement.rows, places) {
        let labels = row.labels.iter().map(|label| label.as_ref().into());
        rows.write(labels.chain(common()).chain(columns.iter().map(|column| column.of(row))))?;
    }
    Ok(rows.finish()?)
}
