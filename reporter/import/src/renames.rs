//! Follows `sacctmgr modify user set NewName`, also into the runs that are purged or pruned, or that no import asks for again.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use sledger_model::{
    fact::{Body, Fact, FactQuery},
    query::{Filter, Ledger, Viewer},
    run::RunDetail,
    table::human::{count, printable},
    user_name::{self, Renamed},
};
use sledger_record::{Association, JobRecord, Provenance, Text, Timestamp};
use sledger_site::{
    diagnostics::{heed_damage, remark},
    settings::{has_slurmdbd, slurm_setting},
    slurm_command::SlurmCommand,
};
use sledger_store::Store;

use super::{accounts::WATCH_INTERVAL_S, live::in_utc};

const PATIENCE: Duration = Duration::from_secs(60);

/// Each reading reaches this far behind the last, for the sake of clocks that are wrong.
const OVERLAP_S: i64 = 7 * 86_400;

const ARE_APPLIED: &str = "the runs have their users' new names";

const RUNS_AT_ONCE: usize = 2000;

/// Follows this cluster's, unless that was lately tried.
pub fn watch(store: &Store) -> Result<()> {
    if has_slurmdbd() && store.begin_if_due("asked for the renamings", WATCH_INTERVAL_S)? {
        read(store, None)?;
        // A note, so that work which was interrupted is taken up again.
        if store.note::<bool>(ARE_APPLIED)? == Some(false) {
            apply(store)?.into_iter().for_each(remark);
        }
    }
    Ok(())
}

/// Stores those in slurmdbd's transactions, for this cluster unless another is named.
pub fn read(store: &Store, other_cluster: Option<&str>) -> Result<()> {
    let cluster = other_cluster.map(str::to_owned).or_else(|| slurm_setting("ClusterName"));
    let Some(cluster) = cluster.filter(|_| has_slurmdbd()).map(|name| name.to_ascii_lowercase()) else {
        return Ok(());
    };
    let (note, now) = (format!("read the renamings of {cluster}"), Timestamp::now().0);
    let start = store
        .note::<i64>(&note)?
        .filter(|last| *last <= now)
        .map(|last| format!("Start={}", in_utc(last - OVERLAP_S)));
    let words = [
        "--noheader",
        "--parsable2",
        "show",
        "transactions",
        "Action=Modify Users",
        "format=Time,Where,Info",
    ];
    let command = SlurmCommand::new("sacctmgr", words.map(String::from).into_iter().chain(start));
    let ask = || command.in_utc().timeout(PATIENCE).lines()?.collect::<Result<Vec<_>>>();
    let lines = ask().context("Slurm's renamed users could not be read")?;

    let known = store.facts(&FactQuery::of(&[Renamed::KIND]))?;
    let new = Vec::from_iter(
        lines.iter().filter_map(|line| renaming(&cluster, line)).filter(|fact| !known.contains(fact)),
    );
    let batch = store.batch()?;
    new.iter().try_for_each(|fact| batch.add_fact(fact))?;
    batch.set_note(&note, now)?;
    if !new.is_empty() {
        batch.set_note(ARE_APPLIED, false)?;
    }
    batch.commit()?;
    // One of them may have shown whose runs are a forgotten person's.
    if new.is_empty() { Ok(()) } else { store.erase_traces() }
}

/// Reads `1798894443|(name='alice')|name='alicia'`. Other changes to users give `None`.
fn renaming(cluster: &str, line: &str) -> Option<Fact> {
    let (time, rest) = line.split_once("|(name='")?;
    let (old, changes) = rest.split_once("')|")?;
    let new =
        changes.split(", ").find_map(|change| change.trim().strip_prefix("name='")?.strip_suffix('\''))?;
    let at = Timestamp(time.trim().parse().ok()?);
    (!old.contains('\'')).then(|| Fact::new(cluster, old, (at, None), &Renamed { to: new.into() }))
}

/// Gives each stored run whose owner was renamed a record that says so. Says what it did.
pub fn apply(store: &Store) -> Result<Option<String>> {
    let mut renamings = Vec::new();
    for fact in store.facts(&FactQuery::of(&[Renamed::KIND]))? {
        renamings.extend(fact.read::<Renamed>()?.map(|Renamed { to }| (fact, to)));
    }
    let Some(dir) = store.dir().filter(|_| !renamings.is_empty()) else { return Ok(None) };
    renamings.sort_by_key(|(fact, _)| fact.from);
    let users = Vec::from_iter(renamings.iter().map(|(fact, _)| fact.subject.clone()));

    let (mut waiting, mut runs, mut names) = (Vec::new(), 0, BTreeSet::new());
    let write = |records: &mut Vec<JobRecord>| {
        store.let_waiting_writers_in();
        let mut batch = store.batch()?;
        batch.add_all(records.drain(..).map(Into::into))?;
        batch.commit().map(drop)
    };
    Store::open(dir)?
        .view(Viewer::Admin)
        .scan_details(&Filter { users: users.clone(), ..Filter::default() }.into(), &mut |detail| {
            let Some(record) = correction(&detail, &renamings) else { return Ok(()) };
            names.extend(
                detail
                    .run
                    .association
                    .user
                    .iter()
                    .zip(&record.association.user)
                    .map(|(old, new)| format!("{old} -> {new}")),
            );
            runs += 1;
            waiting.push(record);
            if waiting.len() == RUNS_AT_ONCE { write(&mut waiting) } else { Ok(()) }
        })
        .map(heed_damage)?;
    store.in_bulk(|| write(&mut waiting))?;
    let mut batch = store.batch()?;
    let had_old_name =
        |it: &Association| it.user.iter().any(|own| users.iter().any(|old| user_name::is_same(old, own)));
    runs += batch.change_pruned_owners(had_old_name, |job| {
        if let Some((name, said_ms)) = new_name(&job.association, (job.submit, job.said_ms()), &renamings) {
            names.extend(job.association.user.replace(name.clone()).map(|old| format!("{old} -> {name}")));
            job.provenance = Some(Provenance { said_ms, ..Provenance::default() });
        }
    })?;
    batch.set_note(ARE_APPLIED, true).and_then(|()| batch.commit())?;
    if runs == 0 {
        return Ok(None);
    }
    let names = Vec::from_iter(names).join(", ");
    Ok(Some(format!(
        "{} took the name that slurmdbd has given their user: {}",
        count(runs, "run"),
        printable(&names)
    )))
}

/// With when that counts as said. `renamings` are in the order of time.
fn new_name<'a>(
    Association { cluster, user, .. }: &Association,
    (submit, said_ms): (Option<Timestamp>, Option<i64>),
    renamings: &'a [(Fact, Text)],
) -> Option<(&'a Text, i64)> {
    let (cluster, user, submit) = (cluster.as_ref()?, user.as_ref()?, submit?);
    let (mut name, mut said_ms) = (None::<&Text>, said_ms.unwrap_or(i64::MIN));
    for (place, (fact, to)) in renamings.iter().enumerate() {
        let at_ms = fact.from.0.saturating_mul(1000);
        // If another user was renamed to this name since, what slurmdbd said afterwards may be of that user.
        let is_taken = renamings[place..].iter().any(|(_, later)| *later == fact.subject);
        let is_theirs = submit <= fact.from && !(is_taken && said_ms > at_ms + 1000);
        if is_theirs
            && fact.cluster.eq_ignore_ascii_case(cluster)
            && user_name::is_same(&fact.subject, name.unwrap_or(user))
        {
            (name, said_ms) = (Some(to), at_ms.max(said_ms.saturating_add(1)));
        }
    }
    name.filter(|name| !user_name::is_same(name, user)).map(|name| (name, said_ms))
}

fn correction(
    RunDetail { run, job_records, .. }: &RunDetail,
    renamings: &[(Fact, Text)],
) -> Option<JobRecord> {
    let Association { cluster, uid, .. } = &*run.association;
    let named = job_records.iter().filter(|record| record.association.user.is_some());
    let times =
        (run.submit.filter(|_| run.outcome.is_finished()), named.filter_map(JobRecord::said_ms).max());
    new_name(&run.association, times, renamings).map(|(name, said_ms)| JobRecord {
        id: run.id.clone(),
        submit: run.submit,
        association: Association {
            cluster: cluster.clone(),
            user: Some(name.clone()),
            uid: *uid,
            ..Association::default()
        },
        provenance: Some(Provenance { said_ms, is_live: Some(true), ..Provenance::default() }),
        ..JobRecord::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_name_is_a_renaming() {
        let fact = renaming("lab", "1798894443|(name='alice')|admin_level=2, name='alicia'").unwrap();
        assert_eq!((fact.subject.as_str(), fact.from.0), ("alice", 1_798_894_443));
        assert_eq!(fact.read::<Renamed>().unwrap().unwrap().to.as_str(), "alicia");
        for other in ["1798894444|(name='bob')|admin_level=2", "1|(name='a' || name='b')|name='c'", ""] {
            assert_eq!(renaming("lab", other), None);
        }
    }
}
