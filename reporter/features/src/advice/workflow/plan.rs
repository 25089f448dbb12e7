//! Which of a rule's resources advice sets, and to what. A request is lowered only where a retry can make up for it.

use std::collections::BTreeMap;

use sledger_model::{
    answer::{Caveat, Caveats},
    definition::{Definition, Dialect, Formula, MEMORY, MEMORY_PER_CPU, Own, RETRIES, Rule, THREADS, TIME},
};
use sledger_record::{Layout, Text};

use super::{
    formula::{self, BySize},
    own_request::{Found, NOT_SHOWN, OwnMemory, Reading, of_first_attempts},
    requests::{self, Amounts, MEMORY_SLACK_MIB, Requests},
};
use crate::{
    advice::{
        Advice, Finding, Recommendation,
        asked::{Asked, Origin},
        finding::Verdict,
        margins::MIB,
    },
    workflows::WorkflowJob,
};

/// For a rule or a group.
pub struct Plan<'a> {
    pub name: &'a Text,
    /// On the workflow's own requests, and not on those that earlier advice made.
    pub advice: Advice,
    /// Why memory, time and CPUs are left as they are, where the advice itself does not say.
    pub obstacles: [Option<&'static str>; 3],
    pub settings: Vec<Setting>,
    /// The rules whose earlier advice this takes the place of.
    pub rules: Vec<Text>,
    pub most_tries: u32,
    pub was_ignored: bool,
}

/// In MiB, minutes or CPUs.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub rule: Text,
    pub resource: &'static str,
    pub first_attempt: u64,
    /// In place of that.
    pub by_size: Option<BySize>,
    /// A retry gets this, unless the request is raised since that ran out.
    pub own: Own,
    pub is_raised: bool,
    /// The most that the partition allows.
    pub limit: Option<u64>,
}

pub fn plans<'a>(
    rows: &'a [Recommendation],
    jobs: &[WorkflowJob],
    definition: &Definition,
    caveats: &Caveats,
) -> Vec<Plan<'a>> {
    let planner = Planner { definition, requests: requests::by_rule(jobs), unknown: Rule::default() };
    let plans = Vec::from_iter(rows.iter().filter_map(|row| planner.plan(row)));
    if plans.iter().any(|plan| plan.advice.has_any()) && plans.iter().all(|plan| plan.settings.is_empty()) {
        caveats.add(Caveat::Remark(
            "nothing can be set safely. The comments say why, and --format csv gives the figures".into(),
        ));
    }
    plans
}

struct Planner<'a> {
    definition: &'a Definition,
    requests: BTreeMap<Text, Requests>,
    unknown: Rule,
}

/// A finding's unit is so many of a resource's.
const UNITS: [(&str, f64); 2] = [(MEMORY, MIB), (TIME, 60.0)];

impl Planner<'_> {
    fn rule(&self, name: &Text) -> &Rule {
        self.definition.rules.get(name).unwrap_or(&self.unknown)
    }

    fn plan<'a>(&self, Recommendation { name, advice, .. }: &'a Recommendation) -> Option<Plan<'a>> {
        let requests = self.requests.get(name)?;
        let is_group = !requests.members.is_empty();
        let mut plan = Plan {
            name,
            advice: advice.clone(),
            obstacles: [None; 3],
            settings: Vec::new(),
            rules: if is_group {
                Vec::from_iter(requests.members.iter().cloned())
            } else {
                vec![name.clone()]
            },
            most_tries: requests.most_tries,
            was_ignored: requests.was_ignored,
        };
        match self.obstacle(&plan.rules, requests) {
            Some(why) => plan.obstacles = [Some(why); 3],
            None if is_group => self.plan_group(&mut plan, requests),
            None => self.plan_rule(&mut plan, requests),
        }
        Some(plan)
    }

    /// Why nothing at all can be set.
    fn obstacle(&self, rules: &[Text], requests: &Requests) -> Option<&'static str> {
        let is_nextflow = self.definition.dialect == Dialect::Nextflow;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || (c == ':' && is_nextflow);
        let selects_more = |name: &Text| {
            let is_in_scope =
                |other: &Text| other.strip_suffix(name.as_str()).is_some_and(|scope| scope.ends_with(':'));
            self.definition.rules.keys().any(is_in_scope)
        };
        let runs_in_two_ways = |name| {
            self.requests
                .get(name)
                .is_some_and(|it: &Requests| it.groups.len() + usize::from(it.ran_alone) > 1)
        };
        let lacks_retries = |name| match self.rule(name).formulas.get(RETRIES) {
            Some(own) => !matches!(own, Formula::Constant(Some(1..))),
            None => self.definition.typed_retries == Some(0),
        };
        let obstacles = [
            (
                rules.iter().any(|name| name.is_empty() || !name.chars().all(is_plain)),
                "that is not a valid name for a rule or process",
            ),
            (rules.iter().any(selects_more), "its name would also select a process of a subworkflow"),
            (
                self.definition.overrides_profiles,
                "--set-resources on the command line would hide the profile's",
            ),
            (
                rules.iter().any(runs_in_two_ways) || (requests.ran_alone && !requests.members.is_empty()),
                "a rule runs both in a group and outside it, and has one request for both",
            ),
            (
                rules.iter().any(lacks_retries),
                "its retries are turned off, so a job that needs more would fail",
            ),
            (requests.open > 0, "some of its jobs have not ended or are unknown, and may need the most"),
        ];
        obstacles.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why)
    }

    fn plan_rule(&self, plan: &mut Plan, requests: &Requests) {
        let reading = Reading { definition: self.definition, rule: self.rule(plan.name), requests };
        let (memory, time) = (reading.memory(), reading.time());
        let with_fewer = "with fewer it would run longer or have less memory, which are not ours to set";
        let threads = reading.threads().and_then(|own| memory.and(time).and(Ok(own)).map_err(|_| with_fewer));
        plan.obstacles = [memory.err(), time.err(), threads.err()];
        // Where every run has had the fewer threads of earlier advice, they stay.
        let own_cpus =
            threads.ok().map(|own| plan.advice.asked.cpus.unwrap_or(u32::MAX).min(own.value as u32));
        plan.advice =
            on_own_request(plan, memory.map(OwnMemory::in_all), time.map(|own| own.value), own_cpus);

        let (advice, rule) = (&plan.advice, plan.name);
        let fewer = advice.cpus.change().map(|cpus| cpus as u64).or(own_cpus.map(u64::from));
        let fewer = fewer.filter(|fewer| threads.is_ok_and(|own| *fewer < own.value));
        let setting = |resource, finding, first_attempt, own| {
            Setting::new(rule, resource, advice, finding, first_attempt, own)
        };
        let of_memory = memory.ok().and_then(|memory @ OwnMemory { own, cpus }| {
            let goes_by_cpus = cpus.is_some() || !reading.rule.has(MEMORY);
            let has_formula = cpus.is_none()
                && self.definition.dialect == Dialect::Snakemake
                && matches!(advice.memory.verdict, Verdict::Lower(_) | Verdict::Fits);
            let by_size = formula::fit(&requests.points).filter(|line| has_formula && line.base < own.value);
            let must_be_set = by_size.is_some() || (fewer.is_some() && goes_by_cpus);
            let mib = in_units(&advice.memory, MIB).or(must_be_set.then_some(memory.in_all()))?;
            Some(match cpus {
                // A step or a node gets only its own CPUs' memory, so one task's CPUs must bring the whole peak.
                Some((a_task, _)) => {
                    setting(MEMORY_PER_CPU, &advice.memory, mib.div_ceil(fewer.unwrap_or(a_task)), own)
                }
                None => Setting { by_size, ..setting(MEMORY, &advice.memory, mib, own) },
            })
        });
        let is_beyond_a_task = |it: &Setting| {
            it.resource == MEMORY_PER_CPU && reading.has_several_tasks() && it.first_attempt >= it.own.value
        };
        let settings = [
            of_memory.clone().filter(|it| !is_beyond_a_task(it)),
            in_units(&advice.time, 60.0)
                .zip(time.ok())
                .map(|(minutes, own)| setting(TIME, &advice.time, minutes, own)),
            fewer.zip(threads.ok()).map(|(fewer, own)| setting(THREADS, &advice.cpus, fewer, own)),
        ];
        plan.settings = settings.into_iter().flatten().collect();
        if of_memory.as_ref().is_some_and(is_beyond_a_task) {
            plan.obstacles[0] = Some("what each of its tasks needs is not known");
        }
    }

    /// Snakemake adds up its rules' resources, or takes the largest. So a factor on each is one on the whole.
    fn plan_group(&self, plan: &mut Plan, requests: &Requests) {
        let shares = |resource, amounts: Amounts, slack| {
            let of_member = |name| {
                let rule = self.rule(name);
                let own = Reading { definition: self.definition, rule, requests }
                    .as_in_log(resource, amounts.later.is_some())?;
                Ok((rule.number(resource).filter(|seen| *seen > 0).ok_or(NOT_SHOWN)?, own))
            };
            let members = Found::<Vec<(u64, Own)>>::from_iter(plan.rules.iter().map(of_member))?;
            let in_all = of_first_attempts(amounts, slack)?;
            let is_their_sum = members.iter().all(|(seen, _)| *seen <= in_all) && !requests.spans_nodes;
            is_their_sum
                .then_some((in_all, members))
                .ok_or("the group's request did not come from its rules' resources")
        };
        let found = [shares(MEMORY, requests.memory, MEMORY_SLACK_MIB), shares(TIME, requests.minutes, 0)];
        let [memory, time] = found.clone().map(|found| {
            found.map(|(in_all, members)| {
                members.iter().map(|(seen, own)| in_all * own.value / seen).min().unwrap_or(in_all)
            })
        });
        plan.obstacles = [memory.err(), time.err(), Some("a group's go by how many of its jobs run at once")];
        plan.advice = on_own_request(plan, memory, time, None);
        for (((resource, unit), found), finding) in UNITS.into_iter().zip(found).zip(plan.advice.findings()) {
            let Some(((in_all, members), new)) = found.ok().zip(in_units(finding, unit)) else { continue };
            for (rule, (seen, own)) in plan.rules.iter().zip(members) {
                let share = (seen * new).div_ceil(in_all);
                let share = if finding.ran_out() { share } else { share.min(own.value) };
                plan.settings.push(Setting::new(rule, resource, &plan.advice, finding, share, own));
            }
        }
    }
}

fn in_units(finding: &Finding, unit: f64) -> Option<u64> {
    finding.change().map(|request| (request / unit).ceil() as u64)
}

/// `cpus` are those of a single task, if they may be set.
fn on_own_request(plan: &Plan, mib: Found<u64>, minutes: Found<u64>, cpus: Option<u32>) -> Advice {
    let seen = &plan.advice.asked;
    plan.advice.for_request(Asked {
        origin: Origin::Written,
        memory: mib.ok().map(|mib| mib as f64 * MIB).or(seen.memory),
        time: minutes.ok().map(|minutes| minutes as f64 * 60.0).or(seen.time),
        cpus: cpus.or(seen.cpus),
        layout: Layout {
            tasks: cpus.and(Some(1)),
            cpus_per_task: cpus,
            is_exclusive: seen.layout.is_exclusive,
            ..Layout::default()
        },
        fixed: [None, None, plan.obstacles[2]],
        ..seen.clone()
    })
}

impl Setting {
    fn new(
        rule: &Text,
        resource: &'static str,
        advice: &Advice,
        finding: &Finding,
        first_attempt: u64,
        own: Own,
    ) -> Self {
        let limit = advice.limits.as_ref().and_then(|limits| match resource {
            MEMORY => Some(limits.node_memory?.0 >> 20),
            TIME => Some(limits.time?.0 / 60),
            _ => None,
        });
        let limit = limit.filter(|limit| own.may_grow && *limit >= own.value);
        Self {
            rule: rule.clone(),
            resource,
            first_attempt,
            by_size: None,
            own,
            is_raised: finding.ran_out(),
            limit,
        }
    }
}
