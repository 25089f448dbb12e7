//! Runs, the questions that can be asked of them, and their fields. Nothing here reads or writes anything.

pub mod accounts;
pub mod books;
pub mod calendar;
pub mod clock;
pub mod condition;
pub mod definition;
pub mod distribution;
pub mod entry;
pub mod fact;
pub mod failure;
pub mod fields;
pub mod grouping;
pub mod hosts;
pub mod io_point;
pub mod key;
pub mod money;
pub mod output_path;
pub mod query;
pub mod queue;
pub mod recurring;
pub mod run;
pub mod swf;
pub mod totals;
pub mod why;
pub mod workflow;
