//! `sledger doctor`

use std::io::Write;

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use sledger_features::selection::options::time_argument;
use sledger_model::table::human::count;
use sledger_site::{diagnostics::stdout, forward::is_backups_store, settings::Settings};
use sledger_store::Store;
use sledger_wire::Address;

use super::{
    output,
    output::FormatArgs,
    source::{StoreArgs, is_open_to_me, server_in_environment},
    watching,
};
use crate::{
    doctor,
    doctor::{Daemon, Finding, Site, Status},
};

/// Check this host's set-up, and give the cure for what is wrong
#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if it finds a problem.

Examples:
  sledger doctor
  sledger doctor --before slurmctld     After upgrading Slurm
  sledger doctor --gpu                  On a GPU node, best while a job keeps the cards busy
  sledger doctor --format json")]
pub struct Args {
    /// Look for jobs without node records from this time on
    #[arg(short = 'S', long, value_name = "TIME", default_value = "7d")]
    since: String,
    /// Check only the plugin that this daemon would load, as the packages do when it starts
    #[arg(long, value_name = "DAEMON")]
    before: Option<Daemon>,
    /// Only read this node's GPUs as the plugin does, and compare that with nvidia-smi or amd-smi
    #[arg(long, conflicts_with = "before")]
    gpu: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    store: StoreArgs,
    /// The server [default: $SLEDGER_SERVER, or the site's]
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<Address>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (zone, mut out) = (TimeZone::system(), stdout());
        let since = time_argument(&self.since, &zone)?;
        let mut findings = match self.gpu {
            true => doctor::check_gpus(),
            false => self.before.map_or_else(doctor::check_configuration, doctor::check_before_start),
        };
        if self.before.is_none()
            && !self.gpu
            && let Ok((settings, _)) = Settings::read()
        {
            let store = self.store.site_dir().or_else(|_| self.store.dir())?;
            // If it cannot be opened, the checks say why.
            if let Some(Ok(store)) = Store::exists(&store).then(|| Store::open(&store)) {
                watching::catch_up_on_unfinished(&store);
            }
            let own_store = Some(&*store).filter(|it| is_open_to_me(it) && Store::exists(it));
            let mut optional = doctor::check_mail(own_store);
            let sites_store =
                own_store.filter(|it| settings.site_store().as_deref() == Some(it) && !is_backups_store(it));
            optional.extend(sites_store.and_then(|store| doctor::check_holds(store, &settings)));
            findings.extend(doctor::check_site(&Site {
                settings,
                may_open_store: is_open_to_me(&store),
                is_store_named: self.store.named().is_some(),
                store,
                server: self.server.or(server_in_environment()?),
                since,
            }));
            findings.extend(optional);
        }
        let style = output::style(self.format.format, &zone);
        if style.is_table() {
            findings.iter().try_for_each(|finding| writeln!(out, "{finding}"))?;
        } else {
            style.write(&mut out, &Finding::columns(), &findings)?;
        }
        out.flush()?;
        match findings.iter().filter(|finding| finding.status == Status::Problem).count() {
            0 => Ok(()),
            problems => bail!("found {}", count(problems as u64, "problem")),
        }
    }
}
