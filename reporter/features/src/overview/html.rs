//! What the page says, section by section.

use jiff::tz::TimeZone;
use sledger_draw::html::{
    Chart, Headline, Page, Section, figure,
    links::Links,
    table::{Table, largest, shortened},
};
use sledger_model::{
    calendar,
    grouping::Group,
    query::Filter,
    run::Run,
    table::{Column, human},
    totals::{Term, Totals},
};
use sledger_record::{State, Timestamp};

use super::{Names, Overview, Tenths};
use crate::{
    accounts::Accounts,
    advice::Recommendation,
    jobs::html::{ENDED, FAILED},
    usage::html::{CONSUMERS, GPUS, OF_CONSUMERS, Ranking, of_gpus},
    workflows::WorkflowJob,
};

pub const TABLE_ROWS: usize = 15;
pub const LISTED_JOBS: u64 = 15;

const WHAT_FAILED_MEANS: &str = "A job failed if it ended with an error, ran out of time or memory, or lost its \
    node. A cancelled job does not count as failed.";

/// What the overview does not give.
pub struct Extras<Advice> {
    pub title: String,
    pub filter: Filter,
    /// What jobs' names are called: a workflow's are its rules.
    pub names: &'static str,
    /// Whether some of the jobs count only in totals.
    pub is_pruned: bool,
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

pub fn page(
    overview: Overview,
    extras: Extras<impl Iterator<Item = Recommendation>>,
    zone: &TimeZone,
) -> Page {
    let is_unfinished = |group: &&Group| {
        group.labels[0]
            .as_ref()
            .and_then(|state| state.parse::<State>().ok())
            .is_some_and(|state| !state.is_finished())
    };
    let unfinished: u64 = overview.by_state.iter().filter(is_unfinished).map(|group| group.totals.jobs).sum();
    let links = &Links::default();
    let tree = extras.accounts.map(|accounts| crate::accounts::html::section(accounts, links, zone));
    let [users, accounts] =
        [overview.by_user, overview.by_account].map(|usage| Ranking::of_waste(usage, CONSUMERS, "cpu_hours"));
    let Names { consumers: names, failing } = overview.names;
    let consumers = [("Users", &users), ("Accounts", &accounts), (extras.names, &names)]
        .into_iter()
        .fold(Section::new("consumers", "Top consumers"), |section, (kind, ranking)| {
            section.with_table(ranking.table_for_any_order(kind, TABLE_ROWS, true))
        });
    let remark =
        if consumers.tables.is_empty() { "No job has a user, an account or a name." } else { OF_CONSUMERS };
    let gpus = Section::new("gpus", "GPUs per lab").saying(of_gpus(&accounts.usage));
    let labs = Ranking::of_waste(accounts.usage, GPUS, "gpu_hours").having(Totals::gpu_hours);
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
    let any_failed = failed_jobs > 0 || !failing.usage.rows.is_empty();
    let (failed, longest, verdict) = job_lists(extras.lists, any_failed, zone);
    let mut failures = failures(
        overview.by_state,
        failing.table_for_any_order(extras.names, TABLE_ROWS, false),
        failed,
        zone,
    );
    if failures.remark.is_empty() {
        failures.remark = verdict;
    }
    let longest =
        (!longest.rows.is_empty()).then(|| Section::new("longest", "The longest jobs").with_table(longest));
    let sections = timeline
        .into_iter()
        .chain(extras.utilization)
        .chain([crate::usage::charts::over_time(&overview.by_day, links), consumers.saying(remark)]);
    let sections = sections.chain(tree).chain(longest).chain([
        efficiency(overview.efficiencies, extras.is_pruned),
        crate::usage::charts::waits(overview.waits, zone),
        failures,
        gpus.with_table(labs.table_for_any_order("Accounts", TABLE_ROWS, false)),
        crate::roofline::html::section(extras.roofline),
        crate::advice::html::section(extras.advice, zone),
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
    Page::new(
        shortened(human::printable(&extras.title).into_owned()),
        format!("{}.{going_on} Made by slurm-ledger on {today}.", human::printable(&jobs)),
        headlines.map(|(label, figure)| Headline::new(label, figure, None)).into(),
        sections.collect(),
    )
}

fn efficiency(efficiencies: [Tenths; 3], is_pruned: bool) -> Section {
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
    if is_pruned {
        remark += " Pruned jobs are left out.";
    } else if !unknown.is_empty() {
        let lacking = unknown.iter().map(|(title, _)| *title).collect::<Vec<_>>().join("; ");
        remark +=
            &format!(" Unknown for every job: {lacking}. Use is measured by the SPANK plugin, or by sacct.");
    }
    Section { charts: known.into_iter().map(chart).collect(), ..Section::new("efficiency", "Efficiency") }
        .saying(remark)
}

fn failures(mut states: Vec<Group>, names: Table, failed: Table, zone: &TimeZone) -> Section {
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
    section.with_table(names).with_table(failed)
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
