//! How a run's use changed over its life: added up for a picture, and sample by sample.

use std::{collections::BTreeMap, ops::Range};

use sledger_model::{
    merge::{self, Curve, Quantity},
    table::{Column, Value},
};
use sledger_record::{NodeRecord, Series, StepId, Text, Timestamp};

/// The equal parts into which a run's life is divided.
pub const SLOTS: usize = 600;

/// More steps than these are only shown together.
const MOST_STEPS: usize = 6;

/// In cores, bytes, bytes a second or GPUs; `None` where the curve does not reach.
fn level(quantity: Quantity, curve: &Curve, span: Range<i64>) -> Option<f64> {
    match quantity {
        Quantity::Cpu | Quantity::Gpu => Some(curve.mean(span)? / 1e6),
        Quantity::Memory => curve.highest(span),
        Quantity::Read | Quantity::Write => curve.mean(span),
    }
}

/// One quantity in each of the `SLOTS`; `None` where nothing was measured.
pub struct Levels(pub Vec<Option<f64>>);

impl Levels {
    fn of(quantity: Quantity, records: &[&NodeRecord], life: &Range<i64>) -> Option<Self> {
        let (curve, length) = (quantity.over_time(records)?, life.end.abs_diff(life.start) as f64);
        let edge = |slot: usize| life.start.saturating_add((length * slot as f64 / SLOTS as f64) as i64);
        let span = |slot| edge(slot)..edge(slot + 1).max(edge(slot).saturating_add(1));
        Some(Self((0..SLOTS).map(|slot| level(quantity, &curve, span(slot))).collect()))
    }

    pub fn peak(&self) -> f64 {
        self.0.iter().flatten().fold(0.0, |peak, level| level.max(peak))
    }

    /// The highest level in each of `parts`, so that a coarser picture has the same peak.
    pub fn peaks(&self, parts: usize) -> impl Iterator<Item = Option<f64>> {
        self.0.chunks(SLOTS.div_ceil(parts)).map(|part| part.iter().flatten().copied().reduce(f64::max))
    }
}

/// One quantity, over all nodes.
pub struct Course {
    pub quantity: Quantity,
    pub whole: Levels,
    /// For each of the timeline's steps.
    pub steps: Vec<Option<Levels>>,
}

pub struct Timeline {
    pub start: Timestamp,
    pub seconds: f64,
    /// Those that are worth a line of their own beside the whole.
    pub steps: Vec<StepId>,
    pub courses: Vec<Course>,
}

impl Timeline {
    /// `None` if no node measured anything.
    pub fn of(records: &[NodeRecord]) -> Option<Self> {
        let mut steps = merge::by_step(records);
        steps.retain(|id, nodes| *id != StepId::EXTERN && nodes.iter().any(|node| node.timeline.is_some()));
        if !(2..=MOST_STEPS).contains(&steps.len()) {
            steps.clear();
        }
        Self::over(merge::life(records)?, Vec::from_iter(records), steps)
    }

    /// One node's part, over the whole run's life and with no step by itself.
    pub fn of_node(records: &[NodeRecord], node: &str) -> Option<Self> {
        let own = records.iter().filter(|record| record.node.as_str() == node).collect();
        Self::over(merge::life(records)?, own, BTreeMap::new())
    }

    fn over(
        life: Range<i64>,
        all: Vec<&NodeRecord>,
        steps: BTreeMap<StepId, Vec<&NodeRecord>>,
    ) -> Option<Self> {
        let course = |quantity| {
            let whole = Levels::of(quantity, &all, &life)?;
            let steps = steps.values().map(|nodes| Levels::of(quantity, nodes, &life)).collect();
            Some(Course { quantity, whole, steps })
        };
        let courses: Vec<_> = Quantity::ALL.into_iter().filter_map(course).collect();
        (!courses.is_empty()).then(|| Self {
            start: Timestamp(life.start.div_euclid(1000)),
            seconds: life.end.abs_diff(life.start) as f64 / 1000.0,
            steps: steps.into_keys().collect(),
            courses,
        })
    }
}

/// What one step used on one node during some milliseconds.
pub struct Sample {
    step: StepId,
    node: Text,
    span: Range<i64>,
    /// When the run's first step started.
    origin: i64,
    /// For each of `Quantity::ALL`.
    levels: [Option<f64>; 5],
}

/// By step, node and time. A step too short to be sampled has one, of its means and its peak.
pub fn samples(records: &[NodeRecord]) -> Vec<Sample> {
    let origin = merge::life(records).map_or(0, |life| life.start);
    merge::by_step(records).into_values().flatten().flat_map(|record| samples_of(record, origin)).collect()
}

fn samples_of(record: &NodeRecord, origin: i64) -> Vec<Sample> {
    let life = record.life();
    let slots = Quantity::ALL.into_iter().flat_map(|quantity| series(record, quantity));
    let ends = slots.flat_map(|series| series.slots(life.clone())).map(|(span, _)| span.end);
    let mut edges: Vec<i64> = ends.chain([life.start, life.end]).collect();
    edges.sort_unstable();
    edges.dedup();
    // A figure for the whole step is not a sample of any part of it.
    let is_known = |quantity| edges.len() == 2 || !series(record, quantity).is_empty();
    let curves = Quantity::ALL.map(|quantity| quantity.over_time(&[record]).filter(|_| is_known(quantity)));
    let sample = |span: Range<i64>| Sample {
        step: record.step,
        node: record.node.clone(),
        levels: Quantity::ALL
            .map(|quantity| level(quantity, curves[quantity as usize].as_ref()?, span.clone())),
        span,
        origin,
    };
    edges.windows(2).map(|ends| sample(ends[0]..ends[1])).collect()
}

fn series(record: &NodeRecord, quantity: Quantity) -> Vec<&Series> {
    let of_gpus = record.gpus.iter().flatten().filter_map(|gpu| gpu.timeline.as_ref());
    if quantity == Quantity::Gpu { of_gpus.collect() } else { Vec::from_iter(quantity.series(record)) }
}

impl Sample {
    fn level(&self, quantity: Quantity, unit: fn(f64) -> Value<'static>) -> Value<'static> {
        self.levels[quantity as usize].map_or(Value::Unknown, unit)
    }

    pub fn columns() -> Vec<Column<Self>> {
        fn between(start: i64, end: i64) -> Value<'static> {
            Value::Seconds(end.abs_diff(start) as f64 / 1000.0)
        }
        let column = Column::<Self>::new;
        vec![
            column("step", "STEP", |row| row.step.to_string().into()),
            column("node", "NODE", |row| (&row.node).into()),
            column("time", "TIME", |row| Timestamp(row.span.start.div_euclid(1000)).into()),
            column("offset_s", "OFFSET", |row| between(row.origin, row.span.start)),
            column("length_s", "LENGTH", |row| between(row.span.start, row.span.end)),
            column("cpus_busy", "CPUS BUSY", |row| row.level(Quantity::Cpu, Value::Number)),
            column("mem_used_bytes", "MEM", |row| {
                row.level(Quantity::Memory, |bytes| Value::Bytes(bytes as u64))
            }),
            column("read_bytes_per_s", "READ/S", |row| row.level(Quantity::Read, Value::ByteRate)),
            column("write_bytes_per_s", "WRITTEN/S", |row| row.level(Quantity::Write, Value::ByteRate)),
            column("gpus_busy", "GPUS BUSY", |row| row.level(Quantity::Gpu, Value::Number)),
        ]
    }
}
