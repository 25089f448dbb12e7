//! What `darshan-parser` prints: with `--total`, record by record, or both.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use sledger_record::{IoInterface, Timestamp};
use sledger_site::lines::{Line, Lines};

use super::{Log, Module, Totals, add, program};

/// Each module's name, the prefix of its counters, and those that count operations.
const MODULES: [(IoInterface, &str, &str, &str); 3] = [
    (
        IoInterface::Posix,
        "POSIX",
        "POSIX_",
        "OPENS FILENOS DUPS READS WRITES SEEKS STATS MMAPS FSYNCS FDSYNCS RENAME_SOURCES RENAME_TARGETS",
    ),
    (
        IoInterface::MpiIo,
        "MPI-IO",
        "MPIIO_",
        "INDEP_OPENS COLL_OPENS INDEP_READS INDEP_WRITES COLL_READS COLL_WRITES SPLIT_READS SPLIT_WRITES \
         NB_READS NB_WRITES SYNCS HINTS VIEWS",
    ),
    (IoInterface::Stdio, "STDIO", "STDIO_", "OPENS FDOPENS READS WRITES SEEKS FLUSHES"),
];

#[derive(Clone, Copy, Default)]
struct Sums {
    totals: Totals,
    /// Every record has the first counter once and a count of bytes twice, unless the text was cut.
    first_counters: u64,
    byte_counters: u64,
}

#[derive(Clone, Copy, Default)]
struct ModuleSection {
    /// The head of the text says that the log has this module.
    is_announced: bool,
    is_reached: bool,
    is_partial: bool,
    of_totals: Sums,
    of_records: Sums,
}

#[derive(Default)]
struct Reader {
    log: Log,
    end: Option<i64>,
    run_time: Option<f64>,
    sections: [ModuleSection; 3],
}

pub fn read(mut text: impl BufRead) -> Result<Log> {
    let (mut lines, mut line, mut reader) = (Lines::new(&mut text), Line::default(), Reader::default());
    while lines.next(&mut line)? {
        let taken = match line.text.trim().strip_prefix('#') {
            Some(comment) => reader.comment(comment.trim()),
            None => reader.counter(line.text.trim()),
        };
        taken.with_context(|| format!("line {}", line.number))?;
        // Other modules' records are of no use here, but they are what such a text is made of.
        if line.text.split('\t').nth(4).is_some() {
            lines.finds().add();
        }
    }
    reader.finish()
}

impl Reader {
    fn comment(&mut self, comment: &str) -> Result<()> {
        for ((_, name, ..), section) in MODULES.iter().zip(&mut self.sections) {
            let said = comment.split_once(name).map_or("", |(_, said)| said);
            let is_own = comment.starts_with(name);
            section.is_announced |= is_own && said.starts_with(" module:");
            section.is_reached |= is_own && said == " module data";
            section.is_partial |= comment.contains(&format!("The {name} module contains incomplete data"));
        }
        let Some((key, value)) = comment.split_once(':').map(|(key, value)| (key, value.trim())) else {
            return Ok(());
        };
        match key {
            "darshan log version" if value.starts_with("2.") => {
                bail!("it is from a Darshan 2.x log (format {value}), and only Darshan 3's can be read")
            }
            "uid" if self.log.uid.is_some() => bail!("a second log begins; give each a file of its own"),
            "uid" => self.log.uid = value.parse().ok(),
            "exe" => self.log.program = program(value),
            "jobid" => self.log.job = value.parse().ok(),
            "start_time" => self.log.start = value.parse().ok().map(Timestamp),
            "end_time" => self.end = value.parse().ok(),
            "nprocs" => self.log.processes = value.parse().ok(),
            "run time" => self.run_time = Some(value.parse().context("the run time is not a number")?),
            _ => {}
        }
        Ok(())
    }

    /// `total_POSIX_OPENS: 12`, or a record's module, rank, id, counter and value.
    fn counter(&mut self, line: &str) -> Result<()> {
        let total = line.strip_prefix("total_").and_then(|total| total.split_once(':'));
        let mut words = line.split_whitespace().skip(3);
        let Some((counter, value)) = total.or_else(|| words.next().zip(words.next())) else { return Ok(()) };
        for ((.., prefix, operations), section) in MODULES.iter().zip(&mut self.sections) {
            let Some(name) = counter.strip_prefix(prefix) else { continue };
            let sums = if total.is_some() { &mut section.of_totals } else { &mut section.of_records };
            let sum = match operations.split(' ').position(|operation| operation == name) {
                Some(position) => {
                    sums.first_counters += u64::from(position == 0);
                    &mut sums.totals.operations
                }
                None if matches!(name, "BYTES_READ" | "BYTES_WRITTEN") => {
                    sums.byte_counters += 1;
                    &mut sums.totals.bytes
                }
                None => continue,
            };
            add(sum, value.trim().parse().with_context(|| format!("{counter} is not a whole number"))?);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Log> {
        let whole_seconds =
            self.end.zip(self.log.start).map(|(end, start)| end.saturating_sub(start.0) as f64 + 1.0);
        let seconds = self.run_time.or(whole_seconds);
        self.log.seconds = seconds.context(
            "it is neither a Darshan log nor darshan-parser's text, which has a line \"# run time:\"",
        )?;
        ensure!(
            self.log.seconds > 0.0 && self.log.seconds.is_finite(),
            "its run time is {}",
            self.log.seconds
        );
        for ((interface, name, ..), section) in MODULES.into_iter().zip(self.sections) {
            let sums =
                if section.of_totals.first_counters > 0 { section.of_totals } else { section.of_records };
            if sums.first_counters == 0 && section.is_partial {
                bail!(
                    "darshan-parser stopped at its partial {name} data; run it again with --show-incomplete"
                );
            }
            let is_missing = section.is_announced && !section.is_reached && sums.first_counters == 0;
            ensure!(
                !is_missing && sums.byte_counters == 2 * sums.first_counters,
                "the text is cut short: some of its {name} counters are missing"
            );
            if sums.first_counters > 0 {
                self.log.modules.push(Module {
                    interface,
                    totals: sums.totals,
                    is_partial: section.is_partial,
                });
            }
        }
        Ok(self.log)
    }
}
