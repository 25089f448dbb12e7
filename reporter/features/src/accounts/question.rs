//! `sledger accounts`

use std::{io::Write, sync::Arc};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_draw::Style;
use sledger_model::{answer::Caveat, books::tariff::Tariff};

use super::{Accounts, text};
use crate::selection::Selection;

/// Show the account tree, with each account's totals and budget
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger accounts -S 2026-01-01
  sledger accounts --under science -S 2026-03 -E 2026-04 --format csv
  sledger accounts --budgets")]
pub struct Question {
    /// A row for each budget. Otherwise an account shows that of sledger.toml, or its tightest GrpTRESMins
    #[arg(long)]
    budgets: bool,
    /// Work out the median and the 90th percentile of the waits, which takes a query for each account
    #[arg(long, conflicts_with = "budgets")]
    waits: bool,
}

impl Question {
    pub fn ask(&self, selection: &Selection) -> Result<Accounts> {
        let mut accounts = Accounts::gather(selection)?;
        if self.waits {
            accounts.add_waits(selection)?;
        }
        selection.remark_on_zone(&*selection.inquiry.tariff()?, self.budgets);
        selection.inquiry.caveats.extend(accounts.usage.caveats(false).into_iter().filter(|_| !self.budgets));
        Ok(accounts)
    }
}

impl crate::question::Question for Question {
    const COMMAND: &str = "accounts";

    fn zone(tariff: impl FnOnce() -> Result<Arc<Tariff>>) -> Result<Option<TimeZone>> {
        Ok(Some(tariff()?).filter(|tariff| tariff.has_rates()).and_then(|tariff| tariff.zone()))
    }

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        let (accounts, mut caveats) = selection
            .inquiry
            .apart(|inquiry| self.ask(&Selection { inquiry, ..selection.clone() }))?
            .into_parts();
        // A budget counts everyone's runs, whatever the period.
        caveats.retain(|caveat| {
            !(self.budgets
                && matches!(caveat, Caveat::NotEveryones | Caveat::NotEveryonesInTree | Caveat::Pruned(_)))
        });
        selection.inquiry.caveats.extend(caveats);
        if accounts.usage.totals().jobs == 0 {
            selection.check_columns()?;
        }
        match self.budgets {
            true => text::write_budgets(out, style, &accounts),
            false => text::write_tree(out, style, &accounts, self.waits),
        }
    }
}
