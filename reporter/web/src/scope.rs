//! Which jobs a page is about: its period and its filters, and the form that changes them.

use std::fmt;

use anyhow::Result;
use jiff::{ToSpan, civil::Date, tz::TimeZone};
use sledger_draw::html::{
    Link,
    links::{Links, Params},
};
use sledger_model::{calendar, named_period, query::Filter, table::human::printable};
use sledger_record::{State, Timestamp};

use super::request_context::{FILTERS, Refusal, RequestContext};
use crate::frame::{Field, Form};

const PERIODS: [(&str, &str); 9] = [
    ("7d", "7 days"),
    (USUAL_PERIOD, "30 days"),
    ("90d", "90 days"),
    ("1y", "A year"),
    ("this-month", "This month"),
    ("last-month", "Last month"),
    ("last-quarter", "Last quarter"),
    ("this-year", "This year"),
    ("all", "All time"),
];
/// Those that `--period` does not take.
pub const OWN_PERIODS: [&str; 5] = ["7d", "30d", "90d", "1y", "all"];
const USUAL_PERIOD: &str = "30d";
const USUAL_DAYS: i32 = 30;

/// `to` is `until` with its day included, and `month` is another name for `period`.
pub const OF_TIME: [&str; 6] = ["since", "until", "at", "to", "period", "month"];

/// Each filter's label and hint.
const FIELDS: [(&str, &str, &str); 15] = [
    ("search", "Part of the name, or id", ""),
    ("name", "Whole name", "align*"),
    ("user", "User", ""),
    ("state", "State", "FAILED,TIMEOUT"),
    ("account", "Account", ""),
    ("under", "Account and all below", ""),
    ("partition", "Partition", ""),
    ("qos", "QOS", ""),
    ("cluster", "Cluster", ""),
    ("nodelist", "Nodes", "gpu[01-04]"),
    ("jobs", "Job ids", "123,400_[1-9]"),
    ("since", "From", "2026-03-01 or 7d"),
    ("to", "To, with that day", "2026-03-31"),
    ("at", "Running at", "2026-03-01T14:30"),
    ("where", "Condition", "cpu_efficiency < 0.2 and elapsed_s > 1h"),
];

pub struct Scope {
    pub filter: Filter,
    /// With the period as dates, so that every link and command means the same days.
    pub links: Links,
    pub form: Form,
}

/// The form, with what is wrong beside each field.
#[derive(thiserror::Error)]
#[error("a filter is wrong")]
pub struct WrongForm(pub Form);

impl fmt::Debug for WrongForm {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{self}")
    }
}

/// With `since` and `until` for the period. One of so many days ends today or, where the jobs end long ago, as in a
/// dump, with the newest.
pub fn with_dates(context: &RequestContext, params: Params) -> Result<Params> {
    if let Some(to) = params.get("to").map(String::from) {
        let next = to.parse::<Date>().ok().filter(|_| !to.contains(':')).and_then(|day| day.tomorrow().ok());
        return Ok(params
            .without(&["to", "period", "month"])
            .with("until", next.map_or(to, |next| next.to_string())));
    } else if OF_TIME[..3].iter().any(|name| params.get(name).is_some()) {
        return Ok(params.without(&["period", "month"]));
    }
    // Whoever names a job wants it, however old.
    let usual = if params.get("jobs").is_some() { "all" } else { USUAL_PERIOD };
    let name = params.get("period").or(params.get("month")).unwrap_or(usual).to_owned();
    let params = params.without(&OF_TIME);
    let day_of = |time| calendar::local(time, context.zone).date();
    let today = day_of(Timestamp::now());
    let days = match name.as_str() {
        "all" => return Ok(params.with("period", "all")),
        "7d" => 7,
        "30d" => 30,
        "90d" => 90,
        "1y" => 365,
        name => {
            let wrong = || {
                Refusal::wrong(format!(
                    "{name:?} is no period: {}, or 7d, 30d, 90d, 1y or all.",
                    named_period::EXPECTED
                ))
            };
            let (first, next) = named_period::days(name, today).ok_or_else(wrong)?;
            return Ok(params.with("since", first).with("until", next));
        }
    };
    let newest =
        context.newest.as_ref().filter(|run| !run.goes_on()).and_then(|run| run.last_seen()).map(day_of);
    let long_ago = newest.filter(|newest| newest.saturating_add(USUAL_DAYS.days()) <= today);
    let since = long_ago.unwrap_or(today).checked_sub((days - 1).days())?;
    let until = long_ago.map(Date::tomorrow).transpose()?;
    Ok(params.with("since", since).with("until", until.map_or(String::new(), |until| until.to_string())))
}

impl Scope {
    /// `own` is what the page is always about. The fields `in_sight` are not behind the form's fold.
    pub fn read(context: &RequestContext, own: &Params, in_sight: &[&str]) -> Result<Self> {
        let mut typed = context.params(&[&FILTERS[..], &OF_TIME].concat());
        let dated = with_dates(context, typed.clone())?;
        // The form shows the last day, as the page's heading does.
        if let Some(until) = typed.get("until").map(String::from) {
            let last = until
                .parse::<Date>()
                .ok()
                .filter(|_| !until.contains(':'))
                .and_then(|day| day.yesterday().ok());
            typed = typed.without(&["until"]).with("to", last.map_or(until, |last| last.to_string()));
        }
        let orders = context.asked.params.iter().filter(|(name, _)| is_of_order(name));
        let typed = orders.fold(typed, |typed, (name, value)| typed.with(name, value));
        let mut form = form(context, (&typed, &dated, own), in_sight)?;
        let scope = own.iter().fold(dated, |all, (name, value)| all.with(name, value));
        if let Err(error) = context.read_filter(&scope) {
            mark_faults(context, &mut form, error);
            return Err(WrongForm(form).into());
        }
        Ok(Self { filter: context.select(&scope)?.filter, links: context.links(scope), form })
    }

    /// `Jobs of bob from 2026-03-01`
    pub fn in_words(&self, zone: &TimeZone) -> String {
        let words = sledger_features::selection::words::with_period("Jobs", &self.filter, None, zone);
        let is_timeless = self.filter.since.or(self.filter.until).or(self.filter.at).is_none();
        format!("{}{}.", printable(&words), if is_timeless { ", of all time" } else { "" })
    }
}

fn is_of_order(param: &str) -> bool {
    param.starts_with("sort") || param.starts_with("rows_")
}

fn form(
    context: &RequestContext,
    (typed, dated, own): (&Params, &Params, &Params),
    in_sight: &[&str],
) -> Result<Form> {
    let here = |params: Params| context.links(params).page(&context.asked.path);
    let mut form = Form { action: here(Params::default()).unwrap_or_default(), ..Form::default() };
    for (name, label) in PERIODS {
        let meant = with_dates(context, Params::default().with("period", name))?;
        let is_current = OF_TIME.iter().all(|name| meant.get(name) == dated.get(name));
        let link = Link::to(label, here(typed.clone().without(&OF_TIME).with("period", name)));
        form.choices.extend(link.map(|link| (link, is_current)));
    }
    let has_choice = form.choices.iter().any(|(_, is_current)| *is_current);
    for (name, label, hint) in FIELDS {
        let value = typed.get(name).unwrap_or_default();
        let suggestions = if name == "state" { State::all().map(State::name).collect() } else { Vec::new() };
        let is_shown =
            in_sight.contains(&name) || own.get(name).is_some() || (has_choice && OF_TIME.contains(&name));
        if !value.is_empty() && !is_shown {
            form.chips.extend(Link::to(format!("{label}: {value}"), here(typed.clone().without(&[name]))));
        }
        let list = if in_sight.contains(&name) { &mut form.fields } else { &mut form.further };
        list.push(Field { name, label, hint, value: value.into(), error: None, suggestions });
    }
    if typed.get("me").is_some() && own.get("me").is_none() {
        form.chips.extend(Link::to("Only mine", here(typed.clone().without(&["me"]))));
    }
    let is_hidden = |(name, _): &(&str, &str)| ["me", "period", "month"].contains(name) || is_of_order(name);
    form.hidden = typed.iter().filter(is_hidden).map(|(name, value)| (name.into(), value.into())).collect();
    Ok(form)
}

/// Each field is tried alone. What is wrong only with several together stands below them.
fn mark_faults(context: &RequestContext, form: &mut Form, of_all: anyhow::Error) {
    let mut has_marked = false;
    for field in form.fields.iter_mut().chain(&mut form.further) {
        let option = if field.name == "to" { "until" } else { field.name };
        let alone = context.read_filter(&Params::default().with(option, &field.value));
        field.error = alone.err().map(|error| {
            let lines = error.to_string().replacen(&format!("--{}: ", field.name), "", 1);
            Vec::from_iter(lines.lines().map(printable)).join("\n")
        });
        has_marked |= field.error.is_some();
    }
    let of_all = of_all.to_string();
    match form.further.iter_mut().find(|field| of_all.starts_with(&format!("--{} ", field.name))) {
        _ if has_marked => {}
        Some(field) => field.error = Some(of_all.replace("--since", "From").replace("--until", "To")),
        None => form.errors.push(of_all),
    }
}
