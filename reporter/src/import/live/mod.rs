//! Imports from a live cluster: walks through time in windows, from where the last import ended.

mod sacct;

use std::{
    collections::BTreeSet,
    fs::{File, TryLockError},
    hash::{BuildHasher, RandomState},
    mem,
    path::Path,
};

use anyhow::{Context, Result};
use nix::unistd::Uid;
use rustc_hash::FxHashSet;
use sledger_record::{Record, Timestamp, spool};

pub use self::sacct::{fetch, fetch_jobs};
use super::{
    Options, Tally, load,
    sink::{Item, Sink},
};
use crate::{
    model::{
        calendar,
        query::{Filter, JobSelector, Ledger, Viewer},
    },
    store::Store,
    system::{diagnostics::note, settings},
};

const HOUR: i64 = 3600;
/// 2008-01-01, before the first release of slurmdbd.
const DAWN: Timestamp = Timestamp(1_199_145_600);
/// Jobs reach slurmdbd late when it or the controller is busy, so each import looks back this far.
const OVERLAP: i64 = 2 * HOUR;
const LONGEST_WINDOW: i64 = 32 * 24 * HOUR;
const SHORTEST_WINDOW: i64 = HOUR / 4;
/// slurmdbd and sacct both hold a window's jobs in memory.
const JOBS_A_WINDOW: usize = 50_000;
/// What slurmdbd answers beyond `MaxQueryTimeRange`, and beyond the size of a message.
const TOO_WIDE: [&str; 2] = ["Too wide of a date range", "exceeds size limit"];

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
    pub fn import(&self, store: &Store, options: &Options) -> Result<Tally> {
        let dir = store.dir().context("a live import needs a store on disk")?;
        let _only_import = wait_for_other_imports(dir)?;

        let cluster = options.cluster.as_deref();
        let whose = if self.all_users { "all jobs" } else { "own jobs" };
        let note_name =
            format!("imported {whose} of {} as {}", cluster.unwrap_or("this cluster"), Uid::effective());
        let reached = store.note::<i64>(&note_name)?;
        let from = self
            .since
            .or(reached.map(|reached| Timestamp(reached - OVERLAP)))
            .map_or(DAWN, |from| from.max(DAWN));
        let now = Timestamp::now();
        let mut walk = Walk {
            selection: (self.all_users.then(|| "--allusers".to_owned()).into_iter())
                .chain(cluster.map(|name| format!("--clusters={name}")))
                .collect(),
            // An import that leaves a gap after the last one must not hide the gap from the next.
            note: reached.is_none_or(|reached| from.0 <= reached).then_some((note_name, reached)),
            unfinished: unfinished_jobs(dir, cluster)?,
            hasher: RandomState::new(),
            in_last_window: FxHashSet::default(),
            in_this_window: FxHashSet::default(),
        };
        let until = self.until.map_or(now, |until| until.min(now));
        load::load(store, options, move |sink| walk.through(from.0, until.0, sink))
    }
}

/// Two imports at once would do no harm, but slurmdbd would do the work twice.
fn wait_for_other_imports(dir: &Path) -> Result<File> {
    let path = dir.join("import.lock");
    let lock = || {
        let file = spool::private_file().write(true).create(true).truncate(false).open(&path)?;
        spool::give_to_owner_of(dir, &file)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            note("sledger: waiting for another import into this store");
            file.lock()?;
        }
        std::io::Result::Ok(file)
    };
    lock().with_context(|| format!("cannot lock {}", path.display()))
}

fn unfinished_jobs(dir: &Path, cluster: Option<&str>) -> Result<BTreeSet<JobSelector>> {
    let cluster = cluster.map(str::to_owned).or_else(|| settings::slurm_setting("ClusterName"));
    let clusters = cluster.into_iter().map(Into::into).collect();
    let going_on = Filter { clusters, since: Some(Timestamp(i64::MAX)), ..Filter::default() };
    let mut ids = BTreeSet::new();
    Store::open(dir)?.view(Viewer::Admin).scan(&going_on.into(), &mut |run| {
        ids.extend(run.id.raw.map(|lead| JobSelector { lead, member: None }));
        Ok(())
    })?;
    Ok(ids)
}

struct Walk {
    /// The options that say whose jobs, on which cluster.
    selection: Vec<String>,
    /// The note that says how far imports have come, and its value so far.
    note: Option<(String, Option<i64>)>,
    /// Jobs that the store has as pending or running, and sacct has not mentioned yet.
    unfinished: BTreeSet<JobSelector>,
    /// A job that spans windows comes in each. Hashes of its record tell the repeats.
    hasher: RandomState,
    in_last_window: FxHashSet<u64>,
    in_this_window: FxHashSet<u64>,
}

impl Walk {
    fn through(&mut self, mut from: i64, until: i64, sink: &mut Sink) -> Result<()> {
        let (mut length, mut longest) = (LONGEST_WINDOW / 32, LONGEST_WINDOW);
        while from <= until {
            // sacct's end is exclusive.
            let to = (from + length).min(until + 1);
            match self.window(from, to, sink) {
                Err(error) if length > SHORTEST_WINDOW && is_too_wide(&error) => {
                    (length, longest) = (length / 2, length / 2);
                    continue;
                }
                result => result?,
            }
            if let Some((name, reached)) = &self.note {
                sink.put_item(Item::Note(name.clone(), reached.unwrap_or(to).max(to)))?;
            }
            length = match self.in_this_window.len() {
                jobs if jobs > JOBS_A_WINDOW => (length / 2).max(SHORTEST_WINDOW),
                jobs if jobs < JOBS_A_WINDOW / 4 => (length * 2).min(longest),
                _ => length,
            };
            self.in_last_window = mem::take(&mut self.in_this_window);
            from = to;
        }
        // Their end may have reached slurmdbd long after it happened.
        sink.begin("sacct".into());
        let overdue: Vec<JobSelector> = self.unfinished.iter().copied().collect();
        sacct::id_options(&overdue).into_iter().try_for_each(|ids| self.ask(&[ids], sink))
    }

    fn window(&mut self, from: i64, to: i64, sink: &mut Sink) -> Result<()> {
        let utc = |time| calendar::instant(Timestamp(time)).strftime("%Y-%m-%dT%H:%M:%S").to_string();
        sink.begin(format!("sacct from {}Z", utc(from)));
        let (start, end) = (format!("--starttime={}", utc(from)), format!("--endtime={}", utc(to)));
        self.ask(&[start.clone(), end.clone()], sink)?;
        // Only a question by state finds the jobs that ended without ever being eligible.
        self.ask(&[start, end, "--state=CANCELLED,DEADLINE".into()], sink)
    }

    fn ask(&mut self, which: &[String], sink: &mut Sink) -> Result<()> {
        let selection: Vec<String> = self.selection.iter().chain(which).cloned().collect();
        let is_news = |item: &Item| {
            let Item::Record(Record::Job(job)) = item else { return true };
            if let Some(lead) = job.id.raw {
                self.unfinished.remove(&JobSelector { lead, member: None });
            }
            let hash = self.hasher.hash_one(minicbor::to_vec(job).unwrap_or_default());
            self.in_this_window.insert(hash) && !self.in_last_window.contains(&hash)
        };
        sink.filtered(is_news, |sink| sacct::read(selection, sink))
    }
}

fn is_too_wide(error: &anyhow::Error) -> bool {
    let message = format!("{error:#}");
    TOO_WIDE.iter().any(|answer| message.contains(answer))
}
