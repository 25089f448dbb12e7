//! Advice on a script, for the terminal.

use std::io::{self, Write};

use sledger_model::{
    money::Money,
    table::human::{count, duration, printable},
    waits::WaitRange,
};

use super::ScriptAdvice;
use crate::advice::text::gpu_remark;

/// `path` is what the script is called.
pub fn write(mut out: impl Write, path: &str, advised: &ScriptAdvice) -> io::Result<()> {
    let (row, advice) = (&advised.row, &advised.row.advice);
    let owner = row.user.as_ref().map_or(String::new(), |user| format!(" of {user}"));
    let heading = match advice.runs() {
        0 => format!(
            "{path}: no job {}{owner} has ended yet. If it ran under another name, give that with --name",
            row.name
        ),
        runs => format!("{path}: job {}{owner}, {}", row.name, count(runs.into(), "recent run")),
    };
    writeln!(out, "{}\n", printable(&heading))?;
    match &advised.rewritten {
        Ok(_) if advice.runs() == 0 => writeln!(out, "Without a run there is no telling what it needs.")?,
        Ok((_, changed)) if changed.is_empty() => writeln!(out, "Nothing to change.")?,
        Ok((_, changed)) => changed.iter().try_for_each(|(before, after)| {
            before.iter().try_for_each(|line| writeln!(out, "- {}", printable(line)))?;
            writeln!(out, "+ {}", printable(after))
        })?,
        Err(cause) => writeln!(out, "Change it by hand, since {}.", printable(&cause.to_string()))?,
    }
    let findings =
        ["Memory", "Time", "CPUs"].into_iter().zip(advice.findings()).filter(|_| advice.runs() > 0);
    let of_need = findings.map(|(label, finding)| {
        let in_all = if label == "CPUs" {
            " in all"
        } else if label == "Memory" {
            " a node"
        } else {
            ""
        };
        let new = finding.change().map(|new| format!("{}{in_all}: ", finding.show(new)));
        (label, Some(format!("{}{finding}", new.unwrap_or_default())))
    });
    let gpus = gpu_remark(advice).map(|remark| remark.trim_start_matches("GPUs: ").to_owned());
    let lines = of_need.chain([
        ("GPUs", gpus),
        ("Cost", cost(advised)),
        ("Budget", budget(advised)),
        ("Wait", wait(advised)),
    ]);
    for (index, (label, text)) in lines.filter_map(|(label, text)| Some((label, text?))).enumerate() {
        writeln!(out, "{}{label:8}{}", if index == 0 { "\n" } else { "" }, printable(&text))?;
    }
    out.flush()
}

fn money(advised: &ScriptAdvice, amount: Money) -> String {
    amount.in_currency(advised.tariff.currency.as_ref())
}

fn cost(advised: &ScriptAdvice) -> Option<String> {
    let (before, after) = (advised.before.cost, advised.after.cost?);
    let tasks =
        if advised.jobs > 1 { format!(" for its {}", count(advised.jobs, "task")) } else { String::new() };
    let before = before
        .filter(|before| *before != after)
        .map(|it| format!("; {} without the change", money(advised, it)));
    Some(format!("at most {}{tasks}{}", money(advised, after), before.unwrap_or_default()))
}

fn budget(advised: &ScriptAdvice) -> Option<String> {
    let (account, left) = advised.budget.as_ref()?;
    let is_short = advised.after.cost.is_some_and(|cost| cost > *left);
    Some(match *left > Money(0) {
        true if is_short => format!("{account} has {} left, which may not cover it", money(advised, *left)),
        true => format!("{account} has {} left", money(advised, *left)),
        false => format!("{account} has nothing left"),
    })
}

fn wait(advised: &ScriptAdvice) -> Option<String> {
    let range =
        |wait: WaitRange| format!("{} to {}", duration(wait.low.0 as f64), duration(wait.high.0 as f64));
    let Some(after) = advised.after.wait.map(range) else {
        return advised.rewritten.is_ok().then(|| "unknown, since too few like jobs have run lately".into());
    };
    let before = advised.before.wait.map(range);
    let before =
        before.filter(|before| *before != after).map(|before| format!("; {before} without the change"));
    Some(format!("likely {after}{}", before.unwrap_or_default()))
}
