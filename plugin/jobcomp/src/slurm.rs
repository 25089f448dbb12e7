//! A safe view of what the shim copies out of Slurm.

#![allow(unsafe_code, reason = "calls the shim and reads Slurm's strings")]

use std::{
    ffi::{CStr, OsStr, c_char, c_void},
    iter,
    ops::Deref,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

pub use ffi::{BUILT_FOR_SLURM, SLEDGER_INFINITE as INFINITE, SLEDGER_NO_VALUE as NO_VALUE};
use sledger_record::{Text, frame::MAX_FRAME};

#[allow(non_camel_case_types, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod ffi {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

/// Longer text from a user is cut short, so that no user can make a record too large to keep.
const MAX_TEXT: usize = 4096;
/// For what Slurm itself writes, such as the list of a job's nodes.
const MAX_LIST: usize = MAX_FRAME / 4;

/// Whether Slurm has all that the shim refers to. Nothing else here may be called unless it does.
pub fn is_linked() -> bool {
    // SAFETY: takes nothing, and only compares addresses.
    unsafe { ffi::sledger_is_linked() }
}

pub fn in_controller() -> bool {
    // SAFETY: takes nothing, and may be called at any time.
    unsafe { ffi::sledger_in_controller() }
}

/// `JobCompLoc`. Only for `set_location`, during which Slurm keeps its settings still.
pub fn location() -> Option<PathBuf> {
    // SAFETY: the shim gives null or Slurm's C string, which is copied at once.
    unsafe { bytes(ffi::sledger_location()) }.map(|path| OsStr::from_bytes(path).into())
}

/// `JobCompParams`. Likewise only for `set_location`.
pub fn parameters() -> Option<Text> {
    // SAFETY: the shim gives null or Slurm's C string.
    unsafe { text(ffi::sledger_parameters(), MAX_LIST) }
}

/// `ClusterName`. Likewise only for `set_location`.
pub fn cluster() -> Option<Text> {
    // SAFETY: the shim gives null or Slurm's C string.
    unsafe { text(ffi::sledger_cluster(), MAX_TEXT) }
}

/// A job during a hook. Its numbers are fields, and its strings are methods.
pub struct Job(ffi::sledger_job);

/// One line of a job's GPUs or shards. Any count may be 0 for "not given".
pub struct Gres {
    pub is_shard: bool,
    pub kind: Option<Text>,
    pub total: u64,
    pub per_job: u64,
    pub per_node: u64,
    pub per_task: u64,
}

macro_rules! texts {
    ($limit:ident: $($field:ident)*) => {$(
        pub fn $field(&self) -> Option<Text> {
            // SAFETY: `new` had the shim fill this field, and was promised that the job outlives us.
            unsafe { text(self.0.$field, $limit) }
        }
    )*};
}

impl Job {
    /// # Safety
    /// `record` is null or a `job_record_t` that stays locked for as long as the result lives.
    pub unsafe fn new(record: *mut c_void) -> Option<Self> {
        (!record.is_null()).then(|| {
            let mut flat = ffi::sledger_job::default();
            // SAFETY: `record` is as promised, and `flat` is zeroed.
            unsafe { ffi::sledger_flatten_job(record, &mut flat) };
            Self(flat)
        })
    }

    texts!(MAX_TEXT: cluster user account partition qos name comment work_dir);
    texts!(MAX_TEXT: reservation constraints wckey submit_line command stdout_path reason failed_node);
    texts!(MAX_LIST: node_list requested_tres allocated_tres requested_tres_by_name allocated_tres_by_name);

    /// The array tasks that have not started, in rising order.
    pub fn pending_tasks(&self) -> impl Iterator<Item = u32> {
        let next = |from: i64| {
            let bitmap = Some(self.0.pending_tasks).filter(|bitmap| !bitmap.is_null())?;
            // SAFETY: the bitmap is the job's, and the shim stays within its size.
            u32::try_from(unsafe { ffi::sledger_next_task(bitmap, from) }).ok()
        };
        iter::successors(next(0), move |task| next(i64::from(*task) + 1))
    }

    /// `None` when there were too many types to copy.
    pub fn requested_gres(&self) -> Option<Vec<Gres>> {
        Self::gres(&self.0.requested_gres)
    }

    pub fn allocated_gres(&self) -> Option<Vec<Gres>> {
        Self::gres(&self.0.allocated_gres)
    }

    fn gres(list: &ffi::sledger_gres_list) -> Option<Vec<Gres>> {
        let copy = |entry: &ffi::sledger_gres| Gres {
            is_shard: entry.is_shard,
            // SAFETY: both callers pass a list that the shim filled for a job that is still locked.
            kind: unsafe { text(entry.kind, MAX_TEXT) },
            total: entry.total,
            per_job: entry.per_job,
            per_node: entry.per_node,
            per_task: entry.per_task,
        };
        Some(list.entries.get(..list.length)?.iter().map(copy).collect())
    }
}

impl Deref for Job {
    type Target = ffi::sledger_job;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// # Safety
/// `string` is null or a C string that outlives the result.
unsafe fn bytes<'a>(string: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: as promised, and not null.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_bytes())
}

/// # Safety
/// `string` is null or a C string.
unsafe fn text(string: *const c_char, limit: usize) -> Option<Text> {
    // SAFETY: as promised; the bytes are copied before we return.
    unsafe { bytes(string) }.and_then(|bytes| capped(bytes, limit))
}

fn capped(bytes: &[u8], limit: usize) -> Option<Text> {
    if bytes.len() <= limit {
        return Text::non_empty(&String::from_utf8_lossy(bytes));
    }
    let kept = String::from_utf8_lossy(&bytes[..limit]);
    Some(format!("{}...", kept.trim_end_matches(char::REPLACEMENT_CHARACTER)).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(capped("ééé".as_bytes(), 6).as_deref(), Some("ééé"));
        assert_eq!(capped("ééé".as_bytes(), 5).as_deref(), Some("éé..."));
        assert_eq!(capped(b"", 5), None);
    }
}
