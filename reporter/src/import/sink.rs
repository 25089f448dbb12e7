//! Where every reader puts its records, and says what it could not read.

use std::{fmt::Display, mem};

use anyhow::Result;
use sledger_record::{Record, Text};

use crate::diagnostics::{note, warn};

/// Bad rows of one file that are named one by one. The rest are counted.
const NAMED_BAD_ROWS: u64 = 100;

pub struct Sink<'a> {
    take: &'a mut dyn FnMut(Record) -> Result<()>,
    cluster: Option<Text>,
    source: String,
    skipped: u64,
    skipped_here: u64,
    /// Each kind of doubt about this source: its first line, and how often it arose.
    doubts: Vec<(String, u64, u64)>,
}

impl<'a> Sink<'a> {
    pub fn new(cluster: Option<Text>, take: &'a mut dyn FnMut(Record) -> Result<()>) -> Self {
        Self { take, cluster, source: String::new(), skipped: 0, skipped_here: 0, doubts: Vec::new() }
    }

    /// What follows is about this file or command.
    pub fn begin(&mut self, source: String) {
        self.sum_up_source();
        self.source = source;
    }

    pub fn put(&mut self, mut record: Record) -> Result<()> {
        let cluster = match &mut record {
            Record::Job(job) => &mut job.association.cluster,
            Record::Node(node) => &mut node.cluster,
            Record::Io(profile) => &mut profile.cluster,
        };
        if cluster.is_none() {
            cluster.clone_from(&self.cluster);
        }
        (self.take)(record)
    }

    pub fn skip(&mut self, line: u64, cause: impl Display) {
        self.skipped += 1;
        self.skipped_here += 1;
        if self.skipped_here <= NAMED_BAD_ROWS {
            note(format_args!("sledger: {}:{line}: skipped: {cause}", self.source));
        }
    }

    /// For a row that was imported, though something about it is uncertain. Said once a source.
    pub fn doubt(&mut self, line: u64, what: &str) {
        match self.doubts.iter_mut().find(|(known, ..)| known == what) {
            Some((.., count)) => *count += 1,
            None => self.doubts.push((what.to_owned(), line, 1)),
        }
    }

    /// How many rows were skipped in all.
    pub fn finish(mut self) -> u64 {
        self.sum_up_source();
        self.skipped
    }

    fn sum_up_source(&mut self) {
        for (what, line, count) in mem::take(&mut self.doubts) {
            let others = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
            warn(format_args!("{}:{line}{others}: {what}", self.source));
        }
        let unnamed = mem::take(&mut self.skipped_here).saturating_sub(NAMED_BAD_ROWS);
        if unnamed > 0 {
            note(format_args!("sledger: {}: {unnamed} more rows were skipped", self.source));
        }
    }
}
