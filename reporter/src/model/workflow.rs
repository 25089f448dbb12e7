//! What a workflow engine says of the jobs that it submitted.

use sledger_record::{JobId, Text, Timestamp};

/// One job handed to Slurm. A retry is another submission.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Submission {
    pub job: JobId,
    pub cluster: Option<Text>,
    /// The engine's own number for the job, or a group's UUID.
    pub workflow_job_id: Option<Text>,
    /// The rule's, the group's or the process's name.
    pub rule: Option<Text>,
    /// The rules that a group ran in this one job.
    pub group_rules: Vec<Text>,
    /// `sample=a, lane=1`, or Nextflow's tag.
    pub wildcards: Option<Text>,
    /// From 1.
    pub try_number: Option<u32>,
    /// When the log says that it was submitted. Its zone is a guess.
    pub time: Option<Timestamp>,
    /// An earlier run of the workflow submitted it, some time before `time`.
    pub is_resumed: bool,
    /// The engine reported an error, whatever Slurm says.
    pub has_failed: bool,
    pub logs: Vec<Text>,
}

/// The rule and the wildcards' values in a comment of the Slurm executor: `rule_NAME[_wildcards_VALUES]`.
pub fn from_comment(comment: &str) -> Option<(Text, Option<Text>)> {
    let rest = comment.strip_prefix("rule_")?;
    let (rule, wildcards) = rest.split_once("_wildcards_").unwrap_or((rest, ""));
    Some((rule.into(), Text::non_empty(wildcards)))
}
