//! Accounts that start no new jobs, since their budgets are spent.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use sledger_record::{State, Text};

use super::{AccountId, LATEST, Tree};
use crate::{fact::Body, run::Run};

/// Its subject is the account. It only mirrors what `books enforce` has set in Slurm, for mail and for `why`.
#[derive(Encode, Decode)]
pub struct Hold {}

impl Body for Hold {
    const KIND: &'static str = "account's hold";
}

impl Hold {
    /// The store's note of when `books enforce` last did all that was due.
    pub fn note_of_check(cluster: &str) -> String {
        format!("checked the holds of {cluster}")
    }
}

/// Those that are held now.
#[derive(Default)]
pub struct Holds {
    pub accounts: BTreeSet<AccountId>,
    pub tree: Tree,
}

impl Holds {
    /// Whether Slurm gives the reason that a hold causes.
    pub fn may_keep_back(run: &Run) -> bool {
        run.state() == Some(State::Pending) && run.request.reason.as_deref() == Some("AssocGrpJobsLimit")
    }

    /// The run's account, or the nearest above it that is held.
    pub fn account_of(&self, run: &Run) -> Option<Text> {
        let (cluster, account) = (run.association.cluster.as_deref(), run.association.account.as_ref()?);
        let path = self.tree.place_at(cluster, account, LATEST).path;
        path.into_iter().rfind(|name| self.accounts.contains(&AccountId::new(cluster, name)))
    }
}
