//! What surrounds the program: files, settings, user names, threads, standard error and Slurm's commands.

pub mod account_holds;
pub mod child;
pub mod diagnostics;
pub mod forward;
pub mod input;
pub mod limiter;
pub mod lines;
pub mod names;
pub mod parallel;
pub mod progress;
#[cfg(test)]
#[path = "../../../tests/seeded.rs"]
mod seeded;
pub mod settings;
pub mod slurm_command;
pub mod slurm_programs;
pub mod temp_files;
pub mod terminal;

#[cfg(test)]
use seeded::seeded;
