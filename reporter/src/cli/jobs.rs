//! `sledger jobs`, with sacct's options.

use anyhow::Result;
use clap::ValueEnum;
use sledger_draw::Format;
use sledger_features::jobs::{
    self, Layout,
    sacct_habits::{FormatOrFields, SacctArgs},
};
use sledger_site::diagnostics::{WrongUsage, stdout};

use super::{output, selection::SelectionArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    question: jobs::Question,
    /// A table for people, or every row in base units for programs. Anything else names fields, as in sacct
    /// [default: table]
    #[arg(long, value_parser = FormatOrFields)]
    format: Vec<String>,
    #[command(flatten)]
    sacct: SacctArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (format, layout) = self.layout()?;
        self.question.check_for(&layout)?;
        self.selection.ask(|selection| {
            self.question.write_as(&layout, selection, &output::style(format, &selection.zone), stdout())
        })
    }

    fn layout(&self) -> Result<(Format, Layout), WrongUsage> {
        let formats =
            Vec::from_iter(self.format.iter().filter_map(|value| Format::from_str(value, true).ok()));
        let more_fields =
            self.format.iter().filter(|value| Format::from_str(value, true).is_err()).cloned().collect();
        let layout = Layout { bars: self.sacct.bars(), lacks_header: self.sacct.noheader, more_fields };
        let mistake = match formats[..] {
            [_, _, ..] => "--format names two formats",
            [_] if layout.bars.is_some() => {
                "-P and -p are formats of their own: with them, --format can only name fields"
            }
            [Format::Json | Format::Markdown] if layout.lacks_header => {
                "-n without a number leaves out the header, which JSON and Markdown need"
            }
            _ => return Ok((formats.first().copied().unwrap_or_default(), layout)),
        };
        Err(WrongUsage(mistake.into()))
    }
}
