//! `sledger web`: the portal. It is a client of a [`Ledger`], whose gate decides what each viewer sees.

mod api;
mod downloads;
mod frame;
mod http;
mod pages;
mod ranking;
mod reports;
mod request_context;
mod scope;
mod workflow;

use std::{path::Path, time::Instant};

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    inquiry::Inquiry,
    query::{Ledger, Person},
    table::metric::Metric,
    workflow::{Accounting, Log},
};
use sledger_record::Text;

pub use self::{
    http::{Endpoint, parse_base, serve},
    request_context::Refusal,
};

pub struct Portal {
    pub source: Box<dyn Source>,
    pub zone: TimeZone,
    /// What every path begins with: `/a/b`, or nothing.
    pub base: String,
    /// Whether the site's zone takes the place of `zone`, so that every cost agrees with the statements.
    pub prefers_sites_zone: bool,
    /// The options that give a command this source and zone.
    pub words: Vec<String>,
}

/// What the portal has in common with the command line.
pub trait Source: Send + Sync {
    /// As the user who runs the portal sees it, unless another is named.
    fn open(&self, on_behalf_of: Option<Text>, deadline: Instant) -> Result<Box<dyn Ledger>>;
    /// Who made the API's token that has this secret. One that does not hold gets a [`Refusal`].
    fn holder_of(&self, secret: &str, deadline: Instant) -> Result<Person>;
    /// The portal's user's jobs by squeue, where the source is a personal store and knows nothing of the present.
    fn own_queue(&self) -> Result<Option<Box<dyn Ledger>>>;
    /// The parts of `sledger metrics` that are about the ledger itself, and perhaps about its files on this host.
    fn health(&self, inquiry: Inquiry, with_files: bool) -> Vec<Result<Vec<Metric>>>;
    /// A workflow's log, or the newest in its folder.
    fn logs(&self, path: &Path, zone: &TimeZone) -> Result<Vec<Log>>;
    /// Where sacct must stand in for a personal store.
    fn accounting(&self) -> Option<&'static dyn Accounting>;
}
