//! What a uid may do through the server.

use std::collections::BTreeMap;

use nix::unistd::Uid;

use crate::{
    model::query::{Person, Viewer},
    system::{
        names,
        settings::{self, Settings, UserSetting},
    },
};

pub struct Access {
    slurm_user: Option<u32>,
    admins: Vec<UserSetting>,
    coordinators: BTreeMap<String, Vec<UserSetting>>,
}

impl Access {
    pub fn new(settings: Settings) -> Self {
        Self {
            slurm_user: settings::slurm_user(),
            admins: settings.admins,
            coordinators: settings.coordinators,
        }
    }

    pub fn may_deliver(&self, uid: u32) -> bool {
        uid == 0 || Some(uid) == self.slurm_user
    }

    pub fn viewer(&self, uid: u32) -> Viewer {
        // These could read the store's files anyway.
        if self.may_deliver(uid) || uid == Uid::effective().as_raw() {
            return Viewer::Admin;
        }
        self.viewer_of(names::person(uid))
    }

    fn viewer_of(&self, person: Person) -> Viewer {
        let lists = |users: &[UserSetting]| users.iter().any(|user| user.is(&person));
        if lists(&self.admins) {
            return Viewer::Admin;
        }
        let coordinated = self.coordinators.iter().filter(|(_, users)| lists(users));
        let coordinated_accounts = coordinated.map(|(account, _)| account.as_str().into()).collect();
        Viewer::User { person, coordinated_accounts }
    }
}
