//! A server as a source of runs. Each scan is a connection of its own.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use sledger_record::Association;
use sledger_wire::{
    Channel, Error,
    handshake::{Purpose, Server},
};

use super::protocol::{Item, LONGEST_ANSWER, LONGEST_WAIT, MAX_ITEM, Request};
use crate::{
    diagnostics::warn,
    query::{Filter, Ledger, Query},
    run::{Run, RunDetail},
};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// More job ids than these would not fit into a request.
const MOST_JOBS_SENT: usize = 20_000;

pub struct Client {
    server: Server,
    shows_everyone: Cell<bool>,
    warned: Cell<bool>,
}

impl Client {
    pub fn new(server: Server) -> Self {
        Self { server, shows_everyone: Cell::new(false), warned: Cell::new(false) }
    }

    /// Without `details`, only the run in each `RunDetail` is filled in.
    fn ask(
        &self,
        query: &Query,
        details: bool,
        visit: &mut dyn FnMut(RunDetail) -> Result<()>,
    ) -> Result<()> {
        if query.filter.jobs.len() <= MOST_JOBS_SENT {
            return self.fetch(Request { query: query.clone(), details }, visit);
        }
        let filter = Filter { jobs: Default::default(), ..query.filter.clone() };
        let (passes, mut left) = (query.filter.run_test(), query.limit.unwrap_or(u64::MAX));
        self.fetch(Request { query: Query { filter, limit: None, ..*query }, details }, &mut |detail| {
            if left == 0 || !passes(&detail.run) {
                return Ok(());
            }
            left -= 1;
            visit(detail)
        })
    }

    fn fetch(&self, request: Request, visit: &mut dyn FnMut(RunDetail) -> Result<()>) -> Result<()> {
        let address = &self.server.address;
        let mut channel =
            self.send(&request).with_context(|| format!("cannot ask the server at {address}"))?;
        let failed = |error: Error| anyhow!("no complete answer from the server at {address}: {error}");
        let mut associations: Vec<Arc<Association>> = Vec::new();
        loop {
            let (number, mut detail) = match channel.receive::<Item<'static>>(MAX_ITEM).map_err(failed)? {
                Item::Run(number, run) => {
                    (number, RunDetail { run: run.into_owned(), ..RunDetail::default() })
                }
                Item::Detail(number, detail) => (number, detail),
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
            let association = associations.get(number as usize).ok_or_else(|| failed(Error::Foreign))?;
            detail.run.association = Arc::clone(association);
            visit(detail)?;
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
        self.ask(query, false, &mut |detail| visit(&detail.run))
    }

    fn scan_details(&self, query: &Query, visit: &mut dyn FnMut(RunDetail) -> Result<()>) -> Result<()> {
        self.ask(query, true, visit)
    }

    fn shows_everyone(&self) -> bool {
        self.shows_everyone.get()
    }
}
