//! One run beside another, or beside the usual ones of its name.

use std::{cmp::Reverse, collections::BTreeMap, io::Write};

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use sledger_draw::Style;
use sledger_model::{
    condition::{Comparison, Condition},
    fields::{self, inner},
    inquiry::Inquiry,
    key::Key,
    query::{Filter, JobSelector, Query},
    recurring,
    run::Run,
    table::{Column, Value, human},
};
use sledger_record::State;

use super::NoSuchJob;
use crate::{advice, question::NothingToShow};

const USUAL_RUNS: u64 = 20;
const NO_USUAL: &str =
    "no earlier job of this user and name has completed; to name another job, give its id after --compare";

/// A measured figure differs if it is this many times the other, or the other is.
const FACTOR: f64 = 1.2;

/// What else a difference needs.
#[derive(Clone, Copy)]
enum Least {
    /// Nothing, not even the factor.
    Any,
    /// A twentieth of the longer run.
    Time,
    Amount(f64),
}

const DATA: Least = Least::Amount((16 << 20) as f64);

/// Each with its name in a sentence.
const FIGURES: [(&str, &str, Least); 23] = [
    ("elapsed_s", "elapsed time", Least::Time),
    ("state", "state", Least::Any),
    ("program", "program", Least::Any),
    ("bottleneck", "bottleneck", Least::Any),
    ("partition", "partition", Least::Any),
    ("node_list", "node", Least::Any),
    ("nodes", "number of nodes", Least::Any),
    ("cpus", "CPUs", Least::Any),
    ("mem_bytes", "memory requested", Least::Any),
    ("gpus", "GPUs", Least::Any),
    ("gpu_type", "GPU type", Least::Any),
    ("cpu_used_s", "CPU time", Least::Time),
    ("peak_mem_bytes", "peak memory", DATA),
    ("peak_swap_bytes", "swap", DATA),
    ("gpu_utilization", "GPU use", Least::Amount(0.05)),
    ("read_bytes", "data read", DATA),
    ("write_bytes", "data written", DATA),
    ("storage_read_bytes", "data read from storage", DATA),
    ("storage_write_bytes", "data written to storage", DATA),
    ("blocked_s", "time blocked on I/O", Least::Time),
    ("io_stall_s", "I/O stalls", Least::Time),
    ("mem_stall_s", "memory stalls", Least::Time),
    ("cpu_stall_s", "CPU stalls", Least::Time),
];

pub struct Row<'a> {
    field: &'static str,
    words: &'static str,
    own: Value<'a>,
    /// Of several runs: the median, or the most common.
    other: Value<'a>,
    /// Unknown unless both are known.
    differs: Option<bool>,
}

impl Row<'_> {
    fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("field", "FIELD", |row| row.field.into()),
            column("value", "THIS RUN", |row| row.own.clone()),
            column("other_value", "OTHER", |row| row.other.clone()),
            column("ratio", "RATIO", |row| {
                row.own
                    .number()
                    .zip(row.other.number().filter(|it| *it > 0.0))
                    .map(|(own, other)| own / other)
                    .into()
            }),
            column("differs", "DIFFERS", |row| row.differs.into()),
        ]
    }
}

pub struct Compared<'a> {
    run: &'a Run,
    others: Vec<Run>,
    is_usual: bool,
}

impl<'a> Compared<'a> {
    /// The newest run with that id. It is looked for in the same cluster.
    pub fn with_job(inquiry: Inquiry, run: &'a Run, other: JobSelector) -> Result<Self> {
        let filter = Filter { jobs: [other].into(), ..in_cluster(run) };
        let others = inquiry.runs(&Query { newest_first: true, limit: Some(1), ..filter.into() })?;
        ensure!(!others.is_empty(), NoSuchJob(other.to_string()));
        Ok(Self { run, others, is_usual: false })
    }

    /// Its user's latest completed runs of that name, which were submitted no later. `None` if there are none.
    pub fn with_usual(inquiry: Inquiry, run: &'a Run) -> Result<Option<Self>> {
        let Some((name, user)) = recurring::name(run).zip(Key::User.of_association(&run.association)) else {
            return Ok(None);
        };
        let submitted = run.first_seen().map_or(f64::MAX, |time| time.0 as f64);
        let filter = Filter { users: vec![user], states: vec![State::Completed], ..in_cluster(run) }
            .and(advice::named(name.as_ref().into()))
            .and(Condition::compare(inner::FIRST_SEEN, Comparison::AtMost, submitted));
        let mut others =
            inquiry.runs(&Query { newest_first: true, limit: Some(USUAL_RUNS + 1), ..filter.into() })?;
        others.retain(|other| (&other.id, other.submit) != (&run.id, run.submit));
        others.truncate(USUAL_RUNS as usize);
        Ok((!others.is_empty()).then_some(Self { run, others, is_usual: true }))
    }

    /// Those that either side knows.
    fn rows(&self) -> Vec<Row<'_>> {
        let longest = self.others.iter().chain([self.run]).filter_map(Run::elapsed).max().unwrap_or_default();
        let row = |(field, words, least): (&'static str, _, _)| {
            let read = fields::find(field)?.read;
            let others = self.others.iter().map(|run| read.value(run));
            let (own, mut others) =
                (read.value(self.run), Vec::from_iter(others.filter(|it| *it != Value::Unknown)));
            others.sort_by(|a, b| a.number().unwrap_or(0.0).total_cmp(&b.number().unwrap_or(0.0)));
            let least = match least {
                Least::Any => None,
                Least::Time => Some((longest.0 as f64 / 20.0).max(1.0)),
                Least::Amount(least) => Some(least),
            };
            let differs =
                (own != Value::Unknown && !others.is_empty()).then(|| differs(&own, &others, least));
            let other = usual(others);
            (own != Value::Unknown || other != Value::Unknown).then_some(Row {
                field,
                words,
                own,
                other,
                differs,
            })
        };
        FIGURES.into_iter().filter_map(row).collect()
    }

    /// How long it took, and what else differs.
    pub fn in_words(&self, zone: &TimeZone) -> String {
        let (rows, shown) = (self.rows(), |value: &Value| human::value(value, zone));
        let other = match (self.is_usual, &self.others[..]) {
            (true, [_, _, ..]) => format!("the median of {} other runs of its name", self.others.len()),
            _ => {
                let [own, user] =
                    [self.run, &self.others[0]].map(|run| Key::User.of_association(&run.association));
                let whose = user
                    .filter(|user| own.as_ref() != Some(user))
                    .map(|user| format!(" of {}", human::printable(&user)));
                format!("job {}{}", self.others[0].id, whose.unwrap_or_default())
            }
        };
        let has_taken = if self.run.goes_on() { "has so far taken" } else { "took" };
        let opening = match rows.iter().find(|row| row.field == "elapsed_s" && row.differs.is_some()) {
            Some(Row { own, other: theirs, .. }) => {
                format!(
                    "Job {} {has_taken} {}, against {} for {other}.",
                    self.run.id,
                    shown(own),
                    shown(theirs)
                )
            }
            None => format!("Job {} is set beside {other}.", self.run.id),
        };
        let differing = rows.iter().filter(|row| row.differs == Some(true) && row.field != "elapsed_s");
        let each =
            differing.map(|row| format!("{} ({} against {})", row.words, shown(&row.own), shown(&row.other)));
        match each.reduce(|all, next| all + ", " + &next) {
            Some(all) => format!("{opening} What differs: {all}."),
            None => format!("{opening} Nothing else that is known of both differs."),
        }
    }

    pub fn write(&self, mut out: impl Write, style: &Style) -> Result<()> {
        if style.is_table() {
            writeln!(out, "{}\n", self.in_words(&style.zone))?;
        }
        Ok(style.write(out, &Row::columns(), &self.rows())?)
    }
}

/// Fails if there is nothing to compare it with.
pub fn write(
    out: impl Write,
    inquiry: Inquiry,
    run: &Run,
    other: Option<JobSelector>,
    style: &Style,
) -> Result<()> {
    let compared = match other {
        Some(other) => Compared::with_job(inquiry, run, other)?,
        None => Compared::with_usual(inquiry, run)?.ok_or_else(|| NothingToShow(NO_USUAL.into()))?,
    };
    compared.write(out, style)
}

fn in_cluster(run: &Run) -> Filter {
    Filter { clusters: run.association.cluster.iter().cloned().collect(), ..Filter::default() }
}

/// `others` are sorted, and there is one at least. A figure within their middle half is a usual one.
fn differs(own: &Value, others: &[Value], least: Option<f64>) -> bool {
    let at = |quarters: usize| others[((others.len() - 1) * quarters + 2) / 4].number();
    let (Some(least), Some(own), Some(low), Some(median), Some(high)) =
        (least, own.number(), at(1), at(2), at(3))
    else {
        return !others.contains(own);
    };
    !(low..=high).contains(&own)
        && (own - median).abs() >= least
        && own.max(median) >= FACTOR * own.min(median)
}

fn usual(mut sorted: Vec<Value>) -> Value {
    if sorted.first().is_some_and(Value::is_numeric) {
        return sorted.swap_remove(sorted.len() / 2);
    }
    let mut counts = BTreeMap::new();
    for value in sorted {
        if let Value::Text(text) = value {
            *counts.entry(text).or_insert(0) += 1;
        }
    }
    counts
        .into_iter()
        .min_by_key(|(_, count)| Reverse(*count))
        .map_or(Value::Unknown, |(text, _)| Value::Text(text))
}
