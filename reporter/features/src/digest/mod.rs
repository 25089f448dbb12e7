//! A week or a month in a few figures, beside the one before.

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    answer::Caveat,
    books::HasBooks,
    calendar::Period,
    condition::{Condition, Step},
    grouping::{Group, Grouped, Grouping, Groupings, Hours, roll_up},
    inquiry::Inquiry,
    key::Key,
    query::Filter,
    totals::{Term, Totals},
};
use sledger_record::Timestamp;

use crate::{
    books::{provisional, unpriced},
    usage::caveats_of_gaps,
};

pub const MOST_ROWS: usize = 10;

/// A whole week or month.
pub struct DigestPeriod {
    /// As in `2026-W09` or `2026-03`.
    pub label: String,
    pub noun: &'static str,
    pub window: (Timestamp, Timestamp),
    before: Timestamp,
}

impl DigestPeriod {
    /// The last that was over by then.
    pub fn before(time: Timestamp, period: Period, zone: &TimeZone) -> Result<Self> {
        let ending_at = |end: Timestamp| period.around(Timestamp(end.0 - 1), zone);
        let (day, since, until) = ending_at(period.around(time, zone)?.1)?;
        let noun = if period == Period::Month { "month" } else { "week" };
        Ok(Self { label: period.label(day), noun, window: (since, until), before: ending_at(since)?.1 })
    }

    pub fn cut(&self, filter: &Filter) -> Filter {
        Filter { since: Some(self.window.0), until: Some(self.window.1), ..filter.clone() }
    }
}

pub struct Digest {
    pub total: Totals,
    pub before: Totals,
    pub use_by: Ranking,
    pub waste_by: Ranking,
}

/// The largest first.
pub struct Ranking {
    pub key: Key,
    pub rows: Vec<Group>,
    pub left_out: usize,
}

impl Ranking {
    fn new(key: Key, mut rows: Vec<Group>, terms: [Term; 3]) -> Self {
        // As advice weighs a CPU, a GPU and a GiB.
        let weight = |group: &Group| -> f64 {
            let hours = terms.map(|term| group.totals.hours(term).unwrap_or(0.0));
            hours.iter().zip([1.0, 10.0, 0.25]).map(|(hours, weight)| hours * weight).sum()
        };
        rows.retain(|row| weight(row) > 0.0);
        rows.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        let left_out = rows.split_off(MOST_ROWS.min(rows.len())).len();
        Self { key, rows, left_out }
    }
}

impl Digest {
    /// Use is by account. `None` if nothing ran.
    pub fn gather(
        inquiry: Inquiry,
        filter: &Filter,
        span: &DigestPeriod,
        waste_by: Key,
    ) -> Result<Option<Self>> {
        let groups = |filter: &Filter, key: Key, hours| {
            let grouping = Grouping { splits: vec![key.split()], hours, ..Grouping::default() };
            inquiry.group(filter, &Groupings::new(vec![grouping], &TimeZone::UTC).lumping_rates())
        };
        let total = |groups: &[Group]| roll_up(groups, &[]).pop().unwrap_or_default().totals;
        let hours = if inquiry.tariff()?.has_rates() { Hours::Books } else { Hours::Usage };
        let Grouped { groups: by_account, gaps, .. } = groups(&span.cut(filter), Key::Account, hours)?;
        let by_account = by_account.concat();
        let all = total(&by_account);
        if all.cpu_hours().is_none_or(|hours| hours == 0.0) && all.failed_jobs == 0 {
            return Ok(None);
        }
        inquiry.caveats.extend(caveats_of_gaps(gaps).chain(all.books().and_then(provisional)));
        inquiry.caveats.extend(all.books().map(unpriced).into_iter().flatten().map(Caveat::Unpriced));
        let earlier = Filter { since: Some(span.before), until: Some(span.window.0), ..filter.clone() };
        let mut is_beyond_doubt = Condition::is_known("caveat");
        is_beyond_doubt.steps.push(Step::Not);
        let wasted =
            groups(&span.cut(filter).and(is_beyond_doubt), waste_by, Hours::UsageAndWaste)?.groups.concat();
        Ok(Some(Self {
            total: all,
            before: total(&groups(&earlier, Key::Account, hours)?.groups.concat()),
            use_by: Ranking::new(Key::Account, by_account, [Term::Cpu, Term::Gpu, Term::Memory]),
            waste_by: Ranking::new(waste_by, wasted, [Term::UnusedCpu, Term::GpuIdle, Term::UnusedMemory]),
        }))
    }
}
