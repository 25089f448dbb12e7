//! Rankings on a page: who and what used the most, wasted the most, and held the GPUs.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;
use sledger_draw::html::{
    figure,
    links::Links,
    table::{Caption, Cell, Table, chosen},
};
use sledger_model::{key::Key, table::Column, totals::Totals};

use super::{Sort, Usage, UsageRow};

/// Of each kind of hours, so many of the largest are shown whatever their CPU hours.
const LEADERS: usize = 3;
const LEADING_FIELDS: [&str; 4] =
    ["gpu_hours", "unused_cpu_hours", "unused_gpu_hours", "unused_mem_gib_hours"];

pub const CONSUMERS: &str =
    "jobs,cpu_hours,unused_cpu_hours,cpu_efficiency,mem_efficiency,gpu_hours,unused_gpu_hours";
pub const GPUS: &str = "gpu_hours,gpu_used_hours,unused_gpu_hours,failed_gpu_hours";

pub const OF_CONSUMERS: &str = "The first by CPU hours, with those that held the most GPU hours or left the most \
    unused. On a screen, a click on a heading ranks all of them by that.";

/// Rows by one key, in one order.
pub struct Ranking {
    pub usage: Usage,
    pub columns: Vec<Column<UsageRow>>,
    pub sort: Sort,
}

impl Ranking {
    /// `list` and `largest_by` name fields of `sledger waste`.
    pub fn of_waste(usage: Usage, list: &str, largest_by: &str) -> Self {
        let all = crate::waste::columns();
        Self {
            usage,
            columns: chosen(&all, list),
            sort: Sort { by: Ok(chosen(&all, largest_by)[0]), descending: true },
        }
    }

    /// Without the rows in which this figure is zero or unknown.
    pub fn having(mut self, figure: fn(&Totals) -> Option<f64>) -> Self {
        self.usage.rows.retain(|row| figure(row.as_ref()) > Some(0.0));
        self
    }

    /// The places of the first `room` rows in this order.
    fn first(&self, sort: Sort, room: usize) -> Vec<usize> {
        let rows = &self.usage.rows;
        let figures = sort.by.map(|column| Vec::from_iter(rows.iter().map(|row| column.of(row).number())));
        let (mut places, compare) = (Vec::from_iter(0..rows.len()), |a: &usize, b: &usize| match &figures {
            Ok(figures) => sort.known_first(figures[*a], figures[*b]).then(a.cmp(b)),
            Err(_) => sort.compare(&rows[*a], &rows[*b]).then(a.cmp(b)),
        });
        if room < places.len() {
            places.select_nth_unstable_by(room, compare);
            places.truncate(room);
        }
        places.sort_unstable_by(compare);
        places
    }

    /// Those that lead in GPUs or in waste.
    fn leaders(&self) -> impl Iterator<Item = usize> {
        let leading = self.columns.iter().filter(|column| LEADING_FIELDS.contains(&column.heading.name));
        leading.flat_map(|column| {
            let first = self.first(Sort { by: Ok(*column), descending: true }, LEADERS).into_iter();
            first.filter(|place| column.of(&self.usage.rows[*place]).number() > Some(0.0))
        })
    }

    fn shown(&self, room: usize, with_leaders: bool) -> Vec<usize> {
        let mut places = self.first(self.sort, room);
        let mut others = Vec::from_iter(BTreeSet::from_iter(
            self.leaders().filter(|place| with_leaders && !places.contains(place)),
        ));
        others.sort_by(|a, b| self.sort.compare(&self.usage.rows[*a], &self.usage.rows[*b]));
        places.extend(others);
        places
    }

    /// All rows are sorted before any is cut. The table is empty if no row has a name.
    pub fn table(&self, kind: &str, room: usize, with_leaders: bool, links: &Links) -> Table {
        let places = self.shown(room, with_leaders);
        self.table_of(self.caption(kind, places.len()), &places, links)
    }

    /// For a page that sorts by itself: it also holds, hidden, the first rows in every other order.
    pub fn table_for_any_order(&self, kind: &str, room: usize, with_leaders: bool) -> Table {
        let mut places = self.shown(room, with_leaders);
        let shown = places.len();
        let mut others = self.first_in_any_order(shown);
        others.retain(|it| !places.contains(it));
        places.extend(others);
        let mut table = self.table_of(self.caption(kind, shown), &places, &Links::default());
        table.spare_rows = table.rows.split_off(shown.min(table.rows.len()));
        Table { is_fixed: false, ..table }
    }

    fn first_in_any_order(&self, room: usize) -> BTreeSet<usize> {
        let by = self.columns.iter().map(|column| Ok(*column)).chain([Err(0)]);
        let orders = by.flat_map(|by| [true, false].map(|descending| Sort { by, descending }));
        orders.flat_map(|sort| self.first(sort, room)).collect()
    }

    /// Takes in further rows, but keeps only those that [`Self::table_for_any_order`] could show.
    pub fn take_in(&mut self, rows: Vec<UsageRow>, room: usize) {
        let earlier = std::mem::replace(&mut self.usage.rows, rows);
        let kept = self.first_in_any_order(room + LEADERS * LEADING_FIELDS.len());
        self.usage.left_out += self.usage.rows.len() - kept.len();
        self.usage.rows =
            kept.into_iter().map(|place| self.usage.rows[place].clone()).chain(earlier).collect();
        self.usage.rows.sort_by(|a, b| a.group.labels.cmp(&b.group.labels));
    }

    fn caption(&self, kind: &str, shown: usize) -> Caption {
        match self.usage.rows.len() + self.usage.left_out {
            all if all > shown => {
                Caption { text: format!("{kind}: {shown} of {}", figure(all as f64)), is_cut: true }
            }
            _ => kind.into(),
        }
    }

    /// A name leads to its own page where it has one, and each figure to the jobs that account for it.
    fn table_of(&self, caption: Caption, places: &[usize], links: &Links) -> Table {
        if self.usage.rows.iter().all(|row| row.group.labels[0].is_none()) {
            return Table::default();
        }
        let (key, rows) =
            (self.usage.keys[0], Vec::from_iter(places.iter().map(|place| self.usage.rows[*place].clone())));
        let own = || rows.iter().map(|row| links.labelled(key, row.group.labels[0].as_deref()));
        let name = |(row, own): (&UsageRow, Links)| {
            let label = row.group.labels[0].as_deref();
            let link = match (key, label) {
                (Key::User, Some(_)) => own.page(""),
                (Key::Account, Some(account)) => links.account(account),
                _ => own.jobs(),
            };
            Cell { link, ..Cell::plain(label.unwrap_or("(none)")) }
        };
        let table = Table::new(caption, &self.columns, &rows, &TimeZone::UTC)
            .led_by("Name", rows.iter().zip(own()).map(name));
        let fields = self.columns.iter().map(|column| column.heading.name);
        fields.fold(table, |table, field| table.linking(field, own().map(|own| jobs_behind(field, &own))))
    }
}

/// To the jobs that make up a total, with those first that add the most to it.
pub fn jobs_behind(field: &str, links: &Links) -> Option<String> {
    let by = |links: &Links, field: &str| links.with("sort", format!("-{field}")).jobs();
    match field {
        "jobs" => links.jobs(),
        "failed_jobs" => links.failed().jobs(),
        "cpu_hours" | "cost" | "unused_cpu_hours" | "unused_mem_gib_hours" => by(links, field),
        "gpu_hours" | "unused_gpu_hours" => by(&links.such_that("gpu_share > 0"), field),
        "failed_cpu_hours" => by(&links.failed(), "cpu_hours"),
        "failed_gpu_hours" => by(&links.failed().such_that("gpu_share > 0"), "gpu_hours"),
        "wait_p90_s" => by(links, "queued_s"),
        _ => None,
    }
}

/// What to say above the GPUs of these accounts.
pub fn of_gpus(accounts: &Usage) -> &'static str {
    let total = accounts.totals();
    let is_named = |row: &UsageRow| row.group.labels[0].is_some() && row.as_ref().gpu_hours() > Some(0.0);
    match total.gpu_hours() {
        _ if accounts.rows.iter().any(is_named) => {
            "A lab is a Slurm account. Used and idle hours are those of the jobs whose GPUs were measured."
        }
        None | Some(0.0) if total.cpu_hours_with_unknown_gpus().is_some() => {
            "No job is known to have held a GPU, but some do not say. From sacct, that needs AllocTRES, \
             and gres/gpu in AccountingStorageTRES."
        }
        None => "No job says whether it had GPUs. From sacct, that needs AllocTRES.",
        Some(0.0) => "No job held a GPU.",
        Some(_) => "The jobs that held GPUs have no account.",
    }
}
