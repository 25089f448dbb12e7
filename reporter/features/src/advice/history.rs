//! Sorts runs into recurring jobs, and keeps the recent evidence of each.

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_model::{
    condition::{Comparison, Condition, Step},
    fields::inner,
    inquiry::Inquiry,
    job_limits::SiteLimits,
    key::Key,
    query::{Filter, Query},
    recurring::{self, BATCH, RECENT_BATCHES},
    run::Run,
};
use sledger_record::{State, Text, Timestamp};

use super::{Advice, Recommendation, asked::Asked, evidence::Evidence};

/// A user, and a job's name without its numbers or a rule's.
pub type Owner = (Option<Text>, Text);

/// Of a run that is over.
pub fn owner(run: &Run) -> Option<Owner> {
    Some((Key::User.of_association(&run.association), recurring::name_if_over(run)?.as_ref().into()))
}

/// The runs of a recurring job that are over.
pub fn named(name: Text) -> Condition {
    let steps =
        vec![Step::Field(inner::RECURRING_NAME.into()), Step::Text(name), Step::Compare(Comparison::Equal)];
    Condition { text: String::new(), steps }
}

/// No advice on a job that ran at this time, or later, rests on a run from before what this gives.
pub fn horizon(time: Timestamp) -> Timestamp {
    const DAYS: i64 = 180;
    Timestamp(time.0.saturating_sub(DAYS * 86_400))
}

#[derive(Default)]
pub struct History {
    /// The recent ones, oldest first.
    batches: Vec<(Timestamp, Evidence)>,
    /// Of the run that was submitted last.
    latest: (Timestamp, Asked),
}

impl History {
    pub fn add(&mut self, submit: Timestamp, evidence: &Evidence, asked: Asked) {
        let is_latest = self.batches.is_empty() || submit >= self.latest.0;
        let (earlier, later) =
            if is_latest { (self.latest.1.time, asked.time) } else { (asked.time, self.latest.1.time) };
        let is_raised = earlier.zip(later).is_some_and(|(earlier, later)| later > earlier);
        let evidence = &Evidence { raises_of_limit: is_raised.into(), ..*evidence };
        if is_latest {
            self.latest = (submit, asked);
        }
        let later = self.batches.partition_point(|(began, _)| *began <= submit);
        match self.batches[..later].last_mut().filter(|(began, _)| submit < *began + BATCH) {
            Some((_, batch)) => batch.add(evidence),
            None => {
                self.batches.reserve_exact(1);
                self.batches.insert(later, (submit, *evidence));
            }
        }
        let too_old = self.batches.partition_point(|(began, _)| *began < horizon(self.latest.0));
        self.batches.drain(..self.batches.len().saturating_sub(RECENT_BATCHES).max(too_old));
    }

    pub fn latest(&self) -> &Asked {
        &self.latest.1
    }

    pub fn advice(&self, running: Option<&Evidence>, limits: &SiteLimits, min_runs: u32) -> Advice {
        let mut all = running.copied().unwrap_or_default();
        for (place, (_, batch)) in self.batches.iter().enumerate() {
            // The first may have been raised from a run that no longer counts.
            let is_inherited = place == 0 && !batch.time.has_mixed_requests();
            all.add(&Evidence {
                raises_of_limit: if is_inherited { 0 } else { batch.raises_of_limit },
                ..*batch
            });
        }
        Advice::new(all, self.latest().clone(), limits, min_runs)
    }
}

#[derive(Default)]
pub struct Advisor {
    histories: FxHashMap<Owner, History>,
    running: FxHashMap<Owner, Evidence>,
    pub limits: SiteLimits,
    /// Runs that are over but have no name, and so cannot recur.
    pub unnamed: u64,
}

impl Advisor {
    pub fn of_history(inquiry: Inquiry, filter: &Filter) -> Result<Self> {
        Self::gather(inquiry, filter.clone().into())?.with_limits(inquiry)
    }

    /// It may lack the jobs for which there is no advice from so many runs.
    pub fn of_advisable(inquiry: Inquiry, filter: &Filter, min_runs: u32) -> Result<Self> {
        Self::gather(inquiry, Query { least_runs: min_runs, ..filter.clone().into() })?.with_limits(inquiry)
    }

    /// Of the recurring jobs with this name.
    pub fn of_name(inquiry: Inquiry, filter: &Filter, name: Text) -> Result<Self> {
        let mut steps = named(name).steps;
        // Runs that go on have no such name yet.
        steps.extend([Step::Field("state".into()), Step::Text(State::Running.name().into())]);
        steps.extend([Step::Compare(Comparison::Equal), Step::Or]);
        Self::gather(inquiry, filter.clone().and(Condition { text: String::new(), steps }).into())
    }

    fn gather(inquiry: Inquiry, query: Query) -> Result<Self> {
        let mut advisor = Self::default();
        inquiry.scan(&Query { for_advice: true, ..query }, &mut |run| {
            advisor.add(run);
            Ok(())
        })?;
        Ok(advisor)
    }

    pub fn with_limits(self, inquiry: Inquiry) -> Result<Self> {
        match self.histories.is_empty() {
            true => Ok(self),
            false => Ok(Self { limits: SiteLimits::ask(inquiry)?, ..self }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.histories.is_empty() && self.unnamed == 0
    }

    pub fn add(&mut self, run: &Run) {
        match owner(run) {
            Some(owner) => {
                let submit = run.first_seen().unwrap_or_default();
                self.histories.entry(owner).or_default().add(submit, &Evidence::of(run), Asked::of(run));
            }
            None if run.state() == Some(State::Running) => self.add_running(run),
            None => self.unnamed += u64::from(run.is_from_slurm() && run.name().is_none()),
        }
    }

    fn add_running(&mut self, run: &Run) {
        let Some((name, elapsed)) = recurring::name(run).zip(run.elapsed()) else { return };
        let so_far = Evidence::of_running(elapsed.0 as f64, run.usage.peak_node_memory);
        let owner = (Key::User.of_association(&run.association), name.as_ref().into());
        self.running.entry(owner).or_default().add(&so_far);
    }

    /// By user and name.
    pub fn into_rows(self, min_runs: u32) -> impl Iterator<Item = Recommendation> {
        let mut histories = Vec::from_iter(self.histories);
        histories.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        histories.into_iter().map(move |(owner, history)| {
            let advice = history.advice(self.running.get(&owner), &self.limits, min_runs);
            Recommendation { user: owner.0, name: owner.1, advice }
        })
    }
}
