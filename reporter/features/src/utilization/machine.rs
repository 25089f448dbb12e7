//! What all calculations for one filter rest on. A page makes several.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use sledger_model::{
    fields::inner,
    grouping::{Grouping, Groupings, Method},
    inquiry::Inquiry,
    key::Key,
    query::Filter,
    spans::{Span, Spans},
};
use sledger_record::Text;

use super::{NotEveryonesJobs, answered::Answered, history::History};

pub struct Machine {
    /// Those that have a history, or runs.
    pub clusters: BTreeMap<Option<Text>, History>,
    /// From the first moment whose capacity is known to the last.
    pub known: Option<Span>,
    /// From the first run to the last, unless some capacity is known.
    pub with_runs: Option<Span>,
    pub answered: Answered,
}

impl Machine {
    pub fn read(inquiry: Inquiry, filter: &Filter) -> Result<Self> {
        let histories = History::read(inquiry, filter)?;
        let known = Spans::from_iter(histories.values().filter_map(|it| it.known().extent())).extent();
        // Measures take a look at every run.
        let ends = [Method::Least.of(inner::CREDITED_FROM), Method::Most.of(inner::CREDITED_UNTIL)];
        let grouping = Grouping {
            splits: vec![Key::Cluster.split()],
            whole_at: Some(inner::CREDITED_UNTIL.into()),
            measures: if known.is_none() { ends.into() } else { Vec::new() },
            ..Grouping::default()
        };
        let Filter { since, until, clusters, .. } = filter.clone();
        let everyones = Filter { since, until, clusters, ..Filter::default() };
        let groups = inquiry
            .group(&everyones, &Groupings { each: vec![grouping], ..Groupings::default() })?
            .groups
            .concat();
        ensure!(inquiry.sees_everyone(), NotEveryonesJobs);
        let times =
            Spans::from_iter(groups.iter().filter_map(|group| Some(group.whole(0)?..group.whole(1)?)));
        let mut clusters = BTreeMap::from_iter(
            groups.into_iter().map(|mut group| (group.labels.remove(0), History::default())),
        );
        clusters.extend(histories.into_iter().map(|(name, history)| (Some(name), history)));
        Ok(Self { clusters, known, with_runs: times.extent(), answered: Answered::default() })
    }
}
