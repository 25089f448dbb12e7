//! Without slurmdbd: what has begun and ended between two looks at the controller.

use std::collections::BTreeMap;

use sledger_model::{
    fact::{Body, Fact},
    machine::{Outage, Roster, Size},
};
use sledger_record::{Gpus, Text, Timestamp};

use super::controller::{SeenNode, SeenReservation};

pub struct NodePoll<'a> {
    pub cluster: &'a str,
    pub at: i64,
    pub previous: Option<i64>,
    /// The stored facts that have no end.
    pub lasting: &'a [Fact],
}

impl NodePoll<'_> {
    pub fn changes(&self, nodes: &[SeenNode], reservations: &[SeenReservation]) -> Vec<Fact> {
        let outages = nodes.iter().map(|seen| (&seen.name, (seen.outage.as_ref(), seen.changed)));
        let active =
            reservations.iter().filter(|seen| (seen.start..seen.reservation.planned_end).contains(&self.at));
        [
            self.of_kind([(&Text::from(""), (Some(&roster(nodes)), None))].into(), PartialEq::eq),
            // With a new reason it is the same outage.
            self.of_kind(outages.collect(), |old: &Outage, new| {
                (old.is_planned, &old.size) == (new.is_planned, &new.size)
            }),
            self.of_kind(
                active.map(|seen| (&seen.name, (Some(&seen.reservation), Some(seen.start)))).collect(),
                PartialEq::eq,
            ),
        ]
        .concat()
    }

    /// Takes what now holds of each subject, if anything, and Slurm's word on since when.
    fn of_kind<B: Body>(
        &self,
        mut found: BTreeMap<&Text, (Option<&B>, Option<i64>)>,
        goes_on: fn(&B, &B) -> bool,
    ) -> Vec<Fact> {
        let changed = |told: Option<i64>| {
            let is_between =
                |time: &i64| self.previous.is_some_and(|previous| (previous..=self.at).contains(time));
            told.filter(is_between).unwrap_or(self.at)
        };
        let mut facts = Vec::new();
        for fact in self.lasting.iter().filter(|fact| fact.kind.as_str() == B::KIND) {
            let (body, told) = found.get(&fact.subject).copied().unwrap_or_default();
            let stored = fact.read::<B>().ok().flatten();
            if let Some(body) = body.filter(|body| stored.is_some_and(|stored| goes_on(&stored, body))) {
                facts.extend(Some(Fact { body: body.encoded(), ..fact.clone() }).filter(|new| new != fact));
                found.remove(&fact.subject);
                continue;
            }
            // Its successor must begin later than it did.
            let end = changed(told).max(fact.from.0 + 1).min(self.at);
            found.get_mut(&fact.subject).into_iter().for_each(|(_, told)| *told = Some(end));
            facts.push(Fact { until: Some(Timestamp(end)), ..fact.clone() });
        }
        facts.extend(found.into_iter().filter_map(|(subject, (body, told))| {
            Some(Fact::new(self.cluster, subject, (Timestamp(changed(told)), None), body?))
        }));
        facts
    }
}

fn roster(nodes: &[SeenNode]) -> Roster {
    let nodes = Vec::from_iter(nodes.iter().filter(|seen| seen.node.known_size().is_some()));
    let (mut size, mut gpus) = (Size::default(), BTreeMap::<_, u32>::new());
    for own in nodes.iter().map(|seen| &seen.node.size) {
        size.cpus = size.cpus.saturating_add(own.cpus);
        size.memory_bytes = size.memory_bytes.saturating_add(own.memory_bytes);
        for Gpus { count, kind } in &own.gpus {
            gpus.entry(kind.clone()).and_modify(|all| *all = all.saturating_add(*count)).or_insert(*count);
        }
    }
    size.gpus = gpus.into_iter().map(|(kind, count)| Gpus { count, kind }).collect();
    let mut names = Vec::from_iter(nodes.iter().map(|seen| seen.name.as_str()));
    names.sort_unstable();
    Roster { nodes: names.join(",").into(), size, counts_gpus: true }
}
