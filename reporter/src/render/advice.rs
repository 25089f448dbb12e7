//! Advice to paste: `#SBATCH` lines, a Snakemake profile, or a Nextflow configuration.
//!
//! Names appear only in comments, on one line, unless they consist of letters, digits and `_`.

use std::io::{self, Write};

use crate::{
    report::advice::{Advice, Finding, Row},
    table::human::{self, count, printable},
};

fn mib(finding: &Finding) -> Option<u64> {
    finding.request().map(|bytes| (bytes / f64::from(1 << 20)).ceil() as u64)
}

fn minutes(finding: &Finding) -> Option<u64> {
    finding.request().map(|seconds| (seconds / 60.0).ceil() as u64)
}

/// Over several nodes, the tasks decide how many CPUs there are.
fn cpus(advice: &Advice) -> Option<u64> {
    advice.cpus.request().filter(|_| !advice.spans_nodes).map(|cpus| cpus as u64)
}

fn gpu_remark(advice: &Advice) -> Option<String> {
    let runs = count(advice.gpu_runs.into(), "run");
    Some(match advice.uses_gpus? {
        true => format!("GPUs: used, up to {} busy in {runs}", human::percent(advice.busiest_gpus)),
        false => {
            let hours = human::number(advice.idle_gpu_hours()?);
            format!("GPUs: idle in all {runs}; asking for none saves {hours} GPU hours")
        }
    })
}

pub fn write_sbatch(out: &mut impl Write, row: &Row) -> io::Result<()> {
    let advice = &row.advice;
    let owner = row.user.as_ref().map_or(String::new(), |user| format!(" of {}", printable(user)));
    writeln!(out, "# Job {}{owner}: {}", printable(&row.name), count(advice.runs.into(), "recent run"))?;
    let size =
        |mib: u64| if mib.is_multiple_of(1024) { format!("{}G", mib / 1024) } else { format!("{mib}M") };
    let lines = [
        ("Memory", mib(&advice.memory).map(|mib| format!("--mem={}", size(mib))), &advice.memory),
        (
            "Time",
            minutes(&advice.time).map(|all| format!("--time={}", human::duration(all as f64 * 60.0))),
            &advice.time,
        ),
        (
            "CPUs",
            cpus(advice).filter(|_| advice.cpus.is_a_change()).map(|cpus| format!("--cpus-per-task={cpus}")),
            &advice.cpus,
        ),
    ];
    for (label, option, finding) in lines {
        match (option, finding.request()) {
            (Some(option), _) => writeln!(out, "#SBATCH {option:<20} # {finding}")?,
            (None, Some(all)) => writeln!(out, "# {label}: {all} in all; {finding}")?,
            (None, None) => writeln!(out, "# {label}: {finding}")?,
        }
    }
    gpu_remark(advice).map_or(Ok(()), |remark| writeln!(out, "# {remark}"))
}

fn is_plain(name: &str, also: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || also.contains(c))
}

fn write_evidence(out: &mut impl Write, mark: &str, row: &Row, is_settable: bool) -> io::Result<()> {
    let advice = &row.advice;
    // Groovy reads \u escapes even in a comment, and YAML allows no noncharacters.
    let name = printable(&row.name).replace(['\\', '\u{fffe}', '\u{ffff}'], "?");
    writeln!(out, "{mark} {name}: {}", count(advice.runs.into(), "job"))?;
    let findings = [("Memory", &advice.memory), ("Time", &advice.time), ("CPUs", &advice.cpus)];
    let remarks =
        findings.map(|(label, finding)| format!("{label}: {finding}")).into_iter().chain(gpu_remark(advice));
    let unsettable =
        (!is_settable).then(|| "Nothing is set, since that is no rule's or process's name".to_owned());
    remarks.chain(unsettable).try_for_each(|remark| writeln!(out, "{mark}   {remark}"))
}

/// Lists, and not maps, since Snakemake 7 knows only those.
pub fn write_snakemake_profile(out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
    writeln!(
        out,
        "# A Snakemake profile. Save it as FOLDER/config.yaml, and run: snakemake --profile FOLDER\n#"
    )?;
    let (mut threads, mut resources) = (Vec::new(), Vec::new());
    for row @ Row { name, advice, .. } in rows {
        write_evidence(out, "#", row, is_plain(name, ""))?;
        if is_plain(name, "") {
            threads.extend(cpus(advice).map(|cpus| format!("{name}={cpus}")));
            resources.extend(mib(&advice.memory).map(|mib| format!("{name}:mem_mb={mib}")));
            resources.extend(minutes(&advice.time).map(|minutes| format!("{name}:runtime={minutes}")));
        }
    }
    if threads.is_empty() && resources.is_empty() {
        return writeln!(out, "{{}}");
    }
    for (key, items) in [("set-threads", threads), ("set-resources", resources)] {
        if !items.is_empty() {
            writeln!(out, "\n{key}:")?;
            items.iter().try_for_each(|item| writeln!(out, "  - \"{item}\""))?;
        }
    }
    Ok(())
}

pub fn write_nextflow_config(out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
    writeln!(out, "// Save this as FILE, and run: nextflow run ... -c FILE\nprocess {{")?;
    for row @ Row { name, advice, .. } in rows {
        write_evidence(out, "    //", row, is_plain(name, ":"))?;
        let settings = [
            mib(&advice.memory).map(|mib| format!("memory = '{mib} MB'")),
            minutes(&advice.time).map(|minutes| format!("time = '{minutes}m'")),
            cpus(advice).map(|cpus| format!("cpus = {cpus}")),
        ];
        if is_plain(name, ":") && settings.iter().any(Option::is_some) {
            writeln!(out, "    withName: '{name}' {{")?;
            settings.iter().flatten().try_for_each(|setting| writeln!(out, "        {setting}"))?;
            writeln!(out, "    }}")?;
        }
    }
    writeln!(out, "}}")
}
