//! The borders between verdicts. `tests/slurm/verdicts.rs` produces the causes themselves.

use sledger_record::*;

use super::*;
use crate::merge::merge;

const SECONDS: u64 = 1000;

/// So many times the run's length.
fn times(share: f64) -> Option<Millis> {
    Some(Millis((share * SECONDS as f64 * 1000.0) as u64))
}

/// Busy CPUs, runnable threads, and the shares of the time with one of those and with most blocked.
fn step(id: u32, node: &str, [busy, runnable, one_thread, blocked]: [f64; 4]) -> NodeRecord {
    let [cpu, runnable, one_thread, blocked] = [busy, runnable, one_thread, blocked].map(times);
    NodeRecord {
        job: 1,
        step: StepId::from_slurm(id),
        node: node.into(),
        end_ms: SECONDS as i64 * 1000,
        usage: Usage { cpu, runnable, one_thread, blocked, ..Usage::default() },
        ..NodeRecord::default()
    }
}

fn verdict_of(state: State, [nodes, cpus, gpus]: [u32; 3], steps: Vec<NodeRecord>) -> Verdict {
    let mut job = JobRecord { witness: Witness::Plugin, id: JobId::plain(1), ..JobRecord::default() };
    let Outcome { start, end, allocated, .. } = &mut job.outcome;
    (*start, *end) = (Some(Timestamp(0)), Some(Timestamp(SECONDS as i64)));
    (allocated.nodes, allocated.cpus) = (Some(nodes), Some(cpus));
    allocated.gpus = Some(vec![Gpus { count: gpus, kind: None }]);
    (job.submit, job.outcome.state) = (job.outcome.start, Some(state));
    let run = merge(steps.into_iter().map(Record::from).chain([job.into()])).remove(0).run;
    assert!(sentence(&run).is_some());
    of(&run).unwrap()
}

fn on_one_node(cpus: u32, figures: [f64; 4]) -> Verdict {
    verdict_of(State::Completed, [1, cpus, 0], vec![step(0, "n1", figures)])
}

#[test]
fn low_use_alone_blames_nobody() {
    // It slept; it had eight threads for an eighth of the time; a pipeline with one slow stage.
    for figures in [[0.0; 4], [1.0, 1.0, 0.0, 0.0], [1.2, 1.2, 0.85, 0.0]] {
        assert_eq!(on_one_node(8, figures), Verdict::Undecided, "{figures:?}");
    }
    assert_eq!(on_one_node(8, [1.0, 1.0, 0.99, 0.0]), Verdict::OneThread);
    assert_eq!(on_one_node(1, [1.0, 1.0, 0.99, 0.0]), Verdict::Nothing);
}

#[test]
fn waiting_threads_are_the_jobs_doing_only_if_they_outnumber_its_cpus() {
    assert_eq!(on_one_node(4, [4.0, 16.0, 0.0, 0.0]), Verdict::TooManyThreads);
    assert_eq!(on_one_node(4, [1.0, 4.0, 0.0, 0.0]), Verdict::Contention);
    assert_eq!(on_one_node(2, [0.07, 0.9, 0.9, 0.1]), Verdict::Contention);
    // A pipeline of three on one CPU, and a job that nothing confined.
    assert_eq!(on_one_node(1, [1.0, 3.0, 0.0, 0.0]), Verdict::Nothing);
    assert_eq!(on_one_node(4, [16.0, 16.0, 0.0, 0.0]), Verdict::Nothing);
}

#[test]
fn the_short_waits_of_many_steps_do_not_add_up_to_a_long_one() {
    let steps = |blocked| (0..16).map(|id| step(id, "n1", [0.4, 0.4, 0.4, blocked])).collect();
    assert_eq!(verdict_of(State::Completed, [1, 16, 0], steps(0.05)), Verdict::Undecided);
    assert_eq!(verdict_of(State::Completed, [1, 16, 0], steps(0.55)), Verdict::Io);
}

#[test]
fn nodes_are_compared_by_the_cores_that_each_gave() {
    let on = |cores: [u32; 2]| {
        let steps = [("n1", 8.0), ("n2", 2.0)].into_iter().zip(cores).map(|((node, busy), cores)| {
            NodeRecord { cores: Some(cores), ..step(0, node, [busy, busy, 0.0, 0.0]) }
        });
        verdict_of(State::Completed, [2, 20, 0], steps.collect())
    };
    assert_eq!([on([10, 10]), on([16, 4])], [Verdict::UnequalNodes, Verdict::Undecided]);
}

#[test]
fn a_node_whose_cpus_others_took_did_not_lack_work() {
    let steps = [("n1", 0.9), ("n2", 0.25)]
        .map(|(node, busy)| NodeRecord { cores: Some(1), ..step(0, node, [busy, 1.0, 1.0, 0.0]) });
    assert_eq!(verdict_of(State::Completed, [2, 2, 0], steps.into()), Verdict::Contention);
}

#[test]
fn a_gpu_job_is_judged_by_its_cards() {
    let card =
        |index, busy| GpuRecord { index, watched: times(1.0), busy: times(busy), ..GpuRecord::default() };
    let with = |state, cards: &[GpuRecord], figures| {
        let steps = vec![NodeRecord { gpus: Some(cards.into()), ..step(0, "n1", figures) }];
        verdict_of(state, [1, 8, cards.len() as u32], steps)
    };
    let (done, serial) = (State::Completed, [1.0, 1.0, 1.0, 0.0]);
    let capped = GpuRecord { power_capped: times(0.9), ..card(0, 0.95) };
    assert_eq!(with(done, &[capped], serial), Verdict::Nothing);
    assert_eq!(with(done, &[card(0, 0.3)], serial), Verdict::Undecided);
    assert_eq!(with(done, &[card(0, 0.3)], [8.0, 8.0, 0.0, 0.0]), Verdict::StarvedGpu);
    assert_eq!(with(done, &[card(0, 0.3)], [0.3, 0.3, 0.3, 0.7]), Verdict::StarvedGpu);
    assert_eq!(
        with(done, &[0, 1, 2, 3].map(|index| card(index, index.min(1).into())), serial),
        Verdict::IdleGpu
    );
    assert_eq!(
        with(done, &[GpuRecord { throttled: times(0.5), ..card(0, 1.0) }], serial),
        Verdict::ThrottledGpu
    );
    let spun = [GpuRecord { spinning: times(0.7), ..card(0, 1.0) }];
    assert_eq!(
        [State::Timeout, done].map(|state| with(state, &spun, serial)),
        [Verdict::HungGpu, Verdict::Nothing]
    );
}
