//! Lists of runs and of arrays.

pub mod arrays;
pub mod browse;
pub mod html;
pub mod listing;
pub mod parsable;
mod question;
pub mod sacct_habits;
mod stalled;
pub use self::question::{Layout, Question};
