//! What a rule looks at besides its condition, and the evidence in words.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    condition::{Comparison, Condition},
    fields,
    fields::inner,
    grouping::{Grouping, Groupings, Method, Split},
    hosts,
    inquiry::Inquiry,
    interactive, merge,
    merge::Quantity,
    query::{Filter, JobSelector},
    recurring,
    rule::{Concern, JobTest, Proof},
    run::{Run, RunDetail},
    table::{
        Value, human,
        human::{bytes, count, duration, fixed},
    },
    verdict::{self, IDLE, Verdict, unused_nodes},
    why,
};
use sledger_record::{Bytes, GpuRecord, NodeRecord, Seconds, State, StepId, StepRecord, Text, Timestamp};

use super::these_or_all;
use crate::{advice::MOST_THREADS, nodes, selection::Selection};

/// A program that keeps this much of a core busy is held back by having only one.
const BUSY_CORE: f64 = 0.8;

/// A run that waited for I/O for this much of its time could not have used more CPUs.
const STALLED: f64 = 0.3;

/// Fewer are no more than a core or two.
const MANY_CPUS: u32 = 4;

const WEEK_S: i64 = 7 * 86_400;

/// For so long, a run that used half of its memory excuses the same request in the job's other runs.
const NEED_LASTS_S: i64 = 30 * 86_400;

/// A figure for each user and recurring job.
type OfEachJob = BTreeMap<Vec<Option<Text>>, i64>;

/// Is given a run, and a way to its evidence.
type Visit<'a> = &'a mut dyn FnMut(&Run, &dyn Fn() -> String) -> Result<()>;

pub struct Prover<'a> {
    pub inquiry: Inquiry<'a>,
    pub test: &'a JobTest,
    pub zone: &'a TimeZone,
}

impl Prover<'_> {
    /// Visits the runs that the filter and `may_accuse` let through, and of which there is proof.
    pub fn each(&self, filter: &Filter, may_accuse: &dyn Fn(&Run) -> bool, visit: Visit) -> Result<()> {
        let proof = self.test.proof;
        let successes = (proof == Proof::NoSuccessSince).then(|| self.last_successes(filter)).transpose()?;
        let bad_nodes = if successes.is_some() { self.suspect_nodes(filter)? } else { BTreeSet::new() };
        let peaks = if proof == Proof::SpareMemory { self.high_peaks(filter)? } else { OfEachJob::new() };
        // Their steps decide.
        let mut suspects = BTreeSet::new();
        self.inquiry.scan(&filter.clone().into(), &mut |run| {
            let is_proven = match proof {
                _ if !may_accuse(run) => false,
                Proof::OneCore | Proof::UnusedNodes | Proof::SpareMemory
                    if interactive::is_session(&run.request) =>
                {
                    false
                }
                Proof::OneCore | Proof::UnusedNodes if had_to_wait(run) => false,
                Proof::SpareMemory => {
                    let needs_half = |(peak, asked): (i64, Bytes)| peak as u64 >= asked.0 / 2;
                    asked_for_far_more(run)
                        && !of_job(&peaks, run).zip(run.asked_memory()).is_some_and(needs_half)
                }
                // A node that lacks a file system fails jobs so, and nothing tells that from a mistyped folder.
                Proof::NoSuccessSince if why::could_not_open_output(run) => false,
                Proof::IdleGpus | Proof::UnusedNodes if self.is_suspect(run) => {
                    suspects.insert(JobSelector::from(&run.id));
                    false
                }
                Proof::IdleGpus => false,
                Proof::UnusedNodes => unused_nodes(run).map_or_else(|| fits_cores(run), |nodes| nodes > 0),
                Proof::OneCore => run.asked_cpus() >= Some(MANY_CPUS),
                Proof::NoSuccessSince => {
                    let success = successes.as_ref().and_then(|successes| of_job(successes, run));
                    run.outcome.end.map(|end| end.0) > success && !ran_on(run, &bad_nodes)
                }
                _ => true,
            };
            if is_proven { visit(run, &|| self.evidence(run)) } else { Ok(()) }
        })?;
        if suspects.is_empty() {
            return Ok(());
        }
        self.inquiry.scan_details(&Filter { jobs: suspects, ..filter.clone() }.into(), &mut |detail| {
            let run = &detail.run;
            if !may_accuse(run) || !self.is_suspect(run) {
                return Ok(());
            } else if proof == Proof::UnusedNodes {
                return if ran_only_its_script(&detail) {
                    visit(run, &|| self.evidence(run))
                } else {
                    Ok(())
                };
            }
            let lately = run.sample.as_ref().map_or(self.test.grace, |it| it.interval.max(self.test.grace));
            let idle = idle_gpus(&detail, lately) + unheld_gpus(&detail, lately).unwrap_or(0);
            let held = run.gpus().unwrap_or(0);
            let which = match held {
                1 => "Its GPU has".to_owned(),
                _ => format!("{idle} of its {held} GPUs {}", if idle == 1 { "has" } else { "have" }),
            };
            let evidence = || format!("{which} been idle for at least {}{}.", length(lately), so_far(run));
            if idle > 0 { visit(run, &evidence) } else { Ok(()) }
        })
    }

    /// Those that fail everyone's jobs in the filter's time, or in the week before its end. A day has too few jobs
    /// to convict a quiet node, and a week would hide one that has just broken.
    fn suspect_nodes(&self, &Filter { since, until, .. }: &Filter) -> Result<BTreeSet<Text>> {
        let week = Some(Timestamp(until.unwrap_or_else(Timestamp::now).0.saturating_sub(WEEK_S)));
        let mut suspects = BTreeSet::new();
        for since in BTreeSet::from([since, since.min(week)]) {
            let filter = Filter { since, until, ..Filter::default() };
            let ask = |inquiry: Inquiry| {
                nodes::Question {}.ask(&Selection { inquiry, filter, zone: self.zone.clone() })
            };
            suspects.extend(
                self.inquiry.aside(ask)?.into_iter().filter(|row| row.is_suspect).map(|row| row.id.1),
            );
        }
        Ok(suspects)
    }

    /// Whether the run's own figures leave the question open.
    fn is_suspect(&self, run: &Run) -> bool {
        match self.test.proof {
            Proof::IdleGpus => run.sample.as_ref().is_some_and(|sample| sample.idle_gpus > 0),
            _ => unused_nodes(run).is_none() && fits_one_node(run, 1.0) && !fits_cores(run),
        }
    }

    fn evidence(&self, run: &Run) -> String {
        let is_of_verdict = self.test.condition.fields().any(|field| field.as_str() == "bottleneck");
        let is_of_speed = is_of_verdict || matches!(self.test.concern(), Concern::Cpus | Concern::Gpus);
        // The rule for unused nodes has that verdict's evidence and cure itself.
        let is_news =
            |verdict: &Verdict| (*verdict, self.test.proof) != (Verdict::UnusedNodes, Proof::UnusedNodes);
        let cure = verdict::of(run).filter(is_news).and_then(Verdict::cure).filter(|_| is_of_speed);
        match (
            cure.and_then(|cure| Some((verdict::sentence(run)?, human::sentence(cure)))),
            self.in_words(run),
        ) {
            (Some((cause, cure)), None) if !is_of_verdict => format!("{}. {cause} {cure}", self.values(run)),
            (Some((cause, cure)), _) => format!("{cause} {cure}"),
            (None, words) => words.unwrap_or_else(|| self.values(run)),
        }
    }

    /// For each user and recurring job, when it last completed.
    fn last_successes(&self, filter: &Filter) -> Result<OfEachJob> {
        let completed = Filter {
            states: vec![State::Completed],
            since: filter.since,
            until: filter.until,
            ..Filter::default()
        };
        self.most(&completed, "end")
    }

    /// For the recurring jobs of those who have such runs, the highest of the peaks that filled half of a request.
    fn high_peaks(&self, filter: &Filter) -> Result<OfEachJob> {
        let mut users = BTreeSet::new();
        self.inquiry.scan(&filter.clone().into(), &mut |run| {
            users.extend(run.association.user.clone());
            Ok(())
        })?;
        if users.is_empty() {
            return Ok(OfEachJob::new());
        }
        let since = filter.since.map(|since| Timestamp(since.0.saturating_sub(NEED_LASTS_S)));
        let theirs = Filter { users: these_or_all(users), since, until: filter.until, ..Filter::default() };
        let filled = theirs.and(Condition::compare("mem_efficiency", Comparison::AtLeast, 0.5));
        self.inquiry.aside(|inquiry| {
            Prover { inquiry, test: self.test, zone: self.zone }.most(&filled, "peak_mem_bytes")
        })
    }

    fn most(&self, filter: &Filter, field: &str) -> Result<OfEachJob> {
        let grouping = Grouping {
            splits: ["user", inner::RECURRING_NAME].map(|field| Split::Field(field.into())).into(),
            whole_at: Some("end".into()),
            measures: vec![Method::Most.of(field)],
            ..Grouping::default()
        };
        let groups = self.inquiry.group(filter, &Groupings::new(vec![grouping], self.zone))?.groups.remove(0);
        Ok(groups.into_iter().filter_map(|group| Some((group.labels.clone(), group.whole(0)?))).collect())
    }

    fn in_words(&self, run: &Run) -> Option<String> {
        let (time, size) = (length(run.elapsed()?), |size: Bytes| bytes(size.0 as f64));
        let busy = || Some(fixed(run.cpu_efficiency()? * f64::from(run.cpus()?), 2));
        Some(match self.test.proof {
            Proof::Fields | Proof::IdleGpus => return None,
            Proof::MemoryLimit => {
                format!(
                    "It uses {} of its {}{}.",
                    size(run.sample.as_ref()?.memory?),
                    size(run.memory()?),
                    so_far(run)
                )
            }
            Proof::OneCore => {
                let cure = match run.cpu_efficiency()? * f64::from(run.cpus()?) >= BUSY_CORE {
                    // Where its threads were counted, the verdict would have said so.
                    true if run.usage.one_thread.is_some() => "The measurements do not show why.",
                    true => "If the program can use more, tell it to start $SLURM_CPUS_PER_TASK threads.",
                    false => "It spent much of that time waiting.",
                };
                format!("It kept {} of its {} CPUs busy, over {time}. {cure}", busy()?, run.asked_cpus()?)
            }
            Proof::UnusedNodes => match unused_nodes(run) {
                Some(idle) => format!("No step worked on {idle} of its {} nodes, over {time}.", run.nodes()?),
                None => format!(
                    "It kept {} of its {} CPUs busy over {time}, which one of its {} could have done.",
                    busy()?,
                    run.cpus()?,
                    count(run.nodes()?.into(), "node")
                ),
            },
            Proof::SpareMemory => {
                format!(
                    "Its peak was {} of {}, over {time}.",
                    size(run.usage.peak_memory?),
                    size(run.memory()?)
                )
            }
            Proof::NoSuccessSince => why::sentence(run)?,
        })
    }

    /// Of the fields that the condition names.
    fn values(&self, run: &Run) -> String {
        let mut named = BTreeSet::new();
        let value = |name: &Text| {
            let value = Some(fields::find(name)?.read.value(run)).filter(|value| *value != Value::Unknown)?;
            // A submit line can hold a secret, and mail travels far.
            let shown = if name.as_str() == "submit_line" {
                "matches".into()
            } else {
                human::value(&value, self.zone)
            };
            Some(format!("{name} {shown}"))
        };
        Vec::from_iter(self.test.condition.fields().filter(|name| named.insert(*name)).filter_map(value))
            .join(", ")
    }
}

fn of_job(figures: &OfEachJob, run: &Run) -> Option<i64> {
    let job = [run.association.user.clone(), recurring::name_if_over(run).map(|name| (*name).into())];
    figures.get(&job[..]).copied()
}

fn length(time: Seconds) -> String {
    duration(time.0 as f64)
}

fn so_far(run: &Run) -> String {
    run.elapsed().map_or(String::new(), |elapsed| format!("; the job has run for {}", length(elapsed)))
}

/// If so many of Slurm's CPUs are one core.
fn fits_one_node(run: &Run, threads: f64) -> bool {
    let busy_nodes = run.cpu_efficiency().zip(run.nodes()).map(|(share, nodes)| share * f64::from(nodes));
    busy_nodes.is_some_and(|nodes| nodes * threads <= 1.0)
}

/// Whether one node's cores could have done the work. Slurm's CPUs may be hardware threads, which no record tells.
/// Two a core are common, and more show in a job that was given that many for each that it asked for.
fn fits_cores(run: &Run) -> bool {
    let given = run.cpus().zip(run.request.resources.cpus).and_then(|(held, asked)| held.checked_div(asked));
    fits_one_node(run, given.unwrap_or(0).clamp(2, MOST_THREADS).into())
}

/// A wait for I/O that is too doubtful to be the verdict is still enough to spare the user.
fn had_to_wait(run: &Run) -> bool {
    let stall = run.usage.io_stall.zip(run.elapsed());
    verdict::of(run).is_some_and(Verdict::is_a_wait)
        || stall.is_some_and(|(stall, elapsed)| stall.seconds() >= STALLED * elapsed.0 as f64)
}

/// And was not merely given it, with a whole node.
fn asked_for_far_more(run: &Run) -> bool {
    let asked = run.asked_memory().filter(|asked| Some(*asked) < run.memory());
    asked.zip(run.usage.peak_memory).is_none_or(|(asked, peak)| peak.0 < asked.0 / 10)
}

fn ran_on(run: &Run, nodes: &BTreeSet<Text>) -> bool {
    let own = run
        .outcome
        .node_list
        .as_deref()
        .filter(|_| !nodes.is_empty())
        .and_then(|list| hosts::expand(list).ok());
    own.into_iter().flatten().any(|node| nodes.contains(&Text::from(&*node)))
}

/// A script runs on the first node only. What is adopted into the extern step may be on any.
fn ran_only_its_script(detail: &RunDetail) -> bool {
    let (steps, seconds) = (merge::steps(detail), detail.run.elapsed().unwrap_or_default().0 as f64);
    let is_negligible = |step: &StepRecord| step.usage.cpu.is_some_and(|cpu| cpu.seconds() < IDLE * seconds);
    !steps.is_empty() && steps.iter().all(|step| step.id == StepId::BATCH || is_negligible(step))
}

/// Those that no step holds now, or has held in that time.
fn unheld_gpus(RunDetail { run, node_records, .. }: &RunDetail, lately: Seconds) -> Option<u32> {
    let sample = run.sample.as_ref()?;
    let newest = node_records.iter().filter(|it| it.is_snapshot()).map(|it| it.end()).max()?;
    let mut held = BTreeSet::new();
    for record in node_records.iter().filter(|it| it.is_snapshot() || it.end() + lately > newest) {
        held.extend(record.gpus.iter().flatten().map(|gpu| (&record.node, gpu.index)));
    }
    Some(sample.unheld_gpus?.min(run.gpus()?.saturating_sub(held.len() as u32)))
}

/// Those that are idle now, and were for all of that time.
fn idle_gpus(detail: &RunDetail, lately: Seconds) -> u32 {
    let mut devices = BTreeMap::<_, Vec<NodeRecord>>::new();
    for record in &detail.node_records {
        for gpu in record.gpus.iter().flatten() {
            let alone = NodeRecord { gpus: Some(vec![gpu.clone()]), ..record.clone() };
            devices.entry((&record.node, gpu.index)).or_default().push(alone);
        }
    }
    let is_idle = |records: &Vec<NodeRecord>| {
        let newest =
            records.iter().filter(|record| record.is_snapshot()).max_by_key(|record| record.end_ms)?;
        let GpuRecord { recent_permille, .. } = newest.gpus.as_ref()?.first()?;
        let start = newest.end_ms.saturating_sub_unsigned(lately.0.saturating_mul(1000));
        let busy = Quantity::Gpu.over_time(&Vec::from_iter(records))?;
        busy.mean(start..start + 1)?;
        Some(f64::from((*recent_permille)?) < IDLE * 1e3 && busy.mean(start..newest.end_ms)? < IDLE * 1e6)
    };
    let is_measured = detail.run.usage.gpu_utilization().is_some();
    devices.values().filter(|records| is_measured && is_idle(records) == Some(true)).count() as u32
}
