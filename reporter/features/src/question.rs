//! What a front end needs of a report. The command line and the portal read its options with the same parser.

use std::{io::Write, sync::Arc};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_draw::Style;
use sledger_model::{books::tariff::Tariff, query::Filter};

use crate::selection::Selection;

/// A sound question that has no answer. Unlike other errors, it is no fault of the ledger's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NothingToShow(pub String);

/// The options that say what is asked, besides the filters. A URL may set any of them, so none may name a file.
pub trait Question: clap::Args {
    const COMMAND: &str;

    /// Takes the place of the system's zone, unless `--tz` names one. Costs agree with statements only in the site's.
    fn zone(_tariff: impl FnOnce() -> Result<Arc<Tariff>>) -> Result<Option<TimeZone>> {
        Ok(None)
    }

    /// Finds mistakes in the options, before a dump is read.
    fn check(&self, _filter: &Filter) -> Result<()> {
        Ok(())
    }

    /// Works the answer out and writes its rows as they come. Its caveats gather in the selection's inquiry.
    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()>;
}
