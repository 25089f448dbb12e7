//! The figures on the page of `sledger report`.

pub mod html;
mod names;
pub mod page;

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    condition::Condition,
    distribution::Distribution,
    fields::inner::{self, WAIT_CLASSES_S},
    grouping::{Group, Grouped, Grouping, Groupings, Hours, Method, Split, TooManyGroups},
    key::Key,
    totals::Totals,
};
use sledger_record::{Text, Timestamp};

use self::names::{MOST_AT_ONCE, Names};
use crate::usage::Usage;

/// Answers groupings for those of the selected runs that meet some further conditions.
pub type AskWhere<'a> = &'a dyn Fn(&[Condition], &Groupings) -> Result<Grouped>;

const ONE_FOR_EACH: &str = "there is an answer for each grouping";

/// Runs in each tenth from 0 to 100%; more than that counts in the last.
pub type Tenths = [u64; 10];

pub struct Overview {
    pub runs: u64,
    pub total: Totals,
    pub by_day: Usage,
    pub by_state: Vec<Group>,
    pub by_user: Usage,
    pub by_account: Usage,
    names: Names,
    /// Of CPUs, memory and the time limit.
    pub efficiencies: [Tenths; 3],
    pub waits: Waits,
    pub span: Option<(Timestamp, Timestamp)>,
}

/// From submission to start.
pub struct Waits {
    pub all: Option<Distribution>,
    pub by_partition: Vec<(Option<Text>, Distribution)>,
    pub by_class: [u64; WAIT_CLASSES_S.len() + 1],
}

impl Overview {
    pub fn gather(ask: AskWhere, zone: &TimeZone) -> Result<Self> {
        let held = |key: Key, hours| Grouping { splits: vec![key.split()], hours, ..Grouping::default() };
        let whole = |fields: &[&str], measures| Grouping {
            splits: fields.iter().map(|field| Split::Field((*field).into())).collect(),
            whole_at: Some(inner::LAST_SEEN.into()),
            hours: Hours::None,
            measures,
        };
        let waits = Method::Distribution.of("wait_s");
        // The ledger need not read any run for these.
        let of_associations = vec![
            held(Key::Day, Hours::Usage),
            held(Key::User, Hours::UsageAndWaste),
            held(Key::Account, Hours::UsageAndWaste),
        ];
        let of_runs = vec![
            held(Key::State, Hours::Usage),
            whole(&[inner::CPU_TENTH], Vec::new()),
            whole(&[inner::MEMORY_TENTH], Vec::new()),
            whole(&[inner::TIME_TENTH], Vec::new()),
            whole(&[inner::WAIT_CLASS], Vec::new()),
            whole(
                &[],
                vec![Method::Least.of(inner::FIRST_SEEN), Method::Most.of(inner::LAST_SEEN), waits.clone()],
            ),
            whole(&["partition"], vec![waits]),
        ];
        let Grouped { runs, groups, gaps } = ask(&[], &Groupings::new(of_associations, zone))?;
        let [by_day, by_user, by_account] = groups.try_into().expect(ONE_FOR_EACH);
        let with_names = Groupings::new([&of_runs[..], &[Names::grouping()]].concat(), zone);
        let (names, groups) = match ask(&[], &Groupings { most_groups: Some(MOST_AT_ONCE), ..with_names }) {
            Ok(Grouped { mut groups, .. }) => (Names::of(groups.remove(of_runs.len())), groups),
            Err(error) if error.is::<TooManyGroups>() => {
                (Names::in_slices(ask)?, ask(&[], &Groupings::new(of_runs, zone))?.groups)
            }
            Err(error) => return Err(error),
        };
        let [by_state, cpu, memory, time, classes, all, partitions] = groups.try_into().expect(ONE_FOR_EACH);
        let by_account = Usage::of_groups(Key::Account, by_account);
        let of_partition = |group: Group| Some((group.labels[0].clone(), group.distribution(0)?));
        let all = all.into_iter().next().unwrap_or_default();
        Ok(Self {
            runs,
            total: by_account.totals().clone(),
            by_day: Usage { gaps, ..Usage::of_groups(Key::Day, by_day) },
            by_state,
            by_user: Usage::of_groups(Key::User, by_user),
            by_account,
            names,
            efficiencies: [cpu, memory, time].map(histogram),
            waits: Waits {
                all: all.distribution(2),
                by_partition: partitions.into_iter().filter_map(of_partition).collect(),
                by_class: histogram(classes),
            },
            span: all.whole(0).map(Timestamp).zip(all.whole(1).map(Timestamp)),
        })
    }
}

/// The groups' labels are the numbers of the classes.
fn histogram<const CLASSES: usize>(groups: Vec<Group>) -> [u64; CLASSES] {
    let is_class = |group: &&Group, class: usize| {
        group.labels[0].as_ref().is_some_and(|label| label.parse() == Ok(class))
    };
    std::array::from_fn(|class| {
        groups.iter().find(|group| is_class(group, class)).map_or(0, |group| group.totals.jobs)
    })
}
