//! Which jobs are counted, and which labs are shown.

use anyhow::{Result, bail};
use sledger_model::{
    accounts::{AccountId, Subtree},
    answer::{Caveat, Caveats},
    query::Filter,
    queue::QueuedJob,
    table::human::count,
};
use sledger_record::{Association, Seconds, Text, Timestamp};
use sledger_site::settings;

use super::{Census, Counted, Lab, queued_at};
use crate::selection::Selection;

/// The queue at a past moment, of all users and accounts that the viewer may see.
pub fn queue_at(moment: Timestamp, selection: &Selection) -> Result<Vec<QueuedJob>> {
    let (clusters, caveats) = (selection.filter.clusters.clone(), selection.inquiry.caveats);
    let filter =
        Filter { since: Some(moment), until: Some(moment + Seconds(1)), clusters, ..Filter::default() };
    let (mut jobs, mut uncounted) = (Vec::new(), 0);
    selection.scan_query(&filter.into(), |run| {
        uncounted += u64::from(run.id.tasks().is_none());
        jobs.extend(queued_at(run, moment));
        Ok(())
    })?;
    if uncounted > 0 {
        caveats.add(Caveat::Unknown(format!(
            "{} counted as one task: Slurm did not say how many waited",
            count(uncounted, "array")
        )));
    }
    if jobs.iter().any(|job| job.association.cluster != jobs[0].association.cluster) {
        caveats.add(Caveat::Remark("these jobs are from several clusters; --cluster chooses one".into()));
    }
    Ok(jobs)
}

impl Census<'_> {
    /// The labs that the filter chooses. `is_whole` says that the jobs are everyone's.
    pub fn chosen(
        &self,
        jobs: Vec<QueuedJob>,
        filter: &Filter,
        is_whole: bool,
        caveats: &Caveats,
    ) -> Result<Vec<Lab>> {
        check_counts(&jobs, self.counted, caveats)?;
        let mut labs = filtered(self, jobs, filter)?;
        if !is_whole {
            let partial = "only the jobs that you may see are counted, so a lab may hold more, and what it has \
                           free is unknown";
            caveats.add(Caveat::Unknown(partial.into()));
            labs.retain(|lab| !lab.users.is_empty());
            labs.iter_mut().for_each(|lab| lab.free = None);
        }
        Ok(labs)
    }
}

/// Unknown is not zero.
fn check_counts(jobs: &[QueuedJob], counted: Counted, caveats: &Caveats) -> Result<()> {
    let is_unknown = |job: &&QueuedJob| match counted {
        Counted::Cpus => job.resources.cpus.is_none(),
        _ => job.resources.gpus.is_none(),
    };
    match jobs.iter().filter(is_unknown).count() {
        0 => {}
        all if all == jobs.len() => {
            bail!("no job says what it holds: that needs the column AllocTRES or tres-alloc")
        }
        some => caveats.add(Caveat::Unknown(format!(
            "{} left out, for lack of a list of TRES",
            count(some as u64, "job")
        ))),
    }
    Ok(())
}

/// Filters choose what is shown. What a lab has free still follows from all its jobs.
fn filtered(census: &Census, mut jobs: Vec<QueuedJob>, filter: &Filter) -> Result<Vec<Lab>> {
    let mut labs = census.labs(&jobs);
    let of_jobs =
        Filter { accounts: Vec::new(), clusters: Vec::new(), under: Subtree::default(), ..filter.clone() };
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
    if !filter.under.is_empty() {
        // Slurm's tree is at hand here with the quotas, and speaks first.
        let under = filter.under.in_tree(&settings::tree()?);
        let is_top = |name: &Text| under.tops().contains(&AccountId::new(None, name));
        let is_under =
            |name: &Text| match census.accounts.by_name.get(name).is_some_and(|it| it.parent.is_some()) {
                true => census.accounts.lineage(name).any(|(name, _)| is_top(name)),
                false => under.has_now(&AccountId::new(None, name)),
            };
        labs.retain(|lab| lab.name.as_ref().is_some_and(is_under));
    }
    Ok(labs)
}
