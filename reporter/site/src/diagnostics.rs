//! What goes to stderr, and which exit status goes with it.

use std::{
    fmt::Display,
    io,
    io::{ErrorKind, Write},
    process::ExitCode,
    sync::{Mutex, OnceLock, PoisonError},
};

use jiff::tz::TimeZone;
use sledger_model::{
    answer::{Answer, Caveat},
    table::human::printable,
};

/// A mistake on the command line that clap cannot see. It exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongUsage(pub String);

static QUIET: OnceLock<()> = OnceLock::new();

/// From now on, warnings and remarks are not printed.
pub fn be_quiet() {
    QUIET.get_or_init(|| ());
}

pub fn is_quiet() -> bool {
    QUIET.get().is_some()
}

/// For the log. What concerns an answer is a [`Caveat`].
pub fn warn(message: impl Display) {
    remark(format_args!("warning: {message}"));
}

/// How a command shows an answer's caveats. Those that an admin must mend also make it fail, once it has done what it can.
pub fn show_caveats<T>(answer: Answer<T>, zone: &TimeZone) -> T {
    let (value, caveats) = answer.into_parts();
    for caveat in caveats {
        let tell =
            if matches!(caveat, Caveat::Damaged | Caveat::BadRates(_)) { fail_afterwards } else { warn };
        tell(caveat.words(zone));
    }
    value
}

/// For work on the store itself, which is about the runs that it has.
pub fn heed_damage<T>(answer: Answer<T>) -> T {
    let (value, mut caveats) = answer.into_parts();
    caveats.retain(|caveat| *caveat == Caveat::Damaged);
    show_caveats(Answer::new(value, caveats), &TimeZone::UTC)
}

/// Says what the command is doing.
pub fn remark(message: impl Display) {
    if !is_quiet() {
        note(format_args!("sledger: {message}"));
    }
}

/// Prints a message, which may quote what users typed, without its control characters.
pub fn note(message: impl Display) {
    let mut stderr = io::stderr().lock();
    for line in message.to_string().split('\n') {
        // There is nowhere left to say that stderr is closed.
        let _ = writeln!(stderr, "{}", printable(line));
    }
}

static SHORTFALLS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Lets the command do what it can, and then end with this message and status 1.
pub fn fail_afterwards(message: impl Display) {
    let (message, mut all) = (message.to_string(), SHORTFALLS.lock().unwrap_or_else(PoisonError::into_inner));
    if !all.contains(&message) {
        all.push(message);
    }
}

pub fn exit_status(result: anyhow::Result<()>) -> ExitCode {
    let error =
        result.err().filter(|error| !error.downcast_ref::<io::Error>().is_some_and(ReaderLeft::caused));
    // They may be why the command then failed.
    let shortfalls = SHORTFALLS.lock().unwrap_or_else(PoisonError::into_inner);
    shortfalls.iter().for_each(|shortfall| note(format_args!("sledger: {shortfall}")));
    let Some(error) = error else { return ExitCode::from(u8::from(!shortfalls.is_empty())) };
    note(format_args!("sledger: {error:#}"));
    ExitCode::from(if error.is::<WrongUsage>() { 2 } else { 1 })
}

/// Standard output was closed, as `head` does. A broken socket, in contrast, is a failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct ReaderLeft;

impl ReaderLeft {
    fn caused(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|inner| inner.is::<Self>())
    }
}

/// Standard output, buffered. Flush it when done.
pub fn stdout() -> impl Write {
    io::BufWriter::with_capacity(1 << 16, Stdout(io::stdout()))
}

struct Stdout(io::Stdout);

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(mark_closed_pipe)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(mark_closed_pipe)
    }
}

fn mark_closed_pipe(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::BrokenPipe {
        io::Error::new(ErrorKind::BrokenPipe, ReaderLeft)
    } else {
        error
    }
}
