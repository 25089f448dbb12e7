//! What to request next time, for each recurring job.

mod backtest;
mod evidence;
pub mod html;
mod plan;
pub mod profile;
mod question;
mod requests;
mod sizing;
#[cfg(test)]
mod tests;
pub mod text;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use sledger_model::{
    answer::{Caveat, Caveats},
    condition::{Comparison, Condition, Step},
    fields::inner,
    inquiry::Inquiry,
    key::Key,
    query::{Filter, Query},
    recurring,
    recurring::{BATCH, RECENT_BATCHES},
    run::Run,
    table::{Column, Value, human::count},
};
use sledger_record::{Seconds, Text, Timestamp};

use self::evidence::Evidence;
pub use self::{
    backtest::{Backtest, Score},
    plan::{Plan, Setting, plans},
    question::Question,
    sizing::{Advice, Finding},
};
use crate::workflows::WorkflowJob;

/// Unless another number is asked for, fewer runs give no advice.
pub const MIN_RUNS: u32 = 3;

/// A user, and a job's name without its numbers or a rule's.
type Owner = (Option<Text>, Text);

fn owner(run: &Run) -> Option<Owner> {
    Some((Key::User.of_association(&run.association), recurring::name_if_over(run)?.as_ref().into()))
}

/// The recent batches of one recurring job, oldest first.
#[derive(Default)]
struct History(Vec<(Timestamp, Evidence)>);

impl History {
    fn add(&mut self, submit: Timestamp, evidence: &Evidence) {
        let later = self.0.partition_point(|(began, _)| *began <= submit);
        match self.0[..later].last_mut().filter(|(began, _)| submit < *began + BATCH) {
            Some((_, batch)) => batch.add(evidence),
            None => {
                self.0.reserve_exact(1);
                self.0.insert(later, (submit, *evidence));
            }
        }
        self.0.drain(..self.0.len().saturating_sub(RECENT_BATCHES));
    }

    fn advice(&self, min_runs: u32) -> Advice {
        let mut all = Evidence::default();
        self.0.iter().for_each(|(_, batch)| all.add(batch));
        Advice::from(&all, min_runs)
    }
}

#[derive(Default)]
pub struct Advisor {
    histories: FxHashMap<Owner, History>,
    /// Runs that are over but have no name, and so cannot recur.
    pub unnamed: u64,
}

impl Advisor {
    pub fn of_history(inquiry: Inquiry, filter: &Filter) -> Result<Self> {
        let mut advisor = Self::default();
        inquiry.scan(&Query { for_advice: true, ..filter.clone().into() }, &mut |run| {
            advisor.add(run);
            Ok(())
        })?;
        Ok(advisor)
    }

    pub fn is_empty(&self) -> bool {
        self.histories.is_empty() && self.unnamed == 0
    }

    pub fn add(&mut self, run: &Run) {
        match owner(run) {
            Some(owner) => {
                let submit = run.first_seen().unwrap_or_default();
                self.histories.entry(owner).or_default().add(submit, &Evidence::of(run));
            }
            None => self.unnamed += u64::from(run.is_from_slurm() && run.name().is_none()),
        }
    }

    /// All of a rule's jobs count, however far apart. A group's job says nothing about any one rule.
    pub fn of_workflow(jobs: &[WorkflowJob]) -> Self {
        let mut advisor = Self::default();
        for WorkflowJob { submission, run, .. } in jobs {
            let rule = submission.rule.clone().filter(|_| submission.group_rules.is_empty());
            match (run, rule) {
                (Some(run), Some(rule)) if run.outcome.is_finished() && !run.never_started() => {
                    let history = advisor.histories.entry((None, rule)).or_default();
                    history.add(Timestamp::default(), &Evidence::of_workflow_job(run));
                }
                (_, rule) => advisor.unnamed += u64::from(rule.is_none()),
            }
        }
        advisor
    }

    /// By user and name.
    pub fn into_rows(self, min_runs: u32) -> impl Iterator<Item = Recommendation> {
        let mut histories = Vec::from_iter(self.histories);
        histories.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        histories.into_iter().map(move |((user, name), history)| Recommendation {
            user,
            name,
            advice: history.advice(min_runs),
        })
    }
}

/// The row of `sledger advise` for the recurring job that this run belongs to, if that has advice.
pub fn for_job(inquiry: Inquiry, run: &Run) -> Result<Option<Recommendation>> {
    let Some((user, name)) = owner(run) else { return Ok(None) };
    let steps =
        vec![Step::Field(inner::RECURRING_NAME.into()), Step::Text(name), Step::Compare(Comparison::Equal)];
    let filter = Filter { users: Vec::from_iter(user.clone()), ..Filter::default() };
    let (filter, met) = (filter.and(Condition { text: String::new(), steps }), Caveats::default());
    let advisor = Advisor::of_history(inquiry.telling(&met), &filter)?;
    // The job itself is whole, whatever became of older ones.
    inquiry.caveats.extend(met.so_far().into_iter().filter(|caveat| !matches!(caveat, Caveat::Pruned(_))));
    Ok(advisor.into_rows(MIN_RUNS).find(|row| row.user == user && row.advice.has_any()))
}

/// A row for each rule.
pub fn of_rules(jobs: &[WorkflowJob], min_runs: u32, caveats: &Caveats) -> Result<Vec<Recommendation>> {
    let advisor = Advisor::of_workflow(jobs);
    if advisor.unnamed > 0 {
        caveats.add(Caveat::Unknown(format!(
            "{} left out: a group's, or of no known rule",
            count(advisor.unnamed, "job")
        )));
    }
    let rows: Vec<Recommendation> = advisor.into_rows(min_runs).collect();
    if rows.is_empty() {
        bail!("no job of any rule is known to have run to its end");
    } else if !rows.iter().any(|row| row.advice.has_any()) {
        caveats.add(Caveat::Remark(format!(
            "no rule has {min_runs} finished jobs: add earlier logs, or lower --min-runs"
        )));
    }
    Ok(rows)
}

pub struct Recommendation {
    pub user: Option<Text>,
    pub name: Text,
    pub advice: Advice,
}

impl Recommendation {
    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        fn whole(finding: &Finding) -> Option<u64> {
            finding.request().map(|request| request as u64)
        }
        vec![
            column("user", "USER", |row| row.user.as_ref().into()),
            column("name", "NAME", |row| (&row.name).into()),
            column("runs", "RUNS", |row| row.advice.runs.into()),
            column("mem_bytes", "MEM", |row| whole(&row.advice.memory).map_or(Value::Unknown, Value::Bytes)),
            column("time_limit_s", "TIME", |row| whole(&row.advice.time).map(Seconds).into()),
            column("cpus", "CPUS", |row| whole(&row.advice.cpus).into()),
            column("gpu_used", "GPU USED", |row| row.advice.uses_gpus.into()),
            column("saved_mem_gib_hours", "SAVED GiB HOURS", |row| row.advice.memory.saved.into()),
            column("saved_limit_hours", "SAVED LIMIT HOURS", |row| row.advice.time.saved.into()),
            column("saved_cpu_hours", "SAVED CPU HOURS", |row| row.advice.cpus.saved.into()),
            column("saved_gpu_hours", "SAVED GPU HOURS", |row| row.advice.idle_gpu_hours().into()),
            column("mem_evidence", "MEM EVIDENCE", |row| row.advice.memory.to_string().into()),
            column("time_evidence", "TIME EVIDENCE", |row| row.advice.time.to_string().into()),
            column("cpu_evidence", "CPU EVIDENCE", |row| row.advice.cpus.to_string().into()),
        ]
    }
}

/// The `limit` rows with advice that matter most, how many have advice, and how many have none.
pub fn most_pressing(
    rows: impl Iterator<Item = Recommendation>,
    limit: usize,
) -> (Vec<Recommendation>, u64, u64) {
    let (mut kept, mut advised, mut unadvised) = (Vec::new(), 0, 0);
    let trim = |kept: &mut Vec<Recommendation>| {
        kept.sort_by(|a, b| b.advice.urgency().total_cmp(&a.advice.urgency()));
        kept.truncate(limit);
    };
    for row in rows {
        *if row.advice.has_any() { &mut advised } else { &mut unadvised } += 1;
        kept.push(row);
        if kept.len() > limit.saturating_mul(2).max(1000) {
            trim(&mut kept);
        }
    }
    trim(&mut kept);
    (kept, advised, unadvised)
}
