//! The folders of an export: one in each table for each cluster and month.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::{civil::Date, tz::Offset};
use sledger_draw::file::name_part;
use sledger_record::Timestamp;

use crate::export::months::Month;

/// Hive's name for an unknown value.
const UNKNOWN: &str = "__HIVE_DEFAULT_PARTITION__";

pub const TABLES: [&str; 2] = ["jobs", "steps"];
const FILE: &str = "data.parquet";

/// More than any two zones differ by.
const MARGIN_S: i64 = 2 * 86_400;

/// As its folders' names spell it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub cluster: String,
    pub month: String,
}

impl Partition {
    pub fn new(cluster: Option<&str>, month: Option<&str>) -> Self {
        Self { cluster: cluster.map_or(UNKNOWN.into(), name_part), month: month.unwrap_or(UNKNOWN).into() }
    }

    pub fn of(month: &Month) -> Self {
        Self::new(month.cluster.as_deref(), month.label.as_deref())
    }

    /// Those that have a file of jobs.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let (jobs, mut all) = (folder.join(TABLES[0]), Vec::new());
        for cluster in values_in(&jobs, "cluster=")? {
            let months = values_in(&jobs.join(format!("cluster={cluster}")), "month=")?;
            all.extend(months.into_iter().map(|month| Self { cluster: cluster.clone(), month }));
        }
        // One that is closed to us is not taken for absent.
        all.retain(|partition| partition.files(folder)[0].try_exists().unwrap_or(true));
        Ok(all)
    }

    /// Of its file within a table's folder.
    pub fn name(&self) -> String {
        format!("cluster={}/month={}/{FILE}", self.cluster, self.month)
    }

    pub fn files(&self, folder: &Path) -> [PathBuf; 2] {
        TABLES.map(|table| folder.join(table).join(self.name()))
    }

    pub fn may_share_cluster(&self, other: &Self) -> bool {
        self.cluster == other.cluster || self.cluster == UNKNOWN || other.cluster == UNKNOWN
    }

    /// Between these times its runs were submitted, whatever the zone of its export was.
    pub fn period(&self) -> (Timestamp, Timestamp) {
        let first = format!("{}-01", self.month).parse::<Date>().ok();
        let start = first.and_then(|first| Offset::UTC.to_timestamp(first.into()).ok());
        let (from, to) = start.map_or((i64::MIN, i64::MAX), |start| {
            (start.as_second() - MARGIN_S, start.as_second() + 31 * 86_400 + MARGIN_S)
        });
        (Timestamp(from), Timestamp(to))
    }
}

/// What follows `key` in the names in this folder.
fn values_in(folder: &Path, key: &str) -> Result<Vec<String>> {
    let names = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(|all| all.map(|entry| Ok(entry?.file_name())).collect()),
    };
    let names: Vec<_> = names.with_context(|| format!("cannot read {}", folder.display()))?;
    Ok(names.iter().filter_map(|name| Some(name.to_str()?.strip_prefix(key)?.to_owned())).collect())
}
