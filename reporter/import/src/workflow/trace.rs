//! Nextflow's trace file: a table with a row for each try of a task.

use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;
use sledger_model::{
    answer::{Caveat, Caveats},
    table::human::count,
};
use sledger_record::{JobId, Text};

use super::{
    NoJobId, Submission,
    memory_limit::{Faults, Kept, weight},
    nextflow::{log_in, process_and_tag},
    trace_figures,
    trace_rows::{ID_COLUMN, TraceRow, TraceRows},
};
use crate::sacct::value;

#[derive(Default)]
pub struct Reader {
    rows: TraceRows,
    /// How often each task has failed since it last succeeded.
    failures: FxHashMap<String, u32>,
    submissions: Vec<Submission>,
    bytes: usize,
    unreadable: Faults,
    incomplete: Faults,
}

impl Reader {
    pub fn read(&mut self, text: &str, line: u64, zone: &TimeZone) {
        if let Some(row) = self.rows.read(text, line) {
            self.add(&row, zone);
        }
    }

    fn add(&mut self, row: &TraceRow, zone: &TimeZone) {
        if let Some(fault) = row.fault() {
            self.incomplete.add(|| format!("line {}: {fault}", row.line));
        }
        if let Err(mistake) = self.add_submission(row, zone) {
            self.unreadable.add(|| mistake.in_line(row.line));
        }
    }

    pub fn kept(&self) -> Kept {
        Kept { jobs: self.submissions.len(), bytes: self.bytes + self.rows.bytes() }
    }

    fn add_submission(&mut self, row: &TraceRow, zone: &TimeZone) -> Result<(), NoJobId> {
        let cell = |name: &str| row.cell(name);
        // pandas writes 7 as 7.0 in a column with gaps.
        let number = |name: &str| cell(name).map(|cell| cell.strip_suffix(".0").unwrap_or(cell));
        let native = number(ID_COLUMN).filter(|id| !value::is_blank(id));
        let slurms = native.and_then(|id| id.parse::<JobId>().ok());
        let task = number("task_id").and_then(|id| id.parse().ok()).unwrap_or(row.line as u32);
        let job = slurms.clone().unwrap_or(JobId::plain(task));
        let mut first_fault = None;
        let mut fault = |column: &str, cell: &str| {
            first_fault.get_or_insert_with(|| format!("{column} cannot be {cell:.40?}"));
        };
        let own_run = trace_figures::run(row, &job, zone, &mut fault).map(Box::new);
        if let Some(fault) = first_fault {
            self.incomplete.add(|| format!("line {}: {fault}", row.line));
        }
        let foreign_id = match (native, &slurms, &own_run) {
            (_, Some(_), _) => None,
            (Some(id), None, Some(_)) => Some(id.into()),
            (Some(id), None, None) => return Err(NoJobId(id.to_owned())),
            (None, None, Some(_)) if !row.has_column(ID_COLUMN) => Some(task.to_string().into()),
            // It was never submitted.
            (None, None, _) => return Ok(()),
        };
        self.bytes += own_run.as_ref().map_or(0, |run| size_of_val(&**run));
        let name = cell("name").unwrap_or_default();
        let (process, tag) = process_and_tag(name);
        self.bytes += ["name", "process", "tag", "task_id", "workdir"]
            .into_iter()
            .filter_map(cell)
            .map(weight)
            .sum::<usize>();
        let has_failed = cell("status").is_some_and(|status| status.eq_ignore_ascii_case("FAILED"));
        let earlier = self.failures.remove(name).unwrap_or(0);
        if has_failed && !name.is_empty() {
            self.failures.insert(name.to_owned(), earlier + 1);
        }
        self.submissions.push(Submission {
            job,
            foreign_id,
            own_run,
            was_ignored: cell("error_action").is_some_and(|action| action.eq_ignore_ascii_case("ignore")),
            workflow_job_id: number("task_id").map(Text::from),
            rule: cell("process").map(Text::from).or(process),
            wildcards: cell("tag").map(Text::from).or(tag),
            try_number: number("attempt").map_or(Some(earlier + 1), |attempt| attempt.parse().ok()),
            time: number("submit").and_then(|text| trace_figures::time(text, zone)),
            has_failed,
            logs: cell("workdir").map(log_in).into_iter().collect(),
            ..Submission::default()
        });
        Ok(())
    }

    /// Adds the rows without a valid job id to `unreadable`.
    pub fn finish(
        mut self,
        name: &str,
        zone: &TimeZone,
        unreadable: &mut Faults,
        caveats: &Caveats,
    ) -> Vec<Submission> {
        if let Some(row) = self.rows.last() {
            self.add(&row, zone);
        }
        if let Some(first) = &self.incomplete.first {
            caveats.add(Caveat::Unknown(format!(
                "{name}: {}; {first}",
                count(self.incomplete.count, "incomplete row")
            )));
        }
        unreadable.append(self.unreadable);
        self.submissions
    }
}
