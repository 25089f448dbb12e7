//! Answers one query, as a stream. Which runs the viewer may see is the store's decision.

use std::{
    borrow::Cow,
    io::ErrorKind,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;
use sledger_columns::memory_limit;
use sledger_model::{
    accounts::Tree,
    answer::{Answer, Caveat, Caveats},
    books::request::{Booking, NotBooked},
    condition::MOST_STEPS,
    grouping::{Groupings, TooManyGroups},
    limits::TooManyRecords,
    query::{Filter, Ledger, OutOfTime},
    run::Run,
};
use sledger_record::{Association, Text};
use sledger_site::{
    limiter::{Limiter, Limits, Permit},
    names,
    settings::BadTariff,
};
use sledger_store::{Pool, TokenRefusal, Tokens, View};
use sledger_wire::{Channel, Error};

use super::{
    access::{Access, Admission},
    ingest::Ingest,
    protocol::{Item, LONGEST_ANSWER, LONGEST_WAIT, MAX_REQUEST, MOST_GROUPS, Request},
    recent_budgets::RecentBudgets,
    watching::{Occasion, Watching},
};

const LIMITS: Limits =
    Limits { what: "queries", running_each: 2, running: 32, present_each: 18, present: 512 };

/// A grouping takes every core and may hold a figure of every run, but not for long.
const GROUPING_LIMITS: Limits = Limits { what: "totals", running_each: 1, running: 4, ..LIMITS };

/// What one question's groups may take. All that are worked out at once then take at most half of the memory.
fn bytes_for_groups() -> u64 {
    (memory_limit() / (2 * GROUPING_LIMITS.running as u64)).min(2 << 30)
}

/// An answer is held until its client has read it. All that may wait for that take at most the other half.
fn most_groups() -> u64 {
    const BYTES_A_GROUP: u64 = 1024;
    MOST_GROUPS.min(memory_limit() / (2 * LIMITS.running as u64) / BYTES_A_GROUP)
}

/// How far queries give way to deliveries and to slurmctld.
const NICENESS: i32 = 10;

const MOST_NAME_PATTERNS: usize = 1000;
const MOST_PARTS_OF_GROUPINGS: usize = 100;

/// How long a client may take to send its request, and to read on in an answer.
const REQUEST_TIME: Duration = Duration::from_secs(5);
const STALL_TIME: Duration = Duration::from_secs(120);

/// With the name in their credential.
type Caller = (Permit<u32>, Option<Text>);

pub struct Answers {
    pub limiter: Arc<Limiter<u32>>,
    grouping_limiter: Arc<Limiter<u32>>,
    stores: Pool,
    recent_budgets: Arc<RecentBudgets>,
    watching: Arc<Watching>,
}

impl Answers {
    pub fn new(store: PathBuf, watching: Arc<Watching>) -> Self {
        Self {
            limiter: Limiter::new(LIMITS),
            grouping_limiter: Limiter::new(GROUPING_LIMITS),
            recent_budgets: RecentBudgets::of(store.clone()),
            stores: Pool::new(store),
            watching,
        }
    }

    /// An error is for the server's log. The client has been told what it may know.
    pub fn answer(
        &self,
        channel: &mut Channel,
        caller: Caller,
        access: &Access,
        ingest: &Ingest,
    ) -> Result<(), String> {
        let mut stream = Stream { channel, numbers: FxHashMap::default() };
        let (last, problem) = match self.run(&mut stream, caller, access, ingest) {
            Ok(ending) => ending,
            Err(error) if error.is::<TooManyGroups>() => (Item::TooManyGroups, None),
            Err(error) if error.is::<NotBooked>() => (Item::NotBooked(error.to_string()), None),
            Err(error) if error.is::<TokenRefusal>() => (Item::TokenRefused(error.to_string()), None),
            // As after `| head`.
            Err(error) if error.is::<Error>() => return Ok(()),
            Err(error)
                if error.is::<Refusal>() || error.is::<OutOfTime>() || error.is::<TooManyRecords>() =>
            {
                (Item::Refused(error.to_string()), Some(error))
            }
            Err(error) if error.is::<BadTariff>() => (Item::Refused(format!("{error:#}")), Some(error)),
            // The store's own words might quote another user's job.
            Err(error) => (Item::Refused("it cannot read its store; its log says why".into()), Some(error)),
        };
        // If the client has gone, nobody is left to tell.
        let _ = stream.send(&last).and_then(|()| stream.channel.flush());
        stream.channel.socket.discard_input();
        problem.map_or(Ok(()), |problem| Err(format!("{problem:#}")))
    }

    /// Gives the answer's end, and why the viewer's rights could not be read or were refused.
    fn run(
        &self,
        stream: &mut Stream,
        (mut permit, vouched_name): Caller,
        access: &Access,
        ingest: &Ingest,
    ) -> Result<(Item<'static>, Option<anyhow::Error>)> {
        permit.wait_for_turn(LONGEST_WAIT).map_err(Refusal)?;
        stream.channel.socket.allow(REQUEST_TIME);
        let (on_behalf_of, mut request): (Option<Text>, Request) = match stream.channel.receive(MAX_REQUEST) {
            // `doctor` connects only to see that it can.
            Err(Error::Io(error)) if error.kind() == ErrorKind::UnexpectedEof => bail!(Error::Io(error)),
            received => received.map_err(|error| Refusal(format!("the query cannot be read: {error}")))?,
        };
        check(&mut request)?;
        // With Slurm's `use_client_ids`, this host may know no users.
        let mut person = names::person(permit.user);
        person.name = person.name.or(vouched_name);
        // From here on it is that user's query, which counts against their limits and not the proxy's.
        if let Some(name) = &on_behalf_of {
            ensure!(
                !matches!(request, Request::WantDigests(_) | Request::Book(_) | Request::Tokens(_)),
                Refusal("a proxy may only read".into())
            );
            person = match access.represented(&person, name) {
                Ok(person) => person,
                Err(reason) => {
                    return Ok((Item::NotRepresented(reason.clone()), Some(Refusal(reason).into())));
                }
            };
            drop(permit);
            permit = self.limiter.join(person.uid).map_err(Refusal)?;
            permit.wait_for_turn(LONGEST_WAIT).map_err(Refusal)?;
        }
        let caveats = Caveats::default();
        let is_of_tokens = matches!(request, Request::Tokens(_));
        if !matches!(request, Request::Tariff) && !is_of_tokens && !ingest.catch_up() {
            let warning = "the newest records may be left out: the server has not yet taken them in";
            caveats.add(Caveat::Unavailable(warning.into()));
        }

        let store = self.stores.open()?;
        if !is_of_tokens {
            self.watching.catch_up(&store, Occasion::Question);
        }

        // On Linux this is of this thread, and of those that it starts. Without it, queries are only less polite.
        let _ = rustix::process::nice(NICENESS);
        let Admission { viewer, fault } = access.admit(person.clone(), &store);
        if fault.is_some() {
            let warning = "the server could not look up your name or your rights, so jobs may be left out; its log says why";
            caveats.add(Caveat::Unavailable(warning.into()));
        }
        let view = store.view(viewer).until(Instant::now() + LONGEST_ANSWER).within(bytes_for_groups());
        if let Some(Filter { under, .. }) = request.filter_mut().filter(|filter| !filter.under.is_empty()) {
            *under = under.in_tree(&*view.tree()?);
        }
        match request {
            Request::Runs(query) => view.scan(&query, &mut |run| stream.send_run(run))?.within(&caveats),
            Request::Details(query) => view
                .scan_details(&query, &mut |detail| {
                    let number = stream.number(&detail.run.association)?;
                    Ok(stream.send(&Item::Detail(number, detail))?)
                })?
                .within(&caveats),
            Request::Groups(filter, groupings) => {
                self.send_groups(stream, &permit, &view, &filter, groupings)?.within(&caveats)
            }
            Request::Facts(query) => {
                view.facts(&query)?.into_iter().try_for_each(|fact| stream.send(&Item::Fact(fact)))?
            }
            Request::Tariff => stream.send(&Item::Tariff(view.tariff_to_send()?))?,
            Request::Tree => stream.send(&Item::Tree(Tree::clone(&*view.tree()?)))?,
            Request::Budgets { recent_will_do } => {
                let add_up = || Ok(self.in_grouping_turn(&permit, || view.budgets())?.within(&caveats));
                let recent =
                    || Ok(view.budgets_by(|| self.recent_budgets.known_to(&view, add_up))?.within(&caveats));
                stream.send(&Item::Budgets(if recent_will_do { recent() } else { add_up() }?))?
            }
            Request::Wait(query) => stream.send(&Item::Wait(view.likely_wait(&query)?.within(&caveats)))?,
            Request::Books(query) => {
                let booked = self.in_grouping_turn(&permit, || view.books(&query))?.within(&caveats);
                stream.send(&Item::Booked(booked))?
            }
            Request::Book(booking) => {
                let is_behind = matches!(booking, Booking::Close(..)) && !caveats.so_far().is_empty();
                ensure!(
                    !is_behind,
                    NotBooked("the server has not yet taken in the newest records; try again".into())
                );
                let author = person.name.unwrap_or_else(|| permit.user.to_string().into());
                stream.send(&Item::Receipt(view.book(&booking, author)?.within(&caveats)))?
            }
            Request::Tokens(request) => stream.send(&Item::Tokens(Tokens(self.stores.dir()).answer(
                request,
                &person,
                view.sees_everyone(),
            )?))?,
            Request::WantDigests(wants) => {
                let nameless =
                    || Refusal("it knows no name for your uid, and so sends you no digests".into());
                view.store().set_wants_digests(&person.name.ok_or_else(nameless)?, wants)?
            }
        }
        caveats.so_far().into_iter().try_for_each(|caveat| stream.send(&Item::Caveat(caveat)))?;
        let end = Item::End { sees_everyone: view.sees_everyone(), queue_seen: view.queue_seen() };
        self.stores.give_back(view);
        Ok((end, fault))
    }

    /// The turn ends before anything is sent, so that a client that reads slowly keeps nobody else waiting.
    fn in_grouping_turn<T>(&self, permit: &Permit<u32>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut turn = self.grouping_limiter.join(permit.user).map_err(Refusal)?;
        turn.wait_for_turn(LONGEST_WAIT).map_err(Refusal)?;
        work()
    }

    fn send_groups(
        &self,
        stream: &mut Stream,
        permit: &Permit<u32>,
        view: &View,
        filter: &Filter,
        groupings: Groupings,
    ) -> Result<Answer<()>> {
        let most = most_groups();
        let most_groups = Some(groupings.most_groups.map_or(most, |asked| asked.min(most)));
        let groupings = Groupings { most_groups, ..groupings };
        let (grouped, caveats) =
            self.in_grouping_turn(permit, || view.group(filter, &groupings))?.into_parts();
        // Each thread has counted only its own.
        ensure!(grouped.groups.iter().map(|groups| groups.len() as u64).sum::<u64>() <= most, TooManyGroups);
        for (groups, number) in grouped.groups.into_iter().zip(0..) {
            groups.into_iter().try_for_each(|group| stream.send(&Item::Group(number, group)))?;
        }
        stream.send(&Item::Counted(grouped.runs, grouped.gaps))?;
        Ok(Answer::new((), caveats))
    }
}

pub fn check(request: &mut Request) -> Result<()> {
    let parts = match request {
        Request::Groups(_, all) => all.each.iter().map(|one| 1 + one.splits.len() + one.measures.len()).sum(),
        _ => 0,
    };
    let Some(filter) = request.filter_mut() else { return Ok(()) };
    for (what, count, most) in [
        ("accounts to look under", filter.under.tops().len(), MOST_NAME_PATTERNS),
        ("name patterns", filter.names.len(), MOST_NAME_PATTERNS),
        (
            "parts of conditions",
            filter.conditions.iter().map(|condition| condition.steps.len()).sum(),
            2 * MOST_STEPS,
        ),
        ("groupings, splits and measures", parts, MOST_PARTS_OF_GROUPINGS),
    ] {
        ensure!(count <= most, Refusal(format!("a query may have {most} {what} at most")));
    }
    Ok(())
}

/// A reason that the client may hear.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

struct Stream<'a> {
    channel: &'a mut Channel,
    numbers: FxHashMap<Arc<Association>, u32>,
}

impl Stream<'_> {
    fn send(&mut self, item: &Item) -> Result<(), Error> {
        self.channel.socket.allow(STALL_TIME);
        self.channel.send(item)
    }

    fn send_run(&mut self, run: &Run) -> Result<()> {
        let number = self.number(&run.association)?;
        Ok(self.send(&Item::Run(number, Cow::Borrowed(run)))?)
    }

    fn number(&mut self, association: &Arc<Association>) -> Result<u32, Error> {
        if let Some(number) = self.numbers.get(association) {
            return Ok(*number);
        }
        self.send(&Item::Association(Cow::Borrowed(association)))?;
        let number = self.numbers.len() as u32;
        self.numbers.insert(Arc::clone(association), number);
        Ok(number)
    }
}
