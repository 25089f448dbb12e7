//! TODO

pub mod missing_columns;
pub mod options;
pub mod words;
