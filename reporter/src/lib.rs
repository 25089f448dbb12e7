//! The `sledger` command. Its interface is the command line: this library only exists to be tested.

mod cli;
mod doctor;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;

pub use cli::main;
