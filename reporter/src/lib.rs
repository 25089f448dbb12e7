//! The `sledger` command. Its interface is the command line: this library only exists to be tested.

mod calendar;
mod cli;
mod diagnostics;
pub mod import;
pub mod input;
pub mod merge;
mod names;
pub mod query;
pub mod render;
mod report;
pub mod run;
pub mod settings;
pub mod slurm_command;
pub mod store;

pub use cli::main;
