//! Which jobs a report is of, in words.

use jiff::{civil::Time, tz::TimeZone};
use sledger_model::{calendar, query::Filter};
use sledger_record::Timestamp;

/// The rest of a longer list is counted.
const MOST_LISTED: usize = 8;

/// `jobs` and every condition but the period: `Jobs of bob in account vision named align*`.
pub fn describe(jobs: &str, filter: &Filter) -> String {
    // With no `..`, so that a new condition cannot go unmentioned.
    let Filter {
        users,
        accounts,
        under,
        partitions,
        qos,
        clusters,
        states,
        jobs: ids,
        names,
        search,
        owner,
        since: _,
        until: _,
        states_in_window: _,
        nodes,
        at: _,
        conditions: wheres,
    } = filter;
    let owner =
        owner.iter().map(|owner| owner.name.as_ref().map_or(owner.uid.to_string(), ToString::to_string));
    // The filter has `a,b` both whole and in parts.
    let is_repeated =
        |name: &str| name.contains(',') && name.split(',').all(|part| names.contains(&part.into()));
    let conditions = [
        ("of", list(users)),
        ("of", list(owner)),
        ("in account", list(accounts)),
        ("under account", list(under.tops().iter().map(|top| &top.name))),
        ("on", list(clusters)),
        ("in partition", list(partitions)),
        ("with QOS", list(qos)),
        ("named", list(names.iter().filter(|name| !is_repeated(name)))),
        ("matching", list(search)),
        ("with id", list(ids)),
        ("in state", list(states.iter().map(|state| state.name()))),
        ("on node", list(nodes)),
    ];
    let wheres = wheres
        .iter()
        .filter(|condition| !condition.text.is_empty())
        .map(|condition| ("where", Some(condition.text.clone())));
    let given =
        conditions.into_iter().chain(wheres).filter_map(|(words, list)| Some(format!(" {words} {}", list?)));
    given.fold(jobs.to_owned(), |all, condition| all + &condition)
}

/// Adds the period that was asked for, to which hours are clipped. Where it is open, the jobs' `span` ends it.
pub fn with_period(
    jobs: &str,
    filter: &Filter,
    span: Option<(Timestamp, Timestamp)>,
    zone: &TimeZone,
) -> String {
    let day = |time: Timestamp| calendar::local(time, zone).date().to_string();
    let clock = |time: Timestamp| {
        let local = calendar::local(time, zone);
        (local.time() != Time::midnight()).then(|| local.strftime("%Y-%m-%d %H:%M").to_string())
    };
    let since = filter.since.map(|since| clock(since).unwrap_or_else(|| day(since)));
    // The period ends before `until`.
    let until = filter.until.map(|until| clock(until).unwrap_or_else(|| day(Timestamp(until.0 - 1))));
    let first = span.map(|(first, _)| day(first));
    // A job that still runs may have been seen last before the period.
    let last = span.map(|(_, last)| last).filter(|last| Some(*last) >= filter.since).map(day);
    let at = filter.at.map(|at| calendar::local(at, zone).strftime("%Y-%m-%d %H:%M:%S,").to_string());
    let ends = [("running at", at), ("from", since.or(first)), ("to", until.or(last))];
    let known = ends.into_iter().filter_map(|(word, end)| Some(format!(" {word} {}", end?)));
    known.fold(describe(jobs, filter), |all, end| all + &end)
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.dedup();
    if items.len() > MOST_LISTED {
        let others = items.split_off(MOST_LISTED - 1).len();
        items.push(format!("{others} others"));
    }
    let last = items.pop()?;
    Some(if items.is_empty() { last } else { format!("{} or {last}", items.join(", ")) })
}
