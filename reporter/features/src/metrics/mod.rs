//! Use, waste and budgets as metrics. Totals are gauges: a pruning or a late record can lower them, which a
//! counter would pass off as a restart.

mod capacity;
pub mod prometheus;
mod waits;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use sledger_model::{
    accounts::budget::{Budget, Unit},
    answer::Caveat,
    grouping::{Group, Grouping, Groupings, Hours, TooManyGroups},
    inquiry::Inquiry,
    key::Key,
    query::Filter,
    run::Run,
    sample::Sample,
    table::{
        human,
        metric::{Labels, Metric},
    },
    totals::{Term, Totals},
};
use sledger_record::{Seconds, State, Text, Timestamp};

pub use self::{capacity::of_capacity, waits::of_waits};
use crate::{top, top::Alert, usage::several_partitions};

/// Of label values. More would strain Prometheus.
pub const MOST_COMBINATIONS: u64 = 50_000;

/// A queue that was last seen longer ago says nothing of the present.
const OLD_QUEUE: Seconds = Seconds(600);

const GIB: f64 = (1 << 30) as f64;

#[rustfmt::skip]
const TERMS: [(&str, Term, f64, &str); 11] = [
    ("sledger_cpu_allocated_seconds", Term::Cpu, 1.0, "CPU time that jobs held."),
    ("sledger_cpu_used_seconds", Term::CpuUsed, 1.0, "CPU time that jobs used."),
    ("sledger_cpu_measured_seconds", Term::MeasuredCpu, 1.0, "CPU time that ended jobs held, if their use is known."),
    ("sledger_cpu_unused_seconds", Term::UnusedCpu, 1.0, "The part of the measured CPU time that was not used."),
    ("sledger_cpu_lost_seconds", Term::FailedCpu, 1.0, "CPU time that failed jobs held."),
    ("sledger_gpu_allocated_seconds", Term::Gpu, 1.0, "GPU time that jobs held."),
    ("sledger_gpu_used_seconds", Term::GpuUsed, 1.0, "Time in which the measured GPUs of ended jobs were busy."),
    ("sledger_gpu_unused_seconds", Term::GpuIdle, 1.0, "Time in which the measured GPUs of ended jobs were idle."),
    ("sledger_gpu_lost_seconds", Term::FailedGpu, 1.0, "GPU time that failed jobs held."),
    ("sledger_memory_allocated_byte_seconds", Term::Memory, GIB, "Memory that jobs held, times their time."),
    ("sledger_memory_unused_byte_seconds", Term::UnusedMemory, GIB, "The same, of memory above ended jobs' peaks."),
];

fn labels(keys: &[Key], values: &[Option<Text>]) -> Labels {
    let label = |(key, value): (&Key, &Option<Text>)| {
        (key.heading().name, value.as_deref().unwrap_or_default().to_owned())
    };
    keys.iter().zip(values).map(label).collect()
}

fn groups(inquiry: Inquiry, filter: &Filter, keys: &[Key], hours: Hours) -> Result<Vec<Group>> {
    let grouping =
        Grouping { splits: keys.iter().map(|key| key.split()).collect(), hours, ..Grouping::default() };
    let groupings = Groupings {
        most_groups: Some(MOST_COMBINATIONS),
        ..Groupings::new(vec![grouping], &TimeZone::UTC).lumping_rates()
    };
    Ok(several_partitions::spread(inquiry.group(filter, &groupings)?.groups.remove(0), keys, filter))
}

/// Without `keys`, by as many of the default labels as have few enough combinations. Gives the labels too.
pub fn of_usage_by<'k>(
    inquiry: Inquiry,
    filter: &Filter,
    keys: &'k [Key],
) -> Result<(Vec<Metric>, &'k [Key])> {
    let mut labels = if keys.is_empty() { &[Key::Cluster, Key::Account, Key::Partition] } else { keys };
    loop {
        match (of_usage(inquiry, filter, labels), labels) {
            (Err(error), [fewer @ .., last]) if keys.is_empty() && error.is::<TooManyGroups>() => {
                inquiry.caveats.add(Caveat::Remark(format!(
                    "the label {} is left out, since with it there are over {MOST_COMBINATIONS} combinations; --by chooses others",
                    last.heading().name
                )));
                labels = fewer;
            }
            (metrics, _) => return Ok((metrics?, labels)),
        }
    }
}

fn of_usage(inquiry: Inquiry, filter: &Filter, keys: &[Key]) -> Result<Vec<Metric>> {
    let groups = groups(inquiry, filter, keys, Hours::UsageAndWaste)?;
    let metric = |name, help, figure: &dyn Fn(&Totals) -> Option<f64>| {
        Metric::new(name, help, groups.iter().map(|it| (labels(keys, &it.labels), figure(&it.totals))))
    };
    let mut metrics = vec![
        metric("sledger_jobs", "Runs of jobs.", &|totals| Some(totals.jobs as f64)),
        metric("sledger_failed_jobs", "Runs that failed.", &|totals| Some(totals.failed_jobs as f64)),
    ];
    metrics.extend(TERMS.map(|(name, term, scale, help)| {
        metric(name, help, &|totals| Some(without_residue(totals.hours(term)? * 3600.0 * scale)))
    }));
    Ok(metrics)
}

fn without_residue(figure: f64) -> f64 {
    (figure * 1000.0).round() / 1000.0
}

/// Nothing where the site has no rates, watts or budgets.
pub fn of_books(inquiry: Inquiry, filter: &Filter, keys: &[Key]) -> Result<Vec<Metric>> {
    let tariff = inquiry.tariff()?;
    let is_priced = tariff.has_rates() || tariff.has_watts();
    let groups = if is_priced { groups(inquiry, filter, keys, Hours::Books)? } else { Vec::new() };
    let cost = |group: &Group| {
        let currency = ("currency", tariff.currency.as_deref().unwrap_or_default().to_owned());
        ([labels(keys, &group.labels), vec![currency]].concat(), group.totals.cost().map(|cost| cost.units()))
    };
    let energy = |group: &Group| {
        let kwh = group.totals.books.as_ref().and_then(|books| books.energy.kwh());
        (labels(keys, &group.labels), kwh.map(|kwh| (kwh * 3.6e6).round()))
    };
    let budget = |budget: &Budget| {
        let unit = if let Unit::Minutes(tres) = &budget.unit { tres.as_str() } else { "cost" };
        let names = [budget.account.cluster.clone(), Some(budget.account.name.clone())];
        let labels = [labels(&[Key::Cluster, Key::Account], &names), vec![("unit", unit.to_owned())]];
        (labels.concat(), budget.share_used())
    };
    Ok(vec![
        Metric::new("sledger_cost", "What the priced hours cost.", groups.iter().map(cost)),
        Metric::new("sledger_energy_joules", "Energy, measured or estimated.", groups.iter().map(energy)),
        Metric::new(
            "sledger_budget_used_ratio",
            "The share of an account's budget that is spent.",
            inquiry.budgets()?.each.iter().map(budget),
        ),
    ])
}

type OfRun = fn(&Run, &[Alert]) -> Option<f64>;

#[rustfmt::skip]
const PRESENT: [(&str, &str, OfRun); 9] = [
    ("sledger_pending_jobs", "Jobs and array tasks that wait.", |run, _| if run.is_running() { Some(0.0) } else { Some(run.id.tasks()? as f64) }),
    ("sledger_running_jobs", "Jobs that run or are suspended.", |run, _| count(run.is_running())),
    ("sledger_running_cpus", "CPUs that running jobs hold.", |run, _| held(run, run.cpus())),
    ("sledger_running_gpus", "GPUs that running jobs hold.", |run, _| held(run, run.gpus())),
    ("sledger_busy_cpus", "Cores that running jobs keep busy, by their fresh snapshots.", |run, _| Some(fresh(run)?.cpus? as f64 / 1e6)),
    ("sledger_idle_gpus", "GPUs that running jobs leave idle, by their fresh snapshots.", idle_gpus),
    ("sledger_idle_jobs", "Running jobs that keep nothing busy.", |run, alerts| fresh(run).and(count(alerts.contains(&Alert::Idle)))),
    ("sledger_jobs_near_memory_limit", "Running jobs at 90% of their memory.", |run, alerts| fresh(run).and(count(alerts.contains(&Alert::MemoryLimit)))),
    ("sledger_stale_jobs", "Running jobs that have missed two snapshots.", |run, _| count(run.sample.is_some() && fresh(run).is_none())),
];

fn count(holds: bool) -> Option<f64> {
    Some(u8::from(holds).into())
}

fn held(run: &Run, amount: Option<u32>) -> Option<f64> {
    if run.state() == Some(State::Running) { amount.map(f64::from) } else { Some(0.0) }
}

fn fresh(run: &Run) -> Option<&Sample> {
    run.sample.as_deref().filter(|sample| !sample.is_stale(Timestamp::now()))
}

fn idle_gpus(run: &Run, alerts: &[Alert]) -> Option<f64> {
    let sample = fresh(run)?;
    if alerts.contains(&Alert::IdleGpus) {
        Some(sample.idle_gpus.into())
    } else {
        sample.gpu_permille.and(Some(0.0))
    }
}

/// Nothing from a source that does not watch the queue.
pub fn of_present(inquiry: Inquiry, filter: &Filter, keys: &[Key]) -> Result<Vec<Metric>> {
    let states = vec![State::Pending, State::Running, State::Suspended];
    let filter = Filter { states, until: None, at: None, ..filter.clone() };
    let (mut sums, now) = (BTreeMap::<_, [Option<f64>; PRESENT.len()]>::new(), Timestamp::now());
    let runs = inquiry.aside(|inquiry| top::running(inquiry, &filter, None, None))?;
    if let Some(age) = inquiry.queue_seen().and_then(|seen| now.since(seen)).filter(|age| *age > OLD_QUEUE) {
        bail!(
            "Slurm's queue was last seen {} ago; `sledger doctor` says more",
            human::duration(age.0 as f64)
        );
    }
    for run in inquiry.queue_seen().map_or(&[][..], |_| &runs) {
        let value = |key: &Key| match key {
            Key::GpuType => run.gpu_type().map(Text::from),
            _ => key.of_association(&run.association),
        };
        let alerts = top::alerts(run, now);
        for values in several_partitions::each_alone(keys, keys.iter().map(value).collect(), &filter) {
            for (sum, (.., figure)) in sums.entry(values).or_default().iter_mut().zip(PRESENT) {
                figure(run, &alerts).into_iter().for_each(|figure| *sum.get_or_insert(0.0) += figure);
            }
        }
    }
    let metric = |(place, (name, help, _)): (usize, (_, _, OfRun))| {
        let samples =
            sums.iter().map(|(values, sums)| (labels(keys, values), sums[place].map(without_residue)));
        Metric::new(name, help, samples)
    };
    Ok(PRESENT.into_iter().enumerate().map(metric).collect())
}

#[cfg(test)]
mod tests {
    use sledger_model::{answer::Caveats, query::Viewer};
    use sledger_store::Store;

    use super::*;

    #[test]
    fn only_the_default_labels_give_way_where_they_have_too_many_combinations() {
        let store = Store::temporary().unwrap();
        let mut batch = store.batch().unwrap();
        for id in 1..=12 {
            let mut job =
                sledger_record::JobRecord { id: sledger_record::JobId::plain(id), ..Default::default() };
            job.association.account = Some((id % 3).to_string().into());
            job.association.partition = Some((id % 4).to_string().into());
            batch.add(job.into()).unwrap();
        }
        batch.commit().unwrap();
        let (view, caveats) = (store.view(Viewer::Admin), Caveats::default());
        let labels = |most, keys| {
            of_usage_by(Inquiry::new(&view, &caveats).of_at_most(most), &Filter::default(), keys)
                .ok()
                .map(|it| it.1)
        };
        assert_eq!(labels(20, &[]), Some(&[Key::Cluster, Key::Account, Key::Partition][..]));
        assert!(caveats.so_far().is_empty());
        assert_eq!(labels(10, &[]), Some(&[Key::Cluster, Key::Account][..]));
        assert_eq!((caveats.so_far().len(), labels(10, &[Key::Account, Key::Partition])), (1, None));
    }

    #[test]
    fn a_queue_that_was_last_seen_long_ago_gives_no_metrics_of_the_present() {
        let has_metrics = |age: i64| {
            let store = Store::temporary().unwrap();
            let batch = store.batch().unwrap();
            batch.note_look("lab", 0, Some(Timestamp(Timestamp::now().0 - age))).unwrap();
            batch.commit().unwrap();
            of_present(Inquiry::new(&store.view(Viewer::Admin), &Caveats::default()), &Filter::default(), &[])
                .is_ok()
        };
        assert!(has_metrics(0) && !has_metrics(3600));
    }
}
