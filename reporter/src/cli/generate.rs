//! `sledger completions` and `sledger man-pages`, both made from the definition of the command line.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, roman},
};
use sledger_draw::{access::Readers, file::write_for};
use sledger_site::diagnostics::stdout;

use super::Cli;

/// Print the script with which a shell completes commands and options
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(sledger completions bash)
  sledger completions fish >~/.config/fish/completions/sledger.fish")]
pub struct CompletionsArgs {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl CompletionsArgs {
    pub fn run(self) -> Result<()> {
        // clap_complete panics when its output is closed.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "sledger", &mut script);
        let mut out = stdout();
        out.write_all(&script)?;
        Ok(out.flush()?)
    }
}

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger man-pages ~/.local/share/man/man1")]
pub struct ManPagesArgs {
    /// The folder for the pages
    dir: PathBuf,
}

impl ManPagesArgs {
    pub fn run(self) -> Result<()> {
        let mut sledger = Cli::command().disable_help_subcommand(true);
        sledger.build();
        sledger.get_subcommands().chain([&sledger]).try_for_each(|command| write_page(command, &self.dir))
    }
}

fn write_page(command: &Command, dir: &Path) -> Result<()> {
    // clap_mangen would run the examples' lines together.
    let man = Man::new(command.clone().after_help(None).after_long_help(None))
        .source(concat!("slurm-ledger ", env!("CARGO_PKG_VERSION")));
    let closing = command.get_after_long_help().or(command.get_after_help());
    write_for(Readers::Everyone, &dir.join(man.get_filename()), |out| {
        man.render(out)?;
        Ok(closing_sections(&closing.map(ToString::to_string).unwrap_or_default()).to_writer(out)?)
    })
}

fn closing_sections(help: &str) -> Roff {
    let (notes, examples) = help.split_once("Examples:").unwrap_or((help, ""));
    let mut roff = Roff::new();
    for (title, text) in [("NOTES", notes), ("EXAMPLES", examples)] {
        if !text.trim().is_empty() {
            roff.control("SH", [title]).control("nf", []);
            for line in text.trim_matches('\n').lines() {
                roff.text([roman(line)]);
            }
            roff.control("fi", []);
        }
    }
    roff
}
