//! Imports from a live cluster: walks through time in windows, from where the last import ended.

mod beginning;
mod progress;
mod refresh;
mod sacct;

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    hash::{BuildHasher, RandomState},
    mem,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::unistd::Uid;
use rustc_hash::FxHashSet;
use sledger_model::query::{Filter, JobSelector, Ledger};
use sledger_record::{Record, Timestamp, spool};
use sledger_site::{
    diagnostics::{heed_damage, remark, warn},
    settings,
};

use self::progress::Progress;
pub use self::{
    refresh::Refresh,
    sacct::{fetch_jobs, fetch_named, in_utc},
};
use super::{
    Destination, Options, Tally,
    accounts::AccountsReading,
    load,
    machine::Machine,
    shift::ShiftCheck,
    sink::{Item, Said, Sink},
};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// 2008-01-01, before the first release of slurmdbd.
const DAWN: Timestamp = Timestamp(1_199_145_600);
/// The controller reports some ends late, and clocks differ, so each import looks back this much further.
/// It may also report a short job's end some seconds before its start. Until then slurmdbd has neither the job's
/// owner nor its eligible time, and no question about a period finds it.
pub const OVERLAP: i64 = 2 * HOUR;
const LONGEST_WINDOW: i64 = 32 * DAY;
const SHORTEST_WINDOW: i64 = HOUR / 4;
/// slurmdbd and sacct both hold a window's jobs in memory.
const JOBS_A_WINDOW: usize = 50_000;

/// What to ask sacct for.
#[derive(Clone, Debug, Default)]
pub struct Live {
    /// In place of where the last import ended.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Otherwise sacct gives a user their own jobs.
    pub all_users: bool,
}

impl Live {
    pub fn import(&self, destination: &Destination, options: &Options) -> Result<Tally> {
        let (tally, _) = self.walk(destination, options, true)?;
        destination.existing().filter(|_| !options.dry_run).map_or(Ok(()), refresh::forget_failure)?;
        Ok(tally)
    }

    /// Leaves the place where the next import begins as it is. Also gives the latest end that slurmdbd has heard of.
    pub(super) fn import_aside(
        &self,
        destination: &Destination,
        options: &Options,
    ) -> Result<(Tally, Option<i64>)> {
        self.walk(destination, options, false)
    }

    fn walk(
        &self,
        destination: &Destination,
        options: &Options,
        notes_place: bool,
    ) -> Result<(Tally, Option<i64>)> {
        let cluster = options.cluster.as_deref();
        let selection: Vec<String> = (self.all_users.then(|| "--allusers".to_owned()).into_iter())
            .chain(cluster.map(|name| format!("--clusters={name}")))
            .collect();
        if destination.existing().is_none() {
            // No store is made unless sacct answers.
            beginning::first_submit(&selection, DAWN.0..DAWN.0 + 1)?;
        }
        let _only_import = match destination.dir().filter(|_| !options.dry_run) {
            Some(dir) => destination.create().and_then(|_| lock_out_other_imports(dir, true))?,
            None => None,
        };

        let now = Timestamp::now();
        let progress = Progress::read(destination.existing(), progress_note(self.all_users, cluster), now)?;
        let until = self.until.map_or(now, |until| until.min(now)).0;
        let from = self.since.map(|since| since.0).or(progress.next_start());
        let start = match from.filter(|from| *from > DAWN.0) {
            Some(from) => from,
            None => match beginning::search(&selection, until)? {
                Some(start) => start,
                None if from.is_some() => DAWN.0,
                None => beginning::of_database(cluster),
            },
        };
        let mut walk = Walk {
            progress: progress.continued_from(from).filter(|_| notes_place),
            unfinished: unfinished_jobs(destination, cluster)?,
            ..Walk::new(selection, options, sacct::SACCT_TIMEOUT)?
        };
        // sacct's own times are in no doubt, so nothing waits for the check of zones.
        let mut shifts = ShiftCheck::against(destination, options)?;
        let options = Options { allow_shifted: true, has_local_uids: true, ..options.clone() };
        let machine = Machine::of(destination.existing(), cluster)?;
        let sync_tree = || {
            let store = destination.existing().filter(|_| !options.dry_run);
            store
                .and_then(|store| store.sync_tree_copy().err())
                .into_iter()
                .for_each(|error| warn(format_args!("{error:#}")));
        };
        sync_tree();
        let tally = load::load(destination, &options, |sink| {
            sink.set_said(Some(Said { at_ms: Timestamp::now_ms(), is_live: true }));
            let watch = |item: &Item| shifts.as_mut().is_none_or(|shifts| !shifts.see_at_once(item));
            // The jobs matter more, and are worth having without the accounts.
            let AccountsReading { items, failure } = AccountsReading::at_accounts(cluster);
            failure.into_iter().for_each(|failure| warn(format_args!("{failure:#}")));
            items.into_iter().try_for_each(|item| sink.put_item(item))?;
            sink.filtered(watch, |sink| walk.through(start, until, DAY, sink))?;
            machine.iter().try_for_each(|machine| match self.all_users {
                true => machine.import(start..until, sink),
                false => machine.import_gpus(start, sink),
            })
        })?;
        sync_tree();
        if let Some(shifted) = shifts.map_or(Ok(None), ShiftCheck::finish)? {
            warn(shifted.of_earlier_import());
        }
        Ok((tally, walk.last_end))
    }
}

fn progress_note(all_users: bool, cluster: Option<&str>) -> String {
    let whose = if all_users { "all jobs" } else { "own jobs" };
    format!("imported {whose} of {} as {}", cluster.unwrap_or("this cluster"), Uid::effective())
}

/// Two imports at once would do no harm, but slurmdbd would do the work twice. `None` if another is at work.
fn lock_out_other_imports(dir: &Path, waits: bool) -> Result<Option<File>> {
    let path = dir.join("import.lock");
    let lock = || {
        let file = spool::private_file().write(true).create(true).truncate(false).open(&path)?;
        spool::give_to_owner_of(dir, &file)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            if !waits {
                return Ok(None);
            }
            remark("waiting for another import into this store");
            file.lock()?;
        }
        std::io::Result::Ok(Some(file))
    };
    lock().with_context(|| format!("cannot lock {}", path.display()))
}

fn unfinished_jobs(destination: &Destination, cluster: Option<&str>) -> Result<BTreeSet<JobSelector>> {
    let Some(stored) = destination.reader()? else { return Ok(BTreeSet::new()) };
    let cluster = cluster.map(str::to_owned).or_else(|| settings::slurm_setting("ClusterName"));
    let clusters = cluster.into_iter().map(Into::into).collect();
    let going_on = Filter { clusters, since: Some(Timestamp(i64::MAX)), ..Filter::default() };
    let mut ids = BTreeSet::new();
    stored
        .scan(&going_on.into(), &mut |run| {
            ids.extend(run.id.raw.map(|lead| JobSelector { lead, member: None }));
            Ok(())
        })
        .map(heed_damage)?;
    Ok(ids)
}

struct Walk {
    /// The options that say whose jobs, on which cluster.
    selection: Vec<String>,
    columns: String,
    timeout: Duration,
    progress: Option<Progress>,
    /// The latest so far that is not in the future.
    last_end: Option<i64>,
    /// Jobs that the store has as pending or running, and sacct has not mentioned yet.
    unfinished: BTreeSet<JobSelector>,
    /// A job that spans windows comes in each. Hashes of its record tell the repeats.
    hasher: RandomState,
    in_last_window: FxHashSet<u64>,
    in_this_window: FxHashSet<u64>,
}

impl Walk {
    fn new(selection: Vec<String>, options: &Options, timeout: Duration) -> Result<Self> {
        Ok(Self {
            selection,
            columns: sacct::columns(options.keeps_submit_lines, timeout)?,
            timeout,
            progress: None,
            last_end: None,
            unfinished: BTreeSet::new(),
            hasher: RandomState::new(),
            in_last_window: FxHashSet::default(),
            in_this_window: FxHashSet::default(),
        })
    }

    /// `length` is that of the first window.
    fn through(&mut self, mut from: i64, until: i64, mut length: i64, sink: &mut Sink) -> Result<()> {
        let mut longest = LONGEST_WINDOW;
        while from <= until {
            let to = (from + length).min(until + 1);
            match self.window(from, to, sink) {
                Err(error) if length > SHORTEST_WINDOW && sacct::is_too_wide(&error) => {
                    (length, longest) = (length / 2, length / 2);
                    continue;
                }
                result => result?,
            }
            let notes = self.progress.iter().flat_map(|progress| progress.notes(to, self.last_end));
            notes.into_iter().try_for_each(|note| sink.put_item(note))?;
            length = match self.in_this_window.len() {
                jobs if jobs > JOBS_A_WINDOW => (length / 2).max(SHORTEST_WINDOW),
                jobs if jobs < JOBS_A_WINDOW / 4 => (length * 2).min(longest),
                _ => length,
            };
            self.in_last_window = mem::take(&mut self.in_this_window);
            from = to;
        }
        // Their end may have reached slurmdbd long after it happened.
        self.ask_for_unfinished(sink)
    }

    fn ask_for_unfinished(&mut self, sink: &mut Sink) -> Result<()> {
        sink.begin("sacct".into());
        let overdue: Vec<JobSelector> = self.unfinished.iter().copied().collect();
        sacct::id_options(&overdue).into_iter().try_for_each(|ids| self.ask(&[ids], sink))
    }

    fn window(&mut self, from: i64, to: i64, sink: &mut Sink) -> Result<()> {
        sink.begin(format!("sacct from {}Z", sacct::in_utc(from)));
        let [start, end] = sacct::span_options(from, to);
        self.ask(&[start.clone(), end.clone()], sink)?;
        self.ask(&[start, end, sacct::NEVER_ELIGIBLE.into()], sink)
    }

    fn ask(&mut self, which: &[String], sink: &mut Sink) -> Result<()> {
        let selection: Vec<String> = self.selection.iter().chain(which).cloned().collect();
        let now = Timestamp::now();
        let is_news = |item: &Item| {
            let Item::Record(Record::Job(job)) = item else { return true };
            if let Some(lead) = job.id.raw {
                self.unfinished.remove(&JobSelector { lead, member: None });
            }
            self.last_end = self.last_end.max(job.outcome.end.filter(|end| *end <= now).map(|end| end.0));
            let hash = self.hasher.hash_one(minicbor::to_vec(job).unwrap_or_default());
            self.in_this_window.insert(hash) && !self.in_last_window.contains(&hash)
        };
        sink.filtered(is_news, |sink| sacct::read(selection, &self.columns, self.timeout, sink))
    }
}
