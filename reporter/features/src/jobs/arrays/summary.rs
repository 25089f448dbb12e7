//! One array's row, gathered from its tasks' runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;
use sledger_model::{
    condition::{Comparison, Condition},
    distribution::Distribution,
    fields::{self, inner},
    inquiry::Inquiry,
    query::{Filter, JobSelector},
    run::Run,
    table::{Column, Value},
    totals::Totals,
};
use sledger_record::{Association, Bytes, Part, Seconds, State, TaskRange, Text, Timestamp};

/// The least value, the median, the 90th percentile and the greatest.
type Spread = Option<[f64; 4]>;

/// The places of the states in [`Array::BY_STATE`]. All others come after them.
const STATES: [State; 7] = [
    State::Pending,
    State::Running,
    State::Completed,
    State::Failed,
    State::Timeout,
    State::OutOfMemory,
    State::Cancelled,
];

#[derive(Clone, Debug, Default)]
pub struct Array {
    association: Arc<Association>,
    pub(super) id: u32,
    name: Option<Text>,
    rule: Option<Text>,
    pub first_seen: Option<Timestamp>,
    submit: Option<Timestamp>,
    /// A requeue gives a task a later one.
    last_submit: Option<Timestamp>,
    pub first_start: Option<Timestamp>,
    last_end: Option<Timestamp>,
    /// Unknown where Slurm cut a list of tasks short.
    pub(super) tasks: Option<u64>,
    by_state: [Option<u64>; STATES.len() + 1],
    /// Of every run, and unknown if that of any is.
    cpu_seconds: Option<u64>,
    pub totals: Totals,
    /// Whether a task waits or runs.
    pub goes_on: bool,
    /// The tasks whose last run failed, in order.
    pub failed_tasks: Vec<u32>,
    elapsed: Spread,
    peak_memory: Spread,
    /// The most that any task requested.
    time_limit: Option<Seconds>,
    nodes: Option<u32>,
    cpus: Option<u32>,
    gpus: Option<u32>,
    memory: Option<Bytes>,
}

#[rustfmt::skip]
impl Array {
    pub const BY_STATE: [Column<Self>; STATES.len() + 1] = [
        Column::new("pending", "PD", |array| array.by_state[0].into()),
        Column::new("running", "R", |array| array.by_state[1].into()),
        Column::new("completed", "CD", |array| array.by_state[2].into()),
        Column::new("failed", "F", |array| array.by_state[3].into()),
        Column::new("timeout", "TO", |array| array.by_state[4].into()),
        Column::new("out_of_memory", "OOM", |array| array.by_state[5].into()),
        Column::new("cancelled", "CA", |array| array.by_state[6].into()),
        Column::new("other", "OTHER", |array| array.by_state[7].into()),
    ];

    pub const RULE_OR_NAME: Column<Self> =
        Column::new("name", "NAME", |array| array.rule.as_ref().or(array.name.as_ref()).into());

    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        let mut columns = vec![
            column("cluster", "CLUSTER", |array| array.association.cluster.as_ref().into()),
            column("job_id", "ARRAY", |array| array.id.to_string().into()),
            column("name", "NAME", |array| array.name.as_ref().into()),
            column("user", "USER", |array| fields::user_label(&array.association).into()),
            column("account", "ACCOUNT", |array| array.association.account.as_ref().into()),
            column("tasks", "TASKS", |array| array.tasks.into()),
        ];
        columns.extend(Self::BY_STATE);
        columns.extend([
            column("submit", "SUBMIT", |array| array.submit.into()),
            column("first_start", "FIRST START", |array| array.first_start.into()),
            column("last_end", "LAST END", |array| array.last_end.into()),
            column("cpu_hours", "CPU HOURS", |array| array.cpu_seconds.map(|held| held as f64 / 3600.0).into()),
            column("elapsed_min_s", "MIN TIME", |array| seconds(array.elapsed, 0)),
            column("elapsed_median_s", "MEDIAN TIME", |array| seconds(array.elapsed, 1)),
            column("elapsed_p90_s", "90% TIME", |array| seconds(array.elapsed, 2)),
            column("elapsed_max_s", "MAX TIME", |array| seconds(array.elapsed, 3)),
            column("peak_mem_min_bytes", "MIN MEM", |array| bytes(array.peak_memory, 0)),
            column("peak_mem_median_bytes", "MEDIAN MEM", |array| bytes(array.peak_memory, 1)),
            column("peak_mem_p90_bytes", "90% MEM", |array| bytes(array.peak_memory, 2)),
            column("peak_mem_max_bytes", "MAX MEM", |array| bytes(array.peak_memory, 3)),
            column("time_limit_s", "LIMIT", |array| array.time_limit.into()),
            column("req_nodes", "REQ NODES", |array| array.nodes.into()),
            column("req_cpus", "REQ CPUS", |array| array.cpus.into()),
            column("req_gpus", "REQ GPUS", |array| array.gpus.into()),
            column("req_mem_bytes", "REQ MEM", |array| array.memory.into()),
            column("cpu_efficiency", "CPU%", |array| Value::fraction(array.totals.cpu_efficiency())),
            column("mem_efficiency", "MEM%", |array| Value::fraction(array.totals.memory_efficiency())),
            column("gpu_utilization", "GPU%", |array| Value::fraction(array.totals.gpu_utilization())),
        ]);
        columns
    }
}

impl Array {
    /// Whether the tasks in this state have a count of their own, and are not among the others.
    pub fn counts_apart(state: State) -> bool {
        STATES.contains(&state)
    }

    /// `3,17,40-42`, as `sbatch --array` takes it.
    pub fn failed_list(&self) -> String {
        super::task_list(&self.failed_tasks)
    }

    /// Those of `failed_tasks` that a run stands for: its own, or those of a range that never started.
    pub fn failed_tasks_of(&self, run: &Run) -> Vec<u32> {
        let mut tasks = match &run.id.part {
            Some(Part::Range { tasks, .. }) => tasks.indices().collect(),
            _ => Vec::from_iter(run.id.member()),
        };
        tasks.retain(|task| self.failed_tasks.binary_search(task).is_ok());
        tasks
    }

    /// Selects its runs, and not those of others that have had its id.
    pub fn filter(&self) -> Filter {
        let Association { cluster, user, uid, .. } = &*self.association;
        let filter = Filter {
            jobs: [JobSelector { lead: self.id, member: None }].into(),
            clusters: cluster.iter().cloned().collect(),
            users: user.iter().cloned().chain(uid.map(|uid| uid.to_string().as_str().into())).collect(),
            ..Filter::default()
        };
        let Some((first, last)) = self.first_seen.zip(self.last_submit) else { return filter };
        filter
            .and(Condition::compare(inner::FIRST_SEEN, Comparison::AtLeast, first.0 as f64))
            .and(Condition::compare(inner::FIRST_SEEN, Comparison::AtMost, last.0 as f64))
    }

    /// Sources differ in whether they know the owner's name or uid.
    pub fn may_own(&self, run: &Run) -> bool {
        fn agree<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
            a.is_none() || b.is_none() || a == b
        }
        let (own, other) = (&self.association, &run.association);
        own.cluster == other.cluster && agree(&own.user, &other.user) && agree(&own.uid, &other.uid)
    }

    /// Of the first `limit`. The filter selects this array's runs.
    pub fn last_runs_of_failed_tasks(
        &self,
        inquiry: Inquiry,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<Run>> {
        self.last_failed_runs(inquiry, filter, self.failed_tasks.iter().take(limit).copied())
    }

    pub(super) fn last_failed_runs(
        &self,
        inquiry: Inquiry,
        filter: &Filter,
        tasks: impl Iterator<Item = u32>,
    ) -> Result<Vec<Run>> {
        let selector = |task| JobSelector { lead: self.id, member: Some(task) };
        let (jobs, mut last) = (BTreeSet::from_iter(tasks.map(selector)), BTreeMap::new());
        if !jobs.is_empty() {
            let runs = inquiry.runs(&Filter { jobs, ..filter.clone() }.into())?;
            last.extend(runs.into_iter().map(|run| (run.id.member(), run)));
        }
        Ok(last.into_values().filter(|run| run.state().is_some_and(State::is_failure)).collect())
    }
}

fn seconds(spread: Spread, place: usize) -> Value<'static> {
    spread.map_or(Value::Unknown, |spread| Value::Seconds(spread[place]))
}

fn bytes(spread: Spread, place: usize) -> Value<'static> {
    spread.map_or(Value::Unknown, |spread| Value::Bytes(spread[place].round() as u64))
}

/// One run of a task.
struct Task {
    index: Option<u32>,
    /// Tells tasks apart whose index a table cut off.
    raw: Option<u32>,
    state: Option<State>,
    elapsed: Option<u32>,
    peak_memory: Option<Bytes>,
}

pub struct Gathering {
    pub(super) array: Array,
    runs: Vec<Task>,
    ranges: Vec<(TaskRange, Option<State>)>,
}

impl Gathering {
    pub fn of(first: &Run) -> Self {
        let (association, id, first_seen) = (first.association.clone(), first.id.lead(), first.first_seen());
        let array = Array { association, id, first_seen, cpu_seconds: Some(0), ..Array::default() };
        Self { array, runs: Vec::new(), ranges: Vec::new() }
    }

    pub fn so_far(&self) -> &Array {
        &self.array
    }

    pub fn with(first: &Run) -> Self {
        let mut gathering = Self::of(first);
        gathering.add(first);
        gathering
    }

    /// Takes the runs in the order of their submit times.
    pub fn add(&mut self, run: &Run) {
        let (array, request) = (&mut self.array, &run.request.resources);
        if array.name.is_none() {
            (array.name, array.rule) = (run.request.name.clone(), run.rule().map(Text::from));
        }
        array.totals.add(run);
        array.submit = array.submit.or(run.submit);
        array.last_submit = array.last_submit.max(run.first_seen());
        array.first_start = array.first_start.into_iter().chain(run.outcome.start).min();
        array.last_end = array.last_end.max(run.outcome.end);
        array.time_limit = array.time_limit.max(run.time_limit());
        (array.nodes, array.cpus) = (array.nodes.max(request.nodes), array.cpus.max(request.cpus));
        (array.gpus, array.memory) = (array.gpus.max(request.gpu_count()), array.memory.max(request.memory));
        if let Some(Part::Range { tasks, .. }) = &run.id.part {
            return self.ranges.push((tasks.clone(), run.state()));
        }
        let has_started = !run.never_started() && run.state() != Some(State::Pending);
        if has_started {
            let held =
                run.cpus().zip(run.elapsed()).map(|(cpus, elapsed)| elapsed.0.saturating_mul(cpus.into()));
            array.cpu_seconds = array.cpu_seconds.zip(held).map(|(sum, held)| sum.saturating_add(held));
        }
        let is_over = has_started && run.state().is_none_or(State::is_finished);
        self.runs.push(Task {
            index: run.id.member(),
            raw: run.id.raw.filter(|_| run.id.member().is_none()),
            state: run.state(),
            elapsed: run.elapsed().filter(|_| is_over).and_then(|elapsed| elapsed.0.try_into().ok()),
            peak_memory: run.usage.peak_memory.filter(|_| run.usage_is_whole()),
        });
    }

    pub fn finish(self) -> Array {
        let Self { array, runs: mut tasks, ranges } = self;
        // Of each task, the last run stays.
        tasks.reverse();
        tasks.sort_by_key(|task| (task.index, task.raw));
        tasks.dedup_by(|a, b| a.index.or(a.raw).is_some() && (a.index, a.raw) == (b.index, b.raw));

        // A range may have been recorded before some of its tasks started.
        let left_in = |range: &TaskRange| {
            let started = tasks.iter().filter(|task| task.index.is_some_and(|index| range.contains(index)));
            Some(range.count()?.saturating_sub(started.count() as u64))
        };
        let counts = tasks.iter().map(|task| (task.state, Some(1)));
        let (mut by_state, mut has_states, mut goes_on) = ([Some(0); STATES.len() + 1], false, false);
        for (state, count) in counts.chain(ranges.iter().map(|(range, state)| (*state, left_in(range)))) {
            let place = STATES.iter().position(|listed| Some(*listed) == state).unwrap_or(STATES.len());
            by_state[place] = by_state[place].zip(count).map(|(sum, count)| sum + count);
            has_states |= state.is_some();
            goes_on |= count != Some(0) && state.is_some_and(|state| !state.is_finished());
        }
        let spread = |figure: fn(&Task) -> Option<u64>| {
            let all = Distribution::of(&mut Vec::from_iter(tasks.iter().filter_map(figure)))?;
            Some([all.min, all.median, all.ninth_decile, all.max])
        };
        let has_failed = |state: &Option<State>| state.is_some_and(State::is_failure);
        let is_unstarted =
            |index: &u32| tasks.binary_search_by_key(&Some(*index), |task| task.index).is_err();
        let unstarted =
            ranges.iter().filter(|(_, state)| has_failed(state)).flat_map(|(range, _)| range.indices());
        let started = tasks.iter().filter(|task| has_failed(&task.state)).filter_map(|task| task.index);
        Array {
            failed_tasks: BTreeSet::from_iter(started.chain(unstarted.filter(is_unstarted)))
                .into_iter()
                .collect(),
            goes_on,
            tasks: by_state.into_iter().sum(),
            by_state: by_state.map(|count| count.filter(|_| has_states)),
            elapsed: spread(|task| task.elapsed.map(u64::from)),
            peak_memory: spread(|task| Some(task.peak_memory?.0)),
            ..array
        }
    }
}
