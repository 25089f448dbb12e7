//! `sledger import`

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use nix::unistd::Uid;
use sledger_features::selection::options::time_argument;
use sledger_import::{self as import, Destination, Live, Options, renames};
use sledger_model::{
    condition::{Comparison, Condition},
    query::{Filter, Ledger, Viewer},
    run::Mark,
    table::human::count,
};
use sledger_record::{
    Timestamp,
    spool::{INBOX, Spool},
};
use sledger_site::{
    diagnostics::{WrongUsage, be_quiet, fail_afterwards, heed_damage, remark, stdout, warn},
    settings::Settings,
};
use sledger_store::Store;

use super::{
    dump::DumpArgs,
    output::ZoneArgs,
    source::{StoreArgs, fold_inbox},
    watching,
};

/// Load history from sacct, from saved files or from another store
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Output of sacct, a jobcomp/filetxt log, a folder of them, or a store; - is standard input
    /// [default: run sacct, from where the last import ended]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The cluster to ask sacct about, or the name for a file's jobs that come without one
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster: Option<String>,
    /// Say what would be added or updated, and change nothing
    #[arg(long, conflicts_with = "quiet")]
    dry_run: bool,
    /// Say nothing unless the import fails
    #[arg(long)]
    quiet: bool,
    /// Take runs even if the store has the same ones at times that differ by a zone's offset
    #[arg(long)]
    allow_shifted: bool,
    #[command(flatten)]
    dump: DumpArgs,
    #[command(flatten)]
    zone: ZoneArgs,
    #[command(flatten)]
    live: LiveArgs,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "When running sacct")]
#[group(conflicts_with_all = ["files", "columns", "delimiter"])]
struct LiveArgs {
    /// Start here instead: 2026-03-01, now-7days, 7d
    #[arg(short = 'S', long, value_name = "TIME", visible_alias = "starttime")]
    since: Option<String>,
    /// Stop here instead of now
    #[arg(short = 'E', long, value_name = "TIME", visible_alias = "endtime")]
    until: Option<String>,
    /// Everyone's jobs that sacct shows you [default for root, and for the site's store]
    #[arg(short, long)]
    allusers: bool,
}

const EXAMPLES: &str = "Examples:
  sledger import                          All history from sacct; later, what is new
  sledger import --since 2025-01-01       Less of it
  sledger import 2023.psv.gz 2024.json    Saved output of sacct
  sledger import --dry-run 2023.psv       What it would add
  sledger import /backup/other-cluster    Another store";

impl LiveArgs {
    fn live(&self, store: &Path, zone: &TimeZone) -> Result<Live> {
        let time = |text: &Option<String>| text.as_deref().map(|text| time_argument(text, zone)).transpose();
        let (since, until) = (time(&self.since)?, time(&self.until)?);
        if since.is_some_and(|since| since > until.unwrap_or_else(Timestamp::now)) {
            return Err(WrongUsage("--since is later than --until, or than now".into()).into());
        }
        let is_the_sites = watching::is_the_sites(store, &Settings::load()?);
        Ok(Live { since, until, all_users: self.allusers || is_the_sites || Uid::effective().is_root() })
    }
}

/// An SWF trace renumbers the jobs, so nothing could merge them with the runs that they were made from.
fn refuse_own_trace(file: &Path, store: &Path) -> Result<()> {
    let Some(first) = import::swf::header_of(file).and_then(|header| header.first_submit_of_export()) else {
        return Ok(());
    };
    let filter = Filter::default().and(Condition::compare("submit", Comparison::Equal, first.0 as f64));
    Store::open_untouched(store)?.view(Viewer::Admin).scan(&filter.into(), &mut |run| {
        ensure!(
            run.marks.has(Mark::FromSwf),
            "{} was exported from jobs that the store has, which would count twice. Name another store with --store",
            file.display()
        );
        Ok(())
    }).map(heed_damage)
}

impl Args {
    pub fn run(self) -> Result<()> {
        let reading = self.dump.options(self.cluster.as_deref(), &self.zone.zone());
        let options = Options {
            dry_run: self.dry_run,
            allow_shifted: self.allow_shifted,
            keeps_submit_lines: Settings::load()?.keeps_submit_lines(),
            ..reading
        };
        let dir = self.store.dir()?;
        let destination = Destination::at(&dir, self.dry_run)?;
        match destination.existing() {
            Some(store) if !self.dry_run => fold_inbox(store),
            _ if Spool::at(dir.join(INBOX)).files().is_ok_and(|files| !files.is_empty()) => {
                warn("a dry run leaves the store's inbox alone, so the jobs in it count as new");
            }
            _ => {}
        }
        if destination.existing().is_some() {
            self.files.iter().try_for_each(|file| refuse_own_trace(file, &dir))?;
        }
        if self.quiet {
            be_quiet();
        }
        let tally = if self.files.is_empty() {
            let live = self.live.live(destination.dir().unwrap_or(&dir), &options.zone)?;
            let tally = live.import(&destination, &options)?;
            if let Some(store) = destination.existing().filter(|_| !self.dry_run && live.until.is_none()) {
                watching::check_imported(store, self.cluster.as_deref(), live.all_users);
            }
            tally
        } else {
            import::import_files(&destination, &self.files, &options)?
        };
        if let Some(store) = destination.existing().filter(|_| !self.dry_run) {
            self.settle_owners(store)?;
        }
        tally.corrections().into_iter().for_each(remark);
        if let Some(shortfall) = tally.shortfall() {
            fail_afterwards(shortfall);
        } else if self.quiet {
            return Ok(());
        }
        let mut out = stdout();
        writeln!(out, "{tally}{}", if self.dry_run { " (dry run: nothing was stored)" } else { "" })?;
        Ok(out.flush()?)
    }

    fn settle_owners(&self, store: &Store) -> Result<()> {
        if self.files.is_empty()
            && let Err(error) = renames::read(store, self.cluster.as_deref())
        {
            warn(format_args!("{error:#}"));
        }
        renames::apply(store)?.into_iter().for_each(remark);
        let unknown = store.note_name_holders()?;
        let is_the_sites = store
            .dir()
            .zip(Settings::load().ok())
            .is_some_and(|(dir, settings)| watching::is_the_sites(dir, &settings));
        if let Some(first) = unknown.first().filter(|_| is_the_sites) {
            warn(format_args!(
                "this host does not know {} whose runs have no uid, such as {first}. Whoever gets such a name later will not be \
                 shown those runs, unless they are imported again with the column UID",
                count(unknown.len() as u64, "user")
            ));
        }
        Ok(())
    }
}
