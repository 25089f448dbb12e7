//! Jobs and steps as Parquet, in folders that Spark, Trino and DuckDB take for partitions.

mod manifest;
mod table;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::{Path, PathBuf},
};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_record::{StepRecord, Text};

pub use self::manifest::Manifest;
use self::table::Table;
use super::file::name_part;
use crate::{
    merge,
    model::{
        calendar::{self, Period},
        fields,
        run::{Run, RunDetail},
    },
    table::{Field, Kind},
};

/// Hive's name for an unknown value.
const UNKNOWN: &str = "__HIVE_DEFAULT_PARTITION__";

const TABLES: [&str; 2] = ["jobs", "steps"];

fn file_of(cluster: Option<&str>, month: Option<&str>) -> String {
    format!(
        "cluster={}/month={}/data.parquet",
        cluster.map_or(UNKNOWN.to_owned(), name_part),
        month.unwrap_or(UNKNOWN)
    )
}

/// Takes runs in the order of their submission, so only one month's files are open.
pub struct Dataset {
    folder: PathBuf,
    zone: TimeZone,
    of_run: Vec<&'static Field<Run>>,
    /// What names the run that a step belongs to.
    of_parent: Vec<&'static Field<Run>>,
    of_step: Vec<&'static Field<StepRecord>>,
    month: Option<String>,
    /// Each cluster's jobs and steps.
    open: BTreeMap<Option<Text>, [Table; 2]>,
    /// The partitions that are new or have changed.
    written: u64,
}

impl Dataset {
    pub fn new(folder: &Path, zone: &TimeZone) -> Self {
        // The folder's name holds it, and Spark refuses a column that is in both.
        let of_run = fields::RUN.iter().filter(|field| field.heading.name != "cluster").collect();
        let names_the_run =
            |field: &&Field<Run>| ["job_id", "job_id_raw", "attempt", "submit"].contains(&field.heading.name);
        Self {
            folder: folder.to_owned(),
            zone: zone.clone(),
            of_parent: fields::RUN.iter().filter(names_the_run).collect(),
            of_run,
            of_step: fields::STEP.iter().collect(),
            month: None,
            open: BTreeMap::new(),
            written: 0,
        }
    }

    pub fn add(&mut self, detail: &RunDetail) -> Result<()> {
        let run = &detail.run;
        let day = run.first_seen().map(|first| calendar::local(first, &self.zone).date());
        let month = day.map(|day| Period::Month.label(day));
        if month != self.month {
            self.close_month()?;
            self.month = month;
        }
        let [jobs, steps] = match self.open.entry(run.association.cluster.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => {
                let file = file_of(new.key().as_deref(), self.month.as_deref());
                let [jobs, steps] = TABLES.map(|table| self.folder.join(table).join(&file));
                let of_steps = types(&self.of_parent).chain(types(&self.of_step));
                new.insert([Table::create(jobs, types(&self.of_run))?, Table::create(steps, of_steps)?])
            }
        };
        jobs.push(self.of_run.iter().map(|field| field.read.value(run)))?;
        merge::steps(detail).iter().try_for_each(|step| {
            let of_parent = self.of_parent.iter().map(|field| field.read.value(run));
            steps.push(of_parent.chain(self.of_step.iter().map(|field| field.read.value(step))))
        })
    }

    fn close_month(&mut self) -> Result<()> {
        for [jobs, steps] in std::mem::take(&mut self.open).into_values() {
            self.written += u64::from(jobs.finish()? | steps.finish()?);
        }
        Ok(())
    }

    /// Says how many partitions it wrote.
    pub fn finish(mut self) -> Result<u64> {
        self.close_month().map(|()| self.written)
    }
}

fn types<R>(fields: &[&Field<R>]) -> impl Iterator<Item = (&'static str, Kind)> {
    fields.iter().map(|field| (field.heading.name, field.read.kind()))
}
