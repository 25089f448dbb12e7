//! Asks sacct itself, in a form that cannot be misread.

use std::{
    hash::{BuildHasher, RandomState},
    io::{self, BufRead},
    time::Duration,
};

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use sledger_model::query::JobSelector;
use sledger_record::{JobRecord, Record, Text, Timestamp};
pub use sledger_site::slurm_command::in_utc;
use sledger_site::{lines::Lines, slurm_command::SlurmCommand};

use super::{DAY, SHORTEST_WINDOW};
use crate::{
    Options, format,
    sacct::{BEST_COLUMNS, Column, DETAIL_COLUMNS},
    sink::{Item, Sink},
};

/// sacct prints nothing until slurmdbd has found every job.
pub const SACCT_TIMEOUT: Duration = Duration::from_secs(600);

/// Only a question by state finds the jobs that ended without ever being eligible.
pub const NEVER_ELIGIBLE: &str = "--state=CANCELLED,DEADLINE";

/// Linux takes 128 KiB in one argument.
const MAX_ID_LIST_BYTES: usize = 130_000;

/// Every run of these jobs that sacct knows, on the local cluster unless one is named.
///
/// One call takes about 14,000 ids; more are asked for in several.
pub fn fetch_jobs(ids: &[JobSelector], cluster: Option<&str>) -> Result<Vec<JobRecord>> {
    let mut jobs = Vec::new();
    for list in id_options(ids) {
        let cluster = cluster.map(|name| format!("--clusters={name}"));
        jobs.extend(fetch([list].into_iter().chain(cluster))?);
    }
    Ok(jobs)
}

/// Every run with this name since then.
///
/// Where slurmdbd limits the span of a query, this goes back in time until a week has no more of them.
pub fn fetch_named(name: &str, since: Timestamp, clusters: &[Text]) -> Result<Vec<JobRecord>> {
    const LONGEST_PAUSE: i64 = 7 * DAY;
    let clusters = Vec::from_iter(clusters.iter().map(Text::as_str)).join(",");
    let selection = [format!("--name={name}")]
        .into_iter()
        .chain((!clusters.is_empty()).then(|| format!("--clusters={clusters}")));
    let (mut jobs, mut to) = (Vec::new(), Timestamp::now().0 + 1);
    let (mut length, mut last_found) = (to - since.0, None);
    while to > since.0 && last_found.is_none_or(|found| found - to < LONGEST_PAUSE) {
        let from = since.0.max(to - length);
        match fetch(selection.clone().chain(span_options(from, to))) {
            Err(error) if length > SHORTEST_WINDOW && is_too_wide(&error) => length /= 2,
            found => {
                let found = found?;
                last_found = if found.is_empty() { last_found } else { Some(from) };
                jobs.extend(found);
                to = from;
            }
        }
    }
    Ok(jobs)
}

/// sacct's end is exclusive.
pub fn span_options(from: i64, to: i64) -> [String; 2] {
    [format!("--starttime={}", in_utc(from)), format!("--endtime={}", in_utc(to))]
}

/// Whether slurmdbd refused a query as beyond `MaxQueryTimeRange`, or beyond the size of a message.
pub fn is_too_wide(error: &anyhow::Error) -> bool {
    let message = format!("{error:#}");
    ["Too wide of a date range", "exceeds size limit"].iter().any(|answer| message.contains(answer))
}

pub fn id_options(ids: &[JobSelector]) -> Vec<String> {
    let mut options: Vec<String> = Vec::new();
    for id in ids {
        match options.last_mut().filter(|list| list.len() < MAX_ID_LIST_BYTES) {
            Some(list) => list.push_str(&format!(",{id}")),
            None => options.push(format!("--jobs={id}")),
        }
    }
    options
}

/// Anyone's runs that sacct selects with these options, such as `--name=X`. Their times are in UTC.
pub fn fetch(selection: impl IntoIterator<Item = String>) -> Result<Vec<JobRecord>> {
    let mut jobs = Vec::new();
    let mut take = |item| {
        if let Item::Record(Record::Job(job)) = item {
            jobs.push(job);
        }
        Ok(())
    };
    let mut sink = Sink::new(None, &mut take);
    sink.begin("sacct".into());
    let result =
        read(["--allusers".to_owned()].into_iter().chain(selection), BEST_COLUMNS, SACCT_TIMEOUT, &mut sink);
    if sink.finish().rows > 0 && result.is_ok() {
        bail!("sacct printed rows that could not be read");
    }
    result.map(|()| jobs)
}

/// All that a record takes, as far as this sacct has it.
pub fn columns(with_submit_lines: bool, timeout: Duration) -> Result<String> {
    let offered =
        io::read_to_string(SlurmCommand::new("sacct", ["--helpformat"]).timeout(timeout).stream()?)?;
    let wanted =
        DETAIL_COLUMNS.into_iter().filter(|column| with_submit_lines || *column != Column::SubmitLine);
    let details = wanted.map(Column::name).filter(|name| offered.split_whitespace().any(|own| own == *name));
    Ok(Vec::from_iter([BEST_COLUMNS].into_iter().chain(details)).join(","))
}

pub fn read(
    selection: impl IntoIterator<Item = String>,
    columns: &str,
    timeout: Duration,
    sink: &mut Sink,
) -> Result<()> {
    let form = ["--duplicates", "--noconvert", "--parsable"].map(String::from);
    let layout = [format!("--delimiter={}", unguessable_delimiter()), format!("--format={columns}")];
    let sacct = SlurmCommand::new("sacct", form.into_iter().chain(layout).chain(selection));
    let mut output = sacct.in_utc().timeout(timeout).stream()?;
    if output.fill_buf()?.is_empty() {
        return Ok(());
    }
    format::read_text(
        &mut Lines::counted_in(&mut output, sink.finds()),
        &Options::in_zone(TimeZone::UTC),
        sink,
    )
}

/// sacct escapes nothing, so only a delimiter that no user could have put in a job's name is safe.
/// Its first character does not recur, so no name can end in a way that makes it seem to come early.
fn unguessable_delimiter() -> String {
    let random = RandomState::new().hash_one(());
    let rest = (0..10).map(|digit| char::from(0x0e + (random >> (4 * digit) & 0xf) as u8));
    ['\x1f'].into_iter().chain(rest).collect()
}
