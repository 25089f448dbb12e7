//! `--compare` of `sledger snakemake` and `sledger nextflow`

use std::{io::Write, path::Path};

use anyhow::Result;
use sledger_draw::Format;
use sledger_features::workflows::{
    Comparison, RowKind,
    comparison_text::{write_legend, write_rows, write_table},
};
use sledger_import::workflow::Engine;
use sledger_site::diagnostics::{WrongUsage, stdout};

use super::find::{self, Workflow};
use crate::cli::{
    output,
    selection::{SelectionArgs, answer},
};

/// `other` is a log, a workflow's folder, or the id of a Snakemake run. `format` is `None` for ccbr.
pub fn run(
    this: &Workflow,
    other: &Path,
    question: &sledger_features::workflows::Question,
    format: Option<Format>,
    selection: &SelectionArgs,
) -> Result<()> {
    let Some(format) = format else {
        return Err(WrongUsage("--format ccbr has one row a job, so it takes no --compare".into()).into());
    };
    if selection.source.data.iter().any(|dump| !(dump.is_file() || dump.is_dir())) {
        return Err(WrongUsage("--compare reads --data twice, so it takes a file and no pipe".into()).into());
    }
    let id = other.to_str().map(str::trim).filter(|text| ends_in_uuid(text) && !other.exists());
    let other = question.narrow(answer(&selection.zone(), |caveats| {
        match id.filter(|_| this.engine == Engine::Snakemake) {
            Some(id) => find::from_run_id(id, selection, caveats),
            None => find::from_logs(&[other.into()], &[this.engine], selection, caveats),
        }
    })?);
    let by_rule = question.by != RowKind::Run;
    let (style, mut out) = (output::style(format, &selection.zone()), stdout());
    let total = Comparison::of_runs(&this.jobs, &other.jobs);
    let rules = if by_rule { Comparison::by_rule(&this.jobs, &other.jobs) } else { Vec::new() };
    if style.is_table() {
        write_table(&mut out, &style, &rules, &total)?;
        write_legend(&mut out, &this.title, &other.title)?;
    } else if by_rule {
        write_rows(&mut out, &style, &rules, true)?;
    } else {
        write_rows(&mut out, &style, &[total], false)?;
    }
    Ok(out.flush()?)
}

/// `--slurm-jobname-prefix` puts a word and `_` in front.
fn ends_in_uuid(text: &str) -> bool {
    let id = text.rsplit('_').next().unwrap_or(text);
    id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && id.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}
