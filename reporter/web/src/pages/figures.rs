//! What several pages show of a set of jobs.

use sledger_draw::html::{Headline, Snippet, figure, links::Links, table::Cell};
use sledger_features::{
    advice,
    advice::text::sbatch_lines,
    books::{gpu_gap, unpriced},
};
use sledger_model::{
    books::HasBooks,
    grouping::{Group, roll_up},
    table::human::{self, percent},
    totals::Totals,
};
use sledger_site::diagnostics::warn;

pub fn total(groups: &[Group]) -> Totals {
    roll_up(groups, &[]).pop().unwrap_or_default().totals
}

/// A job that runs across a period has hours in it, and is counted in another.
pub fn has_any(totals: &Totals) -> bool {
    totals.jobs > 0 || totals.cpu_hours() > Some(0.0)
}

/// Each leads to its jobs, with those first that account for it.
pub fn headlines(totals: &Totals, links: &Links) -> Vec<Headline> {
    if !has_any(totals) {
        return Vec::new();
    }
    let sorted = |field: &str| links.with("sort", field).jobs();
    let failed = Some(figure(totals.failed_jobs as f64));
    let mut headlines = vec![
        Headline::new("Jobs", Some(figure(totals.jobs as f64)), links.jobs()),
        Headline::new("Failed", failed, links.failed().jobs()),
        Headline::new("CPU hours", totals.cpu_hours().map(figure), links.jobs()),
        Headline::new("CPU efficiency", totals.cpu_efficiency().map(percent), sorted("cpu_efficiency")),
        Headline::new("Memory efficiency", totals.memory_efficiency().map(percent), sorted("mem_efficiency")),
    ];
    if let Some(hours) = totals.gpu_hours().filter(|hours| *hours > 0.0) {
        headlines.push(Headline::new(
            "GPU hours",
            Some(figure(hours)),
            links.such_that("gpu_share > 0").jobs(),
        ));
    }
    gpu_gap(totals).into_iter().for_each(warn);
    if let Some(books) = totals.books() {
        unpriced(books).into_iter().for_each(warn);
        let cost = books.cost().map(|cost| cost.in_currency(books.currency.as_ref()));
        headlines.push(Headline::new("Cost", cost, links.jobs()));
    }
    headlines
}

/// `#SBATCH` lines, and the evidence for each.
pub fn advice(row: &advice::Row, link: Option<String>) -> Snippet {
    let lines = sbatch_lines(&row.advice);
    let options = lines.iter().filter_map(|(option, _)| Some(format!("#SBATCH {}", option.as_ref()?)));
    let reason = |(option, remark): &(Option<String>, String)| match option {
        Some(option) => format!("{}: {remark}", option.split('=').next().unwrap_or_default()),
        None => remark.clone(),
    };
    Snippet {
        title: format!(
            "{}, from {}",
            Cell::plain(&row.name).text,
            human::count(row.advice.runs.into(), "run")
        ),
        link,
        code: Vec::from_iter(options).join("\n"),
        reasons: lines.iter().map(reason).collect(),
    }
}
