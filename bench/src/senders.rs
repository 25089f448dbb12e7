//! Many nodes at once, each waiting for its receipt before it sends the next record.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use sledger_record::{Bytes, Method, Millis, NodeRecord, Series, StepId, Timeline, Timestamp, Usage, frame};
use sledger_wire::{Authority, Method as Voucher, Munge, Sender, handshake::Server};

const SENDERS: usize = 200;
const LENGTH: Duration = Duration::from_secs(8);

static DONE: AtomicU32 = AtomicU32::new(0);

pub fn send(server: &Server, each: u32) -> Result<()> {
    repeat(|| {
        let mut sender = Sender::connect(server, Duration::from_secs(30))?;
        (0..each).try_for_each(|_| {
            Ok(sender.deliver(&frame::encode(&record(DONE.fetch_add(1, Ordering::Relaxed)).into())?)?)
        })
    })
}

pub fn munge() -> Result<()> {
    repeat(|| {
        DONE.fetch_add(1, Ordering::Relaxed);
        Ok(Authority { methods: vec![Voucher::Munge], munge: Munge::default() }.round_trip()?)
    })
}

fn repeat(work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    let began = Instant::now();
    let until_the_end = || {
        while began.elapsed() < LENGTH {
            work()?;
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..SENDERS).map(|_| scope.spawn(until_the_end)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a sender panicked"))?)
    })?;
    println!("{} {}", DONE.load(Ordering::Relaxed), began.elapsed().as_secs_f64());
    Ok(())
}

/// Each is the batch step of a job of its own, with a full timeline.
pub fn record(number: u32) -> NodeRecord {
    let end_ms = Timestamp::now().0 * 1000;
    let series = || Some(Series::new(8000, &Vec::from_iter(0..Series::MAX_SLOTS as u64)));
    NodeRecord {
        job: number + 1,
        uid: 5001,
        step: StepId::BATCH,
        node: format!("node{}", number as usize % SENDERS).into(),
        start_ms: end_ms - 512_000,
        end_ms,
        usage: Usage {
            cpu: Some(Millis(500_000)),
            cpu_method: Some(Method::CgroupV2),
            peak_memory: Some(Bytes::from_mib(900)),
            memory_method: Some(Method::CgroupV2),
            ..Usage::default()
        },
        timeline: Some(Timeline { cpu: series(), memory: series(), read: series(), write: series() }),
        ..NodeRecord::default()
    }
}
