//! Hands a mail to `sendmail`, to an SMTP server, or as a last resort to `mail`.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use lettre::Address;
use sledger_site::settings::{MailSettings, Settings};

use crate::{
    address::Recipient, message::subject_line, program, program::Failed, smtp::Relay,
    undelivered::Undelivered,
};

/// `EX_DATAERR` and `EX_NOUSER` of sysexits.h.
const BAD_DATA: i32 = 65;
const NO_SUCH_USER: i32 = 67;

/// Slurm gives its `MailProg` no PATH.
const USUAL_FOLDERS: &str = "/usr/sbin:/usr/bin:/bin:/usr/lib";

pub enum Transport {
    Sendmail(PathBuf),
    Smtp(Box<Relay>),
}

impl Transport {
    pub fn new(mail: &MailSettings) -> Result<Self> {
        let place = || format!("`smtp` in {}", Settings::path().display());
        match &mail.smtp {
            Some(url) => Ok(Self::Smtp(Relay::new(url, mail).with_context(place)?.into())),
            None => Ok(Self::Sendmail(mail.sendmail.clone().unwrap_or_else(|| find("sendmail")))),
        }
    }

    /// To one recipient, so that a failure is known to be theirs.
    pub fn send(&self, from: &Address, to: &Recipient, message: &[u8]) -> Result<(), Undelivered> {
        match self {
            Self::Sendmail(program) => {
                let mut sendmail = Command::new(program);
                sendmail.args(["-i", "-f", from.as_ref(), "--", to.as_str()]);
                let with_unix_lines = String::from_utf8_lossy(message).replace("\r\n", "\n");
                program::feed(sendmail, with_unix_lines.into()).map_err(of_program)
            }
            Self::Smtp(relay) => relay.send(from, to, message),
        }
    }

    /// Whether it would take a mail, as far as that shows without one.
    pub fn probe(&self, from: &Address) -> Result<String> {
        match self {
            Self::Sendmail(program) if program.is_file() => Ok(program.display().to_string()),
            Self::Sendmail(program) => bail!("there is no {}", program.display()),
            Self::Smtp(relay) => Ok(relay.probe(from).map(|()| relay.url.clone())?),
        }
    }
}

/// What Slurm does without us.
pub fn send_as_slurm_would(subject: &str, to: &[&str]) -> Result<(), Undelivered> {
    let mut mail = Command::new(find("mail"));
    mail.arg("-s").arg(subject_line(subject)).args(to);
    program::feed(mail, Vec::new()).map_err(of_program)
}

/// Other exit codes, and a program that hangs, do not tell one mail's fault from the relay's. So the mail is kept,
/// and the next is tried.
fn of_program(error: anyhow::Error) -> Undelivered {
    let cause = format!("{error:#}");
    match error.downcast_ref::<Failed>() {
        Some(Failed { code: Some(NO_SUCH_USER), said, .. }) => Undelivered::permanent(said, cause),
        // msmtp has this one code for every refusal, and passes the reply on.
        Some(Failed { code: Some(BAD_DATA), said, .. }) if said.contains("recipient address") => {
            match said.split_once("server message: ") {
                Some((_, reply)) if reply.starts_with('5') => Undelivered::permanent(reply, cause),
                _ => Undelivered::Deferred(cause),
            }
        }
        Some(_) => Undelivered::Deferred(cause),
        None => Undelivered::Down(cause),
    }
}

fn find(program: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(env::split_paths(USUAL_FOLDERS));
    let found =
        folders.filter(|folder| folder.is_absolute()).map(|it| it.join(program)).find(|it| it.is_file());
    found.unwrap_or_else(|| Path::new(program).into())
}
