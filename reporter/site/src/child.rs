//! A child process that may hang.
//!
//! It is polled. The crate wait-timeout would handle SIGCHLD instead, which interrupts the server's reads from sockets.

use std::{
    io::{self, Read},
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

/// It is killed when it is dropped.
pub struct TimedChild {
    pub process: Child,
    stderr: Receiver<String>,
}

impl TimedChild {
    /// Keeps the first `quoted_bytes` of its standard error.
    pub fn spawn(command: &mut Command, quoted_bytes: u64) -> io::Result<Self> {
        let mut process = command.stderr(Stdio::piped()).spawn()?;
        let (mut pipe, (sender, stderr)) = (process.stderr.take().expect("it is piped"), mpsc::channel());
        // Not joined: the child's own children may hold the pipe after it has ended.
        thread::spawn(move || {
            let mut beginning = Vec::new();
            // What could be read is still worth quoting, and nobody may be waiting for it.
            let _ = pipe.by_ref().take(quoted_bytes).read_to_end(&mut beginning);
            let _ = sender.send(String::from_utf8_lossy(&beginning).trim().to_owned());
            io::copy(&mut pipe, &mut io::sink())
        });
        Ok(Self { process, stderr })
    }

    /// `None` if it still runs after `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<Option<ExitStatus>> {
        let began = Instant::now();
        while self.process.try_wait()?.is_none() && began.elapsed() < timeout {
            thread::sleep(Duration::from_millis(2));
        }
        self.process.try_wait()
    }

    pub fn kill(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// The beginning of its standard error, once it has ended.
    pub fn said(&self) -> Option<String> {
        self.stderr.recv_timeout(Duration::from_secs(2)).ok().filter(|said| !said.is_empty())
    }
}

impl Drop for TimedChild {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_gives_its_status_and_words_or_runs_out_of_time() {
        let spawn = |script| TimedChild::spawn(Command::new("sh").args(["-c", script]), 4).unwrap();
        let mut failing = spawn("echo full disk >&2; exit 75");
        assert_eq!(failing.wait(Duration::from_secs(60)).unwrap().unwrap().code(), Some(75));
        assert_eq!(failing.said().unwrap(), "full");
        assert_eq!(spawn("exec sleep 600").wait(Duration::from_millis(10)).unwrap(), None);
    }
}
