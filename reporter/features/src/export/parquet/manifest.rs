//! What an earlier export to the same folder was made from, so that the next can leave out what has not changed.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sledger_draw::file::write_whole;
use sledger_model::{books::tariff::Tariff, fields};

use super::partition::Partition;
use crate::export::months::Month;

/// Spark and Trino pass over a name that begins with an underscore.
const NAME: &str = "_sledger.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(skip)]
    folder: PathBuf,
    /// A checksum of the rates of this export.
    #[serde(skip)]
    rates: Option<u32>,
    /// Whether the folder's files may have other columns than this export's, or other submit lines.
    #[serde(skip)]
    pub is_outdated: bool,
    /// Another version may make other files of the same runs.
    made_by: String,
    partitions: BTreeMap<String, Entry>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Entry {
    /// They are the first rows of the file. Those of earlier exports follow.
    runs: u64,
    fingerprint: i64,
    /// Of its two files, so that one that was deleted or replaced is written again.
    files: [(u64, std::time::SystemTime); 2],
    rates: Option<u32>,
}

impl Manifest {
    /// Without a readable one, every month is read again.
    pub fn read(folder: &Path, tariff: &Tariff, has_submit_lines: bool) -> Result<Self> {
        let names = fields::RUN
            .iter()
            .map(|field| field.heading.name)
            .chain([fields::cost().heading.name])
            .chain(fields::STEP.iter().map(|field| field.heading.name));
        let made_by = format!(
            "{} {:08x}{}",
            env!("CARGO_PKG_VERSION"),
            crc32fast::hash(String::from_iter(names).as_bytes()),
            if has_submit_lines { " with submit lines" } else { "" }
        );
        let found =
            fs::read(folder.join(NAME)).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let found = found.filter(|found| found.made_by == made_by);
        let rates = tariff.has_rates().then(|| minicbor::to_vec(tariff)).transpose()?;
        Ok(Self {
            folder: folder.to_owned(),
            rates: rates.map(|rates| crc32fast::hash(&rates)),
            is_outdated: found.is_none(),
            made_by,
            partitions: found.unwrap_or_default().partitions,
        })
    }

    fn entry(&self, month: &Month) -> Option<Entry> {
        let [jobs, steps] = Partition::of(month).files(&self.folder).map(|path| {
            let file = fs::metadata(path).ok()?;
            Some((file.len(), file.modified().ok()?))
        });
        let (runs, rates) = (month.runs, self.rates);
        Some(Entry { runs, fingerprint: month.fingerprint?, files: [jobs?, steps?], rates })
    }

    pub fn is_current(&self, month: &Month) -> bool {
        self.entry(month)
            .is_some_and(|entry| self.partitions.get(&Partition::of(month).name()) == Some(&entry))
    }

    /// Call this once the months' files are written. A month that is not whole is read again by the next export.
    pub fn write(mut self, months: &[Month], is_whole: impl Fn(&Month) -> bool) -> Result<()> {
        if months.iter().all(|month| self.is_current(month) && is_whole(month)) {
            return Ok(());
        }
        for month in months {
            let (name, entry) = (Partition::of(month).name(), self.entry(month).filter(|_| is_whole(month)));
            self.partitions.remove(&name);
            self.partitions.extend(entry.map(|entry| (name, entry)));
        }
        write_whole(&self.folder.join(NAME), |out| Ok(serde_json::to_writer(out, &self)?))
    }
}
