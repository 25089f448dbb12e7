//! `sledger roofline`, as rows.

use std::io::Write;

use anyhow::Result;
use sledger_draw::Style;
use sledger_model::{answer::Caveat, io_point::Point, run::Run, table::human::count};

use super::{Counts, EachPoint, Survey, points_of, views};
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Question {
    /// Rows in the table: those that moved the most bytes
    #[arg(short = 'n', long, value_name = "N", default_value_t = 40)]
    pub limit: usize,
    /// What the plugin's operations are [default: storage, unless no job has that count]
    #[arg(long, value_name = "KIND", value_enum, ignore_case = true)]
    counts: Option<Counts>,
}

impl Question {
    pub fn counts(&self, selection: &Selection) -> Result<Counts> {
        self.counts.map_or_else(|| Counts::suiting(selection.inquiry, &selection.filter), Ok)
    }

    /// Visits the points of the selected runs for which `is_wanted` holds, and says what those leave out.
    pub fn each_point(
        &self,
        selection: &Selection,
        (counts, is_wanted): (Counts, &dyn Fn(&Run) -> bool),
        visit: &mut dyn FnMut(Point) -> Result<()>,
    ) -> Result<()> {
        let mut with_calls_only = 0;
        selection.scan(|run| {
            let has = |counts: Counts| counts.of(&run.usage).is_some();
            with_calls_only += u64::from(has(Counts::Syscall) && (counts == Counts::Syscall || !has(counts)));
            if is_wanted(run) { points_of(run, counts).into_iter().try_for_each(&mut *visit) } else { Ok(()) }
        })?;
        let remark = match (counts, self.counts) {
            (Counts::Storage, _) => format!(
                "{} left out, for lack of a count of requests to storage; --counts syscall has them",
                count(with_calls_only, "job")
            ),
            (Counts::Syscall, None) => {
                "no job has a count of requests to storage, so these are system calls, also on pipes and the cache".into()
            }
            (Counts::Syscall, Some(_)) => return Ok(()),
        };
        selection.inquiry.caveats.extend((with_calls_only > 0).then_some(Caveat::Remark(remark)));
        Ok(())
    }
}

impl crate::question::Question for Question {
    const COMMAND: &str = "roofline";

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        let counts = self.counts(selection)?;
        let each: EachPoint = &|visit| self.each_point(selection, (counts, &|_| true), visit);
        views::write_rows(out, style, &Survey::of(each, None)?, each, self.limit)
    }
}
