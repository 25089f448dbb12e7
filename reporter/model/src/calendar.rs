//! Times as people type them, and the days, weeks, months and years of a time zone.

use anyhow::{Context, Result, anyhow};
use jiff::{
    Span, ToSpan,
    civil::{Date, DateTime, Time},
    tz::TimeZone,
};
use minicbor::{Decode, Encode};
use sledger_record::Timestamp;

pub use crate::table::time::{instant, local};

/// Reads Slurm's time forms, an age such as `7d`, or RFC 3339.
pub fn parse_time(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
    let typed = text.trim().to_ascii_lowercase();
    let today = local(now, zone).date();
    let absolute = || Some(Timestamp(typed.parse::<jiff::Timestamp>().ok()?.as_second()));
    let on_wall_clock = || Some(Timestamp(zone.to_timestamp(wall_clock(&typed, today)?).ok()?.as_second()));
    relative(&typed, now).or_else(absolute).or_else(on_wall_clock).ok_or_else(|| {
        anyhow!("{text:?} is not a valid time: expected a form like 2026-03-01, 2026-03-01T14:30, 14:30, today, now-7days or 7d")
    })
}

fn relative(text: &str, now: Timestamp) -> Option<Timestamp> {
    let offset = match text.strip_prefix("now") {
        Some("") => 0,
        Some(signed) => match signed.split_at_checked(1)? {
            ("+", length) => seconds_in(length)?,
            ("-", length) => -seconds_in(length)?,
            _ => return None,
        },
        None if text.ends_with(|last: char| last.is_ascii_alphabetic()) => -seconds_in(text)?,
        None => return text.strip_prefix('@')?.parse().ok().map(Timestamp),
    };
    now.0.checked_add(offset).map(Timestamp)
}

/// Of a length such as `90m` or `7days`.
pub fn seconds_in(length: &str) -> Option<i64> {
    const UNITS: [(&str, i64); 5] =
        [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
    let (count, unit) = length.split_at(length.bytes().take_while(u8::is_ascii_digit).count());
    let (_, seconds) = UNITS.iter().find(|(name, _)| name.starts_with(unit.trim()))?;
    count.parse::<i64>().ok()?.checked_mul(*seconds)
}

fn wall_clock(text: &str, today: Date) -> Option<DateTime> {
    let at_hour = |hour| Some(today.at(hour, 0, 0, 0));
    match text {
        "today" | "midnight" => return at_hour(0),
        "noon" => return at_hour(12),
        "fika" => return at_hour(15),
        "teatime" => return at_hour(16),
        "yesterday" => return Some(today.yesterday().ok()?.into()),
        "tomorrow" => return Some(today.tomorrow().ok()?.into()),
        _ => {}
    }
    if let Some(time) = time_of_day(text) {
        return Some(today.to_datetime(time));
    }
    if let Some(date) = date(text, today) {
        return Some(date.into());
    }
    let (day, time) = text.split_once(['t', ' ']).or_else(|| text.rsplit_once('-'))?;
    Some(date(day, today)?.to_datetime(time_of_day(time.trim())?))
}

fn time_of_day(text: &str) -> Option<Time> {
    let text = text.replace(' ', "");
    ["%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p"].iter().find_map(|form| Time::strptime(form, &text).ok())
}

/// ISO's order, or Slurm's `MM/DD[/YY]`, `MM.DD[.YY]` and `MMDD[YY]`.
fn date(text: &str, today: Date) -> Option<Date> {
    let numbers =
        |parts: &[&str]| parts.iter().map(|part| part.parse::<i16>().ok()).collect::<Option<Vec<_>>>();
    let parts: Vec<&str> = match text.len() {
        4 | 6 if text.bytes().all(|byte| byte.is_ascii_digit()) => {
            (0..text.len()).step_by(2).map(|at| &text[at..at + 2]).collect()
        }
        _ => text.split(['-', '/', '.']).collect(),
    };
    let (year, month, day) = match (parts[0].len() == 4, text.contains('-'), numbers(&parts)?.as_slice()) {
        (true, _, &[year, month, day]) => (year, month, day),
        (true, _, &[year, month]) => (year, month, 1),
        (false, false, &[month, day]) => (today.year(), month, day),
        (false, false, &[month, day, year @ 0..=99]) => (2000 + year, month, day),
        _ => return None,
    };
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Period {
    #[n(0)]
    Day,
    /// Monday to Sunday, numbered as in ISO 8601.
    #[n(1)]
    Week,
    #[n(2)]
    Month,
    #[n(3)]
    Year,
}

/// Times that come round again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Cycle {
    /// Of the day, labelled `00` to `23`.
    #[n(0)]
    Hour,
    /// Labelled from `1` for Monday.
    #[n(1)]
    Weekday,
}

impl Period {
    /// The first day of the period around `day`, and that of the next.
    pub fn days(self, day: Date) -> Result<(Date, Date), jiff::Error> {
        let (first, length): (Date, Span) = match self {
            Self::Day => (day, 1.day()),
            Self::Week => (day.checked_sub(day.weekday().to_monday_zero_offset().days())?, 1.week()),
            Self::Month => (day.first_of_month(), 1.month()),
            Self::Year => (day.first_of_year(), 1.year()),
        };
        Ok((first, first.checked_add(length)?))
    }

    /// The period's first day, and the moments at which it and the next one begin.
    pub fn around(self, time: Timestamp, zone: &TimeZone) -> Result<(Date, Timestamp, Timestamp)> {
        let begin = |day: Date| zone.to_timestamp(day.into()).map(|begin| Timestamp(begin.as_second()));
        let bounds = self
            .days(local(time, zone).date())
            .and_then(|(first, next)| Ok((first, begin(first)?, begin(next)?)));
        bounds.with_context(|| format!("the time {} is outside the calendar", time.0))
    }

    pub fn label(self, day: Date) -> String {
        let form = match self {
            Self::Day => "%Y-%m-%d",
            Self::Week => "%G-W%V",
            Self::Month => "%Y-%m",
            Self::Year => "%Y",
        };
        day.strftime(form).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_time_forms_are_read() {
        let berlin = TimeZone::get("Europe/Berlin").unwrap();
        // Expected values are from `TZ=Europe/Berlin date +%s -d`. Now is 2026-03-10T12:00 there.
        let now = Timestamp(1_773_140_400);
        let march_1 = 1_772_319_600;
        let cases = [
            ("2026-03-01", march_1),
            ("2026-03", march_1),
            ("2026/3/1", march_1),
            ("03/01", march_1),
            ("03.01.26", march_1),
            ("030126", march_1),
            ("2026-03-01T14:30", march_1 + 52_200),
            ("2026-03-01 14:30:05", march_1 + 52_205),
            ("03/01/26-14:30", march_1 + 52_200),
            ("2026-03-01T00:00:00Z", march_1 + 3600),
            ("@1772319600", march_1),
            ("Today", now.0 - 43_200),
            ("1:30 PM", now.0 + 5400),
            ("now", now.0),
            ("now-7days", now.0 - 604_800),
            ("now+90", now.0 + 90),
            ("7d", now.0 - 604_800),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_time(text, now, &berlin).ok(), Some(Timestamp(expected)), "{text}");
        }
        for text in ["", "soon", "2026-13-01", "01-02-2026", "01/02/2026", "now-", "3months", "é", "7"] {
            assert!(parse_time(text, now, &berlin).is_err(), "{text}");
        }
    }
}
