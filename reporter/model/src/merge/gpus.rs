//! Adds up GPUs. Steps that hold the same device each report all that it did, so a moment counts once.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use minicbor::{Decode, Encode};
use sledger_record::{Bytes, GpuRecord, Method, Millis, NodeRecord, StepId, Text, Usage};

use super::curve::{Piece, length, overlap};
use crate::{gpu_share::CARD, signs::Card};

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

    /// Millionths of a busy device.
    fn pieces(&self) -> Vec<Piece> {
        match (&self.gpu.timeline, self.gpu.busy.zip(self.gpu.watched)) {
            (Some(series), _) => {
                let slots = series.slots(self.life.clone());
                slots.map(|(span, busy)| (overlap(&span, &self.counted), busy)).collect()
            }
            (None, Some((busy, watched))) => {
                vec![(self.counted.clone(), busy.0.saturating_mul(1_000_000) / watched.0.max(1))]
            }
            (None, None) => Vec::new(),
        }
    }

    fn watched_ms(&self) -> f64 {
        self.gpu.watched.unwrap_or_default().0 as f64 * self.share_of_time()
    }

    fn busy_ms(&self) -> f64 {
        if self.counted == self.life {
            return self.gpu.busy.unwrap_or_default().0 as f64;
        }
        self.pieces().iter().map(|(span, busy)| length(span) * *busy as f64 / 1e6).sum()
    }
}

/// The steps that held one device, by their start.
struct Device<'a>(Vec<(Range<i64>, &'a GpuRecord)>);

impl Device<'_> {
    /// Of the steps for which `counts` holds.
    fn stints(&self, counts: impl Fn(&GpuRecord) -> bool) -> impl Iterator<Item = Stint<'_>> {
        let mut covered = i64::MIN;
        self.0.iter().filter(move |(_, gpu)| counts(gpu)).filter_map(move |(life, gpu)| {
            let counted = life.start.max(covered)..life.end;
            covered = covered.max(life.end);
            (!counted.is_empty()).then(|| Stint { gpu, life: life.clone(), counted })
        })
    }

    fn watched_stints(&self) -> impl Iterator<Item = Stint<'_>> {
        self.stints(|gpu| gpu.busy.is_some())
    }
}

/// By node and number.
fn devices<'a>(records: &[&'a NodeRecord]) -> BTreeMap<(&'a Text, u32), Device<'a>> {
    let mut devices = BTreeMap::new();
    for record in records {
        for gpu in record.gpus.iter().flatten() {
            devices
                .entry((&record.node, gpu.index))
                .or_insert(Device(Vec::new()))
                .0
                .push((record.life(), gpu));
        }
    }
    devices.values_mut().for_each(|device| device.0.sort_by_key(|(life, _)| (life.start, Reverse(life.end))));
    devices
}

/// Millionths of a busy device, over all devices.
pub fn busy_pieces(records: &[&NodeRecord]) -> Vec<Piece> {
    devices(records).values().flat_map(Device::watched_stints).flat_map(|stint| stint.pieces()).collect()
}

/// One GPU, over the steps that held it. Shares are of the time in which they did.
#[derive(Clone, Debug, PartialEq)]
pub struct CardUse {
    pub card: Card,
    pub held: Millis,
    /// Its GPU figures alone.
    pub usage: Usage,
    pub throttled: Option<Millis>,
    pub power_capped: Option<Millis>,
    pub spinning: Option<Millis>,
    pub sm_activity: Option<f64>,
    pub tensor_activity: Option<f64>,
    pub memory_activity: Option<f64>,
    pub xids: Vec<u16>,
}

/// By node and number.
pub fn cards(records: &[NodeRecord]) -> Vec<CardUse> {
    let card = |((node, index), device): ((&Text, u32), Device)| {
        let time = |of: fn(&GpuRecord) -> Option<Millis>| {
            let each = device.stints(|gpu| of(gpu).is_some());
            let parts = each.map(|stint| of(stint.gpu).unwrap_or_default().0 as f64 * stint.share_of_time());
            parts.reduce(|a, b| a + b).map(|time| Millis(time.round() as u64))
        };
        let mean = |of: fn(&GpuRecord) -> Option<u16>| {
            let each = device.stints(|gpu| of(gpu).is_some());
            let areas = each.map(|stint| {
                (
                    f64::from(of(stint.gpu).unwrap_or(0)) / 1000.0 * length(&stint.counted),
                    length(&stint.counted),
                )
            });
            areas
                .reduce(|a, b| (a.0 + b.0, a.1 + b.1))
                .map(|(area, length)| (area / length * 1e3).round() / 1e3)
        };
        let mut sums = GpuSums::default();
        sums.add((node, index), &device, 1);
        let xids =
            BTreeSet::from_iter(device.0.iter().flat_map(|(_, gpu)| gpu.xids.iter().flatten().copied()));
        CardUse {
            card: Card { node: node.clone(), index },
            held: Millis((sums.held as f64 / PARTS).round() as u64),
            usage: sums.usage(None),
            throttled: time(|gpu| gpu.throttled),
            power_capped: time(|gpu| gpu.power_capped),
            spinning: device.0.iter().filter_map(|(_, gpu)| gpu.spinning).max(),
            sm_activity: mean(|gpu| gpu.sm_permille),
            tensor_activity: mean(|gpu| gpu.tensor_permille),
            memory_activity: mean(|gpu| gpu.memory_permille),
            xids: xids.into_iter().collect(),
        }
    };
    devices(&Vec::from_iter(records)).into_iter().map(card).collect()
}

/// Sums are in these parts of a millisecond or a joule. Whole numbers can be taken out again without a trace.
const PARTS: f64 = 4096.0;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct GpuSums {
    #[n(0)]
    devices: BTreeMap<(Text, u32), OfDevice>,
    #[n(1)]
    held: i64,
    #[n(2)]
    watched: i64,
    #[n(3)]
    busy: i64,
    #[n(4)]
    has_adopted: bool,
    /// The part of `held` that no reading of energy covers.
    #[n(5)]
    #[cbor(default)]
    unmetered: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
struct OfDevice {
    #[n(0)]
    peak_memory: Option<Bytes>,
    #[n(1)]
    energy: Option<i64>,
    /// As [`GpuRecord::part`].
    #[n(2)]
    part: Option<u32>,
    #[n(3)]
    method: Option<Method>,
    #[n(4)]
    #[cbor(default)]
    watched: i64,
    #[n(5)]
    #[cbor(default)]
    busy: i64,
}

impl GpuSums {
    /// Takes out what some records added, and adds them with more.
    pub fn replace(&mut self, some: &[&NodeRecord], with_more: &[&NodeRecord]) {
        self.has_adopted |= with_more
            .iter()
            .any(|record| record.step == StepId::EXTERN && record.usage.cpu > Some(ADOPTED_WORK));
        for (records, sign) in [(some, -1), (with_more, 1)] {
            devices(records).iter().for_each(|(id, device)| self.add(*id, device, sign));
        }
    }

    fn add(&mut self, (node, index): (&Text, u32), device: &Device, sign: i64) {
        let add =
            |sum: &mut i64, amount: f64| *sum = sum.wrapping_add(sign * (amount * PARTS).round() as i64);
        for stint in device.stints(|_| true) {
            add(&mut self.held, length(&stint.counted));
            add(&mut self.unmetered, length(&stint.counted));
        }
        let sums = self.devices.entry((node.clone(), index)).or_default();
        for stint in device.watched_stints() {
            for (busy, watched) in [(&mut self.busy, &mut self.watched), (&mut sums.busy, &mut sums.watched)]
            {
                add(busy, stint.busy_ms());
                add(watched, stint.watched_ms());
            }
        }
        sums.peak_memory = device.0.iter().map(|(_, gpu)| gpu.peak_memory).fold(sums.peak_memory, Ord::max);
        sums.part = device.0.iter().map(|(_, gpu)| gpu.part).fold(sums.part, Ord::max);
        sums.method = device.0.iter().map(|(_, gpu)| gpu.method).fold(sums.method, Ord::max);
        for stint in device.stints(|gpu| gpu.energy_joules.is_some()) {
            let joules = stint.gpu.energy_joules.unwrap_or_default() as f64;
            add(sums.energy.get_or_insert(0), joules * stint.share_of_time());
            add(&mut self.unmetered, -length(&stint.counted));
        }
    }

    /// By node and number.
    pub fn devices(&self) -> impl Iterator<Item = (&Text, u32)> {
        self.devices.keys().map(|(node, index)| (node, *index))
    }

    /// Of the run's `gpus`, those that were busy for less than a hundredth of the time, or that no step held.
    pub fn idle(&self, gpus: u32) -> u32 {
        let read_as_idle = self.devices.values().filter(|device| device.busy < device.watched / 100).count();
        let unheld = if self.has_adopted { 0 } else { gpus.saturating_sub(self.devices.len() as u32) };
        if self.devices.is_empty() { 0 } else { unheld.saturating_add(read_as_idle as u32).min(gpus) }
    }

    pub fn has_adopted(&self) -> bool {
        self.has_adopted
    }

    /// Only the GPU figures. `allocated` is the time of all of the job's GPUs, whether a step held them or not.
    pub fn usage(&self, allocated: Option<Millis>) -> Usage {
        if self.devices.is_empty() {
            return Usage::default();
        }
        let gpu_permille = self.utilization(allocated).map(|share| (share * 1000.0).round() as u16);
        let peaks = self.devices.values().map(|device| device.peak_memory);
        let gpu_peak_memory = peaks.reduce(|a, b| Some(a? + b?)).flatten();
        let joules: Option<f64> =
            self.devices.values().map(|device| Some(device.energy? as f64 / PARTS)).sum();
        // A step may be too short for a reading, so a fiftieth may lack one, as for the processors.
        let joules = joules.filter(|_| self.unmetered <= self.held / 50);
        let is_known = gpu_permille.is_some() || gpu_peak_memory.is_some() || joules.is_some();
        Usage {
            gpu_permille,
            gpu_peak_memory,
            gpu_energy_joules: joules.map(|joules| joules.round() as u64),
            gpu_method: is_known
                .then(|| self.devices.values().find_map(|device| device.method).unwrap_or(Method::Nvml)),
            ..Usage::default()
        }
    }

    /// What so many slices or shards are in millionths of a card, if each device's size is known.
    pub fn share(&self, slices: u32, shards: u32) -> Option<u64> {
        let parts = self.devices.values().map(|device| device.part.map(f64::from)).sum::<Option<f64>>()?;
        let seen = self.devices.len();
        let held =
            if shards > 0 { shards } else { Some(slices).filter(|slices| *slices as usize == seen)? };
        let cards = f64::from(held) * parts / seen as f64 / f64::from(GpuRecord::WHOLE_CARD);
        (seen > 0).then(|| (cards * CARD as f64).round() as u64)
    }

    /// A GPU that no step holds is idle, unless adopted processes may have used it. Time without
    /// readings is not idle: the rest stands for it, provided that the rest is the larger part.
    fn utilization(&self, allocated: Option<Millis>) -> Option<f64> {
        let [held, watched, busy] = [self.held, self.watched, self.busy].map(|parts| parts as f64 / PARTS);
        let allocated = allocated.map_or(held, |allocated| held.max(allocated.0 as f64));
        let usable = if self.has_adopted { allocated } else { held };
        (watched * 2.0 >= usable).then(|| (busy / watched).min(1.0) * usable / allocated)
    }
}
