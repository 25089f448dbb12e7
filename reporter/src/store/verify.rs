//! Looks for damage.

use anyhow::{Result, ensure};
use sledger_record::Timestamp;

use super::{
    Store,
    associations::Associations,
    blob::Damaged,
    chunks::{self, Directory},
    facts, rows, unfinished,
};
use crate::{
    columns::{Cells, ColumnId},
    model::run::Mark,
};

#[derive(Default)]
pub struct Verdict {
    pub runs: u64,
    /// Runs and facts that cannot be read, and chunks that are not those of their runs. A rebuild sees to all.
    pub faults: u64,
    /// Some chunks lack later fields, which queries must then take from the runs.
    pub lacks_columns: bool,
}

impl Store {
    /// Reads every page, every record and every column. An error means damage that only a backup can mend.
    pub fn verify(&self) -> Result<Verdict> {
        let verdict: String = self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", "the store is damaged: {}", verdict.replace('\n', " "));
        let snapshot = self.connection.unchecked_transaction()?;
        let (mut verdict, mut associations) = (Verdict::default(), Associations::default());
        let directories = Directory::read_all(&snapshot)?;
        let mut tail = rows::numbers(&snapshot, "SELECT run FROM tail", [])?;
        tail.extend(unfinished::ticking(&snapshot)?.iter().map(|run| run.id));
        tail.sort_unstable();
        verdict.faults += directories.iter().filter(|directory| directory.is_err()).count() as u64;
        verdict.lacks_columns = directories.iter().flatten().any(Directory::lacks_columns);
        verdict.faults += facts::damaged(&snapshot)?.len() as u64;
        let sql = "SELECT id / ?1 FROM runs UNION SELECT chunk FROM chunks";
        for chunk in rows::numbers(&snapshot, sql, [chunks::RUNS])? {
            let (ids, mut settled) = (chunks::ids_in(chunk), Vec::new());
            for id in rows::numbers(
                &snapshot,
                "SELECT id FROM runs WHERE id >= ?1 AND id < ?2",
                (ids.start, ids.end),
            )? {
                let read = rows::row(&snapshot, id, &mut associations).and_then(|row| {
                    if row.as_ref().is_some_and(|row| row.run.marks.has(Mark::FromNodes)) {
                        rows::detail(&snapshot, id, &mut associations)?;
                    }
                    Ok(row)
                });
                verdict.runs += 1;
                match read {
                    Err(error) if error.is::<Damaged>() => verdict.faults += 1,
                    row => settled.extend(row?.filter(|_| tail.binary_search(&id).is_err())),
                }
            }
            let Some(directory) = directories.iter().flatten().find(|directory| directory.chunk == chunk)
            else {
                verdict.faults += u64::from(!settled.is_empty());
                continue;
            };
            let has_tail =
                tail.get(tail.partition_point(|id| *id < ids.start)).is_some_and(|id| ids.contains(id));
            let mut agrees = true;
            for (column, entry) in
                ColumnId::all().filter_map(|column| Some((column, directory.entry(column)?)))
            {
                agrees &= entry
                    .unpack(&entry.fetch(&snapshot)?)
                    .is_ok_and(|cells| has_tail || cells == Cells::of(column, &settled));
            }
            verdict.faults += u64::from(!agrees);
        }
        Ok(verdict)
    }

    /// What each piece of damaged evidence was, and when it was found.
    pub fn set_aside(&self) -> Result<Vec<(String, Timestamp)>> {
        let mut select = self.connection.prepare("SELECT what, found FROM set_aside ORDER BY id")?;
        Ok(select
            .query_map([], |row| Ok((row.get(0)?, Timestamp(row.get(1)?))))?
            .collect::<Result<_, _>>()?)
    }
}
