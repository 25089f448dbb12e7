//! Adds up GPUs. Steps that hold the same device each report all that it did, so a moment counts once.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use sledger_record::{GpuRecord, Method, Millis, NodeRecord, StepId, Usage};

use super::curve::{Piece, length, overlap};

/// An extern step that used more CPU time than this had processes adopted, which may have used any GPU.
const ADOPTED_WORK: Millis = Millis(1000);

/// A step's hold on a device, in the time that no earlier step's covers.
struct Stint<'a> {
    gpu: &'a GpuRecord,
    life: Range<i64>,
    counted: Range<i64>,
}

impl Stint<'_> {
    fn share_of_time(&self) -> f64 {
        length(&self.counted) / length(&self.life)
    }

    /// Thousandths of a busy device.
    fn pieces(&self) -> Vec<Piece> {
        match (&self.gpu.timeline, self.gpu.busy.zip(self.gpu.watched)) {
            (Some(series), _) => {
                let slots = series.slots(self.life.clone());
                slots.map(|(span, busy)| (overlap(&span, &self.counted), busy)).collect()
            }
            (None, Some((busy, watched))) => {
                vec![(self.counted.clone(), busy.0.saturating_mul(1000) / watched.0.max(1))]
            }
            (None, None) => Vec::new(),
        }
    }

    fn busy_ms(&self) -> f64 {
        if self.counted == self.life {
            return self.gpu.busy.unwrap_or_default().0 as f64;
        }
        self.pieces().iter().map(|(span, busy)| length(span) * *busy as f64 / 1000.0).sum()
    }
}

/// The steps that held one device, by their start.
struct Device<'a>(Vec<(Range<i64>, &'a GpuRecord)>);

impl Device<'_> {
    /// Of the steps for which `counts` holds.
    fn stints(&self, counts: fn(&GpuRecord) -> bool) -> impl Iterator<Item = Stint<'_>> {
        let mut covered = i64::MIN;
        self.0.iter().filter(move |(_, gpu)| counts(gpu)).filter_map(move |(life, gpu)| {
            let counted = life.start.max(covered)..life.end;
            covered = covered.max(life.end);
            (!counted.is_empty()).then(|| Stint { gpu, life: life.clone(), counted })
        })
    }

    fn energy_joules(&self) -> Option<f64> {
        let stints = self.stints(|gpu| gpu.energy_joules.is_some());
        stints
            .filter_map(|stint| Some(stint.gpu.energy_joules? as f64 * stint.share_of_time()))
            .reduce(|a, b| a + b)
    }
}

fn devices<'a>(records: &[&'a NodeRecord]) -> Vec<Device<'a>> {
    let mut holders = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        for gpu in record.gpus.iter().flatten() {
            holders.entry((&record.node, gpu.index)).or_default().push((record.life(), gpu));
        }
    }
    holders.values_mut().for_each(|steps| steps.sort_by_key(|(life, _)| (life.start, Reverse(life.end))));
    holders.into_values().map(Device).collect()
}

fn watched_stints<'a>(devices: &'a [Device]) -> impl Iterator<Item = Stint<'a>> {
    devices.iter().flat_map(|device| device.stints(|gpu| gpu.busy.is_some()))
}

/// Thousandths of a busy device, over all devices.
pub fn busy_pieces(records: &[&NodeRecord]) -> Vec<Piece> {
    watched_stints(&devices(records)).flat_map(|stint| stint.pieces()).collect()
}

/// Only the GPU figures. `allocated` is the time of all of the job's GPUs, whether a step held them or not.
pub fn total(records: &[&NodeRecord], allocated: Option<Millis>) -> Usage {
    let devices = devices(records);
    if devices.is_empty() {
        return Usage::default();
    }
    let has_adopted =
        records.iter().any(|record| record.step == StepId::EXTERN && record.usage.cpu > Some(ADOPTED_WORK));
    let gpu_permille =
        utilization(&devices, allocated, has_adopted).map(|share| (share * 1000.0).round() as u16);
    let peaks = devices.iter().map(|device| device.0.iter().filter_map(|(_, gpu)| gpu.peak_memory).max());
    let gpu_peak_memory = peaks.reduce(|a, b| Some(a? + b?)).flatten();
    let joules: Option<f64> = devices.iter().map(Device::energy_joules).sum();
    let is_known = gpu_permille.is_some() || gpu_peak_memory.is_some() || joules.is_some();
    Usage {
        gpu_permille,
        gpu_peak_memory,
        gpu_energy_joules: joules.map(|joules| joules.round() as u64),
        gpu_method: is_known.then_some(Method::Nvml),
        ..Usage::default()
    }
}

/// A GPU that no step holds is idle, unless adopted processes may have used it. Time without
/// readings is not idle: the rest stands for it, provided that the rest is the larger part.
fn utilization(devices: &[Device], allocated: Option<Millis>, has_adopted: bool) -> Option<f64> {
    let held: f64 =
        devices.iter().flat_map(|device| device.stints(|_| true)).map(|stint| length(&stint.counted)).sum();
    let (mut busy, mut watched) = (0.0, 0.0);
    for stint in watched_stints(devices) {
        busy += stint.busy_ms();
        watched += stint.gpu.watched.unwrap_or_default().0 as f64 * stint.share_of_time();
    }
    let allocated = allocated.map_or(held, |allocated| held.max(allocated.0 as f64));
    let usable = if has_adopted { allocated } else { held };
    (watched * 2.0 >= usable).then(|| (busy / watched).min(1.0) * usable / allocated)
}
