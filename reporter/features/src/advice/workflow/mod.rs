//! Advice for each rule of a workflow, and for each of its groups, from all of the runs that its logs name.

mod formula;
mod own_request;
mod plan;
pub mod profile;
mod requests;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use sledger_model::{
    answer::{Caveat, Caveats},
    job_limits::SiteLimits,
    table::human::count,
};
use sledger_record::Text;

pub use self::plan::{Plan, plans};
use super::{
    Advice, Recommendation,
    asked::{Asked, Origin},
    evidence::Evidence,
};
use crate::workflows::WorkflowJob;

/// By name. All of a rule's jobs count, however far apart.
pub fn rows(
    jobs: &[WorkflowJob],
    limits: &SiteLimits,
    min_runs: u32,
) -> impl Iterator<Item = Recommendation> + use<> {
    let mut rules = BTreeMap::<&Text, (Evidence, Asked)>::new();
    for (rule, run) in jobs.iter().filter_map(|job| job.submission.rule.as_ref().zip(job.run.as_ref())) {
        let own = match run.elapsed() {
            _ if run.outcome.is_finished() && !run.never_started() => Evidence::of(run),
            Some(elapsed) if run.is_running() => {
                Evidence::of_running(elapsed.0 as f64, run.usage.peak_node_memory)
            }
            _ => continue,
        };
        let (evidence, most) = rules.entry(rule).or_default();
        evidence.add(&own);
        let (latest, larger) =
            (Asked::of(run), |one: Option<f64>, other| if one > other { one } else { other });
        *most = Asked {
            origin: Origin::Rule,
            time: larger(most.time, latest.time),
            memory: larger(most.memory, latest.memory),
            is_session: false,
            ..if most.cpus > latest.cpus { most.clone() } else { latest }
        };
    }
    let row = |(name, (evidence, asked)): (&Text, (Evidence, Asked))| Recommendation {
        user: None,
        name: name.clone(),
        has_namesakes: false,
        advice: Advice::new(evidence, asked, limits, min_runs),
    };
    Vec::from_iter(rules.into_iter().filter(|(_, (evidence, _))| evidence.runs > 0).map(row)).into_iter()
}

/// Like `rows`, and says what is left out.
pub fn of_rules(
    jobs: &[WorkflowJob],
    limits: &SiteLimits,
    min_runs: u32,
    caveats: &Caveats,
) -> Result<Vec<Recommendation>> {
    let unnamed = jobs.iter().filter(|job| job.submission.rule.is_none()).count();
    if unnamed > 0 {
        caveats.add(Caveat::Unknown(format!("{} of no known rule left out", count(unnamed as u64, "job"))));
    }
    let rows = Vec::from_iter(rows(jobs, limits, min_runs));
    if rows.is_empty() {
        bail!("no job of any rule is known to have run to its end");
    } else if !rows.iter().any(|row| row.advice.is_judged()) {
        caveats.add(Caveat::Remark(format!(
            "no rule has {min_runs} finished jobs: add earlier logs, or lower --min-runs"
        )));
    }
    Ok(rows)
}
