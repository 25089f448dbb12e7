//! When Slurm is asked for its present state: by the server on a timer, and by any `sledger` that may write the
//! site's store. The store notes each look, so they take turns.

use std::{
    path::{self, Path},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use sledger_import::{accounts, gap, machine, queue, renames};
use sledger_record::Timestamp;
use sledger_server::Occasion;
use sledger_site::{
    diagnostics::warn,
    names,
    settings::{self, Settings},
};
use sledger_store::{Batch, Store};

const DEFAULT_INTERVAL_S: u32 = 30;

/// The pause after a look is at least this many times as long, so that a busy controller is asked less.
const REST: i64 = 20;
/// From the beginning of one look to the end of the next. Running jobs are counted on for five minutes.
const LONGEST_CYCLE_MS: i64 = 260_000;

/// A question gets a look of its own if the last one was this quick, and is this old.
const QUICK_MS: i64 = 200;
const FRESH_MS: i64 = 2000;

/// A look that takes longer holds up a question noticeably.
const SLOW_MS: i64 = 1000;

/// A command must not wait long for a controller that is down. Nobody waits for the server's timer.
const PATIENCE: Duration = Duration::from_secs(10);
const TIMERS_PATIENCE: Duration = Duration::from_secs(120);

/// When this process's last look failed, and how long that took. The cause may be its own, such as its
/// PATH or its rights, so it postpones no other's.
static OWN_FAILURE: Mutex<Option<(i64, i64)>> = Mutex::new(None);

/// Nodes are looked at half as often as the queue, but well within the gap that makes their history unknown.
const LONGEST_PAUSE_FOR_NODES_S: i64 = 240;

pub struct Watch {
    cluster: String,
    interval_ms: i64,
    is_the_servers: bool,
}

pub fn is_the_sites(store: &Path, settings: &Settings) -> bool {
    let site = settings.site_store().and_then(|dir| dir.canonicalize().or_else(|_| path::absolute(dir)).ok());
    site.as_deref() == Some(store)
}

impl Watch {
    /// `None` unless this host's Slurm is to be watched for this store.
    pub fn of(store: &Store, settings: &Settings) -> Option<Self> {
        let interval_ms = i64::from(settings.queue_interval.unwrap_or(DEFAULT_INTERVAL_S)) * 1000;
        let is_watched = interval_ms > 0 && store.is_writable() && is_the_sites(store.dir()?, settings);
        let cluster = is_watched.then(|| settings::slurm_setting("ClusterName"))??;
        Some(Self { cluster, interval_ms, is_the_servers: false })
    }

    pub fn by_the_server(self) -> Self {
        Self { is_the_servers: true, ..self }
    }

    pub fn catch_up(&self, store: &Store, occasion: Occasion) -> Result<()> {
        let of_queue = self.look_at_queue(store, occasion);
        if occasion != Occasion::Timer {
            return of_queue;
        }
        let of_gap = gap::watch(store, &self.cluster, self.interval_ms / 100);
        let of_nodes = machine::watch(store, (self.interval_ms / 500).min(LONGEST_PAUSE_FOR_NODES_S));
        of_queue
            .and(of_gap)
            .and(accounts::watch(store))
            .and(renames::watch(store))
            .and(of_nodes.context("the history of the nodes is not up to date"))
    }

    fn look_at_queue(&self, store: &Store, occasion: Occasion) -> Result<()> {
        let is_awaited = !self.is_the_servers || occasion == Occasion::Question;
        let own_failure = || OWN_FAILURE.lock().unwrap_or_else(PoisonError::into_inner);
        let last = store.last_look(&self.cluster)?;
        // Each command would otherwise wait for the same silent controller.
        let others_failure = last.waited_in_vain.filter(|_| is_awaited);
        let mut earlier =
            [Some((last.ended_ms, last.took_ms)), *own_failure(), others_failure].into_iter().flatten();
        if earlier.any(|(ended_ms, took_ms)| self.rests_after(ended_ms, took_ms, occasion)) {
            return Ok(());
        }
        let began_ms = Timestamp::now_ms();
        let looked =
            queue::look(store, &self.cluster, None, if is_awaited { PATIENCE } else { TIMERS_PATIENCE });
        let (ended_ms, has_failed) = (Timestamp::now_ms(), looked.is_err());
        *own_failure() = has_failed.then_some((ended_ms, ended_ms - began_ms));
        if has_failed && ended_ms - began_ms > SLOW_MS {
            let note = |batch: Batch| batch.note_look(&self.cluster, began_ms, None).and(batch.commit());
            // The error that is given says more than this one could.
            let _ = store.batch().and_then(note);
        }
        looked.context("pending and running jobs are not up to date")
    }

    fn rests_after(&self, ended_ms: i64, took_ms: i64, occasion: Occasion) -> bool {
        let pause = match occasion {
            Occasion::Timer => self.interval_ms,
            Occasion::Question if took_ms <= QUICK_MS => FRESH_MS.min(self.interval_ms),
            Occasion::Question => return true,
        };
        let two_looks = took_ms.saturating_mul(2);
        let rest = took_ms.saturating_mul(REST).min(LONGEST_CYCLE_MS.saturating_sub(two_looks));
        // A server, if there is one, finishes a slow look before any command would begin one.
        let head_start = if !self.is_the_servers && took_ms > SLOW_MS { two_looks } else { 0 };
        // A clock that was set back ends the pause.
        (0..pause.max(rest).saturating_add(head_start))
            .contains(&Timestamp::now_ms().saturating_sub(ended_ms))
    }
}

/// For a command that has opened the store itself.
pub fn try_to_catch_up(store: &Store) -> Result<()> {
    let Some(watch) = Settings::load().ok().and_then(|settings| Watch::of(store, &settings)) else {
        return Ok(());
    };
    [Occasion::Question, Occasion::Timer].into_iter().try_for_each(|occasion| watch.catch_up(store, occasion))
}

pub fn catch_up(store: &Store) {
    try_to_catch_up(store).unwrap_or_else(|error| warn(format_args!("{error:#}")));
}

pub fn catch_up_on_unfinished(store: &Store) {
    if store.has_unfinished_runs().is_ok_and(|has| has) {
        catch_up(store);
    }
}

/// After an import from sacct, which goes on showing as running what the controller has forgotten.
pub fn check_imported(store: &Store, named_cluster: Option<&str>, all_users: bool) {
    let check = || {
        if store.has_unfinished_runs()?
            && Settings::load()?.queue_interval != Some(0)
            && let Some(cluster) = settings::slurm_setting("ClusterName")
            && named_cluster.is_none_or(|named| named == cluster)
        {
            queue::look(store, &cluster, (!all_users).then(names::me), PATIENCE)?;
        }
        anyhow::Ok(())
    };
    check().unwrap_or_else(|error| {
        warn(format_args!("running jobs were not checked against the queue: {error:#}"))
    });
}

/// This user's jobs in the queue, kept nowhere.
pub fn own_jobs() -> Result<Store> {
    let cluster = settings::slurm_setting("ClusterName")
        .context("this host has no Slurm to ask: name a source with --server or --store")?;
    let store = Store::temporary()?;
    queue::look(&store, &cluster, Some(names::me()), PATIENCE).map(|()| store)
}

/// For a personal store, unless the last poll is younger than the pause. One that failed counts too.
pub fn poll_own_jobs(store: &Store, pause_ms: i64) -> Result<()> {
    let is_allowed = Settings::load()?.queue_interval != Some(0);
    let Some(cluster) = settings::slurm_setting("ClusterName").filter(|_| is_allowed) else { return Ok(()) };
    let (last, began_ms) = (store.last_look(&cluster)?, Timestamp::now_ms());
    let rests = |(ended_ms, took_ms): (i64, i64)| {
        (0..pause_ms.max(took_ms.saturating_mul(REST))).contains(&began_ms.saturating_sub(ended_ms))
    };
    if last.waited_in_vain.is_some_and(rests) {
        bail!("squeue did not answer a moment ago");
    }
    if rests((last.ended_ms, last.took_ms)) {
        return Ok(());
    }
    queue::look(store, &cluster, Some(names::me()), PATIENCE).inspect_err(|_| {
        // The error that is given says more than this one could.
        let _ = store.batch().and_then(|batch| batch.note_look(&cluster, began_ms, None).and(batch.commit()));
    })
}
