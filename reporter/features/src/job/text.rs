//! One run in full, for people.

use std::{
    fmt::Display,
    io::{self, Write},
};

use jiff::tz::TimeZone;
use sledger_draw::Style;
use sledger_model::{
    books::Books,
    fields,
    gpu_share::CARD,
    merge,
    money::Money,
    output_path, recurring,
    run::{Run, RunDetail},
    table::human::{self, bytes, count, duration, percent},
    verdict, why,
};
use sledger_record::{Method, Seconds, State, Text, TimeLimit, Timestamp};

use super::{exit_code_and_signal, held_cpu_seconds, next_time, unused};
use crate::{
    books::{energy_in_words, unpriced},
    job::topic::Topic,
    top,
};

/// On a terminal, longer lists of steps and nodes are cut here, unless they were asked for.
const MOST_ROWS: usize = 30;

/// What a table shows of a step or a node.
pub const USAGE_FIELDS: &[&str] = &[
    "elapsed_s",
    "step_tasks",
    "cpu_used_s",
    "peak_mem_bytes",
    "read_bytes",
    "write_bytes",
    "read_ops",
    "write_ops",
    "gpu_utilization",
];

/// `of_wait` tell when a pending run will start.
pub fn write(
    out: &mut impl Write,
    detail: &RunDetail,
    of_wait: &[(Topic, Option<String>)],
    style: &Style,
) -> io::Result<()> {
    let run = &detail.run;
    let mut named = Vec::new();
    if let Some(sentence) = why::sentence(run) {
        writeln!(out, "{}", human::printable(&sentence))?;
        for (topic, path) in files(run).into_iter().filter(|_| !run.never_started()) {
            let Some(path) = path else { continue };
            named.push(topic);
            writeln!(out, "Its {}: {}", topic.label().to_lowercase(), human::printable(&path))?;
        }
    }
    let attempt = (run.attempt > 0).then(|| format!("attempt {}", run.attempt));
    let raw = run.id.raw.filter(|_| run.id.member().is_some()).map(|raw| format!("id {raw}"));
    let tasks = run.id.tasks().filter(|tasks| *tasks > 1).map(|tasks| count(tasks, "task"));
    let asides = join([raw, tasks, attempt]).map_or(String::new(), |asides| format!(" ({asides})"));
    writeln!(out, "Job {}{asides}  {}", run.id, human::printable(run.rule_or_name().unwrap_or_default()))?;

    let mut lines = Vec::from(detail_lines(run, &style.zone));
    let after_start = lines.iter().position(|(topic, _)| *topic == Topic::Waited).unwrap_or(lines.len());
    lines.splice(after_start..after_start, of_wait.iter().cloned());
    write_lines(out, lines.into_iter().filter(|(topic, _)| !named.contains(topic)))?;
    write_lines(out, [correction_line(detail)])?;
    if !run.never_started() {
        writeln!(out)?;
        write_lines(out, usage_lines(run))?;
    }

    super::timeline_plot::write_sparklines(out, &detail.node_records)?;

    write_list(out, style, super::programs::columns(), &merge::programs(&detail.node_records), "--programs")?;
    write_list(out, style, super::cards::columns(), &merge::cards(&detail.node_records), "--gpus")?;
    let steps = merge::steps(detail);
    let columns = fields::named(&fields::of_step(), &format!("step,name,state,{}", USAGE_FIELDS.join(",")));
    write_list(out, style, columns, &steps, "--steps")?;
    if detail.node_records.iter().any(|record| record.node != detail.node_records[0].node) {
        let columns = fields::named(&fields::of_node(), &format!("step,node,{}", USAGE_FIELDS.join(",")));
        write_list(out, style, columns, &merge::nodes(detail), "--nodes")?;
    }
    Ok(())
}

fn files(run: &Run) -> [(Topic, Option<String>); 2] {
    [(Topic::Output, output_path::resolve(run)), (Topic::Errors, output_path::of_errors_alone(run))]
}

pub fn detail_lines(run: &Run, zone: &TimeZone) -> [(Topic, Option<String>); 16] {
    let [output, errors] = files(run);
    let time = |time| human::time(time, zone);
    let waited = |start| {
        run.wait().map_or(time(start), |wait| format!("{}, after waiting {}", time(start), span(wait)))
    };
    let text = |text: &Option<Text>| text.as_ref().map(ToString::to_string);
    [
        (Topic::User, owner(run)),
        (Topic::State, state(run)),
        (Topic::Submitted, run.submit.map(time)),
        (
            Topic::Started,
            run.outcome.start.map(waited).or_else(|| run.never_started().then(|| unstarted(run, zone))),
        ),
        (Topic::Waited, why::waited(run).filter(|_| run.state() != Some(State::Pending))),
        (Topic::Ended, run.outcome.end.map(time)),
        (Topic::Resources, resources(run)),
        (Topic::Scheduling, scheduling(run)),
        (Topic::Workflow, run.name().and_then(recurring::workflow_run).map(String::from)),
        (Topic::Folder, text(&run.request.work_dir)),
        (Topic::Script, text(&run.request.script_path)),
        (Topic::Command, text(&run.request.submit_line)),
        output,
        errors,
        (Topic::Comment, text(&run.request.comment)),
        (Topic::Source, Some(run.source().into_owned())),
    ]
}

pub fn correction_line(detail: &RunDetail) -> (Topic, Option<String>) {
    (Topic::Corrected, merge::corrections::latest(&detail.run, &detail.job_records))
}

fn unstarted(run: &Run, zone: &TimeZone) -> String {
    match run.request.eligible.filter(|eligible| *eligible > Timestamp::now()) {
        _ if run.state() != Some(State::Pending) => "never".into(),
        Some(eligible) => format!("not before {}", human::time(eligible, zone)),
        None => "not yet".into(),
    }
}

pub fn write_lines(
    out: &mut impl Write,
    lines: impl IntoIterator<Item = (Topic, Option<String>)>,
) -> io::Result<()> {
    let mut known = lines.into_iter().filter_map(|(label, text)| Some((label.label(), text?)));
    known.try_for_each(|(label, text)| writeln!(out, "  {label:<10} {}", human::printable(&text)))
}

fn write_list<R>(
    out: &mut impl Write,
    style: &Style,
    columns: Vec<super::Column<R>>,
    rows: &[R],
    flag: &str,
) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let most = style.most_rows(None, MOST_ROWS);
    style.write(&mut *out, &fields::with_values(columns, rows), rows.iter().take(most))?;
    if rows.len() > most {
        writeln!(out, "The first {MOST_ROWS} of {}; {flag} lists all.", rows.len())?;
    }
    Ok(())
}

fn owner(run: &Run) -> Option<String> {
    let association = &run.association;
    join([
        fields::user_label(association),
        labelled("group", &association.group),
        labelled("account", &association.account),
        labelled("partition", &association.partition),
        labelled("QOS", &association.qos),
        labelled("cluster", &association.cluster),
    ])
}

fn scheduling(run: &Run) -> Option<String> {
    let request = &run.request;
    join([
        labelled("priority", &request.priority),
        labelled("reservation", &request.reservation),
        labelled("constraints", &request.constraints),
        labelled("wckey", &request.wckey),
        labelled("billing", &run.billing_millionths().map(|millionths| millionths as f64 / 1e6)),
    ])
}

fn labelled(label: &str, value: &Option<impl Display>) -> Option<String> {
    value.as_ref().map(|value| format!("{label} {value}"))
}

fn state(run: &Run) -> Option<String> {
    let outcome = &run.outcome;
    let (exit_code, signal) = exit_code_and_signal(run);
    join([
        Some(outcome.state.map_or("unknown", State::name).to_owned()),
        labelled("by", &why::canceller(run)),
        exit_code.map(|code| format!("exit code {code}")),
        signal.map(|signal| format!("signal {signal}")),
    ])
}

fn resources(run: &Run) -> Option<String> {
    let gpus = run.gpus_by_type().unwrap_or_default().iter().map(|gpus| {
        let noun = gpus.kind.as_ref().map_or("GPU".to_owned(), |kind| format!("{kind} GPU"));
        Some(count(gpus.count.into(), &noun))
    });
    let held = join(
        [
            run.cpus().map(|cpus| count(cpus.into(), "CPU")),
            run.memory().map(|memory| bytes(memory.0 as f64) + " of memory"),
        ]
        .into_iter()
        .chain(gpus)
        .chain([run.shards().map(|shards| count(shards.into(), "GPU shard")), part_of_card(run)]),
    )?;
    let nodes = run
        .outcome
        .node_list
        .as_ref()
        .map(ToString::to_string)
        .or(run.nodes().map(|nodes| count(nodes.into(), "node")));
    Some(nodes.map_or(held.clone(), |nodes| format!("{held} on {nodes}")))
}

/// For MIG slices and shards.
fn part_of_card(run: &Run) -> Option<String> {
    let share = run.gpu_millionths().filter(|share| *share != u64::from(run.gpus().unwrap_or(0)) * CARD)?;
    Some(format!("counted as {} GPUs", human::fixed(share as f64 / CARD as f64, 2)))
}

pub fn usage_lines(run: &Run) -> [(Topic, Option<String>); 17] {
    let usage = &run.usage;
    let size = |size: sledger_record::Bytes| bytes(size.0 as f64);
    let cpu_time = |time: sledger_record::Millis| duration(time.seconds());
    let not_measured = || {
        Some(
            if run.is_running() && run.sample.is_none() { "no snapshot so far" } else { "not measured" }
                .to_owned(),
        )
    };
    let is_stale = run.sample.as_ref().is_some_and(|sample| sample.is_stale(Timestamp::now()));

    let limit = match run.request.time_limit {
        Some(TimeLimit::Unlimited) => ", no limit".to_owned(),
        _ => out_of(run.time_limit().map(span), run.time_efficiency()),
    };
    let time = join([
        run.elapsed().map(|elapsed| span(elapsed) + &limit),
        run.time_left().map(|left| span(left) + " left"),
        run.outcome
            .suspended
            .filter(|suspended| suspended.0 > 0)
            .map(|suspended| format!("suspended for {}", span(suspended))),
    ]);
    let cpu_held = held_cpu_seconds(run).map(duration);
    let cpu = join([
        usage.cpu.map(|used| cpu_time(used) + &out_of(cpu_held, run.cpu_efficiency())),
        usage.user_cpu().map(|user| format!("user {}", cpu_time(user))),
        usage.system_cpu.map(|system| format!("system {}", cpu_time(system))),
    ]);
    let memory = join([
        usage.peak_memory.map(|peak| {
            format!("peak {}{}", size(peak), out_of(run.memory().map(size), run.memory_efficiency()))
        }),
        usage
            .peak_node_memory
            .filter(|_| run.nodes() != Some(1))
            .map(|peak| format!("{} on the fullest node", size(peak))),
        usage
            .memory_doubt
            .filter(|_| run.memory_may_be_low())
            .map(|doubt| format!("perhaps {} more", size(doubt))),
        usage.peak_memory_with_cache.map(|peak| format!("{} with file cache", size(peak))),
        usage.peak_swap.filter(|swap| swap.0 > 0).map(|swap| format!("up to {} in swap", size(swap))),
        usage.oom_kills.filter(|kills| *kills > 0).map(|kills| count(kills, "OOM kill")),
    ]);
    let moved = |verb, moved: Option<_>, calls: Option<u64>, noun| {
        Some(format!(
            "{verb} {}{}",
            size(moved?),
            calls
                .filter(|calls| *calls > 0)
                .map_or(String::new(), |calls| format!(" in {}", count(calls, noun)))
        ))
    };
    let io = join([
        moved("read", usage.read_bytes, usage.read_ops, "call"),
        moved("wrote", usage.write_bytes, usage.write_ops, "call"),
    ]);
    let storage = join([
        moved("read", usage.storage_read_bytes, usage.storage_read_ops, "request"),
        moved("wrote", usage.storage_write_bytes, usage.storage_write_ops, "request"),
    ]);
    let gpu = join([
        usage.gpu_method.map(|_| {
            usage
                .gpu_utilization()
                .map_or("utilisation unknown".into(), |busy| format!("{} busy", percent(busy)))
        }),
        usage.gpu_peak_memory.map(|peak| format!("peak {} of GPU memory", size(peak))),
        usage.gpu_energy_joules.map(energy),
    ]);
    let stalls = [(usage.cpu_stall, "CPU"), (usage.memory_stall, "memory"), (usage.io_stall, "I/O")];
    let stalled = join(stalls.map(|(stall, on)| {
        stall.filter(|stall| stall.0 > 0).map(|stall| format!("{} on {on}", cpu_time(stall)))
    }));

    let idle = unused(run);
    let hours = |hours: Option<f64>, unit| {
        hours.filter(|hours| *hours > 0.0).map(|hours| format!("{} {unit} hours", human::number(hours)))
    };
    let unused = join([
        hours(idle.cpu_hours, "CPU"),
        idle.memory.filter(|memory| memory.0 > 0).map(|memory| size(memory) + " of memory"),
        hours(idle.gpu_hours, "GPU"),
    ]);
    [
        (Topic::Time, time),
        (if is_stale { Topic::LastSeen } else { Topic::Now }, present(run)),
        (Topic::Cpu, by_method(cpu, usage.cpu_method).or_else(not_measured)),
        (Topic::Memory, by_method(memory, usage.memory_method).or_else(not_measured)),
        (Topic::Io, by_method(io, usage.io_method).or_else(not_measured)),
        (Topic::Storage, by_method(storage, usage.storage_method)),
        (
            Topic::Gpu,
            by_method(gpu, usage.gpu_method).or_else(|| not_measured().filter(|_| run.gpus() > Some(0))),
        ),
        (Topic::GpuErrors, why::xids(run)),
        (Topic::Stalled, stalled),
        (
            Topic::CpuEnergy,
            usage
                .cpu_energy
                .map(|own| energy(own.into()) + "  [RAPL, shared among the node's jobs by CPU time]"),
        ),
        (Topic::Energy, own_energy(run)),
        (Topic::Cost, run.books.as_deref().and_then(cost)),
        (Topic::Alerts, top::alert_words(run)),
        (Topic::Unused, unused),
        (Topic::Verdict, verdict::sentence(run)),
        (Topic::NextTime, next_time(run).map(String::from)),
        (Topic::Caveat, run.caveat().map(String::from)),
    ]
}

fn own_energy(run: &Run) -> Option<String> {
    let books = run.books.as_ref()?;
    let [cpu_hours, gpu_hours] = books.energy.left_out_hours();
    let own = energy_in_words(books).map(|words| match (cpu_hours > 0.0, gpu_hours > 0.0) {
        (true, _) => words + "; without its CPUs",
        (_, true) => words + "; without its GPUs",
        _ => words,
    });
    let of_nodes = run.usage.energy_joules.filter(|_| books.energy.has_shared_nodes || own.is_none());
    let of_nodes =
        of_nodes.map(|joules| format!("its nodes took {}, with all that ran on them", energy(joules)));
    own.into_iter().chain(of_nodes).reduce(|own, of_nodes| own + "; " + &of_nodes)
}

pub fn cost(books: &Books) -> Option<String> {
    let so_far = if books.provisional_cost() > Some(Money(0)) { " so far" } else { "" };
    let cost = books.cost().map(|cost| format!("{}{so_far}", cost.in_currency(books.currency.as_ref())));
    cost.into_iter().chain(unpriced(books)).reduce(|cost, unpriced| cost + "; " + &unpriced)
}

/// What the snapshots of a running job say.
fn present(run: &Run) -> Option<String> {
    let sample = run.sample.as_ref().filter(|_| run.is_running())?;
    let figures = join([
        sample.cpus.map(|cpus| format!("{} cores busy", human::fixed(cpus as f64 / 1e6, 2))),
        sample.memory.map(|memory| bytes(memory.0 as f64) + " of memory"),
        sample.gpu_permille.map(|permille| format!("GPUs {} busy", percent(f64::from(permille) / 1000.0))),
    ])?;
    Some(format!("{figures} ({} ago)", span(top::age(run)?)))
}

fn out_of(held: Option<String>, share: Option<f64>) -> String {
    held.zip(share).map_or(String::new(), |(held, share)| format!(" of {held} ({})", percent(share)))
}

fn by_method(figures: Option<String>, method: Option<Method>) -> Option<String> {
    Some(figures? + &method.map_or(String::new(), |method| format!("  [{}]", method.describe())))
}

fn span(length: Seconds) -> String {
    duration(length.0 as f64)
}

fn energy(joules: u64) -> String {
    format!("{} Wh", human::number(joules as f64 / 3600.0))
}

fn join(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    parts.into_iter().flatten().reduce(|joined, part| joined + ", " + &part)
}
