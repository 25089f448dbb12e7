//! Makes the sums of the months that have none, from their chunks.

use std::{
    collections::BTreeMap,
    iter,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use sledger_columns::Summer;
use sledger_model::{
    accounts::Span,
    books::tariff::Tariff,
    calendar::Period,
    clock::Clock,
    query::{Filter, Ledger, Viewer},
};
use sledger_record::Timestamp;
use sledger_site::{parallel, progress::Progress};

use super::{Snapshot, View};
use crate::{
    blob::Damaged,
    chunks::Chunks,
    sums::{Basis, Claim, Summed},
};

/// The year 1990. Earlier times come from wrong clocks.
const EARLIEST: i64 = 631_152_000;

/// A month with about so few runs is left without sums.
const FEW_RUNS: f64 = 100.0;

/// Each holds a month's sums in memory.
const MOST_THREADS: usize = 4;

impl View {
    /// In the site's zone, the newest first. No month is begun after `patience` is over.
    /// With `another` view for each further thread, several are added up at once.
    pub(crate) fn add_up(
        &self,
        patience: Duration,
        another: Option<&(dyn Fn() -> Result<Self> + Sync)>,
    ) -> Result<()> {
        // Totals without prices do not depend on the settings.
        let (began, tariff) = (Instant::now(), self.tariff().unwrap_or_default());
        let clock = Clock::of(&tariff.zone().unwrap_or_else(TimeZone::system));
        let (missing, mut progress) =
            (self.months_without_sums(&clock, &tariff)?, Progress::new("adding up"));
        let months = (0..).zip(missing.iter().rev()).take_while(|_| began.elapsed() < patience);
        let months = months.inspect(|(done, _)| {
            if patience == Duration::MAX && began.elapsed() > crate::BATCH_TIME {
                progress.show(*done, missing.len() as i64);
            }
        });
        let add = |own: &mut Option<Self>, (_, month): (i64, &Span)| {
            let view = own.as_ref().unwrap_or(self);
            let claim = {
                let store = view.store();
                store.let_waiting_writers_in();
                let batch = store.batch()?;
                batch.claim(month.clone()).and_then(|claim| batch.commit().map(|_| claim))?
            };
            view.add_up_month((claim, Basis::of(view.node_gpus()?, &tariff)), &clock, &tariff)
        };
        let is_taken = AtomicBool::new(false);
        let start =
            || another.filter(|_| is_taken.swap(true, Ordering::Relaxed)).map(|open| open()).transpose();
        parallel::fold(months, another.map_or(1, |_| MOST_THREADS.min(missing.len())), start, add).map(drop)
    }

    fn months_without_sums(&self, clock: &Clock, tariff: &Tariff) -> Result<Vec<Span>> {
        let basis = Basis::of(self.node_gpus()?, tariff);
        let (store, now) = (self.store(), Timestamp::now().0);
        // By each month's end: its beginning, and about how many runs it has.
        let mut months = BTreeMap::<i64, (i64, f64)>::new();
        for outline in &Chunks::resident(&store.connection)?.outlines {
            let (first, end) =
                (outline.times().0.max(EARLIEST), outline.times().1.min(now).saturating_add(1));
            let mut time = first;
            while time < end {
                let known = months.range(time + 1..).next().filter(|(_, (since, _))| *since <= time);
                let look_up = || {
                    clock.period(Period::Month, Timestamp(time)).map(|(_, since, until)| (since.0, until.0))
                };
                let (since, until) =
                    known.map_or_else(look_up, |(until, (since, _))| Ok((*since, *until)))?;
                ensure!(time < until, "the calendar has no month after {time}");
                let share = (until.min(end) - time) as f64 / (end - first) as f64;
                months.entry(until).or_insert((since, 0.0)).1 += share * outline.runs as f64;
                time = until;
            }
        }
        for Summed { span, .. } in
            Summed::list(&store.connection, i64::MIN..i64::MAX)?.iter().filter(|it| it.basis == basis)
        {
            if months.get(&span.end).is_some_and(|(since, _)| *since == span.start) {
                months.remove(&span.end);
            }
        }
        Ok(months
            .into_iter()
            .filter(|(_, (_, runs))| *runs >= FEW_RUNS)
            .map(|(until, (since, _))| since..until)
            .collect())
    }

    fn add_up_month(&self, (claim, basis): (Claim, Basis), clock: &Clock, tariff: &Tariff) -> Result<()> {
        let Span { start, end } = claim.month;
        let next_day = |time: &i64| {
            let next = clock.period(Period::Day, Timestamp(*time)).map_or(end, |(_, _, next)| next.0);
            (*time < end).then(|| if next > *time { next.min(end) } else { end })
        };
        let bounds = Vec::from_iter(iter::successors(Some(start), next_day));
        let filter =
            Filter { since: Some(Timestamp(start)), until: Some(Timestamp(end)), ..Filter::default() };
        let (snapshot, mut summer) =
            (Snapshot::take_as(self, &Viewer::Admin, &filter)?, Summer::new(&bounds, tariff));
        ensure!(snapshot.chunks.damaged.is_empty(), Damaged);
        let mut outlines = Vec::from_iter(snapshot.outlines());
        outlines.sort_by_key(|outline| outline.times().0);
        for outline in outlines {
            let (chunk, rows) = snapshot.open_stored(outline)?.ok_or(Damaged)?;
            summer.add(&chunk, &rows, outline.times().0)?;
        }
        drop(snapshot);
        let (sums, store) = (summer.finish(), self.store());
        let batch = store.batch()?;
        batch.set_sums((claim, basis), sums)?;
        batch.commit().map(drop)
    }
}
