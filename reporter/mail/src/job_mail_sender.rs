//! Sends the job mail that waits. `sledger-mail` starts one of these when there is none.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use jiff::tz::TimeZone;
use sledger_features::{
    advice::{Owner, Recommendation, owner},
    job::news::News,
};
use sledger_model::{
    answer::{Answer, Caveat, Caveats},
    inquiry::Inquiry,
    notice::{MailRequest, Notice},
    query::{Ledger, Person, Viewer},
};
use sledger_record::Timestamp;
use sledger_site::diagnostics::warn;
use sledger_store::{Duty, MailQueue, Store, View};

use crate::{
    address::AddressBook,
    compose::{Body, Templates},
    mailer::Mailer,
    message::Heading,
    transport::send_as_slurm_would,
    undelivered::Undelivered,
};

const DEFAULT_WAIT_S: u32 = 30;

/// Nothing tells that a step's record is still to come, but it follows the batch script's within this time.
const SETTLING_MS: i64 = 2000;

const PAUSE: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// How far it gives way to slurmctld.
const NICENESS: i32 = 10;

/// In `retries`, it stands for every mail.
const ALL: &str = "";

pub struct JobMailSender<'a> {
    store: PathBuf,
    queue: MailQueue,
    /// Brings the store up to date with Slurm's queue, if that is due.
    look: &'a dyn Fn(&Store),
    /// When each mail that failed is next tried, and the pause before that.
    retries: BTreeMap<String, (Instant, Duration)>,
}

/// Of one mail, for each recipient as the job names them.
type Outcomes = Vec<(String, Result<(), Undelivered>)>;

/// What the mails of one round share.
struct Round {
    mailer: Result<Mailer>,
    sources: Result<(View, Templates)>,
    advice: BTreeMap<(u32, Owner), Option<Recommendation>>,
}

impl<'a> JobMailSender<'a> {
    pub fn new(store: &Path, look: &'a dyn Fn(&Store)) -> Result<Self> {
        Ok(Self { store: store.into(), queue: MailQueue::provide(store)?, look, retries: BTreeMap::new() })
    }

    /// Returns when no mail waits, or at once if another sender is at work.
    pub fn stay(&mut self) -> Result<()> {
        // Without it, this is only less polite.
        let _ = rustix::process::nice(NICENESS);
        // A mail that is queued just before the duty is given up starts no sender, so look once more after that.
        while !self.waiting()?.is_empty() {
            let Some(_duty) = self.queue.try_to_take_on(Duty::JobMailSender)? else { break };
            while self
                .send_what_is_ready()
                .inspect_err(|error| self.queue.note_fault(&format!("{error:#}")))?
                > 0
            {
                thread::sleep(PAUSE);
            }
        }
        Ok(())
    }

    /// Says how many still wait.
    pub fn send_what_is_ready(&mut self) -> Result<usize> {
        let _duty = self.queue.take_on(Duty::SendingJobMail)?;
        if !self.is_due(ALL) {
            return Ok(self.queue.names()?.len());
        }
        let mut waiting = self.waiting()?;
        let (mut left, now) = (waiting.len(), Timestamp::now_ms());
        waiting.retain(|(name, request)| {
            self.is_due(name) && now.abs_diff(request.asked_ms) >= SETTLING_MS as u64
        });
        if waiting.is_empty() {
            return Ok(left);
        }
        let needs_queue =
            waiting.iter().any(|(_, request)| !request.is_of_an_end() || request.is_of_whole_array());
        let mut round = self.begin_round(needs_queue);
        // One try a round for each of these, since it may take a minute, and an array may have a thousand mails.
        let mut deferred = BTreeSet::new();
        for (name, request) in &waiting {
            if deferred.contains(&request.to) {
                continue;
            }
            let Some(outcomes) = self.attempt(&mut round, name, request, now) else { continue };
            match self.settle(&round, name, request, outcomes)? {
                None => {
                    self.retries.retain(|waiting, _| waiting != name && waiting != ALL);
                    left -= 1;
                }
                Some(Undelivered::Down(cause)) => {
                    self.put_off(ALL, &cause);
                    break;
                }
                Some(cause) => {
                    self.put_off(name, &cause.to_string());
                    deferred.insert(&request.to);
                }
            }
        }
        Ok(left)
    }

    /// Whether a mail was tried, and has to be tried again.
    pub fn has_put_off(&self) -> bool {
        !self.retries.is_empty()
    }

    /// Leaves the request in the queue for those recipients only who are still to get it, and says why they are.
    fn settle(
        &self,
        round: &Round,
        name: &str,
        request: &MailRequest,
        outcomes: Outcomes,
    ) -> Result<Option<Undelivered>> {
        let (recipients, mut waiting, mut fault) = (outcomes.len(), Vec::new(), None);
        for (to, outcome) in outcomes {
            match outcome.map_err(|error| error.unless_too_old(request.asked())) {
                Ok(()) => {}
                Err(Undelivered::Refused(cause)) => self.record_refusal(round, request, &to, &cause),
                Err(later) => {
                    waiting.push(to);
                    fault = Some(later);
                }
            }
        }
        if waiting.is_empty() {
            self.queue.remove(name)?;
        } else if waiting.len() < recipients {
            self.queue.replace(name, &MailRequest { to: waiting.join(","), ..request.clone() })?;
        }
        Ok(fault)
    }

    /// A file that cannot be read stays for an admin, or for a newer version.
    fn waiting(&self) -> Result<Vec<(String, MailRequest)>> {
        let read = |name: String| match self.queue.read(&name) {
            Ok(request) => Some((name, request)),
            Err(error) => {
                self.queue.path().join(&name).exists().then(|| self.complain(&format!("{error:#}")));
                None
            }
        };
        Ok(self.queue.names()?.into_iter().filter_map(read).collect())
    }

    /// The settings are read and the store is opened anew, since a sender may stay for days.
    fn begin_round(&self, needs_queue: bool) -> Round {
        let mailer = Mailer::open();
        let sources = || {
            let templates =
                Templates::load(mailer.as_ref().ok().and_then(|it| it.settings.templates.as_deref()))?;
            let store = Store::open(&self.store)?;
            // A mail says so itself if its records are missing.
            match store.fold_inbox(PAUSE) {
                Ok(folded) => folded.warnings().into_iter().for_each(warn),
                Err(error) => warn(format_args!("{error:#}")),
            }
            needs_queue.then(|| (self.look)(&store));
            Ok((store.view(Viewer::Admin), templates))
        };
        Round { sources: without_panic(sources), mailer, advice: BTreeMap::new() }
    }

    /// `None` while it waits for records. `now_ms` is when those were last taken in.
    fn attempt(&self, round: &mut Round, name: &str, request: &MailRequest, now_ms: i64) -> Option<Outcomes> {
        let for_all = |outcome| Some(vec![(request.to.clone(), outcome)]);
        let refusal = |error: anyhow::Error| Undelivered::Refused(format!("{error:#}"));
        let mailer = match &round.mailer {
            Ok(mailer) => mailer,
            Err(fault) => {
                self.complain(&format!("Slurm's plain mail goes out in place of ours: {fault:#}"));
                let to = AddressBook::new(None).recipients(request).map_err(refusal);
                return for_all(to.and_then(|(to, _)| send_as_slurm_would(&request.subject, &to)));
            }
        };
        let (names, remark) = match mailer.addresses.recipients(request) {
            Ok(recipients) => recipients,
            Err(error) => return for_all(Err(refusal(error))),
        };
        let wait_ms = u64::from(mailer.settings.wait.unwrap_or(DEFAULT_WAIT_S)) * 1000;
        let may_wait = now_ms.abs_diff(request.asked_ms) < wait_ms;
        let sources = round.sources.as_mut().map_err(|fault| anyhow!("{fault:#}"));
        let body = match without_panic(|| compose(sources?, &mut round.advice, request, remark, may_wait)) {
            Ok(body) => Some(body?),
            Err(fault) => {
                self.complain(&format!("Slurm's plain mail goes out in place of ours: {fault:#}"));
                None
            }
        };
        let write = || {
            let to = names.iter().map(|name| mailer.addresses.find(name)).collect::<Result<Vec<_>>>()?;
            let id = name.trim_end_matches(".json");
            let heading = Heading { to: &to, subject: &request.subject, time: request.asked(), id };
            mailer.letterhead.message(&heading, body).map(|message| (to, message))
        };
        match write() {
            Ok((to, message)) => Some(
                names.iter().zip(&to).map(|(name, to)| ((*name).into(), mailer.send(to, &message))).collect(),
            ),
            Err(error) => for_all(Err(refusal(error))),
        }
    }

    fn is_due(&self, name: &str) -> bool {
        self.retries.get(name).is_none_or(|(due, _)| *due <= Instant::now())
    }

    fn put_off(&mut self, name: &str, cause: &str) {
        self.complain(&format!("job mail waits: {cause}"));
        let pause = self.retries.get(name).map_or(FIRST_RETRY, |(_, last)| LONGEST_RETRY.min(*last * 2));
        self.retries.insert(name.into(), (Instant::now() + pause, pause));
    }

    fn record_refusal(&self, round: &Round, request: &MailRequest, to: &str, cause: &str) {
        self.complain(&format!("a job's mail was not sent: {cause}"));
        let notice = Notice {
            time: Timestamp::now(),
            user: request.user.as_deref().unwrap_or_default().into(),
            to: to.into(),
            rule: Notice::JOB_MAIL.into(),
            job_ids: Vec::from_iter(request.job.map(|job| job.to_string())),
            finding: request.subject.clone(),
            status: format!("refused: {cause}"),
            ..Notice::default()
        };
        if let Ok((view, _)) = &round.sources
            && let Err(error) = view.store().add_notices(&[notice], None)
        {
            warn(format_args!("{error:#}"));
        }
    }

    fn complain(&self, fault: &str) {
        self.queue.note_fault(fault);
        warn(fault);
    }
}

/// `None` if records are missing, and it `may_wait`.
fn compose(
    (view, templates): &mut (View, Templates),
    advice: &mut BTreeMap<(u32, Owner), Option<Recommendation>>,
    request: &MailRequest,
    remark: Option<String>,
    may_wait: bool,
) -> Result<Option<Body>> {
    let uid = request.job.and(request.uid).context("Slurm named no job or no owner")?;
    view.change_viewer(Viewer::owner(Person { uid, name: request.user.as_deref().map(Into::into) }));
    let caveats = Caveats::default();
    let inquiry = Inquiry::new(view, &caveats);
    let news = News::gather(inquiry, request)?;
    if may_wait && !news.is_whole_for(request) {
        return Ok(None);
    }
    let example = news
        .example()
        .filter(|run| request.is_of_an_end() && !sledger_features::job::news::seems_stepless(run));
    let advice = match example.and_then(|run| Some((run, advice.entry((uid, owner(run)?))))) {
        None => None,
        Some((_, Entry::Occupied(known))) => known.into_mut().as_ref(),
        Some((run, Entry::Vacant(place))) => {
            place.insert(sledger_features::advice::for_job(inquiry, run)?).as_ref()
        }
    };
    let zone = view.tariff().ok().and_then(|tariff| tariff.zone()).unwrap_or_else(TimeZone::system);
    let mut mail = crate::compose::job::mail(request, &news, advice, &zone);
    mail.lead.extend(remark);
    // A job that has just had news was not pruned, even if its records have not arrived.
    let caveats = caveats.so_far().into_iter().filter(|caveat| !matches!(caveat, Caveat::Pruned(_)));
    templates.fill(Answer::new(mail, caveats.collect()), &zone).map(Some)
}

fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(anyhow!("sledger panicked, which is a bug")))
}
