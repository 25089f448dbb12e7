//! One Parquet file. It replaces the one before it only if they differ.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use parquet::{
    basic::{Compression, ZstdLevel},
    data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int64Type},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};
use sledger_draw::{access, file::draft_beside};
use sledger_model::table::{Kind, Value};
use tempfile::NamedTempFile;

/// Rows wait in memory until they make a group of about this size.
const GROUP_BYTES: usize = 16 << 20;

enum Cells {
    /// All texts end to end, and where each ends.
    Texts(Vec<u8>, Vec<usize>),
    Flags(Vec<bool>),
    Integers(Vec<i64>),
    Doubles(Vec<f64>),
}

struct Buffer {
    name: &'static str,
    cells: Cells,
    /// For each row, 1 if it has a value.
    levels: Vec<i16>,
}

pub struct Table {
    path: PathBuf,
    draft: NamedTempFile,
    writer: SerializedFileWriter<File>,
    buffers: Vec<Buffer>,
    buffered_bytes: usize,
}

impl Table {
    /// `name` leads from the table's folder to the file.
    pub fn create(
        folder: &Path,
        name: &str,
        columns: impl Iterator<Item = (&'static str, Kind)>,
    ) -> Result<Self> {
        let (mut schema, mut buffers) = (String::new(), Vec::new());
        for (name, kind) in columns {
            let (kind, annotation, cells) = match kind {
                Kind::Text => ("BINARY", "(STRING)", Cells::Texts(Vec::new(), Vec::new())),
                Kind::Flag => ("BOOLEAN", "", Cells::Flags(Vec::new())),
                Kind::Time => ("INT64", "(TIMESTAMP(MILLIS,true))", Cells::Integers(Vec::new())),
                Kind::Millis | Kind::Permille | Kind::Millionths | Kind::Fraction | Kind::Hours => {
                    ("DOUBLE", "", Cells::Doubles(Vec::new()))
                }
                Kind::Count | Kind::Joules | Kind::Bytes | Kind::Seconds => {
                    ("INT64", "", Cells::Integers(Vec::new()))
                }
            };
            schema += &format!("OPTIONAL {kind} {name} {annotation};");
            buffers.push(Buffer { name, cells, levels: Vec::new() });
        }
        let schema = parse_message_type(&format!("message sledger {{ {schema} }}"))?;
        let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        let path = folder.join(name);
        let draft = draft_in(folder, &path).with_context(|| format!("cannot write {}", path.display()))?;
        let writer = SerializedFileWriter::new(
            draft.as_file().try_clone()?,
            Arc::new(schema),
            Arc::new(properties.build()),
        )?;
        Ok(Self { path, draft, writer, buffers, buffered_bytes: 0 })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn columns(&self) -> Vec<&'static str> {
        self.buffers.iter().map(|buffer| buffer.name).collect()
    }

    pub fn push<'v>(&mut self, values: impl Iterator<Item = Value<'v>>) -> Result<()> {
        for (buffer, value) in self.buffers.iter_mut().zip(values) {
            buffer.levels.push((value != Value::Unknown).into());
            self.buffered_bytes += 10;
            match (&mut buffer.cells, value) {
                (_, Value::Unknown) => {}
                (Cells::Texts(bytes, ends), Value::Text(text)) => {
                    bytes.extend(text.as_bytes());
                    ends.push(bytes.len());
                    self.buffered_bytes += text.len();
                }
                (Cells::Integers(cells), Value::Count(count) | Value::Bytes(count)) => {
                    cells.push(count.try_into().unwrap_or(i64::MAX));
                }
                (Cells::Flags(cells), Value::Flag(flag)) => cells.push(flag),
                (Cells::Integers(cells), Value::Time(time)) => cells.push(time.0.saturating_mul(1000)),
                (Cells::Integers(cells), Value::Seconds(whole)) if whole.fract() == 0.0 => {
                    cells.push(whole as i64)
                }
                (
                    Cells::Doubles(cells),
                    Value::Seconds(figure) | Value::Fraction(figure) | Value::Number(figure),
                ) => cells.push(figure),
                (_, value) => bail!("{value:?} does not fit the type of the column {}", buffer.name),
            }
        }
        if self.buffered_bytes >= GROUP_BYTES {
            self.write_group().with_context(|| format!("cannot write {}", self.path.display()))?;
        }
        Ok(())
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for Buffer { cells, levels, .. } in &mut self.buffers {
            let mut column = group.next_column()?.context("the schema lacks a column")?;
            let levels = std::mem::take(levels);
            match cells {
                Cells::Texts(bytes, ends) => {
                    let (all, mut start) = (ByteArray::from(std::mem::take(bytes)), 0);
                    let cut = |end: usize| {
                        let start = std::mem::replace(&mut start, end);
                        all.slice(start, end - start)
                    };
                    let texts: Vec<_> = ends.drain(..).map(cut).collect();
                    column.typed::<ByteArrayType>().write_batch(&texts, Some(&levels), None)
                }
                Cells::Flags(cells) => {
                    column.typed::<BoolType>().write_batch(&std::mem::take(cells), Some(&levels), None)
                }
                Cells::Integers(cells) => {
                    column.typed::<Int64Type>().write_batch(&std::mem::take(cells), Some(&levels), None)
                }
                Cells::Doubles(cells) => {
                    column.typed::<DoubleType>().write_batch(&std::mem::take(cells), Some(&levels), None)
                }
            }?;
            column.close()?;
        }
        group.close()?;
        self.buffered_bytes = 0;
        Ok(())
    }

    /// Says whether the file is new or has changed.
    pub fn finish(mut self) -> Result<bool> {
        let failure = format!("cannot write {}", self.path.display());
        let mut finish = || {
            if self.buffered_bytes > 0 {
                self.write_group()?;
            }
            self.writer.finish()?;
            anyhow::Ok(!self.path.exists() || !are_equal(self.draft.path(), &self.path)?)
        };
        let has_changed = finish().context(failure.clone())?;
        if has_changed {
            // The file may be the only copy of its runs, so a crash must leave the old one or the new one.
            self.draft.as_file().sync_all().context(failure.clone())?;
            self.draft.persist(&self.path).context(failure)?;
        }
        Ok(has_changed)
    }
}

/// A group that may read the table may read its new months too.
fn draft_in(folder: &Path, path: &Path) -> Result<NamedTempFile> {
    let missing = Vec::from_iter(path.ancestors().take_while(|it| *it != folder && !it.exists()));
    let draft = draft_beside(path)?;
    if let [_, folders @ ..] = &missing[..] {
        access::share_as_in(folder, draft.as_file(), folders)?;
    }
    Ok(draft)
}

fn are_equal(a: &Path, b: &Path) -> io::Result<bool> {
    if fs::metadata(a)?.len() != fs::metadata(b)?.len() {
        return Ok(false);
    }
    let (mut a, mut b) = (BufReader::new(File::open(a)?), BufReader::new(File::open(b)?));
    loop {
        let (of_a, of_b) = (a.fill_buf()?, b.fill_buf()?);
        let length = of_a.len().min(of_b.len());
        if length == 0 || of_a[..length] != of_b[..length] {
            return Ok(length == 0);
        }
        a.consume(length);
        b.consume(length);
    }
}
