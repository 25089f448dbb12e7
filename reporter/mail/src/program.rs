//! Runs `sendmail` or `mail`, which may hang.

use std::{
    io::{self, Read, Write},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};

const PATIENCE: Duration = Duration::from_secs(60);
const QUOTED_BYTES: u64 = 500;

/// The program ran, and did not take the mail.
#[derive(Debug, thiserror::Error)]
#[error("{words}")]
pub struct Failed {
    pub code: Option<i32>,
    /// The beginning of its standard error.
    pub said: String,
    words: String,
}

pub fn feed(mut command: Command, input: Vec<u8>) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
    let (mut stdin, mut stderr) = child.stdin.take().zip(child.stderr.take()).context("there is no pipe")?;
    // The threads are not joined: a child that delivers in the background may hold the pipes.
    thread::spawn(move || stdin.write_all(&input));
    let (sender, said) = mpsc::channel();
    thread::spawn(move || {
        let mut beginning = Vec::new();
        let _ = stderr.by_ref().take(QUOTED_BYTES).read_to_end(&mut beginning);
        let _ = sender.send(String::from_utf8_lossy(&beginning).trim().replace('\n', "; "));
        io::copy(&mut stderr, &mut io::sink())
    });
    let began = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if began.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(2)),
            None => {
                child.kill().and_then(|()| child.wait())?;
                let words = format!("{name} did not end within {} s", PATIENCE.as_secs());
                bail!(Failed { code: None, said: String::new(), words });
            }
        }
    };
    if !status.success() {
        let said = said.recv_timeout(Duration::from_secs(2)).unwrap_or_default();
        let words = format!("{name} failed ({status}){}{said}", if said.is_empty() { "" } else { ": " });
        bail!(Failed { code: status.code(), said, words });
    }
    Ok(())
}
