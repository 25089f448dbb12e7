//! Tests in real Slurm clusters, one module a topic. They need root or sudo, and build what they load.
//!
//! Clusters mostly sleep, so run many at once: `cargo test -p sledger-slurm-tests -- --test-threads 8`.

#[macro_use]
mod harness;

mod accounts;
mod advice;
mod advised_scripts;
mod cgroups;
mod configless;
mod controller_events;
mod controller_faults;
mod controller_restarts;
mod corrections;
mod devices;
mod doctor;
mod endings;
mod failover;
mod gpu_health;
mod gpus;
mod holds;
mod job_details;
mod live_import;
mod loads;
mod mail;
mod node_faults;
mod node_measurements;
mod packages;
mod prerequisites;
mod privacy;
mod programs;
mod reports;
mod restore;
mod running;
mod sacct_agreement;
mod soak;
mod sreport_agreement;
mod storage;
mod upgrade;
mod verdicts;
mod waits;
mod whole_cluster;
mod without_munge;
