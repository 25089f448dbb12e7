//! However records come, one by one or in batches, the store ends up with what merging them all at once gives.

use fastrand::Rng;
use sledger_model::{
    merge::merge,
    query::{Ledger, Query, Viewer},
    run::RunDetail,
};
use sledger_record::*;
use sledger_site::diagnostics::heed_damage;

use crate::Store;

/// A job that is requeued many times, now soon and now much later, and has many steps in a few of its runs.
fn history(random: &mut Rng) -> Vec<Record> {
    let (mut records, mut submit) = (Vec::new(), 1_700_000_000);
    let (is_task, counts_restarts) = (random.bool(), random.bool());
    for attempt in 0..random.u32(1..14) {
        let (start, elapsed) = (submit + random.i64(0..100), random.i64(1..3000));
        let part = is_task.then_some(Part::Task { array: 5, index: Some(2) });
        let mut job = JobRecord {
            id: JobId { raw: Some(7), part },
            submit: Some(Timestamp(submit)),
            ..JobRecord::default()
        };
        job.association.uid = Some(1000);
        job.outcome.allocated = tres::parse("cpu=4,node=3,gres/gpu=2").unwrap();
        job.outcome.start = Some(Timestamp(start));
        job.outcome.state = Some(State::Running);
        records.extend((random.u8(..4) == 0).then(|| job.clone().into()));
        for seen in (0..random.u8(..3)).map(|_| Some(Timestamp(start + random.i64(0..elapsed)))) {
            records.push(JobRecord { witness: Witness::Queue, seen, ..job.clone() }.into());
        }
        job.outcome.state =
            random.choice([State::Requeued, State::Requeued, State::Resizing, State::Completed]);
        (job.outcome.end, job.outcome.elapsed) =
            (Some(Timestamp(start + elapsed)), Some(Seconds(elapsed as u64)));
        records.extend((random.u8(..30) == 0).then(|| JobRecord { submit: None, ..job.clone() }.into()));
        records.extend((random.u8(..8) > 0).then(|| job.into()));
        for step in 0..random.choice([0, 1, 2, 2, 60]).unwrap() {
            let (nodes, begin) = (random.u32(1..4), (start + random.i64(0..elapsed)) * 1000);
            for node in 0..nodes - u32::from(random.u8(..40) == 0) {
                let (begin, length) = (begin + random.i64(0..2000), random.i64(1..60).pow(3));
                let mut series = |top: u64| {
                    Series::new(
                        length as u64 / 3 + 1,
                        &[random.u64(..top), random.u64(..top), random.u64(..top)],
                    )
                };
                let (memory, busy) = (series(1000), series(1_000_000));
                let gpu = GpuRecord {
                    index: random.u32(..2),
                    watched: Some(Millis(length as u64)),
                    busy: Some(Millis(random.u64(..=length as u64))),
                    peak_memory: Some(Bytes(random.u64(..99))),
                    energy_joules: Some(random.u64(..999)).filter(|joules| *joules > 40),
                    timeline: Some(busy),
                    recent_permille: Some(random.u16(..=1000)),
                    part: Some(random.u32(..=GpuRecord::WHOLE_CARD)),
                    throttled: Some(Millis(length as u64 % 7)),
                    xids: Some(vec![length as u16 % 9]),
                    ..GpuRecord::default()
                };
                let usage = Usage {
                    cpu: Some(Millis(random.u64(..999))),
                    peak_memory: Some(Bytes(random.u64(900..1200))),
                    memory_doubt: (random.u8(..9) == 0).then(|| Bytes(random.u64(..300))),
                    cpu_energy: (random.u8(..30) > 0)
                        .then(|| sledger_record::Millijoules(random.u64(..9999))),
                    ..Usage::default()
                };
                let record = NodeRecord {
                    job: 7,
                    uid: 1000,
                    restarts: counts_restarts.then_some(attempt),
                    step: if step == 0 { StepId::BATCH } else { StepId::from_slurm(step) },
                    node: format!("n{node}").into(),
                    start_ms: begin,
                    end_ms: begin + length,
                    step_nodes: Some(nodes),
                    timeline: Some(Timeline { memory: Some(memory), ..Timeline::default() }),
                    gpus: random.bool().then(|| vec![gpu]),
                    cores: Some(node + 1),
                    programs: Some(vec![sledger_record::ProgramRecord {
                        name: format!("p{}", length % 3).into(),
                        cpu: usage.cpu.unwrap(),
                        ..Default::default()
                    }]),
                    usage,
                    ..NodeRecord::default()
                };
                // Some come twice, and some again with the name that could not be looked up before.
                let user = random.bool().then(|| "wren".into());
                records.extend((random.u8(..25) == 0).then(|| NodeRecord { user, ..record.clone() }.into()));
                // Some have snapshots, and of a few nothing else ever comes.
                for _ in 0..random.choice([0, 0, 0, 1, 2]).unwrap() {
                    let end_ms = begin + random.i64(0..=length);
                    let (window, cpu) = (Millis(random.u64(1..90_000)), Some(random.u64(..4_000_000)));
                    let live = Some(Live { taken_ms: end_ms, window, cpu, ..Live::default() });
                    records.push(NodeRecord { end_ms, live, ..record.clone() }.into());
                }
                records.extend((random.u8(..60) > 0).then(|| record.into()));
            }
        }
        submit = start + elapsed + random.choice([0, 20, 2000, 5000, 90_000]).unwrap();
    }
    records
}

fn in_one_order(mut runs: Vec<RunDetail>) -> Vec<RunDetail> {
    runs.sort_by(|a, b| (&a.job_records, &a.node_records).cmp(&(&b.job_records, &b.node_records)));
    runs
}

#[test]
fn piecemeal_merging_comes_to_the_same() {
    for seed in 0..18 {
        let (mut random, store) = (Rng::with_seed(seed), Store::temporary().unwrap());
        let mut records = history(&mut random);
        match seed % 3 {
            0 => random.shuffle(&mut records),
            1 => records.reverse(),
            _ => {}
        }
        for some in records.chunks(random.usize(1..20)) {
            let mut batch = store.batch().unwrap();
            some.iter().try_for_each(|record| batch.add(record.clone())).unwrap();
            batch.commit().unwrap();
            store.shorten_tail(random.i64(0..9)).unwrap();
        }
        assert_eq!(store.verify().unwrap().faults, 0, "{seed}");
        let mut stored = Vec::new();
        let mut keep = |detail| {
            stored.push(detail);
            Ok(())
        };
        store.view(Viewer::Admin).scan_details(&Query::default(), &mut keep).map(heed_damage).unwrap();
        let (stored, mut expected) = (in_one_order(stored), in_one_order(merge(records)));
        for RunDetail { run, .. } in &mut expected {
            run.count_until(
                run.sample.as_ref().map(|sample| sample.newest).max(run.counted_at).unwrap_or(Timestamp(0)),
            );
        }
        assert_eq!(stored.len(), expected.len(), "{seed}");
        for (stored, expected) in stored.iter().zip(&expected) {
            assert_eq!(stored.run, expected.run, "{seed}");
            assert!(stored == expected, "{seed}");
        }
    }
}
