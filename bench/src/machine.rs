//! The nodes on which the invented history ran, their outages and reservations, as scontrol and sacctmgr print them.

use std::io::{self, Write};

use crate::history::{BEGINNING, SPAN};

const CPU_NODES: u64 = 414;
const GPU_NODES: u64 = 399;
const GPU_TYPES: [&str; 3] = ["a100", "h100", "v100"];
const ALL: &str = "c[001-414],g[001-399]";
const CPUS: u64 = (CPU_NODES + GPU_NODES) * 64;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

fn names() -> impl Iterator<Item = (String, u64)> {
    let numbered = |prefix, nodes| (1..=nodes).map(move |number| (format!("{prefix}{number:03}"), number));
    numbered('c', CPU_NODES).chain(numbered('g', GPU_NODES))
}

/// Two partitions share the nodes without GPUs.
pub fn nodes(mut out: impl Write) -> io::Result<()> {
    for (name, number) in names() {
        let (gres, partitions) = match name.starts_with('g') {
            true => (format!("gpu:{}:8", GPU_TYPES[number as usize % 3]), "gpu"),
            false => ("(null)".into(), "batch,mpi"),
        };
        writeln!(
            out,
            "NodeName={name} Gres={gres} State=IDLE Partitions={partitions} CfgTRES=cpu=64,mem=512G"
        )?;
    }
    out.flush()
}

/// Each node is drained about once a month, for up to two days.
pub fn events(mut out: impl Write) -> io::Result<()> {
    let gpus = String::from_iter(GPU_TYPES.map(|kind| format!("gres/gpu:{kind}={},", GPU_NODES * 8 / 3)));
    writeln!(
        out,
        "{BEGINNING}|Unknown|0|cpu={CPUS},{gpus}gres/gpu={},mem={}G|{ALL}|",
        GPU_NODES * 8,
        CPUS * 8
    )?;
    let mut random = fastrand::Rng::with_seed(2);
    for (name, _) in names() {
        for month in (BEGINNING..BEGINNING + SPAN).step_by(30 * DAY as usize) {
            let start = month + random.u64(..28 * DAY);
            writeln!(out, "{start}|{}|514|cpu=64,mem=512G||{name}", start + random.u64(60..2 * DAY))?;
        }
    }
    out.flush()
}

/// A course every day, and maintenance four times a year.
pub fn reservations(mut out: impl Write) -> io::Result<()> {
    for day in 0..SPAN / DAY {
        let (start, end) = (BEGINNING + day * DAY + 9 * HOUR, BEGINNING + day * DAY + 17 * HOUR);
        writeln!(out, "{start}|{end}|DAILY|cpu=1024|c[001-016]|course")?;
        if day % 91 == 45 {
            writeln!(out, "{start}|{end}|MAINT,IGNORE_JOBS|cpu={CPUS}|{ALL}|maintenance")?;
        }
    }
    out.flush()
}
