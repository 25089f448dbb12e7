//! What every budget had used a moment ago. Adding that up takes longer than all the rest of a portal's page.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use sledger_model::{
    accounts::budget::{Budget, Budgets},
    answer::{Answer, Caveat},
    query::{Ledger, Viewer},
};
use sledger_store::{Store, View};

use super::protocol::LONGEST_ANSWER;

/// While people ask, they are added up anew this often. Older ones than the second are not given out.
const RENEWED_AFTER: Duration = Duration::from_secs(60);
const GOOD_FOR: Duration = Duration::from_secs(300);

pub struct RecentBudgets {
    store: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    settled: Option<(Instant, Arc<[Budget]>)>,
    tried: Option<Instant>,
}

impl RecentBudgets {
    pub fn of(store: PathBuf) -> Arc<Self> {
        Arc::new(Self { store, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Which budgets the viewer may know is decided now, as ever.
    pub fn known_to(
        self: &Arc<Self>,
        view: &View,
        add_up: impl FnOnce() -> Result<Budgets>,
    ) -> Result<Budgets> {
        let settled = self.state().settled.clone().filter(|(since, _)| since.elapsed() < GOOD_FOR);
        let recent = settled.map(|(_, settled)| view.budgets_as_in(&settled)).transpose()?.flatten();
        let budgets = recent.map_or_else(add_up, Ok)?;
        if !budgets.each.is_empty() {
            self.renew_if_due();
        }
        Ok(budgets)
    }

    /// If it fails, each question adds up its own, and meets the cause.
    fn renew_if_due(self: &Arc<Self>) {
        let (mut state, began, this) = (self.state(), Instant::now(), Arc::clone(self));
        if state.tried.is_some_and(|tried| tried.elapsed() < RENEWED_AFTER) {
            return;
        }
        state.tried = Some(began);
        let _ = thread::Builder::new().spawn(move || {
            let view =
                Store::open(&this.store).map(|store| store.view(Viewer::Admin).until(began + LONGEST_ANSWER));
            let added_up = view.and_then(|view| view.budgets()).ok().map(Answer::into_parts);
            let sound = added_up.filter(|(_, caveats)| !caveats.contains(&Caveat::Damaged));
            this.state().settled = sound.map(|(budgets, _)| (began, budgets.each.into()));
        });
    }
}
