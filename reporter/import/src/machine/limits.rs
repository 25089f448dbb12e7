//! Asks Slurm for the most that a job may request in each partition and QOS.

use std::time::Duration;

use anyhow::Result;
use sledger_model::{
    fact::Present,
    job_limits::{PartitionLimits, QosLimits, least},
};
use sledger_record::{Bytes, Seconds, Text, Timestamp, tres};
use sledger_site::{settings::has_slurmdbd, slurm_command::SlurmCommand};

use super::{
    controller::{SeenNode, show, value},
    each_line,
};
use crate::sacct::value::seconds;

/// `remote` names the cluster to scontrol.
pub fn ask(
    cluster: &str,
    remote: Option<&str>,
    nodes: &[SeenNode],
    at: Timestamp,
    timeout: Duration,
) -> Result<[Present; 2]> {
    let partitions =
        each_line("scontrol", show("partitions", remote, timeout), |line| Ok(partition(line, nodes)))?;
    let format = "format=Name,MaxWall,MaxTRESPerNode,MaxTRESPerJob,Flags";
    let sacctmgr = SlurmCommand::new("sacctmgr", ["--noheader", "--parsable2", "show", "qos", format]);
    let qos = match has_slurmdbd() {
        true => each_line("sacctmgr", sacctmgr.timeout(timeout), |line| Ok(qos(line)))?,
        false => Vec::new(),
    };
    Ok([Present::whole(cluster, at, partitions), Present::whole(cluster, at, qos)])
}

fn length(text: &str) -> Option<Seconds> {
    seconds(text).filter(|limit| limit.0 > 0)
}

pub(super) fn partition(line: &str, nodes: &[SeenNode]) -> Option<(Text, PartitionLimits)> {
    let name = value(line, "PartitionName").filter(|_| line.starts_with("PartitionName="))?;
    let own = || nodes.iter().filter(|seen| seen.node.partitions.iter().any(|it| it.as_str() == name));
    let size = |key| value(line, key)?.parse().ok().filter(|mib| *mib > 0).map(Bytes::from_mib);
    // A node whose size is unknown may be the largest.
    let sizes = Option::<Vec<_>>::from_iter(own().map(|seen| seen.memory_for_jobs));
    let limits = PartitionLimits {
        time: value(line, "MaxTime").and_then(length),
        node_memory: least(sizes.and_then(|sizes| sizes.into_iter().max()), size("MaxMemPerNode")),
        cpu_memory: size("MaxMemPerCPU"),
        node_cpus: own().filter_map(|seen| Some(seen.node.known_size()?.cpus)).max(),
        node_gpus: own()
            .map(|seen| seen.node.size.gpus.iter().fold(0, |sum, it| it.count.saturating_add(sum)))
            .max(),
        cpus_a_core: own().filter_map(|seen| seen.cpus_a_core).max(),
        gives_whole_nodes: value(line, "OverSubscribe") == Some("EXCLUSIVE")
            || value(line, "Exclusive") == Some("NODE"),
        qos: value(line, "QoS").filter(|qos| *qos != "N/A").and_then(Text::non_empty),
        is_default: value(line, "Default") == Some("YES"),
    };
    Some((name.into(), limits))
}

pub(super) fn qos(line: &str) -> Option<(Text, QosLimits)> {
    let [name, time, of_node, of_job, flags] = Vec::from_iter(line.split('|'))[..] else { return None };
    let memory = |list| tres::parse(list).ok()?.memory;
    let has = |flag: &str| flags.split(',').any(|own| own == flag);
    let limits = QosLimits {
        time: length(time),
        node_memory: memory(of_node),
        job_memory: memory(of_job),
        lifts_partition_time: has("PartitionTimeLimit"),
        precedes_partition_qos: has("OverPartQOS"),
    };
    Some((name.into(), limits))
}
