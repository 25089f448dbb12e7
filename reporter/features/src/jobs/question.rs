//! `sledger jobs`

use std::io::Write;

use anyhow::Result;
use sledger_columns::sort_runs;
use sledger_draw::Style;
use sledger_model::{
    answer::Caveat,
    books::{self, Books, stretches},
    fields,
    fields::{
        choice::{self, BadChoice, Chosen},
        sacct,
    },
    query::{Filter, Order, Query},
    run::Run,
    table::{Column, human::count},
};
use sledger_site::diagnostics::WrongUsage;

use super::{
    arrays::{self, Array},
    listing::Listing,
    parsable::Bars,
};
use crate::{books::unpriced, selection::Selection};

/// List jobs, one row a run, with their efficiency
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger jobs --me -S 7d
  sledger jobs -s FAILED,OOM -o job_id,name,peak_mem_bytes,mem_bytes
  sledger jobs --sort -cpu_used_s --limit 10
  sledger jobs --sort -cost -o job_id,user,billing,cost,energy_kwh
  sledger jobs -o all --format csv
  sledger jobs --arrays --me
  sledger jobs --stalled -S 2026-03-01T02:00 -E 2026-03-01T03:00
  sledger jobs -XnP -o JobID,State,Elapsed,MaxRSS")]
pub struct Question {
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
    pub arrays: bool,
    /// The reader wants only the first so many rows, so the rest need not be fetched.
    #[arg(skip)]
    pub rows_wanted: Option<u64>,
    /// Only the jobs that waited for I/O between --since and --until, with for how long
    #[arg(long, conflicts_with_all = ["arrays", "fields", "sort"])]
    stalled: bool,
}

/// What sacct's options change.
#[derive(Default)]
pub struct Layout {
    pub bars: Option<Bars>,
    pub lacks_header: bool,
    /// Lists of fields that `--format` named.
    pub more_fields: Vec<String>,
}

type Choose<'a, R> = &'a dyn Fn(&str) -> Result<Vec<Chosen<R>>, BadChoice>;

/// The fields to show, and the one to sort by.
type Fields<R> = (Vec<Chosen<R>>, Option<Column<R>>);

impl Question {
    fn fields<R>(&self, layout: &Layout, choose: Choose<R>) -> Result<Fields<R>, WrongUsage> {
        let (mut named, wrong) = (Vec::new(), |error: BadChoice| WrongUsage(error.to_string()));
        for list in &self.fields {
            named.extend(choose(list).map_err(wrong)?);
        }
        for list in &layout.more_fields {
            named.extend(choose(list).map_err(|error| {
                WrongUsage(format!(
                    "--format takes table, csv, tsv, json, markdown or a list of fields: {error}"
                ))
            })?);
        }
        let Some(field) = &self.sort else { return Ok((named, None)) };
        match choose(field.trim_start_matches(['-', '+'])).map_err(wrong)?.as_slice() {
            [only] => Ok((named, Some(only.column))),
            _ => Err(WrongUsage("--sort takes one field".into())),
        }
    }

    fn of_arrays(&self, layout: &Layout) -> Result<Fields<Array>, WrongUsage> {
        self.fields(layout, &|list| choice::among(&Array::columns(), list))
    }

    fn of_runs(&self, layout: &Layout) -> Result<Fields<Run>, WrongUsage> {
        self.fields(layout, &|list| match layout.bars {
            Some(_) if list.eq_ignore_ascii_case("all") => {
                choice::of_runs(&Vec::from_iter(choice::sacct_names()).join(","))
            }
            _ => choice::of_runs(list),
        })
    }

    pub fn check_for(&self, layout: &Layout) -> Result<(), WrongUsage> {
        if self.stalled && (layout.bars.is_some() || layout.lacks_header || !layout.more_fields.is_empty()) {
            return Err(WrongUsage(
                "--stalled has columns of its own, and takes none of sacct's layouts".into(),
            ));
        }
        if self.arrays { self.of_arrays(layout).map(drop) } else { self.of_runs(layout).map(drop) }
    }

    fn descends(&self) -> bool {
        self.sort.as_ref().is_some_and(|field| field.starts_with('-'))
    }

    /// The field that runs are sorted by, and whether the largest come first.
    pub fn order(&self) -> Result<Option<(Column<Run>, bool)>> {
        // ExitCode is shown as a text, and sorted as a number.
        let own =
            |column: Column<Run>| fields::of_run().into_iter().find(|own| own.heading == column.heading);
        Ok(self.of_runs(&Layout::default())?.1.map(|column| (own(column).unwrap_or(column), self.descends())))
    }

    /// The most runs that must be in memory at once to put them in order.
    pub fn rows_held(&self) -> u64 {
        match self.sort {
            Some(_) => self.limit.into_iter().chain(self.rows_wanted).min().unwrap_or(u64::MAX),
            None => self.limit.unwrap_or(0),
        }
    }

    /// Visits the first `limit` runs in this question's order, with their cost if `shown` or the order needs that.
    pub fn each_run(
        &self,
        selection: &Selection,
        (shown, limit): (&[Column<Run>], Option<u64>),
        visit: &mut dyn FnMut(&Run) -> Result<()>,
    ) -> Result<()> {
        let order = self.order()?;
        let limit = limit.into_iter().chain(self.rows_wanted.filter(|_| order.is_some())).min();
        let list = |visit: &mut dyn FnMut(&Run) -> Result<()>| match (order, limit) {
            (None, None) => {
                let oldest = Query { limit: self.rows_wanted, ..selection.filter.clone().into() };
                selection.scan_query(&oldest, visit).map(drop)
            }
            _ => selection.list(order, limit, visit),
        };
        let of_books = |column: &Column<Run>| {
            books::columns::<Run>().iter().any(|own| own.heading.name == column.heading.name)
        };
        let is_by_books = order.is_some_and(|(column, _)| of_books(&column));
        if !is_by_books && !shown.iter().any(of_books) {
            return list(visit);
        }
        let (tariff, filter) = (selection.inquiry.tariff()?, &selection.filter);
        let priced = |run: &Run| {
            let books = Books::of_times(run, &tariff, stretches::within(filter, run))?;
            anyhow::Ok(Run { books: Some(Box::new(books)), ..run.clone() })
        };
        let (mut all, mut cut) = (Books::default(), 0);
        let mut visit = |run: &Run| {
            if let Some((start, end)) = run.span().filter(|(start, end)| start < end) {
                cut += u64::from(
                    !stretches::within(filter, run).any(|[from, to]| from <= start.0 && end.0 <= to),
                );
            }
            let run = priced(run)?;
            run.books.iter().for_each(|books| all.add(books));
            visit(&run)
        };
        // A server's client sorts a long list of ids itself, and has no prices.
        let ledger_sorts = filter.jobs.is_empty()
            && !filter.under.has_moves()
            && order
                .zip(limit)
                .is_some_and(|((by, _), limit)| Order::of(by.heading.name, false, limit).is_some());
        if is_by_books && !ledger_sorts {
            sort_runs(order, limit, |sort| selection.scan(|run| sort(&priced(run)?)).map(drop), &mut visit)?;
        } else {
            list(&mut visit)?;
        }
        selection.inquiry.caveats.extend(unpriced(&all).into_iter().map(Caveat::Unpriced));
        if cut > 0 {
            selection.add_caveat(Caveat::Remark(format!(
                "the cost, billing hours and energy of {} are only those within the period; `sledger job ID` has the whole",
                count(cut, "run")
            )));
        }
        Ok(())
    }

    pub fn write_as(
        &self,
        layout: &Layout,
        selection: &Selection,
        style: &Style,
        out: impl Write,
    ) -> Result<()> {
        let (caveats, bars, has_header, limit) =
            (selection.inquiry.caveats, layout.bars, !layout.lacks_header, self.limit);
        if self.stalled {
            return super::stalled::write(selection, limit, style, out);
        } else if self.arrays {
            let (named, sorted_by) = self.of_arrays(layout)?;
            let order = sorted_by.map(|column| (column, self.descends()));
            let scan: arrays::Scan = &|query, visit| selection.scan_query(query, visit).map(drop);
            return Listing { style, caveats, bars, has_header, named, sorted_by, limit }
                .write(out, |limit, visit| arrays::list(scan, &selection.filter, order, limit, visit));
        }
        let (mut named, sorted_by) = self.of_runs(layout)?;
        if bars.is_some() && named.is_empty() {
            named = choice::of_runs(sacct::DEFAULT)?;
        }
        let shown = Vec::from_iter(named.iter().map(|chosen| chosen.column));
        Listing { style, caveats, bars, has_header, named, sorted_by, limit }
            .write(out, |limit, visit| self.each_run(selection, (&shown, limit), visit))
    }
}

impl crate::question::Question for Question {
    const COMMAND: &str = "jobs";

    fn check(&self, _: &Filter) -> Result<()> {
        Ok(self.check_for(&Layout::default())?)
    }

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        self.write_as(&Layout::default(), selection, style, out)
    }
}
