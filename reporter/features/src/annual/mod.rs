//! What the page of `sledger report` adds when its period is a year.

pub mod html;

use anyhow::Result;
use jiff::{ToSpan, tz::TimeZone};
use sledger_model::{answer::Caveat, calendar, grouping::Hours, key::Key, machine::Resource, query::Filter};
use sledger_record::Timestamp;

use crate::{
    selection::Selection,
    usage::{Breakdown, Usage, Waits},
    utilization::{self, Calculation},
};

pub struct Annual {
    pub this: Year,
    /// `None` if it has no job.
    pub before: Option<Year>,
    /// With their users.
    pub by_program: Usage,
    /// With their waits, as are the next two.
    pub by_size: Usage,
    pub by_account: Usage,
    pub by_user: Usage,
    pub by_weekday: Usage,
    pub by_hour: Usage,
}

/// A year, or as much of it as has passed of the one that is reported.
pub struct Year {
    pub window: [Timestamp; 2],
    /// With their users.
    pub by_month: Usage,
    /// It has the waits.
    pub all: Usage,
    pub accounts: usize,
    /// Of CPUs and of GPUs, where capacity is known for all of it.
    pub machine: [Option<utilization::Hours>; 2],
}

fn a_year_before(time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let then = calendar::local(time, zone).checked_sub(1.year()).ok()?;
    Some(Timestamp(zone.to_timestamp(then).ok()?.as_second()))
}

fn breakdown(keys: &[Key], hours: Hours, waits: Waits) -> Breakdown {
    Breakdown { keys: keys.into(), hours, waits }
}

impl Annual {
    /// `2026`, or `2025/2026` for a fiscal year.
    pub fn name(&self, zone: &TimeZone) -> String {
        let first = calendar::local(self.this.window[0], zone);
        match first.date().day_of_year() {
            1 => first.year().to_string(),
            _ => format!("{}/{}", first.year(), first.year() + 1),
        }
    }

    /// `None` unless the period is a year long, such as a calendar year or a fiscal one.
    pub fn gather(selection: &Selection) -> Result<Option<Self>> {
        let Selection { inquiry, filter, zone } = selection;
        let is_a_year = |(since, until): &(Timestamp, Timestamp)| a_year_before(*until, zone) == Some(*since);
        let Some((since, until)) = filter.since.zip(filter.until).filter(is_a_year) else { return Ok(None) };
        selection.remark_on_zone(&*inquiry.tariff()?, true);
        let until = until.min(Timestamp::now()).max(since);
        let earlier = a_year_before(since, zone).zip(a_year_before(until, zone));
        let before = earlier.map(|window| {
            inquiry.apart(|inquiry| Year::gather(&Selection { inquiry, ..selection.clone() }, window.into()))
        });
        let (before, caveats) = before.transpose()?.map(|answer| answer.into_parts()).unzip();
        let of_before =
            |caveat: Caveat| Caveat::Remark(format!("of the year before, {}", caveat.words(zone)));
        let known = inquiry.caveats.so_far();
        inquiry.caveats.extend(caveats.into_iter().flatten().filter(|it| !known.contains(it)).map(of_before));

        let ask = |groupings: &_| selection.group(groupings);
        let [by_size, by_account, by_user] = Usage::gather(
            &ask,
            [Key::Size, Key::Account, Key::User].map(|key| breakdown(&[key], Hours::Usage, Waits::OfRows)),
            zone,
        )?;
        let [mut by_program] =
            Usage::gather(&ask, [breakdown(&[Key::Program], Hours::Usage, Waits::None)], zone)?;
        by_program.count_users(selection, None)?;
        let [by_weekday, by_hour] = Usage::gather(
            &ask,
            [Key::Weekday, Key::Hour].map(|key| breakdown(&[key], Hours::Usage, Waits::None)),
            zone,
        )?;
        Ok(Some(Self {
            this: Year::gather(selection, [since, until])?,
            before: before.filter(|year| !year.by_month.rows.is_empty()),
            by_program,
            by_size,
            by_account,
            by_user,
            by_weekday,
            by_hour,
        }))
    }
}

impl Year {
    fn gather(selection: &Selection, window: [Timestamp; 2]) -> Result<Self> {
        let [since, until] = window.map(Some);
        let selection =
            &Selection { filter: Filter { since, until, ..selection.filter.clone() }, ..selection.clone() };
        let Selection { inquiry, filter, zone } = selection;
        let ask = |groupings: &_| inquiry.group(filter, groupings);
        let hours = if inquiry.tariff()?.has_rates() { Hours::Books } else { Hours::Usage };
        let each = [
            breakdown(&[Key::Month], hours, Waits::None),
            breakdown(&[Key::Account], Hours::None, Waits::None),
        ];
        let [mut by_month, by_account] = Usage::gather(&ask, each, zone)?;
        by_month.count_users(selection, None)?;
        inquiry.caveats.extend(crate::books::caveats_of(by_month.totals(), false));
        let [all] = Usage::gather(&ask, [breakdown(&[], Hours::None, Waits::OfRows)], zone)?;
        let machine = match inquiry.sees_everyone() && !by_month.rows.is_empty() {
            true => Calculation::totals(*inquiry, filter, zone, [Resource::Cpu, Resource::Gpu])?,
            false => Default::default(),
        };
        let accounts = by_account.rows.iter().filter(|row| row.group.labels[0].is_some()).count();
        Ok(Self { window, by_month, all, accounts, machine })
    }
}
