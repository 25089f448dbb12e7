//! A workflow's advice as a Snakemake profile or a Nextflow configuration.
//!
//! Names appear only in comments, on one line, unless they consist of letters, digits, `_` and `:`.

use std::{
    fmt::{self, Write},
    path::{Path, PathBuf},
};

use sledger_draw::file::signed;
use sledger_model::{
    definition::{Definition, Dialect, MEMORY, THREADS, TIME, standard_name},
    table::human::{count, printable},
};

use super::{Plan, Setting, text::gpu_remark};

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
    let advice = &plan.row.advice;
    writeln!(out, "{mark} {}: {}", for_comment(&plan.row.name), count(advice.runs.into(), "job"))?;
    let time = if plan.cpus.is_ok() { &advice.time } else { &advice.time_on_same_cpus };
    for (label, finding, choice) in [
        ("Memory", &advice.memory, plan.memory),
        ("Time", time, plan.time),
        ("CPUs", &advice.cpus, plan.cpus),
    ] {
        match choice.err().filter(|_| finding.request().is_some()) {
            Some(why) => writeln!(out, "{mark}   {label}: {}. Left alone: {why}", finding.without_saving())?,
            None => writeln!(out, "{mark}   {label}: {finding}")?,
        }
    }
    gpu_remark(advice).map_or(Ok(()), |remark| writeln!(out, "{mark}   {remark}"))
}

/// Lists, and not maps, since Snakemake 7 knows only those.
fn write_snakemake(out: &mut String, plans: &[Plan], definition: &Definition) -> fmt::Result {
    let (displaced, is_old) = (&definition.displaced, definition.dialect == Dialect::OldSnakemake);
    let usage = if is_old {
        "run Snakemake as before, but with\n# --profile FOLDER instead of any other profile, or --workflow-profile FOLDER if it has that option"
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
        for setting in plan.settings() {
            let key = (plan.row.name.to_string(), setting.resource.to_owned());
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
    if !displaced.rest.is_empty() {
        writeln!(out, "\n{}", displaced.rest)?;
    } else if per_rule.is_empty() {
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

fn python(Setting { first_attempt: first, before, may_grow, .. }: Setting) -> String {
    match (first > before, may_grow) {
        (true, true) => format!("max({first}, {before} * attempt)"),
        (false, true) => format!("{first} if attempt == 1 else {before} * attempt"),
        _ if first >= before => first.to_string(),
        _ => format!("{first} if attempt == 1 else {before}"),
    }
}

fn write_nextflow(out: &mut String, plans: &[Plan]) -> fmt::Result {
    writeln!(out, "// Save this as FILE, and run Nextflow as before, adding -c FILE\nprocess {{")?;
    for plan in plans {
        write_evidence(out, "    //", plan)?;
        if plan.settings().next().is_some() {
            writeln!(out, "    withName: '{}' {{", plan.row.name)?;
            plan.settings().try_for_each(|setting| writeln!(out, "        {}", groovy(setting)))?;
            writeln!(out, "    }}")?;
        }
    }
    writeln!(out, "}}")
}

fn groovy(setting: Setting) -> String {
    let (directive, unit) = match setting.resource {
        MEMORY => ("memory", ".MB"),
        TIME => ("time", ".m"),
        _ => ("cpus", ""),
    };
    let [first, before] = [setting.first_attempt, setting.before].map(|amount| format!("{amount}{unit}"));
    let value = match (setting.first_attempt > setting.before, setting.may_grow) {
        (true, true) => format!("{{ [{first}, {before} * task.attempt].max() }}"),
        (false, true) => format!("{{ task.attempt == 1 ? {first} : {before} * task.attempt }}"),
        _ if setting.first_attempt >= setting.before => first,
        _ => format!("{{ task.attempt == 1 ? {first} : {before} }}"),
    };
    format!("{directive} = {value}")
}
