//! Black-box tests of the `sledger` binary, one module a command.

mod advise;
mod batsim;
mod compatibility;
mod export;
mod fast_paths;
mod formats;
mod help;
mod import;
mod job;
mod jobs;
mod lab;
mod manual;
mod overwriting;
mod report;
mod roofline;
mod sacct_cases;
mod serve;
mod settings;
mod stats;
mod store;
mod support;
mod swf;
mod usage;
mod workflow_comparison;
mod workflows;
