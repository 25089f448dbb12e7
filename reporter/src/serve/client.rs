//! A server as a source of runs. Each scan is a connection of its own.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use sledger_record::{Association, Timestamp};
use sledger_wire::{
    Channel, Error,
    handshake::{Purpose, Server},
};

use super::protocol::{Item, LONGEST_ANSWER, LONGEST_WAIT, MAX_ITEM, Request};
use crate::{
    model::{
        query::{Filter, Ledger, Query, Summable, Summand},
        run::{Run, RunDetail},
        sums::Sums,
    },
    system::diagnostics::warn,
};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// More job ids than these would not fit into a request.
const MOST_JOBS_SENT: usize = 20_000;

pub struct Client {
    server: Server,
    shows_everyone: Cell<bool>,
    warned: Cell<bool>,
}

#[allow(clippy::large_enum_variant, reason = "most are runs")]
enum Received {
    /// Unless details were asked for, only the run is filled in.
    Run(RunDetail),
    Sums(Arc<Association>, Option<Timestamp>, Sums),
}

impl Client {
    pub fn new(server: Server) -> Self {
        Self { server, shows_everyone: Cell::new(false), warned: Cell::new(false) }
    }

    fn ask(&self, request: Request, visit: &mut dyn FnMut(Received) -> Result<()>) -> Result<()> {
        if request.query.filter.jobs.len() <= MOST_JOBS_SENT {
            return self.fetch(request, visit);
        }
        let query = &request.query;
        let filter = Filter { jobs: Default::default(), ..query.filter.clone() };
        let (passes, mut left) = (query.filter.run_test(), query.limit.unwrap_or(u64::MAX));
        let wider = Request { query: Query { filter, limit: None, ..*query }, summable: None, ..request };
        self.fetch(wider, &mut |received| match &received {
            Received::Run(detail) if left > 0 && passes(&detail.run) => {
                left -= 1;
                visit(received)
            }
            _ => Ok(()),
        })
    }

    fn fetch(&self, request: Request, visit: &mut dyn FnMut(Received) -> Result<()>) -> Result<()> {
        let address = &self.server.address;
        let mut channel =
            self.send(&request).with_context(|| format!("cannot ask the server at {address}"))?;
        let failed = |error: Error| anyhow!("no complete answer from the server at {address}: {error}");
        let mut associations: Vec<Arc<Association>> = Vec::new();
        loop {
            let numbered = |number: u32| {
                associations.get(number as usize).cloned().ok_or_else(|| failed(Error::Foreign))
            };
            let (number, mut detail) = match channel.receive::<Item<'static>>(MAX_ITEM).map_err(failed)? {
                Item::Run(number, run) => {
                    (number, RunDetail { run: run.into_owned(), ..RunDetail::default() })
                }
                Item::Detail(number, detail) => (number, detail),
                Item::Sums(number, month, sums) => {
                    visit(Received::Sums(numbered(number)?, month, sums.into_owned()))?;
                    continue;
                }
                Item::Association(association) => {
                    associations.push(Arc::new(association.into_owned()));
                    continue;
                }
                Item::Warning(warning) => {
                    if !self.warned.replace(true) {
                        warn(warning);
                    }
                    continue;
                }
                Item::End { shows_everyone } => {
                    self.shows_everyone.set(shows_everyone);
                    return Ok(());
                }
                Item::Refused(reason) => return Err(failed(Error::Refused(reason))),
            };
            detail.run.association = numbered(number)?;
            visit(Received::Run(detail))?;
        }
    }

    fn send(&self, request: &Request) -> Result<Channel, Error> {
        let mut channel = self.server.connect(Purpose::Query, Instant::now() + CONNECT_TIME)?;
        channel.socket.allow(CONNECT_TIME + LONGEST_WAIT + LONGEST_ANSWER);
        channel.send(request)?;
        channel.flush()?;
        Ok(channel)
    }
}

impl Ledger for Client {
    fn scan(&self, query: &Query, visit: &mut dyn FnMut(&Run) -> Result<()>) -> Result<()> {
        self.ask(Request { query: query.clone(), details: false, summable: None }, &mut |received| {
            match received {
                Received::Run(detail) => visit(&detail.run),
                Received::Sums(..) => Err(Error::Foreign.into()),
            }
        })
    }

    fn scan_details(&self, query: &Query, visit: &mut dyn FnMut(RunDetail) -> Result<()>) -> Result<()> {
        self.ask(Request { query: query.clone(), details: true, summable: None }, &mut |received| {
            match received {
                Received::Run(detail) => visit(detail),
                Received::Sums(..) => Err(Error::Foreign.into()),
            }
        })
    }

    fn scan_summed(
        &self,
        filter: &Filter,
        summable: Summable,
        visit: &mut dyn FnMut(Summand) -> Result<()>,
    ) -> Result<()> {
        let request = Request { query: filter.clone().into(), details: false, summable: Some(summable) };
        self.ask(request, &mut |received| match &received {
            Received::Run(detail) => visit(Summand::Run(&detail.run)),
            Received::Sums(association, month, sums) => visit(Summand::Sums(association, *month, sums)),
        })
    }

    fn shows_everyone(&self) -> bool {
        self.shows_everyone.get()
    }
}
