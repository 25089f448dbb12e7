//! Notices runs that the store has already, at times that differ by a time zone's offset.
//!
//! A run is known by its id and submit time, so a dump that is read in another zone would be stored twice.

mod timing;
mod within_input;

use std::{collections::BTreeMap, mem, ops::RangeInclusive};

use anyhow::Result;
use jiff::tz::{Offset, TimeZone};
use rustc_hash::{FxHashMap, FxHashSet};
use sledger_model::{
    calendar, merge,
    query::{Filter, JobSelector, Ledger, Query},
    table::human::count,
};
use sledger_record::{Association, JobId, JobRecord, Timestamp};
use sledger_site::diagnostics::heed_damage;
use sledger_store::View;

use self::timing::{CONVINCING, DAY, NEAR, Timing, in_words};
pub use self::within_input::ShiftedDumps;
use super::{Destination, Options, sink::Item};

/// Jobs that are looked up at once.
const BATCH: usize = 2000;
/// With this many there is no need to read on.
const PLENTY: usize = 1000;
/// Suggested where they fit, in this order.
const COMMON_ZONES: &str = "UTC Europe/London Europe/Berlin Europe/Helsinki America/New_York America/Chicago \
    America/Denver America/Los_Angeles America/Sao_Paulo Asia/Riyadh Asia/Kolkata Asia/Shanghai Asia/Tokyo \
    Australia/Sydney Pacific/Auckland";

pub struct ShiftCheck {
    stored: View,
    /// A run that lies outside this has no twin in the store.
    span: RangeInclusive<i64>,
    has_pruned: bool,
    zone: TimeZone,
    waiting: Vec<JobRecord>,
    has_exact_match: bool,
    /// Jobs that match as they are, or that have several runs close together.
    cleared: FxHashSet<JobSelector>,
    /// For each shifted job, its time in the store and how much later it is here.
    shifted: BTreeMap<JobId, (Timestamp, i64)>,
    /// How many of those the store has as finished.
    finished_twins: u64,
    has_held_back: bool,
    failure: Option<anyhow::Error>,
}

impl ShiftCheck {
    /// `None` if there is nothing to check.
    pub fn against(destination: &Destination, options: &Options) -> Result<Option<Self>> {
        if options.allow_shifted {
            return Ok(None);
        }
        let Some(stored) = destination.reader()? else { return Ok(None) };
        let mut times = Vec::new();
        for newest_first in [false, true] {
            stored
                .scan(&Query { newest_first, limit: Some(1), ..Query::default() }, &mut |run| {
                    times.push(run.first_seen().map_or(0, |time| time.0));
                    Ok(())
                })
                .map(heed_damage)?;
        }
        let pruned = stored.span_of_pruned()?;
        times.extend(pruned.into_iter().flatten());
        let Some((oldest, newest)) = times.iter().min().zip(times.iter().max()) else { return Ok(None) };
        Ok(Some(Self {
            stored,
            span: oldest.saturating_sub(DAY)..=newest.saturating_add(DAY),
            has_pruned: pruned.is_some(),
            zone: options.zone.clone(),
            waiting: Vec::new(),
            has_exact_match: false,
            cleared: FxHashSet::default(),
            shifted: BTreeMap::new(),
            finished_twins: 0,
            has_held_back: false,
            failure: None,
        }))
    }

    pub fn see(&mut self, item: &Item) {
        match item {
            // Storing them names the damage.
            Item::Pruned(runs) => runs.records().iter().flatten().for_each(|job| self.see_job(job)),
            _ => item.job().into_iter().for_each(|job| self.see_job(job)),
        }
    }

    fn see_job(&mut self, job: &JobRecord) {
        if self.is_certain() {
            return;
        }
        let (Some(first), last) = (job.submit.or(job.outcome.start).or(job.outcome.end), job.outcome.end)
        else {
            return;
        };
        // Without its submit time, a job may be older than it seems.
        let is_too_new = job.submit.is_some() && first.0 > *self.span.end();
        if is_too_new || last.unwrap_or(first).0 < *self.span.start() {
            return;
        }
        let JobRecord { id, submit, association, outcome, .. } = job;
        let (id, association, outcome) = (id.clone(), association.clone(), outcome.clone());
        self.waiting.push(JobRecord { id, submit: *submit, association, outcome, ..JobRecord::default() });
        if self.waiting.len() == BATCH {
            self.failure = self.look_up().err();
        }
    }

    /// For an item that is about to be stored, after which it would match itself. Says whether the store has it already.
    pub fn see_at_once(&mut self, item: &Item) -> bool {
        let Some(job) = item.job() else { return false };
        // Room for this one, since the looking must go on.
        if self.shifted.len() >= PLENTY {
            self.shifted.pop_last();
        }
        let twins = self.finished_twins;
        self.see(item);
        self.failure = self.failure.take().or_else(|| self.look_up().err());
        let is_twin = self.finished_twins > twins && job.outcome.is_finished();
        self.has_held_back |= is_twin;
        is_twin
    }

    /// Whether more records could change nothing.
    pub fn is_certain(&self) -> bool {
        self.shifted.len() >= PLENTY || self.failure.is_some()
    }

    pub fn finish(mut self) -> Result<Option<Shifted>> {
        self.failure.take().map_or_else(|| self.look_up(), Err)?;
        let needed = if self.has_exact_match && !self.has_held_back { CONVINCING } else { 1 };
        Ok((self.shifted.len() >= needed).then_some(Shifted { jobs: self.shifted, zone: self.zone }))
    }

    fn look_up(&mut self) -> Result<()> {
        let jobs = mem::take(&mut self.waiting);
        if jobs.is_empty() {
            return Ok(());
        }
        let times = jobs.iter().flat_map(|job| [job.submit, job.outcome.start, job.outcome.end]).flatten();
        let filter = Filter {
            jobs: jobs.iter().map(|job| JobSelector::from(&job.id)).collect(),
            since: times.clone().min().map(|time| Timestamp(time.0 - NEAR)),
            until: times.max().map(|time| Timestamp(time.0 + NEAR)),
            ..Filter::default()
        };
        let mut stored = FxHashMap::<JobSelector, Vec<(Association, Timing)>>::default();
        let mut add = |id: &JobId, association: &Association, timing| {
            stored.entry(JobSelector::from(id)).or_default().push((association.clone(), timing))
        };
        if self.has_pruned {
            for job in self.stored.pruned_records(&filter)? {
                add(&job.id, &job.association, Timing::of(job.submit, &job.outcome));
            }
        }
        self.stored
            .scan(&filter.into(), &mut |run| {
                add(&run.id, &run.association, Timing::of(run.submit, &run.outcome));
                Ok(())
            })
            .map(heed_damage)?;
        for job in jobs {
            let (id, own) = (JobSelector::from(&job.id), Timing::of(job.submit, &job.outcome));
            let runs = stored.get(&id).into_iter().flatten();
            let near: Vec<_> = (runs.filter(|(owner, _)| !merge::conflict(owner, &job.association)))
                .filter_map(|(_, run)| Some((*run, own.pairs_with(run).next()?)))
                .filter(|(_, (here, there))| here.0.abs_diff(there.0) < NEAR.unsigned_abs())
                .collect();
            let Some(&(run, (here, there))) = near.first() else { continue };
            let (is_exact, shift) = (near.iter().any(|(_, (here, there))| here == there), here.0 - there.0);
            // scrontab starts one job again and again, on the hour.
            let recurs =
                near.len() > 1 || self.shifted.get(&job.id).is_some_and(|(_, known)| *known != shift);
            self.has_exact_match |= is_exact;
            if is_exact || recurs {
                self.shifted.remove(&job.id);
                self.cleared.insert(id);
            } else if own.is_shifted_from(&run) && !self.is_ambiguous(here) && !self.cleared.contains(&id) {
                self.shifted.insert(job.id, (there, shift));
                self.finished_twins += u64::from(run.is_finished);
            }
        }
        Ok(())
    }

    /// In the hour that repeats when clocks go back, even the right zone may give the wrong time.
    fn is_ambiguous(&self, time: Timestamp) -> bool {
        self.zone.to_ambiguous_timestamp(self.zone.to_datetime(calendar::instant(time))).is_ambiguous()
    }
}

pub struct Shifted {
    jobs: BTreeMap<JobId, (Timestamp, i64)>,
    zone: TimeZone,
}

impl Shifted {
    pub fn refusal(&self) -> String {
        format!(
            "nothing was imported: {}.\n\
             The two seem to be from different time zones. If the earlier import had the right one, {}. If it \
             did not, import both into a new store, one after the other, each with its own --tz. If these really are other runs, add --allow-shifted",
            self.finding(),
            self.cure()
        )
    }

    pub fn of_earlier_import(&self) -> String {
        format!(
            "{}. Those that had ended were not stored again. A dump seems to have been imported with the wrong --tz: import again into a new store",
            self.finding()
        )
    }

    fn finding(&self) -> String {
        let (id, (_, shift)) = self.jobs.first_key_value().expect("some job is shifted");
        let at_least = if self.jobs.len() + 1 >= PLENTY { "at least " } else { "" };
        let jobs = count(self.jobs.len() as u64, "job");
        format!(
            "the store already has {at_least}{jobs} of this input, at other times (job {id}: {})",
            in_words(-shift)
        )
    }

    fn cure(&self) -> String {
        let offset_in = |zone: &TimeZone, time: i64| {
            i64::from(zone.to_offset(calendar::instant(Timestamp(time))).seconds())
        };
        let needed: Vec<(i64, i64)> = self
            .jobs
            .values()
            .map(|(time, shift)| (time.0, offset_in(&self.zone, time.0 + shift) + shift))
            .collect();
        let fits = |name: &&str| {
            TimeZone::get(name)
                .is_ok_and(|zone| needed.iter().all(|(time, offset)| offset_in(&zone, *time) == *offset))
        };
        let offset = i32::try_from(needed[0].1).ok().and_then(|seconds| Offset::from_seconds(seconds).ok());
        let offset = offset.map(|offset| format!(" (offset {offset})")).unwrap_or_default();
        let example = COMMON_ZONES.split(' ').find(fits).map(|name| format!(", such as --tz {name}"));
        format!("give --tz the name of this dump's zone{offset}{}", example.unwrap_or_default())
    }
}
