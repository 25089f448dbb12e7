//! `sledger books enforce`

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use sledger_features::{
    accounts::budgets::Standing,
    holds::{self, Action, Decision, Verdict},
};
use sledger_mail::{Delivery, Outbox};
use sledger_model::{
    accounts::{budget::Budget, hold::Hold},
    fact::Present,
    inquiry::Inquiry,
    query::Filter,
    table::human::printable,
};
use sledger_record::{Text, Timestamp};
use sledger_site::{
    account_holds::{self, Account, Cluster},
    diagnostics::{fail_afterwards, note, stdout, warn},
    settings::{self, Settings},
};
use sledger_store::View;

use super::{
    output::{self, FormatArgs},
    selection::answer,
    source::{SourceArgs, StoreArgs},
    watching,
};

const EXAMPLES: &str = "It is off until sledger.toml has `enforce_budgets = true`. Run it as SlurmUser or root, on the \
store's host. It sets GrpJobs=0 on an account, and later puts back the limit that the account had. Running jobs go on.

Examples:
  sledger books enforce --dry-run     Who would be held or released, also while it is off
  sledger books enforce               What sledger-enforce.timer runs";

/// Hold new jobs of accounts that are out of budget, and release those that are not
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Change nothing, and tell nobody
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    store: StoreArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (site, zone) = (Settings::load()?, TimeZone::system());
        let is_on = site.enforce_budgets == Some(true);
        let off =
            format!("budgets hold no jobs until {} has `enforce_budgets = true`", Settings::path().display());
        let name = settings::slurm_setting("ClusterName").filter(|_| settings::has_slurmdbd());
        ensure!(is_on || self.dry_run || name.is_some(), off);
        let name = name
            .context("a hold is a limit in slurmdbd, and this host's Slurm has none")?
            .to_ascii_lowercase();

        let mut source = SourceArgs::default();
        source.store = self.store.clone();
        let view = source.open_view(&[], &zone)?;
        let is_the_sites = view.store().dir().is_some_and(|dir| watching::is_the_sites(dir, &site));
        // A backup or a personal store lacks jobs or deposits.
        ensure!(
            self.dry_run || (is_the_sites && view.store().is_writable()),
            "holds go by the site's own store, so run this as SlurmUser or root on its host"
        );
        let verdicts = match is_on || self.dry_run {
            true => answer(&zone, |caveats| holds::verdicts(Inquiry::new(&view, caveats)))
                .context("no account was held or released")?,
            false => BTreeMap::new(),
        };

        let (began, note_of_check) = (Timestamp::now(), Hold::note_of_check(&name));
        let cluster = Cluster { name: &name, checked: view.store().note(&note_of_check)?.map(Timestamp) };
        let accounts = cluster.accounts().context("Slurm's limits cannot be read")?;
        ensure!(!accounts.is_empty(), "sacctmgr shows no account of the cluster {name}");
        let mut decisions = decide(verdicts, &accounts);
        check_that_holds_would_work(&mut decisions)?;
        if self.dry_run {
            self.show(&decisions, &zone)?;
            note(format_args!(
                "This was a dry run: nothing was changed{}.",
                if is_on { String::new() } else { format!(", and {off}") }
            ));
            return Ok(());
        }

        let mut held =
            BTreeSet::from_iter(accounts.iter().filter(|(_, it)| it.is_held()).map(|(name, _)| name.clone()));
        decisions.iter_mut().for_each(|decision| carry_out(decision, &cluster, &accounts, &mut held));
        {
            let store = view.store();
            let batch = store.batch()?;
            batch.set_present(&Present::whole(
                &name,
                Timestamp::now(),
                held.into_iter().map(|name| (name, Hold {})),
            ))?;
            if decisions.iter().all(|decision| decision.action != Action::Failed) {
                batch.set_note(&note_of_check, began.0)?;
            }
            batch.commit()?;
        }
        if !is_on && decisions.is_empty() {
            bail!(off);
        }
        self.show(&decisions, &zone)?;
        tell_members(view, zone)
    }

    fn show(&self, decisions: &[Decision], zone: &TimeZone) -> Result<()> {
        let (style, mut out) = (output::style(self.format.format, zone), stdout());
        // A timer's log needs no lines for a run that changed nothing.
        let is_for_log = style.is_table() && !style.is_terminal && !self.dry_run;
        match decisions {
            all if is_for_log && all.iter().all(|decision| decision.action == Action::Keep) => {}
            [] if style.is_table() => writeln!(out, "No account is out of budget, or held.")?,
            all => style.write(&mut out, &Decision::columns(), all)?,
        }
        Ok(out.flush()?)
    }
}

/// For each account that is held, or whose budget may be spent.
fn decide(
    mut verdicts: BTreeMap<Text, (Budget, Verdict)>,
    accounts: &BTreeMap<Text, Account>,
) -> Vec<Decision> {
    let held = accounts.iter().filter(|(_, account)| account.is_held()).map(|(name, _)| name);
    let names = BTreeSet::from_iter(held.chain(verdicts.keys()).cloned());
    let decide = |name: Text| {
        let ((budget, verdict), account) = (verdicts.remove(&name).unzip(), accounts.get(&name));
        let (verdict, is_held) =
            (verdict.unwrap_or(Verdict::NotSpent), account.is_some_and(Account::is_held));
        let doubt = if let Verdict::Doubtful(cause) | Verdict::Incomplete(cause) = verdict {
            Some(cause)
        } else {
            None
        };
        let (action, remark) = match (verdict.holds(is_held), is_held) {
            (true, _) if account.is_none() => {
                (Action::Spare, Some("Slurm has no such account on this cluster"))
            }
            (true, _) if account.is_some_and(Account::is_held_as_it_should_be) => (Action::Keep, doubt),
            (true, true) => (Action::Hold, Some("its GrpJobs was set during the hold")),
            (true, false) => (Action::Hold, None),
            (false, true) => (Action::Release, doubt),
            (false, false) => (Action::Spare, Some(doubt?)),
        };
        let (job_limit, remark) =
            (account.and_then(|account| account.admins_limit), remark.map(String::from));
        Some(Decision { account: name, action, standing: Standing(budget), job_limit, remark })
    };
    names.into_iter().filter_map(decide).collect()
}

/// A release goes ahead in any case.
fn check_that_holds_would_work(decisions: &mut [Decision]) -> Result<()> {
    let mut new = decisions.iter_mut().filter(|decision| decision.action == Action::Hold).peekable();
    if new.peek().is_none() {
        return Ok(());
    }
    let fault = match account_holds::are_enforced() {
        Ok(true) => None,
        Ok(false) => {
            Some("Slurm ignores limits until AccountingStorageEnforce in slurm.conf has `limits`".into())
        }
        Err(error) => Some(format!("{error:#}")),
    };
    if let Some(fault) = fault {
        new.for_each(|decision| fail(decision, &fault));
        return Ok(());
    }
    for qos in account_holds::overriding_qos()? {
        warn(format_args!(
            "jobs of the QOS {qos} are not held, since Slurm heeds its GrpJobs in place of an account's"
        ));
    }
    Ok(())
}

fn carry_out(
    decision: &mut Decision,
    cluster: &Cluster,
    accounts: &BTreeMap<Text, Account>,
    held: &mut BTreeSet<Text>,
) {
    let name = &decision.account;
    let done = match decision.action {
        Action::Hold => cluster.hold(name, &accounts[name]).map(|()| held.insert(name.clone())),
        Action::Release => cluster.release(name, &accounts[name]).map(|()| held.remove(name)),
        Action::Keep | Action::Spare | Action::Failed => return,
    };
    if let Err(error) = done {
        fail(decision, &format!("{error:#}"));
    }
}

fn fail(decision: &mut Decision, cause: &str) {
    let verb = if decision.action == Action::Hold { "held" } else { "released" };
    fail_afterwards(format_args!("{} was not {verb}: {cause}", printable(&decision.account)));
    (decision.action, decision.remark) = (Action::Failed, Some(cause.into()));
}

fn tell_members(view: View, zone: TimeZone) -> Result<()> {
    if settings::mail()?.is_none() {
        return Ok(());
    }
    let mut outbox = Outbox::open(view, Filter::default(), zone, Delivery::Mail)?;
    let written = sledger_mail::holds(&mut outbox);
    outbox.close().and(written)
}
