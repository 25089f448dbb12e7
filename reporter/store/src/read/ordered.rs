//! Finds a query's runs in its order. A chunk is read only once its first run could be the next, so the newest
//! or largest few take few chunks.

use std::{borrow::Cow, cmp::Reverse, collections::BinaryHeap, mem, sync::Arc};

use anyhow::{Result, ensure};
use sledger_columns::{ColumnId, UNKNOWN, costs, keep};
use sledger_model::{
    books::tariff::Tariff,
    fields::inner,
    query::{Ledger, Order, Query},
    table::Kind,
};
use sledger_site::parallel;

use super::snapshot::{Part, Snapshot};
use crate::chunks::Extent;

const MOST_PARTS_AT_ONCE: usize = 256;

/// With the room that their heap takes as it grows.
const BYTES_A_PLACE: u64 = 3 * size_of::<Place>() as u64;

/// A run's key, submit time, lead and member, and id. What is to come first is least: each may have its bits inverted.
type Place = (i64, i64, i64, i64);

enum SortKey {
    Column(ColumnId),
    Cost(Arc<Tariff>),
}

struct Sorting {
    key: SortKey,
    first_seen: ColumnId,
    /// A column that is never behind the key in this order, and whose range is known without reading the chunk.
    ahead_of_key: Option<ColumnId>,
    /// All ones to invert the key, and to invert the rest.
    inverts: [i64; 2],
    is_by_field: bool,
}

impl Sorting {
    fn of(query: &Query, snapshot: &Snapshot) -> Result<Self> {
        let first_seen = ColumnId::named(inner::FIRST_SEEN)?;
        let Some(Order { field, descending }) = &query.order else {
            return Ok(Self {
                key: SortKey::Column(first_seen),
                first_seen,
                ahead_of_key: None,
                inverts: [-i64::from(query.newest_first); 2],
                is_by_field: false,
            });
        };
        let key = match field.as_str() {
            Order::COST => SortKey::Cost(snapshot.view.tariff()?),
            field => SortKey::Column(ColumnId::named(field)?),
        };
        let is_short = query.limit.is_some_and(|limit| limit <= Order::LONGEST);
        ensure!(
            is_short && !matches!(key, SortKey::Column(column) if column.kind() == Kind::Text),
            "only a limited list can be sorted here, and not by a text"
        );
        let ahead_of_key =
            Some(ColumnId::named(inner::ACTIVE_UNTIL)?).filter(|_| *descending && field.as_str() == "end");
        Ok(Self { key, first_seen, ahead_of_key, inverts: [-i64::from(*descending), 0], is_by_field: true })
    }

    fn key(&self, number: i64) -> i64 {
        match number {
            UNKNOWN if self.is_by_field => i64::MAX,
            UNKNOWN => self.inverts[0],
            known => known ^ self.inverts[0],
        }
    }

    /// A run without any time is taken for one of 1970.
    fn time(&self, number: i64) -> i64 {
        self.inverts[1] ^ if number == UNKNOWN { 0 } else { number }
    }

    /// No run of the part has an earlier place.
    fn bound(&self, snapshot: &Snapshot, part: &Part) -> Result<Place> {
        let least = |outline, column, place: fn(&Self, i64) -> i64| {
            anyhow::Ok(snapshot.extent(outline, column)?.and_then(|Extent { range, has_unknown }| {
                let known = [*range.start(), *range.end()].into_iter().filter(|_| !range.is_empty());
                known.chain(has_unknown.then_some(UNKNOWN)).map(|number| place(self, number)).min()
            }))
        };
        let [key, time] = match (part, &self.key) {
            (Part::Stored(outline), SortKey::Column(column)) if !snapshot.may_correct(*column)? => {
                let column = self.ahead_of_key.unwrap_or(*column);
                [least(outline, column, Self::key)?, least(outline, self.first_seen, Self::time)?]
            }
            _ => [None; 2],
        };
        Ok((key.unwrap_or(i64::MIN), time.unwrap_or(i64::MIN), i64::MIN, i64::MIN))
    }

    /// Of the runs that pass, at least the first `wanted` that are not after `last_key`.
    fn places(&self, snapshot: &Snapshot, part: &Part, wanted: usize, last_key: i64) -> Result<Vec<Place>> {
        let (chunk, mut rows) = snapshot.open(part)?;
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let keys: Cow<[i64]> = match &self.key {
            SortKey::Column(column) => chunk.numbers(*column)?.into(),
            SortKey::Cost(tariff) => {
                let (since, until) = snapshot.filter.window();
                costs(&chunk, &rows, tariff, [since.0, until.0])?.into()
            }
        };
        let key = |row: u32| self.key(keys[row as usize]);
        keep(&mut rows, |row| key(row) <= last_key);
        if rows.len() > wanted {
            let last_key = key(*rows.select_nth_unstable_by_key(wanted - 1, |row| key(*row)).1);
            keep(&mut rows, |row| key(row) <= last_key);
        } else if rows.is_empty() {
            return Ok(Vec::new());
        }
        let [leads, members, ids] =
            [inner::LEAD, inner::MEMBER, inner::ROW].map(|name| chunk.numbers(ColumnId::named(name)?));
        let (times, leads, members, ids) = (chunk.numbers(self.first_seen)?, leads?, members?, ids?);
        let place = |row: u32| {
            let at = row as usize;
            let job = (leads[at].max(0) - (1 << 31)) << 32 | (members[at].max(-1) + 1).min(u32::MAX.into());
            (key(row), self.time(times[at]), job ^ self.inverts[1], ids[at] ^ self.inverts[1])
        };
        Ok(rows.into_iter().map(place).collect())
    }
}

/// Where chunks overlap in their order, many runs wait for their turn. If more would than fit into `most_bytes`,
/// the first of them are visited, and the search begins again after those.
pub fn each_id(
    snapshot: &Snapshot,
    query: &Query,
    most_bytes: u64,
    visit: &mut dyn FnMut(i64) -> Result<()>,
) -> Result<()> {
    let sorting = Sorting::of(query, snapshot)?;
    let parts = snapshot.parts.iter().map(|part| Ok((sorting.bound(snapshot, part)?, part)));
    let mut parts = parts.collect::<Result<Vec<_>>>()?;
    parts.sort_by_key(|(bound, _)| *bound);
    let most_waiting = usize::try_from(most_bytes / BYTES_A_PLACE).unwrap_or(usize::MAX).max(2);
    let (mut unread, mut found) = (&parts[..], BinaryHeap::<Reverse<Place>>::new());
    let mut wanted = query.limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    let (mut at_once, mut last_key) = (1, i64::MAX);
    // How many are left to later searches, and the last run of the search before this one.
    let (mut put_off, mut after) = (0, None);
    while wanted > 0 {
        let could_be_next = |(bound, _): &&(Place, _)| found.peek().is_none_or(|Reverse(next)| bound <= next);
        let due = unread.iter().take(at_once).take_while(could_be_next).count();
        if due == 0 {
            let Some(Reverse(place)) = found.pop() else { break };
            visit(place.3 ^ sorting.inverts[1])?;
            wanted -= 1;
            if wanted == 0 && put_off > 0 {
                (wanted, after, unread, last_key) =
                    (mem::take(&mut put_off), Some(place), &parts[..], i64::MAX);
                found.clear();
            }
            continue;
        }
        // A part's first runs may be among those that were visited.
        let of_each = if after.is_some() { usize::MAX } else { wanted };
        let places = |(_, part): &(_, &Part)| sorting.places(snapshot, part, of_each, last_key);
        let (before, new) = (found.len(), parallel::map(unread[..due].iter(), due / 4, places)?);
        found.extend(new.into_iter().flatten().filter(|place| after < Some(*place)).map(Reverse));
        unread = &unread[due..];
        // Where few runs pass, more chunks are read at a time.
        at_once = if found.len() - before < 1000 { (at_once * 2).min(MOST_PARTS_AT_ONCE) } else { 1 };
        if found.len() > most_waiting && wanted > most_waiting / 2 {
            (put_off, wanted) = (put_off + (wanted - most_waiting / 2), most_waiting / 2);
        }
        if found.len() > if put_off > 0 { most_waiting } else { wanted } {
            let mut best = found.into_vec();
            last_key = best.select_nth_unstable_by_key(wanted - 1, |Reverse(place)| *place).1.0.0;
            best.truncate(wanted);
            found = best.into();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use sledger_model::query::{Ledger, Query, Viewer};
    use sledger_record::{JobId, JobRecord, Timestamp};
    use sledger_site::diagnostics::heed_damage;

    use crate::Store;

    #[test]
    fn runs_come_in_order_though_few_may_wait() {
        let (store, mut random) = (Store::temporary().unwrap(), fastrand::Rng::with_seed(1));
        let mut runs = Vec::from_iter((1..9000).map(|id| (1_700_000_000 + random.i64(0..50), id)));
        let mut batch = store.batch().unwrap();
        for (submit, id) in runs.iter().copied() {
            let job =
                JobRecord { id: JobId::plain(id), submit: Some(Timestamp(submit)), ..JobRecord::default() };
            batch.add(job.into()).unwrap();
        }
        batch.commit().unwrap();
        let view = store.view(Viewer::Admin).within(1 << 20);
        runs.sort_unstable();
        for (newest_first, limit) in [(false, None), (true, Some(5000)), (false, Some(7))] {
            let mut found = Vec::new();
            view.scan(&Query { newest_first, limit, ..Query::default() }, &mut |run| {
                found.push((run.submit.unwrap().0, run.id.lead()));
                Ok(())
            })
            .map(heed_damage)
            .unwrap();
            let mut expected = runs.clone();
            if newest_first {
                expected.reverse();
            }
            expected.truncate(limit.map_or(usize::MAX, |limit| limit as usize));
            assert!(found == expected, "{newest_first} {limit:?}");
        }
    }
}
