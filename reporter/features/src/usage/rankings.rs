//! Who and what used the most, failed the most, and held the GPUs.

use jiff::tz::TimeZone;
use sledger_draw::html::{
    Section, figure,
    links::Links,
    table::{Cell, Table, largest},
};
use sledger_model::{
    grouping::Group,
    key::Key,
    table::{Column, Value},
    totals::{Term, Totals},
};

const TABLE_ROWS: usize = 15;
/// Of each kind of hours, so many of the largest are shown whatever their CPU hours.
const LEADERS: usize = 3;
const LEADING_TERMS: [Term; 4] = [Term::Gpu, Term::UnusedCpu, Term::GpuIdle, Term::UnusedMemory];

pub const WHAT_FAILED_MEANS: &str = "A job failed if it ended with an error, ran out of time or memory, or lost its \
    node. A cancelled job does not count as failed.";

/// Groups by one key, under a caption.
#[derive(Clone, Copy)]
pub struct Ranked<'a> {
    pub kind: &'a str,
    pub key: Key,
    pub groups: &'a [Group],
}

fn sorted(groups: &[Group], size: impl Fn(&Totals) -> Option<f64>) -> Vec<&Group> {
    let mut ranked = Vec::from_iter(groups);
    let rank = |group: &Group| (size(&group.totals).unwrap_or(-1.0), group.totals.jobs as f64);
    ranked.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
    ranked
}

impl Ranked<'_> {
    /// A name leads to its own page where it has one, and each count to its jobs.
    pub fn table(&self, caption: String, rows: &[&Group], figures: &[Column<Group>], links: &Links) -> Table {
        let rows = Vec::from_iter(rows.iter().copied().cloned());
        let own = || rows.iter().map(|group| links.labelled(self.key, group.labels[0].as_deref()));
        let name = |(group, own): (&Group, Links)| {
            let label = group.labels[0].as_deref();
            let link = match (self.key, label) {
                (Key::User, Some(_)) => own.page(""),
                (Key::Account, Some(account)) => links.account(account),
                _ => own.jobs(),
            };
            Cell { link, ..Cell::plain(label.unwrap_or("(none)")) }
        };
        let table = Table::new(caption, figures, &rows, &TimeZone::UTC);
        (table.led_by("Name", rows.iter().zip(own()).map(name)))
            .linking("jobs", own().map(|own| own.jobs()))
            .linking("failed_jobs", own().map(|own| own.failed().jobs()))
    }

    /// The first `room` of those for which `size` is above 0. `None` if none of those has a name.
    pub fn by(
        &self,
        (size, room): (impl Fn(&Totals) -> Option<f64>, usize),
        figures: &[Column<Group>],
        links: &Links,
    ) -> Option<Table> {
        let mut rows = sorted(self.groups, &size);
        rows.retain(|group| size(&group.totals) > Some(0.0));
        let caption = largest(self.kind, room, &mut rows);
        rows.iter().any(|group| group.labels[0].is_some()).then(|| self.table(caption, &rows, figures, links))
    }

    /// The largest by CPU hours, and those that lead in GPUs or in waste. One without hours is a row like any other.
    pub fn by_use(&self, figures: &[Column<Group>], links: &Links) -> Option<Table> {
        let leaders = |term: Term| {
            let first = sorted(self.groups, move |totals| totals.hours(term)).into_iter().take(LEADERS);
            first.filter(move |group| group.totals.hours(term) > Some(0.0))
        };
        let leaders = Vec::from_iter(LEADING_TERMS.into_iter().flat_map(leaders));
        let is_shown = |(place, group): &(usize, &Group)| {
            *place < TABLE_ROWS || leaders.iter().any(|leader| leader.labels == group.labels)
        };
        let all = sorted(self.groups, Totals::cpu_hours).into_iter().enumerate();
        let rows = Vec::from_iter(all.filter(is_shown).map(|(_, group)| group));
        let caption = match rows.len() < self.groups.len() {
            true => format!("{}: {} of {}", self.kind, rows.len(), figure(self.groups.len() as f64)),
            false => self.kind.to_owned(),
        };
        rows.iter().any(|group| group.labels[0].is_some()).then(|| self.table(caption, &rows, figures, links))
    }
}

pub fn consumers(rankings: &[Ranked], links: &Links) -> Section {
    let column = Column::<Group>::new;
    let figures = [
        column("jobs", "Jobs", |group| group.totals.jobs.into()),
        column("cpu_hours", "CPU hours", |group| group.totals.cpu_hours().into()),
        column("unused", "Unused", |group| group.totals.hours(Term::UnusedCpu).into()),
        column("cpu", "CPU efficiency", |group| Value::fraction(group.totals.cpu_efficiency())),
        column("memory", "Memory efficiency", |group| Value::fraction(group.totals.memory_efficiency())),
        column("gpu_hours", "GPU hours", |group| group.totals.gpu_hours().into()),
        column("gpu_idle_hours", "Idle", |group| group.totals.gpu_idle_hours().into()),
    ];
    let section = Section {
        tables: rankings.iter().filter_map(|ranked| ranked.by_use(&figures, links)).collect(),
        ..Section::new("consumers", "Top consumers")
    };
    match section.tables.is_empty() {
        true => section.saying("No job has a user, an account or a name."),
        false => section.saying(
            "By CPU hours, and with those that held the most GPU hours or left the most unused. \
             A click on a heading sorts its table.",
        ),
    }
}

/// Those with failed jobs.
pub fn failing(ranked: Ranked, room: usize, links: &Links) -> Option<Table> {
    let column = Column::<Group>::new;
    let figures = [
        column("failed_jobs", "Failed", |group| group.totals.failed_jobs.into()),
        column("jobs", "Of jobs", |group| group.totals.jobs.into()),
        column("share", "Share", |group| {
            Value::fraction(Some(group.totals.failed_jobs as f64 / group.totals.jobs as f64))
        }),
        column("lost", "CPU hours lost", |group| group.totals.hours(Term::FailedCpu).into()),
    ];
    ranked.by((|totals: &Totals| Some(totals.failed_jobs as f64), room), &figures, links)
}

pub fn gpus(accounts: &[Group], links: &Links) -> Section {
    let column = Column::<Group>::new;
    let figures = [
        column("gpu_hours", "GPU hours", |group| group.totals.gpu_hours().into()),
        column("used", "Used", |group| group.totals.gpu_used_hours().into()),
        column("idle", "Idle", |group| group.totals.gpu_idle_hours().into()),
        column("lost", "In failed jobs", |group| group.totals.hours(Term::FailedGpu).into()),
    ];
    let ranked = Ranked { kind: "Accounts", key: Key::Account, groups: accounts };
    let with_gpus = links.such_that("gpu_share > 0");
    let of_rows = sorted(accounts, Totals::gpu_hours).into_iter();
    let of_rows = of_rows.map(|group| with_gpus.labelled(Key::Account, group.labels[0].as_deref()).jobs());
    let table = ranked
        .by((Totals::gpu_hours, TABLE_ROWS), &figures, links)
        .map(|it| it.linking("gpu_hours", of_rows));
    let most = accounts.iter().filter_map(|group| group.totals.gpu_hours()).reduce(f64::max);
    let has_unknown = accounts.iter().any(|group| group.totals.cpu_hours_with_unknown_gpus().is_some());
    let remark = match (&table, most) {
        (Some(_), _) => {
            "A lab is a Slurm account. Used and idle hours are those of the jobs whose GPUs were measured."
        }
        (None, None | Some(0.0)) if has_unknown => {
            "No job is known to have held a GPU, but some do not say. From sacct, that needs AllocTRES, \
             and gres/gpu in AccountingStorageTRES."
        }
        (None, None) => "No job says whether it had GPUs. From sacct, that needs AllocTRES.",
        (None, Some(0.0)) => "No job held a GPU.",
        (None, Some(_)) => "The jobs that held GPUs have no account.",
    };
    Section { tables: Vec::from_iter(table), ..Section::new("gpus", "GPUs per lab") }.saying(remark)
}
