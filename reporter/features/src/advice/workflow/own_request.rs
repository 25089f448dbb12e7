//! What a rule asks for without advice, where one of its resources decides that. An error says why none does.

use sledger_model::definition::{
    Definition, Dialect, Formula, MEMORY, MEMORY_PER_CPU, Own, Rule, SBATCH_OPTIONS, THREADS, TIME,
};

use super::requests::{Amounts, MEMORY_SLACK_MIB, Requests};

pub type Found<T> = Result<T, &'static str>;

pub const NOT_SHOWN: &str = "the log does not show the rule's resources";
const NOT_PASSED_ON: &str = "the jobs' requests did not come from this resource";
const BY_OPTIONS: &str = "the workflow's own options for sbatch decide it";

/// MiB a node, or for each CPU.
#[derive(Clone, Copy)]
pub struct OwnMemory {
    pub own: Own,
    /// For memory that goes by the CPU: those of one task, and of all.
    pub cpus: Option<(u64, u64)>,
}

impl OwnMemory {
    pub fn in_all(self) -> u64 {
        self.own.value.saturating_mul(self.cpus.map_or(1, |(_, all)| all))
    }
}

pub struct Reading<'a> {
    pub definition: &'a Definition,
    pub rule: &'a Rule,
    pub requests: &'a Requests,
}

impl Reading<'_> {
    fn is_nextflow(&self) -> bool {
        self.definition.dialect == Dialect::Nextflow
    }

    /// Whether `slurm_extra` or `clusterOptions` has an option that begins like one of these.
    fn has_option(&self, starts: &[&str]) -> bool {
        let options = self.rule.values.get(SBATCH_OPTIONS).map_or("", String::as_str);
        options.split([' ', '\'', '"']).any(|word| starts.iter().any(|start| word.starts_with(start)))
    }

    pub fn has_several_tasks(&self) -> bool {
        let is_several = |resource: &&str| self.rule.has(resource) && self.rule.number(resource) != Some(1);
        self.requests.spans_nodes
            || ["tasks", "tasks_per_node", "nodes"].iter().any(is_several)
            || self.rule.has("mpi")
            || self.rule.has("tasks_per_gpu")
            || self.has_option(&["-n", "--ntasks", "-N", "--nodes"])
    }

    pub fn threads(&self) -> Found<Own> {
        let gone = "the tasks' folders are gone, which would show whether a job has several tasks";
        let threads = self.rule.number(THREADS).ok_or(if self.is_nextflow() { gone } else { NOT_SHOWN })?;
        let own = self.own(THREADS, self.requests.cpus, 0)?;
        if self.has_several_tasks() || self.rule.has("cpus_per_task") || self.rule.has("cpus_per_gpu") {
            Err("they go by the rule's tasks, nodes or GPUs, and not by its threads alone")
        } else if self.has_option(&["-c", "--cpus-per", "--mincpus", "--exclusive"]) {
            Err(BY_OPTIONS)
        } else if self.requests.cpus.first != Some((threads, threads)) {
            Err(NOT_PASSED_ON)
        } else {
            Ok(Own { may_grow: false, ..own })
        }
    }

    pub fn time(&self) -> Found<Own> {
        if self.has_option(&["-t", "--time"]) {
            return Err(BY_OPTIONS);
        }
        let own = self.own(TIME, self.requests.minutes, 0)?;
        self.check_passed_on(TIME, self.requests.minutes, 0).and(Ok(own))
    }

    pub fn memory(&self) -> Found<OwnMemory> {
        if self.rule.values.is_empty() && !self.is_nextflow() {
            Err(NOT_SHOWN)
        } else if self.has_option(&["--mem"]) {
            Err(BY_OPTIONS)
        } else if self.requests.spans_nodes {
            Err("Slurm may put more of its tasks on one node next time")
        } else if self.rule.has(MEMORY_PER_CPU) && self.rule.number(MEMORY_PER_CPU) != Some(0) {
            self.memory_per_cpu()
        } else {
            let own = self.own(MEMORY, self.requests.memory, MEMORY_SLACK_MIB)?;
            self.check_passed_on(MEMORY, self.requests.memory, MEMORY_SLACK_MIB)
                .and(Ok(OwnMemory { own, cpus: None }))
        }
    }

    fn memory_per_cpu(&self) -> Found<OwnMemory> {
        let (threads, held) = (self.rule.advised.get(THREADS), self.requests.memory);
        let cpus = threads.map_or_else(|| steady(self.requests.cpus, 0), |own| Ok(own.value))?;
        let seen = self.rule.number(MEMORY_PER_CPU).ok_or(NOT_SHOWN)?;
        let counted_by = if self.rule.has("cpus_per_task") { "cpus_per_task" } else { THREADS };
        let a_task = self.rule.advised.get(counted_by).map(|own| own.value).or(self.rule.number(counted_by));
        let a_task = a_task.filter(|cpus| *cpus > 0).ok_or(NOT_SHOWN)?;
        let (slack, is_advised) = (MEMORY_SLACK_MIB * cpus, self.rule.advised.contains_key(MEMORY_PER_CPU));
        if self.rule.has("cpus_per_gpu") || self.has_option(&["-c", "--cpus-per"]) || a_task > cpus {
            return Err("it goes by a number of CPUs that is not the rule's threads");
        } else if self.rule.formulas.get(counted_by) == Some(&Formula::Computed) && a_task > 1 {
            return Err("it goes by a number of CPUs that the workflow computes");
        } else if !is_advised && steady(held, slack)?.abs_diff(seen.saturating_mul(cpus)) > slack {
            return Err(NOT_PASSED_ON);
        }
        let own = self.as_in_log(MEMORY_PER_CPU, held.later.is_some())?;
        Ok(OwnMemory { own, cpus: Some((a_task, cpus)) })
    }

    /// Of a resource that is not the job's whole request.
    pub fn as_in_log(&self, resource: &str, was_retried: bool) -> Found<Own> {
        let seen = self.rule.number(resource).ok_or(NOT_SHOWN)?;
        self.own(
            resource,
            Amounts { first: Some((seen, seen)), later: was_retried.then_some((seen, seen)), ever: seen },
            0,
        )
    }

    fn own(&self, resource: &str, amounts: Amounts, slack: u64) -> Found<Own> {
        let formula = self.rule.formulas.get(resource).copied();
        let written = if let Some(Formula::Constant(written)) = formula { written } else { None };
        // The jobs' requests were then ours, and tell nothing of the rule's.
        if let Some(own) = self.rule.advised.get(resource) {
            return Ok(Own { value: own.value.max(written.unwrap_or(0)), ..*own });
        }
        let usual = steady(amounts, slack)?;
        let is_lacking = !self.is_nextflow() && !self.rule.values.is_empty() && !self.rule.has(resource);
        let may_grow = match formula {
            Some(Formula::Computed) => return Err("it is computed, and may follow the input or the attempt"),
            Some(Formula::Constant(_)) => false,
            None => amounts.later.is_none() && !is_lacking,
        };
        if may_grow && self.definition.dialect == Dialect::OldSnakemake {
            return Err("it may grow with each attempt, which a profile cannot say before Snakemake 8");
        }
        // The newest run may have followed advice that we cannot see.
        Ok(Own { value: usual.max(written.unwrap_or(amounts.ever)), may_grow })
    }

    /// A submit command of the user's own may take its options from anywhere.
    fn check_passed_on(&self, resource: &str, amounts: Amounts, slack: u64) -> Found<()> {
        let is_passed_on = match self.rule.number(resource).zip(amounts.first) {
            Some((value, (least, most))) => (least.saturating_sub(slack)..=most + slack).contains(&value),
            None => self.definition.calls_sbatch,
        };
        if is_passed_on { Ok(()) } else { Err(NOT_PASSED_ON) }
    }
}

/// The request that all of the jobs made at their first attempt.
pub fn of_first_attempts(amounts: Amounts, slack: u64) -> Found<u64> {
    let (least, most) = amounts.first.ok_or("its jobs had no such limit, or it is not known")?;
    if most - least > slack {
        Err("its jobs' requests differ, so they may follow the input")
    } else {
        Ok(most)
    }
}

/// And at every other.
fn steady(amounts: Amounts, slack: u64) -> Found<u64> {
    let first = of_first_attempts(amounts, slack)?;
    if amounts.later.is_some_and(|(_, later)| later > first + slack) {
        Err("it grows with each attempt")
    } else {
        Ok(first)
    }
}
