//! Runs as Open XDMoD's Slurm shredder reads them: 26 columns of `sacct -P -n -X -D`, in UTC.

use std::{collections::BTreeMap, io::Write};

use anyhow::ensure;
use jiff::tz::TimeZone;
use sledger_model::{
    calendar,
    fields::{self, sacct},
    run::Run,
    table::human::printable,
};
use sledger_record::{Part, Resources, State, Text, TimeLimit};

use super::sacct::{Clock, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum LeftOut {
    #[error("XDMoD takes no job that is pending, running or never started")]
    NotRun,
    #[error("XDMoD takes no REQUEUED or RESIZING run, so their hours will be missing there")]
    WentOn,
    #[error("XDMoD needs each job's User, State, Submit, Start, End, NCPUS, NNodes and NodeList")]
    Lacking,
}

#[derive(Default)]
pub struct Log {
    pub jobs: u64,
    pub left_out: BTreeMap<LeftOut, u64>,
    cluster: Option<Text>,
}

impl Log {
    pub fn write(&mut self, out: &mut impl Write, run: &Run) -> anyhow::Result<()> {
        if let Some(cluster) = &run.association.cluster {
            let first = self.cluster.get_or_insert_with(|| cluster.clone());
            ensure!(
                first == cluster,
                "XDMoD takes all jobs in a file for one cluster's, but there are {first:?} and {cluster:?}: choose one with --cluster"
            );
        }
        match line(run) {
            Ok(line) => {
                writeln!(out, "{line}")?;
                self.jobs += 1;
            }
            Err(cause) => *self.left_out.entry(cause).or_default() += 1,
        }
        Ok(())
    }
}

fn line(run: &Run) -> Result<String, LeftOut> {
    match run.state().ok_or(LeftOut::Lacking)? {
        state if !state.is_finished() || run.never_started() => Err(LeftOut::NotRun),
        State::Requeued | State::Resizing => Err(LeftOut::WentOn),
        state => Ok(cells(run, state).ok_or(LeftOut::Lacking)?.join("|")),
    }
}

fn cells(run: &Run, state: State) -> Option<[String; 26]> {
    fn word(known: Option<impl ToString>) -> String {
        known.map_or(String::new(), |known| printable(&known.to_string()).replace('|', "¦"))
    }
    let time = |time| calendar::local(time, &TimeZone::UTC).to_string();
    let (whose, request, outcome, (start, end)) = (&run.association, &run.request, &run.outcome, run.span()?);
    // The shredder keeps an id as a number and an index, so `500+1` would be one job with `500+0`.
    let id = match run.id.part {
        Some(Part::Task { index: Some(_), .. }) => run.id.to_string(),
        _ => run.id.raw?.to_string(),
    };
    Some([
        id,
        word(run.id.raw),
        word(whose.cluster.as_ref()),
        word(whose.partition.as_ref()),
        word(whose.qos.as_ref()),
        word(whose.account.as_ref()),
        word(whose.group.as_ref()),
        word(whose.gid),
        word(Some(fields::user_label(whose)?)),
        word(whose.uid),
        time(run.submit?),
        request.eligible.map_or("Unknown".to_owned(), time),
        time(start),
        time(end),
        Clock::from(run.elapsed()?).to_string(),
        word(outcome.exit_code.map(|code| format!("{code}:{}", outcome.signal.unwrap_or(0)))),
        format!("{state}{}", word(outcome.cancelled_by.map(|uid| format!(" by {uid}")))),
        run.nodes()?.to_string(),
        run.cpus()?.to_string(),
        word(request.resources.cpus),
        word(request.resources.memory.map(Size)),
        word(tres(&request.resources)),
        word(tres(&outcome.allocated)),
        word(request.time_limit.map(|limit| match limit {
            TimeLimit::Limited(limit) => Clock::from(limit).to_string(),
            TimeLimit::Unlimited => "UNLIMITED".to_owned(),
        })),
        word(Some(outcome.node_list.as_ref()?)),
        // The last column may hold the delimiter.
        printable(run.name().unwrap_or_default()).into_owned(),
    ])
}

/// The shredder takes the first entry for GPUs as their number, so the total goes before the types.
fn tres(resources: &Resources) -> Option<String> {
    let list = sacct::tres(resources, |size| Size(size).to_string())?;
    let mut entries = Vec::from_iter(list.split(','));
    entries.sort_by_key(|entry| entry.split('=').next());
    Some(entries.join(","))
}
