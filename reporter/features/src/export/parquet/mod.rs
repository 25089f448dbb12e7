//! Jobs and steps as Parquet, in folders that Spark, Trino and DuckDB take for partitions.
//!
//! The folder may be the only place that still has a run, so an export adds runs and replaces them, but removes none.

mod earlier;
mod manifest;
mod partition;
mod run_key;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use sledger_draw::access::Readers;
use sledger_model::{
    books::tariff::Tariff,
    calendar::{self, Period},
    fields, merge,
    run::{Run, RunDetail},
    table::{Column, Field, Kind, Value},
};
use sledger_record::{StepRecord, Text, Timestamp};

use self::{
    earlier::Earlier,
    manifest::Manifest,
    partition::{Partition, TABLES},
    run_key::{OF_STEP, RunKey},
    table::Table,
};
use super::months::Month;

const SUBMIT_LINE: &str = "submit_line";

/// Takes runs in the order of their submission, so only one month's files are open.
pub struct Dataset<'a> {
    folder: PathBuf,
    /// Two exports at once would each drop what the other adds.
    _lock: File,
    zone: TimeZone,
    /// What the source has.
    months: &'a [Month],
    manifest: Manifest,
    has_submit_lines: bool,
    of_run: Vec<&'static Field<Run>>,
    cost: Column<Run>,
    /// What names the run that a step belongs to.
    of_parent: Vec<&'static Field<Run>>,
    of_step: Vec<&'static Field<StepRecord>>,
    /// The folder's partitions, each with how many of its first rows are runs that the source has there.
    current_rows: BTreeMap<Partition, u64>,
    month: Option<String>,
    open: BTreeMap<Option<Text>, Open>,
    /// The earlier rows that the month's runs have been compared with.
    earlier: BTreeMap<Partition, Earlier>,
    /// The partitions that have not been looked into for this month, with their periods.
    unread: Vec<(Partition, (Timestamp, Timestamp))>,
    /// Each partition that was made anew, with how many rows it took from the file before it.
    remade: BTreeMap<Partition, u64>,
    /// The partitions that are new or have changed.
    written: BTreeSet<Partition>,
}

/// A cluster's jobs and steps of the present month.
struct Open {
    partition: Partition,
    tables: [Table; 2],
    runs: u64,
}

pub struct Exported {
    /// Partitions, likewise `unchanged`.
    pub written: u64,
    pub unchanged: u64,
    /// Runs of earlier exports that this one did not bring, in the partitions that it read.
    pub kept: u64,
}

impl<'a> Dataset<'a> {
    pub fn open(
        folder: &Path,
        months: &'a [Month],
        zone: &TimeZone,
        tariff: &Tariff,
        has_submit_lines: bool,
    ) -> Result<Self> {
        let lock = Readers::Owner.make_folders(folder).and_then(|()| File::open(folder));
        let lock = lock.with_context(|| format!("cannot write {}", folder.display()))?;
        // Some shared file systems lock no folders.
        let _ = lock.lock();
        let manifest = Manifest::read(folder, tariff, has_submit_lines)?;
        let mut current_rows = BTreeMap::from_iter(Partition::all_in(folder)?.into_iter().map(|it| (it, 0)));
        let current = months.iter().filter(|month| manifest.is_current(month));
        current_rows.extend(current.map(|month| (Partition::of(month), month.runs)));
        let mut dataset = Self {
            folder: folder.to_owned(),
            _lock: lock,
            zone: zone.clone(),
            months,
            manifest,
            has_submit_lines,
            // The folder's name holds it, and Spark refuses a column that is in both.
            of_run: fields::RUN.iter().filter(|field| field.heading.name != "cluster").collect(),
            cost: fields::cost(),
            of_parent: fields::RUN.iter().filter(|field| OF_STEP.contains(&field.heading.name)).collect(),
            of_step: fields::STEP.iter().collect(),
            current_rows,
            month: None,
            open: BTreeMap::new(),
            earlier: BTreeMap::new(),
            unread: Vec::new(),
            remade: BTreeMap::new(),
            written: BTreeSet::new(),
        };
        dataset.close_month()?;
        Ok(dataset)
    }

    /// Those whose runs are to be added.
    pub fn changed_months(&self) -> Vec<&'a Month> {
        self.months.iter().filter(|month| !self.manifest.is_current(month)).collect()
    }

    /// The run needs its books filled in, where there are rates.
    pub fn add(&mut self, detail: &RunDetail) -> Result<()> {
        let run = &detail.run;
        let day = run.first_seen().map(|first| calendar::local(first, &self.zone).date());
        let month = day.map(|day| Period::Month.label(day));
        if month != self.month {
            self.close_month()?;
            self.month = month;
        }
        let mut open = match self.open.remove(&run.association.cluster) {
            Some(open) => open,
            None => self.begin(Partition::new(run.association.cluster.as_deref(), self.month.as_deref()))?,
        };
        if self.replace_earlier(&RunKey::of(run), &open.partition)? {
            let [jobs, steps] = &mut open.tables;
            let value = |field: &&Field<Run>| match field.heading.name {
                SUBMIT_LINE if !self.has_submit_lines => Value::Unknown,
                _ => field.read.value(run),
            };
            jobs.push(self.of_run.iter().map(value).chain([self.cost.of(run).number().into()]))?;
            merge::steps(detail).iter().try_for_each(|step| {
                let of_parent = self.of_parent.iter().map(value);
                steps.push(of_parent.chain(self.of_step.iter().map(|field| field.read.value(step))))
            })?;
            open.runs += 1;
        }
        self.open.insert(run.association.cluster.clone(), open);
        Ok(())
    }

    /// Begins a partition whose runs come from the source anew.
    fn begin(&mut self, partition: Partition) -> Result<Open> {
        let tables = self.tables(&partition)?;
        self.unread.retain(|(other, _)| *other != partition);
        if self.current_rows.insert(partition.clone(), 0).is_some() && !self.earlier.contains_key(&partition)
        {
            self.read_earlier(partition.clone())?;
        }
        Ok(Open { partition, tables, runs: 0 })
    }

    fn tables(&self, partition: &Partition) -> Result<[Table; 2]> {
        let [jobs, steps] = TABLES.map(|table| self.folder.join(table));
        let of_jobs = types(&self.of_run).chain([(self.cost.heading.name, Kind::Fraction)]);
        let of_steps = types(&self.of_parent).chain(types(&self.of_step));
        let name = partition.name();
        Ok([Table::create(&jobs, &name, of_jobs)?, Table::create(&steps, &name, of_steps)?])
    }

    fn read_earlier(&mut self, partition: Partition) -> Result<()> {
        let is_due = partition.month == Partition::new(None, self.month.as_deref()).month;
        // All clusters of a month are read together, so what was current there is about to be replaced.
        let current = self.current_rows.get(&partition).filter(|_| !is_due).copied().unwrap_or(0);
        let earlier = Earlier::read(&partition.files(&self.folder)[0], current)?;
        self.earlier.extend(earlier.map(|earlier| (partition, earlier)));
        Ok(())
    }

    /// Marks the earlier rows of this run, in whatever partition. False if one of them is to stay in its place.
    fn replace_earlier(&mut self, run: &RunKey, own: &Partition) -> Result<bool> {
        let (first, last) = run.lifetime();
        let may_hold_it = |(other, (from, to)): &mut (Partition, (Timestamp, Timestamp))| {
            *from <= last && first <= *to && other.may_share_cluster(own)
        };
        for (partition, _) in Vec::from_iter(self.unread.extract_if(.., may_hold_it)) {
            self.read_earlier(partition)?;
        }
        let mut relevant = Vec::from_iter(self.earlier.iter_mut().filter(|it| it.0.may_share_cluster(own)));
        if relevant.iter().any(|(_, earlier)| earlier.knows_more_of(run)) {
            return Ok(false);
        }
        relevant.iter_mut().for_each(|(_, earlier)| earlier.replace(run));
        Ok(true)
    }

    /// A run that has moved is written to its new partition before it is taken out of the old one.
    fn close_month(&mut self) -> Result<()> {
        for Open { partition, tables, runs } in std::mem::take(&mut self.open).into_values() {
            let earlier = self.earlier.remove(&partition).unwrap_or_default();
            let kept = self.complete(&partition, tables, &earlier)?;
            self.remade.insert(partition.clone(), kept);
            self.current_rows.insert(partition, runs);
        }
        for (partition, earlier) in std::mem::take(&mut self.earlier) {
            if earlier.has_changed() {
                self.rewrite(partition, &earlier)?;
            }
        }
        self.unread = self.current_rows.keys().map(|it| (it.clone(), it.period())).collect();
        Ok(())
    }

    /// Writes a partition from its own rows alone.
    fn rewrite(&mut self, partition: Partition, earlier: &Earlier) -> Result<()> {
        let rows = self.complete(&partition, self.tables(&partition)?, earlier)?;
        let current = self.current_rows.get(&partition).copied().unwrap_or(0);
        self.remade.insert(partition, rows.saturating_sub(current));
        Ok(())
    }

    /// Says how many earlier rows it kept.
    fn complete(&mut self, partition: &Partition, mut tables: [Table; 2], earlier: &Earlier) -> Result<u64> {
        let kept = earlier.copy_to(&mut tables, self.has_submit_lines)?;
        let [jobs, steps] = tables;
        if jobs.finish()? | steps.finish()? {
            self.written.insert(partition.clone());
        }
        Ok(kept)
    }

    pub fn finish(mut self) -> Result<Exported> {
        self.close_month()?;
        // DuckDB and Spark expect the same columns in every file.
        for (partition, _) in std::mem::take(&mut self.unread) {
            if self.manifest.is_outdated && !self.remade.contains_key(&partition) {
                let earlier = Earlier::read(&partition.files(&self.folder)[0], 0)?;
                self.rewrite(partition, &earlier.unwrap_or_default())?;
            }
        }
        // A damaged run is among a month's runs, but has not come.
        let is_whole = |month: &Month| self.current_rows.get(&Partition::of(month)) == Some(&month.runs);
        self.manifest.write(self.months, is_whole)?;
        let unchanged = self.months.iter().filter(|month| !self.written.contains(&Partition::of(month)));
        Ok(Exported {
            written: self.written.len() as u64,
            unchanged: unchanged.count() as u64,
            kept: self.remade.values().sum(),
        })
    }
}

fn types<R>(fields: &[&Field<R>]) -> impl Iterator<Item = (&'static str, Kind)> {
    fields.iter().map(|field| (field.heading.name, field.read.kind()))
}
