//! Moves records into the store: one thread reads, one encodes, and one writes in short transactions.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek, Write},
    mem, panic,
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use sledger_record::{JobRecord, Record, Text};
use sledger_site::names::Names;
use sledger_store::{self as store, Store};

use super::{
    Destination, Options,
    dry_run::DryRun,
    ready::{Ready, add},
    shift::{ShiftCheck, ShiftedDumps},
    sink::{Item, Losses, Sink, Stopped},
    tally::{Tally, shortfall},
};

/// About how much memory the items take that cross between the threads at once.
const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS_TO_ENCODE: usize = 4;
/// Enough for the others to go on while the writer waits for the disk.
const CHUNKS_TO_WRITE: usize = 48;
/// How long other writers are kept waiting.
const BATCH_TIME: Duration = Duration::from_secs(1);

type Chunk = Vec<Item>;

type Deliver<'a> = &'a mut dyn FnMut(Chunk) -> Result<()>;

/// Stores what `read` puts into its sink. Unless the import is strict, that includes what came before an error.
pub fn load(
    destination: &Destination,
    options: &Options,
    read: impl FnOnce(&mut Sink) -> Result<()> + Send,
) -> Result<Tally> {
    let shifts = ShiftCheck::against(destination, options)?;
    if options.dry_run {
        let mut dry_run = DryRun::against(destination)?;
        let lost = read_checked(options, shifts, read, &mut |chunk| dry_run.add(chunk))?;
        return Ok(Tally { lost, ..dry_run.tally });
    }
    let may_clash = options.has_several_files && !options.allow_shifted && destination.dir().is_some();
    if !options.strict && shifts.is_none() && !may_clash {
        return write_from(destination, |send| read_in_chunks(options, read, send));
    }
    // One long transaction would keep every other writer out, so the records wait in a file.
    let dir = destination.scratch_dir();
    let explain = |error| store::explain(destination.dir().and(Some(&dir)), error);
    let mut staged = tempfile::tempfile_in(&dir)
        .with_context(|| format!("cannot write to {}", dir.display()))
        .map_err(explain)?;
    let lost = read_checked(options, shifts, read, &mut |chunk| stage(&chunk, &mut staged).map_err(explain))?;
    write_from(destination, |send| replay(staged, send).map(|()| lost))
}

/// Fails if none of what was read may be stored. The reading has a thread of its own.
fn read_checked(
    options: &Options,
    mut shifts: Option<ShiftCheck>,
    read: impl FnOnce(&mut Sink) -> Result<()> + Send,
    hold: Deliver,
) -> Result<Losses> {
    let (sender, chunks) = mpsc::sync_channel::<Chunk>(CHUNKS_TO_ENCODE);
    let (held, lost) = thread::scope(|scope| {
        let reader = scope.spawn(move || {
            read_in_chunks(options, read, &mut |chunk| {
                sender.send(chunk).map_err(|_| anyhow!("writing failed"))
            })
        });
        let has_no_verdict = |chunk: &Chunk| {
            shifts.as_mut().is_none_or(|shifts| {
                chunk.iter().for_each(|item| shifts.see(item));
                !shifts.is_certain()
            })
        };
        let held = chunks.into_iter().take_while(has_no_verdict).try_for_each(hold);
        (held, reader.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    });
    held.context(Stopped)?;
    if let Some(shifted) = shifts.map_or(Ok(None), ShiftCheck::finish)? {
        bail!(shifted.refusal());
    }
    let lost = lost?;
    if let Some(shortfall) = shortfall(lost).filter(|_| options.strict) {
        bail!("{shortfall}, so with --strict nothing was taken");
    }
    Ok(lost)
}

fn read_in_chunks(
    options: &Options,
    read: impl FnOnce(&mut Sink) -> Result<()>,
    send: Deliver,
) -> Result<Losses> {
    let (mut chunk, mut bytes) = (Vec::new(), 0);
    let mut names = Names::default();
    let mut dumps = (!options.allow_shifted).then(ShiftedDumps::default);
    let mut take = |mut item: Item| {
        dumps.iter_mut().for_each(|dumps| dumps.see(&item));
        for record in item.records_mut() {
            let Record::Job(job) = record else { continue };
            if !options.keeps_submit_lines {
                job.forget_submit_line();
            }
            if options.has_local_uids {
                names.name_canceller(&mut job.outcome);
            }
        }
        bytes += match &item {
            Item::Record(record) => weight(record),
            Item::Run(_, records) => records.iter().map(weight).sum(),
            Item::NextDump(_) => return Ok(()),
            Item::Note(..) | Item::Present(_) | Item::Pruned(_) => CHUNK_BYTES,
            Item::Fact(fact) => size_of::<Item>() + fact.body.len(),
        };
        chunk.push(item);
        if bytes >= CHUNK_BYTES {
            dumps.iter().try_for_each(|dumps| dumps.check(false))?;
            let next = Vec::with_capacity(chunk.len() * 9 / 8);
            send(mem::replace(&mut chunk, next))?;
            // The queues count chunks, so a huge record takes as many places as it weighs.
            (1..mem::take(&mut bytes) / CHUNK_BYTES).try_for_each(|_| send(Vec::new()))?;
        }
        Ok(())
    };
    let mut sink = Sink::new(options.cluster.clone(), &mut take);
    let result = read(&mut sink);
    let lost = sink.finish();
    dumps.iter().try_for_each(|dumps| dumps.check(true))?;
    result.and(send(chunk)).map(|()| lost)
}

fn weight(record: &Record) -> usize {
    let Record::Job(JobRecord { id, association, request, outcome, steps, .. }) = record else {
        return size_of::<Record>();
    };
    let texts: [&Option<Text>; 13] = [
        &request.name,
        &request.comment,
        &request.work_dir,
        &request.submit_line,
        &request.stdout_path,
        &request.constraints,
        &outcome.node_list,
        &association.cluster,
        &association.user,
        &association.group,
        &association.account,
        &association.partition,
        &association.qos,
    ];
    let range =
        if let Some(sledger_record::Part::Range { tasks, .. }) = &id.part { tasks.0.len() } else { 0 };
    size_of::<Record>()
        + range
        + texts.into_iter().flatten().map(|text| text.len()).sum::<usize>()
        + steps.iter().map(super::sacct::step_weight).sum::<usize>()
}

fn stage(chunk: &Chunk, file: &mut File) -> Result<()> {
    let encoded = minicbor::to_vec(chunk)?;
    file.write_all(&(encoded.len() as u64).to_le_bytes())?;
    Ok(file.write_all(&encoded)?)
}

fn replay(mut staged: File, send: Deliver) -> Result<()> {
    staged.rewind()?;
    let (mut staged, mut length) = (BufReader::new(staged), [0; 8]);
    while !staged.fill_buf()?.is_empty() {
        staged.read_exact(&mut length)?;
        let mut encoded = Vec::new();
        staged.by_ref().take(u64::from_le_bytes(length)).read_to_end(&mut encoded)?;
        send(minicbor::decode(&encoded)?)?;
    }
    Ok(())
}

fn write_from(
    destination: &Destination,
    produce: impl FnOnce(Deliver) -> Result<Losses> + Send,
) -> Result<Tally> {
    let (sender, receiver) = mpsc::sync_channel(CHUNKS_TO_ENCODE);
    let (ready_sender, ready) = mpsc::sync_channel(CHUNKS_TO_WRITE);
    thread::scope(|scope| {
        let encode = |mut chunk: Chunk| chunk.drain(..).map(Ready::from).collect();
        scope.spawn(move || receiver.into_iter().map(encode).all(|chunk| ready_sender.send(chunk).is_ok()));
        let reader = scope
            .spawn(move || produce(&mut |chunk| sender.send(chunk).map_err(|_| anyhow!("writing failed"))));
        let written = match ready.iter().find(|chunk: &Vec<Ready>| !chunk.is_empty()) {
            Some(first) => destination.create().and_then(move |store| {
                store.in_bulk(|| write(store, first, ready)).context("cannot write to the store")
            }),
            None => Ok(Tally::default()),
        };
        let lost = reader.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
        let tally = written?;
        Ok(Tally { lost: lost?, ..tally })
    })
}

fn write(store: &Store, first: Vec<Ready>, chunks: Receiver<Vec<Ready>>) -> Result<Tally> {
    let mut tally = Tally::default();
    for first in [first].into_iter().chain(&chunks) {
        store.let_waiting_writers_in();
        let (mut batch, began) = (store.batch()?, Instant::now());
        let mut next = Some(first);
        while let Some(chunk) = next {
            chunk.into_iter().try_for_each(|item| add(item, &mut batch))?;
            next = BATCH_TIME.checked_sub(began.elapsed()).and_then(|left| chunks.recv_timeout(left).ok());
        }
        tally.count(batch.commit()?);
    }
    Ok(tally)
}
