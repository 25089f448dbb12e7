//! Shows how far a long task has come, and the time left: as a bar on a terminal, and else as a line each minute.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::diagnostics::{is_quiet, remark};

const BETWEEN_LINES: Duration = Duration::from_secs(60);

pub const BAR: &str = "{bar:30} {percent:>3}%, {eta} left  {wide_msg}";

pub struct Progress {
    task: &'static str,
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn new(task: &'static str) -> Self {
        let bar = if is_quiet() { ProgressBar::hidden() } else { ProgressBar::no_length() };
        let bar = bar.with_style(ProgressStyle::with_template(BAR).expect("a valid template"));
        Self {
            task,
            bar: bar.with_message(task).with_finish(ProgressFinish::AndClear),
            last_line: Instant::now(),
        }
    }

    pub fn show(&mut self, done: i64, all: i64) {
        let (done, all) = (done.min(all).unsigned_abs(), all.unsigned_abs().max(1));
        // What an earlier try has done says nothing of the speed.
        let is_first = self.bar.length().is_none();
        self.bar.update(|state| {
            state.set_len(all);
            state.set_pos(done);
        });
        if is_first {
            self.bar.reset_eta();
        }
        if self.bar.is_hidden() && self.last_line.elapsed() >= BETWEEN_LINES {
            self.last_line = Instant::now();
            remark(format_args!(
                "{}: {}%, about {} left",
                self.task,
                100 * done / all,
                HumanDuration(self.bar.eta())
            ));
        }
    }
}
