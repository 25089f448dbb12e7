//! `sledger statement`, its files and its mail.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use sledger_draw::{
    Format,
    file::{name_part, write_whole},
};
use sledger_features::{
    question::Question as _,
    selection::Selection,
    statement::{self, Statement, sheet::Sheet},
};
use sledger_mail::{Delivery, Outbox};
use sledger_model::{query::Filter, table::human::count};
use sledger_site::diagnostics::{WrongUsage, note, stdout, warn};

use super::{output, plain::Plain};

#[derive(clap::Args)]
// Here `--all` is an option of its own.
#[command(mut_arg("allusers", |arg| arg.alias(None)))]
pub struct Args {
    /// A statement for each account. -A or --under limits it to some
    #[arg(long)]
    all: bool,
    /// Write a page to print or to mail, such as vision.html. With --all, a folder of pages and one CSV of their totals
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Send each account's statement to its coordinators, unless they have had it
    #[arg(long, requires = "month")]
    mail: bool,
    #[command(flatten)]
    plain: Plain<statement::Question>,
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        self.plain.question.is_of_each = self.all;
        if self.output.is_none() && !self.mail {
            return self.plain.run();
        }
        self.check()?;
        let Plain { question, selection: args, .. } = &self.plain;
        let statement = args.pose(question, |selection| {
            let statement = question.ask(selection)?;
            selection.inquiry.caveats.extend(statement.caveats());
            if statement.bills.is_empty() {
                warn("no job matches");
            }
            match &self.output {
                Some(folder) if self.all => write_folder(folder, statement.clone())?,
                Some(path) => write_page(path, &statement, selection)?,
                None if self.plain.format.format == Format::Table => {}
                None => {
                    let style = output::style(self.plain.format.format, &selection.zone);
                    question.write_answer(statement.clone(), selection, &style, stdout())?
                }
            }
            Ok(statement)
        })?;
        if self.mail { self.send(statement) } else { Ok(()) }
    }

    fn check(&self) -> Result<()> {
        let Plain { question, format, selection } = &self.plain;
        let filter = selection.filter.filter(&selection.zone())?;
        question.check(&filter)?;
        let is_page = |path: &Path| {
            path.extension()
                .is_some_and(|ending| ["html", "htm"].iter().any(|page| ending.eq_ignore_ascii_case(page)))
        };
        let is_of_accounts = filter
            == Filter { accounts: filter.accounts.clone(), under: filter.under.clone(), ..Filter::default() };
        let fault = match &self.output {
            Some(path) if self.all && is_page(path) => "with --all, -o names a folder",
            Some(path) if !self.all && (!is_page(path) || format.format != Format::Table) => {
                "-o writes a page, FILE.html. For a PDF, print that from a browser; for rows, use --format csv > FILE"
            }
            Some(_) if !matches!(format.format, Format::Table | Format::Csv) => {
                "the folder gets pages and a CSV, and no other format"
            }
            _ if self.mail && !is_of_accounts => "--mail takes no filter but -A and --under",
            _ if self.mail && selection.source.store_dir()?.is_none() => {
                bail!("--mail is for the store's owner, on the store's host")
            }
            _ => return Ok(()),
        };
        bail!(WrongUsage(fault.into()))
    }

    fn send(&self, statement: Statement) -> Result<()> {
        let zone = statement.zone.clone();
        let view = self.plain.selection.source.open_view(&[], &zone)?;
        let mut outbox = Outbox::open(view, Filter::default(), zone, Delivery::Mail)?;
        let written = sledger_mail::statements(&mut outbox, &statement.split());
        let notices = outbox.close()?;
        notices.iter().for_each(|it| note(format_args!("{}: {}, {}", it.to, it.finding, it.status)));
        if written.is_ok() && notices.is_empty() {
            note("Nobody has a new statement to get.");
        }
        written
    }
}

fn write_page(path: &Path, statement: &Statement, selection: &Selection) -> Result<()> {
    let sheet = Sheet::new(statement, &selection.filter)?;
    write_whole(path, |out| sheet.write_page(out))?;
    note(format_args!("Wrote {}", path.display()));
    Ok(())
}

fn write_folder(folder: &Path, statement: Statement) -> Result<()> {
    let dated = |statement: &Statement| statement.month().map_or(String::new(), |month| format!("-{month}"));
    let (totals, style) = (
        folder.join(format!("statements{}.csv", dated(&statement))),
        output::style(Format::Csv, &statement.zone),
    );
    let each = statement.split();
    for own in &each {
        // No account's name gives a part with a space in it.
        let name = Some(name_part(&own.bills[0].account))
            .filter(|name| !name.is_empty())
            .unwrap_or("no account".into());
        write_whole(&folder.join(format!("{name}{}.html", dated(own))), |out| {
            Sheet::of_account(own)?.write_page(out)
        })?;
    }
    write_whole(&totals, |out| statement::write_totals(out, &each, &style))?;
    note(format_args!("Wrote {} and {}", count(each.len() as u64, "statement"), totals.display()));
    Ok(())
}
