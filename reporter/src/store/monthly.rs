//! Keeps the sums of each association's runs, month by month, in step with the runs.

use std::ops::Range;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};
use rustc_hash::FxHashMap;
use sledger_record::Timestamp;

use super::rows::{decode, encode};
use crate::model::sums::{Sums, heart_of_month};

/// The `month` of the runs that lie in no month's heart.
pub const LOOSE: i64 = i64::MIN;

/// What a transaction has changed so far.
#[derive(Default)]
pub struct Changes {
    by_month_and_association: FxHashMap<(i64, i64), Sums>,
    /// The next run is mostly in the same one.
    last_heart: Range<Timestamp>,
}

impl Changes {
    /// `times` is 1 for a new run, and -1 for one that goes. Says whether the run is loose.
    pub fn note(
        &mut self,
        credited_span: Option<(Timestamp, Timestamp)>,
        sums: &Sums,
        association: i64,
        times: i64,
    ) -> bool {
        let month = credited_span.and_then(|(start, end)| {
            if !self.last_heart.contains(&start) {
                self.last_heart = heart_of_month(start)?;
            }
            [start, end].iter().all(|time| self.last_heart.contains(time)).then_some(self.last_heart.start.0)
        });
        let changes = self.by_month_and_association.entry((month.unwrap_or(LOOSE), association));
        changes.or_default().add(sums, times);
        month.is_none()
    }

    pub fn write(self, connection: &Connection) -> Result<()> {
        const ROW: &str = "monthly_sums WHERE month = ?1 AND association = ?2";
        let mut select = connection.prepare_cached(&format!("SELECT sums FROM {ROW}"))?;
        let mut delete = connection.prepare_cached(&format!("DELETE FROM {ROW}"))?;
        let mut replace =
            connection.prepare_cached("INSERT OR REPLACE INTO monthly_sums VALUES (?1, ?2, ?3)")?;
        let mut changes = Vec::from_iter(self.by_month_and_association);
        changes.sort_unstable_by_key(|(key, _)| *key);
        for (key, mut sums) in changes {
            if let Some(stored) = select.query_row(key, |row| Ok(decode(row, 0))).optional()? {
                sums.add(&stored?, 1);
            }
            match sums == Sums::default() {
                true => delete.execute(key)?,
                false => replace.execute((key.0, key.1, encode(&sums)))?,
            };
        }
        Ok(())
    }
}
