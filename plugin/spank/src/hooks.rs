//! The symbols that Slurm looks up. Every hook reports success, since a failure would end the job.

#![allow(unsafe_code, reason = "exports C symbols")]
#![allow(non_upper_case_globals, reason = "Slurm chose the names")]

use std::{
    ffi::{c_char, c_int},
    sync::OnceLock,
};

use sledger_gpu::Allocation;
use sledger_plugin_common::{catch, log, plugin_version, version::RELEASE};
use sledger_record::NodeRecord;
use sledger_wire::Arguments;

use crate::{
    deliver::deliver,
    error_log,
    slurm::{self, Context, Spank, gres},
    step::Step,
};

const SUCCESS: c_int = 0;

#[unsafe(no_mangle)]
static plugin_name: [u8; 8] = *b"sledger\0";
#[unsafe(no_mangle)]
static plugin_type: [u8; 6] = *b"spank\0";
plugin_version!(slurm::BUILT_FOR_SLURM, RELEASE);

/// A slurmstepd runs one step. In every other program this stays empty.
static STEP: OnceLock<Step> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_init(spank: Spank, count: c_int, words: *const *const c_char) -> c_int {
    let context = slurm::context();
    if let Some(why) = plugin_version.staleness(slurm::BUILT_FOR_SLURM) {
        if context == Context::Slurmd {
            log::error(format_args!(
                "spank_sledger.so {why}, so it measures no steps. Build it for this Slurm"
            ));
        }
        return SUCCESS;
    }
    if context == Context::Other {
        return SUCCESS;
    }
    hook("spank_init", || {
        // SAFETY: Slurm passes the words of our line in plugstack.conf, and their number.
        let Arguments { destination, live, programs, mistakes } =
            Arguments::parse(&unsafe { slurm::words(count, words) });
        if context == Context::Slurmd {
            mistakes.iter().for_each(log::error);
            return Ok(());
        }
        let destination = destination.ok_or_else(|| mistakes.join("; "))?;
        let identity = spank.identity()?;
        let gpus = Allocation::of(
            identity.step,
            |name| spank.variable(name),
            gres::device_files,
            gres::shard_counts,
            gres::confines_steps,
        );
        STEP.get_or_init(|| Step::new(identity, destination, gpus, programs)).start_threads(live);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_task_post_fork(spank: Spank) -> c_int {
    step_hook("spank_task_post_fork", |step| {
        step.task_forked(spank.task_pid());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_task_exit(spank: Spank) -> c_int {
    step_hook("spank_task_exit", |step| {
        step.task_ended(spank.task_wait_status());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_exit(spank: Spank) -> c_int {
    step_hook("spank_exit", |step| match step.finish() {
        Some(record) => {
            deliver(step.destination(), NodeRecord { restarts: spank.restarts(record.step), ..record })
        }
        None => Ok(()),
    })
}

fn step_hook(name: &'static str, body: impl FnOnce(&Step) -> Result<(), String>) -> c_int {
    STEP.get().map_or(SUCCESS, |step| hook(name, || body(step)))
}

fn hook(name: &'static str, body: impl FnOnce() -> Result<(), String>) -> c_int {
    if let Err(cause) = catch(name, body).unwrap_or_else(|panicked| Err(panicked.to_string())) {
        let _ = catch("complain", || {
            if let Some(step) = STEP.get() {
                step.abandon();
            }
            let what = STEP.get().map_or("a step".to_owned(), Step::to_string);
            error_log::tell("sledger-steps", &format!("{what} was not recorded"), &cause);
        });
    }
    SUCCESS
}
