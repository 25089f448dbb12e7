//! The reports. Each has a folder with its question, its logic and its views.

pub mod accounts;
pub mod advice;
mod annual;
pub mod batsim;
pub mod books;
pub mod digest;
pub mod export;
pub mod holds;
pub mod job;
pub mod jobs;
pub mod lab;
pub mod metrics;
pub mod my_jobs;
pub mod nodes;
pub mod overview;
pub mod question;
pub mod roofline;
#[cfg(test)]
#[path = "../../../tests/seeded.rs"]
mod seeded;
pub mod selection;
pub mod statement;
pub mod stats;
pub mod top;
pub mod usage;
pub mod utilization;
pub mod waits;
pub mod warnings;
pub mod waste;
pub mod workflows;

#[cfg(test)]
use seeded::seeded;
