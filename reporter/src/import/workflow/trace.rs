//! Nextflow's trace file: a table with a row for each try of a task.

use jiff::tz::TimeZone;
use rustc_hash::FxHashMap;
use sledger_record::{Text, Timestamp};

use super::{
    NoJobId, Submission,
    nextflow::{log_in, process_and_tag},
};
use crate::{
    import::{cells::cells, header::is_filler, sacct::value},
    model::calendar,
};

const ID_COLUMN: &str = "native_id";

#[derive(Default)]
pub struct Reader {
    /// The separator and the columns' names, once the header has come.
    header: Option<(u8, Vec<String>)>,
    /// How often each task has failed since it last succeeded.
    failures: FxHashMap<String, u32>,
    submissions: Vec<Submission>,
}

impl Reader {
    pub fn read(&mut self, line: &str, zone: &TimeZone) -> Result<(), NoJobId> {
        if line.to_ascii_lowercase().contains("native") {
            let name = |title: &String| title.to_ascii_lowercase().replace([' ', '-'], "_");
            let split_by = |separator| (separator, Vec::from_iter(cells(line, separator).iter().map(name)));
            let mut splits = b"\t,;|".iter().copied().map(split_by);
            if let Some(header) = splits.find(|(_, names)| names.iter().any(|name| name == ID_COLUMN)) {
                self.header = Some(header);
                return Ok(());
            }
        }
        let Some((separator, names)) = self.header.as_ref().filter(|_| !is_filler(line)) else {
            return Ok(());
        };
        let cells = cells(line, *separator);
        let cell = |name: &str| {
            let cell = cells.get(names.iter().position(|column| column == name)?)?;
            Some(cell.as_str()).filter(|cell| !["", "-"].contains(cell))
        };
        // pandas writes 7 as 7.0 in a column with gaps.
        let number = |name: &str| cell(name).map(|cell| cell.strip_suffix(".0").unwrap_or(cell));
        let Some(id) = number(ID_COLUMN).filter(|id| !value::is_blank(id)) else { return Ok(()) };
        let name = cell("name").unwrap_or_default();
        let (process, tag) = process_and_tag(name);
        let has_failed = cell("status").is_some_and(|status| status.eq_ignore_ascii_case("FAILED"));
        let earlier = self.failures.remove(name).unwrap_or(0);
        if has_failed && !name.is_empty() {
            self.failures.insert(name.to_owned(), earlier + 1);
        }
        self.submissions.push(Submission {
            job: id.parse().map_err(|_| NoJobId(id.to_owned()))?,
            workflow_job_id: number("task_id").map(Text::from),
            rule: cell("process").map(Text::from).or(process),
            wildcards: cell("tag").map(Text::from).or(tag),
            try_number: number("attempt").map_or(Some(earlier + 1), |attempt| attempt.parse().ok()),
            time: number("submit").and_then(|text| time(text, zone)),
            has_failed,
            logs: cell("workdir").map(log_in).into_iter().collect(),
            ..Submission::default()
        });
        Ok(())
    }

    pub fn finish(self) -> Vec<Submission> {
        self.submissions
    }
}

/// A time on the wall clock, or milliseconds since 1970 under `trace.raw`.
fn time(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    if let Ok(millis) = text.parse::<i64>() {
        return Some(Timestamp(millis / 1000));
    }
    let to_the_second = text.split_once('.').map_or(text, |(whole, _)| whole);
    calendar::parse_time(to_the_second, Timestamp::now(), zone).ok().filter(|_| text.get(4..5) == Some("-"))
}
