//! The checks of `sledger doctor`. Each says what it found and, if that is bad, the cure.

mod access;
mod backup_controller;
mod coverage;
mod daemons;
mod finding;
mod gpu;
pub mod health;
mod holds;
mod jobcomp;
mod mail;
mod permissions;
mod plugin_file;
mod queue;
mod settings;
mod site;
mod slurm_conf;
mod spank;
mod store;
mod transport;

pub use self::{
    finding::{Check, Finding, Status},
    gpu::check as check_gpus,
    holds::check as check_holds,
    mail::check as check_mail,
    site::{Site, check as check_site},
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Daemon {
    Slurmctld,
    Slurmd,
}

/// The plugin that this daemon would load. Nothing needs to be running.
pub fn check_before_start(daemon: Daemon) -> Vec<Finding> {
    match daemon {
        _ if !sledger_site::settings::slurm_conf().is_file() => slurm_conf::check(),
        Daemon::Slurmctld => vec![jobcomp::check_before_start()],
        Daemon::Slurmd => spank::check(),
    }
}

/// The files that Slurm and we read, and the plugins that they name.
pub fn check_configuration() -> Vec<Finding> {
    let mut findings = slurm_conf::check();
    if sledger_site::settings::slurm_conf().is_file() {
        findings.extend(jobcomp::check().into_iter().chain(spank::check()));
    }
    findings.extend(settings::check());
    findings
}
