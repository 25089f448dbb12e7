//! Black-box tests of the `sledger` binary, one module a command.

mod formats;
mod help;
mod job;
mod jobs;
mod store;
mod support;
mod usage;
