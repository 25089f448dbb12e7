//! A job or a step from sacct's JSON, whose shape has changed with most releases since 21.08.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use sledger_record::{
    Association, Bytes, JobId, JobRecord, MemoryPer, Millis, Outcome, Part, Provenance, Request, Resources,
    Seconds, State, StepRecord, TaskRange, Text, TimeLimit, Timestamp, Usage, Witness, tres,
};

use crate::sacct::{
    self,
    usage::{self, Figures, Samples},
    value,
};

/// Slurm's `NO_VAL`, and above it `INFINITE`.
const UNSET: u64 = 0xffff_fffe;
/// Slurm's limit for `MaxArraySize`.
const MAX_ARRAY_SIZE: usize = 4_000_001;

/// A plain number, or from 23.02 `{"set": true, "infinite": false, "number": 3}`.
fn number(value: &Value) -> Option<u64> {
    let number = value.as_u64().or_else(|| value["number"].as_u64().filter(|_| value["set"] == true))?;
    (number < 1 << 62).then_some(number)
}

fn small(value: &Value) -> Option<u32> {
    number(value).filter(|number| *number < UNSET).map(|number| number as u32)
}

fn positive(value: &Value) -> Option<u32> {
    small(value).filter(|number| *number > 0)
}

fn time(value: &Value) -> Option<Timestamp> {
    positive(value).map(|seconds| Timestamp(seconds.into()))
}

/// A negative length has wrapped around.
fn seconds(value: &Value) -> Option<Seconds> {
    number(value).filter(|seconds| i32::try_from(*seconds).is_ok()).map(Seconds)
}

fn text(value: &Value) -> Option<Text> {
    Text::non_empty(value.as_str()?)
}

/// One word, or from 23.11 a list of the base state and its flags.
fn state(value: &Value) -> Result<State> {
    let words = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let states = words.iter().filter_map(|word| Some(value::state(word.as_str()?)?.0));
    // The flags that name a state of their own come last in `State`.
    states.max().ok_or_else(|| anyhow!("the state is {value:.60}, which is not a valid job state"))
}

fn exit(value: &Value, state: State) -> (Option<u32>, Option<u32>) {
    if let Some(signal) = positive(&value["signal"]["id"]).or(positive(&value["signal"]["signal_id"])) {
        return (Some(0), Some(signal));
    }
    // Up to 23.02, whose status is one word, every exit code is given as 0.
    let is_true = value["status"].is_array() || state == State::Completed;
    let code = small(&value["return_code"]).filter(|code| is_true || *code > 0);
    (code, code.map(|_| 0))
}

/// Each entry of a list of TRES under the name that sacct prints for it.
fn entries(list: &Value) -> impl Iterator<Item = (String, u64)> {
    list.as_array().into_iter().flatten().filter_map(|entry| {
        let kind = entry["type"].as_str()?;
        let name = text(&entry["name"]).map_or_else(|| kind.to_owned(), |name| format!("{kind}/{name}"));
        Some((name, number(&entry["count"])?))
    })
}

fn resources(list: &Value) -> Result<Resources> {
    let printed: Vec<String> = entries(list).map(|(name, count)| format!("{name}={count}")).collect();
    Ok(tres::parse(&printed.join(","))?)
}

fn figures(list: &Value) -> Figures {
    let mut figures = Figures::default();
    for (name, count) in entries(list) {
        match name.as_str() {
            "cpu" => figures.cpu = Some(Millis(count)),
            "mem" => figures.memory = Some(Bytes(count)),
            "fs/disk" => figures.disk = Some(Bytes(count)),
            "gres/gpumem" => figures.gpu_memory = Some(Bytes(count)),
            "gres/gpuutil" => figures.gpu_percent = Some(count),
            _ => {}
        }
    }
    figures
}

fn cpu_usage(times: &Value) -> Usage {
    let millis = |time: &Value| {
        Some(
            Millis(number(&time["seconds"])?.saturating_mul(1000))
                + Millis(number(&time["microseconds"])? / 1000),
        )
    };
    let mut usage = Usage::default();
    usage::set_cpu(&mut usage, millis(&times["total"]), millis(&times["system"]));
    usage
}

fn id(job: &Value) -> Result<JobId> {
    let raw = positive(&job["job_id"]).context("the job has no job_id")?;
    let (array, het) = (&job["array"], &job["het"]);
    let part = match (positive(&array["job_id"]), text(&array["task"])) {
        (Some(array_id), Some(tasks)) => {
            let throttle = small(&array["limits"]["max"]["running"]["tasks"]).unwrap_or(0);
            Some(Part::Range { array: array_id, tasks: task_range(&tasks, throttle)? })
        }
        (Some(array_id), None) => {
            small(&array["task_id"]).map(|index| Part::Task { array: array_id, index: Some(index) })
        }
        (None, _) => (positive(&het["job_id"]).zip(small(&het["job_offset"])))
            .map(|(leader, offset)| Part::Component { leader, offset }),
    };
    Ok(JobId { raw: Some(raw), part })
}

/// Pending tasks come as slurmdbd keeps them: a hexadecimal bitmap.
fn task_range(tasks: &str, throttle: u32) -> Result<TaskRange> {
    let Some(digits) = tasks.strip_prefix("0x") else { return Ok(TaskRange(tasks.into())) };
    ensure!(digits.len() <= MAX_ARRAY_SIZE.div_ceil(4) + 16, "the array has more tasks than Slurm allows");
    let mut indices = Vec::new();
    for (place, digit) in (0..).zip(digits.chars().rev()) {
        let bits = digit.to_digit(16).context("the array's tasks are not a valid bitmap")?;
        indices.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| place * 4 + bit));
    }
    Ok(TaskRange::describe(&indices, throttle))
}

fn time_limit(value: &Value) -> Option<TimeLimit> {
    if value["infinite"] == true || value == "Infinity" {
        return Some(TimeLimit::Unlimited);
    }
    positive(value).map(|minutes| TimeLimit::Limited(Seconds(u64::from(minutes) * 60)))
}

/// Everywhere else, a `*` marks the user's default.
fn wckey(value: &Value) -> Option<Text> {
    let key = value["wckey"].as_str()?;
    let is_default =
        value["flags"].as_array().is_some_and(|flags| flags.contains(&"ASSIGNED_DEFAULT".into()));
    if is_default { Some(format!("*{}", key.trim_start_matches('*')).into()) } else { Text::non_empty(key) }
}

pub fn job(job: &Value) -> Result<JobRecord> {
    let (id, times) = (id(job)?, &job["time"]);
    let state = state(&job["state"]["current"])?;
    let (exit_code, signal) = exit(&job["exit_code"], state);
    let submit = time(&times["submission"]);
    let mut outcome = Outcome {
        state: Some(state),
        start: time(&times["start"]),
        end: time(&times["end"]),
        elapsed: seconds(&times["elapsed"]),
        allocated: resources(&job["tres"]["allocated"])?,
        node_list: text(&job["nodes"]),
        exit_code,
        signal,
        suspended: seconds(&times["suspended"]),
        cancelled_by: None,
        canceller: text(&job["kill_request_user"]).filter(|_| state == State::Cancelled),
        failed_node: text(&job["failed_node"]),
    };
    let had_no_nodes =
        outcome.node_list.as_deref() == Some(value::NO_NODES) && outcome.elapsed <= Some(Seconds(0));
    sacct::tidy(&mut outcome, submit, state == State::Pending || had_no_nodes);

    let mut requested = resources(&job["tres"]["requested"])?;
    requested.cpus = requested.cpus.or(positive(&job["required"]["CPUs"]));
    let request = Request {
        name: text(&job["name"]),
        time_limit: time_limit(&times["limit"]),
        resources: requested,
        restarts: small(&job["restart_cnt"]),
        comment: text(&job["comment"]["job"]),
        work_dir: text(&job["working_directory"]),
        eligible: time(&times["eligible"]),
        priority: small(&job["priority"]),
        reason: text(&job["state"]["reason"]).filter(|reason| !value::is_blank(reason)),
        submit_line: text(&job["submit_line"]),
        held_by: None,
        script_path: None,
        stdout_path: text(&job["stdout"]),
        stderr_path: job["stderr"].as_str().map(Into::into),
        wckey: wckey(&job["wckey"]),
        constraints: text(&job["constraints"]),
        reservation: text(&job["reservation"]["name"]),
        layout: positive(&job["required"]["memory_per_cpu"]).map(|_: u32| MemoryPer::Cpu.into()),
    };
    let association = Association {
        cluster: text(&job["cluster"]),
        user: text(&job["user"]).or(text(&job["association"]["user"])),
        group: text(&job["group"]),
        account: text(&job["account"]),
        partition: text(&job["partition"]),
        qos: text(&job["qos"]),
        ..Association::default()
    };
    let usage = cpu_usage(times);
    let name_is_looked_up = text(&job["association"]["user"]).is_none().then_some(true);
    Ok(JobRecord {
        witness: Witness::Sacct,
        id,
        submit,
        association,
        request,
        outcome,
        usage,
        provenance: Some(Provenance { name_is_looked_up, ..Provenance::default() }),
        ..JobRecord::default()
    })
}

/// The step, and its place if it is one component of a heterogeneous step.
pub fn step(step: &Value) -> Result<(StepRecord, Option<u32>)> {
    // The id is `0` or `"batch"` up to 22.05, an object in 23.02, and then `"13.batch"`.
    let named = &step["step"]["id"];
    let given = named.get("step_id").unwrap_or(named);
    let printed = given.as_str().map_or_else(|| given.to_string(), str::to_owned);
    let (id, component) = value::step(printed.rsplit('.').next().unwrap_or_default())
        .ok_or_else(|| anyhow!("the step's id is {given:.60}, which is not a valid step id"))?;
    let component =
        component.or(small(&step["step"]["het"]["component"])).or(small(&named["step_het_component"]));

    let (times, tres) = (&step["time"], &step["tres"]);
    let state = state(&step["state"])?;
    let (exit_code, signal) =
        if state.is_finished() { exit(&step["exit_code"], state) } else { (None, None) };
    let allocated = resources(&tres["allocated"])?;
    let mut record = StepRecord {
        id,
        name: text(&step["step"]["name"]).filter(|name| !sacct::repeats_id(name, id)),
        state: Some(state),
        start: time(&times["start"]),
        elapsed: seconds(&times["elapsed"]),
        exit_code,
        signal,
        tasks: positive(&step["tasks"]["count"]),
        cpus: allocated.cpus,
        nodes: positive(&step["nodes"]["count"]),
        node_list: text(&step["nodes"]["range"]),
        usage: Usage::default(),
    };
    let mut usage = cpu_usage(times);
    usage.energy_joules = number(&step["statistics"]["energy"]["consumed"]).filter(usage::is_energy);
    // What a step read is filed under "requested", and what it wrote under "consumed".
    let samples = Samples {
        total: figures(&tres["requested"]["total"]),
        average: figures(&tres["requested"]["average"]),
        largest: Figures::default(),
        written: [figures(&tres["consumed"]["total"]).disk, figures(&tres["consumed"]["average"]).disk, None],
        gpus: allocated.gpu_count(),
    };
    samples.add_to(&mut usage, &record);
    record.usage = usage;
    Ok((record, component))
}
