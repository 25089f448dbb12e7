//! The checks of `sledger doctor`. Each says what it found and, if that is bad, the cure.

mod access;
mod coverage;
mod daemons;
mod finding;
mod jobcomp;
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
    finding::{Finding, Status},
    site::{Site, check as check_site},
};

/// The files that Slurm and we read, and the plugins that they name.
pub fn check_configuration() -> Vec<Finding> {
    let mut findings = slurm_conf::check();
    if crate::system::settings::slurm_conf().is_file() {
        findings.extend(jobcomp::check().into_iter().chain(spank::check()));
    }
    findings.extend(settings::check());
    findings
}
