//! What earlier exports left in a partition. A row stays until this export brings the same run.

use std::{fs::File, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use parquet::{
    file::reader::{FileReader, SerializedFileReader},
    record::Field,
    schema::types::Type,
};
use rustc_hash::{FxHashMap, FxHashSet};
use sledger_model::table::Value;
use sledger_record::{JobId, Timestamp};

use super::{
    SUBMIT_LINE,
    run_key::{OF_STEP, RunKey},
    table::Table,
};

/// The ways to name a job: by its array or leader and its place there, or by its own number.
type Name = (u32, Option<u32>);

fn names(id: &JobId) -> impl Iterator<Item = Name> {
    let own = (id.lead(), id.member());
    [own].into_iter().chain(id.raw.map(|raw| (raw, None)).filter(|raw| *raw != own))
}

#[derive(Default)]
pub struct Earlier {
    /// Each row's key, and whether this export has brought its run.
    rows: Vec<(RunKey, bool)>,
    /// The places of the rows that may be replaced.
    by_name: FxHashMap<Name, Vec<usize>>,
}

impl Earlier {
    /// The first `current` rows are runs that the source has in this partition, so no other run replaces them.
    /// `None` if there are no others.
    pub fn read(jobs: &Path, current: u64) -> Result<Option<Self>> {
        let (file, mut earlier) = (Stored::open(jobs)?, Self::default());
        if file.rows() <= current {
            return Ok(None);
        }
        file.each_row(&RunKey::COLUMNS, |values| {
            let (key, place) = (RunKey::read(values).ok_or_else(|| file.foreign())?, earlier.rows.len());
            if place as u64 >= current {
                names(&key.id).for_each(|name| earlier.by_name.entry(name).or_default().push(place));
            }
            earlier.rows.push((key, false));
            Ok(())
        })?;
        Ok(Some(earlier))
    }

    fn rows_of<'a>(&'a self, run: &'a RunKey) -> impl Iterator<Item = usize> + 'a {
        // Pending tasks have one row, under the array's number.
        let candidates = names(&run.id).chain([(run.id.lead(), None)]);
        let places = candidates.filter_map(|name| self.by_name.get(&name)).flatten().copied();
        places.filter(|place| !self.rows[*place].1 && self.rows[*place].0.is_same_run(run))
    }

    pub fn knows_more_of(&self, run: &RunKey) -> bool {
        self.rows_of(run).any(|place| self.rows[place].0.knows_more_than(run))
    }

    pub fn replace(&mut self, run: &RunKey) {
        for place in Vec::from_iter(self.rows_of(run)) {
            self.rows[place].1 = true;
        }
    }

    pub fn has_changed(&self) -> bool {
        self.rows.iter().any(|(_, is_replaced)| *is_replaced)
    }

    /// Adds the rows that stay, and their steps, from the files that these tables are to replace. Says how many.
    pub fn copy_to(&self, [jobs, steps]: &mut [Table; 2], has_submit_lines: bool) -> Result<u64> {
        let kept = self.rows.iter().filter(|(_, is_replaced)| !is_replaced).count() as u64;
        if kept == 0 {
            return Ok(0);
        }
        let (mut rows, mut parents) = (self.rows.iter(), FxHashSet::default());
        copy(jobs, has_submit_lines, |parent| {
            let stays = rows.next().is_some_and(|(_, is_replaced)| !is_replaced);
            parents.extend(stays.then_some(parent));
            stays
        })?;
        if steps.path().try_exists()? {
            copy(steps, has_submit_lines, |parent| parents.contains(&parent))?;
        }
        Ok(kept)
    }
}

/// `stays` gets what names each row's run.
fn copy(table: &mut Table, has_submit_lines: bool, mut stays: impl FnMut(String) -> bool) -> Result<()> {
    let (file, columns) = (Stored::open(table.path())?, table.columns());
    if let Some(other) = file.columns().find(|name| !columns.contains(name)) {
        bail!("{} has the column {other}, which this version would drop. Upgrade sledger", file.shown);
    }
    let asked = columns.iter().map(|name| if *name == SUBMIT_LINE && !has_submit_lines { "" } else { name });
    let of_parent = OF_STEP.map(|name| columns.iter().position(|own| *own == name));
    file.each_row(&Vec::from_iter(asked), |values| {
        let parent = of_parent.map(|place| place.map(|place| &values[place]));
        if stays(format!("{parent:?}")) { table.push(values.iter().cloned()) } else { Ok(()) }
    })
}

/// A file of an earlier export.
struct Stored {
    reader: SerializedFileReader<File>,
    shown: String,
}

impl Stored {
    fn open(path: &Path) -> Result<Self> {
        let shown = path.display().to_string();
        let open = || anyhow::Ok(SerializedFileReader::new(File::open(path)?)?);
        Ok(Self { reader: open().with_context(|| unreadable(&shown))?, shown })
    }

    fn rows(&self) -> u64 {
        self.reader.metadata().file_metadata().num_rows().unsigned_abs()
    }

    fn schema(&self) -> &Type {
        self.reader.metadata().file_metadata().schema()
    }

    fn columns(&self) -> impl Iterator<Item = &str> {
        self.schema().get_fields().iter().map(|column| column.name())
    }

    fn foreign(&self) -> anyhow::Error {
        anyhow!("sledger did not write it").context(unreadable(&self.shown))
    }

    /// A column that the file lacks is unknown.
    fn each_row(&self, columns: &[&str], mut visit: impl FnMut(&[Value]) -> Result<()>) -> Result<()> {
        let find = |name: &str| self.schema().get_fields().iter().find(|column| column.name() == name);
        let (places, found): (Vec<_>, Vec<_>) =
            columns.iter().enumerate().filter_map(|(place, name)| Some((place, find(name)?.clone()))).unzip();
        if found.is_empty() {
            return Err(self.foreign());
        }
        let projection = Type::group_type_builder(self.schema().name()).with_fields(found).build()?;
        let mut values = vec![Value::Unknown; columns.len()];
        for row in self.reader.get_row_iter(Some(projection)).with_context(|| unreadable(&self.shown))? {
            let cells = row.with_context(|| unreadable(&self.shown))?.into_columns();
            for (place, (_, cell)) in places.iter().zip(cells) {
                values[*place] = value(cell).ok_or_else(|| self.foreign())?;
            }
            visit(&values)?;
        }
        Ok(())
    }
}

fn unreadable(file: &str) -> String {
    format!(
        "cannot read {file}, which may hold runs that the source no longer has. \
         Restore it, or move it away to have it written anew"
    )
}

/// What [`Table::push`] writes as this cell.
fn value(cell: Field) -> Option<Value<'static>> {
    Some(match cell {
        Field::Null => Value::Unknown,
        Field::Str(text) => text.into(),
        Field::Bool(flag) => flag.into(),
        Field::Long(count) => Value::Count(count.try_into().ok()?),
        Field::Double(figure) => figure.into(),
        Field::TimestampMillis(millis) => Timestamp(millis / 1000).into(),
        _ => return None,
    })
}
