//! `sledger job`, and its plot.

use std::{env, ffi::OsString, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use sledger_draw::plot::ImageFormat;
use sledger_features::job::{Named, NoFailedTask};
use sledger_site::{
    diagnostics::{note, stdout},
    names,
};

use super::{plain::Plain, plot_args::PlotArgs};

#[derive(clap::Args)]
#[command(mut_arg("title", |title| title.requires("plot")), mut_arg("size", |size| size.requires("plot")))]
pub struct Args {
    /// Also draw the use over time, as PNG, SVG or PDF; of a requeued job, the last run [default: job.png]
    #[arg(long, value_name = "IMAGE", num_args = 0..=1, default_missing_value = "job.png", conflicts_with = "failed_tasks")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    look: PlotArgs,
    #[command(flatten)]
    plain: Plain<sledger_features::job::Question>,
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        let question = &mut self.plain.question;
        if question.ids.is_empty() {
            question.ids.extend(surrounding_job(question.failed_tasks)?);
        }
        self.plain.selection.source.wants_newest = matches!(question.ids[..], [Named::Newest(_)]);
        let is_of_mine = question.ids == [Named::Newest(None)] && !self.plain.selection.filter.allusers;
        self.plot.as_deref().map(ImageFormat::of).transpose()?;
        self.plain.selection.pose(&self.plain.question, |selection| {
            let selection = &mut selection.clone();
            if is_of_mine && selection.filter.users.is_empty() {
                selection.filter.owner = Some(names::me());
            }
            if let Some(path) = &self.plot {
                self.plain.question.plot(selection, &self.look.look())?.save(path)?;
                note(format_args!("Wrote {}", path.display()));
            }
            self.plain.write(selection)
        })
    }
}

/// An array's last task has the array's id in `SLURM_JOB_ID`, so a task goes by its index.
fn surrounding_job(wants_array: bool) -> Result<Option<Named>> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let Some(own) = variable("SLURM_JOB_ID") else { return Ok(None) };
    let id = match variable("SLURM_ARRAY_JOB_ID").zip(variable("SLURM_ARRAY_TASK_ID")) {
        Some((array, _)) if wants_array => array,
        Some((array, task)) => format!("{array}_{task}"),
        None => own,
    };
    Ok(Some(Named::Newest(Some(id.parse().context("SLURM_JOB_ID")?))))
}

/// sbatch takes an empty `--array=` for no array, and runs the script. So whatever keeps `--failed-tasks` from
/// printing a list, it prints a word, which sbatch refuses.
pub fn print_word_for_sbatch(typed: &[OsString], error: Option<&anyhow::Error>) {
    if typed.iter().any(|word| word == "--failed-tasks") {
        let word = if error.is_some_and(|error| error.is::<NoFailedTask>()) { "none" } else { "error" };
        // The failure that led here is the one to report.
        let _ = writeln!(stdout(), "{word}");
    }
}
