//! The plugin's life in slurmctld: where the store is, the thread that tends it, and each job's way there.

use std::{
    path::PathBuf,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use sledger_plugin_common::{Losses, catch, log};
use sledger_record::{Record, frame, parameters};

use crate::{convert, inbox::Inbox, presence, resizes::Note, slurm::Job};

/// The longest that a record waits to be synced, apart from the disk's own delay.
const TENDING_PERIOD: Duration = Duration::from_millis(500);

pub static LOSSES: Losses = Losses::new();
static INBOX: Inbox = Inbox::new();
static KEEPS_SUBMIT_LINES: AtomicBool = AtomicBool::new(false);

/// The thread, and a sender whose end tells it to finish.
static TENDER: Mutex<Option<(Sender<()>, JoinHandle<()>)>> = Mutex::new(None);

/// Slurm may call this again with the same or another location.
pub fn start(location: Option<PathBuf>, settings: &str) {
    KEEPS_SUBMIT_LINES.store(parameters::keep_submit_lines(settings), Ordering::Relaxed);
    INBOX.move_to(location);
    presence::show_in(INBOX.store());
    let mut tender = TENDER.lock().unwrap_or_else(PoisonError::into_inner);
    if tender.is_some() {
        return;
    }
    let (sender, receiver) = mpsc::channel();
    let tend = move || {
        while receiver.recv_timeout(TENDING_PERIOD) == Err(RecvTimeoutError::Timeout) {
            let tend = || {
                INBOX.tend();
                presence::show_in(INBOX.store());
            };
            if let Err(panicked) = catch("tend", tend) {
                INBOX.warn(panicked);
            }
            LOSSES.tell_due();
        }
    };
    match thread::Builder::new().name("sledger".into()).spawn(tend) {
        Ok(thread) => *tender = Some((sender, thread)),
        Err(error) => log::error(format_args!("records will not be synced: cannot start a thread: {error}")),
    }
}

pub fn stop() {
    let tender = TENDER.lock().unwrap_or_else(PoisonError::into_inner).take();
    if let Some((sender, thread)) = tender {
        drop(sender);
        let _ = thread.join();
    }
    INBOX.close();
    presence::show_in(None);
    LOSSES.tell_all();
}

pub fn record(job: &Job) {
    let note =
        (job.last_resize > 0).then(|| INBOX.store()).flatten().map(|store| Note::of(job.job_id, &store));
    let mut record = convert::record(job, note.as_ref().and_then(Note::read));
    if !KEEPS_SUBMIT_LINES.load(Ordering::Relaxed) {
        record.forget_submit_line();
    }
    let lost = |cause: &dyn std::fmt::Display| LOSSES.add(format_args!("job {}", job.job_id), cause);
    match frame::encode(&Record::Job(record)) {
        Ok(frame) => INBOX.append(frame).unwrap_or_else(|full| lost(&full)),
        Err(too_large) => lost(&too_large),
    }
    match note {
        Some(note) if job.resizing => note.write(convert::resize(job)).unwrap_or_else(|error| {
            LOSSES.add(format_args!("the time of job {}'s resize", job.job_id), error)
        }),
        Some(note) => note.remove(),
        None => {}
    }
}
