//! Looks for damage.

use anyhow::{Result, ensure};

use super::{Store, rows};
use crate::model::{run::Run, sums::Sums};

impl Store {
    /// Reads every page and every run's summary. Says how many runs there are.
    pub fn verify(&self) -> Result<u64> {
        let verdict: String = self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", "the store is damaged: {}", verdict.replace('\n', " "));
        let snapshot = self.connection.unchecked_transaction()?;
        let (mut runs, mut difference) = (0, Sums::default());
        for run in snapshot
            .prepare("SELECT summary FROM runs")?
            .query_and_then([], |row| rows::decode::<Run>(row, 0))?
        {
            difference.add(&Sums::of(&run?), 1);
            runs += 1;
        }
        for sums in snapshot
            .prepare("SELECT sums FROM monthly_sums")?
            .query_and_then([], |row| rows::decode(row, 0))?
        {
            difference.add(&sums?, -1);
        }
        ensure!(
            difference == Sums::default(),
            "the store is damaged: its monthly sums are not those of its runs"
        );
        Ok(runs)
    }
}
