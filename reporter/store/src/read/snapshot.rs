//! The runs that one viewer may see and one filter lets through, as they were at one moment.

use std::{
    cell::OnceCell,
    sync::{Arc, OnceLock, atomic::Ordering},
    time::Instant,
};

use anyhow::{Result, ensure};
use rusqlite::Connection;
use rustc_hash::FxHashSet;
use sledger_columns::{Cells, Chunk, ColumnId, Cover, KeptRun, Selector, charged_to, keep};
use sledger_model::{
    fields::inner,
    node_gpus::{Correction, NodeGpus},
    query::{Filter, OutOfTime, Sight, Viewer},
    run::Run,
};
use sledger_record::Timestamp;

use super::{
    View, node_gpus,
    places::{self, KnownPlaces},
    readers::Readers,
    secrets,
};
use crate::{
    association_index::Among,
    associations::{Associations, Catalog},
    blob::Damaged,
    chunks,
    chunks::{Chunks, Directory, Extent, Outline},
    rows,
    rows::WHOLE,
    unfinished,
    unfinished::{Looks, Ticking},
};

pub struct Snapshot<'a> {
    pub(super) view: &'a View,
    viewer: &'a Viewer,
    pub filter: &'a Filter,
    pub selector: Selector,
    pub parts: Vec<Part>,
    /// What is left of pruned runs. Only totals can use it.
    pub(super) pruned: Vec<Part>,
    pub(super) chunks: Arc<Chunks>,
    catalog: OnceLock<Arc<Catalog>>,
    /// The ids of the associations that may pass; `None` if all do.
    admitted: Option<Admitted>,
    /// Whether runs may pass whose submit lines the viewer may not see.
    hides_secrets: bool,
    /// The associations of which the viewer sees only the runs of some times.
    dated: FxHashSet<i64>,
    /// By id. Their chunks no longer speak for these runs.
    tail: Vec<i64>,
    pub looks: Looks,
    places: KnownPlaces,
    readers: Readers,
    now: Timestamp,
}

/// Ids of associations. Most that are not among them are told by their last bits, which is quicker than hashing.
struct Admitted {
    ids: FxHashSet<i64>,
    by_last_bits: Box<[bool; 1 << 14]>,
}

impl Admitted {
    fn new(ids: FxHashSet<i64>) -> Self {
        let mut by_last_bits = Box::new([false; _]);
        ids.iter().for_each(|id| by_last_bits[*id as usize % by_last_bits.len()] = true);
        Self { ids, by_last_bits }
    }

    #[inline]
    fn may_have(&self, id: i64) -> bool {
        self.by_last_bits[id as usize % self.by_last_bits.len()]
    }
}

pub enum Part {
    Stored(Outline),
    /// The ids of runs that are read from their rows.
    Loose(Vec<i64>),
}

impl<'a> Snapshot<'a> {
    pub fn take(view: &'a View, filter: &'a Filter) -> Result<Self> {
        Self::take_as(view, &view.viewer, filter)
    }

    pub(super) fn take_as(view: &'a View, viewer: &'a Viewer, filter: &'a Filter) -> Result<Self> {
        let selector = Selector::new(filter)?;
        view.store().connection.execute_batch("BEGIN")?;
        let mut snapshot = Self {
            view,
            viewer,
            dated: FxHashSet::default(),
            filter,
            selector,
            parts: Vec::new(),
            pruned: Vec::new(),
            chunks: Arc::default(),
            catalog: OnceLock::new(),
            admitted: None,
            hides_secrets: false,
            tail: Vec::new(),
            looks: Looks::default(),
            places: KnownPlaces::default(),
            readers: Readers::default(),
            now: Timestamp::now(),
        };
        let store = view.store();
        snapshot.looks = Looks::read(&store.connection)?;
        let loose = match filter.jobs.is_empty() {
            true => snapshot.find_chunks(&store.connection)?,
            false => snapshot.find_jobs(&store.connection)?,
        };
        snapshot.parts.extend(loose.chunks(chunks::RUNS as usize).map(|ids| Part::Loose(ids.to_vec())));
        drop(store);
        Ok(snapshot)
    }

    /// Like `find_chunks`. Only the runs of one large array are worth finding in chunks.
    fn find_jobs(&mut self, connection: &Connection) -> Result<Vec<i64>> {
        let (ids, jobs) = (ids_of_jobs(connection, self.filter)?, &self.filter.jobs);
        let Some(array) = jobs.first().filter(|_| jobs.len() == 1 && ids.len() > chunks::RUNS as usize)
        else {
            return Ok(ids);
        };
        self.selector.keep_job(*array);
        let mut loose = self.find_chunks(connection)?;
        loose.retain(|id| ids.binary_search(id).is_ok());
        let has_any = |chunk| ids.binary_search_by_key(&chunk, |id| chunks::of_run(*id)).is_ok();
        self.parts.retain(|part| matches!(part, Part::Stored(outline) if has_any(outline.chunk)));
        self.pruned.clear();
        Ok(loose)
    }

    /// Gives the runs that no chunk speaks for.
    fn find_chunks(&mut self, connection: &Connection) -> Result<Vec<i64>> {
        let mut loose = rows::numbers(connection, "SELECT run FROM tail", [])?;
        let ticking = unfinished::ticking(connection)?;
        self.tail = Vec::from_iter(loose.iter().copied().chain(ticking.iter().map(|run| run.id)));
        self.tail.sort_unstable();
        if *self.viewer != Viewer::Admin || self.filter.restricts_associations() {
            self.admit_associations(&*Catalog::read(connection)?);
        }
        self.chunks = Chunks::resident(connection)?;
        let is_in_period =
            |outline: &&Outline| self.selector.may_select(|column| Some(outline.extent(column)?.range));
        let mut outlines = Vec::from_iter(self.chunks.outlines.iter().filter(is_in_period).copied());
        if let Some(admitted) = &self.admitted {
            chunks::keep_those_of(connection, &mut outlines, &admitted.ids)?;
        }
        self.parts.extend(outlines.drain(outlines.partition_point(Outline::is_pruned)..).map(Part::Stored));
        self.pruned.extend(outlines.into_iter().map(Part::Stored));
        self.chunks.damaged.iter().for_each(|chunk| loose.extend(self.ids_of_damaged(*chunk)));
        let may_pass = |run: &&Ticking| {
            run.first_seen <= self.filter.window().1 && self.admits_association(run.association)
        };
        loose.extend(ticking.iter().filter(may_pass).map(|run| run.id));
        loose.sort_unstable();
        loose.dedup();
        Ok(loose)
    }

    fn admit_associations(&mut self, catalog: &Catalog) {
        let (viewer, mut has_dated) = (self.viewer, false);
        let among = if *viewer == Viewer::Admin {
            Among::those_under(&self.filter.under)
        } else {
            Among::those_seen_by(viewer)
        };
        let admitted = catalog.ids_among(&among, |association| {
            let sight = viewer.sight(association);
            has_dated |= sight == Sight::Some;
            self.hides_secrets |= sight != Sight::None && !viewer.may_see_submit_line(association);
            sight != Sight::None && self.filter.admits(association)
        });
        self.admitted = Some(Admitted::new(admitted));
        if has_dated {
            self.dated =
                catalog.ids_among(&among, |it| viewer.sight(it) == Sight::Some && self.filter.admits(it));
        }
    }

    /// The runs for which a chunk should speak, and cannot. Pruned ones have no rows, so they are noted as left out.
    fn ids_of_damaged(&self, chunk: i64) -> impl Iterator<Item = i64> {
        self.view.damaged.fetch_add(u64::from(chunk < 0), Ordering::Relaxed);
        chunks::ids_in(chunk).filter(|id| *id >= 0 && self.tail.binary_search(id).is_err())
    }

    /// Those of pruned runs too.
    pub(super) fn outlines(&self) -> impl Iterator<Item = &Outline> {
        let all = self.pruned.iter().chain(&self.parts);
        all.filter_map(|part| if let Part::Stored(outline) = part { Some(outline) } else { None })
    }

    /// Sums know whose their runs are, but not when each began. And they count the runs of damaged chunks too.
    pub(super) fn may_use_sums(&self) -> bool {
        self.dated.is_empty() && self.chunks.damaged.is_empty() && Cover::serves_filter(self.filter)
    }

    pub(super) fn admits_association(&self, id: i64) -> bool {
        self.admitted.as_ref().is_none_or(|admitted| admitted.may_have(id) && admitted.ids.contains(&id))
    }

    pub(super) fn catalog(&self) -> Result<&Catalog> {
        let read =
            || Catalog::read(&self.view.store().connection).map(|read| self.catalog.get_or_init(|| read));
        Ok(self.catalog.get().map_or_else(read, Ok)?)
    }

    /// One of the columns that follow from a run's association, for these ids.
    pub(super) fn of_associations(&self, column: ColumnId, ids: &[i64]) -> Result<Cells> {
        Ok(self.spelt(column, self.catalog()?.cells(column, ids)?))
    }

    fn spelt(&self, column: ColumnId, cells: Cells) -> Cells {
        let spellings = &self.view.spellings;
        let has_names = !spellings.is_empty() && column.name() == "user";
        if has_names { cells.with_texts(|name| spellings.of(name)) } else { cells }
    }

    /// And gives a pending run its place.
    pub fn count_up_to_now(&self, run: &mut Run) {
        self.looks.count_up_to(self.now, run);
        self.places.fill(self.view, run);
    }

    /// Says whether the run has changed. Where the plugins record all runs, the nodes' facts are never read for this.
    pub fn correct_gpus(&self, run: &mut Run) -> Result<bool> {
        Ok(NodeGpus::may_fall_short(&run.source()) && self.view.node_gpus()?.correct(run))
    }

    /// Whether its cells may differ from the stored ones, and so lie outside their range.
    pub fn may_correct(&self, column: ColumnId) -> Result<bool> {
        Ok(places::are_in(column) || (node_gpus::may_change(column) && !self.view.node_gpus()?.is_empty()))
    }

    /// What is hidden is made from the runs instead, as if the chunk lacked it.
    fn entry(&self, directory: &Directory, column: ColumnId) -> Option<chunks::Entry> {
        directory
            .entry(column)
            .filter(|_| !(places::are_in(column) || (self.hides_secrets && secrets::are_in(column))))
    }

    /// With `admitted` and `dated`, the gate through which every run passes.
    pub fn admits(&self, run: &Run) -> bool {
        self.viewer.may_see(run) && self.filter.admits_run(run)
    }

    pub fn check_time(&self) -> Result<()> {
        ensure!(self.view.deadline.is_none_or(|deadline| Instant::now() < deadline), OutOfTime);
        Ok(())
    }

    /// Of a column that is as it was stored.
    pub(super) fn extent(&self, outline: &Outline, column: ColumnId) -> Result<Option<Extent>> {
        if let Some(extent) = outline.extent(column) {
            return Ok(Some(extent));
        }
        Ok(self.directory(outline)?.and_then(|directory| Some(directory.entry(column)?.extent)))
    }

    fn directory(&self, outline: &Outline) -> Result<Option<Directory>> {
        self.readers.read_chunks(self.view, |connection| self.chunks.directory(connection, outline))
    }

    /// A part's columns, and the rows that pass.
    pub fn open<'p>(&'p self, part: &Part) -> Result<(Chunk<'p>, Vec<u32>)> {
        match part {
            Part::Stored(outline) => self
                .open_stored(outline)?
                .map_or_else(|| self.open_loose(&Vec::from_iter(self.ids_of_damaged(outline.chunk))), Ok),
            Part::Loose(ids) => self.open_loose(ids),
        }
    }

    fn open_loose<'p>(&'p self, ids: &[i64]) -> Result<(Chunk<'p>, Vec<u32>)> {
        self.check_time()?;
        let mut admitted =
            Vec::from_iter(self.load(ids)?.into_iter().flatten().filter(|row| self.admits(&row.run)));
        for KeptRun { run, fingerprint, .. } in &mut admitted {
            if self.correct_gpus(run)? {
                *fingerprint = fingerprint.map(node_gpus::changed_fingerprint);
            }
        }
        let chunk = Chunk::of(admitted);
        let mut rows = chunk.all_rows();
        self.selector.select(&chunk, &mut rows).map(|()| (chunk, rows))
    }

    /// `None` if its directory is damaged.
    pub(super) fn open_stored<'p>(&'p self, outline: &Outline) -> Result<Option<(Chunk<'p>, Vec<u32>)>> {
        self.check_time()?;
        let Some(directory) = self.directory(outline)? else {
            return Ok(None);
        };
        let may_pass = self.selector.may_select(|column| Some(self.entry(&directory, column)?.extent.range));
        let stored = Stored { snapshot: self, directory, derived: Default::default() };
        let mut chunk = Chunk::new(outline.runs, move |column, chunk| stored.cells(column, chunk));
        if !may_pass {
            return Ok(Some((chunk, Vec::new())));
        }
        let mut rows = chunk.all_rows();
        if let Some(admitted) = &self.admitted {
            let associations = chunk.numbers(ColumnId::named(inner::ASSOCIATION)?)?;
            keep(&mut rows, |row| admitted.may_have(associations[row as usize]));
            keep(&mut rows, |row| admitted.ids.contains(&associations[row as usize]));
            chunk.narrow(&mut rows);
            if let (Viewer::User { coordinated, .. }, false) = (self.viewer, self.dated.is_empty()) {
                let associations = chunk.numbers(ColumnId::named(inner::ASSOCIATION)?)?;
                let mut was_theirs = charged_to(coordinated, &chunk, 0)?;
                keep(&mut rows, |row| !self.dated.contains(&associations[row as usize]) || was_theirs(row));
            }
        }
        let [first, end] = [outline.chunk, outline.chunk + 1]
            .map(|chunk| self.tail.partition_point(|id| chunks::of_run(*id) < chunk));
        if first < end && !rows.is_empty() {
            let ids = chunk.numbers(ColumnId::named(inner::ROW)?)?;
            keep(&mut rows, |row| self.tail[first..end].binary_search(&ids[row as usize]).is_err());
        }
        let bounds = |column| outline.extent(column).filter(|it| !it.has_unknown).map(|it| it.range);
        self.selector.select_knowing(&mut chunk, &mut rows, bounds)?;
        Ok(Some((chunk, rows)))
    }

    fn load(&self, ids: &[i64]) -> Result<Vec<Option<KeptRun>>> {
        let mut associations = Associations::default();
        let load = |id: &i64| {
            let mut row = self.view.load(*id, &mut associations)?;
            if let Some(KeptRun { run, fingerprint, .. }) = &mut row {
                self.count_up_to_now(run);
                *fingerprint = fingerprint.map(|stored| stored ^ run.counted_at.map_or(0, |until| until.0));
            }
            Ok(row)
        };
        ids.iter().map(load).collect()
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        // Nothing was written, so nothing is lost if this fails.
        let _ = self.view.store().connection.execute_batch("ROLLBACK");
    }
}

/// A superset of those that the filter names.
pub fn ids_of_jobs(connection: &Connection, filter: &Filter) -> Result<Vec<i64>> {
    let (mut ids, mut last_lead) = (Vec::new(), None);
    for selector in &filter.jobs {
        let lead = i64::from(selector.lead);
        match selector.member {
            Some(member) => {
                ids.extend(rows::ids_by_job(connection, (lead, member.into()), i64::MIN)?);
                // The task may be among those that never started.
                if last_lead.replace(lead) != Some(lead) {
                    ids.extend(rows::ids_by_job(connection, (lead, WHOLE), i64::MIN)?);
                }
            }
            None => {
                ids.extend(rows::numbers(connection, "SELECT id FROM runs WHERE lead = ?1", [lead])?);
                ids.extend(rows::ids_by_raw(connection, lead, i64::MIN)?);
            }
        }
    }
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

/// A column that the chunk lacks, or that is damaged, is made from the chunk's runs.
struct Stored<'a> {
    snapshot: &'a Snapshot<'a>,
    directory: Directory,
    /// Before the chunk is narrowed, and after.
    derived: [Derived; 2],
}

#[derive(Default)]
struct Derived {
    rows: OnceCell<Vec<KeptRun>>,
    corrections: OnceCell<Vec<(usize, Correction)>>,
}

impl Stored<'_> {
    fn derived(&self, chunk: &Chunk) -> &Derived {
        &self.derived[usize::from(chunk.picked().is_some())]
    }

    fn read(&self, column: ColumnId, chunk: &Chunk) -> Result<Option<Cells>> {
        let Some(entry) = self.snapshot.entry(&self.directory, column) else { return Ok(None) };
        let Snapshot { readers, view, .. } = self.snapshot;
        let cells =
            entry.read(|id| readers.read_chunks(view, |connection| chunks::fetch(connection, id)), chunk)?;
        Ok(Some(self.snapshot.spelt(column, cells)))
    }

    fn uncorrected(&self, column: ColumnId, chunk: &Chunk) -> Result<Cells> {
        match self.read(column, chunk) {
            Ok(Some(cells)) => return Ok(cells),
            Err(error) if !error.is::<Damaged>() => return Err(error),
            _ => {}
        }
        let Derived { rows, .. } = self.derived(chunk);
        if rows.get().is_none() {
            let ids = self.read(ColumnId::named(inner::ROW)?, chunk)?.ok_or(Damaged)?.numbers;
            let _ = rows.set(self.snapshot.load(&ids)?.into_iter().map(Option::unwrap_or_default).collect());
        }
        Ok(Cells::of(column, rows.get().map_or(&[], Vec::as_slice)))
    }

    /// Their GPUs were corrected when they were pruned.
    fn of_pruned_runs(&self, column: ColumnId, chunk: &Chunk) -> Result<Cells> {
        if column.is_of_association() {
            return self
                .snapshot
                .of_associations(column, chunk.numbers(ColumnId::named(inner::ASSOCIATION)?)?);
        }
        Ok(self.read(column, chunk)?.unwrap_or_else(|| Cells::unknown(chunk.runs())))
    }

    fn cells(&self, column: ColumnId, chunk: &Chunk) -> Result<Cells> {
        let uncorrected = |column| self.uncorrected(column, chunk);
        if self.directory.outline.is_pruned() {
            return self.of_pruned_runs(column, chunk);
        } else if places::are_in(column) {
            return self.snapshot.places.cells(self.snapshot.view, column, uncorrected);
        }
        let mut cells = uncorrected(column)?;
        if self.snapshot.may_correct(column)? {
            let Derived { corrections, .. } = self.derived(chunk);
            if corrections.get().is_none() {
                let _ =
                    corrections.set(node_gpus::corrections(self.snapshot.view.node_gpus()?, uncorrected)?);
            }
            node_gpus::apply(corrections.get().map_or(&[], Vec::as_slice), column, &mut cells);
        }
        Ok(cells)
    }
}
