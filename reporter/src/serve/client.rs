//! A server as a source of runs. Each question is a connection of its own. What the server cannot do is done here.

use std::{
    cell::{Cell, OnceCell},
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use sledger_record::{Association, Text, Timestamp};
use sledger_wire::{
    Channel, Error,
    handshake::{Purpose, Server},
};

use super::{
    abilities,
    protocol::{Item, LONGEST_ANSWER, LONGEST_WAIT, MAX_ITEM, MAX_REQUEST, MOST_GROUPS, OfAccounts, Request},
    protocol_1::{self, PlacedSums, Summable},
};
use crate::{
    columns::{RunTest, group_priced, group_runs},
    model::{
        accounts::{Tree, budget::Budgets},
        books::tariff::Tariff,
        fact::{Fact, FactQuery, NoFacts},
        fields,
        grouping::{Grouped, Groupings, TooManyGroups},
        query::{Filter, Ledger, NotRepresented, Query},
        run::{Run, RunDetail},
    },
    store::sort_runs,
    system::{diagnostics::warn, settings},
};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// Well within the time for which a server waits for a request.
const UNUSED_TIME: Duration = Duration::from_secs(1);

/// More job ids than these would not fit into a request.
const MOST_JOBS_SENT: usize = 20_000;

pub struct Client {
    server: Server,
    on_behalf_of: Option<Text>,
    deadline: Option<Instant>,
    recent_will_do: Option<bool>,
    shows_everyone: Cell<bool>,
    queue_seen: Cell<Option<Timestamp>>,
    warned: Cell<bool>,
    tariff: OnceCell<Arc<Tariff>>,
    /// A call that could not answer one question serves for the next, since a server logs each that is dropped.
    unused: Cell<Option<(Call, Instant)>>,
}

/// Unless details were asked for, only the run is filled in.
type Visit<'a> = &'a mut dyn FnMut(RunDetail) -> Result<()>;

/// What an answer holds besides runs.
#[derive(Default)]
struct Rest {
    grouped: Grouped,
    sums: Vec<PlacedSums>,
    facts: Vec<Fact>,
    tariff: Tariff,
    tree: Tree,
    budgets: Budgets,
}

#[derive(Debug, thiserror::Error)]
#[error("enough runs have come")]
struct Enough;

/// A server that waits for a request.
struct Call {
    channel: Channel,
    abilities: Vec<Text>,
}

impl Call {
    fn can_answer(&self, request: &Request) -> bool {
        request.query.filter.jobs.len() <= MOST_JOBS_SENT
            && request.needs.iter().all(|need| self.abilities.contains(need))
    }
}

impl Client {
    pub fn new(server: Server) -> Self {
        Self {
            server,
            on_behalf_of: None,
            deadline: None,
            recent_will_do: None,
            shows_everyone: Cell::new(false),
            queue_seen: Cell::new(None),
            warned: Cell::new(false),
            tariff: OnceCell::new(),
            unused: Cell::new(None),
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
        Self { recent_will_do: Some(true), ..self }
    }

    /// For the user who calls.
    pub fn set_wants_digests(&self, wants: bool) -> Result<()> {
        let (call, request) = (self.call()?, Request::for_digests(wants));
        ensure!(call.can_answer(&request), "the server is too old to send digests, or to keep your choice");
        self.fetch(call, &request, &mut |_| Err(Error::Foreign.into())).map(drop)
    }

    fn call(&self) -> Result<Call> {
        if let Some((call, _)) = self.unused.take().filter(|(_, since)| since.elapsed() < UNUSED_TIME) {
            return Ok(call);
        }
        let call = || {
            let mut channel = self.server.connect(Purpose::Query, Instant::now() + CONNECT_TIME)?;
            let abilities = if channel.version() > 1 { channel.receive(MAX_REQUEST)? } else { Vec::new() };
            Ok::<_, Error>(Call { channel, abilities })
        };
        let with_cure = |error| match error {
            Error::Io(cause) => {
                Error::Io(io::Error::new(cause.kind(), format!("{cause}. If that lasts, tell an admin")))
            }
            other => other,
        };
        let context = || format!("cannot ask the server at {}", self.server.address);
        let call = call().map_err(with_cure).with_context(context)?;
        // An older server would answer with the proxy's own view.
        let has_proxies = call.abilities.contains(&abilities::PROXIES.into());
        ensure!(
            self.on_behalf_of.is_none() || has_proxies,
            "{}: it is too old for a site's portal",
            context()
        );
        Ok(call)
    }

    fn ask(&self, query: &Query, details: bool, visit: Visit) -> Result<()> {
        let (call, request) = (self.call()?, Request::new(query.clone(), details, None));
        if call.can_answer(&request) {
            return self.fetch(call, &request, visit).map(drop);
        }
        let (test, wider) = (
            RunTest::new(&query.filter)?,
            Query { newest_first: query.newest_first, ..widened(&query.filter) },
        );
        let passing = |visit: Visit| {
            let mut check =
                |detail: RunDetail| if test.passes(&detail.run)? { visit(detail) } else { Ok(()) };
            self.fetch(call, &Request::new(wider, details, None), &mut check).map(drop)
        };
        if let Some(order) = &query.order {
            let field = fields::find(&order.field)
                .filter(|_| !details)
                .context("the server is too old to sort this")?;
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

    fn fetch(&self, Call { mut channel, .. }: Call, request: &Request, visit: Visit) -> Result<Rest> {
        let address = &self.server.address;
        let failed = |error: Error| anyhow!("no complete answer from the server at {address}: {error}");
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        channel.socket.allow(left.unwrap_or(CONNECT_TIME + LONGEST_WAIT + LONGEST_ANSWER));
        let as_proxy = self.on_behalf_of.clone().map(|user| request.clone().on_behalf_of(user));
        channel
            .send(as_proxy.as_ref().unwrap_or(request))
            .and_then(|()| channel.flush())
            .with_context(|| format!("cannot ask the server at {address}"))?;
        let (mut associations, mut rest) = (Vec::<Arc<Association>>::new(), Rest::default());
        rest.grouped
            .groups
            .resize(request.groupings.as_ref().map_or(0, |groupings| groupings.each.len()), Vec::new());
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
                Item::Sums(number, month, sums) => rest.sums.push((numbered(number)?, month, sums)),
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

    fn of_site(&self, request: &Request) -> Result<Rest> {
        let call = self.call()?;
        ensure!(call.can_answer(request), NoFacts);
        self.fetch(call, request, &mut |_| Err(Error::Foreign.into()))
    }

    fn group_here(&self, call: Call, filter: &Filter, groupings: &Groupings) -> Result<Grouped> {
        self.unused.set(Some((call, Instant::now())));
        let ask =
            |filter: &Filter, groupings: &Groupings| self.group_fetched(self.call()?, filter, groupings);
        group_priced(filter, groupings, || self.tariff(), ask)
    }

    fn group_fetched(&self, call: Call, filter: &Filter, groupings: &Groupings) -> Result<Grouped> {
        let mut request = Request::new(widened(filter), false, None);
        request.summable = Summable::of(groupings).filter(|_| {
            request.query.filter == *filter
                && groupings.each.iter().all(|grouping| grouping.measures.is_empty())
        });
        let mut sums = Vec::new();
        let mut grouped = group_runs(filter, groupings, |add| {
            self.fetch(call, &request, &mut |detail| add(&detail.run)).map(|rest| sums = rest.sums)
        })?;
        protocol_1::add_sums(&mut grouped, groupings, &sums);
        Ok(grouped)
    }
}

/// A query that every server can answer, and whose runs include the filter's.
fn widened(filter: &Filter) -> Query {
    let mut filter = abilities::widened(filter);
    if filter.jobs.len() > MOST_JOBS_SENT {
        filter.jobs.clear();
    }
    filter.into()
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
        let (call, request) =
            (self.call()?, Request::new(filter.clone().into(), false, Some(groupings.clone())));
        if !call.can_answer(&request) {
            return self.group_here(call, filter, groupings);
        }
        match self.fetch(call, &request, &mut |_| Err(Error::Foreign.into())) {
            // The memory for so many is this host's to spend.
            Err(error)
                if error.is::<TooManyGroups>()
                    && groupings.most_groups.is_none_or(|most| most > MOST_GROUPS) =>
            {
                self.group_here(self.call()?, filter, groupings)
            }
            answer => answer.map(|rest| rest.grouped),
        }
    }

    fn facts(&self, query: &FactQuery) -> Result<Vec<Fact>> {
        self.of_site(&Request::for_facts(query.clone())).map(|rest| rest.facts)
    }

    /// That of this host's sledger.toml stands in where the server is too old to have one.
    fn tree(&self) -> Result<Tree> {
        match self.of_site(&Request::for_accounts(OfAccounts::Tree)) {
            Err(error) if error.is::<NoFacts>() => {
                Some(settings::tree()?).filter(|tree| !tree.is_empty()).ok_or(error)
            }
            answer => answer.map(|rest| rest.tree),
        }
    }

    fn budgets(&self) -> Result<Budgets> {
        let request =
            Request { recent_will_do: self.recent_will_do, ..Request::for_accounts(OfAccounts::Budgets) };
        self.of_site(&request).map(|rest| rest.budgets)
    }

    /// This host's stands in where the server is too old to have one.
    fn tariff(&self) -> Result<Arc<Tariff>> {
        if let Some(known) = self.tariff.get() {
            return Ok(Arc::clone(known));
        }
        let (call, request) = (self.call()?, Request::for_tariff());
        let tariff = match call.can_answer(&request) {
            true => self.fetch(call, &request, &mut |_| Err(Error::Foreign.into()))?.tariff,
            false => {
                self.unused.set(Some((call, Instant::now())));
                settings::tariff()?
            }
        };
        Ok(Arc::clone(self.tariff.get_or_init(|| tariff.into())))
    }

    fn shows_everyone(&self) -> bool {
        self.shows_everyone.get()
    }
}
