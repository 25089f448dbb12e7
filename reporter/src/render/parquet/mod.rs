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
    table::{Field, Kind},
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
    of_run: Vec<&'static Field<Run>>,
    /// What names the run that a step belongs to.
    of_parent: Vec<&'static Field<Run>>,
    of_step: Vec<&'static Field<StepRecord>>,
    month: String,
    /// Each cluster's jobs and steps.
    open: BTreeMap<Option<Text>, [Table; 2]>,
    written: Written,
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
                let of_steps = types(&self.of_parent).chain(types(&self.of_step));
                new.insert([
                    Table::create(self.folder.join("jobs").join(&file), types(&self.of_run))?,
                    Table::create(self.folder.join("steps").join(&file), of_steps)?,
                ])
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
            let has_changed = jobs.finish()? | steps.finish()?;
            *if has_changed { &mut self.written.changed } else { &mut self.written.unchanged } += 1;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Written> {
        self.close_month().map(|()| self.written)
    }
}

fn types<R>(fields: &[&Field<R>]) -> impl Iterator<Item = (&'static str, Kind)> {
    fields.iter().map(|field| (field.heading.name, field.read.kind()))
}
