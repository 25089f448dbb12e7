//! What a server can do beyond protocol 1, by name. A client sends nothing that the server has not named, and a
//! server refuses what it does not know, so that no part of a question is ever ignored.

use sledger_record::Text;

use crate::{
    columns::ColumnId,
    model::{
        grouping::{Grouping, Groupings, Split},
        query::{Filter, Query},
    },
};

/// A new kind of filter, step of a condition, split, measure or term gets a name here.
const FEATURES: [&str; 6] = ["states in window", "nodes", "at", "conditions", "order", "groups"];

/// The tariff, and groups that are priced by it.
pub const BOOKS: &str = "books";

/// The tree, budgets, and the filter by subtree.
pub const ACCOUNTS: &str = "accounts";

pub const FACTS: &str = "facts";

/// Keeping whether the one who asks wants digests.
pub const DIGESTS: &str = "digests";

/// Answering a proxy with the view of the user that it names.
pub const PROXIES: &str = "proxies";

/// The features, and the fields.
pub fn ours() -> Vec<Text> {
    FEATURES
        .into_iter()
        .chain([ACCOUNTS, FACTS, BOOKS, DIGESTS, PROXIES])
        .chain(ColumnId::all().map(ColumnId::name))
        .map(Text::from)
        .collect()
}

/// Everything is taken apart by name, so that a new member does not compile until it has been thought of.
pub fn needed_for(query: &Query, groupings: Option<&Groupings>) -> Vec<Text> {
    let Query { filter, newest_first: _, limit: _, order, for_advice: _ } = query;
    let Filter {
        users: _,
        accounts: _,
        partitions: _,
        qos: _,
        clusters: _,
        states: _,
        jobs: _,
        names: _,
        since: _,
        until: _,
        owner: _,
        states_in_window,
        nodes,
        at,
        conditions,
        under,
    } = filter;
    let used = [
        *states_in_window,
        !nodes.is_empty(),
        at.is_some(),
        !conditions.is_empty(),
        order.is_some(),
        groupings.is_some(),
    ];
    let mut needs: Vec<Text> =
        FEATURES.into_iter().zip(used).filter(|(_, is_used)| *is_used).map(|(name, _)| name.into()).collect();
    needs.extend(
        conditions
            .iter()
            .flat_map(|condition| condition.fields())
            .chain(order.iter().map(|order| &order.field))
            .cloned(),
    );
    for Grouping { splits, whole_at, hours: _, measures } in
        groupings.into_iter().flat_map(|groupings| &groupings.each)
    {
        let of_splits = splits.iter().filter_map(|split| match split {
            Split::Field(field) => Some(field),
            Split::Period(_) | Split::GpuType | Split::Node | Split::Between(_) | Split::NodeSet(_) => None,
        });
        needs.extend(of_splits.chain(whole_at).chain(measures.iter().map(|measure| &measure.field)).cloned());
    }
    needs.extend(groupings.filter(|groupings| groupings.has_books()).map(|_| BOOKS.into()));
    needs.extend((!under.is_empty()).then(|| ACCOUNTS.into()));
    needs.sort();
    needs.dedup();
    needs
}

/// A filter of protocol 1 that lets through at least what this one does.
pub fn widened(filter: &Filter) -> Filter {
    Filter {
        states: if filter.states_in_window { Vec::new() } else { filter.states.clone() },
        since: filter.since.max(filter.at),
        until: filter.until.into_iter().chain(filter.at.map(|at| at + sledger_record::Seconds(1))).min(),
        states_in_window: false,
        nodes: Vec::new(),
        at: None,
        conditions: Vec::new(),
        under: Default::default(),
        ..filter.clone()
    }
}
