//! Brings a cluster's unfinished runs into line with one look at its queue. Only what differs is written.

use std::{mem, time::Duration};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use sledger_model::{
    merge::queue::{self, Gist},
    query::Person,
    queue::{QueueSize, Sighting, Standing},
    run::{Run, RunDetail},
    waits::places::Lineup,
};
use sledger_record::{HeldBy, JobId, JobRecord, Part, Record, State, Timestamp};
use sledger_site::names::Names;

use super::Batch;
use crate::{
    Store,
    associations::Associations,
    blob::Damaged,
    rows::{self, JobKey, RunRow},
};

/// Records in one transaction, which bounds memory and how long other writers wait.
const RECORDS_AT_ONCE: usize = 2000;

const FOLD_PATIENCE: Duration = Duration::from_secs(5);

/// Whose jobs a look is about. `None` stands for everyone.
#[derive(Default)]
pub struct Scope {
    /// Those that squeue shows. Only of them can it be said that Slurm has forgotten one.
    pub shown: Option<Person>,
    /// Those that are added if the store does not have them.
    pub wanted: Option<Person>,
}

/// A job's own id, or its place in an array where that is all that is known.
type Name = (u32, Option<u32>);

fn names_of(id: &JobId) -> impl Iterator<Item = Name> + use<> {
    [id.raw.map(|raw| (raw, None)), id.member().map(|member| (id.lead(), Some(member)))].into_iter().flatten()
}

/// A run that the store has as pending or running.
struct Held {
    id: i64,
    submit: Option<Timestamp>,
    gist: Option<Gist>,
    held_by: Option<Box<HeldBy>>,
    is_seen: bool,
}

pub struct QueueSync<'a> {
    store: &'a Store,
    cluster: &'a str,
    scope: Scope,
    began_ms: i64,
    size: QueueSize,
    /// squeue showed a job whose id could not be read, and that may be any of those held.
    has_unnamed_job: bool,
    held: FxHashMap<Name, Vec<Held>>,
    /// squeue shows a requeued task among its array's other pending ones.
    pending_arrays: FxHashSet<u32>,
    news: Vec<Record>,
    lineup: Lineup,
    names: Names,
}

impl Store {
    /// Call this before squeue is asked.
    pub fn look<'a>(&'a self, cluster: &'a str, scope: Scope) -> Result<QueueSync<'a>> {
        let (began_ms, snapshot) = (Timestamp::now_ms(), self.connection.unchecked_transaction()?);
        let (mut held, mut associations) = (FxHashMap::<_, Vec<_>>::default(), Associations::default());
        let mut size = QueueSize::default();
        for id in rows::numbers(&snapshot, "SELECT run FROM unfinished", [])? {
            let mut read = || {
                let Some(row) = RunRow::read(&snapshot, id)? else { return Ok(Vec::new()) };
                anyhow::Ok(row.evidence(associations.get(&snapshot, row.association)?)?.jobs)
            };
            let records = unless_damaged(read())?;
            let is_ours = |record: &JobRecord| record.association.cluster.as_deref() == Some(cluster);
            if let Some(JobRecord { id: job, submit, association, .. }) =
                records.iter().find(|it| is_ours(it))
            {
                size.rows += 1;
                size.has_others |= scope.wanted.as_ref().is_some_and(|person| !person.owns(association));
                if let Some(Part::Range { tasks, .. }) = &job.part {
                    size.ranges += 1;
                    size.tasks_in_ranges += tasks.count().unwrap_or(u32::MAX.into());
                }
                let sighting = records.iter().find(|record| queue::is_of_queue(record));
                let (gist, held_by) =
                    (sighting.map(Gist::of), sighting.and_then(|it| it.request.held_by.clone()));
                let name = job.raw.map_or((job.lead(), job.member()), |raw| (raw, None));
                held.entry(name).or_default().push(Held {
                    id,
                    submit: *submit,
                    gist,
                    held_by,
                    is_seen: false,
                });
            }
        }
        let (has_unnamed_job, pending_arrays, news, lineup, names) = Default::default();
        Ok(QueueSync {
            store: self,
            cluster,
            scope,
            began_ms,
            size,
            has_unnamed_job,
            held,
            pending_arrays,
            news,
            lineup,
            names,
        })
    }

    fn runs_of(&self, job: &JobId) -> Result<Vec<Run>> {
        let (key, mut associations) = (JobKey::from(job), Associations::default());
        let ids = rows::ids_by_job(&self.connection, (key.lead, key.member), i64::MIN)?;
        let read = |id| unless_damaged(rows::row(&self.connection, id, &mut associations)).transpose();
        ids.into_iter().filter_map(read).map(|row| Ok(row?.run)).collect()
    }
}

/// Damage is for `doctor` to find, and must not end the watch over all other runs.
fn unless_damaged<T: Default>(read: Result<T>) -> Result<T> {
    read.or_else(|error| if error.is::<Damaged>() { Ok(T::default()) } else { Err(error) })
}

impl QueueSync<'_> {
    fn began(&self) -> Timestamp {
        Timestamp(self.began_ms / 1000)
    }

    pub fn size(&self) -> QueueSize {
        self.size
    }

    /// squeue showed this job in a row that cannot be read. Slurm has not forgotten it, so its run stays as it is.
    pub fn keep(&mut self, id: Option<JobId>) {
        let Some(id) = id else {
            self.has_unnamed_job = true;
            return;
        };
        self.pending_arrays.insert(id.lead());
        for name in names_of(&id) {
            self.held.get_mut(&name).into_iter().flatten().for_each(|held| held.is_seen = true);
        }
    }

    pub fn see(
        &mut self,
        Sighting { mut record, standing, is_resized, expected_start }: Sighting,
    ) -> Result<()> {
        if is_resized {
            let mut runs = self.store.runs_of(&record.id)?;
            runs.retain(|run| run.association.cluster.as_deref() == Some(self.cluster));
            queue::open_after_resizes(&mut record, &runs);
        }
        queue::date(&mut record, self.began()..=Timestamp::now());
        if let Some(Part::Range { array, .. }) = record.id.part {
            self.pending_arrays.insert(array);
        }

        if record.outcome.state == Some(State::Pending) {
            self.lineup.add(&record, expected_start, Timestamp::now());
        }
        if let Some(earlier) = self.why_it_waited(&record) {
            queue::keep_why_it_waited(&mut record, earlier);
        }

        let (mut is_held, mut is_known) = (false, false);
        for name in names_of(&record.id) {
            let same_run = |held: &&mut Held| held.submit.is_none() || held.submit == record.submit;
            for held in self.held.get_mut(&name).into_iter().flatten().filter(same_run) {
                (held.is_seen, is_held) = (true, true);
                is_known |= held.gist.as_ref().is_some_and(|gist| gist.is_like(&Gist::of(&record)));
            }
        }
        let is_wanted = self.scope.wanted.as_ref().is_none_or(|person| person.owns(&record.association));
        let is_news = match standing {
            Standing::GoesOn => !is_known && (is_held || is_wanted),
            Standing::Over => is_held,
            Standing::InBetween => false,
        };
        if is_news {
            let mut record = record.into();
            self.names.complete(&mut record);
            self.news.push(record);
        }
        if self.news.len() >= RECORDS_AT_ONCE { self.write_news() } else { Ok(()) }
    }

    /// A task that is seen for the first time has waited among its array's pending tasks.
    fn why_it_waited(&self, record: &JobRecord) -> Option<&HeldBy> {
        let array = matches!(record.id.part, Some(Part::Task { .. })).then(|| (record.id.lead(), None));
        let mut runs = names_of(&record.id).chain(array).filter_map(|name| self.held.get(&name)).flatten();
        runs.find(|held| held.submit == record.submit)?.held_by.as_deref()
    }

    fn write_news(&mut self) -> Result<()> {
        let mut batch = self.store.batch()?;
        batch.add_all(mem::take(&mut self.news))?;
        batch.commit()?;
        self.store.let_waiting_writers_in();
        Ok(())
    }

    /// Call this only if all that squeue printed has been seen. Positions need everyone's jobs.
    pub fn finish(mut self, has_everyones: bool) -> Result<()> {
        let all = self.held.values().flatten().filter(|_| !self.has_unnamed_job);
        let missed = Vec::from_iter(all.filter(|held| !held.is_seen).map(|held| held.id));
        if !missed.is_empty() {
            self.write_news()?;
            // Their ends may have come meanwhile.
            self.store.fold_inbox(FOLD_PATIENCE)?;
        }
        let last_look = self.store.last_look(self.cluster)?.seen;
        for ids in missed.chunks(RECORDS_AT_ONCE) {
            let mut batch = self.store.batch()?;
            ids.iter().try_for_each(|id| self.close(&mut batch, *id, last_look))?;
            batch.commit()?;
        }
        let mut batch = self.store.batch()?;
        batch.add_all(mem::take(&mut self.news))?;
        batch.note_places(self.cluster, &mem::take(&mut self.lineup).finish(has_everyones))?;
        batch.note_look(self.cluster, self.began_ms, Some(self.began()))?;
        batch.commit()?;
        self.store.tidy_tail();
        Ok(())
    }

    fn close(&self, batch: &mut Batch, id: i64, last_look: Option<Timestamp>) -> Result<()> {
        let detail = unless_damaged(rows::detail(&batch.transaction, id, &mut batch.associations))?;
        let Some(detail @ RunDetail { run, job_records, node_records }) = &detail else { return Ok(()) };
        let is_newer = |record: &JobRecord| record.seen.max(record.submit) >= Some(self.began());
        let is_shown = self.scope.shown.as_ref().is_none_or(|person| person.owns(&run.association));
        if !run.goes_on() || !is_shown || job_records.iter().any(is_newer) {
            return Ok(());
        }
        let is_pending = run.state() == Some(State::Pending);
        if is_pending && job_records.iter().all(queue::is_of_queue) && node_records.is_empty() {
            // It has used nothing, and only the queue ever spoke of it.
            batch.delete_run(id)
        } else if is_pending && self.pending_arrays.contains(&run.id.lead()) {
            Ok(())
        } else {
            batch.add_all([queue::forgotten(detail.clone(), last_look, Timestamp::now()).into()])
        }
    }
}
