//! Gathers a run's [`Signs`] from its node records, in any order.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use sledger_record::{GpuRecord, Millis, NodeRecord, Timestamp};

use super::{curve::length, measured::Digest};
use crate::{
    run::Run,
    signs::{Card, NodeLoad, Signs},
};

const MOST_XIDS: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct SignSums {
    #[n(0)]
    stalled: Option<(Timestamp, Timestamp)>,
    #[n(1)]
    step_time: Millis,
    #[n(2)]
    throttled: Option<(Millis, Card)>,
    #[n(3)]
    spinning: Option<(Millis, Card)>,
    #[n(4)]
    xids: BTreeSet<(Card, u16)>,
}

impl SignSums {
    pub fn add(&mut self, record: &NodeRecord) {
        for stall in record.stalls.iter().flatten() {
            let (from, until) = (record.moment(stall.from), record.moment(stall.until));
            self.stalled =
                Some(self.stalled.map_or((from, until), |all| (all.0.min(from), all.1.max(until))));
        }
        // A script that only waits for its srun does not count.
        let (life, usage) = (length(&record.life()) as u64, &record.usage);
        if usage.runnable.max(usage.cpu).max(usage.blocked) >= Some(Millis(life / 10)) {
            self.step_time = self.step_time + Millis(life);
        }
        self.throttled = self.throttled.take().max(longest(record, |gpu| gpu.throttled));
        self.spinning = self.spinning.take().max(longest(record, |gpu| gpu.spinning));
        for gpu in record.gpus.iter().flatten() {
            self.xids.extend(gpu.xids.iter().flatten().map(|xid| (card(record, gpu), *xid)));
        }
        while self.xids.len() > MOST_XIDS {
            self.xids.pop_last();
        }
    }
}

fn card(record: &NodeRecord, gpu: &GpuRecord) -> Card {
    Card { node: record.node.clone(), index: gpu.index }
}

fn longest(record: &NodeRecord, time: fn(&GpuRecord) -> Option<Millis>) -> Option<(Millis, Card)> {
    let of_gpu = |gpu| Some((time(gpu).filter(|time| time.0 > 0)?, card(record, gpu)));
    record.gpus.iter().flatten().filter_map(of_gpu).max()
}

/// `run` has its usage by now. `measured` includes the `snapshots`.
pub fn of(run: &Run, measured: &Digest, snapshots: &[NodeRecord]) -> Option<Box<Signs>> {
    let sums = &measured.signs;
    let of_nodes = run.measured_time.unwrap_or_default().0.saturating_mul(run.nodes().unwrap_or(1).into());
    let gpus =
        run.gpus().filter(|gpus| *gpus > 1 && run.usage.gpu_permille.is_some() && run.usage_is_whole());
    let signs = Signs {
        stalled: sums.stalled,
        step_time: Some(sums.step_time).filter(|time| time.0 > of_nodes.saturating_add(of_nodes / 10)),
        unequal_nodes: run.node_cpu.as_ref().and_then(|_| unequal(measured.loads())),
        idle_gpus: gpus.map(|gpus| measured.gpus.idle(gpus)).filter(|idle| *idle > 0),
        throttled: sums.throttled.clone(),
        spinning: match run.is_running() {
            true => snapshots.iter().filter_map(|record| longest(record, |gpu| gpu.spinning)).max(),
            false => sums.spinning.clone(),
        },
        xids: (!sums.xids.is_empty()).then(|| sums.xids.iter().cloned().collect()),
    };
    (signs != Signs::default()).then(|| Box::new(signs))
}

/// A node whose threads only waited for their CPUs did not lack work.
fn unequal(loads: Vec<(NodeLoad, Millis)>) -> Option<[NodeLoad; 2]> {
    let per_core = |load: &NodeLoad, time: Millis| time.0 / u64::from(load.cores.max(1));
    let (least, wanted) = loads.iter().min_by_key(|(load, wanted)| per_core(load, *wanted))?;
    let (most, _) = loads.iter().max_by_key(|(load, _)| per_core(load, load.cpu))?;
    (per_core(least, *wanted) < per_core(most, most.cpu) / 2).then(|| [least.clone(), most.clone()])
}
