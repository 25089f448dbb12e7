//! Asks Slurm for its accounts: their parents, people and `GrpTRESMins`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use nix::unistd::Uid;
use sledger_model::{
    accounts::from_slurm::{Counter, Counting, Limits, People, Placement, TresMinutes},
    fact::{Fact, Present},
};
use sledger_record::{Text, Timestamp, tres};
use sledger_site::{
    names,
    settings::{RunningConf, has_slurmdbd, slurm_setting},
    slurm_command::{SlurmCommand, sacctmgr_rows},
};
use sledger_store::Store;

use super::{ready, sink::Item};

const PATIENCE: Duration = Duration::from_secs(30);

pub(super) const WATCH_INTERVAL_S: i64 = 300;

/// What could be found out, and why the rest could not.
#[derive(Default)]
pub(super) struct AccountsReading {
    pub items: Vec<Item>,
    pub failure: Option<anyhow::Error>,
}

#[derive(Default)]
struct Account {
    parent: Option<Text>,
    members: Vec<Text>,
    minutes: TresMinutes,
}

impl AccountsReading {
    /// At this cluster, unless another is named. Without slurmdbd there is nothing to see.
    pub fn at_accounts(other_cluster: Option<&str>) -> Self {
        let cluster = other_cluster.map(str::to_owned).or_else(|| slurm_setting("ClusterName"));
        let Some(cluster) = cluster.filter(|_| has_slurmdbd()) else { return Self::default() };
        let mut items = Vec::new();
        let asked = ask(&cluster.to_ascii_lowercase(), other_cluster.is_some(), &mut items);
        Self { items, failure: asked.context("Slurm's accounts could not all be read").err() }
    }
}

/// Reads this cluster's accounts into the store, unless that was lately tried. A failure waits its turn too.
pub fn watch(store: &Store) -> Result<()> {
    if !store.begin_if_due("asked for the accounts", WATCH_INTERVAL_S)? {
        return Ok(());
    }
    store.sync_tree_copy()?;
    let AccountsReading { items, failure } = AccountsReading::at_accounts(None);
    let mut batch = store.batch()?;
    items.into_iter().try_for_each(|item| ready::add(item.into(), &mut batch))?;
    batch.commit()?;
    store.sync_tree_copy()?;
    failure.map_or(Ok(()), Err)
}

fn ask(cluster: &str, is_other: bool, items: &mut Vec<Item>) -> Result<()> {
    let (is_whole, at) = (sees_all()?, Timestamp::now());
    let accounts = ask_associations(cluster)?;
    // A cluster always has `root`, so no answer is no news.
    if accounts.is_empty() {
        return Ok(());
    }
    let mut put = |present| items.push(Item::Present(Present { is_whole, ..present }));
    let placed = accounts.iter().map(|(name, it)| (name.clone(), Placement { parent: it.parent.clone() }));
    put(Present::whole(cluster, at, placed));
    if is_whole {
        put(Present::whole(cluster, at, ask_people(&accounts)?));
    }

    let other = is_other.then(|| format!("--clusters={cluster}"));
    let limited = Vec::from_iter(accounts.iter().filter(|(_, account)| !account.minutes.is_empty()));
    let counting = if limited.is_empty() { Counting::Fading } else { ask_counting(other.clone())? };
    let limits =
        |(name, it): (&Text, &Account)| (name.clone(), Limits { minutes: it.minutes.clone(), counting });
    match is_whole {
        true => put(Present::whole(cluster, at, limited.iter().copied().map(limits))),
        // Only so is a limit that was lifted told from one that is hidden.
        false => put(Present::whole(cluster, at, accounts.iter().map(limits))),
    }
    if counting == Counting::Fading {
        return Ok(());
    }
    let options = ["--noheader", "--parsable2", "--format=Account,User,GrpTRESRaw"].map(String::from);
    for [name, user, counted] in
        SlurmCommand::new("sshare", options.into_iter().chain(other)).timeout(PATIENCE).rows()?
    {
        let Some(account) = accounts.get(&name).filter(|_| user.is_empty()) else { continue };
        let mut minutes = tres_minutes(&counted)?;
        minutes.retain(|(tres, _)| account.minutes.iter().any(|(limited, _)| limited == tres));
        if !minutes.is_empty() {
            items.push(Item::Fact(Fact::new(cluster, &name, (Timestamp(0), None), &Counter { at, minutes })));
        }
    }
    Ok(())
}

/// With `PrivateData`, slurmdbd shows all but operators only the accounts above their own.
fn sees_all() -> Result<bool> {
    if Uid::effective().is_root() {
        return Ok(true);
    }
    // slurmdbd's own settings come last.
    let config = RunningConf::read(SlurmCommand::new("sacctmgr", ["show", "config"]).timeout(PATIENCE))?;
    let hides = |kinds: &str| kinds.contains("user") || kinds.contains("account");
    let (me, last) = (names::me(), |key| config.all(key).last());
    if super::private_data::of_slurmdbd(&config).is_some_and(|kinds| !hides(kinds))
        || last("SlurmUser") == Some(&me.uid.to_string())
    {
        return Ok(true);
    }
    let Some(name) = me.name else { return Ok(false) };
    let levels = sacctmgr_rows(&["user", &format!("name={name}"), "format=AdminLevel"])?;
    Ok(levels.iter().any(|[level]| ["Operator", "Administrator"].contains(&level.as_str())))
}

fn ask_associations(cluster: &str) -> Result<BTreeMap<Text, Account>> {
    let (mut accounts, cluster) = (BTreeMap::<Text, Account>::new(), format!("cluster={cluster}"));
    let format = "format=Account,User,ParentName,GrpTRESMins";
    for [name, user, parent, minutes] in sacctmgr_rows(&["assoc", &cluster, "WOPLimits", format])? {
        let account = accounts.entry(name).or_default();
        match user.is_empty() {
            true => (account.parent, account.minutes) = (Text::non_empty(&parent), tres_minutes(&minutes)?),
            false => account.members.push(user),
        }
    }
    Ok(accounts)
}

fn ask_people(accounts: &BTreeMap<Text, Account>) -> Result<Vec<(Text, People)>> {
    let listed = sacctmgr_rows(&["account", "WithCoord", "format=Account,Coordinators"])?;
    let listed = BTreeMap::from_iter(listed.into_iter().map(|[account, users]| (account, users)));
    let of = |account: &Text| listed.get(account).into_iter().flat_map(|users| users.split_terminator(','));
    let people = |(name, account): (&Text, &Account)| {
        // sacctmgr lists a coordinator for every account below theirs. As such they would see the past of one that moves in.
        let is_own = |user: &&str| account.parent.iter().flat_map(of).all(|above| above != *user);
        let (mut members, mut coordinators) =
            (account.members.clone(), Vec::from_iter(of(name).filter(is_own).map(Text::from)));
        for users in [&mut members, &mut coordinators] {
            users.sort();
            users.dedup();
        }
        (name.clone(), People { members, coordinators })
    };
    Ok(accounts.iter().map(people).collect())
}

fn ask_counting(other_cluster: Option<String>) -> Result<Counting> {
    let words = other_cluster.into_iter().chain(["show", "config"].map(String::from));
    let config = RunningConf::read(SlurmCommand::new("scontrol", words).timeout(PATIENCE))?;
    let setting = |key| config.all(key).next().unwrap_or_default().trim();
    // Only priority/multifactor counts usage, and scontrol gives a half-life only for it.
    Ok(match (setting("PriorityDecayHalfLife"), setting("PriorityUsageResetPeriod")) {
        ("00:00:00", "DAILY") => Counting::Daily,
        ("00:00:00", "WEEKLY") => Counting::Weekly,
        ("00:00:00", "MONTHLY") => Counting::Monthly,
        ("00:00:00", "QUARTERLY") => Counting::Quarterly,
        ("00:00:00", "YEARLY") => Counting::Yearly,
        ("00:00:00", _) => Counting::ForEver,
        _ => Counting::Fading,
    })
}

/// Reads `cpu=600,mem=20G`.
pub fn tres_minutes(list: &str) -> Result<TresMinutes> {
    let read = |item: &str| {
        let (name, amount) = item.split_once('=')?;
        Some((name.into(), amount.parse().ok().or_else(|| Some(tres::parse_size(amount, 1)? >> 20))?))
    };
    list.split_terminator(',')
        .map(read)
        .collect::<Option<_>>()
        .with_context(|| format!("{list:?} is no list of TRES"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minutes_are_read_with_memory_in_mib() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let (cpus, gib) = (random.u64(..), random.u64(..1 << 30));
            let read = tres_minutes(&format!("cpu={cpus},mem={gib}G")).unwrap();
            assert_eq!(read, [("cpu".into(), cpus), ("mem".into(), gib * 1024)]);
        }
        assert!(tres_minutes("").unwrap().is_empty() && tres_minutes("cpu").is_err());
    }
}
