//! Counts the runs in an exported file that a pruning would have deleted.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

use jiff::tz::TimeZone;
use sledger_model::calendar;
use sledger_record::Timestamp;

/// The place of `End` in XDMoD's columns, and how many those are.
const XDMOD_END: usize = 13;
const XDMOD_COLUMNS: usize = 26;

/// Of a file in sacct's format with its times in `zone`, in XDMoD's or in SWF. Any other has none.
pub fn ended_before(limit: Timestamp, file: &Path, zone: &TimeZone) -> io::Result<u64> {
    let [in_zone, in_utc] = [zone, &TimeZone::UTC].map(|zone| calendar::local(limit, zone).to_string());
    // Such times sort as texts do.
    let is_before = |time: &str, limit: &str| time.len() == limit.len() && time < limit;
    let (mut sacct_end, mut swf_start, mut runs) = (None, None, 0);
    for line in BufReader::new(File::open(file)?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        let cells = Vec::from_iter(line.split('|'));
        if line.starts_with("JobID|") {
            sacct_end = cells.iter().position(|name| *name == "End");
        } else if let Some(start) = line.strip_prefix("; UnixStartTime: ") {
            swf_start = start.parse::<i64>().ok();
        } else if let Some(start) = swf_start {
            // The submit time, the wait and the run time.
            let parts = line.split(' ').skip(1).take(3).map(|part| part.parse::<i64>().ok());
            let end = parts.into_iter().try_fold(start, |end, part| end.checked_add(part?.max(0)));
            runs += u64::from(line.starts_with(char::is_numeric) && end.is_some_and(|end| end < limit.0));
        } else if let Some(place) = sacct_end {
            let is_step = cells[0].contains('.') && !cells[0].contains('[');
            runs += u64::from(!is_step && cells.get(place).is_some_and(|end| is_before(end, &in_zone)));
        } else {
            runs += u64::from(cells.len() >= XDMOD_COLUMNS && is_before(cells[XDMOD_END], &in_utc));
        }
    }
    Ok(runs)
}
