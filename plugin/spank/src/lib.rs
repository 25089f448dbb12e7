//! `spank_sledger.so`: measures each step on each node, and hands on one record when the step ends.
//!
//! [`probe`] reads the kernel's counters, [`tally`] turns readings into figures, and [`step`] says when.

mod complaints;
mod deliver;
mod energy;
mod gpu;
mod hooks;
mod lookout;
mod memory;
mod os;
mod pace;
mod probe;
mod slurm;
mod snapshots;
mod step;
mod tally;
mod track;
