//! The small imports that keep a personal store current. Nobody asked for them, so they are rare, short, and only of
//! the user's own jobs. They leave the place where `sledger import` goes on as it is, so that fills any hole of theirs.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use jiff::tz::TimeZone;
use nix::unistd::Uid;
use sledger_model::query::{Filter, JobSelector, Ledger, Query, Viewer};
use sledger_record::Timestamp;
use sledger_site::settings::{self, Settings};
use sledger_store::Store;

use super::{LONGEST_WINDOW, OVERLAP, Walk, lock_out_other_imports, progress_note, unfinished_jobs};
use crate::{
    Destination, Options, load,
    sink::{Said, Sink},
};

const PAUSE_S: i64 = 60;
/// Between two questions for jobs by id, which slurmdbd answers from an index.
const PAUSE_FOR_IDS_S: i64 = 3;
const TIMEOUT: Duration = Duration::from_secs(5);

// The store's notes, for each cluster: several may share a home folder.
const TRIED: &str = "refresh tried";
const TRIED_IDS: &str = "refresh by id tried";
const REACHED: &str = "refresh reached";
/// Empty after a success.
const FAILURE: &str = "refresh failed";

pub struct Refresh {
    dir: PathBuf,
    cluster: Option<String>,
    /// How far `sledger import` has come.
    imported: i64,
}

impl Refresh {
    /// `None` unless this user has filled the store from this host's sacct, and may write it.
    pub fn of(store: &Store) -> Result<Option<Self>> {
        let (cluster, mut imported) = (settings::slurm_setting("ClusterName"), None);
        for named in [None, cluster.as_deref()] {
            for all_users in [false, true] {
                imported = imported.max(store.note::<i64>(&progress_note(all_users, named))?);
            }
        }
        let Some((dir, imported)) = store.dir().filter(|_| store.is_writable()).zip(imported) else {
            return Ok(None);
        };
        let has_run_of = |cluster: Option<&str>| {
            let filter =
                Filter { clusters: cluster.into_iter().map(Into::into).collect(), ..Filter::default() };
            has_run(dir, filter)
        };
        let is_of_another = !has_run_of(cluster.as_deref())? && has_run_of(None)?;
        Ok((!is_of_another).then(|| Self { dir: dir.into(), cluster, imported }))
    }

    /// Imports what is new, if that is due. Until then, it fails as the last one did.
    pub fn catch_up(&self, store: &Store) -> Result<()> {
        if let Some(_lock) = lock_out_other_imports(&self.dir, false)?
            && store.begin_if_due(&self.note(TRIED), PAUSE_S)?
        {
            let now = Timestamp::now().0;
            let reached = store.note::<i64>(&self.note(REACHED))?.filter(|reached| *reached <= now);
            let from = reached.unwrap_or(i64::MIN).max(self.imported).min(now) - OVERLAP;
            let unfinished = unfinished_jobs(&Destination::at(&self.dir, false)?, None)?;
            let result = self.import(|walk, sink| {
                walk.unfinished = unfinished;
                walk.through(from, now, LONGEST_WINDOW, sink)
            });
            let batch = store.batch()?;
            if result.is_ok() {
                batch.set_note(&self.note(REACHED), now)?;
            }
            batch.set_note(
                &self.note(FAILURE),
                result.err().map_or(String::new(), |error| format!("{error:#}")),
            )?;
            batch.commit()?;
        }
        match self.failure(store)? {
            Some(failure) => bail!(failure),
            None => Ok(()),
        }
    }

    /// Asks for jobs that the store lacks, unless sacct is known to fail or was just asked. Says whether it did.
    pub fn fetch(&self, store: &Store, ids: &[JobSelector]) -> Result<bool> {
        if self.failure(store)?.is_none()
            && let Some(_lock) = lock_out_other_imports(&self.dir, false)?
            && store.begin_if_due(&self.note(TRIED_IDS), PAUSE_FOR_IDS_S)?
        {
            self.import(|walk, sink| {
                walk.unfinished.extend(ids);
                walk.ask_for_unfinished(sink)
            })?;
            return Ok(true);
        }
        Ok(false)
    }

    fn import(&self, read: impl FnOnce(&mut Walk, &mut Sink) -> Result<()> + Send) -> Result<()> {
        let options = Options {
            keeps_submit_lines: Settings::load()?.keeps_submit_lines(),
            allow_shifted: true,
            has_local_uids: true,
            ..Options::in_zone(TimeZone::UTC)
        };
        // Otherwise sacct gives root everyone's jobs, and anyone those that they ask for by id.
        let mut walk = Walk::new(vec![format!("--user={}", Uid::effective())], &options, TIMEOUT)?;
        let tally = load::load(&Destination::at(&self.dir, false)?, &options, |sink| {
            sink.set_said(Some(Said { at_ms: Timestamp::now_ms(), is_live: true }));
            read(&mut walk, sink)
        })?;
        ensure!(tally.shortfall().is_none(), "sacct printed rows that could not be read");
        Ok(())
    }

    fn failure(&self, store: &Store) -> Result<Option<String>> {
        Ok(store.note::<String>(&self.note(FAILURE))?.filter(|failure| !failure.is_empty()))
    }

    fn note(&self, name: &str) -> String {
        note(name, self.cluster.as_deref())
    }
}

/// For `sledger import`, which has just done what the last refresh could not.
pub(super) fn forget_failure(store: &Store) -> Result<()> {
    let note = note(FAILURE, settings::slurm_setting("ClusterName").as_deref());
    if store.note::<String>(&note)?.is_some_and(|failure| !failure.is_empty()) {
        let batch = store.batch()?;
        batch.set_note(&note, "").and_then(|()| batch.commit())?;
    }
    Ok(())
}

fn note(name: &str, cluster: Option<&str>) -> String {
    format!("{name} on {}", cluster.unwrap_or("this cluster"))
}

fn has_run(dir: &Path, filter: Filter) -> Result<bool> {
    let (query, mut has) = (Query { newest_first: true, limit: Some(1), ..filter.into() }, false);
    // The question that follows meets the same caveats.
    let _ = Store::open(dir)?.view(Viewer::Admin).scan(&query, &mut |_| {
        has = true;
        Ok(())
    })?;
    Ok(has)
}
