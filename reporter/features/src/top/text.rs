//! What `top` prints.

use std::io::{self, Write};

use sledger_draw::Style;
use sledger_model::{
    answer::Answer,
    fields,
    run::Run,
    table::{
        Column,
        human::{self, count},
    },
};
use sledger_record::{State, Timestamp};

use crate::top;

/// The most telling first, since a narrow terminal loses the last ones.
const IN_TABLE: &str = "cluster,job_id,name,user,state,alerts,reason,queue_position,expected_start,submit,\
    cpus,cpus_now,mem_now_bytes,\
    gpu_utilization_now,time_left_s,mem_bytes,gpus,cpu_efficiency,gpu_utilization,elapsed_s,peak_mem_bytes,node_list";

const LIVE: &str = "sampled_at,cpus_now,mem_now_bytes,gpu_utilization_now,time_left_s,age_s,alerts,\
    expected_start,queue_position";

/// `named` is empty for the usual fields.
pub fn write(mut out: impl Write, style: &Style, named: &[Column<Run>], runs: &[Run]) -> io::Result<()> {
    match named {
        _ if style.is_table() && runs.is_empty() => writeln!(out, "No running jobs match.").and(out.flush()),
        [] if style.is_table() => style.write(out, &table_columns(runs), runs),
        [] => {
            style.write(out, &fields::named(&top::columns(), &format!("{},{LIVE}", fields::STANDARD)), runs)
        }
        named => style.write(out, named, runs),
    }
}

/// Without those that would say nothing about these runs.
fn table_columns(runs: &[Run]) -> Vec<Column<Run>> {
    let mut columns = fields::with_values(fields::named(&top::columns(), IN_TABLE), runs);
    columns.retain(|column| match column.heading.name {
        "cluster" | "user" => runs.iter().any(|run| column.of(run) != column.of(&runs[0])),
        "state" => runs.iter().any(|run| run.state() != Some(State::Running)),
        "submit" | "reason" => runs.iter().any(|run| run.state() == Some(State::Pending)),
        "elapsed_s" => runs.iter().any(|run| run.state() != Some(State::Pending)),
        "gpus" => runs.iter().any(|run| run.gpus() > Some(0)),
        _ => true,
    });
    columns.into_iter().map(fields::for_people).collect()
}

/// One screenful: a line of totals, and as many runs as fit into `height` lines.
pub fn screen(answer: Answer<Vec<Run>>, style: &Style, named: &[Column<Run>], height: usize) -> String {
    let ((runs, caveats), now) = (answer.into_parts(), Timestamp::now());
    let sum = |of: fn(&Run) -> Option<u32>| runs.iter().filter_map(of).map(u64::from).sum();
    let alerted = runs.iter().filter(|run| !top::alerts(run, now).is_empty()).count();
    let mut lines = vec![format!(
        "{}  {}, {}, {}; {alerted} with alerts. q quits.",
        human::time(now, &style.zone),
        count(runs.len() as u64, "job"),
        count(sum(Run::cpus), "CPU"),
        count(sum(Run::gpus), "GPU"),
    )];
    lines.extend(
        caveats.iter().map(|caveat| format!("Warning: {}.", human::printable(&caveat.words(&style.zone)))),
    );
    lines.extend(caveats.is_empty().then(String::new));
    // The heading and the last line take the rest.
    let room = height.saturating_sub(lines.len() + 2).max(1);
    let mut table = Vec::new();
    write(&mut table, style, named, &runs[..runs.len().min(room)]).expect("writing to a vector cannot fail");
    lines.extend(String::from_utf8_lossy(&table).lines().map(String::from));
    lines.extend(
        (runs.len() > room).then(|| format!("and {} more: --sort and the filters choose", runs.len() - room)),
    );
    lines.join("\n")
}
