//! What both plugins need to run safely inside Slurm: a panic barrier, Slurm's log, a limit on repeats,
//! and a way to stand down in another Slurm.

mod barrier;
pub mod log;
mod losses;
pub mod version;

pub use barrier::{Panicked, catch, guard};
pub use losses::Losses;
