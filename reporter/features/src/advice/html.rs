//! Advice on a page.

use jiff::tz::TimeZone;
use sledger_draw::html::{
    Section, Snippet, figure,
    links::Links,
    table::{Caption, Cell, Table, text},
};
use sledger_model::{
    fields,
    key::Key,
    table::{Column, Value, human},
};

use super::{Recommendation, most_pressing, text::sbatch_lines};

const TABLE_ROWS: usize = 15;

/// `#SBATCH` lines, and the evidence for each.
pub fn snippet(row: &Recommendation, link: Option<String>) -> Snippet {
    let lines = sbatch_lines(&row.advice);
    let options = lines.iter().filter_map(|(option, _)| Some(format!("#SBATCH {}", option.as_ref()?)));
    let reason = |(option, remark): &(Option<String>, String)| match option {
        Some(option) => format!("{}: {remark}", option.split('=').next().unwrap_or_default()),
        None => remark.clone(),
    };
    Snippet {
        title: format!(
            "{}, from {}",
            Cell::plain(&row.title()).text,
            human::count(row.advice.runs().into(), "run")
        ),
        link,
        code: Vec::from_iter(options).join("\n"),
        reasons: lines.iter().map(reason).collect(),
    }
}

/// Those that the row rests on, whenever they ran.
pub fn runs_of(row: &Recommendation, links: &Links) -> Links {
    let own =
        links.within(links.scope().clone().without(&["since"])).labelled(Key::User, row.user.as_deref());
    own.recurring(&row.name).labelled(Key::Cluster, row.cluster().map(|cluster| cluster.as_str()))
}

pub fn section(rows: impl Iterator<Item = Recommendation>, zone: &TimeZone) -> Section {
    let section = Section::new("advice", "What to request next time");
    let (mut rows, advised, _) = most_pressing(rows, TABLE_ROWS);
    rows.retain(|row| row.advice.has_any());
    if rows.is_empty() {
        return section.saying("No job that has run often enough under one name has anything to gain.");
    }
    let titles = [
        ("user", "User"),
        ("name", "Name"),
        ("runs", "Runs"),
        ("mem_bytes", "Memory a node"),
        ("time_limit_s", "Time limit"),
        ("cpus", "CPUs"),
        ("gpu_used", "GPU used"),
        ("saved_mem_gib_hours", "GiB hours saved"),
        ("saved_limit_hours", "Limit hours saved"),
        ("saved_cpu_hours", "CPU hours saved"),
        ("saved_gpu_hours", "GPU hours saved"),
    ];
    let mut columns =
        fields::named(&Recommendation::columns::<Recommendation>(), &titles.map(|(name, _)| name).join(","));
    columns.iter_mut().zip(titles).for_each(|(column, (_, title))| column.heading.title = title);
    if let Some(name) = columns.iter_mut().find(|column| column.heading.name == "name") {
        *name = Column::new("name", "Name", |row: &Recommendation| row.title().into());
    }
    // People copy these into their scripts.
    let for_sbatch = |name: &str, value: &Value| match (name, value.number()) {
        ("mem_bytes", Some(bytes)) => human::memory_request(bytes),
        ("time_limit_s", Some(seconds)) => human::time_request(seconds),
        ("cpus", Some(cpus)) => cpus.to_string(),
        _ => text(value, zone),
    };
    let text = format!("{} of {} recurring jobs", rows.len(), figure(advised as f64));
    let caption = Caption { text, is_cut: advised > rows.len() as u64 };
    Section { tables: vec![Table::spelt(caption, &columns, &rows, for_sbatch)], ..section }.saying(
        "Those that ran out of time or memory come first. Savings are over the recent runs, and below zero \
         where the advice is to ask for more. The command sledger advise gives the evidence.",
    )
}
