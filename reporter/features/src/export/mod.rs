//! The history in other programs' formats.

pub mod anonymous;
pub mod months;
pub mod ondemand;
pub mod parquet;
pub mod pruned_runs;
pub mod sacct;
pub mod swf;
pub mod xdmod;
