//! The fields of a run, a step and a step's node, under the names that scripts use.

use sledger_record::{Method, NodeRecord, StepRecord, Usage};

use crate::{
    model::run::Run,
    table::{Column, Value},
};

/// What `jobs` gives a program when no fields are named.
pub const STANDARD: &str = "cluster,job_id,job_id_raw,attempt,tasks,name,user,account,partition,qos,state,\
    exit_code,signal,submit,start,end,wait_s,elapsed_s,time_limit_s,nodes,node_list,cpus,gpus,gpu_type,mem_bytes,\
    cpu_used_s,peak_mem_bytes,peak_node_mem_bytes,read_bytes,write_bytes,read_ops,write_ops,cpu_efficiency,\
    mem_efficiency,gpu_utilization,gpu_peak_mem_bytes,source,caveat,eligible";

/// Splits off the fields from `eligible` on. Where a command adds columns of its own to a run's, those were
/// released first and keep their places.
pub fn split_off_later(columns: &mut Vec<Column<Run>>) -> Vec<Column<Run>> {
    let first = columns.iter().position(|column| column.heading.name == "eligible");
    columns.split_off(first.unwrap_or(columns.len()))
}

pub fn of_run() -> Vec<Column<Run>> {
    let column = Column::<Run>::new;
    let mut columns = vec![
        column("cluster", "CLUSTER", |run| run.association.cluster.as_ref().into()),
        column("job_id", "JOB", |run| run.id.to_string().into()),
        column("job_id_raw", "RAW ID", |run| run.id.raw.into()),
        column("attempt", "ATTEMPT", |run| run.attempt.into()),
        column("tasks", "TASKS", |run| run.id.tasks().into()),
        column("name", "NAME", |run| run.name().into()),
        column("user", "USER", |run| user_label(&run.association).into()),
        column("uid", "UID", |run| run.association.uid.into()),
        column("group", "GROUP", |run| run.association.group.as_ref().into()),
        column("gid", "GID", |run| run.association.gid.into()),
        column("account", "ACCOUNT", |run| run.association.account.as_ref().into()),
        column("partition", "PARTITION", |run| run.association.partition.as_ref().into()),
        column("qos", "QOS", |run| run.association.qos.as_ref().into()),
        column("state", "STATE", |run| run.state().into()),
        column("exit_code", "EXIT", |run| run.outcome.exit_code.into()),
        column("signal", "SIGNAL", |run| run.outcome.signal.into()),
        column("cancelled_by", "CANCELLED BY", |run| run.outcome.cancelled_by.into()),
        column("submit", "SUBMIT", |run| run.submit.into()),
        column("start", "START", |run| run.outcome.start.into()),
        column("end", "END", |run| run.outcome.end.into()),
        column("wait_s", "WAIT", |run| run.wait().into()),
        column("elapsed_s", "ELAPSED", |run| run.elapsed().into()),
        column("suspended_s", "SUSPENDED", |run| run.outcome.suspended.into()),
        column("time_limit_s", "LIMIT", |run| run.time_limit().into()),
        column("nodes", "NODES", |run| run.nodes().into()),
        column("node_list", "NODE LIST", |run| run.outcome.node_list.as_ref().into()),
        column("cpus", "CPUS", |run| run.cpus().into()),
        column("gpus", "GPUS", |run| run.gpus().into()),
        column("gpu_type", "GPU TYPE", |run| run.gpu_type().into()),
        column("shards", "SHARDS", |run| run.shards().into()),
        column("mem_bytes", "MEM", |run| run.memory().into()),
        column("req_nodes", "REQ NODES", |run| run.request.resources.nodes.into()),
        column("req_cpus", "REQ CPUS", |run| run.request.resources.cpus.into()),
        column("req_gpus", "REQ GPUS", |run| run.request.resources.gpu_count().into()),
        column("req_mem_bytes", "REQ MEM", |run| run.request.resources.memory.into()),
        column("cpu_efficiency", "CPU%", |run| Value::fraction(run.cpu_efficiency())),
        column("mem_efficiency", "MEM%", |run| Value::fraction(run.memory_efficiency())),
        column("time_efficiency", "TIME%", |run| Value::fraction(run.time_efficiency())),
    ];
    columns.extend(of_usage());
    columns.extend([
        column("comment", "COMMENT", |run| run.request.comment.as_ref().into()),
        column("work_dir", "FOLDER", |run| run.request.work_dir.as_ref().into()),
        column("source", "SOURCE", |run| run.source().into()),
        column("caveat", "CAVEAT", |run| run.caveat().into()),
        column("eligible", "ELIGIBLE", |run| run.request.eligible.into()),
    ]);
    columns
}

/// The user's name, or their uid where it has none.
pub fn user_label(association: &sledger_record::Association) -> Option<String> {
    association.user.as_ref().map(ToString::to_string).or_else(|| Some(association.uid?.to_string()))
}

pub fn of_step() -> Vec<Column<StepRecord>> {
    let column = Column::<StepRecord>::new;
    let mut columns = vec![
        column("step", "STEP", |step| step.id.to_string().into()),
        column("name", "NAME", |step| step.name.as_ref().into()),
        column("state", "STATE", |step| step.state.into()),
        column("exit_code", "EXIT", |step| step.exit_code.into()),
        column("signal", "SIGNAL", |step| step.signal.into()),
        column("start", "START", |step| step.start.into()),
        column("elapsed_s", "ELAPSED", |step| step.elapsed.into()),
        column("step_tasks", "TASKS", |step| step.tasks.into()),
        column("cpus", "CPUS", |step| step.cpus.into()),
        column("nodes", "NODES", |step| step.nodes.into()),
        column("node_list", "NODE LIST", |step| step.node_list.as_ref().into()),
    ];
    columns.extend(of_usage());
    columns
}

pub fn of_node() -> Vec<Column<NodeRecord>> {
    let column = Column::<NodeRecord>::new;
    let mut columns = vec![
        column("step", "STEP", |node| node.step.to_string().into()),
        column("node", "NODE", |node| (&node.node).into()),
        column("start", "START", |node| node.start().into()),
        column("elapsed_s", "ELAPSED", |node| {
            Value::Seconds(node.end_ms.abs_diff(node.start_ms) as f64 / 1000.0)
        }),
        column("step_tasks", "TASKS", |node| node.tasks.into()),
    ];
    columns.extend(of_usage());
    columns
}

trait Measured {
    fn usage(&self) -> &Usage;
}

macro_rules! measured {
    ($($type:ty),*) => {
        $(impl Measured for $type {
            fn usage(&self) -> &Usage {
                &self.usage
            }
        })*
    };
}

measured!(Run, StepRecord, NodeRecord);

fn of_usage<R: Measured>() -> Vec<Column<R>> {
    let column = Column::<R>::new;
    vec![
        column("cpu_used_s", "CPU USED", |row| row.usage().cpu.into()),
        column("cpu_user_s", "USER CPU", |row| row.usage().user_cpu().into()),
        column("cpu_system_s", "SYSTEM CPU", |row| row.usage().system_cpu.into()),
        column("peak_mem_bytes", "PEAK MEM", |row| row.usage().peak_memory.into()),
        column("peak_node_mem_bytes", "NODE PEAK", |row| row.usage().peak_node_memory.into()),
        column("peak_mem_with_cache_bytes", "WITH CACHE", |row| row.usage().peak_memory_with_cache.into()),
        column("oom_kills", "OOM KILLS", |row| row.usage().oom_kills.into()),
        column("read_bytes", "READ", |row| row.usage().read_bytes.into()),
        column("write_bytes", "WRITTEN", |row| row.usage().write_bytes.into()),
        column("read_ops", "READS", |row| row.usage().read_ops.into()),
        column("write_ops", "WRITES", |row| row.usage().write_ops.into()),
        column("cpu_stall_s", "CPU STALL", |row| row.usage().cpu_stall.into()),
        column("mem_stall_s", "MEM STALL", |row| row.usage().memory_stall.into()),
        column("io_stall_s", "I/O STALL", |row| row.usage().io_stall.into()),
        column("energy_j", "ENERGY J", |row| row.usage().energy_joules.into()),
        column("gpu_utilization", "GPU%", |row| Value::fraction(row.usage().gpu_utilization())),
        column("gpu_peak_mem_bytes", "GPU PEAK", |row| row.usage().gpu_peak_memory.into()),
        column("gpu_energy_j", "GPU ENERGY J", |row| row.usage().gpu_energy_joules.into()),
        column("cpu_method", "CPU METHOD", |row| row.usage().cpu_method.map(Method::describe).into()),
        column("mem_method", "MEM METHOD", |row| row.usage().memory_method.map(Method::describe).into()),
        column("io_method", "I/O METHOD", |row| row.usage().io_method.map(Method::describe).into()),
        column("gpu_method", "GPU METHOD", |row| row.usage().gpu_method.map(Method::describe).into()),
    ]
}

#[derive(Debug, thiserror::Error)]
#[error("there is no field {name:?}; the fields are {}", known.join(", "))]
pub struct UnknownField {
    name: String,
    known: Vec<&'static str>,
}

/// The columns in a comma list, in its order. `all` stands for every one.
pub fn select<R>(all: &[Column<R>], list: &str) -> Result<Vec<Column<R>>, UnknownField> {
    let mut selected = Vec::new();
    for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        match all.iter().find(|column| is_called(column.heading.name, name)) {
            Some(column) => selected.push(*column),
            None if name.eq_ignore_ascii_case("all") => selected.extend(all),
            None => {
                return Err(UnknownField {
                    name: name.into(),
                    known: all.iter().map(|column| column.heading.name).collect(),
                });
            }
        }
    }
    Ok(selected)
}

/// Letter case, underscores and the unit may be left out, so sacct's `JobID` and `Elapsed` work too.
fn is_called(field: &str, typed: &str) -> bool {
    let plain = |name: &str| name.replace(['_', '-'], "").to_ascii_lowercase();
    let without_unit = field.strip_suffix("_s").or(field.strip_suffix("_bytes")).unwrap_or(field);
    [field, without_unit].iter().any(|name| plain(name) == plain(typed))
        || (field == "name" && plain(typed) == "jobname")
}

/// For lists that the program itself spells out.
pub fn named<R>(all: &[Column<R>], list: &str) -> Vec<Column<R>> {
    select(all, list).expect("the list names only fields that exist")
}

/// Leaves out the columns in which no row has a value.
pub fn with_values<R>(mut columns: Vec<Column<R>>, rows: &[R]) -> Vec<Column<R>> {
    columns.retain(|column| rows.iter().any(|row| column.of(row) != Value::Unknown));
    columns
}
