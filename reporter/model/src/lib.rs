//! Runs, the questions that can be asked of them, and their fields. Nothing here reads or writes anything.

pub mod accounts;
pub mod answer;
pub mod books;
pub mod bounds;
pub mod calendar;
pub mod charging;
pub mod clock;
pub mod condition;
pub mod definition;
pub mod distribution;
pub mod fact;
pub mod failure;
pub mod fields;
pub mod gpu_share;
pub mod grouping;
pub mod hosts;
pub mod inquiry;
pub mod interactive;
pub mod io_point;
pub mod job_limits;
pub mod key;
pub mod limits;
pub mod machine;
pub mod merge;
pub mod money;
pub mod named_period;
pub mod node_gpus;
pub mod notice;
pub mod output_path;
pub mod query;
pub mod queue;
pub mod recurring;
pub mod rule;
pub mod run;
pub mod sample;
#[cfg(test)]
#[path = "../../../tests/seeded.rs"]
mod seeded;
pub mod signs;
pub mod spans;
pub mod swf;
pub mod table;
pub mod totals;
pub mod user_name;
pub mod verdict;
pub mod waits;
pub mod why;
pub mod workflow;

#[cfg(test)]
use seeded::seeded;
