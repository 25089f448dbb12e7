//! What sbatch's options ask for. Where they are silent, the site's defaults are taken from the job's latest run.

use std::sync::Arc;

use anyhow::{Result, ensure};
use sledger_model::job_limits::SiteLimits;
use sledger_record::{Association, Layout, MemoryPer, TaskRange, Text, tres};

use super::options::{Options, time_limit};
use crate::advice::{
    asked::{Asked, NOT_BY_TASK, Origin},
    evidence::Evidence,
    text::memory_option,
};

pub struct Submission {
    pub asked: Asked,
    /// Of an array, or 1.
    pub jobs: u64,
}

fn count(text: &str) -> Option<u32> {
    text.parse().ok().filter(|count| *count > 0)
}

/// The sum over `a100:2,v100:1`, or over `gpu:a100:2,gpu,shard:4` of those that begin with `kind`.
fn gpus_in(list: &str, kind: Option<&str>) -> Option<u32> {
    let is_gpu = |entry: &&str| {
        kind.is_none_or(|kind| entry.trim_start_matches("gres/").split(':').next() == Some(kind))
    };
    let number = |entry: &str| entry.rsplit(':').next().and_then(|last| last.parse().ok()).unwrap_or(1);
    list.split(',').filter(is_gpu).try_fold(0_u32, |sum, entry| sum.checked_add(number(entry)))
}

impl Submission {
    pub fn read(options: &Options, latest: &Asked, site: &SiteLimits) -> Result<Self> {
        let number = |name| options.parse(name, count);
        let least_nodes = options.parse("nodes", |range| count(range.split(['-', ',']).next()?))?;
        let is_one_node = options.value("nodes").is_some_and(|range| ["1", "1-1"].contains(&range));
        let (of_node, cpus_per_task) = (number("ntasks-per-node")?, number("cpus-per-task")?);
        let is_indirect = options.has_any(&["ntasks-per-gpu", "ntasks-per-socket", "ntasks-per-core"]);
        let tasks = match (number("ntasks")?, of_node) {
            (None, None) if is_indirect => None,
            (tasks, _) => tasks.or(of_node.unwrap_or(1).checked_mul(least_nodes.unwrap_or(1))),
        };
        let has_own_cpus = !options.has_any(&["cpus-per-gpu", "mincpus", "tres-per-task"]);
        let cpus_per_task = has_own_cpus.then(|| cpus_per_task.unwrap_or(1));
        let by_tasks = tasks.zip(of_node).map(|(tasks, each)| tasks.div_ceil(each));
        let nodes =
            least_nodes.or(by_tasks).or(latest.nodes.filter(|_| tasks != Some(1))).unwrap_or(1).max(1);
        let gpus =
            |name, kind, times: u32| options.parse(name, |list| gpus_in(list, kind)?.checked_mul(times));
        let gpus = [
            gpus("gpus", None, 1),
            gpus("gpus-per-node", None, nodes),
            gpus("gres", Some("gpu"), nodes),
            gpus("gpus-per-task", None, tasks.unwrap_or(1)),
        ];
        let gpus = Result::<Vec<_>>::from_iter(gpus)?.into_iter().flatten().max();
        let gpus = gpus.or(if options.has_any(&["gpus-per-socket", "tres-per-task"]) {
            latest.gpus
        } else {
            Some(0)
        });

        let times = |count: Option<u32>, each: Option<u32>| count?.checked_mul(each?);
        let by_others = [times(gpus, number("cpus-per-gpu")?), times(Some(nodes), number("mincpus")?)];
        let cpus = times(tasks, cpus_per_task).or(by_others.into_iter().flatten().max()).or(latest.cpus);
        let has_same_cpus = cpus == latest.cpus;

        let units = [MemoryPer::Node, MemoryPer::Cpu, MemoryPer::Gpu];
        let mut given = units.into_iter().filter(|unit| options.given(memory_option(*unit)).is_some());
        let memory_per = given.next();
        ensure!(
            given.next().is_none(),
            "it has two of --mem, --mem-per-cpu and --mem-per-gpu, which sbatch refuses"
        );
        let size = |text: &str| tres::parse_size(text.trim_end_matches(['B', 'b']), 1 << 20);
        let amount = memory_per.map(|unit| options.parse(memory_option(unit), size)).transpose()?.flatten();

        let layout = Layout {
            tasks,
            cpus_per_task,
            tasks_per_node: of_node.or(tasks.filter(|_| is_one_node)),
            memory_per,
            is_exclusive: options.value("exclusive") == Some(""),
        };
        let mut asked = Asked {
            origin: Origin::Written,
            association: Arc::new(association(options, &latest.association, site)),
            time: options.parse("time", time_limit)?.unwrap_or(latest.time),
            cpus,
            held_cpus: if has_same_cpus { latest.held_cpus } else { cpus },
            nodes: Some(nodes),
            gpus,
            layout,
            is_session: latest.is_session,
            ..Asked::default()
        };
        let added = latest.memory_added.filter(|_| has_same_cpus).unwrap_or(1.0);
        asked.memory_units = match memory_per {
            Some(MemoryPer::Cpu) => cpus.map(|cpus| added * f64::from(cpus) / f64::from(nodes)),
            Some(MemoryPer::Gpu) => {
                gpus.filter(|gpus| *gpus > 0).map(|gpus| f64::from(gpus) / f64::from(nodes))
            }
            _ => Some(1.0),
        };
        let amount = amount.map(|bytes| bytes as f64);
        // --mem=0 is all of a node's.
        let of_node = || site.of(&asked.association, nodes)?.node_memory.map(|all| all.0 as f64);
        asked.memory = match amount {
            Some(0.0) => of_node().or(latest.memory),
            Some(each) => asked.memory_units.map(|units| each * units),
            None => latest.memory,
        };
        let jobs = options.parse("array", |list| TaskRange(list.into()).count())?.unwrap_or(1);
        Ok(Self { asked, jobs })
    }
}

fn association(options: &Options, latest: &Association, site: &SiteLimits) -> Association {
    let named = |name, usual: &Option<Text>| options.value(name).map(Text::from).or_else(|| usual.clone());
    let mut own = Association {
        cluster: named("clusters", &latest.cluster),
        account: named("account", &latest.account),
        partition: named("partition", &latest.partition),
        qos: named("qos", &latest.qos),
        ..latest.clone()
    };
    own.partition = own.partition.clone().or_else(|| site.default_partition(&own).cloned());
    own
}

/// What a script's other lines rely on, for memory, time and CPUs.
pub fn fixed_by(
    options: &Options,
    steps: &[Option<Options>],
    asked: &Asked,
    runs: &Evidence,
) -> [Option<&'static str>; 3] {
    let above = [
        runs.memory.is_outgrown_by(asked.memory),
        runs.time.is_outgrown_by(asked.time),
        runs.cores.is_outgrown_by(asked.cpus.map(f64::from)),
    ];
    if above.into_iter().filter(|is_above| *is_above).count() > 1
        || asked.gpus > Some(runs.most_gpus)
        || asked.nodes > Some(runs.most_nodes)
    {
        return [Some("the script is for a larger job than any of these runs"); 3];
    }
    // A variable, such as $SLURM_CPUS_PER_TASK, follows the request.
    let has = |names: &[&str]| {
        let has_one = |step: &Options| {
            names.iter().any(|name| step.value(name).is_some_and(|it| !it.contains("SLURM_")))
        };
        steps.iter().any(|step| step.as_ref().is_none_or(has_one))
    };
    let goes_by_node = asked.layout.memory_per == Some(MemoryPer::Node);
    let memory = match () {
        () if has(&["mem", "mem-per-cpu", "mem-per-gpu"]) => {
            Some("an srun in the script may ask for memory of its own")
        }
        () if !goes_by_node && asked.layout.tasks != Some(1) && has(&["ntasks", "exact", "exclusive"]) => {
            Some("each srun in the script gets only the memory of its own CPUs")
        }
        () if asked.memory_units.is_none() => Some("it is not known how many CPUs or GPUs bring memory"),
        () => None,
    };
    let time = match () {
        () if options.has_any(&["time-min"]) => Some("--time-min lets Slurm shorten it already"),
        () if options.has_any(&["signal"]) => Some("the script acts on a signal before its limit"),
        () => None,
    };
    let cpus = match () {
        () if has(&["cpus-per-task", "cpus-per-gpu", "ntasks"]) => {
            Some("an srun in the script may count on them")
        }
        () if asked.tasks().is_none() => Some(NOT_BY_TASK),
        () if memory.is_some() && !goes_by_node => Some("its memory would shrink with them"),
        () => None,
    };
    [memory, time, cpus]
}
