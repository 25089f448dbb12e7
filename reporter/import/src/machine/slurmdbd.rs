//! Asks slurmdbd for its events and reservations, which have exact times.

use std::time::Duration;

use anyhow::{Context, Result};
use sledger_model::{
    calendar,
    fact::Fact,
    machine::{Outage, Roster},
};
use sledger_record::{Text, Timestamp, tres};
use sledger_site::slurm_command::SlurmCommand;

use super::{each_line, reservation};

/// From slurm.h, and the same in every release.
const BASE_STATE: u32 = 0xf;
const FUTURE: u32 = 6;
const POWERED_DOWN: u32 = 1 << 12;

/// All that lasted into `since..=now`.
pub fn ask(cluster: &str, [since, now]: [i64; 2], timeout: Duration) -> Result<Vec<Fact>> {
    let [start, end] = [since, now + 1].map(|time| calendar::instant(Timestamp(time)).strftime("%FT%T"));
    let show = |what: &str, columns: &str| {
        let words = ["--noheader", "--parsable2", "show", what].map(String::from);
        let conditions = [
            format!("clusters={cluster}"),
            format!("start={start}"),
            format!("end={end}"),
            format!("format={columns}"),
        ];
        SlurmCommand::new("sacctmgr", words.into_iter().chain(conditions)).in_utc().timeout(timeout)
    };
    let events = show("events", "TimeStart,TimeEnd,StateRaw,TRES,ClusterNodes,NodeName,Reason");
    let mut facts = events_in(cluster, events.lines()?)?;
    let reservations = show("reservations", "TimeStart,TimeEnd,Flags,TRES,NodeName,Name");
    facts.extend(each_line("sacctmgr", reservations, |line| reserved(cluster, line).map(Some))?);
    Ok(facts)
}

type StartAndEnd = (Timestamp, Option<Timestamp>);

/// Only the last cell is free text.
fn cells(line: &str) -> Result<(StartAndEnd, [&str; 4])> {
    let cells: [&str; 6] =
        Vec::from_iter(line.splitn(6, '|')).try_into().ok().context("expected 6 fields")?;
    let [start, end, rest @ ..] = cells;
    let end = if matches!(end, "Unknown" | "None" | "") { None } else { Some(Timestamp(end.parse()?)) };
    Ok(((Timestamp(start.parse()?), end), rest))
}

/// A reason may go on for further lines.
pub(super) fn events_in(cluster: &str, lines: impl Iterator<Item = Result<String>>) -> Result<Vec<Fact>> {
    let mut events = Vec::<String>::new();
    let has_reason = |event: &str| cells(event).is_ok_and(|(_, [.., last])| last.contains('|'));
    for line in lines {
        let line = line?;
        match events.last_mut() {
            _ if line.trim().is_empty() => {}
            Some(event) if cells(&line).is_err() && has_reason(event) => event.extend([" ", &line]),
            _ => events.push(line),
        }
    }
    let read = |line: String| event(cluster, &line).with_context(|| format!("sacctmgr printed {line:.200}"));
    events.into_iter().map(read).collect()
}

/// An event without a node is the cluster's registration, or else the controller's absence.
pub(super) fn event(cluster: &str, line: &str) -> Result<Fact> {
    let (span, [state, list, nodes, last]) = cells(line)?;
    let (node, reason) = last.split_once('|').unwrap_or((last, ""));
    let (state, size) = (state.parse::<u32>()?, tres::parse(list)?.into());
    if node.is_empty() && state == 0 {
        let roster = Roster { nodes: nodes.into(), size, counts_gpus: list.contains("gres/gpu=") };
        return Ok(Fact::new(cluster, "", span, &roster));
    }
    let is_planned = state & BASE_STATE == FUTURE || state & POWERED_DOWN != 0;
    Ok(Fact::new(
        cluster,
        node,
        span,
        &Outage {
            is_planned,
            size: (!list.is_empty()).then_some(size),
            reason: Text::non_empty(reason.trim()),
        },
    ))
}

pub(super) fn reserved(cluster: &str, line: &str) -> Result<Fact> {
    let (span, [flags, list, nodes, name]) = cells(line)?;
    Ok(Fact::new(
        cluster,
        name,
        span,
        &reservation(nodes, list, flags, span.1.map_or(i64::MAX, |end| end.0))?,
    ))
}
