//! Adds up capacity, outages and reservations, node by node, so that nothing counts twice.

use std::iter;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use sledger_model::{
    hosts,
    machine::{Reservation, Resource},
    spans::{Span, overlap},
};

use super::{
    grid::Grid,
    history::History,
    hours::Withheld,
    nodes::{Nodes, sum},
};

pub fn add(grid: &mut Grid, history: &History, nodes: &Nodes) -> Result<()> {
    let mut claims = FxHashMap::<&str, Vec<(Span, Withheld)>>::default();
    for (span, name, reservation) in &history.reservations {
        let names = hosts::expand(&reservation.nodes)
            .with_context(|| format!("the nodes of the reservation {name}"))?;
        let share = share_of_nodes(reservation, (&names, span), nodes, grid.calculation.resource);
        let claim = match reservation.is_maintenance {
            true => Withheld { maintenance: share, ..Withheld::default() },
            false => Withheld { reserved: share, ..Withheld::default() },
        };
        for (name, _) in names.iter().filter_map(|name| nodes.stays.get_key_value(name)) {
            claims.entry(name).or_default().push((span.clone(), claim));
        }
    }
    for (name, stays) in nodes.stays.iter().filter(|(name, _)| grid.calculation.has_node(name)) {
        if stays.iter().all(|stay| stay.amounts.is_empty()) {
            continue;
        }
        let outages = history.outages.get(name.as_str()).into_iter().flatten().map(|(span, outage)| {
            let (off, down) = if outage.is_planned { (1.0, 0.0) } else { (0.0, 1.0) };
            (span.clone(), Withheld { off, down, ..Withheld::default() })
        });
        let states = states(outages.chain(claims.remove(name.as_str()).unwrap_or_default()));
        for stay in stays {
            let later = &states[states.partition_point(|(span, _)| span.end <= stay.span.start)..];
            let during = later.iter().take_while(|(span, _)| span.start < stay.span.end);
            for (kind, amount) in stay.capacity() {
                for pool in grid.pools_of(stay.partitions, kind) {
                    let all = iter::once((stay.span.clone(), ()));
                    grid.spread(pool.clone(), all, |cell, seconds, ()| cell.capacity += seconds * amount);
                    let spans = during.clone().map(|(span, state)| (overlap(span, &stay.span), state));
                    grid.spread(pool, spans, |cell, seconds, state| {
                        cell.withheld.add(state, seconds * amount)
                    });
                }
            }
        }
    }
    Ok(())
}

/// A reservation of whole nodes holds all that they have. One of cores or GPUs holds only those.
fn share_of_nodes(
    reservation: &Reservation,
    (names, span): (&[String], &Span),
    nodes: &Nodes,
    resource: Resource,
) -> f64 {
    let all: f64 =
        names.iter().filter_map(|name| nodes.during(name, span)).map(|stay| sum(&stay.amounts)).sum();
    let named = sum(&reservation.size.amounts(resource));
    if named > 0.0 && all > 0.0 {
        (named / all).min(1.0)
    } else {
        f64::from(has_whole_nodes(reservation, (names, span), nodes))
    }
}

pub fn has_whole_nodes(reservation: &Reservation, (names, span): (&[String], &Span), nodes: &Nodes) -> bool {
    let cpus: f64 = names.iter().filter_map(|name| nodes.during(name, span)).map(|stay| stay.cpus).sum();
    f64::from(reservation.size.cpus) + 0.5 > cpus
}

/// The times in which any of a node was withheld, in order, with the shares of it that were.
fn states(claims: impl Iterator<Item = (Span, Withheld)>) -> Vec<(Span, Withheld)> {
    let ends = |(span, claim): (Span, Withheld)| [(span.start, 1, claim), (span.end, -1, claim)];
    let mut changes = Vec::from_iter(claims.filter(|(span, _)| !span.is_empty()).flat_map(ends));
    changes.sort_by_key(|(time, ..)| *time);
    let (mut all, mut open, mut states) = (Withheld::default(), 0, Vec::new());
    for (&(from, sign, claim), &(until, ..)) in changes.iter().zip(changes.iter().skip(1)) {
        all.add(&claim, f64::from(sign));
        open += sign;
        if open == 0 {
            all = Withheld::default();
        } else if from < until {
            states.push((from..until, settled(all)));
        }
    }
    states
}

/// An outage goes before maintenance, and that before other reservations. Under maintenance it counts as planned.
fn settled(claims: Withheld) -> Withheld {
    let maintenance = claims.maintenance.clamp(0.0, 1.0);
    if claims.off > 0.0 {
        Withheld { off: 1.0, ..Withheld::default() }
    } else if claims.down > 0.0 {
        Withheld { off: maintenance, down: 1.0 - maintenance, ..Withheld::default() }
    } else {
        Withheld {
            maintenance,
            reserved: claims.reserved.clamp(0.0, 1.0 - maintenance),
            ..Withheld::default()
        }
    }
}
