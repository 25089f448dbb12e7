//! `spank_sledger.so`: measures each step on each node, and hands on one record when the step ends.
//!
//! [`probe`] reads the kernel's counters, [`tally`] turns readings into figures, and [`step`] says when.

mod deliver;
mod energy;
mod error_log;
mod gpu;
mod hooks;
mod memory;
mod os;
mod pace;
mod probe;
mod programs;
mod slurm;
mod snapshots;
mod spike_detector;
mod stalls;
mod step;
mod storage;
mod tally;
mod thread_states;
mod track;
