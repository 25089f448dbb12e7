//! `sledger jobs`

use anyhow::Result;
use clap::ValueEnum;
use sledger_columns::sort_runs;
use sledger_draw::Format;
use sledger_features::{
    books::{priced, unpriced},
    jobs::{
        arrays,
        arrays::Array,
        listing::Listing,
        sacct_habits::{FormatOrFields, SacctArgs},
    },
};
use sledger_model::{
    books::{self, Books},
    fields::{
        self,
        choice::{self, BadChoice, Chosen},
        sacct,
    },
    run::Run,
    table::Column,
};
use sledger_site::diagnostics::{WrongUsage, stdout, warn};

use super::{
    output,
    selection::{Selection, SelectionArgs},
};

/// List jobs, one row a run, with their efficiency
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger jobs --me -S 7d
  sledger jobs -s FAILED,OOM -o job_id,name,peak_mem_bytes,mem_bytes
  sledger jobs --sort -cpu_used_s --limit 10
  sledger jobs --sort -cost -o job_id,user,billing,cost,energy_kwh
  sledger jobs -o all --format csv
  sledger jobs --arrays --me
  sledger jobs -XnP -o JobID,State,Elapsed,MaxRSS")]
pub struct Args {
    /// Fields to show, by our names or sacct's, or `all`. JobName%30 sets a column's width
    #[arg(short = 'o', long, value_name = "FIELDS", visible_alias = "output")]
    fields: Vec<String>,
    /// Sort by a field, largest first with a minus: -elapsed_s [default: submit time]
    #[arg(long, value_name = "FIELD", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Only the newest N rows, or the first N by --sort [default: 40 in a table on a terminal, else all]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// A row for each array, of the tasks that the filters choose. Jobs that are no array task are left out
    #[arg(long)]
    arrays: bool,
    /// A table for people, or every row in base units for programs. Anything else names fields, as in sacct
    /// [default: table]
    #[arg(long, value_parser = FormatOrFields)]
    format: Vec<String>,
    #[command(flatten)]
    sacct: SacctArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

type Choose<'a, R> = &'a dyn Fn(&str) -> Result<Vec<Chosen<R>>, BadChoice>;

impl Args {
    pub fn run(self) -> Result<()> {
        let descending = self.sort.as_ref().is_some_and(|field| field.starts_with('-'));
        if self.arrays {
            let (listing, selection) = self.open(&|list| choice::among(&Array::columns(), list))?;
            let order = listing.sorted_by.map(|column| (column, descending));
            let scan: arrays::Scan = &|query, visit| selection.scan_query(query, visit).map(drop);
            return listing
                .write(stdout(), |limit, visit| arrays::list(scan, &selection.filter, order, limit, visit));
        }
        let (mut listing, selection) = self.open(&|list| match self.sacct.bars() {
            Some(_) if list.eq_ignore_ascii_case("all") => {
                choice::of_runs(&Vec::from_iter(choice::sacct_names()).join(","))
            }
            _ => choice::of_runs(list),
        })?;
        if listing.bars.is_some() && listing.named.is_empty() {
            listing.named = choice::of_runs(sacct::DEFAULT)?;
        }
        // ExitCode is shown as a text, and sorted as a number.
        let own =
            |column: Column<Run>| fields::of_run().into_iter().find(|own| own.heading == column.heading);
        let order = listing.sorted_by.map(|column| (own(column).unwrap_or(column), descending));
        let of_books =
            |column: &Column<Run>| books::columns::<Run>().iter().any(|own| own.heading == column.heading);
        let by_books = order.filter(|(column, _)| of_books(column));
        if by_books.is_none() && !listing.named.iter().any(|chosen| of_books(&chosen.column)) {
            return listing.write(stdout(), |limit, visit| selection.list(order, limit, visit));
        }
        let (tariff, mut all) = (selection.ledger.tariff()?, Books::default());
        listing.write(stdout(), |limit, visit| {
            let mut visit = |run: &Run| {
                let run = priced(run, &tariff)?;
                run.books.iter().for_each(|books| all.add(books));
                visit(&run)
            };
            match by_books {
                Some(_) => sort_runs(
                    order,
                    limit,
                    |sort| selection.scan(|run| sort(&priced(run, &tariff)?)).map(drop),
                    &mut visit,
                ),
                None => selection.list(order, limit, visit),
            }
        })?;
        unpriced(&all).into_iter().for_each(warn);
        Ok(())
    }

    /// Finds mistakes in the options before a dump is read.
    fn open<R>(&self, choose: Choose<R>) -> Result<(Listing<R>, Selection)> {
        let wrong = |message: String| anyhow::Error::from(WrongUsage(message));
        let (mut named, mut format) = (Vec::new(), None);
        for list in &self.fields {
            named.extend(choose(list).map_err(|error| wrong(error.to_string()))?);
        }
        for value in &self.format {
            match Format::from_str(value, true) {
                Ok(ours) if format.replace(ours).is_some() => {
                    return Err(wrong("--format names two formats".into()));
                }
                Ok(_) => {}
                Err(_) => named.extend(choose(value).map_err(|error| {
                    wrong(format!(
                        "--format takes table, csv, tsv, json, markdown or a list of fields: {error}"
                    ))
                })?),
            }
        }
        let (bars, has_header) = (self.sacct.bars(), !self.sacct.noheader);
        if bars.is_some() && format.is_some() {
            return Err(wrong(
                "-P and -p are formats of their own: with them, --format can only name fields".into(),
            ));
        }
        if !has_header && matches!(format, Some(Format::Json | Format::Markdown)) {
            return Err(wrong(
                "-n without a number leaves out the header, which JSON and Markdown need".into(),
            ));
        }
        let sorted_by = self.sort.as_ref().map(|field| {
            match choose(field.trim_start_matches(['-', '+']))
                .map_err(|error| wrong(error.to_string()))?
                .as_slice()
            {
                [only] => Ok(only.column),
                _ => Err(wrong("--sort takes one field".into())),
            }
        });
        let (sorted_by, selection) = (sorted_by.transpose()?, self.selection.open()?);
        let style = output::style(format.unwrap_or_default(), &selection.zone);
        Ok((Listing { style, bars, has_header, named, sorted_by, limit: self.limit }, selection))
    }
}
