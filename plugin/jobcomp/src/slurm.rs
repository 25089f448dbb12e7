//! A safe view of what the shim copies out of Slurm.

#![allow(unsafe_code, reason = "calls the shim and reads Slurm's strings")]

use std::{
    ffi::{CStr, OsStr, c_char, c_void},
    iter,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

pub use ffi::{BUILT_FOR_SLURM, SLEDGER_INFINITE as INFINITE, SLEDGER_NO_VALUE as NO_VALUE};
use sledger_record::{Layout, MemoryPer, TaskRange, Text};

use crate::job::{Gres, Job, MAX_LIST, MAX_TEXT, Raw};

#[allow(non_camel_case_types, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod ffi {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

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
pub fn location() -> PathBuf {
    // SAFETY: the shim gives null or Slurm's C string, which is copied at once.
    OsStr::from_bytes(unsafe { bytes(ffi::sledger_location()) }).into()
}

/// `JobCompParams`. Likewise only for `set_location`.
pub fn parameters() -> Option<Text> {
    // SAFETY: the shim gives null or Slurm's C string.
    Raw::<MAX_LIST>::new(unsafe { bytes(ffi::sledger_parameters()) }).text()
}

/// `ClusterName`. Likewise only for `set_location`.
pub fn cluster() -> Option<Text> {
    // SAFETY: the shim gives null or Slurm's C string.
    Raw::<MAX_TEXT>::new(unsafe { bytes(ffi::sledger_cluster()) }).text()
}

/// # Safety
/// `record` is null or a `job_record_t` that stays locked for as long as the result lives.
pub unsafe fn job<'a>(record: *mut c_void) -> Option<Job<'a>> {
    if record.is_null() {
        return None;
    }
    let mut flat = ffi::sledger_job::default();
    // SAFETY: `record` is as promised, and `flat` is zeroed.
    unsafe { ffi::sledger_flatten_job(record, &mut flat) };
    let next_task = |from: i64| {
        let bitmap = Some(flat.pending_tasks).filter(|bitmap| !bitmap.is_null())?;
        // SAFETY: the bitmap is the job's, and the shim stays within its size.
        u32::try_from(unsafe { ffi::sledger_next_task(bitmap, from) }).ok()
    };
    let pending_tasks = (flat.array_job_id > 0 && flat.array_task_id == NO_VALUE).then(|| {
        let tasks = Vec::from_iter(iter::successors(next_task(0), |task| next_task(i64::from(*task) + 1)));
        TaskRange::describe(&tasks, flat.max_running_tasks)
    });
    let gres = |list: &ffi::sledger_gres_list| {
        let copy = |&ffi::sledger_gres { is_shard, kind, total, per_job, per_node, per_task }| {
            // SAFETY: the shim gives null or one of the locked job's strings.
            Gres { is_shard, kind: Raw::new(unsafe { bytes(kind) }), total, per_job, per_node, per_task }
        };
        Some(list.entries.get(..list.length)?.iter().map(copy).collect())
    };
    macro_rules! with {
        (numbers: $($number:ident)*; texts: $($text:ident)*) => {
            Job {
                $($number: flat.$number,)*
                // SAFETY: the shim gives null or one of the locked job's strings.
                $($text: Raw::new(unsafe { bytes(flat.$text) }),)*
                pending_tasks,
                requested_gres: gres(&flat.requested_gres),
                allocated_gres: gres(&flat.allocated_gres),
                noted_resize: None,
                layout: Some(layout(&flat)),
                // SAFETY: as for the other strings.
                stderr_path: Some(Raw::new(unsafe { bytes(flat.stderr_path) })),
            }
        };
    }
    Some(with! {
        numbers: job_id array_job_id array_task_id het_job_id het_job_offset uid gid priority is_batch
            base_state requeued resizing revoked wait_status cancelled_by restarts submit eligible start end
            last_resize last_suspend_or_resume seconds_run_before_suspend time_limit_minutes nodes_requested
            tasks_requested billing;
        texts: cluster user account partition qos name comment work_dir reservation constraints wckey
            submit_line command stdout_path reason node_list failed_node requested_tres allocated_tres
            requested_tres_by_name allocated_tres_by_name
    })
}

/// # Safety
/// `string` is null or a C string that outlives the result.
unsafe fn bytes<'a>(string: *const c_char) -> &'a [u8] {
    // SAFETY: as promised, and not null.
    if string.is_null() { &[] } else { unsafe { CStr::from_ptr(string) }.to_bytes() }
}

fn layout(flat: &ffi::sledger_job) -> Layout {
    let given = |count: u32| Some(count).filter(|count| (1..NO_VALUE).contains(count));
    let (nodes, tasks_per_node) = (given(flat.nodes_requested).unwrap_or(1), given(flat.tasks_per_node));
    let tasks = given(flat.tasks_requested).or(nodes.checked_mul(tasks_per_node.unwrap_or(1)));
    let units = [
        (flat.has_memory_per_gpu, MemoryPer::Gpu),
        (flat.has_memory_per_cpu, MemoryPer::Cpu),
        (flat.has_memory_per_node, MemoryPer::Node),
    ];
    Layout {
        tasks,
        cpus_per_task: (!flat.has_cpus_per_gpu).then(|| given(flat.cpus_per_task).unwrap_or(1)),
        tasks_per_node: tasks_per_node.or(tasks.filter(|_| flat.most_nodes == 1)),
        memory_per: units.into_iter().find_map(|(is_given, unit)| is_given.then_some(unit)),
        is_exclusive: flat.is_exclusive,
    }
}
