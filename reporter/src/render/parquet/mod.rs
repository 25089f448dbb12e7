//! Jobs and steps as Parquet, in folders that Spark, Trino and DuckDB take for partitions.

mod table;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::{Path, PathBuf},
};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_record::{StepRecord, Text};

use self::table::Table;
use super::file::name_part;
use crate::{
    merge,
    model::{
        calendar::{self, Period},
        fields,
        run::{Run, RunDetail},
    },
    table::Column,
};

/// Hive's name for an unknown value.
const UNKNOWN: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Clone, Copy, Debug, Default)]
pub struct Written {
    pub changed: u64,
    pub unchanged: u64,
}

/// Takes runs in the order of their submission, so only one month's files are open.
pub struct Dataset {
    folder: PathBuf,
    zone: TimeZone,
    of_run: Vec<Column<Run>>,
    /// What names the run that a step belongs to.
    of_parent: Vec<Column<Run>>,
    of_step: Vec<Column<StepRecord>>,
    month: String,
    /// Each cluster's jobs and steps.
    open: BTreeMap<Option<Text>, [Table; 2]>,
    written: Written,
}

impl Dataset {
    pub fn new(folder: &Path, zone: &TimeZone) -> Self {
        let mut of_run = fields::of_run();
        // The folder's name holds it, and Spark refuses a column that is in both.
        of_run.retain(|column| column.heading.name != "cluster");
        Self {
            folder: folder.to_owned(),
            zone: zone.clone(),
            of_parent: fields::named(&of_run, "job_id,job_id_raw,attempt,submit"),
            of_run,
            of_step: fields::of_step(),
            month: String::new(),
            open: BTreeMap::new(),
            written: Written::default(),
        }
    }

    pub fn add(&mut self, detail: &RunDetail) -> Result<()> {
        let run = &detail.run;
        let day = run.first_seen().map(|first| calendar::local(first, &self.zone).date());
        let month = day.map_or(UNKNOWN.to_owned(), |day| Period::Month.label(day));
        if month != self.month {
            self.close_month()?;
            self.month = month;
        }
        let [jobs, steps] = match self.open.entry(run.association.cluster.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => {
                let cluster = new.key().as_deref().map_or(UNKNOWN.to_owned(), name_part);
                let file = format!("cluster={cluster}/month={}/data.parquet", self.month);
                let of_steps = names(&self.of_parent).chain(names(&self.of_step));
                new.insert([
                    Table::create(self.folder.join("jobs").join(&file), names(&self.of_run))?,
                    Table::create(self.folder.join("steps").join(&file), of_steps)?,
                ])
            }
        };
        jobs.push(self.of_run.iter().map(|column| column.of(run)))?;
        merge::steps(detail).iter().try_for_each(|step| {
            let of_parent = self.of_parent.iter().map(|column| column.of(run));
            steps.push(of_parent.chain(self.of_step.iter().map(|column| column.of(step))))
        })
    }

    fn close_month(&mut self) -> Result<()> {
        for [jobs, steps] in std::mem::take(&mut self.open).into_values() {
            let has_changed = jobs.finish()? | steps.finish()?;
            *if has_changed { &mut self.written.changed } else { &mut self.written.unchanged } += 1;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Written> {
        self.close_month().map(|()| self.written)
    }
}

fn names<R>(columns: &[Column<R>]) -> impl Iterator<Item = &'static str> {
    columns.iter().map(|column| column.heading.name)
}
