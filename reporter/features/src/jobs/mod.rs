//! Lists of runs and of arrays.

pub mod arrays;
pub mod browse;
pub mod html;
pub mod listing;
pub mod parsable;
pub mod sacct_habits;
