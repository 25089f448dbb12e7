//! `sledger books`

use std::io::Write;

use anyhow::{Result, bail, ensure};
use jiff::tz::TimeZone;
use sledger_features::{books::log, selection::options::time_argument};
use sledger_model::{
    answer::Answer,
    books::{
        journal::{Entry, EntryKind},
        month::{Month, TypedMonth},
        request::{Action, Booking, MonthTotal, Receipt},
    },
    inquiry::Inquiry,
    money::Money,
    query::{Filter, JobSelector},
    table::human::printable,
};
use sledger_record::Text;
use sledger_site::{
    diagnostics::{WrongUsage, note, show_caveats, stdout},
    names,
    settings::{self, Settings},
};

use super::{
    confirm::is_confirmed,
    output::{self, FormatArgs, ZoneArgs},
    selection::answer,
    source::SourceArgs,
};

const EXAMPLES: &str =
    "Only admins may change the books. An entry is never edited or removed, and only undone by another.

Examples:
  sledger books refund 4711 --reason 'The file system was down'
  sledger books move 4712 --to speech --reason 'Submitted with the wrong account'
  sledger books credit vision 25 --reason 'Outage of 3 March'
  sledger books deposit vision 1000 --reason 'Second instalment'
  sledger books log
  sledger books close last";

/// Close months, and refund, move, credit or deposit
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Number the statements of a month and of those before it, and never change them again
    Close {
        /// 2026-03 or `last`
        month: TypedMonth,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
        /// Only say what would be closed
        #[arg(short = 'n', long, conflicts_with = "yes")]
        dry_run: bool,
        #[command(flatten)]
        source: SourceArgs,
    },
    /// Take a job off its account's bill
    Refund {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        entry: EntryArgs,
    },
    /// Charge a job to another account, at that account's prices
    Move {
        #[command(flatten)]
        job: JobArgs,
        /// The account that pays instead
        #[arg(long, value_name = "ACCOUNT")]
        to: String,
        #[command(flatten)]
        entry: EntryArgs,
    },
    /// Take an amount off an account's bill
    Credit {
        #[command(flatten)]
        amount: AmountArgs,
        /// Whose statement gets it [default: the first open month; before any closing, this month]
        #[arg(long)]
        month: Option<TypedMonth>,
        #[command(flatten)]
        entry: EntryArgs,
    },
    /// Add an amount to an account's budget
    Deposit {
        #[command(flatten)]
        amount: AmountArgs,
        #[command(flatten)]
        entry: EntryArgs,
    },
    /// List the entries
    Log {
        /// Only those of these accounts
        #[arg(short = 'A', long, value_name = "ACCOUNTS", value_delimiter = ',')]
        account: Vec<String>,
        #[command(flatten)]
        format: FormatArgs,
        #[command(flatten)]
        zone: ZoneArgs,
        #[command(flatten)]
        source: SourceArgs,
    },
    /// Make an entry that reverses another
    Undo {
        /// Its number in `sledger books log`
        entry: u32,
        /// Why. Statements and the log show it
        #[arg(long, value_name = "TEXT", default_value = "made in error")]
        reason: String,
        #[command(flatten)]
        source: SourceArgs,
    },
    Enforce(super::enforce::Args),
}

#[derive(clap::Args)]
struct JobArgs {
    /// Its id. All its runs count, and an array's id stands for all its tasks
    job: JobSelector,
    /// Its cluster, if several jobs have had this id
    #[arg(long)]
    cluster: Option<String>,
    /// Only the runs that were pending or running at this time or later
    #[arg(short = 'S', long, value_name = "TIME")]
    since: Option<String>,
    /// Only the runs that were pending or running before this time
    #[arg(short = 'E', long, value_name = "TIME")]
    until: Option<String>,
}

#[derive(clap::Args)]
struct AmountArgs {
    /// The account
    account: String,
    /// In the site's currency, such as 12.50
    #[arg(value_parser = amount, allow_negative_numbers = true)]
    amount: Money,
}

#[derive(clap::Args)]
struct EntryArgs {
    /// Why. Statements and the log show it
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    reason: String,
    #[command(flatten)]
    source: SourceArgs,
}

fn amount(typed: &str) -> Result<Money> {
    let has_three = typed.trim().split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3);
    let amount = Money::parse(typed)?;
    ensure!(!has_three, "the point could stand between thousands; write such amounts as 1000 or 1.00");
    Ok(amount)
}

impl JobArgs {
    fn filter(&self, zone: &TimeZone) -> Result<Filter> {
        let time = |text: &Option<String>| text.as_deref().map(|text| time_argument(text, zone)).transpose();
        let clusters = self.cluster.iter().map(|name| name.trim().into()).collect();
        Ok(Filter {
            jobs: [self.job].into(),
            clusters,
            since: time(&self.since)?,
            until: time(&self.until)?,
            ..Filter::default()
        })
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        match self.command {
            Command::Close { month, yes, dry_run, source } => Books::at(&source)?.close(month, yes, dry_run),
            Command::Enforce(args) => args.run(),
            Command::Refund { job, entry } => entry.make(|zone| Ok(Action::Refund(job.filter(zone)?))),
            Command::Move { job, to, entry } => {
                entry.make(|zone| Ok(Action::Move(job.filter(zone)?, to.into())))
            }
            Command::Credit { amount: AmountArgs { account, amount }, month, entry } => entry
                .make(|zone| Ok(Action::Credit(account.into(), amount, month.map(|it| it.in_zone(zone))))),
            Command::Deposit { amount: AmountArgs { account, amount }, entry } => {
                entry.make(|_| Ok(Action::Deposit(account.into(), amount)))
            }
            Command::Undo { entry, reason, source } => {
                EntryArgs { reason, source }.make(|_| Ok(Action::Undo(entry)))
            }
            Command::Log { account, format, zone, source } => {
                let ledger = source.open(&[], &zone.zone())?;
                let (zone, accounts) = (
                    zone.zone_or(|| ledger.tariff().ok()?.zone()),
                    Vec::from_iter(account.iter().map(|it| it.trim().into())),
                );
                let style = output::style(format.format, &zone);
                answer(&zone, |caveats| {
                    log::write(Inquiry::new(&*ledger, caveats), &accounts, &style, stdout())
                })
            }
        }
    }
}

impl EntryArgs {
    fn make(self, action: impl FnOnce(&TimeZone) -> Result<Action>) -> Result<()> {
        let books = Books::at(&self.source)?;
        let receipt =
            show_caveats(books.book(&Booking::Enter(action(&books.zone)?, self.reason))?, &books.zone);
        let mut out = stdout();
        receipt
            .entry
            .iter()
            .try_for_each(|entry| writeln!(out, "{}", printable(&books.describe(entry, &receipt))))?;
        Ok(out.flush()?)
    }
}

/// The site's, in its store or through its server.
struct Books<'a> {
    source: &'a SourceArgs,
    zone: TimeZone,
    currency: Option<Text>,
}

impl<'a> Books<'a> {
    fn at(source: &'a SourceArgs) -> Result<Self> {
        ensure!(source.data.is_empty(), WrongUsage("a dump keeps no books; import it first".into()));
        // The entry would go into their personal store, and seem to have been made.
        ensure!(
            !source.is_personal()? || Settings::load()?.site_store().is_none(),
            "only admins may change the books"
        );
        let tariff = source.tariff()?;
        Ok(Self {
            source,
            zone: tariff.zone().unwrap_or_else(TimeZone::system),
            currency: tariff.currency.clone(),
        })
    }

    fn book(&self, booking: &Booking) -> Result<Answer<Receipt>> {
        if let Some(server) = self.source.client()? {
            return server.book(booking);
        }
        let me = names::me();
        let author = settings::variable("SUDO_USER").map(|name| name.to_string_lossy().as_ref().into());
        let view = self.source.open_view(&[], &self.zone)?;
        view.book(booking, author.or(me.name).unwrap_or_else(|| me.uid.to_string().into()))
    }

    fn describe(&self, entry: &Entry, Receipt { months, charged, .. }: &Receipt) -> String {
        let Entry { number, account, .. } = entry;
        let (amount, job) =
            (entry.amount.in_currency(self.currency.as_ref()), entry.job.clone().unwrap_or_default());
        let what = match entry.kind {
            EntryKind::Refund => {
                format!("job {job} is refunded, and {amount} come off the bill of {account}")
            }
            EntryKind::Move => {
                let pays = |cost: Money| format!("pays {}", cost.in_currency(self.currency.as_ref()));
                format!(
                    "job {job} moves to {}, which {}, and {amount} come off the bill of {account}",
                    entry.to.clone().unwrap_or_default(),
                    charged.map_or("has no price for all of it".into(), pays)
                )
            }
            EntryKind::Credit => format!("{amount} come off the bill of {account}"),
            EntryKind::Deposit => format!("{amount} are added to the budget of {account}"),
            EntryKind::Undo => format!("entry {} is undone", entry.undoes.unwrap_or_default()),
        };
        let months = months.iter().map(Month::to_string).reduce(|a, b| a + " and " + &b);
        format!("Entry {number}: {what}{}", months.map_or(String::new(), |months| format!(" for {months}")))
    }

    fn close(&self, month: TypedMonth, yes: bool, dry_run: bool) -> Result<()> {
        let month = month.in_zone(&self.zone);
        for is_dry in [true, false].into_iter().filter(|is_dry| if *is_dry { !yes } else { !dry_run }) {
            let closed = show_caveats(self.book(&Booking::Close(month, is_dry))?, &self.zone).closed;
            let mut out = stdout();
            if closed.is_empty() {
                return Ok(writeln!(out, "{month} is closed already").and_then(|()| out.flush())?);
            }
            for MonthTotal { month, numbers, cost } in closed {
                let statements = match numbers {
                    None => "no statements".into(),
                    Some((first, last)) if first == last => format!("statement {first}"),
                    Some((first, last)) => format!("statements {first} to {last}"),
                };
                let verb = if is_dry { "Would close" } else { "Closed" };
                writeln!(out, "{verb} {month}: {statements}, {}", cost.in_currency(self.currency.as_ref()))?;
            }
            out.flush()?;
            if !is_dry {
                note("Back the store up now: an earlier backup does not have this closing.");
            } else if !dry_run && !is_confirmed("A closed month is never opened again. Close?")? {
                bail!("nothing was closed; --yes closes without asking");
            }
        }
        Ok(())
    }
}
