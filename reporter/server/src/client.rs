//! A server as a source of runs. Each question is a connection of its own. One that is too large for the
//! server is answered here, from the runs.

use std::{
    cell::{Cell, OnceCell},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use sledger_columns::{group_priced, group_runs, sort_runs};
use sledger_model::{
    accounts::{Tree, budget::Budgets},
    answer::{Answer, Caveat, Caveats},
    books::{
        request::{Booked, Booking, BooksQuery, NotBooked, Receipt},
        tariff::Tariff,
    },
    fact::{Fact, FactQuery},
    fields,
    grouping::{Grouped, Groupings, TooManyGroups},
    inquiry::Inquiry,
    query::{Filter, Ledger, NotAnswering, NotRepresented, Query},
    run::{Run, RunDetail},
    waits::{WaitQuery, WaitRange},
};
use sledger_record::{Association, Text, Timestamp};
use sledger_store::{TokenAnswer, TokenRefusal, TokenRequest};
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
    sees_everyone: Cell<bool>,
    queue_seen: Cell<Option<Timestamp>>,
    tree: OnceCell<Arc<Tree>>,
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
    wait: Option<WaitRange>,
    booked: Booked,
    receipt: Receipt,
    tokens: TokenAnswer,
    caveats: Vec<Caveat>,
}

impl Client {
    pub fn new(server: Server) -> Self {
        Self {
            server,
            on_behalf_of: None,
            deadline: None,
            recent_will_do: false,
            sees_everyone: Cell::new(false),
            queue_seen: Cell::new(None),
            tree: OnceCell::new(),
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

    /// In the name of the user who calls.
    pub fn book(&self, booking: &Booking) -> Result<Answer<Receipt>> {
        self.fetch_without_runs(Request::Book(booking.clone()))
            .map(|rest| Answer::new(rest.receipt, rest.caveats))
    }

    /// In the name of the user who calls.
    pub fn tokens(&self, request: TokenRequest) -> Result<TokenAnswer> {
        self.fetch_without_runs(Request::Tokens(request)).map(|rest| rest.tokens)
    }

    fn connect(&self) -> Result<Channel> {
        let channel = self.server.connect(Purpose::Query, Instant::now() + CONNECT_TIME);
        channel.map_err(|error| self.failure("cannot ask the server", error))
    }

    fn failure(&self, what: &str, error: Error) -> anyhow::Error {
        let message = format!("{what} at {}: {error}", self.server.address);
        match error {
            Error::Io(_) => NotAnswering(format!("{message}. If that lasts, tell an admin")).into(),
            _ => anyhow!(message),
        }
    }

    fn ask(&self, query: &Query, details: bool, visit: Visit) -> Result<Answer<()>> {
        let request = if details { Request::Details } else { Request::Runs };
        if query.filter.jobs.len() <= MOST_JOBS_SENT {
            return self.fetch(request(query.clone()), visit).map(|rest| Answer::new((), rest.caveats));
        }
        let mut wider = Query { limit: None, order: None, for_advice: false, ..query.clone() };
        let by_id = Filter { jobs: mem::take(&mut wider.filter.jobs), ..Filter::default() };
        let mut caveats = Vec::new();
        let passing = |visit: Visit| {
            let mut check =
                |detail: RunDetail| if by_id.admits_run(&detail.run) { visit(detail) } else { Ok(()) };
            self.fetch(request(wider), &mut check).map(|rest| caveats = rest.caveats)
        };
        if let Some(order) = &query.order {
            let field = fields::find(&order.field)
                .filter(|_| !details)
                .context("so many jobs cannot be sorted in this way")?;
            let feed = |sort: &mut dyn FnMut(&Run) -> Result<()>| passing(&mut |detail| sort(&detail.run));
            let mut visit = |run: &Run| visit(RunDetail { run: run.clone(), ..RunDetail::default() });
            sort_runs(Some((field.column(), order.descending)), query.limit, feed, &mut visit)?;
        } else {
            // The caveats come last, so all is read.
            let mut room = 0..query.limit.unwrap_or(u64::MAX);
            passing(&mut |detail| room.next().map_or(Ok(()), |_| visit(detail)))?;
        }
        Ok(Answer::new((), caveats))
    }

    fn fetch(&self, request: Request, visit: Visit) -> Result<Rest> {
        let mut channel = self.connect()?;
        let failed = |error| self.failure("no complete answer from the server", error);
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        channel.socket.allow(left.unwrap_or(CONNECT_TIME + LONGEST_WAIT + LONGEST_ANSWER));
        channel
            .send(&(&self.on_behalf_of, &request))
            .and_then(|()| channel.flush())
            .map_err(|error| self.failure("cannot ask the server", error))?;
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
                Item::Wait(range) => rest.wait = range,
                Item::Booked(booked) => rest.booked = booked,
                Item::Receipt(receipt) => rest.receipt = receipt,
                Item::NotBooked(reason) => return Err(NotBooked(reason).into()),
                Item::Tokens(tokens) => rest.tokens = tokens,
                Item::TokenRefused(reason) => return Err(TokenRefusal(reason).into()),
                Item::Fact(fact) => rest.facts.push(fact),
                Item::Counted(runs, gaps) => (rest.grouped.runs, rest.grouped.gaps) = (runs, gaps),
                Item::Association(association) => associations.push(Arc::new(association.into_owned())),
                Item::Caveat(caveat) => rest.caveats.push(caveat),
                Item::End { sees_everyone, queue_seen } => {
                    self.queue_seen.set(queue_seen);
                    self.sees_everyone.set(sees_everyone);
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

    fn group_here(&self, filter: &Filter, groupings: &Groupings) -> Result<Answer<Grouped>> {
        let group = |caveats: &Caveats| {
            // Only a question about groups gets all their caveats.
            if filter.jobs.is_empty() {
                self.fetch_without_runs(Request::Groups(filter.clone(), Groupings::default()))
                    .map(|rest| caveats.extend(rest.caveats))?;
            }
            let ask = |filter: &Filter, groupings: &Groupings| {
                group_runs(filter, groupings, |add| {
                    Inquiry::new(self, caveats).scan(&filter.clone().into(), add)
                })
            };
            group_priced(filter, groupings, || self.tariff(), ask)
        };
        Answer::of(group).transpose()
    }
}

impl Ledger for Client {
    fn queue_seen(&self) -> Option<Timestamp> {
        self.queue_seen.get()
    }

    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<Answer<()>> {
        self.ask(query, false, &mut |detail| visit(&detail.run))
    }

    fn scan_details(
        &self,
        query: &Query,
        visit: &mut dyn FnMut(RunDetail) -> Result<()>,
    ) -> Result<Answer<()>> {
        self.ask(query, true, visit)
    }

    fn group(&self, filter: &Filter, groupings: &Groupings) -> Result<Answer<Grouped>> {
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
            answer => answer.map(|rest| Answer::new(rest.grouped, rest.caveats)),
        }
    }

    fn facts(&self, query: &FactQuery) -> Result<Vec<Fact>> {
        self.fetch_without_runs(Request::Facts(query.clone())).map(|rest| rest.facts)
    }

    fn tree(&self) -> Result<Arc<Tree>> {
        let fetch =
            || self.fetch_without_runs(Request::Tree).map(|rest| self.tree.get_or_init(|| rest.tree.into()));
        self.tree.get().map_or_else(fetch, Ok).cloned()
    }

    fn likely_wait(&self, query: &WaitQuery) -> Result<Answer<Option<WaitRange>>> {
        self.fetch_without_runs(Request::Wait(query.clone())).map(|rest| Answer::new(rest.wait, rest.caveats))
    }

    fn budgets(&self) -> Result<Answer<Budgets>> {
        self.fetch_without_runs(Request::Budgets { recent_will_do: self.recent_will_do })
            .map(|rest| Answer::new(rest.budgets, rest.caveats))
    }

    fn books(&self, query: &BooksQuery) -> Result<Answer<Booked>> {
        let mut query = query.clone();
        // The books have nothing to say of single jobs, and so many would not fit into a request.
        if let BooksQuery::Statements(filter, _) = &mut query {
            filter.jobs = filter.jobs.first().copied().into_iter().collect();
        }
        self.fetch_without_runs(Request::Books(query)).map(|rest| Answer::new(rest.booked, rest.caveats))
    }

    fn tariff(&self) -> Result<Arc<Tariff>> {
        if let Some(known) = self.tariff.get() {
            return Ok(Arc::clone(known));
        }
        let tariff = self.fetch_without_runs(Request::Tariff)?.tariff;
        Ok(Arc::clone(self.tariff.get_or_init(|| tariff.into())))
    }

    fn sees_everyone(&self) -> bool {
        self.sees_everyone.get()
    }
}
