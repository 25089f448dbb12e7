//! Whether `books enforce` keeps running. It says nothing at a site that holds no accounts.

use std::path::Path;

use anyhow::Result;
use sledger_model::{
    accounts::hold::Hold,
    fact::{Body, FactQuery},
    table::human::count,
};
use sledger_record::{Seconds, Timestamp};
use sledger_site::settings::{self, Settings};
use sledger_store::Store;

use super::{Check, Finding};

const HOLDS: Check = Check("budget holds");

/// Its timer runs it many times in this.
const LONG_PAUSE: Seconds = Seconds(900);

/// On the host that has the site's store.
pub fn check(store: &Path, settings: &Settings) -> Option<Finding> {
    let cluster = settings::slurm_setting("ClusterName")?.to_ascii_lowercase();
    // The checks of the store say why it cannot be read.
    look(&Store::open(store).ok()?, &cluster, settings.enforce_budgets == Some(true)).ok()?
}

fn look(store: &Store, cluster: &str, is_on: bool) -> Result<Option<Finding>> {
    let now = Timestamp::now();
    let holds = store.facts(&FactQuery { since: Some(now), ..FactQuery::of(&[Hold::KIND]) })?;
    let held = count(holds.len() as u64, "account");
    let is_running =
        store.note(&Hold::note_of_check(cluster))?.is_some_and(|last| now <= Timestamp(last) + LONG_PAUSE);
    Ok(match (is_on, is_running) {
        (true, true) => Some(HOLDS.ok(format_args!("they are on, with {held} held"))),
        (true, false) => Some(HOLDS.problem(
            "they are on, but `sledger books enforce` has not succeeded in the last 15 minutes",
            "run: sledger books enforce && systemctl enable --now sledger-enforce.timer",
        )),
        (false, _) if holds.is_empty() => None,
        (false, _) => Some(
            HOLDS.problem(format_args!("they are off, with {held} still held"), "run: sledger books enforce"),
        ),
    })
}
