//! The runs that one viewer may see and one filter lets through, as they were at one moment.

use std::{cell::OnceCell, time::Instant};

use anyhow::{Result, ensure};
use rusqlite::Connection;
use rustc_hash::FxHashSet;
use sledger_columns::{Cells, Chunk, ColumnId, KeptRun, Selector, Source, charged_to, keep};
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
    secrets,
};
use crate::{
    associations,
    associations::Associations,
    blob::Damaged,
    chunks,
    chunks::Directory,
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
    /// The ids of the associations that may pass; `None` if all do.
    admitted: Option<FxHashSet<i64>>,
    /// Whether runs may pass whose submit lines the viewer may not see.
    hides_secrets: bool,
    /// The associations of which the viewer sees only the runs of some times.
    dated: FxHashSet<i64>,
    /// By id. Their chunks no longer speak for these runs.
    tail: Vec<i64>,
    pub looks: Looks,
    places: KnownPlaces,
    now: Timestamp,
}

pub enum Part {
    Stored(Directory),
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
            admitted: None,
            hides_secrets: false,
            tail: Vec::new(),
            looks: Looks::default(),
            places: KnownPlaces::default(),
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
        self.parts.retain(|part| matches!(part, Part::Stored(directory) if has_any(directory.chunk)));
        Ok(loose)
    }

    /// Gives the runs that no chunk speaks for.
    fn find_chunks(&mut self, connection: &Connection) -> Result<Vec<i64>> {
        let mut loose = rows::numbers(connection, "SELECT run FROM tail", [])?;
        let ticking = unfinished::ticking(connection)?;
        self.tail = Vec::from_iter(loose.iter().copied().chain(ticking.iter().map(|run| run.id)));
        self.tail.sort_unstable();
        let viewer = self.viewer;
        let has_secrets = |association: &_| {
            viewer.sight(association) != Sight::None && !viewer.may_see_submit_line(association)
        };
        self.hides_secrets =
            *viewer != Viewer::Admin && !associations::ids_where(connection, has_secrets)?.is_empty();
        for directory in Directory::read_all(connection)? {
            match directory.and_then(|it| if it.has_impossible_times() { Err(it.chunk) } else { Ok(it) }) {
                Ok(directory)
                    if !self.selector.may_select(|column| Some(self.entry(&directory, column)?.range)) => {}
                Ok(directory) => self.parts.push(Part::Stored(directory)),
                Err(chunk) => {
                    loose.extend(chunks::ids_in(chunk).filter(|id| self.tail.binary_search(id).is_err()))
                }
            }
        }
        if *self.viewer != Viewer::Admin || self.filter.restricts_associations() {
            let admits = |association: &_| {
                self.viewer.sight(association) != Sight::None && self.filter.admits(association)
            };
            self.admitted = Some(associations::ids_where(connection, admits)?);
        }
        if matches!(self.viewer, Viewer::User { coordinated, .. } if coordinated.has_moves()) {
            self.dated = associations::ids_where(connection, |it| self.viewer.sight(it) == Sight::Some)?;
        }
        let may_pass = |run: &&Ticking| {
            run.first_seen <= self.filter.window().1
                && self.admitted.as_ref().is_none_or(|admitted| admitted.contains(&run.association))
        };
        loose.extend(ticking.iter().filter(may_pass).map(|run| run.id));
        loose.sort_unstable();
        loose.dedup();
        Ok(loose)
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

    pub fn most_runs(&self) -> usize {
        self.parts.len() * chunks::RUNS as usize
    }

    /// A part's columns, and the rows that pass.
    pub fn open<'p>(&'p self, part: &'p Part) -> Result<(Chunk<'p>, Vec<u32>)> {
        self.check_time()?;
        let (chunk, mut rows) = match part {
            Part::Stored(directory) => self.open_stored(directory)?,
            Part::Loose(ids) => {
                let loaded = self.load(ids)?.into_iter().flatten();
                let mut admitted = Vec::from_iter(loaded.filter(|row| self.admits(&row.run)));
                for KeptRun { run, fingerprint, .. } in &mut admitted {
                    if self.correct_gpus(run)? {
                        *fingerprint = fingerprint.map(node_gpus::changed_fingerprint);
                    }
                }
                let chunk = Chunk::of(admitted);
                let rows = chunk.all_rows();
                (chunk, rows)
            }
        };
        self.selector.select(&chunk, &mut rows)?;
        Ok((chunk, rows))
    }

    fn open_stored<'p>(&'p self, directory: &'p Directory) -> Result<(Chunk<'p>, Vec<u32>)> {
        let chunk = Chunk::new(
            directory.runs,
            Stored { snapshot: self, directory, rows: OnceCell::new(), corrections: OnceCell::new() },
        );
        let mut rows = chunk.all_rows();
        if let Some(admitted) = &self.admitted {
            let associations = chunk.numbers(ColumnId::named(inner::ASSOCIATION)?)?;
            keep(&mut rows, |row| admitted.contains(&associations[row as usize]));
            if let (Viewer::User { coordinated, .. }, false) = (self.viewer, self.dated.is_empty()) {
                let mut was_theirs = charged_to(coordinated, &chunk, 0)?;
                keep(&mut rows, |row| !self.dated.contains(&associations[row as usize]) || was_theirs(row));
            }
        }
        let [first, end] = [directory.chunk, directory.chunk + 1]
            .map(|chunk| self.tail.partition_point(|id| chunks::of_run(*id) < chunk));
        if first < end && !rows.is_empty() {
            let ids = chunk.numbers(ColumnId::named(inner::ROW)?)?;
            keep(&mut rows, |row| self.tail[first..end].binary_search(&ids[row as usize]).is_err());
        }
        Ok((chunk, rows))
    }

    fn load(&self, ids: &[i64]) -> Result<Vec<Option<KeptRun>>> {
        let mut associations = Associations::default();
        let load = |id: &i64| {
            let mut row = self.view.load(&rows::row, *id, &mut associations)?;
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
fn ids_of_jobs(connection: &Connection, filter: &Filter) -> Result<Vec<i64>> {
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
    directory: &'a Directory,
    rows: OnceCell<Vec<KeptRun>>,
    corrections: OnceCell<Vec<(usize, Correction)>>,
}

impl Stored<'_> {
    fn read(&self, column: ColumnId) -> Result<Option<Cells>> {
        let Some(entry) = self.snapshot.entry(self.directory, column) else { return Ok(None) };
        let fetched = entry.fetch(&self.snapshot.view.store().connection)?;
        let (cells, spellings) = (entry.unpack(&fetched).ok(), &self.snapshot.view.spellings);
        let has_names = !spellings.is_empty() && column.name() == "user";
        Ok(cells.map(|cells| if has_names { cells.with_texts(|name| spellings.of(name)) } else { cells }))
    }

    fn uncorrected(&self, column: ColumnId) -> Result<Cells> {
        if let Some(cells) = self.read(column)? {
            return Ok(cells);
        }
        if self.rows.get().is_none() {
            let ids = self.read(ColumnId::named(inner::ROW)?)?.ok_or(Damaged)?.numbers;
            let _ =
                self.rows.set(self.snapshot.load(&ids)?.into_iter().map(Option::unwrap_or_default).collect());
        }
        Ok(Cells::of(column, self.rows.get().map_or(&[], Vec::as_slice)))
    }
}

impl Source for Stored<'_> {
    fn cells(&self, column: ColumnId) -> Result<Cells> {
        if places::are_in(column) {
            return self.snapshot.places.cells(self.snapshot.view, column, |it| self.uncorrected(it));
        }
        let mut cells = self.uncorrected(column)?;
        if self.snapshot.may_correct(column)? {
            if self.corrections.get().is_none() {
                let found =
                    node_gpus::corrections(self.snapshot.view.node_gpus()?, |it| self.uncorrected(it))?;
                let _ = self.corrections.set(found);
            }
            node_gpus::apply(self.corrections.get().map_or(&[], Vec::as_slice), column, &mut cells);
        }
        Ok(cells)
    }
}
