//! The one way to run sacct, squeue and sacctmgr.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    io::{self, Cursor, ErrorKind, Read},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use sledger_model::calendar;
use sledger_record::{Text, Timestamp};

use crate::{child::TimedChild, diagnostics::warn, input, lines, slurm_programs::Search};

/// Seconds that a command may stay silent and idle, in place of its own limit.
const TIMEOUT_VARIABLE: &str = "SLEDGER_SLURM_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a command may stay silent while it computes. squeue sorts the whole queue before it prints a line.
const LONGEST_COMPUTING: Duration = Duration::from_secs(600);
const QUOTED_STDERR_BYTES: u64 = 2000;

/// A Slurm command that prints epoch times and whole array ranges, whatever the user's environment says.
pub struct SlurmCommand {
    program: &'static str,
    args: Vec<OsString>,
    variables: Vec<(&'static str, String)>,
    timeout: Duration,
}

impl SlurmCommand {
    pub fn new(program: &'static str, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let args = args.into_iter().map(|arg| arg.as_ref().to_owned()).collect();
        Self { program, args, variables: Vec::new(), timeout: DEFAULT_TIMEOUT }
    }

    fn spawn(&self) -> Result<TimedChild> {
        let search = Search::of_this_process();
        let mut command = Command::new(search.find(self.program)?);
        for (name, _) in env::vars_os() {
            let prefixes = ["SACCT_", "SACCTMGR_", "SQUEUE_", "SLURM_CLUSTERS"];
            if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                command.env_remove(name);
            }
        }
        command.arg0(self.program).args(&self.args).envs(self.variables.iter().cloned());
        command.env("PATH", search.path).env("SLURM_TIME_FORMAT", "%s").env("SLURM_BITSTR_LEN", "0");
        Ok(TimedChild::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()), QUOTED_STDERR_BYTES)?)
    }

    /// Makes the command read the times in its arguments as UTC, where none is ambiguous.
    pub fn in_utc(self) -> Self {
        self.with("TZ", "UTC0")
    }

    pub fn with(mut self, variable: &'static str, value: &str) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    /// How long the command may print and compute nothing before it is killed.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn lines(self) -> Result<impl Iterator<Item = Result<String>>> {
        self.stream().map(lines::each)
    }

    /// Of a command that was given `--parsable2`.
    pub fn rows<const N: usize>(self) -> Result<Vec<[Text; N]>> {
        let (program, mut rows) = (self.program, Vec::new());
        for line in self.lines()? {
            let line = line?;
            if !line.trim().is_empty() && !line.starts_with("CLUSTER: ") {
                let cells = Vec::from_iter(line.split('|').map(|cell| Text::from(cell.trim())));
                rows.push(cells.try_into().ok().with_context(|| format!("{program} printed {line:?}"))?);
            }
        }
        Ok(rows)
    }

    /// The command's output as it comes. If the command fails or hangs, reading ends in an error that says so.
    pub fn stream(self) -> Result<impl io::BufRead> {
        let program = self.program;
        let timeout = match env::var(TIMEOUT_VARIABLE) {
            Ok(seconds) => Duration::from_secs(
                seconds
                    .parse::<u32>()
                    .with_context(|| format!("{TIMEOUT_VARIABLE} must be whole seconds"))?
                    .into(),
            ),
            Err(_) => self.timeout,
        };
        let mut child = self.spawn().with_context(|| format!("cannot run {program}"))?;
        let stdout = chunks_of(child.process.stdout.take().context("no pipe to the command")?);
        Ok(input::text(Running { program, child, timeout, stdout, chunk: Cursor::default() }))
    }
}

/// What `sacctmgr show` lists.
pub fn sacctmgr_rows<const N: usize>(listing: &[&str]) -> Result<Vec<[Text; N]>> {
    let words = ["--noheader", "--parsable2", "show"].iter().chain(listing);
    SlurmCommand::new("sacctmgr", words).timeout(LISTING_TIMEOUT).rows()
}

/// A time as an argument of a command that is run [in UTC](SlurmCommand::in_utc).
pub fn in_utc(time: i64) -> String {
    calendar::instant(Timestamp(time)).strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

// The thread is not joined: a wrapper script's children may hold the pipe after it is killed.
fn chunks_of(mut pipe: impl Read + Send + 'static) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::sync_channel(16);
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let chunk = match pipe.read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                read => read.map(|length| buffer[..length].to_vec()),
            };
            if sender.send(chunk).is_err() {
                return;
            }
        }
    });
    receiver
}

struct Running {
    program: &'static str,
    child: TimedChild,
    timeout: Duration,
    stdout: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
}

impl Running {
    /// `None` at the end of the output.
    fn next_chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        if let Ok(chunk) = self.stdout.try_recv() {
            return chunk.map(Some);
        }
        let mut waited = Duration::ZERO;
        loop {
            let before = self.cpu_time();
            match self.stdout.recv_timeout(self.timeout) {
                Ok(chunk) => return chunk.map(Some),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => {
                    waited += self.timeout;
                    // Starting up, or trying to connect again and again, takes far less.
                    let is_computing = self.cpu_time().saturating_sub(before) > self.timeout / 20;
                    if !is_computing || waited >= LONGEST_COMPUTING {
                        return Err(self.give_up(waited));
                    }
                }
            }
        }
    }

    fn cpu_time(&self) -> Duration {
        // Linux counts in hundredths of a second here. The user and system times are the 14th and 15th fields.
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.process.id())).unwrap_or_default();
        let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Duration::from_millis(times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum::<u64>() * 10)
    }

    fn finish(&mut self) -> io::Result<()> {
        let status = self.child.wait(self.timeout)?.ok_or_else(|| self.give_up(self.timeout))?;
        if !status.success() {
            return Err(self.error(format!("failed ({status})")));
        }
        if let Some(said) = self.child.said() {
            warn(format_args!("{} said: {said}", self.program));
        }
        Ok(())
    }

    fn give_up(&mut self, waited: Duration) -> io::Error {
        self.child.kill();
        let seconds = waited.as_secs();
        self.error(format!(
            "gave no answer for {seconds} s and was stopped ({TIMEOUT_VARIABLE} sets the limit)"
        ))
    }

    fn error(&self, what: String) -> io::Error {
        let said = self.child.said().map(|said| format!(": {said}")).unwrap_or_default();
        io::Error::other(format!("{} {what}{said}", self.program))
    }
}

impl Read for Running {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            match self.next_chunk()? {
                Some(chunk) => self.chunk = Cursor::new(chunk),
                None => self.finish()?,
            }
        }
        self.chunk.read(buffer)
    }
}
