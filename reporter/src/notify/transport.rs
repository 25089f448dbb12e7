//! Hands a mail to `sendmail`, to an SMTP server, or as a last resort to `mail`.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use lettre::{
    Address, SmtpTransport, Transport as _,
    address::Envelope,
    transport::smtp::{authentication::Credentials, extension::ClientId},
};
use sledger_record::{Seconds, Timestamp};

use super::{
    message::subject_line,
    program::{self, Failed},
};
use crate::system::{
    input,
    settings::{MailSettings, Settings},
};

const SMTP_PATIENCE: Duration = Duration::from_secs(60);

/// As long as mail servers try.
const LONGEST_WAIT: Seconds = Seconds(5 * 86_400);

/// sendmail's `EX_NOUSER`.
const NO_SUCH_USER: i32 = 67;

/// Slurm gives its `MailProg` no PATH.
const USUAL_FOLDERS: &str = "/usr/sbin:/usr/bin:/bin:/usr/lib";

pub enum Transport {
    Sendmail(PathBuf),
    Smtp(SmtpTransport, String),
}

#[derive(Debug, thiserror::Error)]
pub enum Undelivered {
    /// No other mail would fare better now.
    #[error("{0}")]
    Down(String),
    #[error("{0}")]
    Deferred(String),
    /// For good.
    #[error("{0}")]
    Refused(String),
}

impl Undelivered {
    /// Of a mail that was written at that time.
    pub fn unless_too_old(self, written: Timestamp) -> Self {
        match written + LONGEST_WAIT < Timestamp::now() {
            true => Self::Refused(format!("given up after five days: {self}")),
            false => self,
        }
    }
}

impl Transport {
    pub fn new(mail: &MailSettings) -> Result<Self> {
        let smtp = |url: &String| {
            smtp(url, mail).with_context(|| format!("`smtp` in {}", Settings::path().display()))
        };
        match &mail.smtp {
            Some(url) => Ok(Self::Smtp(smtp(url)?, url.clone())),
            None => Ok(Self::Sendmail(mail.sendmail.clone().unwrap_or_else(|| find("sendmail")))),
        }
    }

    pub fn send(&self, from: &Address, to: &[Address], message: &[u8]) -> Result<(), Undelivered> {
        match self {
            Self::Sendmail(program) => {
                let mut sendmail = Command::new(program);
                sendmail.args(["-i", "-f", from.as_ref(), "--"]).args(to.iter().map(AsRef::<str>::as_ref));
                let with_unix_lines = String::from_utf8_lossy(message).replace("\r\n", "\n");
                program::feed(sendmail, with_unix_lines.into()).map_err(of_program)
            }
            Self::Smtp(server, url) => {
                let envelope = Envelope::new(Some(from.clone()), to.into())
                    .map_err(|error| Undelivered::Refused(error.to_string()))?;
                server.send_raw(&envelope, message).map(drop).map_err(|error| {
                    let cause = format!("{url}: {error}");
                    // Other refusals are of our login or our commands, which an admin can cure.
                    match error.status().map(u16::from) {
                        Some(550..=554) => Undelivered::Refused(cause),
                        Some(450..=452 | 501) => Undelivered::Deferred(cause),
                        _ => Undelivered::Down(cause),
                    }
                })
            }
        }
    }

    /// Whether it would take a mail, as far as that shows without one.
    pub fn probe(&self) -> Result<String> {
        match self {
            Self::Sendmail(program) if program.is_file() => Ok(program.display().to_string()),
            Self::Sendmail(program) => bail!("there is no {}", program.display()),
            Self::Smtp(server, url) => match server.test_connection() {
                Ok(_) => Ok(url.clone()),
                Err(error) => bail!("{url}: {error}"),
            },
        }
    }
}

fn smtp(url: &str, mail: &MailSettings) -> Result<SmtpTransport> {
    ensure!(
        !url.contains('@'),
        "everyone can read this file, so give a login by smtp_user and smtp_password_file"
    );
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let forms = "expected smtp://HOST:PORT, smtp://HOST:PORT?tls=required or smtps://HOST:PORT";
    let server = SmtpTransport::from_url(url).context(forms)?;
    let server = server.hello_name(ClientId::Domain(host)).timeout(Some(SMTP_PATIENCE));
    let (user, file) = match (&mail.smtp_user, &mail.smtp_password_file) {
        (None, None) => return Ok(server.build()),
        (Some(user), Some(file)) => (user, file),
        _ => bail!("a login needs both smtp_user and smtp_password_file"),
    };
    let has_tls = url.starts_with("smtps://") || url.ends_with("?tls=required");
    ensure!(has_tls, "a password is sent only over TLS: add ?tls=required, or use smtps://");
    let password =
        input::read_settings_text(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(server
        .credentials(Credentials::new(user.clone(), password.trim_end_matches(['\r', '\n']).into()))
        .build())
}

/// What Slurm does without us.
pub fn send_as_slurm_would(subject: &str, to: &[&str]) -> Result<(), Undelivered> {
    let mut mail = Command::new(find("mail"));
    mail.arg("-s").arg(subject_line(subject)).args(to);
    program::feed(mail, Vec::new()).map_err(of_program)
}

fn of_program(error: anyhow::Error) -> Undelivered {
    let cause = format!("{error:#}");
    match error.downcast_ref::<Failed>() {
        Some(Failed { code: Some(NO_SUCH_USER), .. }) => Undelivered::Refused(cause),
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
