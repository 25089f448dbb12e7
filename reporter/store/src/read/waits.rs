//! The gate for likely waits. They rest on everyone's recent runs, and only the range is handed out.

use std::cmp::Reverse;

use anyhow::Result;
use sledger_columns::{Chunk, ColumnId};
use sledger_model::{
    answer::Caveats,
    fields::inner,
    inquiry::Inquiry,
    query::{Filter, Viewer},
    waits::{History, Job, Shape, WaitQuery, WaitRange},
};
use sledger_record::{Bytes, Seconds, State, Text, Timestamp};

use super::{Snapshot, View, snapshot::Part};

/// Chunks are read from the newest on, until they have given so many of the partition's runs, or are so many.
const ENOUGH_RUNS: usize = 30_000;
const MOST_CHUNKS: usize = 300;

/// Then so many more at most, for the older runs that were still waiting or running.
const MOST_OLDER_CHUNKS: usize = 100;

/// Of the list that a job names.
const MOST_PARTITIONS: usize = 4;

impl View {
    pub(super) fn known_wait(&self, query: &WaitQuery, caveats: &Caveats) -> Result<Option<WaitRange>> {
        let now = Timestamp::now();
        let (shape, arrival) = match query {
            WaitQuery::New(shape) => (Shape { user: self.user_asked_for(shape), ..shape.clone() }, now),
            WaitQuery::Pending { cluster, id, submit } => {
                let filter =
                    Filter { jobs: [id.into()].into(), states: vec![State::Pending], ..Filter::default() };
                let runs = Inquiry::new(self, caveats).aside(|inquiry| inquiry.runs(&filter.into()))?;
                let mut named =
                    runs.iter().filter(|run| (&run.association.cluster, &run.submit) == (cluster, submit));
                // The tasks that are left in an array may have changed since.
                let Some(run) = named.find(|run| run.id.raw == id.raw) else { return Ok(None) };
                (Shape::of(run), Job::of(run).map_or(now, |job| job.arrival.min(now)))
            }
        };
        let partitions = match &shape.partition {
            Some(list) => Vec::from_iter(list.split(',').take(MOST_PARTITIONS).map(Some)),
            None => vec![None],
        };
        let mut ranges = Vec::new();
        for partition in partitions {
            let (clusters, partitions) =
                (Vec::from_iter(shape.cluster.clone()), Vec::from_iter(partition.map(Text::from)));
            let history = self.recent_history(&Filter { clusters, partitions, ..Filter::default() })?;
            ranges.extend(history.likely_rest(&shape, arrival, now));
        }
        Ok(ranges.into_iter().min_by_key(|range| range.high))
    }

    /// A range depends on what its user has in the queue, so nobody may ask in another's name.
    fn user_asked_for(&self, shape: &Shape) -> Option<Text> {
        match &self.viewer {
            Viewer::Admin => shape.user.clone(),
            Viewer::User { person, .. } => {
                person.name.clone().or_else(|| Some(person.uid.to_string().into()))
            }
        }
    }

    fn recent_history(&self, filter: &Filter) -> Result<History> {
        let snapshot = Snapshot::take_as(self, &Viewer::Admin, filter)?;
        let (first_seen, active_until) =
            (ColumnId::named(inner::FIRST_SEEN)?, ColumnId::named(inner::ACTIVE_UNTIL)?);
        let latest = |part: &Part, column| match part {
            Part::Stored(outline) => outline.extent(column).map_or(i64::MAX, |extent| *extent.range.end()),
            Part::Loose(_) => i64::MAX,
        };
        let mut parts = Vec::from_iter(&snapshot.parts);
        parts.sort_by_cached_key(|part| Reverse(latest(part, first_seen)));
        let (mut jobs, mut parts) = (Vec::new(), parts.into_iter().peekable());
        let read = |part, since: i64, jobs: &mut Vec<_>| {
            let (chunk, mut rows) = snapshot.open(part)?;
            if !rows.is_empty() {
                let ends = chunk.numbers(active_until)?;
                rows.retain(|row| ends[*row as usize] >= since);
            }
            add_jobs(&chunk, &rows, jobs)
        };
        while let Some(part) = parts.next_if(|part| matches!(part, Part::Loose(_))) {
            read(part, i64::MIN, &mut jobs)?;
        }
        let enough = jobs.len() + ENOUGH_RUNS;
        for _ in 0..MOST_CHUNKS {
            let Some(part) = parts.next_if(|_| jobs.len() < enough) else { break };
            read(part, i64::MIN, &mut jobs)?;
        }
        let whole_from = parts.peek().map(|part| latest(part, first_seen));
        let since = whole_from.unwrap_or(i64::MIN);
        for part in parts.filter(|part| latest(part, active_until) >= since).take(MOST_OLDER_CHUNKS) {
            read(part, since, &mut jobs)?;
        }
        jobs.sort_by_key(|(row, _)| *row);
        let mut history = History::whole_from(whole_from.map(Timestamp));
        jobs.into_iter().for_each(|(_, job)| history.add(job));
        Ok(history)
    }
}

/// What [`Job::of`] makes of these runs, each with its row's id.
fn add_jobs(chunk: &Chunk, rows: &[u32], jobs: &mut Vec<(Option<i64>, Job)>) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let cells = |name| chunk.cells(ColumnId::named(name)?);
    let times = [cells("submit")?, cells("eligible")?, cells("start")?, cells(inner::ACTIVE_UNTIL)?];
    let pair = |asked, given| anyhow::Ok([cells(asked)?, cells(given)?]);
    let sizes = [
        pair("req_cpus", "cpus")?,
        pair("req_nodes", "nodes")?,
        pair("req_gpus", "gpus")?,
        pair("req_mem_bytes", "mem_bytes")?,
    ];
    let (ids, users, qos) = (cells(inner::ROW)?, cells("user")?, cells("qos")?);
    let (tasks, limits) = (cells("tasks")?, cells("time_limit_s")?);
    for row in rows.iter().copied() {
        let [cpus, nodes, gpus, memory] = sizes.map(|[asked, given]| asked.number(row).or(given.number(row)));
        let [cpus, nodes, gpus] = [cpus, nodes, gpus].map(|count| count?.try_into().ok());
        let shape = Shape {
            qos: qos.text(row).map(Text::from),
            user: users.text(row).map(Text::from),
            cpus,
            nodes,
            gpus,
            memory: memory.map(|bytes| Bytes(bytes.unsigned_abs())),
            time_limit: limits.number(row).map(|limit| Seconds(limit.unsigned_abs())),
            ..Shape::default()
        };
        let times = times.map(|time| time.number(row).map(Timestamp));
        let job = Job::new(shape, tasks.number(row).map(i64::unsigned_abs), times);
        jobs.extend(job.map(|job| (ids.number(row), job)));
    }
    Ok(())
}
