//! A statement for programs. In each form, the costs of a statement's rows add up to what is owed.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use sledger_draw::{Rows, Style};
use sledger_model::{
    books::bill::{Bill, Figures, Kind, Line, cost_of},
    money::Money,
    table::{Heading, Value},
};
use sledger_record::Text;

use super::{Statement, cost_of_kind, not_itemized, use_by_owner};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    User,
    Account,
    Rate,
    /// As --itemize
    Job,
}

const FIGURES: &str = "jobs,cpu_hours,gpu_hours,mem_gib_hours,billing_hours,cost,energy_kwh,estimated_energy_kwh,carbon_kg,\
    provisional_cost,unpriced_cpu_hours,unpriced_gpu_hours";

/// By their fields' names. A field that is not among them is unknown.
pub(super) type Cells<'a> = BTreeMap<&'static str, Value<'a>>;

/// Each row says whose, when and in what currency, so that the files of many statements can be joined.
fn fields(by: By) -> Vec<&'static str> {
    let lists: &[&str] = match by {
        By::User => &[
            "account,user,since,until,currency",
            FIGURES,
            "number,kind,reference,for_month,entry,job_id,cause",
        ],
        By::Account => &[
            "account,since,until,currency",
            FIGURES,
            "number,reference,use_cost,adjustments,refunds,credits",
        ],
        By::Rate => &[
            "rate,valid_from,item,since,until,currency,quantity,price,cost,number,kind,account,reference,cause",
        ],
        By::Job => &[
            "account,user,since,until,currency,job_id,partition,start,end,cpu_hours,gpu_hours,cost",
            "number,kind,reference,for_month,entry,cause",
        ],
    };
    lists.iter().flat_map(|list| list.split(',')).collect()
}

/// With their sum as the cost.
pub(super) fn figures<'a>(lines: &[&Line]) -> Cells<'a> {
    let Figures { jobs, hours, energy, provisional, unpriced_hours, .. } = Figures::of(lines);
    let values = [jobs.into()]
        .into_iter()
        .chain(hours.map(Value::from))
        .chain([cost_of(lines.iter().copied()).into()]);
    let values = values
        .chain(energy.map(Value::from))
        .chain([provisional.into()])
        .chain(unpriced_hours.map(Value::from));
    FIGURES.split(',').zip(values).collect()
}

pub(super) fn account(name: &Text) -> Value<'_> {
    Some(name).filter(|name| !name.is_empty()).into()
}

/// Of a line that is not use. It has only the fields that apply to it.
pub(super) fn entered(line: &Line) -> Cells<'_> {
    let mut cells = Cells::from([
        ("account", account(&line.key.account)),
        ("user", line.key.user.as_ref().into()),
        ("kind", line.kind.name().into()),
        ("for_month", line.key.month.to_string().into()),
        ("entry", line.entry().into()),
        ("job_id", line.job.as_ref().into()),
        ("cause", line.cause.as_deref().into()),
        ("cost", line.cost.into()),
    ]);
    cells.retain(|_, value| *value != Value::Unknown);
    cells
}

pub(super) fn jobs(bill: &Bill) -> impl Iterator<Item = Cells<'_>> {
    let each = bill.jobs.iter().map(|job| {
        Cells::from([
            ("user", job.user.as_ref().into()),
            ("job_id", (&job.id).into()),
            ("partition", job.partition.as_ref().into()),
            ("start", job.span.0.into()),
            ("end", job.span.1.into()),
            ("cpu_hours", job.hours[0].into()),
            ("gpu_hours", job.hours[1].into()),
            ("cost", job.cost.into()),
        ])
    });
    let rest = not_itemized(bill).into_iter();
    each.chain(rest.map(|(user, cost, cause)| {
        Cells::from([("user", user.as_ref().into()), ("cause", cause.into()), ("cost", cost.into())])
    }))
}

fn of_bill<'a>(statement: &'a Statement, bill: &'a Bill) -> Cells<'a> {
    Cells::from([
        ("account", account(&bill.account)),
        ("since", bill.since.into()),
        ("until", bill.until.into()),
        ("currency", statement.currency_of(bill).into()),
        ("number", bill.number().into()),
        ("reference", bill.reference.as_ref().into()),
        ("kind", Kind::Use.name().into()),
    ])
}

struct Writer<'a, W>(Rows<'a, W>, Vec<&'static str>);

impl<W: Write> Writer<'_, W> {
    fn write(&mut self, own: &Cells, common: &Cells) -> Result<()> {
        let value = |name| own.get(name).or(common.get(name)).cloned().unwrap_or(Value::Unknown);
        Ok(self.0.write(self.1.iter().map(value))?)
    }

    fn bill(&mut self, bill: &Bill, common: &Cells, by: By) -> Result<()> {
        let lines = Vec::from_iter(&bill.lines);
        match by {
            By::Account => {
                let kinds = [Kind::Use, Kind::Adjustment, Kind::Refund, Kind::Credit];
                let mut row = figures(&lines);
                row.extend(
                    ["use_cost", "adjustments", "refunds", "credits"]
                        .into_iter()
                        .zip(kinds.map(|kind| cost_of_kind(&lines, kind).into())),
                );
                return self.write(&row, common);
            }
            By::User => use_by_owner(&bill.lines).try_for_each(|own| {
                let mut row = figures(&own);
                row.insert("user", own[0].key.user.as_ref().into());
                self.write(&row, common)
            })?,
            By::Job => jobs(bill).try_for_each(|row| self.write(&row, common))?,
            By::Rate => {}
        }
        lines
            .iter()
            .filter(|line| line.kind != Kind::Use)
            .try_for_each(|line| self.write(&entered(line), common))
    }

    fn rates(&mut self, statement: &Statement) -> Result<()> {
        let ((items, rounding), mut common) = (statement.items()?, Cells::new());
        if let [only] = &statement.bills[..] {
            common = of_bill(statement, only);
        }
        common.extend([("since", statement.since.into()), ("until", statement.until.into())]);
        common.extend([("currency", statement.currency.as_ref().into()), ("kind", Kind::Use.name().into())]);
        for (item, cost) in &items {
            let row = Cells::from([
                ("rate", (&item.rate).into()),
                ("valid_from", item.from.into()),
                ("item", item.resource.hours().into()),
                ("quantity", item.held.hours().into()),
                ("price", item.price.to_string().parse::<f64>().ok().into()),
                ("cost", (*cost).into()),
            ]);
            self.write(&row, &common)?;
        }
        if rounding != Money(0) {
            self.write(&Cells::from([("rate", "Rounding".into()), ("cost", rounding.into())]), &common)?;
        }
        Ok(())
    }
}

pub fn write(out: impl Write, statements: &[Statement], by: By, style: &Style) -> Result<()> {
    write_fields(out, statements, (by, fields(by)), style)
}

/// For the finance office: a row for each statement, without the hours.
pub fn write_totals(out: impl Write, statements: &[Statement], style: &Style) -> Result<()> {
    let fields = "number,account,reference,since,until,currency,use_cost,adjustments,refunds,credits,cost";
    write_fields(out, statements, (By::Account, fields.split(',').collect()), style)
}

fn write_fields(
    out: impl Write,
    statements: &[Statement],
    (by, fields): (By, Vec<&'static str>),
    style: &Style,
) -> Result<()> {
    let zone = statements.first().map_or(&style.zone, |first| &first.zone).clone();
    let style = Style { zone, ..style.clone() };
    let mut rows = Writer(style.rows(out, fields.iter().map(|name| Heading { name, title: name }))?, fields);
    for statement in statements {
        if by == By::Rate {
            rows.rates(statement)?;
        }
        statement.bills.iter().try_for_each(|bill| rows.bill(bill, &of_bill(statement, bill), by))?;
    }
    Ok(rows.0.finish()?)
}
