//! `sledger advise`, for recurring jobs.

use std::io::Write;

use anyhow::Result;
use sledger_draw::Style;
use sledger_model::{answer::Caveat, table::human::count};

use super::{Advisor, MIN_RUNS, Recommendation, text};
use crate::selection::Selection;

const SHOWN_JOBS: usize = 10;

#[derive(clap::Args)]
pub struct Question {
    /// Lower no request on fewer runs
    #[arg(long, value_name = "N", default_value_t = MIN_RUNS, value_parser = clap::value_parser!(u32).range(1..))]
    pub min_runs: u32,
    /// Jobs to show: those that ran out of something, and then those that would save most
    #[arg(short = 'n', long, value_name = "N", default_value_t = SHOWN_JOBS)]
    limit: usize,
}

impl Question {
    pub fn ask(&self, selection: &Selection) -> Result<impl Iterator<Item = Recommendation> + use<>> {
        let advisor = Advisor::of_history(selection.inquiry, &selection.filter)?;
        if advisor.is_empty() {
            selection.check_columns()?;
        } else if advisor.unnamed > 0 {
            let runs = count(advisor.unnamed, "run");
            selection.add_caveat(Caveat::Unknown(format!("{runs} left out, for lack of the column JobName")));
        }
        Ok(advisor.into_rows(self.min_runs))
    }
}

impl crate::question::Question for Question {
    const COMMAND: &str = "advise";

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        match style.is_table() {
            true => Ok(text::write_most_pressing(out, self.ask(selection)?, self.limit)?),
            false => Ok(text::write_rows(out, style, self.ask(selection)?)?),
        }
    }
}
