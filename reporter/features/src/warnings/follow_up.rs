//! Whether a person's jobs did better after a warning.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    condition::Condition,
    grouping::{Grouping, Groupings, Hours, Split, stretch_start},
    inquiry::Inquiry,
    notice::Notice,
    query::Filter,
    rule::{Concern, Rule, Subject},
    table::{Column, Value},
    totals::Totals,
};
use sledger_record::{Text, Timestamp};

use super::these_or_all;

const WEEK_S: i64 = 7 * 86_400;

pub struct FollowUp {
    notice: Notice,
    /// `None` unless it is of a rule about jobs that is still there.
    concern: Option<Concern>,
    /// Of the ended runs that started in the week before it, and in the week after.
    weeks: [Totals; 2],
}

impl AsRef<Notice> for FollowUp {
    fn as_ref(&self) -> &Notice {
        &self.notice
    }
}

impl FollowUp {
    pub fn of_each(inquiry: Inquiry, notices: Vec<Notice>, rules: &[Rule]) -> Result<Vec<Self>> {
        let concern = |notice: &Notice| match &rules.iter().find(|rule| rule.name == notice.rule)?.subject {
            Subject::Jobs(test) => Some(test.concern()),
            Subject::Budgets(_) => None,
        };
        let bounds = |notice: &Notice| [-WEEK_S, 0, WEEK_S].map(|offset| notice.time.0 + offset);
        let warnings = || notices.iter().filter(|notice| concern(notice).is_some());
        let moments = Vec::from_iter(BTreeSet::from_iter(warnings().flat_map(bounds).map(Timestamp)));
        let mut stretches = BTreeMap::<(Text, i64), Totals>::new();
        if !moments.is_empty() {
            let users = BTreeSet::from_iter(warnings().map(|notice| notice.user.clone()));
            let filter = Filter { users: these_or_all(users), since: Some(moments[0]), ..Filter::default() };
            let grouping = Grouping {
                splits: vec![Split::Field("user".into()), Split::Between(moments.clone())],
                whole_at: Some("start".into()),
                hours: Hours::Usage,
                ..Grouping::default()
            };
            let filter = filter.and(Condition::is_known("end"));
            for group in
                inquiry.group(&filter, &Groupings::new(vec![grouping], &TimeZone::UTC))?.groups.remove(0)
            {
                let key = group.labels[0].clone().zip(stretch_start(group.labels[1].as_ref(), &moments));
                stretches.extend(key.map(|key| (key, group.totals)));
            }
        }
        let follow_up = |notice: Notice| {
            let week = |first: usize| {
                let [from, until] = [first, first + 1].map(|at| (notice.user.clone(), bounds(&notice)[at]));
                let mut all = Totals::default();
                stretches.range(from..until).for_each(|(_, totals)| all.add_all(totals));
                all
            };
            Self { concern: concern(&notice), weeks: [0, 1].map(week), notice }
        };
        Ok(notices.into_iter().map(follow_up).collect())
    }

    fn measure(&self) -> Option<&'static str> {
        Some(match self.concern? {
            Concern::Gpus => "gpu_utilization",
            Concern::Cpus => "cpu_efficiency",
            Concern::Memory => "mem_efficiency",
            Concern::Success => "not_failed",
        })
    }

    fn figure(&self, week: usize) -> Option<f64> {
        let totals = &self.weeks[week];
        match self.concern? {
            Concern::Gpus => totals.gpu_utilization(),
            Concern::Cpus => totals.cpu_efficiency(),
            Concern::Memory => totals.memory_efficiency(),
            Concern::Success => {
                (totals.jobs > 0).then_some(1.0 - totals.failed_jobs as f64 / totals.jobs as f64)
            }
        }
    }

    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        let mut columns = Notice::columns();
        columns.extend([
            column("measure", "MEASURE", |row| row.measure().into()),
            column("before", "BEFORE", |row| Value::fraction(row.figure(0))),
            column("after", "AFTER", |row| Value::fraction(row.figure(1))),
            column("jobs_before", "JOBS BEFORE", |row| row.concern.map(|_| row.weeks[0].jobs).into()),
            column("jobs_after", "JOBS AFTER", |row| row.concern.map(|_| row.weeks[1].jobs).into()),
        ]);
        columns
    }
}
