//! Answers one query, as a stream. Which runs the viewer may see is the store's decision.

use std::{
    borrow::Cow,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_record::Association;
use sledger_wire::{Channel, Error};

use super::{
    folding::Folding,
    protocol::{Item, LONGEST_ANSWER, LONGEST_WAIT, MAX_REQUEST, Request},
    turns::{Limits, Place, Turns},
};
use crate::{
    model::query::{Ledger, Summand, Viewer},
    store::{OutOfTime, Store},
};

const LIMITS: Limits =
    Limits { what: "queries", running_each: 2, running: 32, present_each: 18, present: 512 };

const MOST_NAME_PATTERNS: usize = 1000;

/// How long a client may take to send its request, and to read on in an answer.
const REQUEST_TIME: Duration = Duration::from_secs(5);
const STALL_TIME: Duration = Duration::from_secs(120);

pub struct Answers {
    pub turns: Turns,
    store: PathBuf,
}

impl Answers {
    pub fn new(store: PathBuf) -> Self {
        Self { turns: Turns::new(LIMITS), store }
    }

    /// An error is for the server's log. The client has been told what it may know.
    pub fn answer(
        &self,
        channel: &mut Channel,
        place: Place,
        viewer: Viewer,
        folding: &Folding,
    ) -> Result<(), String> {
        let shows_everyone = viewer == Viewer::Admin;
        let mut stream = Stream { channel, numbers: FxHashMap::default() };
        let (last, problem) = match self.run(&mut stream, place, viewer, folding) {
            Ok(()) => (Item::End { shows_everyone }, None),
            // As after `| head`.
            Err(error) if error.is::<Error>() => return Ok(()),
            Err(error) if error.is::<Refusal>() || error.is::<OutOfTime>() => {
                (Item::Refused(error.to_string()), Some(error))
            }
            // The store's own words might quote another user's job.
            Err(error) => (Item::Refused("it cannot read its store; its log says why".into()), Some(error)),
        };
        // If the client has gone, nobody is left to tell.
        let _ = stream.send(&last).and_then(|()| stream.channel.flush());
        stream.channel.socket.discard_input();
        problem.map_or(Ok(()), |problem| Err(format!("{problem:#}")))
    }

    fn run(&self, stream: &mut Stream, mut place: Place, viewer: Viewer, folding: &Folding) -> Result<()> {
        place.await_turn(LONGEST_WAIT).map_err(Refusal)?;
        stream.channel.socket.allow(REQUEST_TIME);
        let Request { query, details, summable } = stream
            .channel
            .receive(MAX_REQUEST)
            .map_err(|error| Refusal(format!("the query cannot be read: {error}")))?;
        if query.filter.names.len() > MOST_NAME_PATTERNS {
            return Err(
                Refusal(format!("a query may have {MOST_NAME_PATTERNS} name patterns at most")).into()
            );
        }
        if !folding.catch_up() {
            let warning = "the newest records may be left out: the server has not yet taken them in";
            stream.send(&Item::Warning(warning.into()))?;
        }

        let view = Store::open_among_many(&self.store)?.view(viewer).until(Instant::now() + LONGEST_ANSWER);
        match (details, summable) {
            (true, _) => view.scan_details(&query, &mut |detail| {
                let number = stream.number(&detail.run.association)?;
                Ok(stream.send(&Item::Detail(number, detail))?)
            }),
            (false, None) => view.scan(&query, &mut |run| Ok(stream.send_summand(Summand::Run(run))?)),
            (false, Some(summable)) => {
                view.scan_summed(&query.filter, summable, &mut |summand| Ok(stream.send_summand(summand)?))
            }
        }
    }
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

    fn send_summand(&mut self, summand: Summand) -> Result<(), Error> {
        let item = match summand {
            Summand::Run(run) => Item::Run(self.number(&run.association)?, Cow::Borrowed(run)),
            Summand::Sums(association, month, sums) => {
                Item::Sums(self.number(association)?, month, Cow::Borrowed(sums))
            }
        };
        self.send(&item)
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
