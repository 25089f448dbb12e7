//! Finds the runs that advice rests on, so that no others have to be read.

use std::{
    collections::hash_map::Entry,
    hash::{BuildHasher, RandomState},
};

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_model::{fields::inner, grouping::TooManyGroups, totals::Traits};
use sledger_record::State;
use sledger_site::parallel;

use crate::{
    catalog::ColumnId, cells::Cells, chunk::Chunk, memory::Allowance, select::keep, submissions::Submissions,
};

const BYTES_A_JOB: usize = 200;
const BYTES_A_SUBMISSION: usize = 2 * size_of::<(u32, u32)>();

/// Threads take the parts in so many stretches, the newest first. Each stretch that another thread takes looks like a
/// pause in a job's submissions, so there must be fewer than [`parallel::stretches`] gives.
const STRETCHES: usize = 8;

/// A recurring job, as the hashes of its name, and of its user and cluster. Their texts would take most of the memory.
type Job = [u64; 2];

pub struct RecentRuns {
    hasher: RandomState,
    /// The first submission that is wanted, of each job of which any is.
    firsts: FxHashMap<Job, u32>,
}

#[derive(Default)]
struct Seen {
    runs: u32,
    /// Unknown once it has enough runs.
    may_have_run_out: bool,
    submissions: Submissions,
}

/// What one thread has found.
#[derive(Default)]
struct Tally {
    jobs: FxHashMap<Job, Seen>,
    /// The parts with runs that are wanted though they are of no recurring job.
    other_parts: Vec<u32>,
    submissions: usize,
    bytes: usize,
}

fn cells<'a>(chunk: &'a Chunk, name: &str) -> Result<&'a Cells> {
    chunk.cells(ColumnId::named(name)?)
}

/// Gives a row's job and time of submission, if it recurs. A run without a time is taken for the oldest.
fn jobs_in<'a>(chunk: &'a Chunk, hasher: &RandomState) -> Result<impl Fn(u32) -> Option<(Job, u32)> + 'a> {
    let hashes = |name| {
        let cells = cells(chunk, name)?;
        let hashes = Vec::from_iter(cells.texts.iter().map(|text| hasher.hash_one(text)));
        anyhow::Ok(move |row: u32| hashes.get(cells.numbers[row as usize] as usize).copied())
    };
    let (name, user, cluster) = (hashes(inner::RECURRING_NAME)?, hashes("user")?, hashes("cluster")?);
    let times = &cells(chunk, inner::FIRST_SEEN)?.numbers;
    Ok(move |row: u32| {
        let owner = user(row).unwrap_or(0) ^ cluster(row).unwrap_or(0).rotate_left(1);
        Some(([name(row)?, owner], times[row as usize].clamp(0, u32::MAX.into()) as u32))
    })
}

/// Of runs that do not recur, advice heeds those that go on, and says how many it left out for lack of a name.
fn others_in<'a>(chunk: &'a Chunk) -> Result<impl Fn(u32) -> bool + 'a> {
    let (names, traits) = (cells(chunk, "name")?, cells(chunk, inner::TRAITS)?);
    let (active_until, starts) = (cells(chunk, inner::ACTIVE_UNTIL)?, cells(chunk, inner::RAN_FROM)?);
    Ok(move |row: u32| {
        let is_from_slurm = Traits(traits.numbers[row as usize] as u32).has(Traits::FROM_SLURM);
        let goes_on = active_until.number(row) == Some(i64::MAX) && starts.number(row).is_some();
        goes_on || (is_from_slurm && names.number(row).is_none())
    })
}

/// One such run is enough for advice to ask for more.
fn may_have_run_out(chunk: &Chunk, rows: &[u32]) -> Result<bool> {
    let (states, kills, held) =
        (cells(chunk, "state")?, cells(chunk, "oom_kills")?, cells(chunk, "mem_bytes")?);
    let peaks = [cells(chunk, "peak_mem_bytes")?, cells(chunk, "peak_node_mem_bytes")?];
    Ok(rows.iter().any(|&row| {
        states.text(row) != Some(State::Completed.name())
            || kills.number(row) > Some(0)
            || peaks.iter().any(|peaks| peaks.number(row) > held.number(row))
    }))
}

impl Tally {
    fn add(
        &mut self,
        (chunk, rows, part): (&Chunk, &[u32], u32),
        hasher: &RandomState,
        least_runs: u32,
    ) -> Result<()> {
        let (job_of, mut others) = (jobs_in(chunk, hasher)?, Vec::new());
        // Neighbours are often alike, as an array's tasks are.
        let [names, users, clusters, times] = [inner::RECURRING_NAME, "user", "cluster", inner::FIRST_SEEN]
            .map(|name| chunk.numbers(ColumnId::named(name)?));
        let columns = [times?, names?, users?, clusters?];
        for alike in rows.chunk_by(|a, b| columns.iter().all(|it| it[*a as usize] == it[*b as usize])) {
            let Some((job, time)) = job_of(alike[0]) else {
                others.extend(alike);
                continue;
            };
            let seen = self.jobs.entry(job).or_default();
            seen.runs = seen.runs.saturating_add(alike.len() as u32);
            seen.may_have_run_out |= seen.runs < least_runs && may_have_run_out(chunk, alike)?;
            self.submissions -= seen.submissions.count();
            seen.submissions.add(time, part);
            self.submissions += seen.submissions.count();
        }
        if !others.is_empty() && others.into_iter().any(others_in(chunk)?) {
            self.other_parts.push(part);
        }
        Ok(())
    }

    fn join(mut self, other: Self) -> Self {
        for (job, more) in other.jobs {
            match self.jobs.entry(job) {
                Entry::Vacant(place) => _ = place.insert(more),
                Entry::Occupied(known) => {
                    let seen = known.into_mut();
                    seen.runs = seen.runs.saturating_add(more.runs);
                    seen.may_have_run_out |= more.may_have_run_out;
                    seen.submissions.join(more.submissions);
                }
            }
        }
        self.other_parts.extend(other.other_parts);
        self
    }
}

impl RecentRuns {
    /// With whether each part has any. `None` if finding them would take over `most_bytes`.
    /// `least_runs` is that of [`Query`](sledger_model::query::Query).
    pub fn find<'c, Part: Sync>(
        parts: &'c [Part],
        open: impl Fn(&'c Part) -> Result<(Chunk<'c>, Vec<u32>)> + Sync,
        least_runs: u32,
        most_bytes: u64,
    ) -> Result<Option<(Self, Vec<bool>)>> {
        let (hasher, allowance) = (RandomState::new(), Allowance::new(most_bytes));
        let add = |tally: &mut Tally, place: usize| {
            let (chunk, rows) = open(&parts[place])?;
            if !rows.is_empty() {
                tally.add((&chunk, &rows, place as u32), &hasher, least_runs)?;
            }
            allowance.raise(
                &mut tally.bytes,
                tally.jobs.len() * BYTES_A_JOB + tally.submissions * BYTES_A_SUBMISSION,
            )
        };
        let places = Vec::from_iter((0..parts.len()).rev());
        let stretches = places.chunks(parts.len().div_ceil(STRETCHES).max(1));
        let add =
            |tally: &mut Tally, places: &[usize]| places.iter().try_for_each(|place| add(tally, *place));
        let all =
            match parallel::fold(stretches, STRETCHES.min(parts.len() / 2), || Ok(Tally::default()), add) {
                Err(error) if error.is::<TooManyGroups>() => return Ok(None),
                tallies => tallies?.into_iter().reduce(Tally::join).unwrap_or_default(),
            };
        let (mut firsts, mut has_any) = (FxHashMap::default(), vec![false; parts.len()]);
        all.other_parts.into_iter().for_each(|part| has_any[part as usize] = true);
        for (job, Seen { runs, may_have_run_out, submissions }) in all.jobs {
            if runs >= least_runs || may_have_run_out {
                let (first, recent) =
                    submissions.recent().unwrap_or_else(|| (0, (0..parts.len() as u32).collect()));
                recent.into_iter().for_each(|part| has_any[part as usize] = true);
                firsts.insert(job, first);
            }
        }
        Ok(Some((Self { hasher, firsts }, has_any)))
    }

    pub(super) fn select(&self, chunk: &Chunk, rows: &mut Vec<u32>) -> Result<()> {
        let job_of = jobs_in(chunk, &self.hasher)?;
        let is_wanted =
            rows.iter().any(|row| job_of(*row).is_none()).then(|| others_in(chunk)).transpose()?;
        keep(rows, |row| match job_of(row) {
            Some((job, time)) => self.firsts.get(&job).is_some_and(|first| time >= *first),
            None => is_wanted.as_ref().is_some_and(|is_wanted| is_wanted(row)),
        });
        Ok(())
    }
}
