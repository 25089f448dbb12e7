//! `sledger metrics`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use sledger_draw::{access::Readers, file};
use sledger_features::{
    metrics,
    metrics::{MOST_COMBINATIONS, prometheus},
    selection::Selection,
    usage::distinct,
};
use sledger_model::{grouping::TooManyGroups, key::Key, table::metric::Metric};
use sledger_site::diagnostics::{WrongUsage, stdout, warn};

use super::selection::SelectionArgs;
use crate::doctor::health;

/// None has a value for each job, or new ones every day.
const LABELS: [Key; 6] = [Key::Cluster, Key::Account, Key::Partition, Key::Qos, Key::GpuType, Key::User];

/// Print use, waste, waits, capacity and the ledger's health in Prometheus's text format
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sledger metrics
  sledger metrics -S 1d --by partition
  sledger metrics -o /var/lib/prometheus/node-exporter/sledger.prom")]
pub struct Args {
    /// The labels: any of cluster, account, partition, qos, gpu_type and user [default: cluster,account,partition,
    /// or as many of them as Prometheus can bear]
    #[arg(long, value_name = "KEYS", value_enum, value_delimiter = ',', ignore_case = true)]
    #[arg(hide_possible_values = true)]
    by: Vec<Key>,
    /// Replace this file in one step, as node_exporter's textfile collector needs. It keeps its mode and group;
    /// a new one is closed to other users
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Only this compute node's backlog and lost records, without asking the server
    #[arg(long, conflicts_with = "by")]
    spool: bool,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let metrics = match self.spool {
            true => health::of_spool()?.context("this host has no spool: plugstack.conf names no server=")?,
            false => self.of_ledger()?,
        };
        let readers = if self.spool { Readers::Everyone } else { Readers::Owner };
        match &self.output {
            Some(path) => file::write_for(readers, path, |out| Ok(prometheus::write(out, &metrics)?)),
            None => Ok(prometheus::write(stdout(), &metrics)?),
        }
    }

    fn of_ledger(&self) -> Result<Vec<Metric>> {
        let keys = distinct(&self.by)?;
        if let Some(key) = keys.iter().find(|key| !LABELS.contains(key)) {
            let (name, labels) = (key.heading().name, LABELS.map(|key| key.heading().name).join(", "));
            bail!(WrongUsage(format!("{name} is no label: --by takes {labels}")));
        }
        let dir = self.selection.source.store_dir()?;
        let of_inbox = dir.as_deref().map(health::of_inbox);
        self.selection.ask(|selection| Self::of_selection(selection, keys, dir.as_deref(), of_inbox))
    }

    fn of_selection(
        selection: &Selection,
        keys: &[Key],
        dir: Option<&Path>,
        of_inbox: Option<Result<Vec<Metric>>>,
    ) -> Result<Vec<Metric>> {
        let (inquiry, filter) = (selection.inquiry, &selection.filter);
        let (mut metrics, keys) = metrics::of_usage_by(inquiry, filter, keys).map_err(|error| {
            match error.is::<TooManyGroups>() {
                true => anyhow!(
                    "the labels have over {MOST_COMBINATIONS} combinations: name fewer with --by, or add -S"
                ),
                false => error,
            }
        })?;
        // A mistyped rate must not blind the site to the rest.
        let parts = [
            ("books", Some(metrics::of_books(inquiry, filter, keys))),
            ("present", Some(metrics::of_present(inquiry, filter, keys))),
            ("waits", Some(metrics::of_waits(inquiry, filter, keys))),
            ("capacity", Some(metrics::of_capacity(inquiry, filter))),
            ("coverage", Some(health::of_ledger(inquiry))),
            ("inbox", of_inbox),
            ("store", dir.map(health::of_store)),
            ("mail", dir.map(health::of_mail)),
        ];
        let mut outcomes = Vec::new();
        for (name, part) in parts.into_iter().filter_map(|(name, part)| Some((name, part?))) {
            outcomes.push((vec![("part", name.to_owned())], Some(u8::from(part.is_ok()).into())));
            match part {
                Ok(part) => metrics.extend(part),
                Err(error) => warn(format_args!("the metrics of the {name} are left out: {error:#}")),
            }
        }
        metrics.push(Metric::new(
            "sledger_part_success",
            "Whether this part of the metrics could be made.",
            outcomes,
        ));
        Ok(metrics)
    }
}
