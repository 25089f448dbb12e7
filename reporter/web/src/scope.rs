//! Which jobs a page is about: its period and its filters, and the form that changes them.

use std::fmt;

use anyhow::Result;
use jiff::{ToSpan, civil::Date, tz::TimeZone};
use sledger_draw::html::{
    Link,
    links::{Links, Params},
};
use sledger_model::{
    calendar::{self, Period},
    query::Filter,
    table::human::printable,
};
use sledger_record::{State, Timestamp};

use super::request_context::{FILTERS, Refusal, RequestContext};
use crate::frame::{Field, Form};

/// Each with its days.
const PERIODS: [(&str, &str, Option<i32>); 5] = [
    ("7d", "7 days", Some(7)),
    ("30d", "30 days", Some(USUAL_DAYS)),
    ("90d", "90 days", Some(90)),
    ("1y", "A year", Some(365)),
    ("all", "All time", None),
];
const USUAL_DAYS: i32 = 30;
const OF_TIME: [&str; 4] = ["since", "until", "at", "period"];

/// Each filter's label and hint.
const FIELDS: [(&str, &str, &str); 14] = [
    ("name", "Name", "align*"),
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
    ("until", "Until", ""),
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

/// The last days. Where the jobs end long ago, as in a dump, the days up to the newest.
fn with_days(context: &RequestContext, params: Params, days: Option<i32>) -> Result<Params> {
    let params = params.without(&OF_TIME);
    let Some(days) = days else { return Ok(params.with("period", "all")) };
    let day_of = |time| calendar::local(time, context.zone).date();
    let today = day_of(Timestamp::now());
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
        let typed = context.asked.params.clone().only(&[&FILTERS[..], &["period", "sort"]].concat());
        let days = match typed.get("period").map(|name| PERIODS.iter().find(|(own, ..)| *own == name)) {
            Some(Some((.., days))) => *days,
            Some(None) => return Err(Refusal::wrong("The period is one of 7d, 30d, 90d, 1y and all.").into()),
            // Whoever names a job wants it, however old.
            None => typed.get("jobs").is_none().then_some(USUAL_DAYS),
        };
        let dated = match OF_TIME[..3].iter().any(|name| typed.get(name).is_some()) {
            true => typed.clone().without(&["period"]),
            false => with_days(context, typed.clone(), days)?,
        };
        let mut form = form(context, (&typed, &dated, own), in_sight)?;
        let scope = own.iter().fold(dated.without(&["sort"]), |all, (name, value)| all.with(name, value));
        if let Err(error) = context.read_filter(&scope, context.zone) {
            mark_faults(context, &mut form, error);
            return Err(WrongForm(form).into());
        }
        Ok(Self { filter: context.filter(&scope, context.zone)?, links: context.links(scope), form })
    }

    /// `Jobs of bob from 2026-03-01`
    pub fn in_words(&self, zone: &TimeZone) -> String {
        let words = sledger_features::selection::words::with_period("Jobs", &self.filter, None, zone);
        let is_timeless = self.filter.since.or(self.filter.until).or(self.filter.at).is_none();
        format!("{}{}.", printable(&words), if is_timeless { ", of all time" } else { "" })
    }
}

fn form(
    context: &RequestContext,
    (typed, dated, own): (&Params, &Params, &Params),
    in_sight: &[&str],
) -> Result<Form> {
    let here = |params: Params| context.links(params).page(&context.asked.path);
    let mut form = Form { action: here(Params::default()).unwrap_or_default(), ..Form::default() };
    for (name, label, days) in PERIODS {
        let meant = with_days(context, Params::default(), days)?;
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
    let hidden = typed.clone().only(&["me", "period", "sort"]);
    form.hidden = hidden.iter().map(|(name, value)| (name.into(), value.into())).collect();
    Ok(form)
}

/// Each field is tried alone. What is wrong only with several together stands below them.
fn mark_faults(context: &RequestContext, form: &mut Form, of_all: anyhow::Error) {
    let mut has_marked = false;
    for field in form.fields.iter_mut().chain(&mut form.further) {
        let alone = context.read_filter(&Params::default().with(field.name, &field.value), context.zone);
        field.error = alone.err().map(|error| {
            let lines = error.to_string().replacen(&format!("--{}: ", field.name), "", 1);
            Vec::from_iter(lines.lines().map(printable)).join("\n")
        });
        has_marked |= field.error.is_some();
    }
    let of_all = of_all.to_string();
    match form.further.iter_mut().find(|field| of_all.starts_with(&format!("--{} ", field.name))) {
        _ if has_marked => {}
        Some(field) => field.error = Some(of_all.replace("--since", "From").replace("--until", "Until")),
        None => form.errors.push(of_all),
    }
}

/// A statement's filter, and its zone, which is the site's. `month` takes the place of the period.
pub fn of_statement(context: &RequestContext, params: &Params) -> Result<(Filter, TimeZone)> {
    let is_named = context.portal.words.iter().any(|word| word == "--tz");
    let zone = context.ledger.tariff()?.zone().filter(|_| !is_named).unwrap_or(context.zone.clone());
    let mut filter = context.filter(params, &zone)?;
    if (filter.accounts.is_empty() && filter.under.is_empty()) || filter.at.is_some() {
        return Err(
            Refusal::wrong("A statement is of an account and a period. Choose one under Accounts.").into()
        );
    }
    if let Some(month) = params.get("month") {
        let wrong = |_| Refusal::wrong("A month is written as 2026-03.");
        let first =
            Date::strptime("%Y-%m-%d", format!("{month}-01")).and_then(|day| zone.to_timestamp(day.into()));
        let (_, since, until) = Period::Month.around(Timestamp(first.map_err(wrong)?.as_second()), &zone)?;
        (filter.since, filter.until, filter.states_in_window) =
            (Some(since), Some(until), !filter.states.is_empty());
    }
    Ok((filter, zone))
}
