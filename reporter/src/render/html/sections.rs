//! What the page says, section by section.

use jiff::tz::TimeZone;
use sledger_record::{State, Timestamp};

use super::{Chart, Page, Section, Table, accounts, activity, figure, largest, shortened, text};
use crate::{
    model::{
        calendar, fields,
        grouping::Group,
        query::Filter,
        totals::{Term, Totals},
    },
    render::filter_words,
    report::{
        accounts::Accounts,
        advice::{self, most_pressing},
        overview::{Overview, Tenths},
    },
    table::{Column, Value, human},
};

const TABLE_ROWS: usize = 15;

/// What the overview does not give.
pub struct Extras<Advice> {
    pub title: String,
    pub filter: Filter,
    /// What jobs' names are called: a workflow's are its rules.
    pub names: &'static str,
    /// Both from `Figure::to_svg`.
    pub timeline: Option<String>,
    pub roofline: Option<String>,
    pub accounts: Option<Accounts>,
    pub advice: Advice,
    pub utilization: Option<super::utilization::Drawn>,
}

pub fn page(overview: Overview, extras: Extras<impl Iterator<Item = advice::Row>>, zone: &TimeZone) -> Page {
    let is_unfinished = |group: &&Group| {
        group.labels[0]
            .as_ref()
            .and_then(|state| state.parse::<State>().ok())
            .is_some_and(|state| !state.is_finished())
    };
    let unfinished: u64 = overview.by_state.iter().filter(is_unfinished).map(|group| group.totals.jobs).sum();
    let tree = extras.accounts.map(|accounts| accounts::section(accounts, zone));
    let [users, accounts, names] = [overview.by_user, overview.by_account, overview.by_name];
    let median_wait = overview.waits.all.map(|waits| waits.median);
    let timeline = extras.timeline.map(|timeline| {
        let section = Section { picture: Some(timeline), ..Section::new("timeline", "Timeline") };
        section.saying("Each job, from its submission to its end.")
    });
    let sections = timeline.into_iter().chain(extras.utilization.map(|drawn| drawn.0)).chain([
        activity::over_time(overview.by_day),
        consumers([("Users", &users), ("Accounts", &accounts), (extras.names, &names)], zone),
    ]);
    let sections = sections.chain(tree).chain([
        efficiency(overview.efficiencies),
        activity::waits(overview.waits, zone),
        failures(overview.by_state, (extras.names, &names), zone),
        gpus(&accounts, zone),
        roofline(extras.roofline),
        advice(extras.advice, zone),
    ]);

    let jobs = filter_words::with_period("Jobs", &extras.filter, overview.span, zone);
    let today = calendar::local(Timestamp::now(), zone).date();
    let totals = &overview.total;
    let failed = totals
        .hours(Term::FailedCpu)
        .and(totals.failed_jobs)
        .map(|failed| failed as f64 / totals.jobs.saturating_sub(unfinished).max(1) as f64);
    let headlines = [
        ("Jobs", Some(figure(totals.jobs as f64))),
        ("CPU hours", totals.cpu_hours().map(figure)),
        ("CPU efficiency", totals.cpu_efficiency().map(human::percent)),
        ("Memory efficiency", totals.memory_efficiency().map(human::percent)),
        ("GPU hours", totals.gpu_hours().map(figure)),
        ("Median wait", median_wait.map(|wait| human::duration(wait.round()))),
        ("Failed", failed.map(human::percent)),
    ];
    let going_on = match unfinished {
        0 => String::new(),
        jobs => {
            format!(" Efficiencies and failures leave out {} that had not ended.", human::count(jobs, "job"))
        }
    };
    Page {
        title: shortened(human::printable(&extras.title).into_owned()),
        subtitle: format!("{}.{going_on} Made by slurm-ledger on {today}.", human::printable(&jobs)),
        headlines: headlines.map(|(label, figure)| (label, figure.unwrap_or("unknown".into()))).into(),
        sections: sections.collect(),
    }
}

/// The groups for which `size` is above 0, largest first.
fn ranking(
    kind: &str,
    groups: &[Group],
    size: fn(&Totals) -> Option<f64>,
    figures: &[Column<Group>],
    zone: &TimeZone,
) -> Option<Table> {
    let mut ranked: Vec<&Group> = groups.iter().filter(|group| size(&group.totals) > Some(0.0)).collect();
    ranked.sort_by(|a, b| size(&b.totals).unwrap_or(0.0).total_cmp(&size(&a.totals).unwrap_or(0.0)));
    let caption = largest(kind, TABLE_ROWS, &mut ranked);
    let name = Column::<Group>::new("name", "Name", |group| group.labels[0].as_ref().into());
    let rows: Vec<Group> = ranked.into_iter().cloned().collect();
    let has_names = rows.iter().any(|group| group.labels[0].is_some());
    has_names.then(|| Table::new(caption, &[&[name], figures].concat(), &rows, zone))
}

fn consumers(groupings: [(&str, &Vec<Group>); 3], zone: &TimeZone) -> Section {
    let column = Column::<Group>::new;
    let figures = [
        column("jobs", "Jobs", |group| group.totals.jobs.into()),
        column("cpu_hours", "CPU hours", |group| group.totals.cpu_hours().into()),
        column("unused", "Unused", |group| group.totals.hours(Term::UnusedCpu).into()),
        column("cpu", "CPU efficiency", |group| Value::fraction(group.totals.cpu_efficiency())),
        column("memory", "Memory efficiency", |group| Value::fraction(group.totals.memory_efficiency())),
        column("gpu_hours", "GPU hours", |group| group.totals.gpu_hours().into()),
    ];
    let table = |(kind, groups): (_, &Vec<_>)| ranking(kind, groups, Totals::cpu_hours, &figures, zone);
    let section = Section {
        tables: groupings.into_iter().filter_map(table).collect(),
        ..Section::new("consumers", "Top consumers")
    };
    match section.tables.is_empty() {
        true => section.saying("No job has CPU hours and a user, an account or a name."),
        false => section.saying("By CPU hours. A click on a heading sorts its table."),
    }
}

fn efficiency(efficiencies: [Tenths; 3]) -> Section {
    let titles = ["CPU time used", "Peak memory used", "Time limit used"];
    let (known, unknown): (Vec<_>, Vec<_>) =
        titles.into_iter().zip(efficiencies).partition(|(_, jobs)| *jobs != [0; 10]);
    let chart = |(title, tenths): (&str, Tenths)| {
        let class = |tenth: u32| {
            if tenth == 9 {
                "90% or more".to_owned()
            } else {
                format!("{}–{}%", tenth * 10, tenth * 10 + 10)
            }
        };
        Chart::histogram(title, (0..).map(class).zip(tenths), ["0", "50%", "100%"].map(String::from).into())
    };
    let mut remark = if known.is_empty() {
        String::new()
    } else {
        "Jobs by the share of their request that they used.".into()
    };
    if !unknown.is_empty() {
        let lacking = unknown.iter().map(|(title, _)| *title).collect::<Vec<_>>().join("; ");
        remark +=
            &format!(" Unknown for every job: {lacking}. Use is measured by the SPANK plugin, or by sacct.");
    }
    Section { charts: known.into_iter().map(chart).collect(), ..Section::new("efficiency", "Efficiency") }
        .saying(remark)
}

fn failures(mut states: Vec<Group>, (kind, names): (&str, &[Group]), zone: &TimeZone) -> Section {
    let section = Section::new("failures", "Failures");
    if states.iter().all(|group| group.labels[0].is_none()) {
        return section.saying("No job has a state.");
    }
    states.sort_by_key(|group| std::cmp::Reverse(group.totals.jobs));
    let of_state = Column::<Group>::new;
    let of_states = [
        of_state("state", "State", |group| group.labels[0].as_ref().into()),
        of_state("jobs", "Jobs", |group| group.totals.jobs.into()),
        of_state("cpu_hours", "CPU hours", |group| group.totals.cpu_hours().into()),
    ];
    let column = Column::<Group>::new;
    let figures = [
        column("failed", "Failed", |group| group.totals.failed_jobs.into()),
        column("jobs", "Of jobs", |group| group.totals.jobs.into()),
        column("lost", "CPU hours lost", |group| group.totals.hours(Term::FailedCpu).into()),
    ];
    let failing = ranking(kind, names, |totals| Some(totals.failed_jobs? as f64), &figures, zone);
    let remark = match names.iter().any(|group| group.totals.failed_jobs > Some(0)) {
        true => {
            "A job failed if it ended with an error, ran out of time or memory, or lost its node. A cancelled job does not count as failed."
        }
        false => "No job failed.",
    };
    let tables =
        [Table::new("How jobs ended", &of_states, &states, zone)].into_iter().chain(failing).collect();
    Section { tables, ..section }.saying(remark)
}

fn gpus(accounts: &[Group], zone: &TimeZone) -> Section {
    let column = Column::<Group>::new;
    let figures = [
        column("gpu_hours", "GPU hours", |group| group.totals.gpu_hours().into()),
        column("used", "Used", |group| group.totals.gpu_used_hours().into()),
        column("idle", "Idle", |group| group.totals.gpu_idle_hours().into()),
        column("lost", "In failed jobs", |group| group.totals.hours(Term::FailedGpu).into()),
    ];
    let table = ranking("Accounts", accounts, Totals::gpu_hours, &figures, zone);
    let most = accounts.iter().filter_map(|group| group.totals.gpu_hours()).reduce(f64::max);
    let remark = match (&table, most) {
        (Some(_), _) => {
            "A lab is a Slurm account. Used and idle hours are those of the jobs whose GPUs were measured."
        }
        (None, None) => "No job says whether it had GPUs. From sacct, that needs AllocTRES.",
        (None, Some(0.0)) => "No job held a GPU.",
        (None, Some(_)) => "The jobs that held GPUs have no account.",
    };
    Section { tables: Vec::from_iter(table), ..Section::new("gpus", "GPUs per lab") }.saying(remark)
}

fn roofline(picture: Option<String>) -> Section {
    let remark = match picture {
        Some(_) => "Jobs on the left move data in large blocks, and those on the right in many small calls.",
        None => {
            "No job has counts of I/O operations. sacct keeps none: they come from the SPANK plugin, or from Darshan."
        }
    };
    Section { picture, ..Section::new("roofline", "I/O roofline") }.saying(remark)
}

fn advice(rows: impl Iterator<Item = advice::Row>, zone: &TimeZone) -> Section {
    let section = Section::new("advice", "What to request next time");
    let (mut rows, advised, _) = most_pressing(rows, TABLE_ROWS);
    rows.retain(|row| row.advice.has_any());
    if rows.is_empty() {
        return section.saying("No job has run to its end often enough under one name.");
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
    let mut columns = fields::named(&advice::Row::columns(), &titles.map(|(name, _)| name).join(","));
    columns.iter_mut().zip(titles).for_each(|(column, (_, title))| column.heading.title = title);
    // People copy these into their scripts.
    let for_sbatch = |name: &str, value: &Value| match (name, value.number()) {
        ("mem_bytes", Some(bytes)) => human::memory_request(bytes),
        ("time_limit_s", Some(seconds)) => human::time_request(seconds),
        ("cpus", Some(cpus)) => cpus.to_string(),
        _ => text(value, zone),
    };
    let caption = format!("{} of {} recurring jobs", rows.len(), figure(advised as f64));
    Section { tables: vec![Table::spelt(caption, &columns, &rows, for_sbatch)], ..section }.saying(
        "Those that ran out of time or memory come first. Savings are over the recent runs, and below zero \
         where the advice is to ask for more. The command sledger advise gives the evidence.",
    )
}
