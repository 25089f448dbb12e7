//! `sledger-mail`, which slurmctld runs for each mail and kills with its process group. It only queues.

use std::{
    env,
    ffi::OsString,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    str::FromStr,
};

use anyhow::{Context, Result, bail};
use sledger_model::notice::MailRequest;
use sledger_record::Timestamp;
use sledger_site::{
    diagnostics::{WrongUsage, warn},
    settings::{self, Settings},
};
use sledger_store::{Duty, MailQueue};

use crate::{
    address::{AddressBook, Recipient},
    controller_conf,
    mailer::Mailer,
    message::{Heading, subject_line},
    transport::send_as_slurm_would,
};

const USAGE: &str = "this is for Slurm, which runs it as `sledger-mail -s SUBJECT RECIPIENT`. \
    Put MailProg=/usr/bin/sledger-mail into slurm.conf, and a section [mail] into sledger.toml";

/// The sender serves every job, so it gets nothing of this one's environment.
const HANDED_ON: [&str; 6] = ["PATH", "TZ", "SLURM_CONF", "SSL_CERT_FILE", "SSL_CERT_DIR", "TMPDIR"];

pub fn mail_prog(arguments: &[OsString]) -> Result<()> {
    let request = match arguments {
        [flag, subject, to] if flag == "-s" => request(subject, to),
        _ => bail!(WrongUsage(USAGE.into())),
    };
    if settings::variable("SLURM_CONF").is_none()
        && let Some(conf) = controller_conf::find()
    {
        // The settings, Slurm's commands and the sender all go by the variable.
        let mut anew = Command::new(env::current_exe()?);
        let error = anew.arg0("sledger-mail").args(arguments).env("SLURM_CONF", conf).exec();
        warn(format_args!("cannot start again with SLURM_CONF: {error}"));
    }
    if matches!(settings::mail(), Ok(None)) {
        return send_plain(&request);
    }
    let Err(fault) = enqueue(&request) else { return Ok(()) };
    // slurmctld logs what a MailProg said only if it fails.
    match send_plain(&request) {
        Ok(()) => Err(fault.context("Slurm's plain mail was sent in place of ours")),
        Err(error) => bail!("the mail is lost: {fault:#}; and {error:#}"),
    }
}

fn request(subject: &OsString, to: &OsString) -> MailRequest {
    fn variable<T: FromStr>(name: &str) -> Option<T> {
        settings::variable(name)?.to_string_lossy().parse().ok()
    }
    MailRequest {
        format: MailRequest::FORMAT,
        asked_ms: Timestamp::now_ms(),
        subject: subject_line(&subject.to_string_lossy()),
        to: to.to_string_lossy().chars().take(2048).collect(),
        event: variable("SLURM_JOB_MAIL_TYPE"),
        cluster: variable("SLURM_CLUSTER_NAME"),
        job: variable("SLURM_JOB_ID"),
        array: variable("SLURM_ARRAY_JOB_ID"),
        task: variable("SLURM_ARRAY_TASK_ID"),
        restarts: variable("SLURM_JOB_RESTART_COUNT"),
        uid: variable("SLURM_JOB_UID"),
        user: variable("SLURM_JOB_USER"),
    }
}

fn enqueue(request: &MailRequest) -> Result<()> {
    let of_site =
        || Settings::read().map_or_else(|_| settings::controller_store(), |(it, _)| it.site_store());
    let store = settings::variable("SLEDGER_STORE").map(Into::into).or_else(of_site);
    let store = std::path::absolute(store.context("neither slurm.conf nor sledger.toml names a store")?)?;
    let queue = MailQueue::provide(&store)?;
    let name = queue.add(request)?;
    let see_to_a_courier = || match queue.try_to_take_on(Duty::JobMailSender)?.is_some() {
        true => start_sender(&store),
        false => Ok(()),
    };
    // If it cannot be taken back, it is sent or will be.
    see_to_a_courier().or_else(|error| queue.remove(&name).map_or(Ok(()), |()| Err(error)))
}

fn start_sender(store: &Path) -> Result<()> {
    let mut sender = Command::new(env::current_exe()?);
    sender.arg0("sledger").args(["notify", "--job-mail", "--store"]).arg(store);
    sender.env_clear().envs(HANDED_ON.iter().filter_map(|name| Some((name, env::var_os(name)?))));
    sender.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    sender.spawn().map(drop).context("cannot start `sledger notify --job-mail`")
}

fn send_plain(request: &MailRequest) -> Result<()> {
    let by_mailer = |mailer: Mailer| {
        let (names, _) = mailer.addresses.recipients(request)?;
        let to = names.iter().map(|name| mailer.addresses.find(name)).collect::<Result<Vec<_>>>()?;
        let id = format!("{}-{}", request.asked_ms, std::process::id());
        let heading = Heading { to: &to, subject: &request.subject, time: request.asked(), id: &id };
        let message = mailer.letterhead.message(&heading, None)?;
        anyhow::Ok(Vec::from_iter(to.into_iter().filter(|to| mailer.send(to, &message).is_err())))
    };
    let failed = Mailer::open().and_then(by_mailer);
    let left = match &failed {
        Ok(failed) if failed.is_empty() => return Ok(()),
        Ok(failed) => failed.iter().map(Recipient::as_str).collect(),
        Err(_) => AddressBook::new(None).recipients(request)?.0,
    };
    Ok(send_as_slurm_would(&request.subject, &left)?)
}
