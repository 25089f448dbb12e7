//! Asks the controller for its nodes and reservations. Only scontrol counts CPUs as slurmdbd does, without reserved cores.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use sledger_model::{
    hosts,
    machine::{Node, Outage, Reservation, Size},
};
use sledger_record::{Bytes, Gpus, Text, tres};
use sledger_site::slurm_command::SlurmCommand;

use super::{each_line, reservation};

pub struct SeenNode {
    pub name: Text,
    pub node: Node,
    pub outage: Option<Outage>,
    /// When it was given its reason, or last became free of jobs or was resumed, whichever is later.
    pub changed: Option<i64>,
    /// Without what is kept for the system.
    pub memory_for_jobs: Option<Bytes>,
    /// One, unless Slurm counts its threads as CPUs.
    pub cpus_a_core: Option<u32>,
}

pub struct SeenReservation {
    pub name: Text,
    pub start: i64,
    pub reservation: Reservation,
}

pub(super) fn show(what: &str, cluster: Option<&str>, timeout: Duration) -> SlurmCommand {
    let options = ["--all", "--future", "--oneliner"].map(String::from).into_iter();
    let options = options.chain(cluster.map(|name| format!("--clusters={name}")));
    SlurmCommand::new("scontrol", options.chain(["show".into(), what.into()])).timeout(timeout)
}

/// `last_seen` has the sizes that earlier looks found.
///
/// Without `PrivateData=cloud`, Slurm 22.05 shows no powered-down cloud nodes. Only their partitions name them.
pub fn ask_nodes(
    cluster: Option<&str>,
    last_seen: &BTreeMap<Text, Size>,
    timeout: Duration,
) -> Result<Vec<SeenNode>> {
    let mut nodes = each_line("scontrol", show("nodes", cluster, timeout), node)?;
    let mut hidden = BTreeMap::<Text, Vec<Text>>::new();
    let shown = rustc_hash::FxHashSet::from_iter(nodes.iter().map(|seen| seen.name.as_str()));
    for (name, members) in each_line("scontrol", show("partitions", cluster, timeout), partition)? {
        let note = |node: &str| {
            if !shown.contains(node) {
                hidden.entry(node.into()).or_default().push(name.clone());
            }
        };
        hosts::each(&members, note).with_context(|| format!("scontrol printed the nodes of {name}"))?;
    }
    for (name, mut partitions) in hidden {
        let size = last_seen.get(&name).cloned();
        partitions.sort();
        let memory_for_jobs = size.as_ref().map(|size| Bytes(size.memory_bytes));
        let node =
            Node { is_hidden: size.is_none().then_some(true), size: size.unwrap_or_default(), partitions };
        nodes.push(SeenNode {
            name,
            node,
            outage: Some(Outage { is_planned: true, size: None, reason: None }),
            changed: None,
            memory_for_jobs,
            cpus_a_core: None,
        });
    }
    ensure!(!nodes.is_empty(), "scontrol shows no nodes");
    Ok(nodes)
}

pub fn ask_reservations(timeout: Duration) -> Result<Vec<SeenReservation>> {
    each_line("scontrol", show("reservations", None, timeout), seen_reservation)
}

/// The first that has this key. Free texts such as `Reason` come after all that we read.
pub(super) fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let value = line.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))?;
    Some(if value == "(null)" { "" } else { value })
}

fn needed<'a>(line: &'a str, key: &str) -> Result<&'a str> {
    value(line, key).with_context(|| format!("it has no {key}"))
}

/// A comment may go on for further lines.
pub(super) fn node(line: &str) -> Result<Option<SeenNode>> {
    let Some(name) = value(line, "NodeName").filter(|_| line.starts_with("NodeName=")) else {
        return Ok(None);
    };
    let (fixed, reason) = line.split_once(" Reason=").unwrap_or((line, ""));
    let size = Size { gpus: gpus(needed(fixed, "Gres")?)?, ..tres::parse(needed(fixed, "CfgTRES")?)?.into() };
    let partitions =
        value(fixed, "Partitions").unwrap_or_default().split(',').filter(|name| !name.is_empty());
    let mut partitions = Vec::from_iter(partitions.map(Text::from));
    partitions.sort();

    let state = Vec::from_iter(needed(fixed, "State")?.split('+').map(|word| word.trim_end_matches('*')));
    let is = |words: &[&str]| words.iter().any(|word| state.contains(word));
    let is_planned = is(&["FUTURE", "POWERED_DOWN"]);
    let is_drained = is(&["DRAIN", "FAIL"]) && !is(&["ALLOCATED", "MIXED", "COMPLETING"]);
    let outage = (is_planned || is_drained || is(&["DOWN"])).then(|| Outage {
        is_planned,
        size: None,
        reason: words_of(reason),
    });
    // A reason ends in `[root@1767225600]`.
    let given = reason.split('@').skip(1).find_map(|rest| rest.split_once(']')?.0.parse().ok());
    let changed = value(fixed, "LastBusyTime").and_then(|time| time.parse().ok()).max(given);
    let number = |key| value(fixed, key)?.parse::<u32>().ok();
    let kept = Bytes::from_mib(number("MemSpecLimit").unwrap_or(0).into());
    let cores =
        number("Sockets").zip(number("CoresPerSocket")).map(|(sockets, each)| sockets.saturating_mul(each));
    Ok(Some(SeenNode {
        name: name.into(),
        memory_for_jobs: Some(Bytes(size.memory_bytes.saturating_sub(kept.0))).filter(|memory| memory.0 > 0),
        cpus_a_core: number("CPUTot").zip(cores).and_then(|(cpus, cores)| cpus.checked_div(cores)),
        node: Node { size, partitions, is_hidden: None },
        outage,
        changed,
    }))
}

/// Takes all that follows `Reason=`. scontrol puts `[root@1767225600]` after the reason's first line, and joins the others on.
fn words_of(rest: &str) -> Option<Text> {
    let is_stamp = |word: &&str| {
        let inside = word.strip_prefix('[').and_then(|word| word.strip_suffix(']')?.rsplit_once('@'));
        inside.is_some_and(|(_, time)| time.parse::<i64>().is_ok())
    };
    let is_later_field = |word: &&str| {
        let keys = ["Comment", "Extra", "InstanceId", "InstanceType", "ReservationName"];
        word.split_once('=').is_some_and(|(key, _)| keys.contains(&key))
    };
    let words = Vec::from_iter(rest.split_whitespace());
    let (first, others) =
        words.iter().position(is_stamp).map_or((&[][..], &words[..]), |at| (&words[..at], &words[at + 1..]));
    let others = others.split(is_later_field).next().unwrap_or_default();
    Text::non_empty(&[first, others].concat().join(" "))
}

/// Its name and its nodes.
pub(super) fn partition(line: &str) -> Result<Option<(Text, String)>> {
    let Some(name) = value(line, "PartitionName").filter(|_| line.starts_with("PartitionName=")) else {
        return Ok(None);
    };
    Ok(Some(needed(line, "Nodes")?)
        .filter(|nodes| *nodes != "ALL")
        .map(|nodes| (name.into(), nodes.to_owned())))
}

/// Reads `gpu:a100:4(S:0,1),gpu:2,shard:8`. Unlike the TRES, that has GPUs whatever slurmdbd tracks.
fn gpus(gres: &str) -> Result<Vec<Gpus>> {
    let bare = String::from_iter(gres.split(')').map(|piece| piece.split('(').next().unwrap_or_default()));
    let mut gpus = Vec::<Gpus>::new();
    for entry in bare.split(',').filter(|entry| entry.split(':').next() == Some("gpu")) {
        let count = |text: &str| tres::parse_size(text, 1).and_then(|count| u32::try_from(count).ok());
        let (kind, count) = match Vec::from_iter(entry.split(':').skip(1))[..] {
            [.., "no_consume", _] | [.., "no_consume"] => continue,
            [] => (None, Some(1)),
            [only] => count(only).map_or((Some(only), Some(1)), |count| (None, Some(count))),
            [kind, .., last] => (Some(kind), count(last)),
        };
        let (kind, count) = (kind.map(Text::from), count.with_context(|| format!("{entry} has no count"))?);
        match gpus.iter_mut().find(|same| same.kind == kind) {
            Some(same) => same.count = same.count.saturating_add(count),
            None => gpus.extend((count > 0).then_some(Gpus { count, kind })),
        }
    }
    gpus.sort_by(|a, b| a.kind.cmp(&b.kind));
    Ok(gpus)
}

/// A name may have spaces.
pub(super) fn seen_reservation(line: &str) -> Result<Option<SeenReservation>> {
    let Some(named) = line.strip_prefix("ReservationName=") else { return Ok(None) };
    let (name, rest) = named.split_at(named.find(" StartTime=").context("it has no StartTime")?);
    let [start, end] = ["StartTime", "EndTime"].map(|key| anyhow::Ok(needed(rest, key)?.parse::<i64>()?));
    let reservation =
        reservation(needed(rest, "Nodes")?, needed(rest, "TRES")?, needed(rest, "Flags")?, end?)?;
    Ok(Some(SeenReservation { name: name.into(), start: start?, reservation }))
}
