//! A job as the hook saw it: Slurm's own values, which take far less time to copy than to convert.
//!
//! Its encoding waits in the mirror, where a later build may find it. So a new member is optional, with a new number.

use minicbor::{Decode, Encode, bytes::ByteSlice};
use sledger_record::{Layout, TaskRange, Text, frame::MAX_FRAME};

use crate::resizes::Resize;

/// Longer text from a user is cut short, so that no user can make a record too large to keep.
pub const MAX_TEXT: usize = 4096;
/// For what Slurm itself writes, such as the list of a job's nodes.
pub const MAX_LIST: usize = MAX_FRAME / 4;

/// `include/sledger_job.h` says what the members mean.
#[derive(Encode, Decode)]
#[rustfmt::skip]
pub struct Job<'a> {
    #[n(0)] pub job_id: u32,
    #[n(1)] pub array_job_id: u32,
    #[n(2)] pub array_task_id: u32,
    #[n(3)] pub het_job_id: u32,
    #[n(4)] pub het_job_offset: u32,
    #[n(5)] pub pending_tasks: Option<TaskRange>,
    #[n(6)] pub uid: u32,
    #[n(7)] pub gid: u32,
    #[b(8)] pub cluster: Raw<'a>,
    #[b(9)] pub user: Raw<'a>,
    #[b(10)] pub account: Raw<'a>,
    #[b(11)] pub partition: Raw<'a>,
    #[b(12)] pub qos: Raw<'a>,
    #[b(13)] pub name: Raw<'a>,
    #[b(14)] pub comment: Raw<'a>,
    #[b(15)] pub work_dir: Raw<'a>,
    #[b(16)] pub reservation: Raw<'a>,
    #[b(17)] pub constraints: Raw<'a>,
    #[b(18)] pub wckey: Raw<'a>,
    #[b(19)] pub submit_line: Raw<'a>,
    #[b(20)] pub command: Raw<'a>,
    #[b(21)] pub stdout_path: Raw<'a>,
    #[b(22)] pub reason: Raw<'a>,
    #[n(23)] pub priority: u32,
    #[n(24)] pub is_batch: bool,
    #[n(25)] pub base_state: u32,
    #[n(26)] pub requeued: bool,
    #[n(27)] pub resizing: bool,
    #[n(28)] pub revoked: bool,
    #[n(29)] pub wait_status: u32,
    #[n(30)] pub cancelled_by: u32,
    #[n(31)] pub restarts: u32,
    #[n(32)] pub submit: i64,
    #[n(33)] pub eligible: i64,
    #[n(34)] pub start: i64,
    #[n(35)] pub end: i64,
    #[n(36)] pub last_resize: i64,
    #[n(37)] pub last_suspend_or_resume: i64,
    #[n(38)] pub seconds_run_before_suspend: i64,
    #[n(39)] pub time_limit_minutes: u32,
    #[b(40)] pub node_list: Raw<'a, MAX_LIST>,
    #[b(41)] pub failed_node: Raw<'a>,
    #[n(42)] pub nodes_requested: u32,
    #[n(43)] pub tasks_requested: u32,
    #[b(44)] pub requested_tres: Raw<'a, MAX_LIST>,
    #[b(45)] pub allocated_tres: Raw<'a, MAX_LIST>,
    #[b(46)] pub requested_tres_by_name: Raw<'a, MAX_LIST>,
    #[b(47)] pub allocated_tres_by_name: Raw<'a, MAX_LIST>,
    #[n(48)] pub billing: f64,
    /// `None` when there were too many types to copy.
    #[b(49)] pub requested_gres: Option<Vec<Gres<'a>>>,
    #[b(50)] pub allocated_gres: Option<Vec<Gres<'a>>>,
    /// The last resize that we were told of for this job id.
    #[n(51)] pub noted_resize: Option<Resize>,
    /// `None` in what an earlier version has left in shared memory.
    #[b(52)] pub stderr_path: Option<Raw<'a>>,
    #[n(53)] pub layout: Option<Layout>,
}

/// One line of a job's GPUs or shards. Any count may be 0 for "not given".
#[derive(Encode, Decode)]
#[rustfmt::skip]
pub struct Gres<'a> {
    #[n(0)] pub is_shard: bool,
    #[b(1)] pub kind: Raw<'a>,
    #[n(2)] pub total: u64,
    #[n(3)] pub per_job: u64,
    #[n(4)] pub per_node: u64,
    #[n(5)] pub per_task: u64,
}

/// One of Slurm's strings. A byte beyond the limit is kept, to tell that it was cut.
#[derive(Encode, Decode)]
#[cbor(transparent)]
pub struct Raw<'a, const LIMIT: usize = MAX_TEXT>(#[b(0)] &'a ByteSlice);

impl<'a, const LIMIT: usize> Raw<'a, LIMIT> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.get(..=LIMIT).unwrap_or(bytes).into())
    }

    pub fn text(&self) -> Option<Text> {
        if self.0.len() <= LIMIT {
            return Text::non_empty(&String::from_utf8_lossy(self.0));
        }
        let kept = String::from_utf8_lossy(&self.0[..LIMIT]);
        Some(format!("{}...", kept.trim_end_matches(char::REPLACEMENT_CHARACTER)).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(Raw::<6>::new("ééé".as_bytes()).text().as_deref(), Some("ééé"));
        assert_eq!(Raw::<5>::new("ééé".as_bytes()).text().as_deref(), Some("éé..."));
        assert_eq!(Raw::<5>::new("éééé".as_bytes()).text().as_deref(), Some("éé..."));
        assert_eq!(Raw::<5>::new(b"").text(), None);
    }
}
