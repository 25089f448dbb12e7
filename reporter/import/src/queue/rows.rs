//! Runs squeue, and divides its output into one row for each of Slurm's job records.

use std::{
    hash::{BuildHasher, RandomState},
    io::{BufRead, Read},
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use sledger_model::queue::Sighting;
use sledger_record::{JobId, Part, TaskRange};
use sledger_site::{lines::whole_characters, slurm_command::SlurmCommand};

use super::row::{FIELDS, Line};

/// Slurm takes a comment of any length.
const LONGEST_JOB: usize = 64 << 20;

/// Of a longer job, so much is kept of each end: enough for its id, and to tell where it ends.
const KEPT_BYTES: usize = 256;

pub enum QueueRow {
    Read(Box<Sighting>),
    Unreadable(Option<JobId>, Error),
}

pub fn each(
    cluster: &str,
    options: impl Iterator<Item = &'static str>,
    patience: Duration,
    visit: impl FnMut(QueueRow) -> Result<()>,
) -> Result<()> {
    // Users' texts may hold any byte, but not a mark that they cannot know. `ps` would show an argument.
    let mark = format!("\x1f{:016x}", RandomState::new().hash_one(()));
    let format = Vec::from_iter(FIELDS.iter().map(|field| format!("{field}:0{mark}"))).join(",") + "$";
    let always = ["--noheader", "--all", "--local", "--noconvert", "--states=all", "--sort=i"];
    let squeue = SlurmCommand::new("squeue", always.into_iter().chain(options));
    divide(squeue.with("SQUEUE_FORMAT2", &format).timeout(patience).stream()?, &mark, cluster, visit)
}

fn divide(
    mut output: impl BufRead,
    mark: &str,
    cluster: &str,
    mut visit: impl FnMut(QueueRow) -> Result<()>,
) -> Result<()> {
    let ending = format!("{mark}$\n");
    let (mut job, mut is_too_long, mut last) = (Vec::new(), false, None::<Record>);
    while output.by_ref().take(LONGEST_JOB as u64).read_until(b'\n', &mut job)? > 0 {
        if job.len() >= LONGEST_JOB {
            job.drain(KEPT_BYTES..job.len() - KEPT_BYTES);
            is_too_long = true;
        }
        let Some(cells) = job.strip_suffix(ending.as_bytes()) else { continue };
        let cells = whole_characters(cells);
        // A site's wrapper may print a notice first.
        let notice = cells.split(mark).next().and_then(|first| first.rfind('\n')).map_or(0, |end| end + 1);
        let cells = cells[notice..].split(mark);
        let id = id_in(cells.clone());
        if !last.as_mut().zip(id.as_ref()).is_some_and(|(last, id)| last.add_task(id)) {
            let sighting = match is_too_long {
                true => Err(anyhow!("it is longer than 64 MiB")),
                false => {
                    Line::of(cells).context("it has too few fields").and_then(|line| line.sighting(cluster))
                }
            };
            let row = sighting
                .map_or_else(|fault| QueueRow::Unreadable(id.clone(), fault), |it| QueueRow::Read(it.into()));
            last.replace(Record { row, id, tasks: Vec::new() })
                .map(Record::row)
                .map_or(Ok(()), &mut visit)?;
        }
        job.clear();
        is_too_long = false;
    }
    ensure!(job.is_empty(), "squeue did not print the fields that it was asked for");
    last.map(Record::row).map_or(Ok(()), visit)
}

/// The first two cells are the job's own number, and the id that people know it by.
fn id_in<'a>(mut cells: impl Iterator<Item = &'a str>) -> Option<JobId> {
    let raw = cells.next()?.parse().ok()?;
    Some(JobId { raw: Some(raw), ..cells.next().and_then(|id| id.parse().ok()).unwrap_or_default() })
}

/// Slurm keeps an array's pending tasks as one job. `--array` prints that again for each, in rising order.
struct Record {
    row: QueueRow,
    id: Option<JobId>,
    /// After the first.
    tasks: Vec<u32>,
}

impl Record {
    /// Whether that is one more task of this job.
    fn add_task(&mut self, id: &JobId) -> bool {
        let Some(Part::Task { index: Some(index), .. }) = id.part else { return false };
        let own = self.id.as_ref().filter(|own| own.raw == id.raw);
        let is_next =
            own.and_then(|own| self.tasks.last().copied().or(own.member())).is_some_and(|last| last < index);
        self.tasks.extend(is_next.then_some(index));
        is_next
    }

    fn row(mut self) -> QueueRow {
        if let QueueRow::Read(sighting) = &mut self.row
            && let Some(Part::Task { array, index: Some(first) }) = sighting.record.id.part
            && !self.tasks.is_empty()
        {
            self.tasks.insert(0, first);
            sighting.record.id.part = Some(Part::Range { array, tasks: TaskRange::describe(&self.tasks, 0) });
        }
        self.row
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufReader};

    use super::*;

    #[test]
    fn a_job_of_any_length_costs_only_its_own_row() {
        let long = io::repeat(b'x').take(LONGEST_JOB as u64 - 5);
        let output = b"7#7#".chain(long).chain(&b"#$\n8#8#$\n"[..]);
        let mut faults = Vec::new();
        let note = |row| {
            let QueueRow::Unreadable(id, fault) = row else { panic!() };
            faults.push(format!("{}: {fault}", id.unwrap()));
            Ok(())
        };
        divide(BufReader::new(output), "#", "lab", note).unwrap();
        assert_eq!(faults, ["7: it is longer than 64 MiB", "8: it has too few fields"]);
    }
}
