//! Sorts runs into recurring jobs, and keeps the recent evidence of each.

use std::iter;

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_model::{
    answer::{Caveat, Caveats},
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

/// What the runs of a recurring job have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub user: Option<Text>,
    /// Without its numbers, or a rule's.
    pub name: Text,
    pub cluster: Option<Text>,
}

impl Owner {
    fn of(run: &Run, name: &str) -> Self {
        let (user, cluster) = (Key::User.of_association(&run.association), run.association.cluster.clone());
        Self { user, name: name.into(), cluster }
    }

    fn is_namesake_of(&self, other: &Self) -> bool {
        (&self.user, &self.name) == (&other.user, &other.name)
    }
}

/// Of a run that is over.
pub fn owner(run: &Run) -> Option<Owner> {
    Some(Owner::of(run, &recurring::name_if_over(run)?))
}

/// The runs of a recurring job that are over.
pub fn named(name: Text) -> Condition {
    let steps =
        vec![Step::Field(inner::RECURRING_NAME.into()), Step::Text(name), Step::Compare(Comparison::Equal)];
    Condition { text: String::new(), steps }
}

/// No advice on a job that ran at this time, or later, rests on a run from before what this gives.
pub(super) fn horizon(time: Timestamp) -> Timestamp {
    const DAYS: i64 = 180;
    Timestamp(time.0.saturating_sub(DAYS * 86_400))
}

#[derive(Default)]
pub struct History {
    /// The recent ones, oldest first.
    batches: Vec<(Timestamp, Evidence)>,
    /// Of the run that was submitted last.
    latest: (Timestamp, Asked),
    last_seen: Option<Timestamp>,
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
        Advice::new(self.evidence(running), self.latest().clone(), limits, min_runs)
    }

    fn evidence(&self, running: Option<&Evidence>) -> Evidence {
        let mut all = running.copied().unwrap_or_default();
        for (place, (_, batch)) in self.batches.iter().enumerate() {
            // The first may have been raised from a run that no longer counts.
            let is_inherited = place == 0 && !batch.time.has_mixed_requests();
            all.add(&Evidence {
                raises_of_limit: if is_inherited { 0 } else { batch.raises_of_limit },
                ..*batch
            });
        }
        all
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
        Self::of_advisable(inquiry, filter, 0)
    }

    /// It may lack the jobs for which there is no advice from so many runs.
    pub fn of_advisable(inquiry: Inquiry, filter: &Filter, min_runs: u32) -> Result<Self> {
        remark_on_hidden_runs(inquiry.caveats, filter);
        Self::gather(inquiry, Query { least_runs: min_runs, ..filter.clone().into() })?.with_limits(inquiry)
    }

    /// Of the recurring jobs with this name.
    pub fn of_name(inquiry: Inquiry, filter: &Filter, name: Text) -> Result<Self> {
        remark_on_hidden_runs(inquiry.caveats, filter);
        let mut steps = named(name).steps;
        // Runs that go on have no such name yet.
        steps.extend([Step::Field("state".into()), Step::Text(State::Running.name().into())]);
        steps.extend([Step::Compare(Comparison::Equal), Step::Or]);
        Self::gather(inquiry, filter.clone().and(Condition { text: String::new(), steps }).into())
    }

    /// The period chooses the jobs. Their earlier runs still count, since one of those may have needed the most.
    fn gather(inquiry: Inquiry, mut query: Query) -> Result<Self> {
        let (mut advisor, since) = (Self::default(), query.filter.since);
        query.filter.since = since.map(horizon);
        inquiry.scan(&Query { for_advice: true, ..query }, &mut |run| {
            if run.active_until() >= since || run.name().is_some() {
                advisor.add(run);
            }
            Ok(())
        })?;
        advisor.histories.retain(|_, history| history.last_seen >= since);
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
                let history = self.histories.entry(owner).or_default();
                history.add(submit, &Evidence::of(run), Asked::of(run));
                history.last_seen = history.last_seen.max(run.last_seen());
            }
            None if run.state() == Some(State::Running) => self.add_running(run),
            None => self.unnamed += u64::from(run.is_from_slurm() && run.name().is_none()),
        }
    }

    fn add_running(&mut self, run: &Run) {
        let Some((name, elapsed)) = recurring::name(run).zip(run.elapsed()) else { return };
        let so_far = Evidence::of_running(elapsed.0 as f64, run.usage.peak_node_memory);
        self.running.entry(Owner::of(run, &name)).or_default().add(&so_far);
    }

    /// By user, name and cluster.
    pub fn into_rows(self, min_runs: u32) -> impl Iterator<Item = Recommendation> {
        let histories = sorted(self.histories);
        let namesakes = histories.chunk_by(|a, b| a.0.is_namesake_of(&b.0));
        let are_several = Vec::from_iter(namesakes.flat_map(|all| iter::repeat_n(all.len() > 1, all.len())));
        histories.into_iter().zip(are_several).map(move |((owner, history), has_namesakes)| {
            let advice = history.advice(self.running.get(&owner), &self.limits, min_runs);
            Recommendation { user: owner.user, name: owner.name, has_namesakes, advice }
        })
    }

    /// For a job that is yet to be submitted, with `clusters` as sbatch's `--clusters`. There is one row for each user and
    /// name, which fits the runs on every cluster that the job may go to.
    pub fn into_rows_for(
        self,
        clusters: Option<&str>,
        min_runs: u32,
    ) -> impl Iterator<Item = Recommendation> {
        let may_go_to = |cluster: &Text| {
            clusters
                .is_none_or(|list| list.split(',').any(|it| it == "all" || it.eq_ignore_ascii_case(cluster)))
        };
        let mut histories = sorted(self.histories);
        histories.retain(|(owner, _)| owner.cluster.as_ref().is_none_or(may_go_to));
        let row = |all: &[(Owner, History)]| {
            let mut evidence = Evidence::default();
            all.iter().for_each(|(owner, history)| evidence.add(&history.evidence(self.running.get(owner))));
            let (Owner { user, name, .. }, latest) =
                all.iter().max_by_key(|(_, history)| history.latest.0)?;
            let advice = Advice::new(evidence, latest.latest().clone(), &self.limits, min_runs);
            Some(Recommendation {
                user: user.clone(),
                name: name.clone(),
                has_namesakes: all.len() > 1,
                advice,
            })
        };
        Vec::from_iter(histories.chunk_by(|a, b| a.0.is_namesake_of(&b.0)).filter_map(row)).into_iter()
    }
}

fn sorted(histories: FxHashMap<Owner, History>) -> Vec<(Owner, History)> {
    let mut histories = Vec::from_iter(histories);
    histories.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    histories
}

/// Some filters tell a job's runs apart, by how they went or by where they were sent.
pub fn remark_on_hidden_runs(caveats: &Caveats, filter: &Filter) {
    let Filter { states, nodes, at, jobs, conditions, accounts, under, partitions, qos, .. } = filter;
    let mut fields = conditions.iter().flat_map(Condition::fields);
    let goes_by_names = fields.all(|field| ["name", "rule", "program", "user"].contains(&field.as_str()));
    let is_anywhere = [nodes, accounts, partitions, qos].iter().all(|it| it.is_empty()) && under.is_empty();
    if !(states.is_empty() && at.is_none() && jobs.is_empty() && goes_by_names && is_anywhere) {
        caveats.add(Caveat::Remark(
            "advice rests only on the runs that this filter lets through. If it hides one that needed more, or ran out \
             of time or memory, the advice is too low"
                .into(),
        ));
    }
}
