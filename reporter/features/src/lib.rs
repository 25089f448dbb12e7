//! The reports. They take runs and give rows, and know neither SQL nor output formats.

pub mod accounts;
pub mod advice;
pub mod batsim;
pub mod books;
pub mod digest;
pub mod export;
pub mod job;
pub mod jobs;
pub mod lab;
pub mod metrics;
pub mod overview;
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
pub mod warnings;
pub mod waste;
pub mod workflows;

#[cfg(test)]
use seeded::seeded;
