//! Runs, the questions that can be asked of them, and their fields. Nothing here reads or writes anything.

pub mod calendar;
pub mod definition;
pub mod fields;
pub mod io_point;
pub mod key;
pub mod query;
pub mod queue;
pub mod run;
pub mod sums;
pub mod swf;
pub mod workflow;
