//! Asks sacct for a workflow's jobs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use sledger_model::{
    fact::Fact,
    query::{Filter, JobSelector, Ledger, Viewer},
    run::Run,
    workflow::{Accounting, Submission},
};
use sledger_record::{JobRecord, Text, Timestamp};
use sledger_site::diagnostics::heed_damage;
use sledger_store::Store;

use crate::live::{fetch_jobs, fetch_named};

pub struct AskSacct;

impl Accounting for AskSacct {
    fn limits(&self) -> Vec<Fact> {
        crate::machine::local_limits()
    }

    /// One call for each cluster.
    fn runs_of(&self, submissions: &[&Submission], clusters: &[Text]) -> Result<Vec<Run>> {
        let default = if let [only] = clusters { Some(only.as_str()) } else { None };
        let mut by_cluster = BTreeMap::<_, BTreeSet<_>>::new();
        for submission in submissions {
            // An array's own id finds all its tasks, also those that have not started.
            let id = JobSelector { lead: submission.job.lead(), member: None };
            by_cluster.entry(submission.cluster.as_deref().or(default)).or_default().insert(id);
        }
        let mut records = Vec::new();
        for (cluster, ids) in by_cluster {
            records.extend(fetch_jobs(&Vec::from_iter(ids), cluster)?);
        }
        merged(records, &Filter::default())
    }

    fn runs_named(&self, name: &str, since: Timestamp, filter: &Filter) -> Result<Vec<Run>> {
        merged(
            fetch_named(name, since, &filter.clusters)?,
            &Filter { clusters: Vec::new(), ..filter.clone() },
        )
    }
}

fn merged(records: Vec<JobRecord>, filter: &Filter) -> Result<Vec<Run>> {
    let store = Store::temporary()?;
    let mut batch = store.batch()?;
    batch.add_all(records.into_iter().map(Into::into))?;
    batch.commit()?;
    let mut runs = Vec::new();
    store
        .view(Viewer::Admin)
        .scan(&filter.clone().into(), &mut |run| {
            runs.push(run.clone());
            Ok(())
        })
        .map(heed_damage)?;
    Ok(runs)
}
