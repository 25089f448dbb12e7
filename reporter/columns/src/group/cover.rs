//! Chooses the days and months whose sums can answer a question, and so the gaps in which runs must be read.

use std::collections::BTreeSet;

use sledger_model::{
    accounts::Span,
    grouping::{Grouping, Groupings, Hours, Split},
    query::Filter,
};
use sledger_record::Timestamp;

use crate::catalog::ColumnId;

#[derive(PartialEq)]
pub struct Cover {
    /// In order, as are the others.
    pub spans: Vec<Span>,
    /// The rest of the filter's window.
    pub(super) gaps: Vec<Span>,
    /// A run that lasts beyond one of these may pass the filter, though the sums of its end do not.
    edges: BTreeSet<i64>,
}

impl Cover {
    /// Whether the filter goes by associations and times alone.
    pub fn serves_filter(filter: &Filter) -> bool {
        let Filter {
            users,
            accounts,
            partitions,
            qos,
            clusters,
            owner,
            under,
            since,
            until,
            states_in_window,
            ..
        } = filter.clone();
        let plain = Filter::default();
        *filter
            == Filter {
                users,
                accounts,
                partitions,
                qos,
                clusters,
                owner,
                under,
                since,
                until,
                states_in_window,
                ..plain
            }
    }

    /// Its measures are left aside.
    pub fn serves(grouping: &Grouping) -> bool {
        let cuts_runs = grouping.whole_at.is_none();
        let is_in_sums = |split: &Split| match split {
            Split::Field(name) => ColumnId::named(name).is_ok_and(ColumnId::is_of_association),
            Split::Period(_) | Split::Between(_) => cuts_runs,
            other => *other == Split::GpuType,
        };
        (cuts_runs || grouping.hours == Hours::None) && grouping.splits.iter().all(is_in_sums)
    }

    /// `summed` is in the order of beginnings, the longer first. One is used only if nothing that is asked divides it.
    pub fn new(
        filter: &Filter,
        grouping: &Grouping,
        Groupings { clock, pricing, .. }: &Groupings,
        summed: &[Span],
    ) -> Self {
        let (window, mut edges) = (filter.window().0.0..filter.window().1.0, filter.under.moves());
        edges.insert(window.end);
        let is_priced = grouping.hours == Hours::Books && pricing.tariff.has_rates();
        let mut cuts = edges.clone();
        cuts.extend(is_priced.then(|| pricing.tariff.changes()).into_iter().flatten());
        for split in &grouping.splits {
            if let Split::Between(moments) = split {
                cuts.extend(moments.iter().map(|moment| moment.0));
            }
        }
        let is_undivided = |span: &Span| {
            let lasts = |period| {
                clock.period(period, Timestamp(span.start)).is_ok_and(|(_, _, end)| span.end <= end.0)
            };
            cuts.range(span.start + 1..).next().is_none_or(|cut| span.end <= *cut)
                && grouping.periods().all(lasts)
                && (!is_priced || span.end <= pricing.tariff.month(span.start).1)
        };
        let (mut spans, mut gaps, mut reached) = (Vec::new(), Vec::new(), window.start);
        for span in summed.iter().filter(|span| !span.is_empty() && span.end <= window.end) {
            if reached <= span.start && is_undivided(span) {
                gaps.push(reached..span.start);
                spans.push(span.clone());
                reached = span.end;
            }
        }
        gaps.push(reached..window.end);
        gaps.retain(|gap| !gap.is_empty());
        Self { spans, gaps, edges }
    }

    /// Whether a run that was submitted and over within `first..=last` may have a part that the sums lack.
    pub fn needs(&self, first: i64, last: i64) -> bool {
        self.has_gap_in(first, last)
            || self.edges.range(first.saturating_add(1)..).next().is_some_and(|edge| *edge <= last)
    }

    #[inline]
    pub(super) fn has_gap_in(&self, first: i64, last: i64) -> bool {
        self.gaps.get(self.gaps.partition_point(|gap| gap.end <= first)).is_some_and(|gap| gap.start <= last)
    }

    #[inline]
    pub(super) fn has(&self, time: i64) -> bool {
        self.spans
            .get(self.spans.partition_point(|span| span.end <= time))
            .is_some_and(|span| span.start <= time)
    }
}
