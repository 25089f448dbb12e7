//! What a uid may do through the server.

use anyhow::{Result, anyhow};
use nix::unistd::Uid;
use sledger_model::{
    accounts::{Subtree, Tree},
    query::{Person, Viewer},
};
use sledger_site::{
    names,
    settings::{self, Settings},
};
use sledger_store::Store;

pub struct Access {
    slurm_user: Option<u32>,
}

/// A viewer, and why they may be seeing less than is due.
pub struct Admission {
    pub viewer: Viewer,
    pub fault: Option<anyhow::Error>,
}

impl Access {
    pub fn of_site() -> Self {
        Self { slurm_user: settings::slurm_user() }
    }

    pub fn may_deliver(&self, uid: u32) -> bool {
        uid == 0 || Some(uid) == self.slurm_user
    }

    /// The user for whom `caller` asks, or a reason that the caller may hear.
    pub fn represented(&self, caller: &Person, name: &str) -> Result<Person, String> {
        if !Settings::load().is_ok_and(|settings| settings.proxies.iter().any(|proxy| proxy.is(caller))) {
            return Err(format!("uid {} is not among the `proxies` of its sledger.toml", caller.uid));
        }
        names::called(name).ok_or_else(|| format!("it knows no user {name:?}"))
    }

    /// By sledger.toml and the store as they are now, so that a right ends when it is taken away.
    /// What cannot be read gives no rights.
    pub fn admit(&self, person: Person, store: &Store) -> Admission {
        let uid = person.uid;
        // These could read the store's files anyway.
        if self.may_deliver(uid) || uid == Uid::effective().as_raw() {
            return Admission { viewer: Viewer::Admin, fault: None };
        }
        let mut listed = Vec::new();
        let mut coordinated = || -> Result<Option<Subtree>> {
            let settings = Settings::load()?;
            if settings.admins.iter().any(|admin| admin.is(&person)) {
                return Ok(None);
            }
            listed = settings.coordinated_by(&person);
            store.coordinated_by(&person, listed.clone()).map(Some)
        };
        let (coordinated, fault) = match coordinated() {
            Ok(None) => return Admission { viewer: Viewer::Admin, fault: None },
            Ok(Some(coordinated)) => (coordinated, None),
            Err(fault) => (Subtree::new(listed, &Tree::default()), Some(fault)),
        };
        let nameless = || anyhow!("this host finds no name for uid {uid}, so it gets no jobs that have one");
        let fault = fault.or_else(|| person.name.is_none().then(nameless));
        Admission { viewer: Viewer::user(person, coordinated), fault }
    }
}
