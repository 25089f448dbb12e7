//! `sledger lab`

use std::{
    env,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use sledger_record::{Association, Seconds, Timestamp};

use super::{
    filter::time_argument,
    output::{self, FormatArgs},
    selection::{Selection, SelectionArgs},
};
use crate::{
    import::queue,
    model::{
        query::Filter,
        queue::{Accounts, QueuedJob},
    },
    render,
    report::lab::{Census, Counted, Lab, queued_at},
    system::{
        diagnostics::{WrongUsage, note, stdout, warn},
        input,
        settings::{LabSettings, Settings, slurm_setting},
    },
    table::human::count,
};

/// Show the GPUs that each lab and user holds and waits for, against the lab's quota
#[derive(clap::Args)]
#[command(after_help = "A lab is a Slurm account, and its quota is its GrpTRES.

Examples:
  sledger lab                          Now, from squeue and sacctmgr
  sledger lab --by gpu_type -A vision
  sledger lab --at 2026-03-01T14:00    At a past moment, from the store")]
pub struct Args {
    /// Saved output of `squeue -h -r -O UserName,StateCompact,QOS,tres-alloc:1000,Account,Partition`
    #[arg(long, value_name = "FILE", conflicts_with = "at")]
    queue: Option<PathBuf>,
    /// Saved output of `sacctmgr -nop show assoc format=account,user,grptres`
    #[arg(long, value_name = "FILE")]
    assoc: Option<PathBuf>,
    /// A past moment, answered from the store, the server or --data
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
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
        let (jobs, is_whole) = self.jobs(cluster.as_deref())?;
        check_counts(&jobs, counted)?;
        let accounts = self.accounts(&jobs, &settings, cluster.or_else(|| slurm_setting("ClusterName")))?;
        let mut labs = chosen(&Census { accounts: &accounts, settings: &settings, counted }, jobs, &filter);
        if !is_whole {
            warn(
                "only the jobs that you may see are counted, so a lab may hold more, and what it has free is unknown",
            );
            labs.retain(|lab| !lab.users.is_empty());
            labs.iter_mut().for_each(|lab| lab.free = None);
        }

        let (style, mut out) = (output::style(self.format.format, &zone), stdout());
        if !style.is_table() {
            return Ok(render::lab::write_rows(out, &style, &labs, counted, self.at.is_none())?);
        }
        if labs.is_empty() {
            writeln!(out, "No job holds or waits for {}.", if self.cpus { "CPUs" } else { "GPUs" })?;
        } else {
            let in_colour =
                io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
            render::lab::write_table(&mut out, &labs, counted, in_colour)?;
        }
        Ok(out.flush()?)
    }

    fn check_options(&self, filter: &Filter) -> Result<(), WrongUsage> {
        let of_runs = filter.states.len() + filter.jobs.len() + filter.names.len();
        let mistake = if of_runs > 0 || filter.since.or(filter.until).is_some() {
            "lab shows one moment: choose it with --at, and its jobs by user, account, partition or QOS"
        } else if filter.clusters.len() > 1 {
            "each cluster has its own quotas, so --cluster takes one name here"
        } else if self.at.is_none() && !self.selection.source.data.is_empty() {
            "--data needs --at to say which moment; --queue reads squeue's saved output"
        } else {
            return Ok(());
        };
        Err(WrongUsage(mistake.into()))
    }

    /// The jobs, and whether they are everyone's.
    fn jobs(&self, cluster: Option<&str>) -> Result<(Vec<QueuedJob>, bool)> {
        if let Some(path) = &self.queue {
            return Ok((read(path, queue::read_queue)?, true));
        }
        let Some(at) = &self.at else { return Ok((queue::ask_queue(cluster)?, !queue_is_private())) };
        let moment = time_argument(at, &self.selection.zone.zone())?;
        let selection = self.selection.open()?;
        let jobs = jobs_at(&selection, moment)?;
        if jobs.iter().any(|job| job.association.cluster != jobs[0].association.cluster) {
            warn("these jobs are from several clusters; --cluster chooses one");
        }
        Ok((jobs, selection.ledger.shows_everyone()))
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
        if accounts.is_ok() && self.at.is_some() {
            note("The quotas are today's: Slurm keeps no earlier ones.");
        }
        Ok(accounts.unwrap_or_default())
    }
}

/// The queue at a past moment, of all users and accounts that the viewer may see.
fn jobs_at(selection: &Selection, moment: Timestamp) -> Result<Vec<QueuedJob>> {
    let clusters = selection.filter.clusters.clone();
    let filter =
        Filter { since: Some(moment), until: Some(moment + Seconds(1)), clusters, ..Filter::default() };
    let (mut jobs, mut uncounted) = (Vec::new(), 0);
    selection.scan_query(&filter.into(), |run| {
        uncounted += u64::from(run.id.tasks().is_none());
        jobs.extend(queued_at(run, moment));
        Ok(())
    })?;
    if uncounted > 0 {
        warn(format_args!(
            "{} counted as one task: Slurm did not say how many waited",
            count(uncounted, "array")
        ));
    }
    Ok(jobs)
}

fn read<T>(path: &Path, parse: fn(Box<dyn io::BufRead>) -> Result<T>) -> Result<T> {
    parse(Box::new(input::open_text(path)?)).with_context(|| input::name(path))
}

/// Operators see all too, but only slurmdbd knows who they are.
fn queue_is_private() -> bool {
    let hides_jobs =
        slurm_setting("PrivateData").is_some_and(|kinds| kinds.to_ascii_lowercase().contains("job"));
    hides_jobs && !nix::unistd::Uid::effective().is_root()
}

/// Unknown is not zero.
fn check_counts(jobs: &[QueuedJob], counted: Counted) -> Result<()> {
    let is_unknown = |job: &&QueuedJob| match counted {
        Counted::Cpus => job.resources.cpus.is_none(),
        _ => job.resources.gpus.is_none(),
    };
    match jobs.iter().filter(is_unknown).count() {
        0 => {}
        all if all == jobs.len() => {
            bail!("no job says what it holds: that needs the column AllocTRES or tres-alloc")
        }
        some => warn(format_args!("{} left out, for lack of a list of TRES", count(some as u64, "job"))),
    }
    Ok(())
}

/// Filters choose what is shown. What a lab has free still follows from all its jobs.
fn chosen(census: &Census, mut jobs: Vec<QueuedJob>, filter: &Filter) -> Vec<Lab> {
    let mut labs = census.labs(&jobs);
    let of_jobs = Filter { accounts: Vec::new(), clusters: Vec::new(), ..filter.clone() };
    if of_jobs.restricts_associations() {
        let all = labs;
        // Other jobs stay, with nothing to count, since they tell which lab a user is in.
        jobs.iter_mut().filter(|job| !of_jobs.admits(&job.association)).for_each(|job| job.tasks = 0);
        labs = census.labs(&jobs);
        labs.retain(|lab| !lab.users.is_empty());
        for lab in &mut labs {
            let whole =
                all.binary_search_by_key(&(&lab.name, &lab.gpu_type), |lab| (&lab.name, &lab.gpu_type));
            lab.free = whole.ok().and_then(|index| all[index].free);
        }
    }
    let of_labs = Filter { accounts: filter.accounts.clone(), ..Filter::default() };
    labs.retain(|lab| of_labs.admits(&Association { account: lab.name.clone(), ..Association::default() }));
    labs
}
