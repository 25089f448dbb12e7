//! Finds the value of the limit that a pending job's reason names.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use minicbor::{Decode, Encode};
use sledger_model::why::limit::{Limit, Owner};
use sledger_record::{Association, JobRecord, Text, Timestamp};
use sledger_site::{names, slurm_command::SlurmCommand};
use sledger_store::{CACHED, Store};

use super::live::{read_row, show};

/// For so long, what was found for one job holds for all like it, and Slurm is not asked again.
const KEPT_S: i64 = 300;
const PATIENCE: Duration = Duration::from_secs(5);
const DEEPEST_TREE: usize = 100;

#[derive(Default, Encode, Decode)]
struct Found {
    #[n(0)]
    since: i64,
    /// By the reason, and what of the job decides which limit that is.
    #[n(1)]
    words: BTreeMap<String, Option<Text>>,
}

/// For one poll. It asks for each table once, and only if a job waits for one of its limits.
pub struct Limits<'a> {
    store: &'a Store,
    cluster: &'a str,
    found: Found,
    has_news: bool,
    /// After one failure, nothing more is asked.
    has_failed: bool,
    /// The settings of each partition.
    partitions: Option<BTreeMap<String, BTreeMap<String, String>>>,
    /// For each limit, by the name of the QOS: its flags and its value.
    qos: BTreeMap<&'static str, BTreeMap<String, [String; 2]>>,
    /// For each limit, by account, user and partition: the parent account and the value.
    associations: BTreeMap<&'static str, BTreeMap<[String; 3], [String; 2]>>,
}

impl<'a> Limits<'a> {
    pub fn of(store: &'a Store, cluster: &'a str) -> Result<Self> {
        let now = Timestamp::now().0;
        let noted = store.note::<Vec<u8>>(&note(cluster))?.and_then(|bytes| minicbor::decode(&bytes).ok());
        let fresh = noted.filter(|found: &Found| (0..KEPT_S).contains(&(now - found.since)));
        let found = fresh.unwrap_or(Found { since: now, ..Found::default() });
        let (partitions, qos, associations) = Default::default();
        Ok(Self { store, cluster, found, has_news: false, has_failed: false, partitions, qos, associations })
    }

    /// A limit that cannot be found stays unknown. The job's reason still names it.
    pub fn complete(&mut self, job: &mut JobRecord) {
        let Some(held_by) = &mut job.request.held_by else { return };
        let Some(limit) = held_by.reason.as_deref().and_then(Limit::of) else { return };
        let Association { uid, account, partition, qos, .. } = &job.association;
        let own = (limit.owner == Owner::Association).then_some((uid, account));
        let key = format!("{limit:?} {partition:?} {qos:?} {own:?}");
        if !self.found.words.contains_key(&key) {
            let words = (!self.has_failed).then(|| self.find(limit, &job.association));
            self.has_failed |= matches!(words, Some(Err(_)));
            self.found.words.insert(key.clone(), words.and_then(Result::ok).flatten().map(Text::from));
            self.has_news = true;
        }
        held_by.limit = self.found.words[&key].clone();
    }

    pub fn finish(self) -> Result<()> {
        if self.has_news {
            let batch = self.store.batch()?;
            batch.set_note(&note(self.cluster), minicbor::to_vec(&self.found)?)?;
            batch.commit()?;
        }
        Ok(())
    }

    fn find(&mut self, limit: Limit, job: &Association) -> Result<Option<String>> {
        let mut all = Vec::new();
        for partition in job.partition.as_deref().unwrap_or_default().split(',') {
            let found = match limit.owner {
                Owner::Partition => Vec::from_iter(self.of_partition(limit, partition)?),
                Owner::Qos => Vec::from_iter(self.of_qos(limit, partition, job)?),
                Owner::Association => self.of_associations(limit, partition, job)?,
            };
            for words in found {
                all.extend((!all.contains(&words)).then_some(words));
            }
        }
        Ok(all.into_iter().reduce(|all, next| all + ", or " + &next))
    }

    fn partition_setting(&mut self, partition: &str, name: &str) -> Result<Option<String>> {
        if self.partitions.is_none() {
            let mut all = BTreeMap::new();
            let scontrol = SlurmCommand::new("scontrol", ["--all", "--oneliner", "show", "partition"]);
            for line in scontrol.timeout(PATIENCE).lines()? {
                let line = line?;
                let pairs = line.split(' ').filter_map(|word| word.split_once('='));
                let settings =
                    BTreeMap::from_iter(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
                all.extend(settings.get("PartitionName").cloned().map(|name| (name, settings)));
            }
            self.partitions = Some(all);
        }
        Ok(self.partitions.as_ref().and_then(|all| all.get(partition)?.get(name).cloned()))
    }

    fn of_partition(&mut self, limit: Limit, partition: &str) -> Result<Option<String>> {
        // A job may also have asked for more nodes than the partition has.
        let value = self.partition_setting(partition, limit.setting)?.filter(|value| value != "UNLIMITED");
        Ok(value.map(|value| format!("{}={value} of partition {partition}", limit.setting)))
    }

    /// The partition's QOS goes before the job's, unless that has the flag `OverPartQOS`.
    fn of_qos(&mut self, limit: Limit, partition: &str, job: &Association) -> Result<Option<String>> {
        let of_partition = self.partition_setting(partition, "QoS")?;
        if !self.qos.contains_key(limit.setting) {
            let rows = rows(show(&["qos", &format!("format=Name,Flags,{}", limit.setting)], None))?;
            self.qos.insert(
                limit.setting,
                rows.into_iter().map(|[name, flags, value]| (name, [flags, value])).collect(),
            );
        }
        let table = &self.qos[limit.setting];
        let own =
            job.qos.as_deref().unwrap_or_default().split(',').filter_map(|name| table.get_key_value(name));
        let mut in_order = Vec::from_iter(own);
        let goes_first = in_order.iter().any(|(_, [flags, _])| flags.contains("OverPartQOS"));
        if let Some(of_partition) = of_partition.and_then(|name| table.get_key_value(&name)) {
            in_order.insert(if goes_first { in_order.len() } else { 0 }, of_partition);
        }
        Ok(in_order
            .into_iter()
            .find_map(|(name, [_, value])| Some(format!("{} of QOS {name}", limit.in_words(value)?))))
    }

    /// The nearest `Max` limit holds, but every `Grp` limit up to the root does, and Slurm does not say which was met.
    fn of_associations(&mut self, limit: Limit, partition: &str, job: &Association) -> Result<Vec<String>> {
        if !self.associations.contains_key(limit.setting) {
            let format = format!("format=Account,User,Partition,ParentName,{}", limit.setting);
            let rows = rows(show(&["assoc", "WOPLimits", &format], Some(self.cluster)))?.into_iter();
            let table = rows.map(|[account, user, partition, parent, value]| {
                ([account, user, partition], [parent, value])
            });
            self.associations.insert(limit.setting, table.collect());
        }
        let table = &self.associations[limit.setting];
        let row = |key: [&str; 3]| table.get(&key.map(String::from));
        let account = job.account.as_deref().unwrap_or_default();
        let user = job.uid.and_then(|uid| names::person(uid).name).map(|name| name.to_ascii_lowercase());
        let of_user = user.and_then(|user| row([account, &user, partition]).or(row([account, &user, ""])));
        let of_user = of_user.and_then(|[_, value]| limit.in_words(value));
        let mut found =
            Vec::from_iter(of_user.map(|words| format!("{words} of its user in account {account}")));
        let lineage = std::iter::successors(Some(account), |name| Some(row([name, "", ""])?[0].as_str()));
        for name in lineage.take(DEEPEST_TREE) {
            let words = row([name, "", ""]).and_then(|[_, value]| limit.in_words(value));
            // A member may not know the budgets of the accounts above their own.
            let is_secret = name != account && limit.setting == "GrpTRESMins";
            let words = words.map(|words| if is_secret { limit.setting.into() } else { words });
            found.extend(words.map(|words| format!("{words} of account {name}")));
        }
        found.truncate(if limit.setting.starts_with("Grp") { usize::MAX } else { 1 });
        Ok(found)
    }
}

fn note(cluster: &str) -> String {
    format!("{CACHED}limits that jobs wait for on {cluster}")
}

fn rows<const N: usize>(options: Vec<String>) -> Result<Vec<[String; N]>> {
    let lines = SlurmCommand::new("sacctmgr", options).timeout(PATIENCE).lines()?;
    lines.map(|line| read_row("sacctmgr", &line?, '|', |cells| Ok(cells.map(String::from)))).collect()
}
