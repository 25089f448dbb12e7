//! User and group names for the ids in the plugins' records, which look up no names themselves.

use nix::unistd::{Gid, Group, Uid, User};
use rustc_hash::FxHashMap;
use sledger_record::{JobRecord, Outcome, Record, Text};

use crate::model::query::Person;

/// Asks the system once for each id.
#[derive(Default)]
pub struct Names {
    users: FxHashMap<u32, Option<Text>>,
    groups: FxHashMap<u32, Option<Text>>,
}

impl Names {
    pub fn complete(&mut self, record: &mut Record) {
        match record {
            Record::Job(JobRecord { association, outcome, .. }) => {
                self.name_canceller(outcome);
                association.user = association.user.take().or_else(|| self.user(association.uid?));
                association.group = association.group.take().or_else(|| self.group(association.gid?));
            }
            Record::Node(node) => node.user = node.user.take().or_else(|| self.user(node.uid)),
            Record::Io(_) => {}
        }
    }

    pub fn name_canceller(&mut self, outcome: &mut Outcome) {
        outcome.canceller = outcome.canceller.take().or_else(|| self.user(outcome.cancelled_by?));
    }

    fn user(&mut self, uid: u32) -> Option<Text> {
        self.users.entry(uid).or_insert_with(|| person(uid).name).clone()
    }

    fn group(&mut self, gid: u32) -> Option<Text> {
        let look_up = || Some(Group::from_gid(Gid::from_raw(gid)).ok()??.name.into());
        self.groups.entry(gid).or_insert_with(look_up).clone()
    }
}

pub fn person(uid: u32) -> Person {
    let name = User::from_uid(Uid::from_raw(uid)).ok().flatten().map(|user| user.name.into());
    Person { uid, name }
}

pub fn me() -> Person {
    person(Uid::effective().as_raw())
}
