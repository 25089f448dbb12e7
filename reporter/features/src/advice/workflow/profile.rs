//! A workflow's advice as a Snakemake profile or a Nextflow configuration.
//!
//! Names appear only in comments, on one line, unless they consist of letters, digits, `_` and `:`.

use std::{
    fmt::{self, Write},
    path::{Path, PathBuf},
};

use sledger_draw::file::signed;
use sledger_model::{
    definition::{Definition, Dialect, Formula, MEMORY, Own, RETRIES, THREADS, TIME, standard_name},
    table::human::{count, printable},
};

use super::{
    formula::BySize,
    plan::{Plan, Setting},
};
use crate::advice::text::gpu_remark;

/// Nextflow's own are unknown, so each process gets as many as pipelines commonly allow.
const LEAST_NEXTFLOW_RETRIES: u32 = 3;

pub fn text(plans: &[Plan], definition: &Definition) -> Result<String, fmt::Error> {
    let mut text = String::new();
    Ok(if definition.dialect == Dialect::Nextflow {
        write_nextflow(&mut text, plans)?;
        signed(&text, "//")
    } else {
        write_snakemake(&mut text, plans, definition)?;
        signed(&text, "#")
    })
}

/// The file that `-o PATH` means.
pub fn file_at(path: &Path, dialect: Dialect) -> PathBuf {
    let is_folder = path.is_dir() || (path.extension().is_none() && !path.exists());
    match dialect {
        _ if !is_folder => path.to_owned(),
        Dialect::Nextflow => path.join("sledger.config"),
        Dialect::Snakemake | Dialect::OldSnakemake => path.join("config.yaml"),
    }
}

/// Groovy reads \u escapes even in a comment, and YAML allows no noncharacters.
fn for_comment(text: &str) -> String {
    printable(text).replace(['\\', '\u{fffe}', '\u{ffff}'], "?")
}

fn write_evidence(out: &mut String, mark: &str, plan: &Plan) -> fmt::Result {
    let advice = &plan.advice;
    let members = Some(Vec::from_iter(plan.rules.iter().map(|rule| rule.as_str())).join(", "));
    let members =
        members.filter(|names| names != plan.name.as_str()).map(|names| format!(", a group of {names}"));
    let title = for_comment(&format!("{}{}", plan.name, members.unwrap_or_default()));
    writeln!(out, "{mark} {title}: {}", count(advice.runs().into(), "job"))?;
    let by_size = plan.settings.iter().any(|setting| setting.by_size.is_some());
    for ((label, finding), obstacle) in
        ["Memory", "Time", "CPUs"].into_iter().zip(advice.findings()).zip(plan.obstacles)
    {
        match obstacle.filter(|_| finding.change().is_some()) {
            Some(why) => writeln!(out, "{mark}   {label}: {}. Left alone: {why}", finding.without_saving())?,
            None if by_size && label == "Memory" => writeln!(
                out,
                "{mark}   {label}: it follows the size of the input; {}",
                finding.use_in_words().unwrap_or_default()
            )?,
            None => writeln!(out, "{mark}   {label}: {finding}")?,
        }
    }
    gpu_remark(advice).map_or(Ok(()), |remark| writeln!(out, "{mark}   {remark}"))
}

/// Lists, and not maps, since Snakemake 7 knows only those.
fn write_snakemake(out: &mut String, plans: &[Plan], definition: &Definition) -> fmt::Result {
    let (displaced, is_old) = (&definition.displaced, definition.dialect == Dialect::OldSnakemake);
    let usage = if is_old {
        "run Snakemake as before, but with\n# --profile FOLDER instead of any other profile, or --workflow-profile FOLDER if it has that option.\n\
         # A retry gets no more here. So if a job fails, go on with your usual command"
    } else {
        "run Snakemake as before, adding\n# --workflow-profile FOLDER"
    };
    writeln!(out, "# A Snakemake profile. Save it as FOLDER/config.yaml, and {usage}")?;
    for source in &displaced.sources {
        writeln!(out, "# It repeats the settings that it would hide from {}", for_comment(source))?;
    }
    writeln!(out, "#")?;
    let mut per_rule = displaced.per_rule.clone();
    for plan in plans {
        write_evidence(out, "#", plan)?;
        for (name, rule) in plan.rules.iter().filter_map(|name| definition.rules.get_key_value(name)) {
            // Earlier advice goes. What it had hidden of another profile is known only from there.
            for (resource, own) in &rule.advised {
                let is_written = matches!(rule.formulas.get(resource), Some(Formula::Constant(Some(it))) if *it >= own.value);
                let key = (name.to_string(), resource.clone());
                per_rule.remove(&key);
                per_rule.extend((!is_written && !own.may_grow).then(|| (key, own.value.to_string())));
            }
        }
        for setting in &plan.settings {
            let key = (setting.rule.to_string(), setting.resource.to_owned());
            per_rule.retain(|(rule, resource), _| *rule != key.0 || standard_name(resource) != key.1);
            per_rule.insert(key, if is_old { setting.first_attempt.to_string() } else { python(setting) });
        }
    }
    let (mut threads, mut resources) = (Vec::new(), Vec::new());
    for ((rule, resource), value) in &per_rule {
        match resource.as_str() {
            THREADS => threads.push(format!("{rule}={value}")),
            _ => resources.push(format!("{rule}:{resource}={value}")),
        }
    }
    let (key, own_retries) = displaced.retries.unwrap_or((RETRIES, 0));
    let adds_retry = per_rule.values().any(|value| value.contains(" if attempt == 1 "));
    if adds_retry {
        writeln!(
            out,
            "\n# One more than before: only the first attempt asks for less.\n{key}: {}",
            own_retries + 1
        )?;
    } else if displaced.retries.is_some() {
        writeln!(out, "\n{key}: {own_retries}")?;
    }
    if !displaced.rest.is_empty() {
        writeln!(out, "\n{}", displaced.rest)?;
    } else if per_rule.is_empty() && displaced.retries.is_none() {
        writeln!(out, "{{}}")?;
    }
    for (key, items) in [("set-threads", threads), ("set-resources", resources)] {
        if !items.is_empty() {
            writeln!(out, "\n{key}:")?;
            items.into_iter().try_for_each(|item| writeln!(out, "  - {}", serde_json::Value::from(item)))?;
        }
    }
    writeln!(out)
}

/// From the second attempt on, it gives what the workflow itself would have from the first.
fn python(
    &Setting { first_attempt, by_size, own: Own { value, may_grow }, is_raised, limit, .. }: &Setting,
) -> String {
    let grown = |attempt| {
        limit.map_or(format!("{value} * {attempt}"), |limit| format!("min({limit}, {value} * {attempt})"))
    };
    let first = by_size.map_or(first_attempt.to_string(), |BySize { base, slope }| {
        format!("min({value}, int({base} + {slope} * input.size_mb))")
    });
    match (is_raised, may_grow) {
        (true, true) => format!("max({first}, {})", grown("attempt")),
        (true, false) => first,
        (false, true) => format!("{first} if attempt == 1 else {}", grown("(attempt - 1)")),
        (false, false) => format!("{first} if attempt == 1 else {value}"),
    }
}

fn write_nextflow(out: &mut String, plans: &[Plan]) -> fmt::Result {
    writeln!(out, "// Save this as FILE, and run Nextflow as before, adding -c FILE")?;
    writeln!(out, "// If that fails, go on without it, adding -resume\nprocess {{")?;
    for plan in plans {
        write_evidence(out, "    //", plan)?;
        if plan.settings.is_empty() {
            continue;
        }
        writeln!(out, "    withName: '{}' {{", plan.name)?;
        plan.settings.iter().try_for_each(|setting| writeln!(out, "        {}", groovy(setting)))?;
        if plan.settings.iter().any(|setting| !setting.is_raised) {
            let retries = plan.most_tries.max(LEAST_NEXTFLOW_RETRIES);
            let at_last = if plan.was_ignored { "ignore" } else { "finish" };
            writeln!(out, "        errorStrategy = {{ task.attempt <= {retries} ? 'retry' : '{at_last}' }}")?;
            writeln!(out, "        maxRetries = {retries}")?;
        }
        writeln!(out, "    }}")?;
    }
    writeln!(out, "}}")
}

fn groovy(setting: &Setting) -> String {
    let (directive, unit) = match setting.resource {
        MEMORY => ("memory", ".MB"),
        TIME => ("time", ".m"),
        _ => ("cpus", ""),
    };
    let [first, own] = [setting.first_attempt, setting.own.value].map(|amount| format!("{amount}{unit}"));
    let grown = |attempt| match setting.limit {
        Some(limit) => format!("[{limit}{unit}, {own} * {attempt}].min()"),
        None => format!("{own} * {attempt}"),
    };
    let value = match (setting.is_raised, setting.own.may_grow) {
        (true, true) => format!("{{ [{first}, {}].max() }}", grown("task.attempt")),
        (true, false) => first,
        (false, true) => format!("{{ task.attempt == 1 ? {first} : {} }}", grown("(task.attempt - 1)")),
        (false, false) => format!("{{ task.attempt == 1 ? {first} : {own} }}"),
    };
    format!("{directive} = {value}")
}
