//! How many users each row has, and how many of them are new.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sledger_model::{
    grouping::{Group, Grouping, Groupings},
    key::Key,
    query::Filter,
    table::Column,
};
use sledger_record::Text;

use super::{Usage, UsageRow};
use crate::selection::Selection;

#[derive(Clone, Copy, Default)]
pub struct Users {
    pub all: u64,
    /// Those whose first job of the selection, at any time, is of this row's period.
    pub new: u64,
}

impl Users {
    pub fn columns() -> Vec<Column<UsageRow>> {
        let column = Column::<UsageRow>::new;
        vec![
            column("users", "USERS", |row| row.users.map(|users| users.all).into()),
            column("new_users", "NEW", |row| row.users.map(|users| users.new).into()),
        ]
    }
}

impl Usage {
    /// It takes a group for each user of each row, and so may fail for over `most_groups`.
    pub fn count_users(
        &mut self,
        Selection { inquiry, filter, zone }: &Selection,
        most_groups: Option<u64>,
    ) -> Result<()> {
        let ask = |filter: &Filter, keys: &[Key]| -> Result<Vec<Group>> {
            let grouping =
                Grouping { splits: keys.iter().map(|key| key.split()).collect(), ..Grouping::default() };
            Ok(inquiry
                .group(filter, &Groupings { most_groups, ..Groupings::new(vec![grouping], zone) })?
                .groups
                .remove(0))
        };
        let earlier = filter
            .since
            .map(|since| ask(&Filter { since: None, until: Some(since), ..filter.clone() }, &[Key::User]));
        let earlier = earlier.transpose()?.unwrap_or_default();
        let earlier = BTreeSet::from_iter(earlier.iter().flat_map(|group| &group.labels[0]));

        let (keys, own_place) = (self.keys.len(), self.keys.iter().position(|key| *key == Key::User));
        let asked = if own_place.is_some() {
            Vec::new()
        } else {
            ask(filter, &[&self.keys[..], &[Key::User]].concat())?
        };
        let of_rows =
            self.rows.iter().filter(|row| own_place.is_some() && !row.is_absent[0]).map(|row| &row.group);
        let each = || {
            let all = asked.iter().chain(of_rows.clone());
            all.filter_map(|group| {
                Some((group.labels[own_place.unwrap_or(keys)].as_ref()?, &group.labels[..keys]))
            })
        };
        // A job that waits is of no period yet, and comes after all others.
        let period = |labels: &[Option<Text>]| {
            let of_periods = labels.iter().zip(&self.keys).filter(|(_, key)| key.period().is_some());
            Vec::from_iter(of_periods.map(|(label, _)| (label.is_none(), label.clone())))
        };
        let mut firsts = BTreeMap::new();
        for (user, labels) in each() {
            let (own, first) = (period(labels), firsts.entry(user).or_insert_with(|| period(labels)));
            if own < *first {
                *first = own;
            }
        }
        let mut counts = BTreeMap::<_, Users>::new();
        for (user, labels) in each() {
            let count = counts.entry(labels).or_default();
            count.all += 1;
            count.new += u64::from(!earlier.contains(user) && firsts[user] == period(labels));
        }
        let new = firsts.keys().filter(|user| !earlier.contains(*user)).count() as u64;
        // Jobs that name no user leave the number unknown, and not zero.
        let total = Some(Users { all: firsts.len() as u64, new })
            .filter(|total| total.all > 0 || self.rows.is_empty());
        let of_row = |row: &UsageRow| {
            counts.get(&row.group.labels[..]).copied().or(row.is_absent[0].then(Users::default))
        };
        let counts = Vec::from_iter(self.rows.iter().map(of_row));
        self.rows.iter_mut().zip(counts).for_each(|(row, users)| row.users = users);
        self.total.users = total;
        Ok(())
    }
}
