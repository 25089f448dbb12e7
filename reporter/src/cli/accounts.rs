//! `sledger accounts`

use anyhow::Result;
use sledger_features::accounts::Accounts;
use sledger_site::diagnostics::{stdout, warn};

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
};

/// Show the account tree, with each account's totals and budget
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger accounts -S 2026-01-01
  sledger accounts --under science -S 2026-03 -E 2026-04 --format csv
  sledger accounts --budgets")]
pub struct Args {
    /// A row for each budget. Otherwise an account shows that of sledger.toml, or its tightest GrpTRESMins
    #[arg(long)]
    budgets: bool,
    /// Work out the median and the 90th percentile of the waits, which takes a query for each account
    #[arg(long, conflicts_with = "budgets")]
    waits: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let selection = self.selection.open()?;
        let (ledger, filter, zone) = (&*selection.ledger, &selection.filter, &selection.zone);
        let mut accounts = Accounts::gather(ledger, filter, &|groupings| selection.group(groupings), zone)?;
        if self.waits {
            accounts.add_waits(ledger, filter, zone)?;
        }
        accounts.budget_remarks(zone).into_iter().for_each(warn);
        selection.remark_on_zone(&*ledger.tariff()?, self.budgets);
        let style = output::style(self.format.format, zone);
        if self.budgets {
            return sledger_features::accounts::text::write_budgets(stdout(), &style, &accounts);
        }
        accounts.usage.warn_of_gaps(&[]);
        accounts.usage.warn_of_books(false);
        sledger_features::accounts::text::write_tree(stdout(), &style, &accounts, self.waits)
    }
}
