//! The reports. They take runs and give rows, and know neither SQL nor output formats.

pub mod fields;
pub mod job;
pub mod key;
pub mod lab;
pub mod stats;
pub mod totals;
pub mod usage;
pub mod workflow;
