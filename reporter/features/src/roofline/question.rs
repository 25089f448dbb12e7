//! `sledger roofline`, as rows.

use std::io::Write;

use anyhow::Result;
use sledger_draw::Style;

use super::{EachPoint, Survey, points_of, views};
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Question {
    /// Rows in the table: those that moved the most bytes
    #[arg(short = 'n', long, value_name = "N", default_value_t = 40)]
    pub limit: usize,
}

impl crate::question::Question for Question {
    const COMMAND: &str = "roofline";

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        let each: EachPoint =
            &|visit| selection.scan(|run| points_of(run).into_iter().try_for_each(&mut *visit)).map(drop);
        views::write_rows(out, style, &Survey::of(each, None)?, each, self.limit)
    }
}
