//! What a running step's snapshots say of the present, and when they are due.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use sledger_record::{Bytes, Live, Millis, NodeRecord, Timestamp};

/// Steps that start together send at different moments, and the shortest send nothing.
pub fn first_delay(interval: Duration) -> Duration {
    let chance = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
    interval.mul_f64((1.0 + 5.0 * chance) / 6.0)
}

/// Makes a snapshot of the figures so far. `None` if no sample was taken since the one `before`.
pub fn next(
    before: Option<&NodeRecord>,
    mut record: NodeRecord,
    memory: Option<u64>,
    interval: Duration,
) -> Option<NodeRecord> {
    let since_ms = before.map_or(record.start_ms, |before| before.end_ms);
    let window = u64::try_from(record.end_ms - since_ms).ok().filter(|window| *window > 0)?;
    let growth = |now: Option<Millis>, before: Option<Millis>| {
        Some(now?.0.saturating_sub(before.unwrap_or_default().0))
    };
    let used = growth(record.usage.cpu, before.and_then(|before| before.usage.cpu));
    for (place, gpu) in record.gpus.iter_mut().flatten().enumerate() {
        let earlier = before.and_then(|before| before.gpus.as_ref()?.get(place));
        let busy = growth(gpu.busy, earlier.and_then(|earlier| earlier.busy));
        let watched = growth(gpu.watched, earlier.and_then(|earlier| earlier.watched));
        let permille = |(busy, watched): (u64, u64)| (busy * 1000).checked_div(watched);
        gpu.recent_permille = busy.zip(watched).and_then(permille).map(|permille| permille.min(1000) as u16);
    }
    record.live = Some(Live {
        taken_ms: record.end_ms,
        sent_ms: record.end_ms,
        interval: Millis(interval.as_millis() as u64),
        window: Millis(window),
        cpu: used.map(|used| used.saturating_mul(1_000_000) / window),
        memory: memory.map(Bytes),
    });
    Some(record)
}

/// Dates a snapshot whose sample is `age` old. The step's own times are older than any change of the clock.
pub fn date(snapshot: &mut NodeRecord, age: Duration) {
    if let Some(live) = &mut snapshot.live {
        live.sent_ms = Timestamp::now_ms();
        live.taken_ms = live.sent_ms - age.as_millis() as i64;
    }
}

#[cfg(test)]
mod tests {
    use sledger_record::{GpuRecord, Usage};

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn so_far(seconds: i64, cpu_seconds: u64, [busy, watched]: [u64; 2]) -> NodeRecord {
        let [cpu, busy, watched] = [cpu_seconds, busy, watched].map(|seconds| Some(Millis(seconds * 1000)));
        NodeRecord {
            end_ms: seconds * 1000,
            usage: Usage { cpu, ..Usage::default() },
            gpus: Some(vec![GpuRecord { busy, watched, ..GpuRecord::default() }]),
            ..NodeRecord::default()
        }
    }

    #[test]
    fn the_present_is_the_time_since_the_snapshot_before() {
        let present = |snapshot: &NodeRecord| {
            (snapshot.live.as_ref().unwrap().cpu, snapshot.gpus.as_ref().unwrap()[0].recent_permille)
        };
        let first = next(None, so_far(20, 80, [20, 20]), None, MINUTE).unwrap();
        assert_eq!(present(&first), (Some(4_000_000), Some(1000)));
        let second = next(Some(&first), so_far(80, 110, [35, 80]), None, MINUTE).unwrap();
        assert_eq!(present(&second), (Some(500_000), Some(250)));
        let driver_hangs = next(Some(&second), so_far(140, 110, [35, 80]), None, MINUTE).unwrap();
        assert_eq!(present(&driver_hangs), (Some(0), None));
        assert_eq!(next(Some(&driver_hangs), so_far(140, 110, [35, 80]), None, MINUTE), None);
    }

    #[test]
    fn first_snapshots_are_spread_over_the_interval() {
        let mut in_each_sixth = [0; 6];
        (0..5000).for_each(|_| in_each_sixth[first_delay(MINUTE).as_secs().min(59) as usize / 10] += 1);
        assert!(in_each_sixth[0] == 0 && in_each_sixth[1..].iter().all(|steps| (700..1300).contains(steps)));
    }
}
