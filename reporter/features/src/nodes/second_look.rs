//! Tests the nodes that stand out once more, run by run, against two ways in which a sound node does.
//!
//! One broken script can fail many times on the node that its tasks were packed onto. And a job that a broken node
//! fails counts on its other nodes too.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    answer::Caveat,
    calendar,
    calendar::Period,
    fields::inner,
    grouping::{Group, Grouping, Groupings, Split},
    hosts,
    inquiry::Inquiry,
    key::Key,
    query::Filter,
    run::Run,
};
use sledger_record::{State, Text};

use super::{
    NodeId,
    chance::{self, Counts, Trials},
};
use crate::selection::Selection;

/// A server takes no more names in one question.
const MOST_BATCHES: usize = 500;

/// A user's runs of one name that were submitted on one day.
type Batch = [Option<Text>; 3];

/// Runs that are alike, and the places among the candidates of the nodes that they held.
type Runs = BTreeMap<(Batch, Vec<usize>), Counts>;

/// Those of the candidates whose chance is still at most `limit`.
pub fn suspects(
    Selection { inquiry, filter, .. }: &Selection,
    candidates: &[&NodeId],
    by_user: &BTreeMap<Option<Text>, Counts>,
    limit: f64,
) -> Result<Vec<usize>> {
    let runs = runs_on(*inquiry, filter, candidates)?;
    let batches = failing_batches(*inquiry, filter, &runs)?;
    let mut suspects = Vec::new();
    loop {
        let chance =
            |node: usize| chance::of_so_many_failures(&trials(node, &runs, &suspects, by_user, &batches));
        let chances = Vec::from_iter(
            (0..candidates.len()).filter(|node| !suspects.contains(node)).map(|node| (node, chance(node))),
        );
        let least = chances.iter().map(|(_, chance)| *chance).fold(1.0, f64::min);
        if least > limit {
            return Ok(suspects);
        }
        // Nothing tells nodes apart that have run the same jobs.
        suspects.extend(chances.iter().filter(|(_, chance)| *chance == least).map(|(node, _)| *node));
    }
}

fn runs_on(inquiry: Inquiry, filter: &Filter, candidates: &[&NodeId]) -> Result<Runs> {
    let places = BTreeMap::from_iter(
        candidates
            .iter()
            .enumerate()
            .map(|(place, (cluster, node))| ((cluster.as_deref(), node.as_str()), place)),
    );
    let on_them =
        Filter { nodes: candidates.iter().map(|(_, node)| node.clone()).collect(), ..filter.clone() };
    let held = |cluster: Option<&str>, list: Option<&str>| {
        let mut held = Vec::new();
        hosts::each(list.unwrap_or_default(), |node| held.extend(places.get(&(cluster, node)))).map(|()| held)
    };
    let mut runs = Runs::new();
    let mut add = |run: &Run| {
        let held = held(run.association.cluster.as_deref(), run.outcome.node_list.as_deref())?;
        let day = run
            .first_seen()
            .map(|time| Period::Day.label(calendar::local(time, &TimeZone::UTC).date()).into());
        let batch = [Key::User.of_association(&run.association), run.rule_or_name().map(Text::from), day];
        runs.entry((batch, held))
            .or_default()
            .add(Counts { jobs: 1, failed: run.state().is_some_and(State::is_failure).into() });
        Ok(())
    };
    let ((), caveats) =
        inquiry.apart(|inquiry| inquiry.scan(&on_them.clone().into(), &mut add))?.into_parts();
    if caveats.iter().any(|caveat| matches!(caveat, Caveat::Pruned(_))) {
        let splits =
            vec![Key::Cluster.split(), Split::Field("node_list".into()), Key::User.split(), Key::Day.split()];
        let mut all = Runs::new();
        for group in by_submission(inquiry, &on_them, splits)? {
            let [cluster, list, user, day] = &group.labels[..] else { continue };
            let key = ([user.clone(), None, day.clone()], held(cluster.as_deref(), list.as_deref())?);
            all.entry(key).or_default().add(super::counts(&group));
        }
        add_pruned(&mut runs, all);
    }
    Ok(runs)
}

/// `all` has the same runs and the pruned ones, none with its name. So a user's pruned runs of one day are one batch.
fn add_pruned(runs: &mut Runs, mut all: Runs) {
    for (([user, _, day], held), listed) in &*runs {
        all.entry(([user.clone(), None, day.clone()], held.clone()))
            .and_modify(|all| *all = all.less(*listed));
    }
    all.into_iter().for_each(|(key, pruned)| runs.entry(key).or_default().add(pruned));
}

fn by_submission(inquiry: Inquiry, filter: &Filter, splits: Vec<Split>) -> Result<Vec<Group>> {
    let grouping = Grouping { splits, whole_at: Some(inner::FIRST_SEEN.into()), ..Grouping::default() };
    Ok(inquiry.group(filter, &Groupings::new(vec![grouping], &TimeZone::UTC))?.groups.remove(0))
}

/// How the batches with most failures on the candidates went on all nodes.
fn failing_batches(inquiry: Inquiry, filter: &Filter, runs: &Runs) -> Result<BTreeMap<Batch, Counts>> {
    let mut failing =
        Vec::from_iter(runs.iter().filter(|((batch, _), counts)| counts.failed > 1 && batch[1].is_some()));
    failing.sort_by_key(|(_, counts)| Reverse(counts.failed));
    failing.truncate(MOST_BATCHES);
    let labels = |place: usize| {
        Vec::from_iter(BTreeSet::from_iter(failing.iter().filter_map(|((batch, _), _)| batch[place].clone())))
    };
    let of_them = Filter { users: labels(0), names: labels(1), ..filter.clone() };
    if of_them.names.is_empty() {
        return Ok(BTreeMap::new());
    }
    let splits = [Key::User, Key::Name, Key::Day].map(Key::split).into();
    let groups = inquiry.aside(|inquiry| by_submission(inquiry, &of_them, splits))?;
    Ok(groups
        .into_iter()
        .filter_map(|group| Some((group.labels.clone().try_into().ok()?, super::counts(&group))))
        .collect())
}

/// Of the node's runs that held no suspect. A batch that failed there more than once is compared with its own runs on
/// other nodes, and counts as a single run if it has none.
fn trials(
    node: usize,
    runs: &Runs,
    suspects: &[usize],
    by_user: &BTreeMap<Option<Text>, Counts>,
    batches: &BTreeMap<Batch, Counts>,
) -> Vec<Trials> {
    let mut on_node = BTreeMap::<&Batch, Counts>::new();
    for ((batch, held), counts) in runs {
        if held.contains(&node) && !held.iter().any(|other| suspects.contains(other)) {
            on_node.entry(batch).or_default().add(*counts);
        }
    }
    let (mut all, mut of_users) = (Vec::new(), BTreeMap::<_, Trials>::new());
    for (batch, here) in on_node {
        let everywhere = by_user.get(&batch[0]).copied().unwrap_or_default();
        let of_user = of_users.entry(&batch[0]).or_insert(Trials { everywhere, ..Trials::default() });
        match batches.get(batch).filter(|everywhere| everywhere.jobs > here.jobs) {
            _ if here.failed < 2 => of_user.here.add(here),
            Some(&everywhere) => all.push(Trials { here, everywhere }),
            None => {
                let one = Counts { jobs: 1, failed: 1 };
                of_user.here.add(one);
                of_user.everywhere = of_user.everywhere.less(here.less(one));
            }
        }
    }
    all.extend(of_users.into_values());
    all
}
