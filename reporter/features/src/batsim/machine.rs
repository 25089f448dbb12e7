//! How large the simulated machine must be.

use sledger_model::swf::{Field, Machine, SwfJob};
use sledger_record::Timestamp;

use super::swf::Load;

/// Follows what the jobs held, selected or not, while they really ran.
#[derive(Default)]
pub struct Sizing {
    /// In the history's processors.
    held: Load,
    /// The valid jobs, before and after the size function.
    before: Load,
    after: Load,
}

/// A job whose wait is unknown is taken to have started at once.
fn span(job: &SwfJob) -> Option<(Timestamp, Timestamp)> {
    let start = job.known(Field::Submit)? + job.known(Field::Wait).unwrap_or(0.0);
    Some((Timestamp(start as i64), Timestamp((start + job.known(Field::Run)?).ceil() as i64)))
}

impl Sizing {
    /// For a trace whose header does not give the machine's size.
    pub fn add_held(&mut self, job: &SwfJob) {
        let held = job.known(Field::Allocated).or(job.known(Field::Requested));
        self.held.add(span(job), held.map(|held| held.ceil() as u32));
    }

    pub fn add_resized(&mut self, job: &SwfJob, before: f64, after: f64) {
        self.before.add(span(job), Some(before as u32));
        self.after.add(span(job), Some(after as u32));
    }

    pub fn moments(&self) -> usize {
        [&self.held, &self.before, &self.after].into_iter().map(Load::moments).sum()
    }

    /// The real machine, scaled as the size function scales the most that was in use at once.
    pub fn resources(&mut self, machine: Machine) -> u64 {
        let real = machine.processors.unwrap_or_else(|| self.held.peak().max(machine.nodes.unwrap_or(0)));
        match (u64::from(self.before.peak()), u64::from(self.after.peak())) {
            (0, _) => real.into(),
            (before, after) => (u64::from(real) * after).div_ceil(before),
        }
    }
}
