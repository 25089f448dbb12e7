//! `jobcomp/sledger`: appends a record to the store's inbox whenever a run of a job ends.
//!
//! slurmctld calls the hook with its job and node locks held, so the hook only copies the job.

mod convert;
mod hooks;
mod inbox;
mod job;
mod mirror;
mod plugin;
mod presence;
mod queue;
mod resizes;
mod resources;
mod slurm;
mod writer;
