//! Lays the records of one run over each other: a less believed one only fills gaps.

use std::sync::Arc;

use sledger_record::{
    Association, Gpus, JobId, JobRecord, Outcome, Request, Resources, State, StepRecord, Witness, tres,
};

use crate::{fields::measured, run::Run};

/// Fills the first members where `top` lacks them. Those after the semicolon are seen to elsewhere, and a
/// member that is in neither list does not compile.
macro_rules! fill {
    ($top:expr, $under:expr, $type:ident { $($member:ident),+ $(; $($apart:ident),+)? }) => {{
        let $type { $($member,)+ $($($apart: _,)+)? } = $under;
        $(if $top.$member.is_none() {
            $top.$member.clone_from($member);
        })+
    }};
}

/// `records` is not empty, and has the most believed first.
pub fn run(records: &[JobRecord]) -> Run {
    let (top, others) = records.split_first().expect("a run has a record");
    let mut association = top.association.clone();
    let mut run = Run {
        id: top.id.clone(),
        submit: top.submit,
        request: top.request.clone(),
        outcome: top.outcome.clone(),
        usage: top.usage.clone(),
        ..Run::default()
    };
    for under in others {
        fill!(run, under, JobRecord { submit; witness, id, association, request, outcome, usage, steps, seen, steps_left_out, provenance, original });
        fill!(run.id, &under.id, JobId { raw, part });
        fill!(
            association,
            &under.association,
            Association { cluster, user, uid, group, gid, account, partition, qos }
        );
        fill!(run.request, &under.request, Request {
            name, time_limit, restarts, comment, work_dir, submit_line, script_path, stdout_path, stderr_path,
            wckey, constraints, layout, reservation, held_by; resources, eligible, priority, reason
        });
        fill_resources(&mut run.request.resources, &under.request.resources);
        if is_current(under, top) {
            // These move while the run is pending.
            run.request.eligible = run.request.eligible.or(under.request.eligible);
            run.request.priority = run.request.priority.or(under.request.priority);
            run.request.reason = run.request.reason.take().or_else(|| under.request.reason.clone());
            fill!(run.outcome, &under.outcome, Outcome {
                start, end, elapsed, node_list, exit_code, signal, suspended, cancelled_by, canceller, failed_node;
                state, allocated
            });
            fill_resources(&mut run.outcome.allocated, &under.outcome.allocated);
            measured::fill(&mut run.usage, &under.usage);
        }
    }
    run.association = Arc::new(association);
    run
}

/// What was true while a run was pending or running says nothing about how it ended.
pub fn is_current(under: &JobRecord, top: &JobRecord) -> bool {
    let is_as_late = |state: State| state.is_finished() || Some(state) == top.outcome.state;
    under.outcome.state.is_none_or(is_as_late) && !is_of_forgotten_launch(&under.outcome, top)
}

/// slurmdbd keeps the start of a launch that a crashed controller forgot, and joins it to the end that the job met
/// while it waited again.
fn is_of_forgotten_launch(under: &Outcome, top: &JobRecord) -> bool {
    let never_started = top.witness == Witness::Plugin && top.outcome.start.is_none();
    never_started && under.start.is_some() && under.node_list.is_some()
}

pub fn fill_resources(top: &mut Resources, under: &Resources) {
    let typed = |gpus: &Option<Vec<Gpus>>| gpus.iter().flatten().any(|gpus| gpus.kind.is_some());
    // Without `AccountingStorageTRES`, sacct lists no GPUs or no types.
    let lists_more = top.gpu_count() == Some(0) && under.gpu_count() > Some(0);
    if lists_more || (top.gpu_count() == under.gpu_count() && !typed(&top.gpus)) {
        top.gpus = None;
    }
    if let Some(others) = &under.other_tres {
        top.other_tres = tres::union(top.other_tres.as_deref().unwrap_or_default(), others);
    }
    fill!(top, under, Resources { cpus, nodes, memory, gpus, shards, billing, billing_millionths; other_tres });
}

pub fn fill_step(top: &mut StepRecord, under: &StepRecord) {
    fill!(top, under, StepRecord {
        name, state, start, elapsed, exit_code, signal, tasks, cpus, nodes, node_list; id, usage
    });
    measured::fill(&mut top.usage, &under.usage);
}

/// `None` unless both are known.
pub fn agree<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> Option<bool> {
    Some(a.as_ref()? == b.as_ref()?)
}
