//! The mail that Slurm asks for, about a job or an array.

use jiff::tz::TimeZone;
use sledger_draw::html::table::shortened;
use sledger_features::{
    advice::Recommendation,
    job::{
        Topic, cause_of_slowness,
        news::{ArrayNews, Lack, News, seems_stepless},
        next_time, programs,
        text::{cost, detail_lines, usage_lines},
        timeline::{Course, Timeline},
        timeline_plot::{describe, sparkline, up_to},
    },
    jobs::arrays::{self, Array},
};
use sledger_model::{
    fields,
    notice::MailRequest,
    run::{Run, RunDetail},
    table::{
        Value,
        human::{self, count, duration, number},
    },
    totals::{Term, Totals},
    why,
};
use sledger_record::{NodeRecord, State};

use super::{Bar, Mail, Part, Table, Tone, Track, percent};

/// In a timeline. Each is a whole percentage wide.
const BARS: usize = 25;

const MAILED_TOPICS: [Topic; 12] = {
    use Topic::*;
    [User, State, Submitted, Started, Ended, Resources, Scheduling, Folder, Script, Output, Errors, Comment]
};

/// The subject stays Slurm's, by which people sort their mail.
pub fn mail(request: &MailRequest, news: &News, advice: Option<&Recommendation>, zone: &TimeZone) -> Mail {
    let id = match (request.array, request.task.filter(|_| !request.is_of_whole_array())) {
        (Some(array), Some(task)) => format!("{array}_{task}"),
        _ => request.array.or(request.job).unwrap_or_default().to_string(),
    };
    let mut mail = Mail {
        kind: "job",
        subject: request.subject.clone(),
        user: request.user.clone().unwrap_or_default(),
        title: request.subject.clone(),
        ..Mail::default()
    };
    let mut more = format!("sledger job {id}");
    match news {
        News::Nothing => {
            mail.lead.push("The job's records have not arrived, so this mail has no figures.".into())
        }
        News::Job(details) => of_job(&mut mail, request, details, zone),
        News::Array(news) => {
            more = format!("sledger jobs -j {id}");
            of_array(&mut mail, request, &id, news, zone);
        }
    }
    if request.is_of_an_end() && !matches!(news, News::Nothing) {
        mail.lead.extend(lack_in_words(news.lack(), request.is_of_whole_array()));
        let hinted = news.example().filter(|_| !request.is_of_whole_array());
        let place = mail.sections.len() - 1;
        mail.sections.splice(place..place, advice_section(hinted, advice));
    }
    mail.footer.push(format!("For more, run: {more}"));
    mail
}

fn lack_in_words(Lack { ends, measurements }: Lack, is_array: bool) -> Option<String> {
    let of = |runs| if is_array { format!(" for {}", count(runs, "task")) } else { String::new() };
    match (ends, measurements) {
        (0, 0) => None,
        (0, _) => Some(format!(
            "Measurements from the nodes are missing{}, so the use is unknown or too low.",
            of(measurements)
        )),
        _ => Some("The records of its end have not all arrived, so these figures are not final.".into()),
    }
}

fn happened(request: &MailRequest, state: Option<State>) -> (String, Tone) {
    let event = request.event.as_deref().unwrap_or_default();
    let (words, tone) = match (event, state) {
        ("Began", _) => ("has started", Tone::Neutral),
        ("Requeued", _) => ("was requeued", Tone::Warning),
        ("Invalid dependency", _) => ("has a dependency that cannot be met", Tone::Bad),
        ("StageOut/Teardown", _) => ("has staged out its burst buffer", Tone::Neutral),
        _ if event.starts_with("Reached ") => {
            return (
                format!("has {}", event.to_lowercase().replace("time limit", "its time limit")),
                Tone::Warning,
            );
        }
        (_, Some(State::Completed)) => ("completed", Tone::Good),
        (_, Some(State::OutOfMemory)) => ("ran out of memory", Tone::Bad),
        (_, Some(State::Timeout)) => ("ran out of time", Tone::Bad),
        (_, Some(State::Cancelled)) => ("was cancelled", Tone::Warning),
        (_, Some(State::Preempted)) => ("was preempted", Tone::Warning),
        (_, Some(state)) if state.is_failure() => ("failed", Tone::Bad),
        ("Ended" | "Failed", _) => ("has ended", Tone::Neutral),
        _ => ("has news from Slurm", Tone::Neutral),
    };
    (words.to_owned(), tone)
}

fn title(noun: &str, id: &str, name: Option<&str>, happened: &str) -> String {
    format!(
        "{noun} {id}{} {happened}",
        name.map_or(String::new(), |name| format!(" ({})", shortened(name.into())))
    )
}

fn of_job(mail: &mut Mail, request: &MailRequest, details: &[RunDetail], zone: &TimeZone) {
    // A submit line can hold a secret, and mail travels far.
    let mut first = details[0].run.clone();
    first.request.submit_line = None;
    let first = &first;
    let state = if first.ran_out_of_memory() { Some(State::OutOfMemory) } else { first.state() };
    let (words, tone) = happened(request, state);
    let id = if details.len() == 1 { first.id.to_string() } else { first.id.lead().to_string() };
    (mail.title, mail.tone) = (title("Job", &id, first.rule_or_name(), &words), tone);
    let is_start = request.event.as_deref() == Some("Began");
    for RunDetail { run, node_records, .. } in details {
        let whose = if details.len() == 1 { "it".to_owned() } else { run.id.to_string() };
        let causes = [why::sentence(run), cause_of_slowness(run)].into_iter().flatten().filter(|_| !is_start);
        mail.lead
            .extend(causes.map(|cause| if details.len() == 1 { cause } else { format!("{whose}: {cause}") }));
        if !is_start && seems_stepless(run) {
            mail.lead.push(format!("No step was recorded for {whose}, and only steps are measured."));
        }
        if !is_start && run.outcome.start.is_some() {
            let mut used = use_section(&whose, run);
            used.add_fact("Programs", programs::in_words(node_records), None);
            mail.sections.push(used);
            mail.sections.extend(timeline_section(node_records));
        }
    }
    let mut about = Part::titled("The job");
    // A short job is over before its first mail is written.
    let is_shown = |topic| {
        MAILED_TOPICS.contains(&topic) && !(is_start && [Topic::State, Topic::Ended].contains(&topic))
    };
    for (topic, text) in detail_lines(first, zone).into_iter().filter(|(topic, _)| is_shown(*topic)) {
        about.add_fact(topic.label(), text, None);
    }
    about.add_fact(
        "Time limit",
        first.time_limit().filter(|_| is_start).map(|it| duration(it.0 as f64)),
        None,
    );
    mail.sections.push(about);
    let known = fields::of_run().into_iter().filter(|column| column.of(first) != Value::Unknown);
    mail.job.extend(known.map(|column| (column.heading.name, human::value(&column.of(first), zone))));
}

fn use_section(whose: &str, run: &Run) -> Part {
    let mut section =
        Part::titled(format!("What {whose} {}", if run.goes_on() { "has used" } else { "used" }));
    for (topic, text) in usage_lines(run) {
        let share = match topic {
            Topic::NextTime => continue,
            Topic::Verdict if cause_of_slowness(run).is_some() => continue,
            Topic::Time => run.time_efficiency(),
            Topic::Cpu => run.cpu_efficiency(),
            Topic::Memory => run.memory_efficiency(),
            Topic::Gpu => run.usage.gpu_utilization(),
            _ => None,
        };
        section.add_fact(topic.label(), text, share);
    }
    section
}

fn timeline_section(records: &[NodeRecord]) -> Option<Part> {
    let timeline = Timeline::of(records).filter(|_| records.iter().any(|node| node.timeline.is_some()))?;
    let track = |Course { quantity, whole, .. }: &Course| {
        let ((label, unit), top) = (describe(*quantity), whole.peak());
        let height = |level: f64| percent(level / top.max(f64::MIN_POSITIVE));
        let heights = Vec::from_iter(whole.peaks(BARS).map(|level| level.map(height)));
        let bar = |alike: &[Option<u8>]| Bar { width: alike.len() * 100 / BARS, height: alike[0] };
        let bars = heights.chunk_by(|a, b| a == b).map(bar).collect();
        Track { label, peak: up_to(whole, unit), sparkline: sparkline(whole, top, BARS), bars }
    };
    Some(Part {
        timeline: timeline.courses.iter().map(track).collect(),
        ..Part::titled(format!("Timeline, over {}", duration(timeline.seconds.round())))
    })
}

fn advice_section(run: Option<&Run>, advice: Option<&Recommendation>) -> Option<Part> {
    let mut section = Part::titled("Next time");
    section.text.extend(run.and_then(next_time).map(|hint| format!("This time {hint}.")));
    if let Some(row) = advice.filter(|row| row.advice.has_any()) {
        section.text.push(format!("From {} of {}:", count(row.advice.runs().into(), "recent run"), row.name));
        section.add_script(row);
    }
    (!section.text.is_empty()).then_some(section)
}

fn of_array(mail: &mut Mail, request: &MailRequest, id: &str, news: &ArrayNews, zone: &TimeZone) {
    let (columns, array) = (Array::columns(), &news.array);
    let value = |name| fields::named(&columns, name)[0].of(array);
    let shown = |name| Some(value(name)).filter(|it| *it != Value::Unknown).map(|it| human::value(&it, zone));
    let all_completed = value("completed") != Value::Unknown && value("completed") == value("tasks");
    let (words, tone) = match happened(request, all_completed.then_some(State::Completed)) {
        _ if request.event.as_deref() == Some("Requeued") => ("had tasks requeued".into(), Tone::Warning),
        _ if request.is_of_an_end() && !news.failures.is_empty() => {
            ("has ended with failures".into(), Tone::Bad)
        }
        other => other,
    };
    (mail.title, mail.tone) = (title("Array", id, shown("name").as_deref(), &words), tone);
    mail.lead.push(format!("{}.", arrays::text::states(array)));

    if request.is_of_an_end() && news.example.is_some() {
        let row = |[label, time, memory]: [&'static str; 3]| {
            let [time, memory] = [time, memory].map(|name| shown(name).unwrap_or(human::UNKNOWN.into()));
            vec![label.to_owned(), time, memory]
        };
        let table = Table::new(vec![
            ["For one task", "Time", "Memory"].map(String::from).into(),
            row(["Least", "elapsed_min_s", "peak_mem_min_bytes"]),
            row(["Median", "elapsed_median_s", "peak_mem_median_bytes"]),
            row(["Most", "elapsed_max_s", "peak_mem_max_bytes"]),
            row(["Asked for", "time_limit_s", "req_mem_bytes"]),
        ]);
        mail.sections.push(Part { table: Some(table), ..totals_section(&news.totals) });
    }
    if let Some(first) = news.failures.first() {
        let mut section = Part::titled("What failed");
        news.failures.iter().for_each(|run| section.add_fact(&run.id.to_string(), why::sentence(run), None));
        let named = news.failures.iter().map(|run| array.failed_tasks_of(run).len()).sum();
        let more = array.failed_tasks.len().saturating_sub(named);
        section.remarks.extend((more > 0).then(|| format!("And {more} more.")));
        section
            .remarks
            .push(format!("To run them again: {}", arrays::text::resubmission_outline(array, first)));
        mail.sections.push(section);
    }
    let mut about = Part::titled("The array");
    for (label, name) in [
        ("User", "user"),
        ("Account", "account"),
        ("Cluster", "cluster"),
        ("Submitted", "submit"),
        ("First start", "first_start"),
        ("Last end", "last_end"),
    ] {
        about.add_fact(label, shown(name), None);
    }
    mail.sections.push(about);
}

fn totals_section(totals: &Totals) -> Part {
    let mut section = Part::titled("What the tasks used");
    for (label, held, unit, share, used) in [
        ("CPU", Term::Cpu, "CPU", totals.cpu_efficiency(), "used"),
        ("Memory", Term::Memory, "GiB", totals.memory_efficiency(), "used at the peaks"),
        ("GPU", Term::Gpu, "GPU", totals.gpu_utilization(), "busy"),
    ] {
        let used =
            share.map_or("use not measured".into(), |share| format!("{} {used}", human::percent(share)));
        let hours = totals.hours(held).filter(|hours| *hours > 0.0);
        section.add_fact(
            label,
            hours.map(|hours| format!("{} {unit} hours held, {used}", number(hours))),
            share,
        );
    }
    section.add_fact("Cost", totals.books.as_deref().and_then(cost), None);
    section
}
