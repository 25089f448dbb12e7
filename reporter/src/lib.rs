//! The `sledger` command. Its interface is the command line: this library only exists to be tested.

mod calendar;
mod cli;
mod diagnostics;
mod doctor;
mod import;
mod input;
mod merge;
mod names;
mod parallel;
mod query;
mod render;
mod report;
mod run;
mod serve;
mod settings;
mod slurm_command;
mod store;
mod sums;

pub use cli::main;

/// Property tests try the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
