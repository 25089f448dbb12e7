//! Who is to be warned of which jobs. What is unknown, partial or stale accuses nobody.

mod budgets;
pub mod follow_up;
mod proof;

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    condition::{Comparison, Condition, Step},
    fields,
    fields::measured,
    gpu_share::CARD,
    inquiry::Inquiry,
    notice::Notice,
    query::{Filter, Person, Viewer},
    rule::{Concern, JobTest, Proof, Rule, Waste},
    run::Run,
    table::{
        Field, Value,
        human::{count, number},
    },
};
use sledger_record::{Bytes, Seconds, State, Text, Timestamp};
use sledger_site::settings::NotifySettings;

pub use self::budgets::{budget_in_words, of_budget};
use self::proof::Prover;

pub const MOST_EXAMPLES: usize = 5;

/// Of ended jobs in one notice.
const MOST_IDS: usize = 1000;

/// A job that the queue showed longer ago may have ended.
const OLDEST_LOOK: Seconds = Seconds(300);

/// Those that rest on measurements, besides the measured fields themselves.
const DERIVED_FROM_USE: [&str; 9] = [
    "bottleneck",
    "cpu_efficiency",
    "mem_efficiency",
    "cpus_now",
    "mem_now_bytes",
    "gpu_utilization_now",
    "unused_cpu_hours",
    "unused_gpu_hours",
    "unused_mem_gib_hours",
];

pub struct Finding<'a> {
    pub person: Person,
    pub rule: &'a Rule,
    pub topic: Option<String>,
    pub job_ids: Vec<String>,
    pub jobs: u64,
    pub clusters: BTreeSet<Option<Text>>,
    pub summary: String,
    /// The most wasteful first.
    pub examples: Vec<Example>,
}

pub struct Example {
    pub run: Run,
    pub evidence: String,
    waste: f64,
}

pub struct RuleCheck<'a> {
    /// Everyone's runs.
    pub inquiry: Inquiry<'a>,
    pub filter: &'a Filter,
    pub now: Timestamp,
    pub zone: &'a TimeZone,
    pub settings: &'a NotifySettings,
    /// Who has this name now, given the uid that a run of theirs had.
    pub person: &'a dyn Fn(&Text, Option<u32>) -> Person,
    /// A person as the viewer of their own runs.
    pub owner: &'a dyn Fn(&Person) -> Viewer,
    /// What a user was told under a rule, the newest first.
    pub told: &'a dyn Fn(&str, &str) -> Result<Vec<Notice>>,
}

/// One person's runs under one rule.
struct Case {
    person: Person,
    viewer: Viewer,
    told: Vec<Notice>,
    is_left_alone: bool,
    waste: Waste,
    job_ids: Vec<String>,
    clusters: BTreeSet<Option<Text>>,
    examples: Vec<Example>,
}

impl RuleCheck<'_> {
    /// With how many matching runs have no user's name to write to.
    pub fn findings<'r>(&self, rule: &'r Rule, test: &JobTest) -> Result<(Vec<Finding<'r>>, u64)> {
        let since = self.filter.since.unwrap_or(Timestamp(self.now.0.saturating_sub_unsigned(test.window.0)));
        let mut filter = Filter { since: Some(since), ..self.filter.clone() }.and(test.condition.clone());
        if test.grace.0 > 0 {
            filter = filter.and(Condition::compare("elapsed_s", Comparison::AtLeast, test.grace.0 as f64));
        }
        if let Some(until) = filter.until {
            filter = filter.and(Condition::compare("end", Comparison::Less, until.0 as f64));
        }
        let (doubts, concern) = (Doubts::of(test, self), test.concern());
        let (mut cases, mut nameless) = (BTreeMap::<Text, Case>::new(), 0);
        let may_accuse =
            |run: &Run| !doubts.hang_over(run) && !self.settings.exempts_jobs_of(&run.association);
        Prover { inquiry: self.inquiry, test, zone: self.zone }.each(
            &filter,
            &may_accuse,
            &mut |run, evidence| {
                let Some(name) = &run.association.user else {
                    nameless += 1;
                    return Ok(());
                };
                let case = match cases.entry(name.clone()) {
                    Entry::Occupied(case) => case.into_mut(),
                    Entry::Vacant(place) => place.insert(self.open_case(name, run, rule, test)?),
                };
                case.add(run, test, evidence);
                Ok(())
            },
        )?;
        let finding = |case: Case| Finding {
            person: case.person,
            rule,
            topic: None,
            job_ids: case.job_ids,
            jobs: case.waste.jobs,
            clusters: case.clusters,
            summary: summary(&case.waste, concern),
            examples: case.examples,
        };
        let reached =
            cases.into_values().filter(|case| case.waste.jobs > 0 && case.waste.reaches(&test.least));
        Ok((reached.map(finding).collect(), nameless))
    }

    fn open_case(&self, name: &Text, run: &Run, rule: &Rule, test: &JobTest) -> Result<Case> {
        let (person, mut told) = ((self.person)(name, run.association.uid), (self.told)(name, &rule.name)?);
        told.retain(|notice| notice.time < self.filter.window().1);
        let is_quiet = told.first().is_some_and(|last| self.now < last.time + test.quiet);
        Ok(Case {
            is_left_alone: is_quiet || self.settings.exempts_person(&person),
            viewer: (self.owner)(&person),
            person,
            told,
            waste: Waste::default(),
            job_ids: Vec::new(),
            clusters: BTreeSet::new(),
            examples: Vec::new(),
        })
    }
}

impl Case {
    fn add(&mut self, run: &Run, test: &JobTest, evidence: &dyn Fn() -> String) {
        if self.is_left_alone || !self.viewer.may_see(run) || self.was_told_of(run) {
            return;
        }
        let wasted = waste(run, test.proof);
        self.waste.add(&wasted);
        self.clusters.insert(run.association.cluster.clone());
        if run.goes_on() || self.job_ids.len() < MOST_IDS {
            self.job_ids.push(run.id.to_string());
        }
        let waste = hours(&wasted, test.concern()).0;
        let place = self.examples.partition_point(|example| example.waste >= waste);
        if place < MOST_EXAMPLES {
            self.examples.insert(place, Example { run: run.clone(), evidence: evidence(), waste });
            self.examples.truncate(MOST_EXAMPLES);
        }
    }

    fn was_told_of(&self, run: &Run) -> bool {
        let Some(last) = self.told.first() else { return false };
        let (id, mut since_it_began) =
            (run.id.to_string(), self.told.iter().take_while(|it| Some(it.time) >= run.first_seen()));
        (!run.goes_on() && run.last_seen() < Some(last.time))
            || since_it_began.any(|it| it.job_ids.contains(&id))
    }
}

/// The reasons not to believe that a run matches.
struct Doubts {
    now: Timestamp,
    is_queue_fresh: bool,
    needs_use: bool,
    /// Measured fields that the condition asks `is known` or `is unknown` of.
    must_be_known: Vec<&'static Field<Run>>,
}

impl Doubts {
    fn of(test: &JobTest, check: &RuleCheck) -> Self {
        let of_use = measured::fields::<Run>();
        let is_of_use = |name: &str| {
            DERIVED_FROM_USE.contains(&name) || of_use.iter().any(|field| field.heading.name == name)
        };
        let tested = test.condition.steps.windows(2).filter_map(|steps| match steps {
            [Step::Field(name), Step::IsKnown] if is_of_use(name) => fields::find(name),
            _ => None,
        });
        Self {
            now: check.now,
            is_queue_fresh: check.inquiry.queue_seen().is_some_and(|seen| seen + OLDEST_LOOK >= check.now),
            needs_use: test.concern() == Concern::Gpus || test.condition.fields().any(|name| is_of_use(name)),
            must_be_known: tested.collect(),
        }
    }

    fn hang_over(&self, run: &Run) -> bool {
        if run.caveat().is_some() || self.must_be_known.iter().any(|it| it.read.value(run) == Value::Unknown)
        {
            return true;
        } else if !run.goes_on() {
            return self.needs_use && !run.usage_is_whole();
        }
        let is_fresh = |run: &Run| {
            // Until then, a step that does the work may not have sent its first snapshot.
            run.sample.as_ref().is_some_and(|sample| {
                !sample.is_stale(self.now) && run.elapsed() > Some(sample.interval + Seconds(1))
            })
        };
        let is_seen = run.counted_at.map_or(self.is_queue_fresh, |seen| seen + OLDEST_LOOK >= self.now);
        !is_seen || (self.needs_use && !(run.state() == Some(State::Running) && is_fresh(run)))
    }
}

/// For a filter on totals by user. It tries each of its users on each association, so with many it is faster to ask for all.
fn these_or_all(users: BTreeSet<Text>) -> Vec<Text> {
    const MOST_USERS: usize = 100;
    if users.len() <= MOST_USERS { Vec::from_iter(users) } else { Vec::new() }
}

/// What the run is known to have left unused so far, or all that it held if it failed.
fn waste(run: &Run, proof: Proof) -> Waste {
    let hours = run.elapsed().map_or(0.0, |elapsed| elapsed.0 as f64 / 3600.0);
    let has_failed = run.state().is_some_and(State::is_failure);
    // What Slurm added to the request, to make whole cores or nodes, is not the user's doing.
    let of = |held: Option<f64>, asked: Option<f64>, share: Option<f64>| {
        let used = if has_failed { Some(0.0) } else { held.zip(share).map(|(held, share)| held * share) };
        asked.zip(used).map_or(0.0, |(asked, used)| (asked - used).max(0.0) * hours)
    };
    // But a node that was asked for is, with all its CPUs.
    let cpus = if proof == Proof::UnusedNodes { run.cpus() } else { run.asked_cpus() };
    let gpus = run.gpu_millionths().map(|share| share as f64 / CARD as f64);
    Waste {
        jobs: 1,
        cpu_hours: of(run.cpus().map(f64::from), cpus.map(f64::from), run.cpu_efficiency()),
        gpu_hours: of(gpus, gpus, run.usage.gpu_utilization()),
        memory_gib_hours: of(
            run.memory().map(Bytes::gib),
            run.asked_memory().map(Bytes::gib),
            run.memory_efficiency(),
        ),
    }
}

fn hours(waste: &Waste, concern: Concern) -> (f64, &'static str) {
    match concern {
        Concern::Gpus => (waste.gpu_hours, "GPU"),
        Concern::Memory => (waste.memory_gib_hours, "GiB"),
        Concern::Cpus | Concern::Success => (waste.cpu_hours, "CPU"),
    }
}

fn summary(waste: &Waste, concern: Concern) -> String {
    match (count(waste.jobs, "job"), hours(waste, concern)) {
        (jobs, (hours, unit)) if concern != Concern::Success && hours > 0.0 => {
            format!("{jobs}, {} {unit} hours unused", number(hours))
        }
        (jobs, _) => jobs,
    }
}
