//! The sections of an annual report.

use std::collections::BTreeMap;

use jiff::{ToSpan, tz::TimeZone};
use sledger_draw::html::{
    Chart, Page, Section, figure,
    table::{Caption, Cell, Table, chosen, largest, text},
};
use sledger_model::{
    calendar::{self, Period},
    distribution::Distribution,
    table::{Column, Value, human},
    totals::Totals,
};
use sledger_record::Timestamp;

use super::{Annual, Year};
use crate::usage::{Usage, UsageRow, Users};

const TABLE_ROWS: usize = 10;

type Figure = fn(&Year) -> Value<'static>;

const FIGURES: [(&str, Figure); 14] = [
    ("Jobs", |year| year.by_month.totals().jobs.into()),
    ("Users", |year| year.by_month.total.users.map(|users| users.all).into()),
    ("New users", |year| year.by_month.total.users.map(|users| users.new).into()),
    ("Accounts", |year| Some(year.accounts as u64).filter(|accounts| *accounts > 0).into()),
    ("CPU hours", |year| year.by_month.totals().cpu_hours().into()),
    ("CPU hours of capacity", |year| year.machine[0].as_ref().and_then(|it| it.capacity()).into()),
    ("Share of the CPUs allocated", |year| {
        Value::fraction(year.machine[0].as_ref().and_then(|it| it.allocated_share()))
    }),
    ("CPU efficiency", |year| Value::fraction(year.by_month.totals().cpu_efficiency())),
    ("GPU hours", |year| year.by_month.totals().gpu_hours().into()),
    ("GPU hours of capacity", |year| year.machine[1].as_ref().and_then(|it| it.capacity()).into()),
    ("Share of the GPUs allocated", |year| {
        Value::fraction(year.machine[1].as_ref().and_then(|it| it.allocated_share()))
    }),
    ("Cost", |year| year.by_month.totals().cost().into()),
    ("Median wait", |year| wait(year.all.rows.first(), |waits| waits.median)),
    ("90th percentile of the waits", |year| wait(year.all.rows.first(), |waits| waits.ninth_decile)),
];

fn wait(row: Option<&UsageRow>, figure: fn(&Distribution) -> f64) -> Value<'static> {
    row.and_then(|row| row.group.distribution(0))
        .map_or(Value::Unknown, |waits| Value::Seconds(figure(&waits)))
}

/// The growth comes first, and the rest after how full the cluster was.
pub fn add_to(page: &mut Page, annual: Annual, zone: &TimeZone) {
    let after_capacity =
        1 + page.sections.iter().position(|it| it.id == "utilization").unwrap_or_else(|| {
            let why =
                "Capacity is not known. It needs the nodes' history from Slurm, and is shown only to admins.";
            page.sections.insert(0, Section::new("utilization", "Utilisation").saying(why));
            0
        });
    let later =
        [software(&annual.by_program), sizes(&annual.by_size), who_waited(&annual), times(&annual, zone)];
    page.sections.splice(after_capacity..after_capacity, later);
    page.sections.insert(0, growth(&annual, zone));
}

/// A share changes by points, and any other figure by a part of itself.
fn change(now: &Value, before: &Value) -> Option<String> {
    let (is_share, now, before) = (matches!(now, Value::Fraction(_)), now.number()?, before.number()?);
    // Adding zero leaves no minus before one.
    let (percent, signed) =
        (|share: f64| (share * 100.0).round(), |percent: f64| format!("{:+}", percent + 0.0));
    match is_share {
        // Between the shares as they are printed.
        true => Some(signed(percent(now) - percent(before)) + " points"),
        false => (before > 0.0).then(|| signed(percent(now / before - 1.0)) + "%"),
    }
}

fn growth(Annual { this, before, .. }: &Annual, zone: &TimeZone) -> Section {
    let day = |time: i64| calendar::local(Timestamp(time), zone).date();
    let days = |year: &Year| format!("{} to {}", day(year.window[0].0), day(year.window[1].0 - 1));
    let mut remark = match before {
        Some(before) => format!("{}, beside {}.", days(this), days(before)),
        None => "No job of the year before is recorded.".into(),
    };
    if let Some((before, first)) = before
        .as_ref()
        .and_then(|it| Some((it, it.by_month.rows.iter().find_map(|row| row.group.labels[0].as_ref())?)))
        && **first != Period::Month.label(day(before.window[0].0))
    {
        remark += &format!(
            " That year has no job before {first}. If the records begin there, the growth is overstated."
        );
    }
    remark += " A user is new with their first job on record, so in the first year of the records all are. \
        In the table, a wait begins when a job could have started, and not when it was submitted.";
    let totals = this.by_month.totals();
    if let Some(currency) = totals.books.as_ref().and_then(|books| books.currency.as_ref()) {
        remark += &format!(" Costs are in {}.", human::printable(currency));
    }

    type Row = (&'static str, [Value<'static>; 2]);
    let row = |(label, figure): (_, Figure)| {
        (label, [figure(this), before.as_ref().map_or(Value::Unknown, figure)])
    };
    let mut rows = Vec::from(FIGURES.map(row));
    rows.retain(|(label, values)| values.iter().any(|it| it.number() > Some(0.0)) || *label == "New users");
    let column = Column::<Row>::new;
    let columns = [
        column("name", "Figure", |(label, _)| (*label).into()),
        column("year", "This year", |(_, [now, _])| now.clone()),
        column("before", "The year before", |(_, [_, before])| before.clone()),
        column("change", "Change", |(_, [now, before])| change(now, before).into()),
    ];
    let mut table = Table { is_fixed: true, ..Table::new("", &columns, &rows, zone) };
    table.headings.iter_mut().skip(1).for_each(|head| head.is_numeric = true);
    table.rows.iter_mut().flatten().for_each(|cell| cell.gauge = None);
    Section::new("growth", "The year in figures").saying(remark).with_table(table).with_table(months(
        this,
        before.as_ref(),
        zone,
    ))
}

fn months(this: &Year, before: Option<&Year>, zone: &TimeZone) -> Table {
    let [first, last] =
        [this.window[0].0, this.window[1].0 - 1].map(|time| calendar::local(Timestamp(time), zone).date());
    let by_label = |year: &Year| {
        BTreeMap::from_iter(
            year.by_month
                .rows
                .iter()
                .filter_map(|row| Some((row.group.labels[0].as_ref()?.to_string(), row.clone()))),
        )
    };
    let (mut now, mut then) = (by_label(this), before.map(by_label).unwrap_or_default());
    let mut nothing = UsageRow::default();
    (nothing.group.totals, nothing.users) =
        (this.by_month.totals().nothing_like_it(), Some(Users::default()));
    let row = |month| {
        let label = Period::Month.label(month);
        let mut row = now.remove(&label).unwrap_or_else(|| nothing.clone());
        row.before =
            then.remove(&Period::Month.label(month.saturating_sub(1.year()))).map(|it| it.group.totals);
        (label, row)
    };
    let (labels, rows): (Vec<_>, Vec<_>) =
        first.first_of_month().series(1.month()).take_while(|month| *month <= last).map(row).unzip();
    let all = [UsageRow::columns(), UsageRow::comparing_columns(), Users::columns()].concat();
    let has_gpus =
        [Some(this), before].into_iter().flatten().any(|it| it.by_month.totals().gpu_hours() > Some(0.0));
    let list = "users,new_users,jobs,previous_jobs,cpu_hours,previous_cpu_hours".to_owned()
        + if has_gpus { ",gpu_hours,previous_gpu_hours" } else { "" };
    let mut columns = chosen(&all, &list);
    let titles = ["Jobs a year before", "CPU hours a year before", "GPU hours a year before"];
    for (column, title) in
        columns.iter_mut().filter(|it| it.heading.name.starts_with("previous_")).zip(titles)
    {
        column.heading.title = title;
    }
    Table::new("By month", &columns, &rows, zone)
        .led_by("Month", labels.iter().map(|label| Cell::plain(label)))
}

fn label(usage: &Usage, row: &UsageRow) -> String {
    match usage.keys[0].value(row.group.labels[0].as_ref()) {
        Value::Unknown => "(none)".into(),
        known => text(&known, &TimeZone::UTC),
    }
}

fn table(caption: Caption, title: &'static str, (usage, rows): (&Usage, &[UsageRow]), list: &str) -> Table {
    let mut columns = chosen(&[UsageRow::columns(), UsageRow::later_columns()].concat(), list);
    columns.retain(|column| column.heading.name != "gpu_hours" || usage.totals().gpu_hours() > Some(0.0));
    Table::new(caption, &columns, rows, &TimeZone::UTC)
        .led_by(title, rows.iter().map(|row| Cell::plain(&label(usage, row))))
}

fn software(by_program: &Usage) -> Section {
    let (section, hours) =
        (Section::new("software", "Top software"), |row: &UsageRow| row.as_ref().cpu_hours().unwrap_or(0.0));
    let mut rows =
        Vec::from_iter(by_program.rows.iter().filter(|row| row.group.labels[0].is_some()).cloned());
    if rows.is_empty() {
        return section.saying("No job's program is known. Only the SPANK plugin records it.");
    }
    let share = Some(hours(&by_program.total))
        .filter(|all| *all > 0.0)
        .map(|all| rows.iter().map(hours).sum::<f64>() / all);
    let known = share.map_or(String::new(), |share| {
        format!(" That is known for {} of the CPU hours.", human::percent(share))
    });
    rows.sort_by(|a, b| hours(b).total_cmp(&hours(a)));
    let caption = largest("Programs", 2 * TABLE_ROWS, &mut rows);
    section
        .with_table(table(
            caption,
            "Name",
            (by_program, &rows),
            "cpu_hours,gpu_hours,jobs,users,cpu_efficiency",
        ))
        .saying(format!("A job counts under the program that took most of its CPU time.{known}"))
}

fn sizes(by_size: &Usage) -> Section {
    let section = Section::new("sizes", "Job sizes");
    if by_size.rows.iter().all(|row| row.group.labels[0].is_none()) {
        return section.saying("No job says how many CPUs it had. From sacct, that needs AllocCPUS.");
    }
    let table = table(
        "".into(),
        "CPUs",
        (by_size, &by_size.rows),
        "jobs,cpu_hours,gpu_hours,cpu_efficiency,wait_median_s,wait_p90_s",
    );
    section
        .with_table(Table { is_fixed: true, ..table })
        .saying("A wait is from when a job could have started until it did.")
}

fn who_waited(annual: &Annual) -> Section {
    let longest = |kind: &str, usage: &Usage| {
        let mut rows = Vec::from_iter(
            usage.rows.iter().filter(|row| row.group.labels[0].is_some() && row.wait_hours() > Some(0.0)),
        );
        rows.sort_by(|a, b| b.wait_hours().unwrap_or(0.0).total_cmp(&a.wait_hours().unwrap_or(0.0)));
        let caption = largest(kind, TABLE_ROWS, &mut rows);
        let rows = Vec::from_iter(rows.into_iter().cloned());
        table(caption, "Name", (usage, &rows), "wait_hours,wait_median_s,wait_p90_s,jobs,cpu_hours")
    };
    let section = Section::new("waited", "Who waited")
        .with_table(longest("Accounts", &annual.by_account))
        .with_table(longest("Users", &annual.by_user));
    let remark = match section.tables.is_empty() {
        true => "No job of a known user or account is known to have waited.",
        false => {
            "Those whose jobs waited longest in all, from when each could have started. Jobs that wait side by side each count."
        }
    };
    section.saying(remark)
}

fn times(annual: &Annual, zone: &TimeZone) -> Section {
    let chart = |title: &str, usage: &Usage, turns: Vec<String>, every: usize| {
        let name = |turn: &String| text(&usage.keys[0].value(Some(&turn.as_str().into())), zone);
        let bar = |turn: &String| {
            let row = usage.rows.iter().find(|row| row.group.labels[0].as_deref() == Some(turn));
            let hours = row.and_then(|row| Totals::cpu_hours(row.as_ref())).unwrap_or(0.0);
            (hours, Some(hours), format!("{}: {} CPU hours", name(turn), figure(hours)))
        };
        let short = |(place, turn): (usize, &String)| {
            name(turn).chars().take(if place % every == 0 { 3 } else { 0 }).collect()
        };
        Chart::new(title, turns.iter().map(bar).collect(), turns.iter().enumerate().map(short).collect())
    };
    let section = Section::new("times", "When jobs ran");
    if annual
        .by_hour
        .rows
        .iter()
        .all(|row| row.group.labels[0].is_none() || row.as_ref().cpu_hours().is_none())
    {
        return section.saying("No job has its CPUs and its times.");
    }
    let charts = vec![
        chart("CPU hours by weekday", &annual.by_weekday, (1..=7).map(|day| day.to_string()).collect(), 1),
        chart(
            "CPU hours by hour of the day",
            &annual.by_hour,
            (0..24).map(|hour| format!("{hour:02}")).collect(),
            3,
        ),
    ];
    Section { charts, ..section }.saying(format!("Times are in {}.", human::zone(zone)))
}
