//! A time zone as a list of its offsets. A client sends this, since the server may not know its zone.

use anyhow::{Context, Result};
use jiff::{
    civil::{Date, DateTime},
    tz::{Offset, TimeZone},
};
use minicbor::{Decode, Encode};
use sledger_record::Timestamp;

use super::calendar::{Cycle, Period, instant};

/// The year 2100. From then on the last offset holds.
const LAST_CHANGE: i64 = 4_102_444_800;

/// Each moment from which an offset holds, in order. Without any, it is UTC.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(transparent)]
pub struct Clock(#[n(0)] Vec<(i64, i32)>);

impl Clock {
    pub fn of(zone: &TimeZone) -> Self {
        let first = instant(Timestamp(0));
        let changes =
            zone.following(first).map(|change| (change.timestamp().as_second(), change.offset().seconds()));
        let changes = changes.take_while(|(time, _)| *time < LAST_CHANGE);
        Self([(i64::MIN, zone.to_offset(first).seconds())].into_iter().chain(changes).collect())
    }

    /// The offsets from the one that holds at `time` on.
    fn from(&self, time: i64) -> &[(i64, i32)] {
        &self.0[self.0.partition_point(|(from, _)| *from <= time).saturating_sub(1)..]
    }

    pub fn date(&self, time: Timestamp) -> Date {
        let offset = self.from(time.0).first().map_or(0, |(_, offset)| *offset);
        Offset::UTC.to_datetime(instant(Timestamp(time.0.saturating_add(offset.into())))).date()
    }

    /// The first moment at which the clock shows the day. Some days have no midnight, and some have two.
    fn start_of(&self, day: Date) -> Result<Timestamp> {
        let midnight = Offset::UTC.to_timestamp(DateTime::from(day))?.as_second();
        let offsets = self.from(midnight - 2 * 86_400);
        let ends = offsets.iter().skip(1).map(|(from, _)| *from).chain([i64::MAX]);
        let starts = offsets.iter().map(|(from, offset)| (midnight - i64::from(*offset)).max(*from));
        Ok(Timestamp(starts.zip(ends).find(|(start, end)| start < end).map_or(midnight, |(start, _)| start)))
    }

    /// Like `Period::around`.
    pub fn period(&self, period: Period, time: Timestamp) -> Result<(Date, Timestamp, Timestamp)> {
        let bounds = || {
            let (first, next) = period.days(self.date(time))?;
            anyhow::Ok((first, self.start_of(first)?, self.start_of(next)?))
        };
        bounds().with_context(|| format!("the time {} is outside the calendar", time.0))
    }

    /// The label of `time` in the cycle, and from when until when that holds.
    pub fn turn(&self, cycle: Cycle, time: Timestamp) -> Result<(String, Timestamp, Timestamp)> {
        let (day, morning, night) = self.period(Period::Day, time)?;
        if cycle == Cycle::Weekday {
            return Ok((day.weekday().to_monday_one_offset().to_string(), morning, night));
        }
        let offsets = self.from(time.0);
        let (since, offset) = offsets.first().copied().unwrap_or((i64::MIN, 0));
        let on_the_wall = time.0.saturating_add(offset.into());
        let start = time.0.saturating_sub(on_the_wall.rem_euclid(3600));
        let end = start.saturating_add(3600).min(offsets.get(1).map_or(i64::MAX, |(change, _)| *change));
        Ok((
            format!("{:02}", on_the_wall.rem_euclid(86_400) / 3600),
            Timestamp(start.max(since)),
            Timestamp(end),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_days_are_those_of_the_zone() {
        // Among them are changes at midnight, by half an hour, and one that left out a whole day.
        for name in
            ["Europe/Berlin", "America/Sao_Paulo", "America/Havana", "Australia/Lord_Howe", "Pacific/Apia"]
        {
            let zone = TimeZone::get(name).unwrap();
            let clock = Clock::of(&zone);
            for time in (1_290_000_000..1_360_000_000).step_by(40_000).map(Timestamp) {
                let expected = Period::Day.around(time, &zone).unwrap();
                assert_eq!(clock.period(Period::Day, time).unwrap(), expected, "{name}");
                let (hour, from, until) = clock.turn(Cycle::Hour, time).unwrap();
                assert!(from <= time && time < until, "{name}");
                for time in [from, time, Timestamp(until.0 - 1)] {
                    assert_eq!(hour.parse(), Ok(crate::calendar::local(time, &zone).hour()), "{name}");
                }
            }
        }
    }
}
