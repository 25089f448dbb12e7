//! `sledger forget`

use std::io::Write;

use anyhow::{Result, bail};
use sledger_model::table::human::{count, printable};
use sledger_site::diagnostics::{note, stdout, warn};
use sledger_store::Forgetting;

use super::{confirm::is_confirmed, source::StoreArgs};

const EXAMPLES: &str = "It cannot be undone. Backups, exports and Slurm's own database are not changed.

Examples:
  sledger forget alice                      Say what would go, and ask
  sledger forget alice --uid 1001 --yes     Where two people have had the name";

/// Remove a person's name, ids, job names, paths and submit lines from the store, and keep every total
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A name or a uid
    user: String,
    /// The person's uids, where the name has had several
    #[arg(long, value_name = "UIDS", value_delimiter = ',')]
    uid: Vec<u32>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Only say what would be removed
    #[arg(short = 'n', long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    store: StoreArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (store, user) = (self.store.open_to_change()?, self.user.trim());
        if !self.yes
            && let Some(plan) = store.forget(user, &self.uid, true)?
        {
            say(&format!("{} would be forgotten, and {} kept under a pseudonym", who(&plan), runs(&plan)))?;
            warn_of_the_rest(&plan);
            if self.dry_run {
                note("This was a dry run: nothing was removed.");
                return Ok(());
            } else if !is_confirmed("Forget them for good?")? {
                bail!("nobody was forgotten; --yes forgets without asking");
            }
        }
        let done = store.forget(user, &self.uid, self.dry_run)?;
        if !self.dry_run {
            // Also for one that was killed before it came to this.
            store.erase_traces()?;
        }
        let Some(done) = done else { return say(&format!("{} has been forgotten before", printable(user))) };
        if self.yes {
            warn_of_the_rest(&done);
        }
        say(&format!("forgot {}, and kept {} as those of {}", who(&done), runs(&done), done.pseudonym))
    }
}

fn say(line: &str) -> Result<()> {
    let mut out = stdout();
    writeln!(out, "{line}")?;
    Ok(out.flush()?)
}

fn who(Forgetting { identity, .. }: &Forgetting) -> String {
    let uids = Vec::from_iter(identity.uids.iter().map(u32::to_string)).join(", ");
    match &identity.name {
        None => format!("the uid {uids}"),
        Some(name) if uids.is_empty() => printable(name).into_owned(),
        Some(name) => format!("{} (uid {uids})", printable(name)),
    }
}

fn runs(forgetting: &Forgetting) -> String {
    format!("the figures of {}", count(forgetting.runs, "run"))
}

fn warn_of_the_rest(Forgetting { identity, erased, mentions, .. }: &Forgetting) {
    for name in &identity.others_names {
        warn(format_args!(
            "the runs of {name:?} stay, who has had the same uid or a name like it. If that is the same person, forget that name too"
        ));
    }
    for uid in &identity.others_uids {
        warn(format_args!("the runs of the uid {uid} stay, and have the same name"));
    }
    if !mentions.is_empty() {
        warn(format_args!(
            "the name stays where it is part of something else: {}",
            printable(&mentions.join("; "))
        ));
    }
    if erased.waiting_mails > 0 {
        let mails = count(erased.waiting_mails, "unsent digest or statement");
        warn(format_args!("this drops {mails}, which may name them. Send those again"));
    }
    if erased.damaged_records > 0 {
        let records = count(erased.damaged_records, "damaged record");
        warn(format_args!("this erases the bytes of {records}, which may be theirs"));
    }
}
