//! Looks for damage.

use anyhow::{Result, ensure};

use super::{Store, rows};
use crate::run::Run;

impl Store {
    /// Reads every page and every run's summary. Says how many runs there are.
    pub fn verify(&self) -> Result<u64> {
        let verdict: String = self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", "the store is damaged: {}", verdict.replace('\n', " "));
        let mut select = self.connection.prepare("SELECT summary FROM runs")?;
        let mut runs = select.query_and_then([], |row| rows::decode::<Run>(row, 0))?;
        runs.try_fold(0, |count, run| run.map(|_| count + 1))
    }
}
