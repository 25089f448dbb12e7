//! What each lab and its users hold and wait for, against the lab's quota.

mod selection;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};

use sledger_model::{
    fields::user_label,
    queue::{Account, Accounts, Phase, QueuedJob},
    run::Run,
};
use sledger_record::{Association, Text, Timestamp};
use sledger_site::settings::LabSettings;

pub use self::selection::queue_at;

const ROOT_ACCOUNT: &str = "root";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counted {
    #[default]
    Gpus,
    GpusByType,
    Cpus,
}

/// Amounts for each `Phase`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub normal: [u64; 3],
    pub overcap: [u64; 3],
}

impl Counts {
    fn add(&mut self, is_overcap: bool, phase: Phase, amount: u64) {
        let count = &mut if is_overcap { &mut self.overcap } else { &mut self.normal }[phase as usize];
        *count = count.saturating_add(amount);
    }

    pub fn both(&self) -> [u64; 3] {
        [0, 1, 2].map(|phase| self.normal[phase].saturating_add(self.overcap[phase]))
    }
}

/// One lab, or one type of GPU in one lab.
#[derive(Clone, Debug, Default)]
pub struct Lab {
    /// Absent for jobs without an account.
    pub name: Option<Text>,
    pub gpu_type: Option<Text>,
    pub quota: Option<u64>,
    /// What more the lab may run under its own limits and those of the accounts above it.
    pub free: Option<u64>,
    pub users: BTreeMap<Option<Text>, Counts>,
    pub total: Counts,
}

pub struct Census<'a> {
    pub accounts: &'a Accounts,
    pub settings: &'a LabSettings,
    pub counted: Counted,
}

impl Census<'_> {
    /// The labs in the order of their names: those with jobs, and those with a quota.
    pub fn labs(&self, jobs: &[QueuedJob]) -> Vec<Lab> {
        let mut labs = BTreeMap::<_, Lab>::new();
        for (name, account) in self.accounts.by_name.iter().filter(|(name, _)| self.may_be_lab(name)) {
            labs.extend(
                self.kinds_limited_in(account).map(|kind| ((Some(name.clone()), kind), Lab::default())),
            );
        }
        let accounts_in_queue = self.accounts_in(jobs);
        let mut running = BTreeMap::<(&Text, Option<Text>), u64>::new();
        for job in jobs {
            let is_overcap = self.settings.is_overcap(&job.association);
            let account = self.charged_account(&job.association, &accounts_in_queue);
            let user = user_label(&job.association).map(Text::from);
            for (kind, amount) in self.amounts(job) {
                let lab = labs
                    .entry((account.map(|account| self.lab_of(account).clone()), kind.clone()))
                    .or_default();
                lab.users.entry(user.clone()).or_default().add(is_overcap, job.phase, amount);
                lab.total.add(is_overcap, job.phase, amount);
                let holders = account.filter(|_| !is_overcap && job.phase == Phase::Running);
                for (holder, _) in holders.into_iter().flat_map(|account| self.accounts.lineage(account)) {
                    for kind in BTreeSet::from([None, kind.clone()]) {
                        *running.entry((holder, kind)).or_default() += amount;
                    }
                }
            }
        }
        let is_hidden =
            |name: &Text| self.settings.hidden.iter().any(|hidden| hidden.trim().eq_ignore_ascii_case(name));
        let shown = labs.into_iter().filter(|((name, _), _)| !name.as_ref().is_some_and(is_hidden));
        shown
            .map(|((name, gpu_type), lab)| self.with_quota(Lab { name, gpu_type, ..lab }, &running))
            .collect()
    }

    fn with_quota(&self, lab: Lab, running: &BTreeMap<(&Text, Option<Text>), u64>) -> Lab {
        let lineage = || lab.name.iter().flat_map(|name| self.accounts.lineage(name));
        let quota = lineage().next().and_then(|(_, account)| self.limit(account, &lab.gpu_type));
        let limits = lineage().flat_map(|holder| [(holder, None), (holder, lab.gpu_type.clone())]);
        let room = limits.filter_map(|((name, account), kind)| {
            Some(self.limit(account, &kind)?.saturating_sub(running.get(&(name, kind)).copied().unwrap_or(0)))
        });
        let free = quota.and(room.min());
        Lab { quota, free, ..lab }
    }

    fn limit(&self, account: &Account, kind: &Option<Text>) -> Option<u64> {
        if self.counted == Counted::Cpus { account.cpus } else { account.gpus.get(kind).copied() }
    }

    fn kinds_limited_in(&self, account: &Account) -> impl Iterator<Item = Option<Text>> {
        let typed = account.gpus.keys().filter(|kind| kind.is_some() && self.counted == Counted::GpusByType);
        let whole = self.limit(account, &None).filter(|_| self.counted != Counted::GpusByType);
        typed.cloned().chain(whole.map(|_| None))
    }

    fn amounts(&self, job: &QueuedJob) -> impl Iterator<Item = (Option<Text>, u64)> {
        let each = match self.counted {
            Counted::Cpus => vec![(None, job.resources.cpus)],
            Counted::Gpus => vec![(None, job.resources.gpu_count())],
            Counted::GpusByType => job
                .resources
                .gpus
                .iter()
                .flatten()
                .map(|gpus| (gpus.kind.clone(), Some(gpus.count)))
                .collect(),
        };
        let all = each
            .into_iter()
            .filter_map(|(kind, count)| Some((kind, u64::from(count?).saturating_mul(job.tasks))));
        all.filter(|(_, amount)| *amount > 0)
    }

    fn may_be_lab(&self, account: &str) -> bool {
        account != ROOT_ACCOUNT && !self.settings.names_overcap(account)
    }

    /// A project's account below a lab's, with no quota of its own, belongs to the lab.
    fn lab_of<'a>(&'a self, account: &'a Text) -> &'a Text {
        let has_quota = |limits: &Account| {
            self.limit(limits, &None).is_some() || self.kinds_limited_in(limits).next().is_some()
        };
        let mut lineage = self.accounts.lineage(account);
        lineage
            .find(|(name, limits)| self.may_be_lab(name) && has_quota(limits))
            .map_or(account, |(name, _)| name)
    }

    /// A job in the overcap account goes to its user's default account, else to their first by name.
    fn charged_account<'a>(
        &'a self,
        job: &'a Association,
        in_queue: &BTreeMap<&'a Text, &'a Text>,
    ) -> Option<&'a Text> {
        let Some(user) = self.user_without_lab(job) else { return job.account.as_ref() };
        let listed = self
            .accounts
            .default_of_user
            .get(user)
            .into_iter()
            .chain(self.accounts.of_user.get(user).into_iter().flatten());
        listed
            .chain(in_queue.get(user).copied())
            .find(|account| self.may_be_lab(account))
            .or(job.account.as_ref())
    }

    fn user_without_lab<'a>(&self, job: &'a Association) -> Option<&'a Text> {
        job.user
            .as_ref()
            .filter(|_| job.account.as_ref().is_some_and(|account| self.settings.names_overcap(account)))
    }

    /// Each user's first lab by name, for when sacctmgr cannot be asked.
    fn accounts_in<'a>(&self, jobs: &'a [QueuedJob]) -> BTreeMap<&'a Text, &'a Text> {
        let pairs =
            jobs.iter().filter_map(|job| job.association.user.as_ref().zip(job.association.account.as_ref()));
        let pairs: BTreeSet<_> = pairs.filter(|(_, account)| self.may_be_lab(account)).collect();
        pairs.into_iter().rev().collect()
    }

    /// Whether some job's lab depends on its user's default account.
    pub fn needs_default_accounts(&self, jobs: &[QueuedJob]) -> bool {
        let mut accounts =
            jobs.iter().filter_map(|job| self.accounts.of_user.get(self.user_without_lab(&job.association)?));
        accounts.any(|accounts| accounts.iter().filter(|account| self.may_be_lab(account)).count() > 1)
    }
}

/// The run as the queue showed it at a past moment, if it was there.
pub fn queued_at(run: &Run, moment: Timestamp) -> Option<QueuedJob> {
    let is_there = run.is_from_slurm() && run.first_seen()? <= moment && moment < run.active_until()?;
    let start = run.outcome.start.or_else(|| Some(run.span().filter(|_| !run.never_started())?.0));
    let phase = if start.is_some_and(|start| start <= moment) { Phase::Running } else { Phase::Pending };
    let (asked, held) = (&run.request.resources, &run.outcome.allocated);
    let (first, second) = if phase == Phase::Running { (held, asked) } else { (asked, held) };
    let resources = sledger_record::Resources {
        cpus: first.cpus.or(second.cpus),
        gpus: first.gpus.as_ref().or(second.gpus.as_ref()).cloned(),
        ..Default::default()
    };
    let tasks = run.id.tasks().unwrap_or(1);
    is_there.then(|| QueuedJob { association: Association::clone(&run.association), phase, resources, tasks })
}
