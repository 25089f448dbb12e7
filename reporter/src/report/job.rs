//! What one run held and did not use.

use sledger_record::{Bytes, State};

use crate::model::run::Run;

/// Hours of allocation that went unused; each is unknown unless the run's whole usage is known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Unused {
    pub cpu_hours: Option<f64>,
    pub memory: Option<Bytes>,
    pub memory_gib_hours: Option<f64>,
    pub gpu_hours: Option<f64>,
}

pub fn unused(run: &Run) -> Unused {
    let Some(hours) = run.elapsed().map(|elapsed| elapsed.hours()).filter(|_| run.usage_is_whole()) else {
        return Unused::default();
    };
    let idle = |held: Option<u32>, busy: Option<f64>| Some(f64::from(held?) * hours * (1.0 - busy?).max(0.0));
    let memory = run.memory().zip(run.usage.peak_memory).map(|(held, peak)| match run.state() {
        // The peak that killed it was never recorded.
        Some(State::OutOfMemory) => Bytes(0),
        _ => Bytes(held.0.saturating_sub(peak.0)),
    });
    Unused {
        cpu_hours: idle(run.cpus(), run.cpu_efficiency().filter(|_| !run.cpu_is_implausible())),
        memory,
        memory_gib_hours: memory.map(|memory| memory.gib() * hours),
        gpu_hours: idle(run.gpus(), run.usage.gpu_utilization()),
    }
}
