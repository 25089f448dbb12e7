//! Takes the snapshots of running steps. Each step's latest waits in memory until the store has time for it.

use std::{
    mem,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use minicbor::bytes::ByteVec;
use rustc_hash::FxHashMap;
use sledger_record::{NodeRecord, Record, StepId, Text, Timestamp, frame::Frames};
use sledger_site::limiter::{Limiter, Limits};
use sledger_store::Store;
use sledger_wire::{Channel, MAX_SNAPSHOT};

/// None waits for a turn: the next one comes soon.
const LIMITS: Limits =
    Limits { what: "snapshots", running_each: 128, running: 128, present_each: 128, present: 128 };

const MOST_WAITING: usize = 50_000;
const PATIENCE: Duration = Duration::from_secs(5);

/// After storing them, this many times as long is left to the final records.
const REST: u32 = 4;

type Step = (Option<Text>, u32, StepId, Text);

pub struct Snapshots {
    pub limiter: Arc<Limiter<u32>>,
    waiting: Mutex<FxHashMap<Step, NodeRecord>>,
    rest_until: Mutex<Instant>,
}

impl Snapshots {
    pub fn new() -> Self {
        Self { limiter: Limiter::new(LIMITS), waiting: Mutex::default(), rest_until: Instant::now().into() }
    }

    pub fn receive(&self, channel: &mut Channel) -> Result<(), String> {
        channel.socket.allow(PATIENCE);
        let frame: ByteVec = channel.receive(MAX_SNAPSHOT).map_err(|error| error.to_string())?;
        let Some(Ok(Ok(Record::Node(mut snapshot)))) = Frames::new(&frame[..]).next() else {
            return Err("its snapshot cannot be read".into());
        };
        snapshot.live.as_mut().ok_or("it sent a final record as a snapshot")?.arrive_at(Timestamp::now_ms());
        self.keep(NodeRecord { original: None, ..snapshot })
    }

    fn keep(&self, snapshot: NodeRecord) -> Result<(), String> {
        let step = (snapshot.cluster.clone(), snapshot.job, snapshot.step, snapshot.node.clone());
        let mut waiting = self.waiting.lock().unwrap();
        match waiting.get(&step) {
            None if waiting.len() >= MOST_WAITING => {
                return Err("too many snapshots wait to be stored".into());
            }
            Some(kept) if kept.end_ms > snapshot.end_ms => {}
            _ => drop(waiting.insert(step, snapshot)),
        }
        Ok(())
    }

    pub fn store_in(&self, store: &Store) -> Result<()> {
        let (mut rest_until, began) = (self.rest_until.lock().unwrap(), Instant::now());
        if began < *rest_until {
            return Ok(());
        }
        let all = Vec::from_iter(mem::take(&mut *self.waiting.lock().unwrap()).into_values());
        let stored = store.add_snapshots(&all, PATIENCE);
        *rest_until = Instant::now() + (began.elapsed() * REST).min(Duration::from_secs(30));
        // One of them may be its step's last.
        stored.inspect_err(|_| all.into_iter().for_each(|snapshot| drop(self.keep(snapshot))))
    }
}
