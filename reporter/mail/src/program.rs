//! Runs `sendmail` or `mail`, which may hang.

use std::{
    io::Write,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use sledger_site::child::TimedChild;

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
    command.stdin(Stdio::piped()).stdout(Stdio::null());
    let mut child =
        TimedChild::spawn(&mut command, QUOTED_BYTES).with_context(|| format!("cannot run {name}"))?;
    let mut stdin = child.process.stdin.take().context("there is no pipe")?;
    // The thread is not joined: a child that delivers in the background may hold the pipe.
    thread::spawn(move || stdin.write_all(&input));
    let Some(status) = child.wait(PATIENCE)? else {
        let words = format!("{name} did not end within {} s", PATIENCE.as_secs());
        bail!(Failed { code: None, said: String::new(), words });
    };
    if !status.success() {
        let said = child.said().unwrap_or_default().replace('\n', "; ");
        let words = format!("{name} failed ({status}){}{said}", if said.is_empty() { "" } else { ": " });
        bail!(Failed { code: status.code(), said, words });
    }
    Ok(())
}
