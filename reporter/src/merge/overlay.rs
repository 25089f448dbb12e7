//! Lays the records of one run over each other: a less believed one only fills gaps.

use std::sync::Arc;

use sledger_record::{Gpus, JobRecord, Outcome, Resources, StepRecord, Usage};

use crate::model::run::Run;

macro_rules! fill {
    ($top:expr, $under:expr; $($field:ident),+) => {
        $(if $top.$field.is_none() {
            $top.$field.clone_from(&$under.$field);
        })+
    };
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
        fill!(run, under; submit);
        fill!(run.id, under.id; raw, part);
        fill!(association, under.association; cluster, user, uid, group, gid, account, partition, qos);
        fill!(run.request, under.request; name, time_limit, restarts, comment, work_dir);
        fill_resources(&mut run.request.resources, &under.request.resources);
        if is_current(&under.outcome, &top.outcome) {
            // It moves while the run is pending.
            fill!(run.request, under.request; eligible);
            fill!(run.outcome, under.outcome; start, end, elapsed, node_list, exit_code, signal, suspended, cancelled_by);
            fill_resources(&mut run.outcome.allocated, &under.outcome.allocated);
            fill_usage(&mut run.usage, &under.usage);
        }
    }
    run.association = Arc::new(association);
    run
}

/// What was true while a run was pending or running says nothing about how it ended.
pub fn is_current(under: &Outcome, top: &Outcome) -> bool {
    under.state.is_none_or(|state| state.is_finished() || Some(state) == top.state)
}

fn fill_resources(top: &mut Resources, under: &Resources) {
    let typed = |gpus: &Option<Vec<Gpus>>| gpus.iter().flatten().any(|gpus| gpus.kind.is_some());
    // Without `AccountingStorageTRES`, sacct lists no GPUs or no types.
    let lists_more = top.gpu_count() == Some(0) && under.gpu_count() > Some(0);
    if lists_more || (top.gpu_count() == under.gpu_count() && !typed(&top.gpus)) {
        top.gpus = None;
    }
    fill!(top, under; cpus, nodes, memory, gpus, shards, billing);
}

pub fn fill_step(top: &mut StepRecord, under: &StepRecord) {
    fill!(top, under; name, state, start, elapsed, exit_code, signal, tasks, cpus, nodes, node_list);
    fill_usage(&mut top.usage, &under.usage);
}

/// Figures that share a method are taken together, so that each stays under its true method.
pub fn fill_usage(top: &mut Usage, under: &Usage) {
    if top.cpu.is_none() {
        fill!(top, under; cpu, system_cpu, cpu_method);
    }
    if top.peak_memory.is_none() {
        fill!(top, under; peak_memory, peak_node_memory, memory_method);
    }
    if top.io_method.is_none() || top.io_method == under.io_method {
        fill!(top, under; read_bytes, write_bytes, read_ops, write_ops, io_method);
    }
    if top.gpu_method.is_none() || top.gpu_method == under.gpu_method {
        fill!(top, under; gpu_permille, gpu_peak_memory, gpu_energy_joules, gpu_method);
    }
    fill!(top, under; energy_joules, peak_memory_with_cache, oom_kills, cpu_stall, memory_stall, io_stall);
}
