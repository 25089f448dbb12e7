//! The job names that a page ranks. Each job may have one of its own, so they are totalled a slice at a time.

use anyhow::Result;
use sledger_model::{
    condition::{Comparison, Condition},
    fields::inner::{NAME_SLICE, NAME_SLICES},
    grouping::{Group, Grouping, Groupings, Hours, TooManyGroups},
    key::Key,
    table::{Column, Value},
};

use super::{AskWhere, html::TABLE_ROWS};
use crate::usage::{
    Usage, UsageRow,
    html::{CONSUMERS, Ranking},
};

/// Of groups that one thread may hold, before the slices get thinner.
pub const MOST_AT_ONCE: u64 = 40_000;

pub struct Names {
    pub consumers: Ranking,
    pub failing: Ranking,
}

impl Names {
    pub fn grouping() -> Grouping {
        Grouping { splits: vec![Key::Name.split()], hours: Hours::UsageAndWaste, ..Grouping::default() }
    }

    pub fn of(groups: Vec<Group>) -> Self {
        let ranking = |list, by| Ranking::of_waste(Usage::of_groups(Key::Name, Vec::new()), list, by);
        let mut failing = ranking("failed_jobs,jobs,failed_cpu_hours", "failed_jobs");
        let share = Column::<UsageRow>::new("share", "Share", |row| {
            Value::Fraction(row.group.totals.failed_jobs as f64 / row.group.totals.jobs as f64)
        });
        failing.columns.insert(2, share);
        let mut names = Self { consumers: ranking(CONSUMERS, "cpu_hours"), failing };
        names.add(groups);
        names
    }

    fn add(&mut self, groups: Vec<Group>) {
        let failing = groups.iter().filter(|group| group.totals.failed_jobs > 0).cloned();
        self.failing.take_in(failing.map(UsageRow::from).collect(), TABLE_ROWS);
        self.consumers.take_in(groups.into_iter().map(UsageRow::from).collect(), TABLE_ROWS);
    }

    /// Where all at once are too many.
    pub fn in_slices(ask: AskWhere) -> Result<Self> {
        let (mut names, mut first, mut width) = (Self::of(Vec::new()), 0, NAME_SLICES / 8);
        while first < NAME_SLICES {
            let bounds = [(Comparison::AtLeast, first), (Comparison::Less, first + width)];
            let slice = bounds.map(|(side, bound)| Condition::compare(NAME_SLICE, side, bound.into()));
            let most_groups = (width > 1).then_some(MOST_AT_ONCE);
            match ask(
                &slice,
                &Groupings { each: vec![Self::grouping()], most_groups, ..Groupings::default() },
            ) {
                Err(error) if error.is::<TooManyGroups>() && width > 1 => width /= 2,
                grouped => {
                    names.add(grouped?.groups.remove(0));
                    first += width;
                }
            }
        }
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use sledger_columns::group_runs;
    use sledger_model::{query::Filter, run::Run};
    use sledger_record::{JobId, JobRecord, Seconds, State, tres};

    use super::*;

    #[test]
    fn slices_give_the_tables_that_all_names_at_once_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let runs = Vec::from_iter((1..1500).map(|id| {
            let mut job = JobRecord { id: JobId::plain(id), ..JobRecord::default() };
            job.request.name = (id > 9).then(|| random.u32(..1000).to_string().into());
            job.outcome.state = random.choice([State::Completed, State::Failed]);
            job.outcome.elapsed = Some(Seconds(random.u64(1..50)));
            job.outcome.allocated =
                tres::parse(&format!("cpu={},gres/gpu={}", random.u8(1..9), random.u8(..3))).unwrap();
            sledger_model::merge::alone(job).run
        }));
        let ask = |conditions: &[Condition], groupings: &Groupings| {
            let filter = Filter { conditions: conditions.into(), ..Filter::default() };
            let groupings =
                Groupings { most_groups: groupings.most_groups.and(Some(70)), ..groupings.clone() };
            group_runs(&filter, &groupings, |add| runs.iter().try_for_each(|run: &Run| add(run)))
        };
        let cells = |ranking: &Ranking| {
            let table = ranking.table_for_any_order("Names", TABLE_ROWS, true);
            let rows = table.rows.iter().chain(&table.spare_rows);
            (table.caption.clone(), Vec::from_iter(rows.flatten().map(|cell| cell.text.clone())))
        };
        let all = ask(&[], &Groupings { each: vec![Names::grouping()], ..Groupings::default() })
            .unwrap()
            .groups
            .remove(0);
        let whole = Ranking::of_waste(Usage::of_groups(Key::Name, all), CONSUMERS, "cpu_hours");
        assert!(whole.usage.rows.len() > 700);
        assert_eq!(cells(&Names::in_slices(&ask).unwrap().consumers), cells(&whole));
    }
}
