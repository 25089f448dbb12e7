//! The symbols that Slurm looks up. One set serves every release: each ignores the names that it
//! does not know, and arguments that only some releases pass are not read.
//!
//! Every hook reports success, since slurmctld exits when some of them fail.

#![allow(unsafe_code, reason = "exports C symbols")]
#![allow(non_upper_case_globals, reason = "Slurm chose the names")]

use std::{
    ffi::{c_int, c_void},
    ptr,
};

use sledger_plugin_common::{catch, guard, log, plugin_version, version::POINT_RELEASE};

use crate::{plugin, slurm};

const SUCCESS: c_int = 0;

#[unsafe(no_mangle)]
static plugin_name: [u8; 28] = *b"slurm-ledger job completion\0";
#[unsafe(no_mangle)]
static plugin_type: [u8; 16] = *b"jobcomp/sledger\0";
plugin_version!(slurm::BUILT_FOR_SLURM, POINT_RELEASE);

/// Why the shim must not be called, since it would misread this Slurm's memory or call what is not there.
fn unfitness() -> Option<String> {
    let lacking = || (!slurm::is_linked()).then(|| "needs a function that this Slurm lacks".to_owned());
    plugin_version.staleness(slurm::BUILT_FOR_SLURM).or_else(lacking)
}

#[unsafe(no_mangle)]
extern "C" fn jobcomp_p_set_location() -> c_int {
    guard("set_location", || {
        if let Some(why) = unfitness() {
            log::error(format_args!(
                "jobcomp_sledger.so {why}, so it records no jobs. Build it for this Slurm, and restart slurmctld"
            ));
        } else if slurm::in_controller() {
            let [cluster, parameters] =
                [slurm::cluster(), slurm::parameters()].map(Option::unwrap_or_default);
            plugin::start(slurm::location(), &cluster, &parameters);
        }
    });
    SUCCESS
}

/// Called when slurmctld stops, and when a backup controller hands back control.
#[unsafe(no_mangle)]
extern "C" fn fini() -> c_int {
    guard("fini", plugin::stop);
    SUCCESS
}

/// Up to Slurm 24.11.
///
/// # Safety
/// `job` is null or a `job_record_t` that stays locked during the call.
#[unsafe(no_mangle)]
unsafe extern "C" fn jobcomp_p_log_record(job: *mut c_void) -> c_int {
    if unfitness().is_some() {
        return SUCCESS;
    }
    // SAFETY: the caller's promise is passed on, and the shim knows this Slurm's layout.
    match catch("copy_job", || unsafe { slurm::job(job) }) {
        Ok(None) => {}
        Ok(Some(mut job)) => {
            if let Err(panicked) = catch("record_job", || plugin::record(&mut job)) {
                guard("tell_loss", || plugin::lose(format_args!("job {}", job.job_id), panicked));
            }
        }
        Err(panicked) => {
            guard("tell_loss", || plugin::lose("a job", panicked));
        }
    }
    SUCCESS
}

/// From Slurm 25.05.
///
/// # Safety
/// As for [`jobcomp_p_log_record`].
#[unsafe(no_mangle)]
unsafe extern "C" fn jobcomp_p_record_job_end(job: *mut c_void, _event: u32) -> c_int {
    // SAFETY: the caller's promise is passed on.
    unsafe { jobcomp_p_log_record(job) }
}

#[unsafe(no_mangle)]
extern "C" fn jobcomp_p_record_job_start(_job: *mut c_void, _event: u32) -> c_int {
    SUCCESS
}

/// What `sacct -c` calls.
#[unsafe(no_mangle)]
extern "C" fn jobcomp_p_get_jobs(_conditions: *mut c_void) -> *mut c_void {
    guard("get_jobs", || log::error("sacct -c cannot read the ledger: run `sledger jobs` instead"));
    ptr::null_mut()
}
