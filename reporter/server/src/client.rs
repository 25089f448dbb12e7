//! A server as a source of runs. Each question is a connection of its own. One that is too large for the
//! server is answered here, from the runs.

use std::{
    cell::{Cell, OnceCell},
    io, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use sledger_columns::{group_priced, group_runs, sort_runs};
use sledger_model::{
    accounts::{Tree, budget::Budgets},
    books::tariff::Tariff,
    fact::{Fact, FactQuery},
    fields,
    grouping::{Grouped, Groupings, TooManyGroups},
    query::{Filter, Ledger, NotRepresented, Query},
    run::{Run, RunDetail},
};
use sledger_record::{Association, Text, Timestamp};
use sledger_site::diagnostics::{fail_afterwards, warn};
use sledger_wire::{
    Channel, Error,
    handshake::{Purpose, Server},
};

use super::protocol::{Item, LONGEST_ANSWER, LONGEST_WAIT, MAX_ITEM, MOST_GROUPS, Request};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// More job ids than these would not fit into a request.
const MOST_JOBS_SENT: usize = 20_000;

pub struct Client {
    server: Server,
    on_behalf_of: Option<Text>,
    deadline: Option<Instant>,
    recent_will_do: bool,
    shows_everyone: Cell<bool>,
    queue_seen: Cell<Option<Timestamp>>,
    warned: Cell<bool>,
    tariff: OnceCell<Arc<Tariff>>,
}

/// Unless details were asked for, only the run is filled in.
type Visit<'a> = &'a mut dyn FnMut(RunDetail) -> Result<()>;

/// What an answer holds besides runs.
#[derive(Default)]
struct Rest {
    grouped: Grouped,
    facts: Vec<Fact>,
    tariff: Tariff,
    tree: Tree,
    budgets: Budgets,
}

#[derive(Debug, thiserror::Error)]
#[error("enough runs have come")]
struct Enough;

impl Client {
    pub fn new(server: Server) -> Self {
        Self {
            server,
            on_behalf_of: None,
            deadline: None,
            recent_will_do: false,
            shows_everyone: Cell::new(false),
            queue_seen: Cell::new(None),
            warned: Cell::new(false),
            tariff: OnceCell::new(),
        }
    }

    /// For a proxy: every answer is as this user would get it.
    pub fn on_behalf_of(self, user: Option<Text>) -> Self {
        Self { on_behalf_of: user, ..self }
    }

    /// No answer is waited for beyond this.
    pub fn until(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    pub fn content_with_recent_budgets(self) -> Self {
        Self { recent_will_do: true, ..self }
    }

    /// For the user who calls.
    pub fn set_wants_digests(&self, wants: bool) -> Result<()> {
        self.fetch_without_runs(Request::WantDigests(wants)).map(drop)
    }

    fn connect(&self) -> Result<Channel> {
        let with_cure = |error| match error {
            Error::Io(cause) => {
                Error::Io(io::Error::new(cause.kind(), format!("{cause}. If that lasts, tell an admin")))
            }
            other => other,
        };
        let channel = self.server.connect(Purpose::Query, Instant::now() + CONNECT_TIME);
        channel
            .map_err(with_cure)
            .with_context(|| format!("cannot ask the server at {}", self.server.address))
    }

    fn ask(&self, query: &Query, details: bool, visit: Visit) -> Result<()> {
        let request = if details { Request::Details } else { Request::Runs };
        if query.filter.jobs.len() <= MOST_JOBS_SENT {
            return self.fetch(request(query.clone()), visit).map(drop);
        }
        let mut wider = Query { limit: None, order: None, for_advice: false, ..query.clone() };
        let by_id = Filter { jobs: mem::take(&mut wider.filter.jobs), ..Filter::default() };
        let passing = |visit: Visit| {
            let mut check =
                |detail: RunDetail| if by_id.admits_run(&detail.run) { visit(detail) } else { Ok(()) };
            self.fetch(request(wider), &mut check).map(drop)
        };
        if let Some(order) = &query.order {
            let field = fields::find(&order.field)
                .filter(|_| !details)
                .context("so many jobs cannot be sorted in this way")?;
            let feed = |sort: &mut dyn FnMut(&Run) -> Result<()>| passing(&mut |detail| sort(&detail.run));
            let mut visit = |run: &Run| visit(RunDetail { run: run.clone(), ..RunDetail::default() });
            return sort_runs(Some((field.column(), order.descending)), query.limit, feed, &mut visit);
        }
        let mut left = query.limit.unwrap_or(u64::MAX);
        let limited = passing(&mut |detail| {
            left = left.checked_sub(1).ok_or(Enough)?;
            visit(detail)?;
            ensure!(left > 0, Enough);
            Ok(())
        });
        limited.or_else(|error| if error.is::<Enough>() { Ok(()) } else { Err(error) })
    }

    fn fetch(&self, request: Request, visit: Visit) -> Result<Rest> {
        let (mut channel, address) = (self.connect()?, &self.server.address);
        let failed = |error: Error| anyhow!("no complete answer from the server at {address}: {error}");
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        channel.socket.allow(left.unwrap_or(CONNECT_TIME + LONGEST_WAIT + LONGEST_ANSWER));
        channel
            .send(&(&self.on_behalf_of, &request))
            .and_then(|()| channel.flush())
            .with_context(|| format!("cannot ask the server at {address}"))?;
        let (mut associations, mut rest) = (Vec::<Arc<Association>>::new(), Rest::default());
        if let Request::Groups(_, groupings) = &request {
            rest.grouped.groups.resize(groupings.each.len(), Vec::new());
        }
        loop {
            let numbered = |number: u32| {
                associations.get(number as usize).cloned().ok_or_else(|| failed(Error::Foreign))
            };
            match channel.receive::<Item<'static>>(MAX_ITEM).map_err(failed)? {
                Item::Run(number, run) => visit(RunDetail {
                    run: Run { association: numbered(number)?, ..run.into_owned() },
                    ..RunDetail::default()
                })?,
                Item::Detail(number, mut detail) => {
                    detail.run.association = numbered(number)?;
                    visit(detail)?;
                }
                Item::Group(grouping, group) => rest
                    .grouped
                    .groups
                    .get_mut(grouping as usize)
                    .ok_or_else(|| failed(Error::Foreign))?
                    .push(group),
                Item::Tariff(tariff) => rest.tariff = tariff,
                Item::Tree(tree) => rest.tree = tree,
                Item::Budgets(budgets) => rest.budgets = budgets,
                Item::Fact(fact) => rest.facts.push(fact),
                Item::Counted(runs, gaps) => (rest.grouped.runs, rest.grouped.gaps) = (runs, gaps),
                Item::Association(association) => associations.push(Arc::new(association.into_owned())),
                Item::Warning(warning) if !self.warned.replace(true) => warn(warning),
                Item::Warning(_) => {}
                // As a store does: the portal goes on, and a command fails.
                Item::Damaged(message) if self.deadline.is_some() => warn(message),
                Item::Damaged(message) => fail_afterwards(message),
                Item::End { shows_everyone, queue_seen } => {
                    self.queue_seen.set(queue_seen);
                    self.shows_everyone.set(shows_everyone);
                    return Ok(rest);
                }
                Item::NotRepresented(reason) => return Err(NotRepresented(reason).into()),
                Item::TooManyGroups => return Err(TooManyGroups.into()),
                Item::Refused(reason) => return Err(failed(Error::Refused(reason))),
            }
        }
    }

    fn fetch_without_runs(&self, request: Request) -> Result<Rest> {
        self.fetch(request, &mut |_| Err(Error::Foreign.into()))
    }

    fn group_here(&self, filter: &Filter, groupings: &Groupings) -> Result<Grouped> {
        let ask = |filter: &Filter, groupings: &Groupings| {
            group_runs(filter, groupings, |add| self.scan(&filter.clone().into(), add))
        };
        group_priced(filter, groupings, || self.tariff(), ask)
    }
}

impl Ledger for Client {
    fn queue_seen(&self) -> Option<Timestamp> {
        self.queue_seen.get()
    }

    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<()> {
        self.ask(query, false, &mut |detail| visit(&detail.run))
    }

    fn scan_details(&self, query: &Query, visit: &mut dyn FnMut(RunDetail) -> Result<()>) -> Result<()> {
        self.ask(query, true, visit)
    }

    fn group(&self, filter: &Filter, groupings: &Groupings) -> Result<Grouped> {
        if filter.jobs.len() > MOST_JOBS_SENT {
            return self.group_here(filter, groupings);
        }
        match self.fetch_without_runs(Request::Groups(filter.clone(), groupings.clone())) {
            // The memory for so many is this host's to spend.
            Err(error)
                if error.is::<TooManyGroups>()
                    && groupings.most_groups.is_none_or(|most| most > MOST_GROUPS) =>
            {
                self.group_here(filter, groupings)
            }
            answer => answer.map(|rest| rest.grouped),
        }
    }

    fn facts(&self, query: &FactQuery) -> Result<Vec<Fact>> {
        self.fetch_without_runs(Request::Facts(query.clone())).map(|rest| rest.facts)
    }

    fn tree(&self) -> Result<Tree> {
        self.fetch_without_runs(Request::Tree).map(|rest| rest.tree)
    }

    fn budgets(&self) -> Result<Budgets> {
        self.fetch_without_runs(Request::Budgets { recent_will_do: self.recent_will_do })
            .map(|rest| rest.budgets)
    }

    fn tariff(&self) -> Result<Arc<Tariff>> {
        if let Some(known) = self.tariff.get() {
            return Ok(Arc::clone(known));
        }
        let tariff = self.fetch_without_runs(Request::Tariff)?.tariff;
        Ok(Arc::clone(self.tariff.get_or_init(|| tariff.into())))
    }

    fn shows_everyone(&self) -> bool {
        self.shows_everyone.get()
    }
}
