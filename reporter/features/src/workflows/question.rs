//! What `sledger snakemake` and `sledger nextflow` show of a run.

use super::{Workflow, WorkflowJob};

#[derive(clap::Args)]
pub struct Question {
    /// What a row stands for
    #[arg(long, value_name = "ROW", value_enum, default_value = "job", ignore_case = true)]
    pub by: RowKind,
    /// Only the jobs of this rule or process
    #[arg(long, value_name = "NAME")]
    pub rule: Option<String>,
    /// Only the jobs that had this trouble
    #[arg(long, value_name = "KIND", value_enum, ignore_case = true)]
    pub show: Option<Trouble>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum RowKind {
    Job,
    #[value(alias = "process")]
    Rule,
    /// Only the closing summary
    Run,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Trouble {
    Failed,
    Cancelled,
    Retried,
}

impl Trouble {
    pub const ALL: [Self; 3] = [Self::Failed, Self::Cancelled, Self::Retried];

    /// As `--show` takes it, and as a title.
    pub fn names(self) -> (&'static str, &'static str) {
        [("failed", "Failed"), ("cancelled", "Cancelled"), ("retried", "Retries")][self as usize]
    }

    pub fn befell(self, job: &WorkflowJob) -> bool {
        match self {
            Self::Failed => job.has_failed(),
            Self::Cancelled => job.was_cancelled(),
            Self::Retried => {
                job.submission.try_number > Some(1) || job.run.as_ref().is_some_and(|run| run.attempt > 0)
            }
        }
    }
}

impl Question {
    pub fn chooses(&self, job: &WorkflowJob) -> bool {
        self.show.is_none_or(|trouble| trouble.befell(job))
            && self.rule.as_deref().is_none_or(|rule| job.submission.rule.as_deref() == Some(rule))
    }

    pub fn narrow(&self, mut workflow: Workflow) -> Workflow {
        workflow.jobs.retain(|job| self.chooses(job));
        workflow
    }
}
