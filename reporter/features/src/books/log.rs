//! `sledger books log`

use std::io::Write;

use anyhow::Result;
use sledger_draw::Style;
use sledger_model::{
    books::request::{BooksQuery, Logged},
    fields,
    inquiry::Inquiry,
    table::Column,
};
use sledger_record::Text;

fn columns() -> Vec<Column<Logged>> {
    let column = Column::<Logged>::new;
    vec![
        column("entry", "ENTRY", |row| row.entry.number.into()),
        column("time", "TIME", |row| row.entry.time.into()),
        column("author", "AUTHOR", |row| (&row.entry.author).into()),
        column("kind", "KIND", |row| row.entry.kind.name().into()),
        column("account", "ACCOUNT", |row| Some(&row.entry.account).filter(|name| !name.is_empty()).into()),
        column("to_account", "TO", |row| row.entry.to.as_ref().into()),
        column("job_id", "JOB", |row| row.entry.job.as_ref().into()),
        column("user", "USER", |row| row.entry.user.as_ref().into()),
        column("amount", "AMOUNT", |row| row.entry.amount.into()),
        column("cost", "COST", |row| row.cost.into()),
        column("undoes", "UNDOES", |row| row.entry.undoes.into()),
        column("undone_by", "UNDONE BY", |row| row.undone_by.into()),
        column("reason", "REASON", |row| row.entry.reason.as_str().into()),
    ]
}

/// Of these accounts, or of all if there are none.
pub fn write(inquiry: Inquiry, accounts: &[Text], style: &Style, mut out: impl Write) -> Result<()> {
    let mut log = inquiry.books(&BooksQuery::Log)?.log;
    let is_named =
        |name: &Text| accounts.is_empty() || accounts.iter().any(|own| own.eq_ignore_ascii_case(name));
    log.retain(|Logged { entry, .. }| entry.to.iter().chain([&entry.account]).any(is_named));
    match (style.is_table(), log.is_empty()) {
        (false, _) => style.write(out, &columns(), &log)?,
        // Cut to the terminal's width, it would lose the reasons.
        (true, false) => {
            Style { width: None, ..style.clone() }.write(out, &fields::with_values(columns(), &log), &log)?
        }
        (true, true) => writeln!(out, "No entries.").and_then(|()| out.flush())?,
    }
    Ok(())
}
