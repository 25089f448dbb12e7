//! A request as it was made, which is what advice changes.

use std::sync::Arc;

use sledger_model::{interactive, job_limits::PartitionLimits, run::Run};
use sledger_record::{Association, Layout, MemoryPer};

use super::evidence::{asked_gpus, memory_per_node};

/// Of one core, as on POWER.
pub const MOST_THREADS: u32 = 8;

pub const NOT_BY_TASK: &str = "they do not go by --cpus-per-task";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// The next run is taken to ask what the latest did.
    #[default]
    LatestRun,
    /// The most that any of a workflow rule's jobs asked for.
    Rule,
    /// A script, or a rule's own definition. No run need have asked for this.
    Written,
}

#[derive(Clone, Debug, Default)]
pub struct Asked {
    pub origin: Origin,
    pub association: Arc<Association>,
    /// In seconds.
    pub time: Option<f64>,
    /// In bytes a node, as Slurm gives it.
    pub memory: Option<f64>,
    /// How many CPUs or GPUs of a node Slurm multiplies a request for each of them by.
    pub memory_units: Option<f64>,
    /// How many times the requested memory Slurm gave, where the CPUs that it added brought their own.
    pub memory_added: Option<f64>,
    pub cpus: Option<u32>,
    /// With those that Slurm adds to make whole cores or nodes.
    pub held_cpus: Option<u32>,
    pub nodes: Option<u32>,
    pub gpus: Option<u32>,
    pub layout: Layout,
    pub is_session: bool,
    /// Memory, time and CPUs that must stay as they are, and why.
    pub fixed: [Option<&'static str>; 3],
}

impl Asked {
    pub fn of(run: &Run) -> Self {
        let mut layout = run.request.layout.as_deref().cloned().unwrap_or_default();
        let line = run.request.submit_line.as_deref().unwrap_or_default();
        let typed = [(" --mem-per-cpu", MemoryPer::Cpu), (" --mem-per-gpu", MemoryPer::Gpu)];
        layout.memory_per = layout
            .memory_per
            .or_else(|| typed.iter().find(|(option, _)| line.contains(option)).map(|it| it.1));
        let (requested, nodes) = (&run.request.resources, f64::from(run.nodes().unwrap_or(1).max(1)));
        let cpus = requested.cpus.or(run.cpus());
        // Whether they do depends on Slurm's release and on `--hint`.
        let memory_added = requested
            .memory
            .zip(run.outcome.allocated.memory)
            .filter(|(asked, held)| asked.0 > 0 && held > asked);
        let memory_added = memory_added.map(|(asked, held)| held.0 as f64 / asked.0 as f64);
        let memory_units = match layout.memory_per {
            Some(MemoryPer::Cpu) => cpus.map(|cpus| f64::from(cpus) * memory_added.unwrap_or(1.0)),
            Some(MemoryPer::Gpu) => run.gpus().map(f64::from),
            _ => None,
        };
        let go_by_gpus = layout.tasks.is_some() && layout.cpus_per_task.is_none();
        Self {
            origin: Origin::LatestRun,
            association: run.association.clone(),
            time: run.time_limit().map(|limit| limit.0 as f64),
            memory: memory_per_node(run),
            memory_units: memory_units.filter(|units| *units > 0.0).map(|units| units / nodes),
            memory_added,
            cpus,
            held_cpus: run.cpus(),
            nodes: run.nodes(),
            gpus: asked_gpus(run),
            layout,
            is_session: interactive::is_session(&run.request),
            fixed: [None, None, go_by_gpus.then_some(NOT_BY_TASK)],
        }
    }

    /// Only where they and the CPUs of each account for the whole request.
    pub fn tasks(&self) -> Option<u32> {
        let tasks = self.layout.tasks?;
        (tasks.checked_mul(self.layout.cpus_per_task?) == self.cpus).then_some(tasks)
    }

    /// Whether Slurm may spread its tasks over the nodes in another way next time.
    pub fn may_move_tasks(&self) -> bool {
        self.layout.tasks > Some(1) && self.layout.tasks_per_node.is_none()
    }

    /// With `--hint=nomultithread`, each CPU that it asks for brings a whole core.
    pub fn counts_cores(&self) -> bool {
        let both = self.held_cpus.zip(self.cpus.filter(|cpus| *cpus > 1));
        both.is_some_and(|(held, asked)| held % asked == 0 && [2, 4].contains(&(held / asked)))
    }

    pub fn gets_whole_nodes(&self, limits: Option<&PartitionLimits>) -> bool {
        let is_beyond_cores = self.held_cpus.zip(self.cpus).is_some_and(|(held, asked)| {
            let groups = self.layout.tasks.max(self.nodes).unwrap_or(1);
            held.saturating_sub(asked) >= MOST_THREADS.saturating_mul(groups) && !self.counts_cores()
        });
        self.layout.is_exclusive || is_beyond_cores || limits.is_some_and(|limits| limits.gives_whole_nodes)
    }
}
