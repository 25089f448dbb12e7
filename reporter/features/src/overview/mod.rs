//! The figures on the page of `sledger report`, from one grouped query.

pub mod html;
pub mod page;

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    distribution::Distribution,
    fields::inner::{self, WAIT_CLASSES_S},
    grouping::{Group, Grouped, Grouping, Groupings, Hours, Method, Split, roll_up},
    key::Key,
    totals::Totals,
};
use sledger_record::{Text, Timestamp};

use crate::usage::{Ask, Usage};

/// Runs in each tenth from 0 to 100%; more than that counts in the last.
pub type Tenths = [u64; 10];

pub struct Overview {
    pub runs: u64,
    pub total: Totals,
    pub by_day: Usage,
    pub by_state: Vec<Group>,
    pub by_user: Usage,
    pub by_account: Usage,
    pub by_name: Usage,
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
    pub fn gather(ask: Ask, zone: &TimeZone) -> Result<Self> {
        let held = |keys: &[Key], hours| Grouping {
            splits: keys.iter().map(|key| key.split()).collect(),
            hours,
            ..Grouping::default()
        };
        let whole = |fields: &[&str], measures| Grouping {
            splits: fields.iter().map(|field| Split::Field((*field).into())).collect(),
            whole_at: Some(inner::LAST_SEEN.into()),
            hours: Hours::None,
            measures,
        };
        let waits = Method::Distribution.of("wait_s");
        let each = vec![
            held(&[Key::Day], Hours::Usage),
            held(&[Key::State], Hours::Usage),
            held(&[Key::User, Key::Account], Hours::UsageAndWaste),
            held(&[Key::Name], Hours::UsageAndWaste),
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
        let Grouped { runs, groups, gaps } = ask(&Groupings::new(each, zone))?;
        let [by_day, by_state, by_owner, by_name, cpu, memory, time, classes, all, partitions] =
            groups.try_into().expect("there is an answer for each grouping");
        let of_partition = |group: Group| Some((group.labels[0].clone(), group.distribution(0)?));
        let all = all.into_iter().next().unwrap_or_default();
        Ok(Self {
            runs,
            total: roll_up(&by_owner, &[]).pop().unwrap_or_default().totals,
            by_day: Usage { gaps, ..Usage::of_groups(Key::Day, by_day) },
            by_state,
            by_user: Usage::of_groups(Key::User, roll_up(&by_owner, &[0])),
            by_account: Usage::of_groups(Key::Account, roll_up(&by_owner, &[1])),
            by_name: Usage::of_groups(Key::Name, by_name),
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
