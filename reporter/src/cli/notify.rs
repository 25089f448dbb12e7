//! `sledger notify`

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use sledger_draw::Style;
use sledger_features::{selection::with_tree, warnings::follow_up::FollowUp};
use sledger_mail::{Delivery, JobMailSender, Outbox};
use sledger_model::{
    calendar::Period,
    fields,
    inquiry::Inquiry,
    notice::Notice,
    query::{Filter, Ledger},
    table::Column,
};
use sledger_record::{Seconds, Text, Timestamp};
use sledger_site::{
    diagnostics::{WrongUsage, fail_afterwards, note, stdout, warn},
    names, settings,
};
use sledger_store::View;

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
    watching,
};
use crate::cli::selection::answer;

const HISTORY: Seconds = Seconds(30 * 86_400);

/// Warn users of waste by the site's rules, or send digests
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("task").args(["digest", "history", "test", "opt_out", "opt_in", "job_mail"])))]
#[command(group(
    clap::ArgGroup::new("delivery").args(["dry_run", "no_mail"])
        .conflicts_with_all(["history", "test", "opt_out", "opt_in", "job_mail"])
))]
#[command(
    after_help = "Run it as the store's owner, on the store's host. Nobody is told the same thing twice, \
and no mail is sent until sledger.toml has a section [mail].

Examples:
  sledger notify --dry-run                     Who would be warned of what
  sledger notify --dry-run --preview mails     The same, with each mail as a file
  sledger notify                               What sledger-notify.timer runs
  sledger notify --digest week
  sledger notify --history -u alice
  sledger notify --opt-out                     For any user, on any host"
)]
pub struct Args {
    /// Send and keep nothing. With -E, as if it were then; -S takes the place of each rule's window
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// With --dry-run, write each mail into this folder, as text and as HTML
    #[arg(long, value_name = "DIR", requires = "dry_run")]
    preview: Option<PathBuf>,
    /// Print the findings and keep them as told, for a script of yours to pass on
    #[arg(long)]
    no_mail: bool,
    /// In place of warnings, a digest of the last whole week or month
    #[arg(long, value_name = "PERIOD", value_enum, ignore_case = true)]
    digest: Option<Every>,
    /// List what was sent, and how the person's jobs did before and after [default: -S 30d]
    #[arg(long)]
    history: bool,
    /// Send a test mail to this user or address
    #[arg(long, value_name = "TO")]
    test: Option<String>,
    /// Get no more digests. The store's owner can name others with -u
    #[arg(long)]
    opt_out: bool,
    /// Get digests again
    #[arg(long)]
    opt_in: bool,
    /// Only send job mail, and stay until none waits. sledger-mail starts this itself
    #[arg(long)]
    job_mail: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Every {
    #[value(alias = "weekly")]
    Week,
    #[value(alias = "monthly")]
    Month,
}

const NOTHING_NEW: &str = "Nobody has anything new to be told.";

impl Args {
    pub fn run(self) -> Result<()> {
        if let Some(to) = &self.test {
            note(format_args!("The mail server took a test mail for {}.", sledger_mail::send_test(to)?));
            return Ok(());
        } else if self.job_mail {
            // A named store is found even if sledger.toml is broken.
            let store = &self.selection.source.store;
            return JobMailSender::new(
                &store.named().map_or_else(|| store.site_dir(), Ok)?,
                &watching::catch_up,
            )?
            .stay();
        }
        let of_site = || settings::tariff().ok()?.zone();
        let zone = self.selection.zone.zone_or(of_site);
        let filter = self.selection.filter.filter(&zone)?;
        self.check(&filter)?;
        if self.opt_out || self.opt_in {
            return self.choose_digests(&filter.users);
        }
        let source = &self.selection.source;
        ensure!(source.client()?.is_none(), "this is for the store's owner, on the store's host");
        let view = source.open_view(&self.selection.filter.cluster, &zone)?;
        let filter = answer(&zone, |caveats| with_tree(filter, || view.tree(), caveats))?;
        let style = output::style(self.format.format, &zone);
        if self.history {
            return history(&view, &filter, &zone, &style);
        }
        let delivery = match (self.dry_run, self.no_mail) {
            (true, _) => Delivery::DryRun(self.preview.clone()),
            (_, true) => Delivery::OnlyRecord,
            _ => Delivery::Mail,
        };
        let mut has_put_off = false;
        // It is what is left when a sender was killed.
        if let (Delivery::Mail, Some(dir)) = (&delivery, source.store_dir()?) {
            let mut sender = JobMailSender::new(&dir, &watching::catch_up)?;
            sender.send_what_is_ready()?;
            has_put_off = sender.has_put_off();
        }
        let mut outbox = Outbox::open(view, filter, zone, delivery)?;
        let written = match self.digest {
            None => sledger_mail::warnings(&mut outbox),
            Some(Every::Week) => sledger_mail::digests(&mut outbox, Period::Week),
            Some(Every::Month) => sledger_mail::digests(&mut outbox, Period::Month),
        };
        let notices = outbox.close()?;
        if has_put_off {
            fail_afterwards("some job mail cannot be sent now, and will be tried again");
        }
        let shown = if self.dry_run { "user,to,rule,finding" } else { "user,to,rule,status,finding" };
        if written.is_ok() || !notices.is_empty() {
            write(&style, Notice::columns(), shown, &notices, NOTHING_NEW)?;
        }
        if self.dry_run && written.is_ok() && notices.is_empty() && style.is_table() && !style.is_terminal {
            note(NOTHING_NEW);
        }
        written
    }

    /// A digest of some jobs would pass for one of all, and a warning as of another time would silence today's.
    fn check(&self, filter: &Filter) -> Result<()> {
        let beyond_users = Filter { users: Vec::new(), owner: None, ..filter.clone() };
        let (but_times, has_times) = (
            Filter { since: None, until: None, ..beyond_users.clone() },
            filter.since.or(filter.until).is_some(),
        );
        let fault = match self {
            Self { history: true, .. } if but_times != Filter::default() => {
                "--history takes only -u, --me, -S and -E"
            }
            Self { digest: Some(_), .. } if but_times != Filter::default() || filter.since.is_some() => {
                "--digest takes only -u, --me and -E"
            }
            _ if (self.opt_in || self.opt_out) && beyond_users != Filter::default() => {
                "that takes no filter but -u"
            }
            Self { history: false, dry_run: false, .. } if has_times => {
                "-S and -E need --dry-run or --history"
            }
            _ => return Ok(()),
        };
        bail!(WrongUsage(fault.into()))
    }

    fn choose_digests(&self, users: &[Text]) -> Result<()> {
        let source = &self.selection.source;
        let me = names::me().name.context("your uid has no name, and so gets no digests");
        let users = if users.is_empty() { vec![me?] } else { users.into() };
        match source.client()? {
            Some(_) if users != Vec::from_iter(names::me().name) => {
                bail!("only the store's owner can choose for others, on the store's host")
            }
            Some(server) => server.set_wants_digests(self.opt_in)?,
            None if source.is_personal()? => {
                bail!("this site has no server that could keep your choice; ask an admin")
            }
            None => {
                let store = source.store.open_to_change()?;
                for user in users.iter().filter(|user| names::called(user).is_none()) {
                    warn(format_args!("this host knows no user {user:?}"));
                }
                users.iter().try_for_each(|user| store.set_wants_digests(user, self.opt_in))?;
            }
        }
        let choice =
            if self.opt_in { "digests, if the site sends them" } else { "no digests; --opt-in undoes that" };
        users.iter().for_each(|user| note(format_args!("{user} gets {choice}.")));
        Ok(())
    }
}

fn history(view: &View, filter: &Filter, zone: &TimeZone, style: &Style) -> Result<()> {
    let (now, until) = (Timestamp::now(), filter.window().1);
    let since = filter.since.unwrap_or(Timestamp(until.min(now).0.saturating_sub_unsigned(HISTORY.0)));
    let mut notices = view.store().notices((since, until))?;
    let named =
        |user: &Text| user.parse().ok().and_then(|uid| names::person(uid).name).unwrap_or(user.clone());
    let users = Vec::from_iter(
        filter.users.iter().map(named).chain(filter.owner.iter().flat_map(|it| it.name.clone())),
    );
    notices.retain(|notice| users.is_empty() || users.contains(&notice.user));
    let rules = settings::notify()?.rules(now, zone)?;
    let rows = answer(zone, |caveats| FollowUp::of_each(Inquiry::new(view, caveats), notices, &rules))?;
    let shown = "time,user,rule,status,measure,before,after,jobs_after";
    write(style, FollowUp::columns(), shown, &rows, "Nothing was sent in that time.")
}

/// A table has only the columns that are `shown`.
fn write<R>(style: &Style, columns: Vec<Column<R>>, shown: &str, rows: &[R], if_none: &str) -> Result<()> {
    let mut out = stdout();
    match (style.is_table(), rows.is_empty()) {
        (false, _) => style.write(&mut out, &columns, rows)?,
        (true, false) => style.write(&mut out, &fields::named(&columns, shown), rows)?,
        // A timer's log needs no line for every run.
        (true, true) if style.is_terminal => writeln!(out, "{if_none}")?,
        (true, true) => {}
    }
    Ok(out.flush()?)
}
