//! What there is to say of the job that Slurm wants a mail about.

use std::collections::BTreeMap;

use anyhow::Result;
use sledger_model::{
    books::tariff::Tariff,
    inquiry::Inquiry,
    notice::MailRequest,
    query::{Filter, JobSelector, Query},
    recurring,
    run::{Mark, Run, RunDetail},
    totals::Totals,
};
use sledger_record::{Request, Seconds, State, Text};

use crate::{
    books::priced,
    jobs::{arrays, arrays::Array},
};

/// A run that was over this long before Slurm asked is an earlier job with the same id.
const LONGEST_DELAY: Seconds = Seconds(3600);

pub const MOST_FAILURES: usize = 10;

pub enum News {
    Nothing,
    /// One run, or one for each component of a heterogeneous job.
    Job(Vec<RunDetail>),
    Array(Box<ArrayNews>),
}

#[derive(Default)]
pub struct ArrayNews {
    pub array: Array,
    pub totals: Totals,
    /// The last runs of the first tasks that failed.
    pub failures: Vec<Run>,
    /// Any that ran and is over.
    pub example: Option<Run>,
    pub lack: Lack,
}

/// The runs of which a mail about their end cannot yet tell all.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Lack {
    pub ends: u64,
    pub measurements: u64,
}

impl Lack {
    fn count(&mut self, run: &Run) {
        let is_measured = run.never_started()
            || seems_stepless(run)
            || (run.marks.has(Mark::FromNodes) && !run.is_partial());
        self.ends += u64::from(run.goes_on());
        self.measurements += u64::from(!run.goes_on() && !is_measured);
    }
}

/// Whether the run is over, no step of it is known, and none need have run. A batch script is a step of a job's
/// first component only, and `salloc` starts none.
pub fn seems_stepless(run: &Run) -> bool {
    let is_batch = run.request.stdout_path.is_some();
    let needs_none = if is_batch { run.id.is_later_component() } else { is_of_salloc(&run.request) };
    let shows_work = run.marks.has(Mark::FromNodes) || run.usage.cpu.is_some_and(|cpu| cpu.0 > 0);
    needs_none && run.marks.has(Mark::FromController) && !run.goes_on() && !run.never_started() && !shows_work
}

/// And not of srun. Slurm 22.05 keeps no command for it; 24.11 does.
fn is_of_salloc(Request { work_dir, script_path, submit_line, .. }: &Request) -> bool {
    let program = submit_line.as_deref().and_then(|line| line.split(' ').next()?.rsplit('/').next());
    program == Some("salloc") || (work_dir.is_some() && script_path.is_none())
}

impl News {
    /// Of the runs that `ledger` shows, which should be the owner's.
    pub fn gather(inquiry: Inquiry, request: &MailRequest) -> Result<Self> {
        let Some(lead) = request.array.or(request.job) else { return Ok(Self::Nothing) };
        let member = request.task.filter(|_| !request.is_of_whole_array());
        let filter = Filter {
            jobs: [JobSelector { lead, member }].into(),
            clusters: request.cluster.as_deref().map(Text::from).into_iter().collect(),
            ..Filter::default()
        };
        // A bad rate is no reason to keep the rest from the owner.
        let tariff = inquiry.tariff().unwrap_or_default();
        let is_recent =
            |run: &Run| run.active_until().is_some_and(|until| until + LONGEST_DELAY >= request.asked());
        if request.is_of_whole_array() {
            return of_array(inquiry, &filter, &tariff, &is_recent);
        }
        let mut runs = BTreeMap::new();
        inquiry.scan_details(&filter.into(), &mut |detail| {
            let run = &detail.run;
            let is_meant = run.is_from_slurm()
                && is_recent(run)
                && (member.is_none() || run.id.member() == member)
                && request.restarts.is_none_or(|restarts| run.attempt == restarts);
            // The queue may show the next attempt before its number has gone up.
            let hides_the_end = request.is_of_an_end()
                && run.goes_on()
                && runs.get(&run.id.member()).is_some_and(|known: &RunDetail| has_ended(&known.run));
            if is_meant && !hides_the_end {
                runs.insert(run.id.member(), RunDetail { run: priced(run, &tariff)?, ..detail });
            }
            Ok(())
        })?;
        Ok(if runs.is_empty() { Self::Nothing } else { Self::Job(runs.into_values().collect()) })
    }

    pub fn lack(&self) -> Lack {
        match self {
            Self::Nothing => Lack { ends: 1, measurements: 0 },
            Self::Array(news) => news.lack,
            Self::Job(details) => {
                let mut lack = Lack::default();
                details.iter().for_each(|detail| lack.count(&detail.run));
                lack
            }
        }
    }

    /// Whether waiting would add nothing.
    pub fn is_whole_for(&self, request: &MailRequest) -> bool {
        let awaits_start = request.event.as_deref() == Some("Began");
        match self {
            Self::Nothing => false,
            _ if request.is_of_an_end() => self.lack() == Lack::default(),
            Self::Job(details) => !awaits_start || details[0].run.outcome.start.is_some(),
            Self::Array(news) => !awaits_start || news.array.first_start.is_some(),
        }
    }

    /// The run that advice is to be about. A script's lines say nothing of a heterogeneous job's components.
    pub fn example(&self) -> Option<&Run> {
        match self {
            Self::Job(details) if details.len() == 1 => Some(&details[0].run),
            Self::Array(news) => news.example.as_ref(),
            _ => None,
        }
    }
}

fn has_ended(run: &Run) -> bool {
    !run.goes_on() && run.state() != Some(State::Resizing)
}

fn of_array(
    inquiry: Inquiry,
    filter: &Filter,
    tariff: &Tariff,
    is_recent: &dyn Fn(&Run) -> bool,
) -> Result<News> {
    let (mut news, mut has_recent) = (ArrayNews::default(), false);
    let scan = |query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>| {
        inquiry.scan(query, &mut |run| if run.is_from_slurm() { visit(run) } else { Ok(()) })
    };
    arrays::list(&scan, filter, None, None, &mut |array| {
        news.array = array.clone();
        Ok(())
    })?;
    scan(&filter.clone().into(), &mut |run| {
        if run.first_seen() >= news.array.first_seen {
            has_recent |= is_recent(run);
            news.lack.count(run);
            news.totals.add(&priced(run, tariff)?);
            if news.example.is_none() && recurring::name_if_over(run).is_some() {
                news.example = Some(run.clone());
            }
        }
        Ok(())
    })?;
    news.failures = news.array.last_runs_of_failed_tasks(inquiry, &news.array.filter(), MOST_FAILURES)?;
    Ok(if has_recent { News::Array(news.into()) } else { News::Nothing })
}
