//! What both plugins need to run safely inside Slurm: a panic barrier, Slurm's log, and a limit on repeats.

mod barrier;
pub mod log;
mod losses;

pub use barrier::{Panicked, catch, guard};
pub use losses::Losses;
