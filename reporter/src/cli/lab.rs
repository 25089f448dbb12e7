//! `sledger lab`

use std::{
    env,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use sledger_features::lab::{Census, Counted, queue_at};
use sledger_import::queue;
use sledger_model::{
    query::Filter,
    queue::{Accounts, QueuedJob},
};
use sledger_record::Timestamp;
use sledger_site::{
    diagnostics::{WrongUsage, note, stdout, warn},
    input,
    settings::{LabSettings, Settings, slurm_setting},
};

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
};
use crate::cli::selection::answer;

/// Show the GPUs that each lab and user holds and waits for, against the lab's quota
#[derive(clap::Args)]
#[command(after_help = format!("A lab is a Slurm account, and its quota is its GrpTRES.

Examples:
  sledger lab                          Now, from squeue and sacctmgr
  sledger lab --by gpu_type -A vision
  sledger lab --at 2026-03-01T14:00    At a past moment, from the store

To save the files for --queue and --assoc:
  {}
  {} >assoc.txt", queue::QUEUE_COMMAND.replace("-O ", ">queue.txt -O \\\n    "), queue::ACCOUNTS_COMMAND))]
#[command(mut_arg("at", |at| at.help("A past moment, answered from the store, the server or --data")))]
pub struct Args {
    /// Saved output of squeue, made as shown below
    #[arg(long, value_name = "FILE", conflicts_with = "at")]
    queue: Option<PathBuf>,
    /// Saved output of sacctmgr, made as shown below
    #[arg(long, value_name = "FILE")]
    assoc: Option<PathBuf>,
    /// Count CPUs instead of GPUs
    #[arg(long, conflicts_with = "by")]
    cpus: bool,
    /// Split each lab by the type of GPU
    #[arg(long, value_name = "KEY", value_parser = ["gpu_type", "gpu-type"], ignore_case = true)]
    by: Option<String>,
    /// The partitions, QOS or accounts that count against no quota [default: the site's, or overcap]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    overcap: Option<Vec<String>>,
    /// Labs to leave out [default: the site's]
    #[arg(long, value_name = "LABS", value_delimiter = ',')]
    hide: Option<Vec<String>>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let zone = self.selection.zone.zone();
        let filter = self.selection.filter.filter(&zone)?;
        self.check_options(&filter)?;
        let site = Settings::load()?.lab;
        let settings = LabSettings {
            overcap: self.overcap.clone().unwrap_or(site.overcap),
            hidden: self.hide.clone().unwrap_or(site.hidden),
        };
        let counted = match (self.cpus, &self.by) {
            (true, _) => Counted::Cpus,
            (false, Some(_)) => Counted::GpusByType,
            (false, None) => Counted::Gpus,
        };

        let cluster = filter.clusters.first().map(|name| name.to_string());
        let (jobs, accounts, is_whole) = match &self.queue {
            Some(path) => {
                let saved = read(path, queue::read_queue)?;
                let accounts = self.accounts(&saved.jobs, &settings, None)?;
                (saved.with_whole_names(&accounts), accounts, true)
            }
            None => {
                let (jobs, is_whole) = self.jobs(filter.at, cluster.as_deref())?;
                let accounts =
                    self.accounts(&jobs, &settings, cluster.or_else(|| slurm_setting("ClusterName")))?;
                (jobs, accounts, is_whole)
            }
        };
        let labs = answer(&zone, |caveats| {
            Census { accounts: &accounts, settings: &settings, counted }
                .chosen(jobs, &filter, is_whole, caveats)
        })?;

        let (style, mut out) = (output::style(self.format.format, &zone), stdout());
        if !style.is_table() {
            return Ok(sledger_features::lab::text::write_rows(
                out,
                &style,
                &labs,
                counted,
                filter.at.is_none(),
            )?);
        }
        if labs.is_empty() {
            let none =
                if filter.at.is_some() { "No recorded job held or waited" } else { "No job holds or waits" };
            writeln!(out, "{none} for {}.", if self.cpus { "CPUs" } else { "GPUs" })?;
        } else {
            let in_colour =
                io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
            sledger_features::lab::text::write_table(&mut out, &labs, counted, in_colour)?;
        }
        Ok(out.flush()?)
    }

    fn check_options(&self, filter: &Filter) -> Result<(), WrongUsage> {
        let of_runs = filter.states.len()
            + filter.jobs.len()
            + filter.names.len()
            + filter.search.iter().len()
            + filter.nodes.len()
            + filter.conditions.len();
        let mistake = if of_runs > 0 || filter.since.or(filter.until).is_some() {
            "lab shows one moment: choose it with --at, and its jobs by user, account, partition or QOS"
        } else if filter.clusters.len() > 1 {
            "each cluster has its own quotas, so --cluster takes one name here"
        } else if filter.at.is_none() && !self.selection.source.data.is_empty() {
            "--data needs --at to say which moment; --queue reads squeue's saved output"
        } else {
            return Ok(());
        };
        Err(WrongUsage(mistake.into()))
    }

    /// The jobs, and whether they are everyone's.
    fn jobs(&self, at: Option<Timestamp>, cluster: Option<&str>) -> Result<(Vec<QueuedJob>, bool)> {
        let Some(moment) = at else { return Ok((queue::ask_queue(cluster)?, !queue::is_private())) };
        self.selection.ask(|selection| Ok((queue_at(moment, selection)?, selection.inquiry.sees_everyone())))
    }

    /// None if the queue is a saved one, which may be another cluster's.
    fn accounts(
        &self,
        jobs: &[QueuedJob],
        settings: &LabSettings,
        cluster: Option<String>,
    ) -> Result<Accounts> {
        if let Some(path) = &self.assoc {
            return read(path, queue::read_accounts);
        }
        if self.queue.is_some() || !self.selection.source.data.is_empty() {
            note("No quotas are shown: --assoc FILE gives them.");
            return Ok(Accounts::default());
        }
        let ask = || {
            let mut accounts = queue::ask_accounts(cluster.as_deref())?;
            if (Census { accounts: &accounts, settings, counted: Counted::Gpus }).needs_default_accounts(jobs)
            {
                queue::ask_default_accounts(&mut accounts, cluster.as_deref())?;
            }
            anyhow::Ok(accounts)
        };
        let accounts = ask().inspect_err(|error| warn(format_args!("no quotas are shown: {error:#}")));
        if accounts.is_ok() && self.selection.filter.at.is_some() {
            note("The quotas are today's: Slurm keeps no earlier ones.");
        }
        Ok(accounts.unwrap_or_default())
    }
}

fn read<T>(path: &Path, parse: fn(Box<dyn io::BufRead>) -> Result<T>) -> Result<T> {
    parse(Box::new(input::open_text(path)?)).with_context(|| input::name(path))
}
