//! What each node was at each time. The roster gives the total, and the looks at the controller how it is shared.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use sledger_model::{
    gpu_share, hosts,
    machine::{Amounts, Node, Resource, Size, as_of},
    spans::{Span, Spans, overlap},
};
use sledger_record::Text;

use super::history::History;

/// A time in which a node belonged to the cluster and did not change.
pub struct Stay<'a> {
    pub span: Span,
    pub cpus: f64,
    pub amounts: Amounts,
    pub partitions: &'a [Text],
}

impl Stay<'_> {
    /// As jobs are counted, so with GPUs in whole cards.
    pub fn capacity(&self) -> impl Iterator<Item = (Option<&Text>, f64)> {
        self.amounts.iter().map(|(kind, count)| (kind.as_ref(), gpu_share::cards(kind.as_deref(), *count)))
    }
}

#[derive(Default)]
pub struct Nodes<'a> {
    /// Each node's are in order.
    pub stays: BTreeMap<String, Vec<Stay<'a>>>,
    /// When the cluster had nodes that were gone before our first look. Their partitions are lost.
    pub with_strangers: Spans,
}

impl<'a> Nodes<'a> {
    pub fn of(history: &'a History, resource: Resource, window: &Span) -> Result<Self> {
        let (mut nodes, mut with_strangers, first_look) = (Self::default(), Vec::new(), history.first_look());
        for (whole, roster) in &history.rosters {
            let span = overlap(whole, window);
            if span.is_empty() {
                continue;
            }
            let names = hosts::expand(&roster.nodes).context("the stored list of a cluster's nodes")?;
            let seen = |name: &str| history.nodes.get(name).map_or(&[][..], Vec::as_slice);
            let told =
                |name: &str| history.outages.get(name)?.iter().find_map(|(_, outage)| outage.size.as_ref());
            let size = |name: &String| {
                let shown = || seen(name).iter().find_map(|(_, node)| node.known_size());
                as_of(seen(name), whole.end - 1)
                    .and_then(Node::known_size)
                    .or_else(shown)
                    .or_else(|| told(name))
            };
            let sizes = Vec::from_iter(names.iter().map(size));
            let total = (resource != Resource::Gpu || roster.counts_gpus).then_some(&roster.size);
            let shares = fitted(&sizes, Some(&roster.size), Resource::Cpu)
                .into_iter()
                .zip(fitted(&sizes, total, resource));
            if first_look.is_none_or(|look| whole.end <= look)
                && names.iter().any(|name| seen(name).is_empty())
            {
                with_strangers.push(span.clone());
            }
            for (name, (cpus, amounts)) in names.into_iter().zip(shares) {
                let (seen, stays) = (seen(&name), nodes.stays.entry(name).or_default());
                let changes = seen.iter().skip(1).map(|(from, _)| *from).filter(|from| span.contains(from));
                let mut from = span.start;
                for until in changes.chain([span.end]) {
                    let partitions = as_of(seen, from).map_or(&[][..], |node| &node.partitions);
                    extend(
                        stays,
                        Stay { span: from..until, cpus: sum(&cpus), amounts: amounts.clone(), partitions },
                    );
                    from = until;
                }
            }
        }
        Ok(Self { with_strangers: with_strangers.into_iter().collect(), ..nodes })
    }

    /// The first of a node's stays that lies in the span.
    pub fn during(&self, name: &str, span: &Span) -> Option<&Stay<'a>> {
        let stays = self.stays.get(name)?;
        stays
            .get(stays.partition_point(|stay| stay.span.end <= span.start))
            .filter(|stay| stay.span.start < span.end)
    }
}

fn extend<'a>(stays: &mut Vec<Stay<'a>>, next: Stay<'a>) {
    let goes_on = |last: &&mut Stay| {
        (last.span.end, last.cpus, &last.amounts, last.partitions)
            == (next.span.start, next.cpus, &next.amounts, next.partitions)
    };
    match stays.last_mut().filter(goes_on) {
        Some(last) => last.span.end = next.span.end,
        None => stays.push(next),
    }
}

pub fn sum(amounts: &Amounts) -> f64 {
    amounts.iter().map(|(_, amount)| amount).sum()
}

/// The nodes' amounts, made to add up to the total. Nodes of unknown size share what the others leave.
fn fitted(sizes: &[Option<&Size>], total: Option<&Size>, resource: Resource) -> Vec<Amounts> {
    let mut each =
        Vec::from_iter(sizes.iter().map(|size| size.map_or(Vec::new(), |size| size.amounts(resource))));
    let Some(total) = total else { return each };
    // The total may name fewer types of GPU than the nodes do.
    let mut totals = BTreeMap::from_iter(total.amounts(resource));
    totals.entry(None).or_default();
    let strangers = sizes.iter().filter(|size| size.is_none()).count();
    for (kind, total) in &totals {
        let is_part = |own: &Option<Text>| own == kind || (kind.is_none() && !totals.contains_key(own));
        let known: f64 =
            each.iter().flatten().filter(|(own, _)| is_part(own)).map(|(_, amount)| amount).sum();
        if *total > known && (strangers > 0 || known == 0.0) {
            let share = (total - known) / if strangers > 0 { strangers } else { sizes.len() } as f64;
            let takers = each.iter_mut().zip(sizes).filter(|(_, size)| strangers == 0 || size.is_none());
            takers.for_each(|(amounts, _)| amounts.push((kind.clone(), share)));
        } else if *total != known {
            each.iter_mut()
                .flatten()
                .filter(|(own, _)| is_part(own))
                .for_each(|(_, amount)| *amount *= total / known);
        }
    }
    each
}
