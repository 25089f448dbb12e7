//! What a request will come to: the most that it can cost, what is left of the budget, and the likely wait.

use anyhow::Result;
use sledger_model::{
    accounts::{LATEST, budget::Unit},
    books::{Books, Charge, tariff::Tariff},
    inquiry::Inquiry,
    job_limits::PartitionLimits,
    money::Money,
    run::{Mark, Run},
    waits::{Shape, WaitRange},
};
use sledger_record::{Association, Bytes, Gpus, Resources, Seconds, State, Text, Timestamp};

use crate::advice::{Advice, asked::Asked};

#[derive(Clone, Copy, Default)]
pub struct Outlook {
    pub cost: Option<Money>,
    pub wait: Option<WaitRange>,
}

/// The request once the advice is followed.
pub fn following(advice: &Advice) -> Asked {
    let (asked, cpus) = (&advice.asked, advice.cpus.change().map(|cpus| cpus as u32));
    let held_for_each =
        asked.held_cpus.zip(asked.cpus).filter(|_| asked.counts_cores()).map_or(1, |(held, own)| held / own);
    Asked {
        time: advice.time.change().or(asked.time),
        memory: advice.memory.change().or(asked.memory),
        cpus: cpus.or(asked.cpus),
        held_cpus: cpus.map(|cpus| cpus * held_for_each).or(asked.held_cpus),
        ..asked.clone()
    }
}

pub fn wait(inquiry: Inquiry, asked: &Asked) -> Result<Option<WaitRange>> {
    let Association { cluster, partition, qos, user, .. } = Association::clone(&asked.association);
    inquiry.likely_wait(&Shape {
        cluster,
        partition,
        qos,
        user,
        cpus: asked.cpus,
        nodes: asked.nodes,
        gpus: asked.gpus,
        memory: memory_in_all(asked),
        time_limit: asked.time.map(|seconds| Seconds(seconds as u64)),
    })
}

fn memory_in_all(asked: &Asked) -> Option<Bytes> {
    Some(Bytes((asked.memory? * f64::from(asked.nodes.unwrap_or(1))) as u64))
}

/// If so many jobs start now and run to their limit. `None` unless all of that has a price.
///
/// `latest` is a run of the same job. It tells the GPUs' type, and the billing TRES of a request that is no larger.
pub fn cost(
    asked: &Asked,
    jobs: u64,
    limits: Option<&PartitionLimits>,
    latest: Option<&Run>,
    tariff: &Tariff,
) -> Option<Money> {
    let time = asked.time.map(|seconds| Seconds(seconds as u64)).or_else(|| limits?.time)?;
    let (nodes, jobs) = (asked.nodes.unwrap_or(1), u32::try_from(jobs).ok()?);
    let is_whole = asked.layout.is_exclusive || limits.is_some_and(|limits| limits.gives_whole_nodes);
    let cpus = match (asked.held_cpus?, limits) {
        (_, Some(limits)) if is_whole => limits.node_cpus?.checked_mul(nodes)?,
        (held, _) => {
            held.checked_next_multiple_of(limits.and_then(|it| it.cpus_a_core).unwrap_or(1).max(1))?
        }
    };
    // A job with whole nodes gets their GPUs too.
    let gpus = if is_whole {
        asked.gpus.max(latest.and_then(Run::gpus).or_else(|| limits?.node_gpus?.checked_mul(nodes)))
    } else {
        asked.gpus
    }
    .unwrap_or(0);
    let memory = memory_in_all(asked);
    let is_no_larger = |run: &&Run| {
        run.association.partition == asked.association.partition
            && run.cpus() >= Some(cpus)
            && run.memory() >= memory
            && run.gpus().unwrap_or(0) >= gpus
    };
    let billing = latest.filter(is_no_larger).and_then(Run::billing_millionths);
    let kind = latest.and_then(|run| run.gpus_by_type()?.first()?.kind.clone());
    let mut run = Run { association: asked.association.clone(), ..Run::default() };
    run.marks.set(Mark::FromController, true);
    run.outcome.allocated = Resources {
        cpus: Some(cpus.checked_mul(jobs)?),
        nodes: Some(nodes.checked_mul(jobs)?),
        memory: memory.and_then(|each| each.0.checked_mul(jobs.into())).map(Bytes),
        gpus: Some(Vec::from_iter((gpus > 0).then_some(Gpus { count: gpus.checked_mul(jobs)?, kind }))),
        billing_millionths: billing.and_then(|each| each.checked_mul(jobs.into())),
        ..Resources::default()
    };
    let now = Timestamp::now();
    (run.submit, run.outcome.start, run.outcome.end) = (Some(now), Some(now), Some(now + time));
    (run.outcome.state, run.outcome.elapsed) = (Some(State::Completed), Some(time));
    Books::of(&run, tariff).ok().filter(|books| books.charges.iter().all(Charge::is_priced))?.cost()
}

/// The least that is left of the current budgets in money of the account and of those above it, and whose that is.
pub fn budget_left(inquiry: Inquiry, job: &Association) -> Result<Option<(Text, Money)>> {
    let Some(account) = &job.account else { return Ok(None) };
    let (mut budgets, now) = (inquiry.budgets()?.each, Timestamp::now());
    budgets.retain(|budget| {
        matches!(budget.unit, Unit::Cents(_))
            && budget.account.is_on(job.cluster.as_deref())
            && budget.is_open_at(now)
    });
    if budgets.is_empty() {
        return Ok(None);
    }
    let above = inquiry.tree()?.place_at(job.cluster.as_deref(), account, LATEST).path;
    let own = budgets.iter().filter(|budget| above.contains(&budget.account.name));
    let left =
        own.filter_map(|budget| Some((budget.account.name.clone(), Money(budget.left()?.round() as i64))));
    Ok(left.min_by_key(|(_, left)| *left))
}
