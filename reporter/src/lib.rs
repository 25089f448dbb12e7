//! The `sledger` command. Its interface is the command line: this library only exists to be tested.

mod cli;
mod columns;
mod doctor;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod import;
mod merge;
mod model;
mod notify;
mod render;
mod report;
mod serve;
mod store;
mod system;
mod table;
mod web;

pub use cli::main;

/// Property tests try the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
