//! Reads the history of nodes, outages and reservations: from slurmdbd, or by looking at the controller again and again.

mod changes;
mod controller;
mod limits;
mod purges;
mod slurmdbd;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::unistd::Uid;
use sledger_model::{
    fact::{Body, Fact, FactQuery, Present},
    hosts,
    machine::{
        Covered, LONGEST_GAP_S, Node, Outage, Purged, ReadWhole, Reservation, Roster, Size, lengthened,
        span_of,
    },
    spans::Span,
};
use sledger_record::{Text, Timestamp, tres};
use sledger_site::{
    diagnostics::{remark, warn},
    names,
    settings::{self, RunningConf, has_slurmdbd, slurm_setting},
    slurm_command::SlurmCommand,
};
use sledger_store::Store;

use self::{
    changes::NodePoll,
    controller::SeenNode,
    purges::{Reading, Retention},
};
use super::sink::{Item, Sink};

/// Events reach slurmdbd late when it or the controller is busy.
const OVERLAP_S: i64 = 2 * 3600;
const IMPORT_TIMEOUT: Duration = Duration::from_secs(600);
const LOOK_TIMEOUT: Duration = Duration::from_secs(10);

/// Between two readings of the partitions' and QOS's limits.
const LIMITS_PAUSE_S: i64 = 600;

/// The subjects of [`Covered`].
const BY_IMPORT: &str = "import";
const BY_WATCHING: &str = "watching";

/// One cluster, and what the store has of it so far.
pub struct Machine {
    cluster: String,
    is_local: bool,
    covered: Vec<Fact>,
    lasting: Vec<Fact>,
    sizes: BTreeMap<Text, Size>,
    /// What is noted of purges, and else all the history that an earlier version has stored.
    purges: Vec<Fact>,
    unnoted: Vec<Fact>,
}

impl Machine {
    /// `None` if there is no Slurm here to name the cluster.
    pub fn of(store: Option<&Store>, named: Option<&str>) -> Result<Option<Self>> {
        let local = slurm_setting("ClusterName").map(|name| name.to_ascii_lowercase());
        let Some(cluster) = named.map(str::to_ascii_lowercase).or(local.clone()) else { return Ok(None) };
        let stored = |query: FactQuery| {
            let facts = store.map_or(Ok(Vec::new()), |store| store.facts(&query))?;
            anyhow::Ok(Vec::from_iter(facts.into_iter().filter(|fact| fact.cluster.as_str() == cluster)))
        };
        let without_end =
            |kinds: &[&str]| stored(FactQuery { since: Some(Timestamp(i64::MAX)), ..FactQuery::of(kinds) });
        let lasting = without_end(&[Roster::KIND, Outage::KIND, Reservation::KIND])?;
        let mut sizes = BTreeMap::new();
        for fact in without_end(&[Node::KIND])? {
            let size = fact.read::<Node>()?.and_then(|node| node.known_size().cloned());
            sizes.extend(size.map(|size| (fact.subject, size)));
        }
        let purges = stored(FactQuery::of(&[Purged::KIND, ReadWhole::KIND]))?;
        let history =
            FactQuery::of(&[Covered::KIND, Node::KIND, Roster::KIND, Outage::KIND, Reservation::KIND]);
        let unnoted = if purges.is_empty() { stored(history)? } else { Vec::new() };
        let covered = stored(FactQuery::of(&[Covered::KIND]))?;
        Ok(Some(Self {
            is_local: local.as_ref() == Some(&cluster),
            cluster,
            covered,
            lasting,
            sizes,
            purges,
            unnoted,
        }))
    }

    /// For a time whose jobs have all been imported. Jobs matter more, so a failure to read is only a warning.
    pub(super) fn import(&self, jobs: Span, sink: &mut Sink) -> Result<()> {
        if !sees_everything() {
            remark("PrivateData may hide jobs or nodes from you, so the history of the nodes is left out");
            return Ok(());
        }
        let now = Timestamp::now().0;
        match controller::ask_nodes((!self.is_local).then_some(&self.cluster), &self.sizes, LOOK_TIMEOUT * 6)
        {
            Ok(nodes) => {
                let mut all = self.limits(&nodes, now).into_iter().chain([self.present(&nodes, now)]);
                all.try_for_each(|present| sink.put_item(Item::Present(present)))?
            }
            Err(error) => warn(format_args!("the nodes' partitions are left out: {error:#}")),
        }
        let ask = || {
            anyhow::Ok((self.ask_slurmdbd(jobs.start, now, IMPORT_TIMEOUT)?, Retention::ask(IMPORT_TIMEOUT)?))
        };
        match ask() {
            Ok((told, retention)) => {
                let covering = self.covering(
                    BY_IMPORT,
                    &Reading { retention, at: now, span: jobs, has_all_jobs: false, told: &told },
                );
                return told.into_iter().chain(covering).try_for_each(|fact| sink.put_item(Item::Fact(fact)));
            }
            Err(error) => warn(format_args!("the history of the nodes is left out: {error:#}")),
        }
        Ok(())
    }

    /// For a dump, or one user's jobs: only what tells where sacct leaves GPUs out. No time counts as covered.
    pub(super) fn import_gpus(&self, since: i64, sink: &mut Sink) -> Result<()> {
        if self.is_local && !slurm_setting("GresTypes").is_some_and(|kinds| kinds.contains("gpu")) {
            return Ok(());
        }
        let now = Timestamp::now().0;
        let ask = || {
            let nodes = controller::ask_nodes(
                (!self.is_local).then_some(&self.cluster),
                &self.sizes,
                LOOK_TIMEOUT * 6,
            )?;
            anyhow::Ok((nodes, slurmdbd::ask(&self.cluster, [since.max(1), now], IMPORT_TIMEOUT)?))
        };
        match ask() {
            Ok((nodes, told)) => {
                sink.put_item(Item::Present(Present { is_whole: false, ..self.present(&nodes, now) }))?;
                let mut rosters = told.into_iter().filter(|fact| fact.kind.as_str() == Roster::KIND);
                rosters.try_for_each(|fact| sink.put_item(Item::Fact(fact)))
            }
            Err(error) => {
                warn(format_args!("GPUs that Slurm does not account for may show as 0: {error:#}"));
                Ok(())
            }
        }
    }

    fn present(&self, nodes: &[SeenNode], at: i64) -> Present {
        Present::whole(
            &self.cluster,
            Timestamp(at),
            nodes.iter().map(|seen| (seen.name.clone(), seen.node.clone())),
        )
    }

    /// Without them, advice says that it does not know the limits. So a failure needs no warning.
    fn limits(&self, nodes: &[SeenNode], at: i64) -> Vec<Present> {
        let remote = (!self.is_local).then_some(self.cluster.as_str());
        limits::ask(&self.cluster, remote, nodes, Timestamp(at), LOOK_TIMEOUT).map_or(Vec::new(), Vec::from)
    }

    fn covered_until(&self, subject: Option<&str>) -> Option<i64> {
        let own =
            self.covered.iter().filter(|fact| subject.is_none_or(|subject| fact.subject.as_str() == subject));
        own.map(|fact| span_of(fact).end).max()
    }

    /// That its time has been read, and how far slurmdbd had purged it. The latter comes first, since an import may be cut short.
    fn covering(&self, subject: &str, reading: &Reading) -> Vec<Fact> {
        let mut facts = reading.facts(&self.cluster, &self.purges, &self.unnoted);
        facts.push(lengthened(&self.covered, &self.cluster, subject, reading.span.clone(), &Covered {}));
        facts
    }

    /// What slurmdbd no longer lists as lasting has ended earlier than we asked, so we ask again from its start.
    fn ask_slurmdbd(&self, since: i64, now: i64, timeout: Duration) -> Result<Vec<Fact>> {
        let since = (since - OVERLAP_S).max(1);
        let unlisted = |facts: &[Fact]| {
            let key = |fact: &Fact| (fact.kind.clone(), fact.subject.clone(), fact.from);
            let listed = rustc_hash::FxHashSet::from_iter(facts.iter().map(key));
            Vec::from_iter(self.lasting.iter().filter(|fact| !listed.contains(&key(fact))))
        };
        let mut facts = slurmdbd::ask(&self.cluster, [since, now], timeout)?;
        if let Some(earliest) =
            unlisted(&facts).iter().map(|fact| fact.from.0).min().filter(|from| *from < since)
        {
            facts = slurmdbd::ask(&self.cluster, [earliest, now], timeout)?;
        }
        // The rest was purged, or dates from before the site had a slurmdbd.
        let last_known = Timestamp(self.covered_until(None).unwrap_or(since));
        let ended = unlisted(&facts)
            .into_iter()
            .map(|fact| Fact { until: Some(last_known.max(fact.from)), ..fact.clone() });
        facts.extend(Vec::from_iter(ended));
        Ok(facts)
    }
}

/// Brings the history in the store of the controller's plugin up to now, unless that was lately tried.
/// Any other store lacks the jobs that have ended since its last import, whose nodes would seem idle.
pub fn watch(store: &Store, pause_s: i64) -> Result<()> {
    // Failures count too, or every command would wait for a slurmdbd that is down.
    if !store.begin_if_due("looked at the nodes", pause_s)? {
        return Ok(());
    }
    let recorded = settings::controller_store().and_then(|dir| dir.canonicalize().ok());
    let is_recorded = recorded.is_some() && recorded == store.dir().and_then(|dir| dir.canonicalize().ok());
    let Some(machine) = is_recorded.then(|| Machine::of(Some(store), None)).transpose()?.flatten() else {
        return Ok(());
    };
    let (previous, at) = (machine.covered_until(Some(BY_WATCHING)), Timestamp::now().0);
    if previous >= Some(at) || !sees_everything() {
        return Ok(());
    }
    let nodes = controller::ask_nodes(None, &machine.sizes, LOOK_TIMEOUT)?;
    let mut retention = Retention::default();
    let (facts, since) = if has_slurmdbd() {
        let since = previous.unwrap_or(at);
        // slurmdbd keeps everything for at least an hour.
        if machine.purges.is_empty() || at - since > LONGEST_GAP_S {
            retention = Retention::ask(LOOK_TIMEOUT)?;
        }
        (machine.ask_slurmdbd(since, at, LOOK_TIMEOUT)?, since)
    } else {
        let look = NodePoll { cluster: &machine.cluster, at, previous, lasting: &machine.lasting };
        let since = previous.filter(|previous| at - previous <= LONGEST_GAP_S).unwrap_or(at);
        (look.changes(&nodes, &controller::ask_reservations(LOOK_TIMEOUT)?), since)
    };
    let are_limits_due = store.begin_if_due("read the limits", LIMITS_PAUSE_S)?;
    let limits = if are_limits_due { machine.limits(&nodes, at) } else { Vec::new() };
    let batch = store.batch()?;
    limits.iter().try_for_each(|present| batch.set_present(present))?;
    // Another sledger may have looked meanwhile, and the changes are those since the look before.
    if Machine::of(Some(store), None)?.is_some_and(|now| now.covered_until(Some(BY_WATCHING)) == previous) {
        batch.set_present(&machine.present(&nodes, at))?;
        let covering = machine.covering(
            BY_WATCHING,
            &Reading { retention, at, span: since..at, has_all_jobs: true, told: &facts },
        );
        facts.iter().chain(&covering).try_for_each(|fact| batch.add_fact(fact))?;
    }
    batch.commit().map(drop)
}

/// Those of this host's cluster, for a source that has none. Empty without a Slurm that answers.
pub fn local_limits() -> Vec<Fact> {
    // A portal asks for many pages.
    static LAST: Mutex<(i64, Vec<Fact>)> = Mutex::new((0, Vec::new()));
    let (mut last, now) = (LAST.lock().unwrap_or_else(PoisonError::into_inner), Timestamp::now());
    if now.0 - last.0 >= LIMITS_PAUSE_S {
        let ask = |cluster: String| {
            let nodes = controller::ask_nodes(None, &BTreeMap::new(), LOOK_TIMEOUT).ok()?;
            limits::ask(&cluster.to_ascii_lowercase(), None, &nodes, now, LOOK_TIMEOUT).ok()
        };
        let facts = |Present { cluster, kind, subjects, .. }| {
            let fact = move |(subject, body)| Fact {
                cluster: cluster.clone(),
                kind: kind.clone(),
                subject,
                from: now,
                until: None,
                body,
            };
            subjects.into_iter().map(fact)
        };
        *last = (
            now.0,
            slurm_setting("ClusterName").and_then(ask).into_iter().flatten().flat_map(facts).collect(),
        );
    }
    last.1.clone()
}

/// What `PrivateData` hides would pass for idle or absent.
fn sees_everything() -> bool {
    let sacctmgr = |words: &[&str]| SlurmCommand::new("sacctmgr", words).timeout(LOOK_TIMEOUT);
    let hides = |kinds: &str| {
        let kinds = kinds.to_ascii_lowercase();
        ["job", "node", "partition", "reservation", "event"].iter().any(|kind| kinds.contains(kind))
    };
    let slurmdbd_hides = || {
        let config = RunningConf::read(sacctmgr(&["show", "config"])).ok();
        config.as_ref().and_then(super::private_data::of_slurmdbd).is_none_or(hides)
    };
    let is_operator = || {
        let name = format!("name={}", names::me().name?);
        let command = sacctmgr(&["--noheader", "--parsable2", "show", "user", &name, "format=AdminLevel"]);
        each_line("sacctmgr", command, |level| Ok(Some(level != "None"))).ok()?.pop()
    };
    let me = Uid::effective();
    me.is_root()
        || settings::slurm_user() == Some(me.as_raw())
        || !(slurm_setting("PrivateData").is_some_and(|kinds| hides(&kinds))
            || has_slurmdbd() && slurmdbd_hides())
        || is_operator() == Some(true)
}

pub fn read_as_any_line(line: &str) {
    let _ = (controller::node(line), controller::partition(line), controller::seen_reservation(line));
    let _ = (limits::partition(line, &[]), limits::qos(line));
    let _ = (slurmdbd::event("lab", line), slurmdbd::reserved("lab", line));
}

fn each_line<T>(
    program: &str,
    command: SlurmCommand,
    read: impl Fn(&str) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let mut found = Vec::new();
    for line in command.lines()? {
        let line = line?;
        if !line.trim().is_empty() {
            found.extend(read(&line).with_context(|| format!("{program} printed {line:.200}"))?);
        }
    }
    Ok(found)
}

fn reservation(nodes: &str, list: &str, flags: &str, planned_end: i64) -> Result<Reservation> {
    let has = |flag: &str| flags.split(',').any(|own| own == flag);
    hosts::each(nodes, |_| ())?;
    let size = tres::parse(list)?.into();
    Ok(Reservation {
        nodes: nodes.into(),
        size,
        is_maintenance: has("MAINT"),
        ignores_jobs: has("IGNORE_JOBS"),
        planned_end,
    })
}
