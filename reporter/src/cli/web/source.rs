//! The portal's jobs come from where any command's do, and its filters are read as any command's are.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use sledger_import::workflow::{AskSacct, Engine, read_logs};
use sledger_model::{
    accounts::{Tree, budget::Budgets},
    answer::Answer,
    books::{
        request::{Booked, BooksQuery},
        tariff::Tariff,
    },
    fact::{Fact, FactQuery},
    grouping::{Grouped, Groupings},
    inquiry::Inquiry,
    query::{Filter, Ledger, Person, Query, Viewer},
    run::{Run, RunDetail},
    table::human::sentence,
    table::metric::Metric,
    waits::{WaitQuery, WaitRange},
    workflow::{Accounting, Log},
};
use sledger_record::{Text, Timestamp};
use sledger_store::{TokenRefusal, TokenRequest, View};
use sledger_web::{Refusal, Source};

use crate::{
    cli::{
        personal,
        selection::SelectionArgs,
        source::{NoStore, SourceArgs, unserved_site_store},
        token, watching,
    },
    doctor::health,
};

pub struct PortalSource {
    args: SourceArgs,
    /// A dump is read once. A store or a server is opened for each page, so that the page is of that moment.
    dump: Option<Arc<Mutex<View>>>,
}

impl PortalSource {
    pub fn new(selection: &SelectionArgs) -> Result<Self> {
        let args = selection.source.clone();
        let dump = (!args.data.is_empty()).then(|| args.open_view(&[], &selection.zone())).transpose()?;
        Ok(Self { args, dump: dump.map(|view| Arc::new(Mutex::new(view))) })
    }
}

impl Source for PortalSource {
    fn open(&self, on_behalf_of: Option<Text>, deadline: Instant) -> Result<Box<dyn Ledger>> {
        if let Some(client) = self.args.client()? {
            return Ok(Box::new(
                client.on_behalf_of(on_behalf_of).until(deadline).content_with_recent_budgets(),
            ));
        }
        // The settings may have changed since the start.
        ensure!(on_behalf_of.is_none(), "a site's portal needs a server, and the settings name none");
        let of_store = || {
            let store =
                self.args.open_view(&[], &TimeZone::UTC).map_err(|error| match error.is::<NoStore>() {
                    true => Refusal::no_jobs_yet(format!(
                        "{}Run `sledger import` in a shell to copy your history from sacct.",
                        unserved_site_store().map_or(String::new(), |cause| sentence(&cause) + " ")
                    ))
                    .into(),
                    false => error,
                })?;
            anyhow::Ok(Arc::new(Mutex::new(store.until(deadline))))
        };
        let view = Shared(self.dump.clone().map_or_else(of_store, Ok)?);
        Ok(personal::fetching_missing_jobs(&self.args, Box::new(view)))
    }

    fn holder_of(&self, secret: &str, deadline: Instant) -> Result<Person> {
        let request = TokenRequest::Check(secret.into());
        let answer = match self.args.client()? {
            Some(client) => client.until(deadline).tokens(request),
            None => token::ask(&self.args, request),
        };
        let answer = answer.map_err(|error| match error.is::<TokenRefusal>() {
            true => Refusal::unauthorized(error.to_string()).into(),
            false => error,
        })?;
        Ok(answer.tokens.first().context("the server named no token")?.holder())
    }

    fn own_queue(&self) -> Result<Option<Box<dyn Ledger>>> {
        let store = self.args.is_personal()?.then(watching::own_jobs).transpose()?;
        Ok(store.map(|store| Box::new(store.view(Viewer::Admin)) as Box<dyn Ledger>))
    }

    fn health(&self, inquiry: Inquiry, with_files: bool) -> Vec<Result<Vec<Metric>>> {
        let dir = self.args.store_dir().ok().flatten().filter(|_| with_files);
        let of_dir =
            |dir: PathBuf| [health::of_inbox, health::of_store, health::of_mail].map(|part| part(&dir));
        [inquiry.aside(health::of_ledger)].into_iter().chain(dir.into_iter().flat_map(of_dir)).collect()
    }

    fn logs(&self, path: &Path, zone: &TimeZone) -> Result<Vec<Log>> {
        read_logs(&[path.into()], &[Engine::Snakemake, Engine::Nextflow], zone)
    }

    fn accounting(&self) -> Option<&'static dyn Accounting> {
        self.args.is_personal().is_ok_and(|is_personal| is_personal).then_some(&AskSacct)
    }
}

/// A view answers one question at a time.
struct Shared(Arc<Mutex<View>>);

impl Shared {
    fn view(&self) -> MutexGuard<'_, View> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ledger for Shared {
    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<Answer<()>> {
        self.view().scan(query, visit)
    }

    fn scan_details(
        &self,
        query: &Query,
        visit: &mut dyn FnMut(RunDetail) -> Result<()>,
    ) -> Result<Answer<()>> {
        self.view().scan_details(query, visit)
    }

    fn group(&self, filter: &Filter, groupings: &Groupings) -> Result<Answer<Grouped>> {
        self.view().group(filter, groupings)
    }

    fn facts(&self, query: &FactQuery) -> Result<Vec<Fact>> {
        self.view().facts(query)
    }

    fn tariff(&self) -> Result<Arc<Tariff>> {
        self.view().tariff()
    }

    fn tree(&self) -> Result<Arc<Tree>> {
        self.view().tree()
    }

    fn likely_wait(&self, query: &WaitQuery) -> Result<Answer<Option<WaitRange>>> {
        self.view().likely_wait(query)
    }

    fn budgets(&self) -> Result<Answer<Budgets>> {
        self.view().budgets()
    }

    fn books(&self, query: &BooksQuery) -> Result<Answer<Booked>> {
        self.view().books(query)
    }

    fn sees_everyone(&self) -> bool {
        self.view().sees_everyone()
    }

    fn queue_seen(&self) -> Option<Timestamp> {
        self.view().queue_seen()
    }
}
