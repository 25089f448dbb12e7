//! A job that has not started may name several partitions or QOS. Where rows need not add up, it counts in each.

use std::collections::BTreeMap;

use sledger_model::{
    grouping::Group,
    key::Key,
    query::{Filter, lets_through},
};
use sledger_record::Text;

/// One list of labels for each partition and QOS that these name and the filter lets through.
pub fn each_alone(keys: &[Key], labels: Vec<Option<Text>>, filter: &Filter) -> Vec<Vec<Option<Text>>> {
    let mut all = vec![labels];
    for (place, key) in keys.iter().enumerate() {
        let wanted = match key {
            Key::Partition => &filter.partitions,
            Key::Qos => &filter.qos,
            _ => continue,
        };
        let label = all.first().and_then(|labels| labels[place].clone());
        let Some(list) = label.filter(|label| label.contains(',')) else { continue };
        let mut names = Vec::from_iter(list.split(',').filter(|name| lets_through(wanted, Some(name))));
        names.sort_unstable();
        names.dedup();
        let with = |labels: &Vec<_>, name: &str| {
            let mut labels = labels.clone();
            labels[place] = Some(name.into());
            labels
        };
        all = all.iter().flat_map(|labels| names.iter().map(|name| with(labels, name))).collect();
    }
    all
}

/// Adds the totals of each group with a list to those of its members. Its figures go, since its jobs never ran.
pub fn spread(groups: Vec<Group>, keys: &[Key], filter: &Filter) -> Vec<Group> {
    let mut spread = BTreeMap::<_, Group>::new();
    for group in groups {
        for labels in each_alone(keys, group.labels.clone(), filter) {
            let is_own = labels == group.labels;
            let sum = spread.entry(labels.clone()).or_insert_with(|| Group { labels, ..Group::default() });
            sum.totals.add_all(&group.totals);
            if is_own {
                sum.figures.clone_from(&group.figures);
            }
        }
    }
    spread.into_values().collect()
}
