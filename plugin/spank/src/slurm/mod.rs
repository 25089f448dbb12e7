//! What slurmstepd tells a plugin about its step.

#![allow(unsafe_code, reason = "calls the SPANK interface")]

pub mod gres;

use std::{
    env,
    ffi::{CStr, c_char, c_int},
};

use sledger_record::{NodeRecord, StepId, Text, Usage};

pub use self::bindings::BUILT_FOR_SLURM;
use self::bindings::*;
use crate::probe::Pid;

#[allow(dead_code, non_camel_case_types, non_upper_case_globals, clippy::undocumented_unsafe_blocks)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

/// The program that has loaded us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Slurmstepd,
    Slurmd,
    /// srun, sbatch, salloc, or a prolog.
    Other,
}

pub fn context() -> Context {
    // SAFETY: it takes no arguments, and may be called from any hook.
    match unsafe { spank_context() } {
        bindings::spank_context_S_CTX_REMOTE => Context::Slurmstepd,
        bindings::spank_context_S_CTX_SLURMD => Context::Slurmd,
        _ => Context::Other,
    }
}

/// # Safety
/// `words` points to `count` C strings.
pub unsafe fn words(count: c_int, words: *const *const c_char) -> Vec<String> {
    // SAFETY: the caller promises it for every index below `count`.
    let word = |index| unsafe { CStr::from_ptr(*words.add(index)) }.to_string_lossy().into_owned();
    (0..usize::try_from(count).unwrap_or(0)).map(word).collect()
}

/// The handle that Slurm passes to a hook, valid until the hook returns.
#[repr(transparent)]
pub struct Spank(spank_t);

impl Spank {
    /// A record that says which step this is, and nothing more yet.
    pub fn identity(&self) -> Result<NodeRecord, String> {
        let required = |item, name| self.number(item).ok_or(format!("Slurm did not tell its {name}"));
        let step = StepId::from_slurm(required(spank_item_S_JOB_STEPID, "step id")?);
        Ok(NodeRecord {
            cluster: cluster_name(),
            job: required(spank_item_S_JOB_ID, "job id")?,
            uid: required(spank_item_S_JOB_UID, "user id")?,
            user: None,
            step,
            // From slurmstepd's own environment, not the job's.
            node: env::var("SLURMD_NODENAME").map_err(|_| "Slurm did not tell the node's name")?.into(),
            tasks: self.number(spank_item_S_JOB_LOCAL_TASK_COUNT),
            step_nodes: match step {
                StepId::BATCH | StepId::INTERACTIVE => Some(1),
                _ => self.number(spank_item_S_JOB_NNODES),
            },
            cores: self.cores(),
            // The rest is known once the step has ended.
            restarts: None,
            start_ms: 0,
            end_ms: 0,
            usage: Usage::default(),
            timeline: None,
            gpus: None,
            wait_status: None,
            live: None,
            programs: None,
            stalls: None,
            original: None,
        })
    }

    /// A batch step's environment has the count only once its script has ended, and only after a
    /// requeue. Other steps inherit it from that script, if at all. `S_SLURM_RESTART_COUNT` is always 0.
    pub fn restarts(&self, step: StepId) -> Option<u32> {
        let count = self.variable(c"SLURM_RESTART_COUNT").and_then(|count| count.parse().ok());
        count.or((step == StepId::BATCH).then_some(0))
    }

    /// `None` in the extern step, which has no tasks.
    pub fn task_pid(&self) -> Option<Pid> {
        self.number(spank_item_S_TASK_PID)
    }

    /// Only in `task_exit`.
    pub fn task_wait_status(&self) -> Option<u32> {
        self.number(spank_item_S_TASK_EXIT_STATUS)
    }

    /// A variable of the job's environment.
    pub fn variable(&self, name: &CStr) -> Option<String> {
        let mut value = [0_u8; 1024];
        // SAFETY: the handle is valid, `name` is a C string, and the buffer is as long as we say.
        let status =
            unsafe { spank_getenv(self.0, name.as_ptr(), value.as_mut_ptr().cast(), value.len() as c_int) };
        let value = CStr::from_bytes_until_nul(&value).ok().filter(|_| status == 0)?;
        Some(value.to_string_lossy().into_owned())
    }

    /// How many the job holds on this node.
    fn cores(&self) -> Option<u32> {
        let mut list: *const c_char = std::ptr::null();
        // SAFETY: the handle is valid, and this item is null or a C string that lives as long as the step.
        let list = unsafe {
            let is_given = spank_get_item(self.0, spank_item_S_JOB_ALLOC_CORES, &raw mut list) == 0;
            (is_given && !list.is_null()).then(|| CStr::from_ptr(list))?
        };
        let count = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
        };
        list.to_str().ok()?.split(',').try_fold(0_u32, |sum, range| sum.checked_add(count(range)?))
    }

    fn number(&self, item: spank_item_t) -> Option<u32> {
        let mut value = 0_u32;
        // SAFETY: the handle is valid, and each item that this module asks for is one 32-bit integer.
        (unsafe { spank_get_item(self.0, item, &raw mut value) } == 0).then_some(value)
    }
}

/// From slurm.conf. The job's `SLURM_CLUSTER_NAME` is its user's to set.
fn cluster_name() -> Option<Text> {
    // SAFETY: the configuration stays as it is in slurmstepd. Its name is null or a C string.
    unsafe {
        let name = Some((*configuration()?).cluster_name).filter(|name| !name.is_null())?;
        Text::non_empty(&CStr::from_ptr(name).to_string_lossy())
    }
}

pub fn slurm_user() -> Option<u32> {
    // SAFETY: the configuration stays as it is in slurmstepd.
    Some(unsafe { (*configuration()?).slurm_user_id })
}

/// Filled before any plugin is loaded. Slurm refuses a plugin from a release with another layout.
fn configuration() -> Option<*const slurm_conf_t> {
    // SAFETY: it only looks up a C string.
    let conf = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"slurm_conf".as_ptr()) };
    (!conf.is_null()).then(|| conf.cast_const().cast())
}
