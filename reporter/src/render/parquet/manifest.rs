//! What an earlier export to the same folder was made from, so that the next can leave out what has not changed.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{TABLES, file_of};
use crate::{model::fields, render::file::write_whole, report::months::Month};

/// Spark and Trino pass over a name that begins with an underscore.
const NAME: &str = "_sledger.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(skip)]
    folder: PathBuf,
    /// Another version may make other files of the same runs.
    made_by: String,
    partitions: BTreeMap<String, Partition>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Partition {
    runs: u64,
    fingerprint: i64,
    /// Of its two files, so that one that was deleted or replaced is written again.
    files: [(u64, std::time::SystemTime); 2],
}

impl Manifest {
    /// Without a readable one, every month is read again.
    pub fn read(folder: &Path) -> Self {
        let names = fields::RUN
            .iter()
            .map(|field| field.heading.name)
            .chain(fields::STEP.iter().map(|field| field.heading.name));
        let made_by = format!(
            "{} {:08x}",
            env!("CARGO_PKG_VERSION"),
            crc32fast::hash(String::from_iter(names).as_bytes())
        );
        let found =
            fs::read(folder.join(NAME)).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let partitions = found.filter(|found| found.made_by == made_by).unwrap_or_default().partitions;
        Self { folder: folder.to_owned(), made_by, partitions }
    }

    fn partition(&self, month: &Month) -> (String, Option<Partition>) {
        let name = file_of(month.cluster.as_deref(), month.label.as_deref());
        let [jobs, steps] = TABLES.map(|table| {
            let file = fs::metadata(self.folder.join(table).join(&name)).ok()?;
            Some((file.len(), file.modified().ok()?))
        });
        let partition =
            || Some(Partition { runs: month.runs, fingerprint: month.fingerprint?, files: [jobs?, steps?] });
        (name.clone(), partition())
    }

    pub fn is_current(&self, month: &Month) -> bool {
        let (name, partition) = self.partition(month);
        partition.is_some() && self.partitions.get(&name) == partition.as_ref()
    }

    /// Whether the month has fewer runs than were exported.
    pub fn has_shrunk(&self, month: &Month) -> bool {
        self.partitions.get(&self.partition(month).0).is_some_and(|earlier| earlier.runs > month.runs)
    }

    /// Call this once the months' files are written.
    pub fn write(mut self, months: &[Month]) -> Result<()> {
        if months.iter().all(|month| self.is_current(month)) {
            return Ok(());
        }
        for month in months {
            let (name, partition) = self.partition(month);
            self.partitions.remove(&name);
            self.partitions.extend(partition.map(|partition| (name, partition)));
        }
        write_whole(&self.folder.join(NAME), |out| Ok(serde_json::to_writer(out, &self)?))
    }
}
