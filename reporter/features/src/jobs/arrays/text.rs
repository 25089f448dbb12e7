//! An array in a few lines, for people.

use std::{io::Write, path::Path};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_draw::html::links::shell_word;
use sledger_model::{
    fields, output_path,
    run::Run,
    table::{
        Value,
        human::{self, count, printable},
    },
    why,
};
use sledger_record::State;

use super::{Array, Causes, task_list};
use crate::{
    job::{Topic, text::detail_lines},
    waits,
};

/// Of the list of one cause. The line that resubmits has every task.
const LONGEST_LIST: usize = 60;

/// `207 tasks: 200 completed, 7 failed`
pub fn states(array: &Array) -> String {
    let by_state = Array::BY_STATE.iter().filter_map(|column| {
        let tasks = column.of(array).number().filter(|tasks| *tasks > 0.0)?;
        Some(format!("{tasks} {}", column.heading.name.replace('_', " ").replace("timeout", "out of time")))
    });
    let tasks = field(array, "tasks").number().map_or("Tasks".into(), |tasks| count(tasks as u64, "task"));
    Some(Vec::from_iter(by_state).join(", "))
        .filter(|list| !list.is_empty())
        .map_or(tasks.clone(), |list| format!("{tasks}: {list}"))
}

/// Slurm joins the words of a submit line with spaces.
pub const QUOTES_ARE_LOST: &str =
    "If you typed quotes in this command, put them back: Slurm does not keep them.";

/// Of an array that ran another's failed tasks.
pub fn rerun_in_words(rerun: &Array) -> String {
    format!(
        "Since then, failed tasks seem to have been submitted again as array {}, with {}.",
        rerun.id,
        states(rerun)
    )
}

/// The command that runs the failed tasks again, as they were submitted. `run` is any of the array's.
pub fn resubmission(array: &Array, run: &Run) -> String {
    as_submitted(array, run).unwrap_or_else(|| resubmission_outline(array, run))
}

/// Without the submit line. Pasted as it is, it submits nothing, since there is no script named OPTIONS.
pub fn resubmission_outline(array: &Array, run: &Run) -> String {
    let script = run.request.script_path.as_deref().map_or("SCRIPT".into(), shell_word);
    format!("sbatch --array={} OPTIONS {script} ARGUMENTS", array.failed_list())
}

fn as_submitted(array: &Array, run: &Run) -> Option<String> {
    let (folder, script) = (run.request.work_dir.as_deref()?, run.request.script_path.as_deref()?);
    let (program, rest) = run.request.submit_line.as_deref()?.split_once(' ')?;
    let words = Vec::from_iter(rest.split(' '));
    let is_script = |word: &&str| Path::new(folder).join(word) == Path::new(folder).join(script);
    let (options, command) = words.split_at(words.iter().position(is_script)?);
    if !Path::new(program).ends_with("sbatch") || words.contains(&"") {
        return None;
    }
    // A limit on the tasks that run at once, as in 0-99%4, still holds.
    let (mut kept, mut at_once, mut options) = (Vec::new(), String::new(), options.iter().copied());
    while let Some(option) = options.next() {
        let tasks = match option {
            "-a" | "--array" => options.next(),
            _ => option.strip_prefix("--array=").or(option.strip_prefix("-a")),
        };
        match tasks {
            Some(tasks) => at_once = tasks.find('%').map_or("", |at| &tasks[at..]).into(),
            None => kept.push(option),
        }
    }
    let tasks = format!("--array={}{at_once}", array.failed_list());
    let words = kept.into_iter().chain([tasks.as_str()]).chain(command.iter().copied());
    Some(format!("cd {} && sbatch {}", shell_word(folder), Vec::from_iter(words.map(argument)).join(" ")))
}

/// `--array=1,3%2` is safe as it stands, and reads better so.
fn argument(word: &str) -> String {
    let bare = word.replace(['=', ',', '%'], "_");
    if shell_word(&bare) == bare { word.into() } else { shell_word(word) }
}

/// `run` is any of the array's, and `waiting` is the first that waits.
pub fn write(
    out: &mut impl Write,
    array: &Array,
    run: &Run,
    (causes, rerun): (&Causes, Option<&Array>),
    waiting: Option<(&Run, waits::Lines)>,
    zone: &TimeZone,
) -> Result<()> {
    writeln!(out, "Array {}  {}", array.id, printable(run.name().unwrap_or_default()))?;
    let (waiting, of_wait) = waiting.unzip();
    let reason = waiting.and_then(why::sentence).map_or(String::new(), |reason| format!(" {reason}"));
    writeln!(out, "{}.{}\n", states(array), printable(&reason))?;
    let shown = |name: &str| {
        Some(field(array, name)).filter(|it| *it != Value::Unknown).map(|it| human::value(&it, zone))
    };
    let spread = |figure: &str, unit: &str, request: &str| {
        let [least, median, most] =
            ["min", "median", "max"].map(|part| shown(&format!("{figure}_{part}_{unit}")));
        let request = shown(request).map_or(String::new(), |request| format!(", of {request}"));
        Some(format!("least {}, median {}, most {}{request}", least?, median?, most?))
    };
    let of_run = detail_lines(run, zone)
        .into_iter()
        .filter(|(topic, _)| [Topic::User, Topic::Folder, Topic::Command].contains(topic));
    let own = [
        (Topic::Submitted, shown("submit")),
        (Topic::Ended, shown("last_end").filter(|_| !array.goes_on)),
        (Topic::Time, spread("elapsed", "s", "time_limit_s")),
        (Topic::Memory, spread("peak_mem", "bytes", "req_mem_bytes")),
    ];
    crate::job::text::write_lines(out, of_run.chain(own).chain(of_wait.into_iter().flatten()))?;
    if !array.failed_tasks.is_empty() {
        write_causes(out, causes)?;
        rerun.into_iter().try_for_each(|rerun| writeln!(out, "\n{}", rerun_in_words(rerun)))?;
        writeln!(out, "\nTo run them again:")?;
        writeln!(out, "  {}\n{QUOTES_ARE_LOST}", printable(&resubmission(array, run)))?;
    }
    Ok(())
}

/// A cause's sentence names a node or a peak, and so is that of one task.
fn write_causes(out: &mut impl Write, causes: &Causes) -> Result<()> {
    for (run, tasks) in &causes.commonest {
        let (state, mut list) = (run.state().map_or("", State::name), task_list(tasks));
        if let Some(cut) = list.get(..LONGEST_LIST).and_then(|start| start.rfind(',')) {
            list.replace_range(cut.., ",…");
        }
        writeln!(out, "\n{state}, {}: {list}", count(tasks.len() as u64, "task"))?;
        writeln!(out, "  {}: {}", run.id, printable(&why::sentence(run).unwrap_or_default()))?;
        for (what, path) in
            [("output", output_path::resolve(run)), ("errors", output_path::of_errors_alone(run))]
        {
            let path = path.filter(|_| !run.never_started());
            path.into_iter().try_for_each(|path| writeln!(out, "  Its {what}: {}", printable(&path)))?;
        }
    }
    if causes.other_tasks > 0 {
        writeln!(out, "\n{} failed in other ways.", count(causes.other_tasks, "task"))?;
    }
    Ok(())
}

fn field<'a>(array: &'a Array, name: &str) -> Value<'a> {
    fields::named(&Array::columns(), name)[0].of(array)
}
