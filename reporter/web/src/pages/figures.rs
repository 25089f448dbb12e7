//! What several pages show of a set of jobs.

use anyhow::Result;
use sledger_draw::html::{
    Headline, figure,
    links::{Export, Links},
};
use sledger_features::usage::html::jobs_behind;
use sledger_model::{books::HasBooks, run::Run, table::human::percent, totals::Totals};

use crate::{
    ranking::{Ranked, Totalled},
    request_context::{Posed, RequestContext},
};

/// A job that runs across a period has hours in it, and is counted in another.
pub fn has_any(totals: &Totals) -> bool {
    totals.jobs > 0 || totals.cpu_hours() > Some(0.0)
}

/// Each leads to its jobs, with those first that account for it.
pub fn headlines(totals: &Totals, links: &Links) -> Vec<Headline> {
    if !has_any(totals) {
        return Vec::new();
    }
    let failed = Some(figure(totals.failed_jobs as f64));
    let mut headlines = vec![
        Headline::new("Jobs", Some(figure(totals.jobs as f64)), links.jobs()),
        Headline::new("Failed runs", failed, links.failed().jobs()),
        Headline::new("CPU hours", totals.cpu_hours().map(figure), jobs_behind("cpu_hours", links)),
        Headline::new(
            "CPU efficiency",
            totals.cpu_efficiency().map(percent),
            jobs_behind("unused_cpu_hours", links),
        ),
        Headline::new(
            "Memory efficiency",
            totals.memory_efficiency().map(percent),
            jobs_behind("unused_mem_gib_hours", links),
        ),
    ];
    if let Some(hours) = totals.gpu_hours().filter(|hours| *hours > 0.0) {
        headlines.push(Headline::new("GPU hours", Some(figure(hours)), jobs_behind("gpu_hours", links)));
    }

    if let Some(books) = totals.books() {
        let cost = books.cost().map(|cost| cost.in_currency(books.currency.as_ref()));
        headlines.push(Headline::new("Cost", cost, jobs_behind("cost", links)));
    }
    headlines
}

pub const CONSUMERS: Totalled = Totalled::Waste(Ranked {
    id: "consumers",
    options: "by=user",
    fields: sledger_features::usage::html::CONSUMERS,
    sort: "-cpu_hours",
    rows: 15,
});

/// The first runs of `sledger jobs` in an order, with the command and the file that give all.
pub fn first_runs(
    context: &RequestContext,
    links: &Links,
    sort: &str,
    limit: u64,
) -> Result<(Vec<Run>, Option<Export>)> {
    let Posed { question, selection, export } =
        context.pose::<sledger_features::jobs::Question>(&links.with("sort", sort), "")?;
    let mut runs = Vec::new();
    question.each_run(&selection, (&[], Some(limit)), &mut |run| {
        runs.push(run.clone());
        Ok(())
    })?;
    Ok((runs, export))
}
