//! `sledger statement`, and its page.

use std::path::PathBuf;

use anyhow::{Result, bail};
use sledger_draw::{Format, file::write_whole};
use sledger_site::diagnostics::{WrongUsage, note, warn};

use super::plain::Plain;

#[derive(clap::Args)]
pub struct Args {
    /// Write a page to print or to mail, such as vision.html
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    plain: Plain<sledger_features::statement::Question>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (Some(path), Plain { question, format, selection }) = (&self.output, &self.plain) else {
            return self.plain.run();
        };
        let is_page = path
            .extension()
            .is_some_and(|ending| ["html", "htm"].iter().any(|page| ending.eq_ignore_ascii_case(page)));
        if !is_page || format.format != Format::Table {
            bail!(WrongUsage(
                "-o writes a page, FILE.html. For a PDF, print that from a browser; for rows, use --format csv > FILE".into()
            ));
        }
        let sheet = selection.pose(question, |selection| question.sheet(selection))?;
        sheet
            .caveats
            .iter()
            .map(String::as_str)
            .chain(sheet.is_empty.then_some("no job matches"))
            .for_each(warn);
        write_whole(path, |out| sheet.write_page(out))?;
        note(format_args!("Wrote {}", path.display()));
        Ok(())
    }
}
