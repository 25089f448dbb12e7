//! What only protocol 1 has or lacks.

use std::{collections::BTreeMap, sync::Arc};

use minicbor::{Decode, Encode};
use sledger_record::{Association, Method, Timestamp, Witness};

use crate::{
    model::{
        calendar::Period,
        fields,
        grouping::{Group, Grouped, Groupings, Hours, Split},
        run::{Mark, Run, RunDetail},
        totals::{Gaps, Term, Totals},
    },
    table::Value,
};

/// Which runs a server of protocol 1 may add up before it sends them. A later server sends the runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Summable {
    /// Those of one association in one month.
    #[n(0)]
    ByMonth,
    #[n(1)]
    ByAssociation,
}

impl Summable {
    /// `None` unless sums give all that these groupings need but their measures.
    pub fn of(groupings: &Groupings) -> Option<Self> {
        let allows = |split: &Split| match split {
            Split::Period(Period::Month | Period::Year) => Some(Self::ByMonth),
            Split::Field(field)
                if ["user", "account", "partition", "qos", "cluster"].contains(&field.as_str()) =>
            {
                Some(Self::ByAssociation)
            }
            _ => None,
        };
        let is_plain = groupings
            .each
            .iter()
            .all(|grouping| grouping.whole_at.is_none() && grouping.hours == Hours::Usage);
        let splits = groupings.each.iter().flat_map(|grouping| &grouping.splits);
        splits.map(allows).min().flatten().filter(|_| is_plain)
    }
}

#[derive(Encode, Decode)]
pub struct Sums {
    #[n(0)]
    jobs: u64,
    #[n(1)]
    gaps: Gaps,
    /// For each term: how many runs had it, and its whole seconds and their fraction in 2^-64ths.
    /// In place of the GPUs' idle time, there is all that was measured.
    #[n(2)]
    terms: [(i64, i64, u64); 11],
}

/// With their association, and a moment in their month.
pub type PlacedSums = (Arc<Association>, Option<Timestamp>, Sums);

impl Sums {
    fn totals(&self) -> Totals {
        let seconds = |(runs, whole, fraction): (i64, i64, u64)| {
            (runs > 0).then(|| whole as f64 + fraction as f64 / 2_f64.powi(64))
        };
        let (mut terms, mut totals) = (self.terms.map(seconds), Totals::default());
        let [idle, used] = [Term::GpuIdle, Term::GpuUsed].map(|term| term as usize);
        terms[idle] = terms[idle].zip(terms[used]).map(|(measured, used)| (measured - used).max(0.0));
        terms.into_iter().enumerate().for_each(|(term, seconds)| {
            seconds.into_iter().for_each(|seconds| totals.add_seconds(term, seconds))
        });
        (totals.jobs, totals.failed_jobs) = (self.jobs, None);
        totals
    }
}

/// Adds the runs that came as sums to the groups of those that came singly. The measures are unknown then.
pub fn add_sums(grouped: &mut Grouped, groupings: &Groupings, all: &[PlacedSums]) {
    for (groups, grouping) in grouped.groups.iter_mut().zip(&groupings.each).filter(|_| !all.is_empty()) {
        let mut by_labels = BTreeMap::from_iter(groups.drain(..).map(|group| (group.labels, group.totals)));
        for (association, month, sums) in all.iter().filter(|(.., sums)| sums.jobs > 0) {
            let run = Run { association: Arc::clone(association), ..Run::default() };
            let label = |split: &Split| match split {
                Split::Period(period) => Some(period.label(groupings.clock.date((*month)?)).into()),
                Split::Field(name) => match fields::find(name)?.read.value(&run) {
                    Value::Text(text) => Some(text.as_ref().into()),
                    _ => None,
                },
                Split::GpuType | Split::Node | Split::Between(_) | Split::NodeSet(_) => None,
            };
            by_labels.entry(grouping.splits.iter().map(label).collect()).or_default().add_all(&sums.totals());
        }
        groups.extend(by_labels.into_iter().map(|(labels, totals)| Group {
            labels,
            totals,
            figures: Vec::new(),
        }));
    }
    for (.., sums) in all {
        grouped.runs += sums.jobs + sums.gaps.only_from_nodes;
        grouped.gaps.add(sums.gaps);
    }
}

/// A client of protocol 1 knows no SWF traces and no queue, and gets their jobs as those of a job-completion log.
/// It knows no method for AMD's GPUs either.
pub fn is_foreign(run: &Run) -> bool {
    has_foreign_source(run)
        || run.marks.has(Mark::StepsLeftOut)
        || run.usage.gpu_method == Some(Method::Sysfs)
}

fn has_foreign_source(run: &Run) -> bool {
    run.marks.has(Mark::FromSwf) || run.marks.has(Mark::FromQueue)
}

pub fn translate(mut detail: RunDetail) -> RunDetail {
    detail.run.marks.set(Mark::FromJobcompLog, has_foreign_source(&detail.run));
    detail.run.usage.gpu_method.take_if(|method| *method == Method::Sysfs);
    let lacks_some = [Mark::Runaway, Mark::StepsLeftOut].iter().any(|mark| detail.run.marks.has(*mark));
    detail.run.marks.set(Mark::Incomplete, lacks_some);
    let foreign = detail.job_records.iter_mut().filter(|record| record.witness <= Witness::Swf);
    foreign.for_each(|record| record.witness = Witness::JobcompLog);
    detail
}
