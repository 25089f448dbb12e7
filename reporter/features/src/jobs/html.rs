//! Lists of jobs, arrays and a workflow's jobs.

use jiff::tz::TimeZone;
use sledger_draw::html::{
    figure,
    links::Links,
    table,
    table::{Caption, Cell, Head, Table, chosen},
};
use sledger_model::{
    calendar, fields,
    run::Run,
    table::{Column, Heading, Value, human},
    why,
};
use sledger_record::State;

use super::{arrays::Array, browse::Entry};
use crate::{top, workflows::WorkflowJob};

pub const USUAL: &str = "job_id,name,user,state,submit,elapsed_s,cpus,cpu_efficiency,mem_bytes,mem_efficiency,gpus,gpu_utilization";
pub const ENDED: &str =
    "job_id,name,user,state,end,elapsed_s,cpus,cpu_efficiency,mem_bytes,mem_efficiency,gpu_utilization";
pub const FAILED: &str = "job_id,name,user,state,end,why";
const ON_PHONES: &str = "job_id,name,state,elapsed_s,why,alerts,rule";

fn spell(name: &str, value: &Value, zone: &TimeZone) -> String {
    match value {
        Value::Time(time) => calendar::local(*time, zone).strftime("%Y-%m-%d %H:%M").to_string(),
        // Its own texts have been cut already.
        _ if name == "why" => human::value(value, zone),
        _ => table::text(value, zone),
    }
}

/// `list` names fields of `top`. Those that say nothing of these runs are left out.
pub fn runs(caption: impl Into<Caption>, list: &str, runs: &[Run], links: &Links, zone: &TimeZone) -> Table {
    let derived = fields::DERIVED.iter().map(|field| field.column());
    let all =
        Vec::from_iter(top::columns().into_iter().chain(derived).chain(sledger_model::books::columns()));
    let mut columns = Vec::from_iter(chosen(&all, list).into_iter().map(fields::for_people));
    let is_of_one = links.scope().get("me").or(links.scope().get("user")).is_some();
    columns.retain(|column| match column.heading.name {
        "user" if is_of_one => runs.iter().any(|run| column.of(run) != column.of(&runs[0])),
        "gpus" => runs.iter().any(|run| run.gpus() > Some(0)),
        _ => true,
    });
    let table = Table::spelt(caption, &columns, runs, |name, value| spell(name, value, zone));
    let table = table.linking("job_id", runs.iter().map(|run| links.run(run)));
    let has_why = table.headings.iter().any(|head| head.name == "why");
    // They are the first of a longer list.
    Table {
        is_fixed: true,
        ..table.on_phones(if has_why { "job_id,name,user,submit,end,why" } else { ON_PHONES })
    }
}

/// An array's row has what holds for all its tasks together.
pub fn entries(list: &str, entries: &[Entry], links: &Links, zone: &TimeZone) -> Table {
    let mut table =
        runs("", list, &Vec::from_iter(entries.iter().map(|entry| entry.run.clone())), links, zone);
    for (row, Entry { run, folded }) in table.rows.iter_mut().zip(entries) {
        let Some(array) = folded.as_deref() else { continue };
        let of_array = |name| chosen(&Array::columns(), name)[0].of(array);
        for (cell, head) in row.iter_mut().zip(&table.headings) {
            let with = |value: Value| Cell::of(head.name, &value, spell(head.name, &value, zone));
            *cell = match head.name {
                "job_id" => {
                    Cell { link: links.whole_of(run), ..Cell::plain(&format!("{}_*", run.id.lead())) }
                }
                "state" => states(array),
                "name" => with(Array::RULE_OR_NAME.of(array)),
                "user" | "submit" => with(of_array(head.name)),
                "elapsed_s" => match of_array("elapsed_max_s") {
                    Value::Unknown => with(Value::Unknown),
                    longest => Cell::plain(&format!("≤ {}", table::text(&longest, zone))),
                },
                "cpus" => with(of_array("req_cpus")),
                "gpus" => with(of_array("req_gpus")),
                "mem_bytes" => with(of_array("req_mem_bytes")),
                "cpu_efficiency" | "mem_efficiency" | "gpu_utilization" => with(of_array(head.name)),
                _ => with(Value::Unknown),
            };
        }
    }
    table
}

/// How many of its tasks are in each state, without the states that have none.
pub fn tasks_by_state(array: &Array) -> Vec<(Option<State>, u64)> {
    let of =
        |column: &Column<Array>| Some((column.heading.name.parse().ok(), column.of(array).number()? as u64));
    Array::BY_STATE.iter().filter_map(of).filter(|(_, tasks)| *tasks > 0).collect()
}

/// `2 of 12 failed`: what most needs a look.
pub fn states(array: &Array) -> Cell {
    let by_state = tasks_by_state(array);
    let count = |is: fn(State) -> bool| -> u64 {
        by_state.iter().filter(|(state, _)| state.is_some_and(is)).map(|(_, tasks)| tasks).sum()
    };
    let all = chosen(&Array::columns(), "tasks")[0].of(array).number();
    let kinds = [
        (count(State::is_failure), "failed", "bad"),
        (count(|state| state == State::Running), "running", "live"),
        (count(|state| state == State::Pending), "pending", "warn"),
        (count(|state| state == State::Cancelled), "cancelled", "plain"),
        (count(|state| state == State::Completed), "completed", "good"),
    ];
    let (text, tone) = match (kinds.into_iter().find(|(tasks, ..)| *tasks > 0), all) {
        (Some((tasks, word, tone)), Some(all)) if all > tasks as f64 => {
            (format!("{} of {} {word}", figure(tasks as f64), figure(all)), tone)
        }
        (Some((tasks, word, tone)), _) => (format!("{} {word}", figure(tasks as f64)), tone),
        (None, all) => (all.map_or("Array".into(), |all| format!("{} tasks", figure(all))), "plain"),
    };
    Cell { text, tone: Some(tone), ..Cell::default() }
}

/// `list` names the run's fields that follow the workflow's own.
pub fn of_workflow(
    caption: impl Into<Caption>,
    list: &str,
    jobs: &[WorkflowJob],
    links: &Links,
    zone: &TimeZone,
) -> Table {
    let mut own = chosen(&WorkflowJob::columns(), "rule,wildcards,try");
    own.insert(0, Column::new("job_id", "Job", |job| job.id().into()));
    let mut table = Table::new(caption, &own, jobs, zone);
    for column in chosen(&top::columns(), list) {
        let Heading { name, title } = column.heading;
        let value =
            |job| if name == "why" { why_of(job).into() } else { WorkflowJob::run_field(job, &column) };
        let values: Vec<Value> = jobs.iter().map(value).collect();
        if values.iter().any(|value| *value != Value::Unknown) {
            table.headings.push(Head {
                name,
                title,
                is_numeric: values.iter().any(Value::is_numeric),
                ..Head::default()
            });
            let cells = values.iter().map(|value| Cell::of(name, value, spell(name, value, zone)));
            table.rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
        }
    }
    let links = jobs.iter().map(|job| links.run(job.run.as_ref()?));
    table.linking("job_id", links).on_phones(ON_PHONES)
}

fn why_of(job: &WorkflowJob) -> Option<String> {
    let of_engine = || job.has_failed().then(|| "The workflow reported an error.".to_owned());
    job.run.as_ref().and_then(why::sentence).or_else(of_engine)
}
