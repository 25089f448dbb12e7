//! One cluster's facts, sorted out.

use std::collections::BTreeMap;

use anyhow::Result;
use sledger_model::{
    fact::{Body, Fact, FactQuery},
    inquiry::Inquiry,
    machine::{Covered, Node, Outage, Purgeable, Purged, ReadWhole, Reservation, Roster, span_of},
    query::Filter,
    spans::{Span, Spans},
};
use sledger_record::Text;

#[derive(Default)]
pub struct History {
    covered: Vec<Span>,
    /// By the facts' subject.
    purged: Vec<(Text, Span)>,
    read_whole: Vec<(Text, Span)>,
    /// In order, and none overlaps the next.
    pub rosters: Vec<(Span, Roster)>,
    /// Each from when it was seen so, in order.
    pub nodes: BTreeMap<Text, Vec<(i64, Node)>>,
    /// When the controller did not show a node, and never had.
    pub hidden: Vec<(Span, Text)>,
    pub outages: BTreeMap<Text, Vec<(Span, Outage)>>,
    pub reservations: Vec<(Span, Text, Reservation)>,
}

impl History {
    /// By cluster. Outages and reservations are those of the filter's window.
    pub fn read(inquiry: Inquiry, filter: &Filter) -> Result<BTreeMap<Text, Self>> {
        let lasting =
            FactQuery::of(&[Covered::KIND, Purged::KIND, ReadWhole::KIND, Roster::KIND, Node::KIND]);
        let passing = FactQuery {
            since: filter.since,
            until: filter.until,
            ..FactQuery::of(&[Outage::KIND, Reservation::KIND])
        };
        let is_wanted = |fact: &Fact| {
            filter.clusters.is_empty()
                || filter.clusters.iter().any(|name| name.eq_ignore_ascii_case(&fact.cluster))
        };
        let mut all = BTreeMap::<Text, Self>::new();
        for query in [lasting, passing] {
            for fact in inquiry.facts(&query)?.into_iter().filter(is_wanted) {
                all.entry(fact.cluster.clone()).or_default().add(fact)?;
            }
        }
        all.values_mut().for_each(Self::sort);
        Ok(all)
    }

    fn add(&mut self, fact: Fact) -> Result<()> {
        let span = span_of(&fact);
        if let Some(Covered {}) = fact.read()? {
            self.covered.push(span);
        } else if let Some(Purged {}) = fact.read()? {
            self.purged.push((fact.subject, span));
        } else if let Some(ReadWhole {}) = fact.read()? {
            self.read_whole.push((fact.subject, span));
        } else if let Some(roster) = fact.read()? {
            self.rosters.push((span, roster));
        } else if let Some(node) = fact.read::<Node>()? {
            self.hidden.extend(node.known_size().is_none().then(|| (span.clone(), fact.subject.clone())));
            self.nodes.entry(fact.subject).or_default().push((span.start, node));
        } else if let Some(outage) = fact.read()? {
            self.outages.entry(fact.subject).or_default().push((span, outage));
        } else if let Some(reservation) = fact.read::<Reservation>()? {
            // As for sreport: nobody knows which of its CPUs other jobs held.
            if reservation.is_maintenance || !reservation.ignores_jobs {
                self.reservations.push((
                    span.start..span.end.min(reservation.planned_end),
                    fact.subject,
                    reservation,
                ));
            }
        }
        Ok(())
    }

    fn sort(&mut self) {
        self.nodes.values_mut().for_each(|seen| seen.sort_by_key(|(from, _)| *from));
        self.rosters.retain(|(span, _)| !span.is_empty());
        self.rosters.sort_by_key(|(span, _)| span.start);
        let mut next = i64::MAX;
        for (span, _) in self.rosters.iter_mut().rev() {
            (span.end, next) = (span.end.min(next), span.start);
        }
    }

    pub fn known(&self) -> Spans {
        let with_roster = Spans::from_iter(self.rosters.iter().map(|(span, _)| span.clone()));
        with_roster.and(&self.covered.iter().cloned().collect())
    }

    /// The times of which slurmdbd may have deleted these before they were read.
    pub fn lost(&self, what: Purgeable) -> Spans {
        let [purged, read_whole] = [&self.purged, &self.read_whole].map(|all| {
            let own = all.iter().filter(|(subject, _)| subject.as_str() == what.setting());
            Spans::from_iter(own.map(|(_, span)| span.clone()))
        });
        purged.and(&read_whole.gaps_in(&(0..i64::MAX)))
    }

    /// When the controller was first asked about its nodes.
    pub fn first_look(&self) -> Option<i64> {
        self.nodes.values().map(|seen| seen[0].0).min()
    }

    pub fn controller_outages(&self) -> Spans {
        self.outages.get("").into_iter().flatten().map(|(span, _)| span.clone()).collect()
    }
}
