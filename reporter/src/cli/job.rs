//! `sledger job`, and its plot.

use std::path::PathBuf;

use anyhow::Result;
use sledger_draw::plot::ImageFormat;
use sledger_site::diagnostics::note;

use super::{plain::Plain, plot_args::PlotArgs};

#[derive(clap::Args)]
#[command(mut_arg("title", |title| title.requires("plot")), mut_arg("size", |size| size.requires("plot")))]
pub struct Args {
    /// Also draw the use over time, as PNG, SVG or PDF; of a requeued job, the last run [default: job.png]
    #[arg(long, value_name = "IMAGE", num_args = 0..=1, default_missing_value = "job.png")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    look: PlotArgs,
    #[command(flatten)]
    plain: Plain<sledger_features::job::Question>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.plot.as_deref().map(ImageFormat::of).transpose()?;
        self.plain.selection.pose(&self.plain.question, |selection| {
            if let Some(path) = &self.plot {
                self.plain.question.plot(selection, &self.look.look())?.save(path)?;
                note(format_args!("Wrote {}", path.display()));
            }
            self.plain.write(selection)
        })
    }
}
