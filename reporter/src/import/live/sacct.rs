//! Asks sacct itself, in a form that cannot be misread.

use std::{
    hash::{BuildHasher, RandomState},
    io::BufRead,
    time::Duration,
};

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use sledger_record::{JobRecord, Record};

use crate::{
    import::{
        Options, format,
        lines::Lines,
        sacct::BEST_COLUMNS,
        sink::{Item, Sink},
    },
    model::query::JobSelector,
    system::slurm_command::SlurmCommand,
};

/// sacct prints nothing until slurmdbd has found every job.
const SACCT_TIMEOUT: Duration = Duration::from_secs(600);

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
    let result = read(["--allusers".to_owned()].into_iter().chain(selection), &mut sink);
    if sink.finish().rows > 0 && result.is_ok() {
        bail!("sacct printed rows that could not be read");
    }
    result.map(|()| jobs)
}

pub fn read(selection: impl IntoIterator<Item = String>, sink: &mut Sink) -> Result<()> {
    let form = ["--duplicates", "--noconvert", "--parsable"].map(String::from);
    let layout = [format!("--delimiter={}", unguessable_delimiter()), format!("--format={BEST_COLUMNS}")];
    let sacct = SlurmCommand::new("sacct", form.into_iter().chain(layout).chain(selection));
    let mut output = sacct.in_utc().timeout(SACCT_TIMEOUT).stream()?;
    if output.fill_buf()?.is_empty() {
        return Ok(());
    }
    format::read_text(&mut Lines::new(&mut output), &Options::in_zone(TimeZone::UTC), sink)
}

/// sacct escapes nothing, so only a delimiter that no user could have put in a job's name is safe.
/// Its first character does not recur, so no name can end in a way that makes it seem to come early.
fn unguessable_delimiter() -> String {
    let random = RandomState::new().hash_one(());
    let rest = (0..10).map(|digit| char::from(0x0e + (random >> (4 * digit) & 0xf) as u8));
    ['\x1f'].into_iter().chain(rest).collect()
}
