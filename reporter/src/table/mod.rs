//! Typed cells and columns, and the words for a cell. The lowest floor: it knows nothing of jobs.

pub mod human;
pub mod time;
mod value;

pub use self::value::{Column, Heading, Value};
