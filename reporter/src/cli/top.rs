//! `sledger top`, once or on a screen that refreshes.

use std::{thread, time::Duration};

use anyhow::Result;
use sledger_draw::Format;
use sledger_features::{question::Question, top};
use sledger_model::{
    answer::{Answer, Caveats},
    inquiry::Inquiry,
    table::human::printable,
};
use sledger_site::{
    diagnostics::{be_quiet, stdout},
    terminal::Screen,
};

use super::{
    output,
    selection::{SelectionArgs, answer},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    question: top::Question,
    /// Seconds between two refreshes
    #[arg(long, value_name = "SECONDS", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    interval: u32,
    /// Print once, even in a terminal
    #[arg(long)]
    once: bool,
    /// A table for people, or every row in base units for programs [default: table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let zone = self.selection.zone();
        self.question.check(&self.selection.filter.filter(&zone)?)?;
        let style = || output::style(self.format.unwrap_or_default(), &zone);
        let ask = |caveats: &Caveats| {
            let ledger = self.selection.open_present()?;
            self.question.ask(&self.selection.select(Inquiry::new(&*ledger, caveats), &zone)?)
        };
        let named = self.question.named()?;
        if self.once
            || self.format.is_some()
            || !style().is_terminal
            || !self.selection.source.data.is_empty()
        {
            return Ok(top::text::write(stdout(), &style(), &named, &answer(&zone, ask)?)?);
        }
        let screen = Screen::enter()?;
        be_quiet();
        let mut latest = Ok(Answer::of(ask).transpose()?);
        loop {
            screen.draw(&match latest {
                Ok(runs) => top::text::screen(runs, &style(), &named, screen.height()),
                Err(error) => format!("{}\nTrying again. q quits.", printable(&format!("{error:#}"))),
            })?;
            thread::sleep(Duration::from_secs(self.interval.into()));
            latest = Answer::of(ask).transpose();
        }
    }
}
