//! Gives pending runs their places in the queue as they are read. No row or chunk holds those.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_columns::{Cells, ColumnId, UNKNOWN};
use sledger_model::{
    run::Run,
    waits::places::{Place, Places},
};
use sledger_record::{State, Text};

use super::View;
use crate::{Batch, blob};

const POSITION: &str = "queue_position";

fn note(cluster: &str) -> String {
    format!("places in the queue of {cluster}")
}

impl Batch<'_> {
    pub(crate) fn note_places(&self, cluster: &str, places: &Places) -> Result<()> {
        self.set_note(&note(cluster), blob::encode(places))
    }
}

pub fn are_in(column: ColumnId) -> bool {
    [POSITION, "expected_start"].contains(&column.name())
}

/// A cluster's are read when its first pending run is met.
#[derive(Default)]
pub struct KnownPlaces(Mutex<FxHashMap<Text, Places>>);

impl KnownPlaces {
    /// A damaged note is replaced by the next poll.
    fn of(&self, view: &View, cluster: &str, raw_id: u32) -> Option<Place> {
        let read = || blob::decode(&view.store().note::<Vec<u8>>(&note(cluster)).ok()??).ok();
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(cluster.into()).or_insert_with(|| read().unwrap_or_default()).of(raw_id)
    }

    pub fn fill(&self, view: &View, run: &mut Run) {
        if run.state() == Some(State::Pending) {
            let named = run.association.cluster.as_ref().zip(run.id.raw);
            run.place = named.and_then(|(cluster, raw_id)| self.of(view, cluster, raw_id));
        }
    }

    /// `read` gives a chunk's stored columns.
    pub fn cells(
        &self,
        view: &View,
        column: ColumnId,
        read: impl Fn(ColumnId) -> Result<Cells>,
    ) -> Result<Cells> {
        let states = read(ColumnId::named("state")?)?;
        let mut numbers = vec![UNKNOWN; states.numbers.len()];
        if states.texts.iter().any(|state| state == State::Pending.name()) {
            let (clusters, ids) = (read(ColumnId::named("cluster")?)?, read(ColumnId::named("job_id_raw")?)?);
            let figure = |row: u32| {
                states.text(row).filter(|state| *state == State::Pending.name())?;
                let place = self.of(view, clusters.text(row)?, ids.number(row)?.try_into().ok()?)?;
                match column.name() {
                    POSITION => place.position.map(i64::from),
                    _ => place.expected_start.map(|time| time.0),
                }
            };
            numbers.iter_mut().zip(0..).for_each(|(number, row)| *number = figure(row).unwrap_or(UNKNOWN));
        }
        Ok(Cells { numbers, ..Cells::default() })
    }
}
