//! `sledger prune`.

use std::io::Write;

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use sledger_features::selection::options::time_argument;
use sledger_model::query::Viewer;
use sledger_record::Timestamp;
use sledger_site::diagnostics::{note, stdout};
use sledger_store::{Pruning, Store};

use super::{
    confirm::is_confirmed,
    output::ZoneArgs,
    source::{StoreArgs, fold_inbox},
};

const EXAMPLES: &str = "Examples:
  sledger prune --before 2020-01-01              Say what would go, and ask
  sledger prune --before now-260weeks --yes      From cron";

/// Delete the runs that ended before a time, after saying which. Their totals stay
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Runs that ended earlier go. Those that are pending or running, have no time at all, or were refunded or moved stay
    #[arg(long, value_name = "TIME")]
    before: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Only say what would be deleted
    #[arg(short = 'n', long, conflicts_with = "yes")]
    dry_run: bool,
    /// Then give the space back to the disk. This rewrites the database; new records wait in the inbox
    #[arg(long)]
    shrink: bool,
    #[command(flatten)]
    zone: ZoneArgs,
    #[command(flatten)]
    store: StoreArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let zone = self.zone.zone();
        let before = time_argument(&self.before, &zone)?;
        let dir = self.store.existing_dir()?;
        let store = match self.dry_run {
            true if Store::open_if_older(&dir)?.is_some() => Store::open_untouched(&dir)?,
            true => self.store.open()?,
            false => Store::even_if_full(&dir, Store::open_to_change).inspect(fold_inbox)?,
        }
        .view(Viewer::Admin);
        let pruning = store.plan_pruning(before)?;
        let mut out = stdout();
        writeln!(out, "{}: {}", dir.display(), describe(&pruning, &zone)?)?;
        out.flush()?;
        if pruning.runs() > 0 {
            let journal = store.store().journal()?;
            let calendar = journal.calendar(zone.clone());
            if let Some(month) = calendar.first_open().filter(|month| calendar.start(*month) < before) {
                bail!(
                    "nothing was deleted, since the statements of {month} could not list their jobs. \
                     Close that month first, or prune only what ended before it began, at {}",
                    shown(calendar.start(month), &zone)?
                );
            }
        }
        if self.dry_run {
            note(format_args!("This was a dry run: nothing was deleted."));
            return Ok(());
        }
        if pruning.runs() > 0 {
            if !self.yes && !is_confirmed("Delete them for good?")? {
                bail!("nothing was deleted; --yes deletes without asking");
            }
            writeln!(out, "deleted {} run(s)", store.prune(&pruning)?)?;
            out.flush()?;
        }
        if self.shrink { store.store().shrink() } else { Ok(()) }
    }
}

fn shown(time: Timestamp, zone: &TimeZone) -> Result<String> {
    let time = jiff::Timestamp::from_second(time.0)?.to_zoned_datetime(zone.clone());
    Ok(time.strftime("%F %T %Z").to_string())
}

fn describe(pruning: &Pruning, zone: &TimeZone) -> Result<String> {
    let shown = |time| shown(time, zone);
    let (runs, total, before) = (pruning.runs(), pruning.total, pruning.before);
    Ok(match pruning.oldest {
        None => format!("none of its {total} run(s) ended before {}", shown(before)?),
        Some(oldest) => format!(
            "{runs} of its {total} run(s) ended before {}, and will be deleted with their steps. \
             The oldest is from {}",
            shown(before)?,
            shown(oldest)?
        ),
    })
}
