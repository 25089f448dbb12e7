//! A job's requested and allocated resources.
//!
//! Slurm's resource lists have GPUs only where slurmdbd tracks them, so GPUs come from the job's GRES.

use sledger_record::{Bytes, Gpus, Resources, Text, tres};

use crate::{
    job::{Gres, Job},
    slurm::NO_VALUE,
};

pub fn allocated(job: &Job) -> Resources {
    let mut allocated =
        resources(job.allocated_tres.text(), job.allocated_gres.as_deref(), |gres| gres.total);
    allocated.other_tres = by_name(job.allocated_tres_by_name.text()).other_tres;
    // The list leaves out a billing below 1. If the two differ otherwise, it is the list that Slurm charges.
    let whole = job.billing as u32;
    if job.billing >= 0.0 && whole < NO_VALUE && whole == allocated.billing.unwrap_or(0) {
        allocated.billing = Some(whole);
        let millionths = Some((job.billing * 1e6).round() as u64);
        allocated.billing_millionths = millionths.filter(|_| millionths != allocated.exact_billing());
    }
    allocated
}

fn by_name(list: Option<Text>) -> Resources {
    list.and_then(|list| tres::parse(&list).ok()).unwrap_or_default()
}

pub fn requested(job: &Job) -> Resources {
    // The scheduler overwrites `total` whenever it considers the job.
    let times =
        |count: u64, units: u32| if units < NO_VALUE { count.saturating_mul(units.into()) } else { 0 };
    let asked = |gres: &Gres| {
        let counts = [
            gres.per_job,
            times(gres.per_task, job.tasks_requested),
            times(gres.per_node, job.nodes_requested),
        ];
        counts.into_iter().find(|count| *count > 0).unwrap_or(gres.total)
    };
    let mut requested = resources(job.requested_tres.text(), job.requested_gres.as_deref(), asked);
    let tracked = by_name(job.requested_tres_by_name.text());
    // An exclusive job's GRES request grows to the whole node, but the tracked list keeps the user's.
    if requested.gpu_count() != Some(0)
        && tracked.gpu_count() > Some(0)
        && tracked.gpu_count() != requested.gpu_count()
    {
        requested.gpus = tracked.gpus;
    }
    Resources { other_tres: tracked.other_tres, ..requested }
}

fn resources(tres: Option<Text>, gres: Option<&[Gres]>, count: impl Fn(&Gres) -> u64) -> Resources {
    let listed = |id: &str| tres.as_ref()?.split(',').find_map(|entry| entry.strip_prefix(id));
    let mut resources = Resources {
        cpus: listed("1=").and_then(|cpus| cpus.parse().ok()),
        memory: listed("2=").and_then(|mib| mib.parse().ok()).filter(|mib| *mib > 0).map(Bytes::from_mib),
        nodes: listed("4=").and_then(|nodes| nodes.parse().ok()),
        billing: listed("5=").and_then(|billing| billing.parse().ok()),
        ..Resources::default()
    };
    let Some(gres) = gres else { return resources };
    let mut gpus: Vec<Gpus> = Vec::new();
    for entry in gres {
        let (count, kind) = (u32::try_from(count(entry)).unwrap_or(u32::MAX), entry.kind.text());
        if entry.is_shard {
            resources.shards = Some(count.saturating_add(resources.shards.unwrap_or(0)));
        } else if let Some(same) = gpus.iter_mut().find(|gpus| gpus.kind == kind) {
            same.count = same.count.saturating_add(count);
        } else {
            gpus.push(Gpus { count, kind });
        }
    }
    resources.gpus = Some(tres::gpus_by_type(None, gpus));
    resources
}
