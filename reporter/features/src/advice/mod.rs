//! What to request next time, for each recurring job.

mod asked;
mod backtest;
mod evidence;
mod finding;
mod history;
pub mod html;
mod margins;
mod question;
pub mod script;
mod sizing;
#[cfg(test)]
mod tests;
pub mod text;
pub mod workflow;

use anyhow::Result;
use sledger_model::{
    answer::{Caveat, Caveats},
    inquiry::Inquiry,
    query::Filter,
    run::Run,
    table::{Column, Value},
};
use sledger_record::{Seconds, Text};

pub use self::{
    asked::MOST_THREADS,
    backtest::{Backtest, Score},
    finding::Finding,
    history::{Advisor, Owner, named, owner, remark_on_hidden_runs},
    question::Question,
    sizing::Advice,
};

/// Unless another number is asked for, fewer runs are no reason to ask for less.
pub const MIN_RUNS: u32 = 3;

/// The row of `sledger advise` for the recurring job that this run belongs to, if that has advice.
pub fn for_job(inquiry: Inquiry, run: &Run) -> Result<Option<Recommendation>> {
    let Some(Owner { user, name, cluster }) = owner(run) else { return Ok(None) };
    let [users, clusters] = [&user, &cluster].map(|own| Vec::from_iter(own.clone()));
    let (filter, met) =
        (Filter { users, clusters, since: run.first_seen(), ..Filter::default() }, Caveats::default());
    let advisor = Advisor::of_name(inquiry.telling(&met), &filter, name)?.with_limits(inquiry)?;
    // The job itself is whole, whatever became of older ones.
    inquiry.caveats.extend(met.so_far().into_iter().filter(|caveat| !matches!(caveat, Caveat::Pruned(_))));
    Ok(advisor
        .into_rows(MIN_RUNS)
        .find(|row| row.user == user && row.cluster() == cluster.as_ref() && row.advice.has_any()))
}

pub struct Recommendation {
    pub user: Option<Text>,
    pub name: Text,
    /// Whether the user has run a job of this name on several clusters.
    pub has_namesakes: bool,
    pub advice: Advice,
}

impl Recommendation {
    pub fn cluster(&self) -> Option<&Text> {
        self.advice.asked.association.cluster.as_ref()
    }

    /// With the cluster, where that tells it from another.
    pub fn title(&self) -> String {
        let cluster = self.cluster().filter(|_| self.has_namesakes);
        cluster.map_or(self.name.to_string(), |cluster| format!("{} on {cluster}", self.name))
    }

    /// Of any row that has one.
    pub fn columns<R: AsRef<Self>>() -> Vec<Column<R>> {
        let column = Column::<R>::new;
        // In the units that sbatch takes.
        fn whole(finding: &Finding) -> Option<u64> {
            let step = [margins::MIB, 60.0, 1.0][finding.resource as usize];
            finding.request().map(|request| margins::round_up(request, step) as u64)
        }
        vec![
            column("user", "USER", |row| row.as_ref().user.as_ref().into()),
            column("name", "NAME", |row| (&row.as_ref().name).into()),
            column("runs", "RUNS", |row| row.as_ref().advice.runs().into()),
            column("mem_bytes", "MEM", |row| {
                whole(&row.as_ref().advice.memory).map_or(Value::Unknown, Value::Bytes)
            }),
            column("time_limit_s", "TIME", |row| whole(&row.as_ref().advice.time).map(Seconds).into()),
            column("cpus", "CPUS", |row| whole(&row.as_ref().advice.cpus).into()),
            column("gpu_used", "GPU USED", |row| row.as_ref().advice.uses_gpus.into()),
            column("saved_mem_gib_hours", "SAVED GiB HOURS", |row| row.as_ref().advice.memory.saved.into()),
            column("saved_limit_hours", "SAVED LIMIT HOURS", |row| row.as_ref().advice.time.saved.into()),
            column("saved_cpu_hours", "SAVED CPU HOURS", |row| row.as_ref().advice.cpus.saved.into()),
            column("saved_gpu_hours", "SAVED GPU HOURS", |row| row.as_ref().advice.idle_gpu_hours().into()),
            column("mem_evidence", "MEM EVIDENCE", |row| row.as_ref().advice.memory.to_string().into()),
            column("time_evidence", "TIME EVIDENCE", |row| row.as_ref().advice.time.to_string().into()),
            column("cpu_evidence", "CPU EVIDENCE", |row| row.as_ref().advice.cpus.to_string().into()),
            column("cluster", "CLUSTER", |row| row.as_ref().cluster().into()),
        ]
    }
}

impl AsRef<Self> for Recommendation {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// The `limit` rows with advice that matter most, how many have advice, and how many have none.
pub fn most_pressing(
    rows: impl Iterator<Item = Recommendation>,
    limit: usize,
) -> (Vec<Recommendation>, u64, u64) {
    let (mut kept, mut advised, mut unadvised) = (Vec::new(), 0, 0);
    let trim = |kept: &mut Vec<Recommendation>| {
        kept.sort_by(|a, b| b.advice.urgency().total_cmp(&a.advice.urgency()));
        kept.truncate(limit);
    };
    for row in rows {
        *if row.advice.has_any() { &mut advised } else { &mut unadvised } += 1;
        kept.push(row);
        if kept.len() > limit.saturating_mul(2).max(1000) {
            trim(&mut kept);
        }
    }
    trim(&mut kept);
    (kept, advised, unadvised)
}
