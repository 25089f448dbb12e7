//! One mail with a person's digests: of their own jobs, of their accounts, and of the site.

use jiff::tz::TimeZone;
use sledger_features::digest::{Digest, DigestPeriod, Ranking};
use sledger_model::{
    calendar,
    key::Key,
    table::human::{UNKNOWN, count, fixed, money, number, percent},
    totals::{Term, Totals},
};
use sledger_record::Timestamp;

use super::{Mail, Part, Table};

type Figure = (&'static str, fn(&Totals) -> Option<String>);

fn hours(totals: &Totals, term: Term) -> Option<String> {
    totals.hours(term).map(number)
}

const JOBS: Figure = ("Jobs", |totals| Some(fixed(totals.jobs as f64, 0)));
const CPU_HOURS: Figure = ("CPU hours", |totals| hours(totals, Term::Cpu));
const CPU_USED: Figure = ("CPU used", |totals| totals.cpu_efficiency().map(percent));
const GPU_HOURS: Figure = ("GPU hours", |totals| hours(totals, Term::Gpu));
const COST: Figure = ("Cost", |totals| Some(money(totals.cost()?.0)));

const TOTALS: [Figure; 8] = [
    JOBS,
    ("Failed", |totals| Some(fixed(totals.failed_jobs as f64, 0))),
    CPU_HOURS,
    CPU_USED,
    ("Memory used", |totals| totals.memory_efficiency().map(percent)),
    GPU_HOURS,
    ("GPU used", |totals| totals.gpu_utilization().map(percent)),
    COST,
];

const UNUSED: [Figure; 3] = [
    ("CPU hours", |totals| hours(totals, Term::UnusedCpu)),
    ("GPU hours", |totals| hours(totals, Term::GpuIdle)),
    ("GiB hours", |totals| hours(totals, Term::UnusedMemory)),
];

/// Each part has a title such as "Your jobs".
pub fn mail(
    user: &str,
    span: &DigestPeriod,
    parts: &[(String, Digest)],
    budgets: Vec<String>,
    zone: &TimeZone,
) -> Mail {
    let [first, last] =
        [span.window.0, Timestamp(span.window.1.0 - 1)].map(|it| calendar::local(it, zone).date());
    let mut sections = Vec::new();
    for (title, digest) in parts {
        sections.push(totals(title, span, digest));
        let by_account = Some(&digest.use_by).filter(|ranking| ranking.rows.len() > 1);
        let figures = [CPU_HOURS, CPU_USED, GPU_HOURS, COST];
        sections.extend(by_account.and_then(|it| ranking(format!("{title}: by account"), it, &figures)));
        sections.extend(ranking(format!("{title}: held and not used"), &digest.waste_by, &UNUSED));
    }
    let text = Vec::from_iter(budgets.into_iter().map(|budget| budget + "."));
    sections.extend((!text.is_empty()).then(|| Part { text, ..Part::titled("Budgets, as of today") }));
    Mail {
        kind: "digest",
        subject: format!("Slurm: your digest of {first} to {last}"),
        user: user.into(),
        title: format!("The {} from {first} to {last}", span.noun),
        sections,
        footer: vec![
            "For what to request, run: sledger advise --me".into(),
            "To get no more digests, run: sledger notify --opt-out".into(),
        ],
        ..Mail::default()
    }
}

pub fn summary((title, Digest { total, .. }): &(String, Digest)) -> String {
    format!("{title}: {}, {} CPU hours", count(total.jobs, "job"), cell(CPU_HOURS, total))
}

fn cell((_, figure): Figure, totals: &Totals) -> String {
    figure(totals).unwrap_or(UNKNOWN.into())
}

/// A site without GPUs or rates needs no rows for them.
fn says_something((_, figure): Figure, totals: &Totals) -> bool {
    figure(totals).is_some_and(|text| text != "0")
}

fn totals(title: &str, span: &DigestPeriod, Digest { total, before, .. }: &Digest) -> Part {
    let currency = total.books.as_ref().and_then(|books| books.currency.as_ref());
    let row = |figure: Figure| {
        let unit = currency.filter(|_| figure.0 == COST.0).map_or(String::new(), |it| format!(", {it}"));
        vec![format!("{}{unit}", figure.0), cell(figure, total), cell(figure, before)]
    };
    let titles = vec![String::new(), format!("That {}", span.noun), "The one before".into()];
    let shown = TOTALS.into_iter().filter(|it| says_something(*it, total) || says_something(*it, before));
    Part {
        table: Some(Table::new([titles].into_iter().chain(shown.map(row)).collect())),

        ..Part::titled(title)
    }
}

fn ranking(title: String, Ranking { key, rows, left_out }: &Ranking, figures: &[Figure]) -> Option<Part> {
    let is_shown = |figure: &Figure| rows.iter().any(|row| says_something(*figure, &row.totals));
    let figures = Vec::from_iter(figures.iter().copied().filter(is_shown));
    let noun = match key {
        Key::Name => "Job name",
        Key::User => "User",
        _ => "Account",
    };
    let mut table =
        vec![Vec::from_iter([noun].into_iter().chain(figures.iter().map(|it| it.0)).map(String::from))];
    for row in rows {
        let name = row.labels[0].as_deref().unwrap_or(UNKNOWN).to_owned();
        table.push([name].into_iter().chain(figures.iter().map(|it| cell(*it, &row.totals))).collect());
    }
    (!rows.is_empty()).then(|| Part {
        table: Some(Table::new(table)),
        remarks: Vec::from_iter((*left_out > 0).then(|| format!("And {left_out} more."))),
        ..Part::titled(title)
    })
}
