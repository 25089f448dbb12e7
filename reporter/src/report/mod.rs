//! The reports. They take runs and give rows, and know neither SQL nor output formats.

pub mod accounts;
pub mod advice;
pub mod arrays;
pub mod batsim;
pub mod books;
pub mod budgets;
pub mod digest;
pub mod follow_up;
pub mod job;
pub mod job_news;
pub mod job_timeline;
pub mod lab;
pub mod lacking;
pub mod metrics;
pub mod months;
pub mod overview;
pub mod roofline;
pub mod statement;
pub mod stats;
pub mod swf;
pub mod top;
pub mod usage;
pub mod utilization;
pub mod warnings;
pub mod waste;
pub mod workflow;
