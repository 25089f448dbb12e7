//! Slurm's accounts: their limits, their members and their parents.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use sledger_record::{Text, tres};

use super::known;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    pub cpus: Option<u64>,
    /// GrpTRES's GPUs by type, and under `None` its limit on all together.
    pub gpus: BTreeMap<Option<Text>, u64>,
    pub parent: Option<Text>,
}

#[derive(Clone, Debug, Default)]
pub struct Accounts {
    pub by_name: BTreeMap<Text, Account>,
    pub of_user: BTreeMap<Text, BTreeSet<Text>>,
    pub default_of_user: BTreeMap<Text, Text>,
}

impl Accounts {
    /// One row of `sacctmgr show assoc`: an account's own, or a member's.
    pub(super) fn add(&mut self, name: &str, user: &str, limits: &str, parent: &str) -> Result<()> {
        if !user.is_empty() {
            self.of_user.entry(user.into()).or_default().insert(name.into());
            return Ok(());
        }
        let mut account = Account { parent: known(parent).map(Text::from), ..Account::default() };
        for limit in limits.to_ascii_lowercase().split(',').map(str::trim).filter(|limit| !limit.is_empty()) {
            let Some((resource, amount)) = limit.split_once('=') else {
                bail!("{limit:?} is no limit of GrpTRES")
            };
            let amount =
                || tres::parse_size(amount, 1).ok_or_else(|| anyhow::anyhow!("{limit:?} has no count"));
            match resource.split_once(':').map_or((resource, None), |(name, kind)| (name, Some(kind))) {
                ("cpu", _) => account.cpus = Some(amount()?),
                ("gres/gpu", kind) => account.gpus.extend([(kind.map(Text::from), amount()?)]),
                _ => {}
            }
        }
        if self.by_name.insert(name.into(), account.clone()).is_some_and(|earlier| earlier != account) {
            bail!("the account {name} comes twice with different limits: ask sacctmgr for one cluster only");
        }
        Ok(())
    }

    /// The account, then its parent, and so on up to the root.
    pub fn lineage<'a>(&'a self, name: &'a Text) -> impl Iterator<Item = (&'a Text, &'a Account)> {
        const DEEPEST: usize = 100;
        let entry = |name: &Text| self.by_name.get_key_value(name);
        std::iter::successors(entry(name), move |(_, account)| entry(account.parent.as_ref()?)).take(DEEPEST)
    }
}
