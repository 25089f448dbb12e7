//! Where every reader puts its records, and says what it could not read.

use std::{collections::BTreeMap, fmt::Display, io::Read, mem, time::Duration};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use minicbor::{Decode, Encode};
use sledger_model::{
    bounds,
    fact::{Fact, Present},
    table::human::count,
};
use sledger_record::{JobId, JobRecord, Record, Text};
use sledger_site::{
    diagnostics::{is_quiet, note, warn},
    lines::Finds,
};

/// Bad rows of one file that are named one by one. The rest are counted.
const NAMED_BAD_ROWS: u64 = 100;

#[derive(Encode, Decode)]
#[allow(clippy::large_enum_variant, reason = "most items are the largest kind")]
pub enum Item {
    #[n(0)]
    Record(#[n(0)] Record),
    /// Records of one run, which count as one.
    #[n(1)]
    Run(#[n(0)] JobId, #[cbor(n(1), with = "sledger_store::with_originals")] Vec<Record>),
    /// A note to store once everything before it is stored.
    #[n(2)]
    Note(#[n(0)] String, #[n(1)] i64),
    #[n(3)]
    Fact(#[n(0)] Fact),
    #[n(4)]
    Present(#[n(0)] Present),
    /// What follows is from another dump, in the file of this name. It is not stored.
    #[n(5)]
    NextDump(#[n(0)] String),
    #[n(6)]
    Pruned(#[n(0)] sledger_store::PrunedRuns),
}

impl Item {
    /// The most believed of its job records.
    pub fn job(&self) -> Option<&JobRecord> {
        let records = match self {
            Self::Record(record) => std::slice::from_ref(record),
            Self::Run(_, records) => records,
            _ => &[],
        };
        records.iter().find_map(|record| if let Record::Job(job) = record { Some(job) } else { None })
    }

    pub fn records_mut(&mut self) -> &mut [Record] {
        match self {
            Self::Record(record) => std::slice::from_mut(record),
            Self::Run(_, records) => records,
            _ => &mut [],
        }
    }
}

/// The records have nowhere to go, so reading on is pointless.
#[derive(Debug, thiserror::Error)]
#[error("cannot store the records")]
pub struct Stopped;

/// What could not be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub rows: u64,
    /// Files that were refused, or that broke off.
    pub files: u64,
}

#[derive(Clone, Copy)]
pub struct Said {
    pub at_ms: i64,
    pub is_live: bool,
}

pub struct Sink<'a> {
    take: &'a mut dyn FnMut(Item) -> Result<()>,
    cluster: Option<Text>,
    source: String,
    /// When slurmdbd said what is being read. Another store's records have their own times.
    said: Option<Said>,
    losses: Losses,
    skipped_here: u64,
    /// Each kind of doubt about this source: its first line, and how often it arose.
    doubts: Vec<(String, u64, u64)>,
    /// The first job of this source with times or nodes that cannot be, and how many there are.
    impossible: Option<(JobId, u64)>,
    /// By cluster, the earliest start of the runs whose GPUs a dump has listed.
    pub first_starts: BTreeMap<Text, i64>,
    finds: Finds,
    /// Drawn only on a terminal.
    progress: ProgressBar,
}

impl<'a> Sink<'a> {
    pub fn new(cluster: Option<Text>, take: &'a mut dyn FnMut(Item) -> Result<()>) -> Self {
        let (losses, progress) =
            (Losses::default(), if is_quiet() { ProgressBar::hidden() } else { ProgressBar::new_spinner() });
        let (source, said, skipped_here, doubts, impossible, first_starts, finds) = Default::default();
        Self {
            take,
            cluster,
            source,
            said,
            losses,
            skipped_here,
            doubts,
            impossible,
            first_starts,
            finds,
            progress,
        }
    }

    /// What is put here counts as found.
    pub fn finds(&self) -> Finds {
        self.finds.clone()
    }

    /// What follows is about this file or command.
    pub fn begin(&mut self, source: String) {
        self.sum_up_source();
        self.show("{spinner} {wide_msg}");
        self.progress.set_message(sledger_model::table::human::printable(&source).to_string());
        self.source = source;
    }

    pub fn set_said(&mut self, said: Option<Said>) {
        self.said = said;
    }

    /// A file may hold several.
    pub fn begin_dump(&mut self) -> Result<()> {
        (self.take)(Item::NextDump(self.source.clone())).map_err(|error| error.context(Stopped))
    }

    /// Shows how much of the source has been read.
    pub fn show_progress_of<R: Read>(&self, raw: R, length: Option<u64>) -> impl Read + use<R> {
        self.progress.reset();
        self.progress.set_length(length.unwrap_or(0));
        self.show(match length {
            Some(_) => sledger_site::progress::BAR,
            None => "{spinner} {bytes} of {wide_msg}",
        });
        self.progress.wrap_read(raw)
    }

    fn show(&self, template: &str) {
        if !self.progress.is_hidden() {
            self.progress.set_style(ProgressStyle::with_template(template).expect("a valid template"));
            self.progress.enable_steady_tick(Duration::from_millis(200));
        }
    }

    pub fn put(&mut self, record: Record) -> Result<()> {
        self.put_item(Item::Record(record))
    }

    pub fn put_item(&mut self, mut item: Item) -> Result<()> {
        self.finds.add();
        for record in item.records_mut() {
            if let Record::Job(job) = record
                && !bounds::holds_for(job.submit, &job.outcome)
            {
                self.impossible.get_or_insert_with(|| (job.id.clone(), 0)).1 += 1;
            }
            if let (Record::Job(JobRecord { provenance: Some(provenance), .. }), Some(said)) =
                (&mut *record, self.said)
            {
                (provenance.said_ms, provenance.is_live) = (said.at_ms, said.is_live.then_some(true));
            }
            let cluster = match record {
                Record::Job(job) => &mut job.association.cluster,
                Record::Node(node) => &mut node.cluster,
                Record::Io(profile) => &mut profile.cluster,
            };
            if cluster.is_none() {
                cluster.clone_from(&self.cluster);
            }
            if let Record::Job(JobRecord { association, outcome, .. }) = record
                && self.said.is_some()
                && outcome.allocated.gpus.is_some()
                && let Some((cluster, start)) = association.cluster.clone().zip(outcome.start)
            {
                let first = self.first_starts.entry(cluster).or_insert(start.0);
                *first = start.0.min(*first);
            }
        }
        (self.take)(item).map_err(|error| error.context(Stopped))
    }

    pub fn skip(&mut self, line: u64, cause: impl Display) {
        self.losses.rows += 1;
        self.skipped_here += 1;
        if self.skipped_here <= NAMED_BAD_ROWS {
            self.progress.suspend(|| note(format_args!("sledger: {}:{line}: skipped: {cause}", self.source)));
        }
    }

    /// Says why the source, or the rest of it, cannot be read. Other sources may follow.
    pub fn refuse(&mut self, error: anyhow::Error) -> Result<()> {
        if error.is::<Stopped>() {
            return Err(error);
        }
        self.losses.files += 1;
        self.progress.suspend(|| note(format_args!("sledger: {}: {error:#}", self.source)));
        Ok(())
    }

    /// For something that is uncertain or was passed over, but cost no row. Said once a source.
    pub fn doubt(&mut self, line: u64, what: &str) {
        match self.doubts.iter_mut().find(|(known, ..)| known == what) {
            Some((.., count)) => *count += 1,
            None => self.doubts.push((what.to_owned(), line, 1)),
        }
    }

    /// Runs a reader whose items pass through `wanted` on their way here.
    pub fn filtered(
        &mut self,
        mut wanted: impl FnMut(&Item) -> bool,
        read: impl FnOnce(&mut Sink) -> Result<()>,
    ) -> Result<()> {
        let mut take = |item| if wanted(&item) { (self.take)(item) } else { Ok(()) };
        let mut inner = Sink::new(self.cluster.clone(), &mut take);
        (inner.source, inner.said, inner.progress) = (self.source.clone(), self.said, self.progress.clone());
        let result = read(&mut inner);
        inner.sum_up_source();
        self.losses.rows += inner.losses.rows;
        result
    }

    pub fn finish(mut self) -> Losses {
        self.sum_up_source();
        self.progress.finish_and_clear();
        self.losses
    }

    fn sum_up_source(&mut self) {
        for (what, line, count) in mem::take(&mut self.doubts) {
            let others = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
            self.progress.suspend(|| warn(format_args!("{}:{line}{others}: {what}", self.source)));
        }
        if let Some((first, runs)) = self.impossible.take() {
            let (source, runs) = (&self.source, count(runs, "run"));
            let what = "times or nodes that cannot be are taken as unknown";
            self.progress.suspend(|| warn(format_args!("{source}: {what} in {runs}, first in job {first}")));
        }
        let unnamed = mem::take(&mut self.skipped_here).saturating_sub(NAMED_BAD_ROWS);
        if unnamed > 0 {
            self.progress
                .suspend(|| note(format_args!("sledger: {}: {unnamed} more rows were skipped", self.source)));
        }
    }
}
