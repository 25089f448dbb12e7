//! What the page says, section by section.

use jiff::tz::TimeZone;
use sledger_draw::html::{
    Chart, Headline, Page, Section, figure,
    links::Links,
    table::{Table, largest, shortened, text},
};
use sledger_model::{
    calendar, fields,
    grouping::Group,
    key::Key,
    query::Filter,
    run::Run,
    table::{Column, Value, human},
    totals::Term,
};
use sledger_record::{State, Timestamp};

use super::{Overview, Tenths};
use crate::{
    accounts::Accounts,
    advice,
    advice::most_pressing,
    jobs::html::{ENDED, FAILED},
    usage::{
        rankings,
        rankings::{Ranked, WHAT_FAILED_MEANS},
    },
    workflows::WorkflowJob,
};

const TABLE_ROWS: usize = 15;
pub const LISTED_JOBS: u64 = 15;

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
    pub utilization: Option<Section>,
    pub lists: JobLists,
}

/// The jobs that the page names.
pub enum JobLists {
    Runs {
        failed: Vec<Run>,
        longest: Vec<Run>,
    },
    /// All of them.
    Workflow(Vec<WorkflowJob>),
}

pub fn page(overview: Overview, extras: Extras<impl Iterator<Item = advice::Row>>, zone: &TimeZone) -> Page {
    let is_unfinished = |group: &&Group| {
        group.labels[0]
            .as_ref()
            .and_then(|state| state.parse::<State>().ok())
            .is_some_and(|state| !state.is_finished())
    };
    let unfinished: u64 = overview.by_state.iter().filter(is_unfinished).map(|group| group.totals.jobs).sum();
    let links = &Links::default();
    let tree = extras.accounts.map(|accounts| crate::accounts::html::section(accounts, links, zone));
    let users = Ranked { kind: "Users", key: Key::User, groups: &overview.by_user };
    let accounts = Ranked { kind: "Accounts", key: Key::Account, groups: &overview.by_account };
    let names = Ranked { kind: extras.names, key: Key::Name, groups: &overview.by_name };
    let median_wait = overview.waits.all.map(|waits| waits.median);
    let timeline = extras.timeline.map(|timeline| {
        let section = Section { picture: Some(timeline), ..Section::new("timeline", "Timeline") };
        section.saying("Each job, from its submission to its end.")
    });
    // A workflow's own word counts too, as it does in its timeline.
    let (failed_jobs, all_jobs) = match &extras.lists {
        JobLists::Workflow(jobs) => {
            (jobs.iter().filter(|job| job.has_failed()).count() as u64, jobs.len() as u64)
        }
        JobLists::Runs { .. } => (overview.total.failed_jobs, overview.total.jobs),
    };
    let any_failed = failed_jobs > 0 || names.groups.iter().any(|group| group.totals.failed_jobs > 0);
    let (failed, longest, verdict) = job_lists(extras.lists, any_failed, zone);
    let mut failures = failures(overview.by_state, names, failed, zone);
    if failures.remark.is_empty() {
        failures.remark = verdict;
    }
    let longest =
        (!longest.rows.is_empty()).then(|| Section::new("longest", "The longest jobs").with_table(longest));
    let sections = timeline.into_iter().chain(extras.utilization).chain([
        crate::usage::charts::over_time(&overview.by_day, links),
        rankings::consumers(&[users, accounts, names], links),
    ]);
    let sections = sections.chain(tree).chain(longest).chain([
        efficiency(overview.efficiencies),
        crate::usage::charts::waits(overview.waits, zone),
        failures,
        rankings::gpus(accounts.groups, links),
        roofline(extras.roofline),
        advice(extras.advice, zone),
    ]);
    let jobs = crate::selection::words::with_period("Jobs", &extras.filter, overview.span, zone);
    let today = calendar::local(Timestamp::now(), zone).date();
    let totals = &overview.total;
    let failed = totals
        .hours(Term::FailedCpu)
        .map(|_| failed_jobs as f64 / all_jobs.saturating_sub(unfinished).max(1) as f64);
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
        headlines: headlines.map(|(label, figure)| Headline::new(label, figure, None)).into(),
        sections: sections.collect(),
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

fn failures(mut states: Vec<Group>, names: Ranked, failed: Table, zone: &TimeZone) -> Section {
    let section = Section::new("failures", "Failures");
    if states.iter().all(|group| group.labels[0].is_none()) && failed.rows.is_empty() {
        return section.saying("No job has a state.");
    }
    states.sort_by_key(|group| std::cmp::Reverse(group.totals.jobs));
    let of_state = Column::<Group>::new;
    let of_states = [
        of_state("state", "State", |group| group.labels[0].as_ref().into()),
        of_state("jobs", "Jobs", |group| group.totals.jobs.into()),
        of_state("cpu_hours", "CPU hours", |group| group.totals.cpu_hours().into()),
    ];
    let section = section.with_table(Table::new("How jobs ended", &of_states, &states, zone));
    section
        .with_table(rankings::failing(names, TABLE_ROWS, &Links::default()).unwrap_or_default())
        .with_table(failed)
}

/// The tables of the jobs that need a look and of the longest, and what to say of the former.
fn job_lists(lists: JobLists, any_failed: bool, zone: &TimeZone) -> (Table, Table, String) {
    let links = &Links::default();
    let verdict = if any_failed { WHAT_FAILED_MEANS } else { "No job failed." }.to_owned();
    let (mut stopped, longest) = match lists {
        JobLists::Runs { failed, longest } => {
            let table =
                |caption, list, runs: &[Run]| crate::jobs::html::runs(caption, list, runs, links, zone);
            return (
                table("The last jobs that failed", FAILED, &failed),
                table("", ENDED, &longest),
                verdict,
            );
        }
        JobLists::Workflow(jobs) => {
            let mut longest = Vec::from_iter(jobs.iter().filter(|job| job.run.is_some()));
            longest.sort_by_key(|job| std::cmp::Reverse(job.run.as_ref().and_then(Run::elapsed)));
            let stopped = jobs
                .iter()
                .filter(|job| job.has_failed())
                .chain(jobs.iter().filter(|job| job.was_cancelled()));
            (
                Vec::from_iter(stopped.cloned()),
                Vec::from_iter(longest.into_iter().take(LISTED_JOBS as usize).cloned()),
            )
        }
    };
    let by_engine = |job: &&WorkflowJob| {
        job.has_failed() && !job.run.as_ref().and_then(Run::state).is_some_and(State::is_failure)
    };
    let verdict = match stopped.iter().filter(by_engine).count() as u64 {
        0 => verdict,
        jobs => format!(
            "The workflow reported an error for {} that Slurm does not count as failed, and only the list has those.",
            human::count(jobs, "job")
        ),
    };
    let caption = largest("Failed and cancelled jobs", 2 * LISTED_JOBS as usize, &mut stopped);
    let figures = "state,elapsed_s,cpus,cpu_efficiency,mem_bytes,mem_efficiency";
    (
        crate::jobs::html::of_workflow(caption, "state,why", &stopped, links, zone),
        crate::jobs::html::of_workflow("", figures, &longest, links, zone),
        verdict,
    )
}

pub fn roofline(picture: Option<String>) -> Section {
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
