//! A workflow's jobs with their runs, and what they add up to.

pub mod ccbr;
mod compare;
pub mod comparison_text;
mod find;
mod matching;
mod question;
mod summary;
pub mod text;
pub mod timeline;

use sledger_model::{
    recurring::from_comment,
    run::{Mark, Run},
    table::{Column, Value},
    workflow::Submission,
};

pub use self::{
    compare::{Comparison, Figure},
    find::{ForAdvice, Sources, Workflow, named_after_run},
    matching::Candidates,
    question::{Question, RowKind, Trouble},
    summary::{RuleSummary, Summary, by_rule},
};

/// One run of a submitted job. A job that Slurm requeued has several.
#[derive(Clone, Debug)]
pub struct WorkflowJob {
    pub submission: Submission,
    /// Absent if no source knows the job.
    pub run: Option<Run>,
    /// Several jobs have had its id, and nothing tells which of them this is.
    pub is_guess: bool,
    /// Slurm ran the job again after this run, as it does when a node fails.
    pub was_requeued: bool,
}

impl WorkflowJob {
    /// Its run, with the rule for a name: Slurm's name is often the same for all of a workflow's jobs.
    pub fn named_after_rule(&self) -> Option<Run> {
        let mut run = self.run.clone()?;
        run.request.name = self.submission.rule.clone().or(run.request.name);
        Some(run)
    }

    /// Fills what the log does not say from the comment that Snakemake's Slurm executor gives a job.
    pub fn new(mut submission: Submission, run: Option<Run>) -> Self {
        let comment = run.as_ref().and_then(|run| from_comment(run.request.comment.as_ref()?));
        if let Some((rule, wildcards)) = comment {
            submission.rule.get_or_insert(rule);
            // An array's tasks all carry the comment of the first.
            if submission.job.part.is_none() {
                submission.wildcards = submission.wildcards.or(wildcards);
            }
        }
        let run = match (run, submission.own_run.take()) {
            (Some(run), Some(own)) => Some(with_use_of(run, &own)),
            (run, own) => run.or(own.map(|own| *own)),
        };
        Self { submission, run, is_guess: false, was_requeued: false }
    }

    pub fn id(&self) -> String {
        let slurms = || self.run.as_ref().map_or(&self.submission.job, |run| &run.id).to_string();
        self.submission.foreign_id.as_ref().map_or_else(slurms, ToString::to_string)
    }

    /// By Slurm's account or by the engine's. A run that Slurm requeued is no failure of the job.
    pub fn has_failed(&self) -> bool {
        let state = self.run.as_ref().and_then(Run::state);
        let goes_on =
            matches!(state, Some(sledger_record::State::Requeued | sledger_record::State::Resizing));
        !self.was_requeued
            && !goes_on
            && (state.is_some_and(|state| state.is_failure()) || self.submission.has_failed)
    }

    /// Stopped by someone, and not counted as failed.
    pub fn was_cancelled(&self) -> bool {
        self.run.as_ref().and_then(Run::state) == Some(sledger_record::State::Cancelled) && !self.has_failed()
    }

    /// The fields that only the workflow knows.
    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("rule", "RULE", |job| job.submission.rule.as_ref().into()),
            column("wildcards", "WILDCARDS", |job| job.submission.wildcards.as_ref().into()),
            column("workflow_job_id", "WORKFLOW JOB", |job| job.submission.workflow_job_id.as_ref().into()),
            column("try", "TRY", |job| job.submission.try_number.into()),
            column("failed", "FAILED", |job| {
                Some(job.has_failed()).filter(|failed| *failed || job.run.is_some()).into()
            }),
            column("group_rules", "GROUP RULES", |job| list(&job.submission.group_rules)),
            column("logs", "LOGS", |job| list(&job.submission.logs)),
        ]
    }

    /// A field of the run. Of an unknown job, only what the log says is known.
    pub fn run_field(&self, column: &Column<Run>) -> Value<'_> {
        match (&self.run, column.heading.name) {
            (_, "job_id") => self.id().into(),
            (_, "job_id_raw") if self.submission.foreign_id.is_some() => Value::Unknown,
            (Some(run), _) => column.of(run),
            (None, "cluster") => self.submission.cluster.as_ref().into(),
            (None, "caveat") => "unknown: no record of this job was found".into(),
            (None, _) => Value::Unknown,
        }
    }
}

/// The engine's figures fill in what Slurm did not measure.
fn with_use_of(mut run: Run, own: &Run) -> Run {
    let (usage, own) = (&mut run.usage, &own.usage);
    let fills =
        [usage.peak_memory.is_none() && own.peak_memory.is_some(), usage.cpu.is_none() && own.cpu.is_some()];
    if fills[0] {
        (usage.peak_memory, usage.peak_node_memory) = (own.peak_memory, own.peak_node_memory);
        usage.memory_method = own.memory_method;
    }
    if fills[1] {
        (usage.cpu, usage.cpu_method) = (own.cpu, own.cpu_method);
    }
    run.marks.set(Mark::FromTrace, fills.contains(&true));
    run
}

fn list(items: &[sledger_record::Text]) -> Value<'static> {
    let items: Vec<&str> = items.iter().map(|item| item.as_str()).collect();
    (!items.is_empty()).then(|| items.join(", ")).into()
}

/// The jobs that share a run's UUID as their name, oldest first, when there is no log.
pub fn without_log(runs: Vec<Run>) -> Vec<WorkflowJob> {
    let mut tries = rustc_hash::FxHashMap::<_, u32>::default();
    let job_of = |run: Run| {
        let comment = run.request.comment.clone().filter(|_| run.id.part.is_none());
        let try_number = comment.map(|comment| {
            let tries = tries.entry(comment).or_default();
            *tries += u32::from(run.attempt == 0 || *tries == 0);
            *tries
        });
        WorkflowJob::new(Submission { job: run.id.clone(), try_number, ..Submission::default() }, Some(run))
    };
    runs.into_iter().map(job_of).collect()
}
