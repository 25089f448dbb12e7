//! The command of a question that needs nothing but a source and standard output.

use anyhow::Result;
use sledger_features::{question::Question, selection::Selection};
use sledger_site::diagnostics::stdout;

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
};

#[derive(clap::Args)]
pub struct Plain<Q: Question> {
    #[command(flatten)]
    pub question: Q,
    #[command(flatten)]
    pub format: FormatArgs,
    #[command(flatten)]
    pub selection: SelectionArgs,
}

impl<Q: Question> Plain<Q> {
    pub fn run(&self) -> Result<()> {
        self.selection.pose(&self.question, |selection| self.write(selection))
    }

    pub fn write(&self, selection: &Selection) -> Result<()> {
        self.question.write(selection, &output::style(self.format.format, &selection.zone), stdout())
    }
}
