//! Turns a URL's parameters into a command line, by the command's own options. Whatever is wrong is named.

use std::{fmt, ops::RangeInclusive};

use anyhow::Result;
use clap::Arg;
use jiff::tz::TimeZone;
use sledger_draw::{Format, html::links::Params};
use sledger_model::table::human;

use crate::{
    reports::{Call, Report},
    request_context::RequestContext,
    scope,
};

pub const OFFSET: &str = "offset";
pub const OFFSETS: RangeInclusive<u64> = 0..=1_000_000_000;
pub const PAGE_SIZE: &str = "page_size";
pub const PAGE_SIZES: RangeInclusive<u64> = 1..=100_000;
pub const USUAL_PAGE_SIZE: u64 = 10_000;
pub const ZONE: &str = "tz";
pub const OF_WORKFLOWS: [&str; 2] = ["run", "log"];

#[derive(Debug)]
pub struct WrongParameter {
    /// `None` where no single one is at fault.
    pub name: Option<String>,
    reason: String,
}

impl fmt::Display for WrongParameter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.name {
            Some(name) => {
                write!(
                    out,
                    "{}",
                    human::sentence(&format!("the parameter `{name}` is wrong: {}", self.reason))
                )
            }
            None => write!(out, "{}", human::sentence(&self.reason)),
        }
    }
}

pub struct Parameters {
    /// Each word with the parameter that it comes from.
    options: Vec<(String, String)>,
    /// What a command takes without a name.
    arguments: Vec<(String, String)>,
    /// One that only the portal has, such as `30d`.
    period: Option<String>,
    pub zone: Option<TimeZone>,
    pub offset: u64,
    pub page_size: u64,
}

/// An option's long name. An argument without one goes by its placeholder, as `id` does.
pub fn name_of(option: &Arg) -> String {
    let placeholder = || option.get_value_names().and_then(<[_]>::first).map(|name| name.to_lowercase());
    option.get_long().map(String::from).or_else(placeholder).unwrap_or_default()
}

fn number(value: &str, allowed: RangeInclusive<u64>) -> Result<u64, String> {
    let wrong = || format!("expected a whole number from {} to {}", allowed.start(), allowed.end());
    value.parse().ok().filter(|number| allowed.contains(number)).ok_or_else(wrong)
}

impl Parameters {
    pub fn read(
        report: &Report,
        query: &[(String, String)],
        zone: &TimeZone,
    ) -> Result<Self, WrongParameter> {
        let (options, arguments, mut command) = (Vec::new(), Vec::new(), (report.options)());
        let mut read =
            Self { options, arguments, period: None, zone: None, offset: 0, page_size: USUAL_PAGE_SIZE };
        command.build();
        for (place, (name, value)) in query.iter().enumerate() {
            let is_again = query[..place].iter().any(|(earlier, _)| earlier == name);
            let taken = read.take((report, &command), (name, value), is_again);
            taken.map_err(|reason| WrongParameter { name: Some(name.clone()), reason })?;
        }
        let has = |names: &[&str]| query.iter().any(|(name, _)| names.contains(&name.as_str()));
        let wrong =
            |name: &str, reason: &str| Err(WrongParameter { name: Some(name.into()), reason: reason.into() });
        if read.period.is_some() && has(&["since", "until"]) {
            return wrong("period", "it cannot stand with `since` or `until`");
        } else if report.is_of_workflow() && !has(&OF_WORKFLOWS) {
            return wrong("run", "it is missing, and so is `log`");
        } else if report.name == "job" && read.arguments.is_empty() {
            return wrong("id", "it is missing");
        }
        read.check(report, read.zone.as_ref().unwrap_or(zone)).map(|()| read)
    }

    fn take(
        &mut self,
        (report, command): (&Report, &clap::Command),
        (name, value): (&str, &str),
        is_again: bool,
    ) -> Result<(), String> {
        let long = name.replace('_', "-");
        let is_called = |option: &&Arg| {
            name_of(option) == long
                || option.get_all_aliases().is_some_and(|all| all.contains(&long.as_str()))
        };
        let is_of_workflow = report.is_of_workflow() && OF_WORKFLOWS.contains(&name);
        let option = command.get_arguments().find(is_called).filter(|_| long != "help");
        let takes_several =
            option.is_some_and(|option| matches!(option.get_action(), clap::ArgAction::Append));
        match (name, option) {
            _ if is_again && !takes_several => return Err("it is given twice".into()),
            (OFFSET, _) => self.offset = number(value, OFFSETS)?,
            (PAGE_SIZE, _) => self.page_size = number(value, PAGE_SIZES)?,
            (ZONE, _) => {
                let unknown = |_| "expected a zone such as Europe/Berlin or UTC";
                self.zone = Some(TimeZone::get(value).map_err(unknown)?);
            }
            (_, None) if !is_of_workflow => {
                let names = command.get_arguments().map(name_of).filter(|name| name != "help");
                let names =
                    Vec::from_iter(names.chain([ZONE, OFFSET, PAGE_SIZE].map(String::from))).join(", ");
                return Err(format!("{} has no such parameter, and takes {names}", report.name));
            }
            (_, Some(flag)) if !flag.get_action().takes_values() => match value {
                "true" | "1" => self.options.push((name.into(), format!("--{long}"))),
                "false" | "0" => {}
                _ => return Err("expected true or false".into()),
            },
            _ if value.is_empty() => return Err("it has no value".into()),
            (_, None) => {}
            ("period", _) if scope::OWN_PERIODS.contains(&value) => self.period = Some(value.into()),
            (_, Some(option)) if option.is_positional() => self.arguments.push((name.into(), value.into())),
            (_, Some(_)) => self.options.push((name.into(), format!("--{long}={value}"))),
        }
        Ok(())
    }

    fn words(&self, without: Option<&str>) -> Vec<String> {
        let of = |words: &[(String, String)]| {
            let kept = words.iter().filter(|(name, _)| Some(name.as_str()) != without);
            Vec::from_iter(kept.map(|(_, word)| word.clone()))
        };
        [of(&self.options), vec!["--".into()], of(&self.arguments)].concat()
    }

    /// The one at fault is that without which the command would not make this complaint.
    fn check(&self, report: &Report, zone: &TimeZone) -> Result<(), WrongParameter> {
        let complaint =
            |without| (report.check)(&self.words(without), zone).err().map(|it| format!("{it:#}"));
        let Some(reason) = complaint(None) else { return Ok(()) };
        let mut names =
            Vec::from_iter(self.options.iter().chain(&self.arguments).map(|(name, _)| name.as_str()));
        names.sort_unstable();
        names.dedup();
        let name = names.into_iter().find(|name| complaint(Some(name)).as_ref() != Some(&reason));
        Err(WrongParameter { name: name.map(String::from), reason })
    }

    pub fn call(&self, context: &RequestContext) -> Result<Call> {
        let dates = |period| scope::with_dates(context, Params::default().with("period", period));
        let dates = self.period.as_ref().map(dates).transpose()?.unwrap_or_default().words();
        // One more row tells whether there is another page.
        let rows_wanted = Some(self.offset + self.page_size + 1);
        Ok(Call {
            words: [dates, self.words(None)].concat(),
            format: Format::Json,
            zone: self.zone.clone(),
            rows_wanted,
        })
    }
}
