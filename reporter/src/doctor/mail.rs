//! What `sledger doctor` says about mail. It says nothing at a site that has none set up.

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::table::human::{count, duration};
use sledger_record::Timestamp;
use sledger_site::settings::{self, Settings};
use sledger_store::{MailQueue, Store};

use super::{Check, Finding, health::mail_backlog};

const MAIL: Check = Check("mail");

const LONG_WAIT: Duration = Duration::from_secs(600);
const RECENTLY: Duration = Duration::from_secs(86_400);

/// By its name, or as a script that names ours.
fn leads_to_us(mail_prog: &str) -> bool {
    let mut start = String::new();
    let read = File::open(mail_prog).and_then(|file| file.take(4096).read_to_string(&mut start));
    mail_prog.ends_with("/sledger-mail") || (read.is_ok() && start.contains("sledger-mail"))
}

/// `store` is given on the host that has it, which is the one that sends.
pub fn check(store: Option<&Path>) -> Vec<Finding> {
    let correct = format!("correct {}", Settings::path().display());
    let rules = settings::notify().and_then(|notify| notify.rules(Timestamp::now(), &TimeZone::UTC));
    let mut findings =
        Vec::from_iter(rules.err().map(|error| MAIL.problem(format_args!("{error:#}"), &correct)));
    let is_mail_prog = settings::slurm_setting("MailProg").is_some_and(|it| leads_to_us(&it));
    match (settings::mail(), store) {
        (Err(error), _) => findings.push(MAIL.problem(format_args!("{error:#}"), &correct)),
        (Ok(None), _) if is_mail_prog => findings.push(MAIL.warning(
            "MailProg is sledger-mail, but mail is off, so jobs get Slurm's plain mail",
            format_args!("add a section [mail] with `from` to {}", Settings::path().display()),
        )),
        (Ok(Some(_)), Some(store)) => {
            let of_jobs =
                if is_mail_prog { "" } else { "; job mail is Slurm's, since MailProg is not sledger-mail" };
            findings.push(match sledger_mail::probe() {
                Ok(way) => MAIL.ok(format_args!("it goes through {way}{of_jobs}")),
                Err(error) => MAIL.problem(
                    format_args!("{error:#}"),
                    "correct [mail] or its templates, or install or start the mail server",
                ),
            });
            for finding in [waiting(store), refused(store)] {
                findings
                    .extend(finding.unwrap_or_else(|error| Some(MAIL.skipped(format_args!("{error:#}")))));
            }
        }
        _ => {}
    }
    findings
}

fn waiting(store: &Path) -> Result<Option<Finding>> {
    let (mails, age) = mail_backlog(store)?;
    let fault =
        MailQueue::open(store)?.and_then(|queue| queue.last_fault()).filter(|(_, age)| *age < RECENTLY);
    let shown = |age: Duration| duration(age.as_secs() as f64);
    let fault = fault.map(|(fault, age)| format!("{} ago, {fault}", shown(age)));
    Ok(match age > LONG_WAIT {
        true => Some(MAIL.problem(
            format_args!(
                "{} waited for up to {}{}",
                count(mails, "mail"),
                shown(age),
                fault.map_or(String::new(), |it| format!("; {it}"))
            ),
            "to send it, or to see why it stays, run: sledger notify",
        )),
        false => fault.map(|fault| MAIL.warning(fault, "none, if that has been put right")),
    })
}

/// A later fault takes a refusal's place as the last one, so these come from the history.
fn refused(store: &Path) -> Result<Option<Finding>> {
    if !Store::exists(store) {
        return Ok(None);
    }
    let since = Timestamp(Timestamp::now().0 - RECENTLY.as_secs().cast_signed());
    let mut notices = Store::open(store)?.notices((since, Timestamp(i64::MAX)))?;
    notices.retain(|notice| notice.status.starts_with("refused"));
    notices.dedup_by(|a, b| (a.time, &a.to) == (b.time, &b.to));
    Ok(notices.last().map(|last| {
        let mails = count(notices.len() as u64, "mail");
        MAIL.warning(
            format_args!(
                "{mails} had to be given up in the last day; the last, to {}, was {}",
                last.to, last.status
            ),
            "to list them, run: sledger notify --history -S 1d",
        )
    }))
}
