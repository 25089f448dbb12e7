//! Which of a rule's resources advice may set, and to what. Whatever could starve a job is left alone.

use sledger_model::{
    answer::{Caveat, Caveats},
    definition::{Definition, Dialect, Formula, MEMORY, MEMORY_PER_CPU, Rule, SBATCH_OPTIONS, THREADS, TIME},
};

use super::{
    Advice, Finding, Recommendation, requests,
    requests::{Asked, MEMORY_SLACK_MIB, Requests},
};
use crate::workflows::WorkflowJob;

/// A resource's new value, or why it is left alone.
pub type Choice = Result<Setting, &'static str>;

pub struct Plan<'a> {
    pub row: &'a Recommendation,
    pub memory: Choice,
    pub time: Choice,
    pub cpus: Choice,
}

/// In MiB, minutes or CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting {
    pub resource: &'static str,
    pub first_attempt: u64,
    /// The workflow's own value. A retry gets at least this.
    pub before: u64,
    /// The workflow may have raised it with each attempt, so the advice does.
    pub may_grow: bool,
}

impl Plan<'_> {
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        [self.memory, self.time, self.cpus].into_iter().flatten()
    }
}

const NO_ADVICE: &str = "there is no advice";
const NOT_SHOWN: &str = "the log does not show the rule's resources";
const NOT_PASSED_ON: &str = "the jobs' requests did not come from this resource";
const BY_OPTIONS: &str = "the workflow's own options for sbatch decide it";

pub fn plans<'a>(
    rows: &'a [Recommendation],
    jobs: &[WorkflowJob],
    definition: &Definition,
    caveats: &Caveats,
) -> Vec<Plan<'a>> {
    let (requests, unknown) = (requests::by_rule(jobs), Rule::default());
    let plan = |row: &'a Recommendation| {
        let (requests, rule) =
            (requests.get(&row.name)?, definition.rules.get(&row.name).unwrap_or(&unknown));
        let planner = Planner { definition, rule, requests, advice: &row.advice };
        let [memory, time, cpus] = match planner.obstacle(&row.name) {
            Some(why) => [Err(why); 3],
            None => planner.on_fewer_cpus().unwrap_or_else(|why| {
                [planner.memory(None), planner.time(&row.advice.time_on_same_cpus), Err(why)]
            }),
        };
        Some(Plan { row, memory, time, cpus })
    };
    let plans: Vec<Plan> = rows.iter().filter_map(plan).collect();
    if plans.iter().any(|plan| plan.row.advice.has_any())
        && plans.iter().all(|plan| plan.settings().count() == 0)
    {
        caveats.add(Caveat::Remark(
            "nothing can be set safely. The comments say why, and --format csv gives the figures".into(),
        ));
    }
    plans
}

struct Planner<'a> {
    definition: &'a Definition,
    rule: &'a Rule,
    requests: &'a Requests,
    advice: &'a Advice,
}

impl Planner<'_> {
    fn is_nextflow(&self) -> bool {
        self.definition.dialect == Dialect::Nextflow
    }

    /// Why nothing at all can be set.
    fn obstacle(&self, name: &str) -> Option<&'static str> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || (c == ':' && self.is_nextflow());
        let is_in_scope = |other: &str| other.strip_suffix(name).is_some_and(|scope| scope.ends_with(':'));
        let obstacles = [
            (
                name.is_empty() || !name.chars().all(is_plain),
                "that is not a valid name for a rule or process",
            ),
            (
                self.definition.rules.keys().any(|other| is_in_scope(other)),
                "its name would also select a process of a subworkflow",
            ),
            (
                self.definition.overrides_profiles,
                "--set-resources on the command line would hide the profile's",
            ),
            (self.requests.is_in_group, "it also runs in a group, whose request is made from its rules'"),
            (self.requests.open > 0, "some of its jobs have not ended or are unknown, and may need the most"),
        ];
        obstacles.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why)
    }

    /// Whether `slurm_extra` or `clusterOptions` has an option that begins like one of these.
    fn has_option(&self, starts: &[&str]) -> bool {
        let options = self.rule.values.get(SBATCH_OPTIONS).map_or("", String::as_str);
        options.split([' ', '\'', '"']).any(|word| starts.iter().any(|start| word.starts_with(start)))
    }

    /// Fewer CPUs take longer, and may bring less memory, so those two must be set with them.
    fn on_fewer_cpus(&self) -> Result<[Choice; 3], &'static str> {
        let cpus = self.cpus()?;
        let [memory, time] = [self.memory(Some(cpus.first_attempt)), self.time(&self.advice.time)];
        memory.and(time).map_err(|_| "fewer would need memory and time to be set too")?;
        Ok([memory, time, Ok(cpus)])
    }

    fn cpus(&self) -> Choice {
        let advised = self.advice.cpus.request().ok_or(NO_ADVICE)? as u64;
        let gone = "the tasks' folders are gone, which would show whether a job has several tasks";
        let threads = self.rule.number(THREADS).ok_or(if self.is_nextflow() { gone } else { NOT_SHOWN })?;
        let setting = self.setting(THREADS, self.requests.cpus, 0, advised)?;
        if self.has_several_tasks() || self.rule.has("cpus_per_task") || self.rule.has("cpus_per_gpu") {
            Err("they go by the rule's tasks, nodes or GPUs, and not by its threads alone")
        } else if self.has_option(&["-c", "--cpus-per", "--mincpus", "--exclusive"]) {
            Err(BY_OPTIONS)
        } else if self.requests.cpus.first != Some((threads, threads)) {
            Err(NOT_PASSED_ON)
        } else if threads == 1 && advised >= setting.before {
            Err("it has only one")
        } else if advised >= setting.before {
            Err("too few are idle, or fewer would need a longer time limit")
        } else {
            Ok(Setting { may_grow: false, ..setting })
        }
    }

    fn has_several_tasks(&self) -> bool {
        let is_several = |resource: &&str| self.rule.has(resource) && self.rule.number(resource) != Some(1);
        self.requests.spans_nodes
            || ["tasks", "tasks_per_node", "nodes"].iter().any(is_several)
            || self.rule.has("mpi")
            || self.rule.has("tasks_per_gpu")
            || self.has_option(&["-n", "--ntasks", "-N", "--nodes"])
    }

    fn time(&self, finding: &Finding) -> Choice {
        let minutes = (finding.request().ok_or(NO_ADVICE)? / 60.0).ceil() as u64;
        if self.has_option(&["-t", "--time"]) {
            return Err(BY_OPTIONS);
        }
        let setting = self.setting(TIME, self.requests.minutes, 0, minutes)?;
        self.check_passed_on(TIME, self.requests.minutes, 0).and(Ok(setting))
    }

    /// `threads` are the advised ones, if they are set.
    fn memory(&self, threads: Option<u64>) -> Choice {
        let mib = (self.advice.memory.request().ok_or(NO_ADVICE)? / f64::from(1 << 20)).ceil() as u64;
        let is_per_cpu = self.rule.has(MEMORY_PER_CPU) && self.rule.number(MEMORY_PER_CPU) != Some(0);
        if self.rule.values.is_empty() && !self.is_nextflow() {
            Err(NOT_SHOWN)
        } else if self.has_option(&["--mem"]) {
            Err(BY_OPTIONS)
        } else if self.requests.spans_nodes {
            Err("Slurm may put more of its tasks on one node next time")
        } else if is_per_cpu {
            self.memory_per_cpu(mib, threads)
        } else {
            let setting = self.setting(MEMORY, self.requests.memory, MEMORY_SLACK_MIB, mib)?;
            self.check_passed_on(MEMORY, self.requests.memory, MEMORY_SLACK_MIB).and(Ok(setting))
        }
    }

    /// A step or a node gets only its own CPUs' memory, so one task's CPUs must bring enough for the whole peak.
    fn memory_per_cpu(&self, mib: u64, threads: Option<u64>) -> Choice {
        let (cpus, held) = (self.steady(self.requests.cpus, 0)?, self.requests.memory);
        let before = self.rule.number(MEMORY_PER_CPU).ok_or(NOT_SHOWN)?;
        let counted_by = if self.rule.has("cpus_per_task") { "cpus_per_task" } else { THREADS };
        let a_task = threads.or(self.rule.number(counted_by)).filter(|cpus| *cpus > 0).ok_or(NOT_SHOWN)?;
        let slack = MEMORY_SLACK_MIB * cpus;
        if self.rule.has("cpus_per_gpu") || self.has_option(&["-c", "--cpus-per"]) || a_task > cpus {
            return Err("it goes by a number of CPUs that is not the rule's threads");
        } else if self.rule.formulas.get(counted_by) == Some(&Formula::Computed) && a_task > 1 {
            return Err("it goes by a number of CPUs that the workflow computes");
        } else if self.steady(held, slack)?.abs_diff(before.saturating_mul(cpus)) > slack {
            return Err(NOT_PASSED_ON);
        }
        let per_cpu = Asked { first: Some((before, before)), later: held.later.and(Some((before, before))) };
        let setting = self.setting(MEMORY_PER_CPU, per_cpu, 0, mib.div_ceil(a_task))?;
        if self.has_several_tasks() && setting.first_attempt > before {
            return Err("what each of its tasks needs is not known");
        }
        Ok(setting)
    }

    /// The request that all of the rule's jobs made.
    fn steady(&self, asked: Asked, slack: u64) -> Result<u64, &'static str> {
        let (least, most) = asked.first.ok_or("its jobs had no such limit, or it is not known")?;
        if most - least > slack {
            Err("its jobs' requests differ, so they may follow the input")
        } else if asked.later.is_some_and(|(_, later)| later > most + slack) {
            Err("it grows with each attempt")
        } else {
            Ok(most)
        }
    }

    fn setting(&self, resource: &'static str, asked: Asked, slack: u64, first_attempt: u64) -> Choice {
        let usual = self.steady(asked, slack)?;
        let is_lacking = !self.is_nextflow() && !self.rule.values.is_empty() && !self.rule.has(resource);
        let (written, may_grow) = match self.rule.formulas.get(resource) {
            Some(Formula::Computed) => return Err("it is computed, and may follow the input or the attempt"),
            Some(Formula::Constant(written)) => (*written, false),
            Some(Formula::Unseen(written)) => (*written, true),
            None => (None, asked.later.is_none() && !is_lacking),
        };
        if may_grow && self.definition.dialect == Dialect::OldSnakemake {
            return Err("it may grow with each attempt, which a profile cannot say before Snakemake 8");
        }
        Ok(Setting { resource, first_attempt, before: usual.max(written.unwrap_or(0)), may_grow })
    }

    /// A submit command of the user's own may take its options from anywhere.
    fn check_passed_on(&self, resource: &str, asked: Asked, slack: u64) -> Result<(), &'static str> {
        let is_passed_on = match self.rule.number(resource).zip(asked.first) {
            Some((value, (_, asked))) => value.abs_diff(asked) <= slack,
            None => self.definition.calls_sbatch,
        };
        if is_passed_on { Ok(()) } else { Err(NOT_PASSED_ON) }
    }
}
