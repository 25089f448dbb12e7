//! Why hours have no price, in words.

use super::{
    Books, Charge,
    tariff::{Basis, Resource},
};
use crate::table::human::number;

pub const NO_BILLING: &str = "their billing TRES is unknown. Import them with sacct's AllocTRES, \
    also if version 0.1.0 stored them";

pub const NO_GPUS: &str = "their number of GPUs is unknown; that needs AllocTRES, which has GPUs and their types \
    only where AccountingStorageTRES in slurm.conf names them";

/// A sentence for each reason why hours are not priced.
pub fn causes(books: &Books) -> Vec<String> {
    let sentence = |charge: &Charge| {
        let (what, cause) = match charge.basis {
            Basis::SomeRate | Basis::Rate(..) | Basis::Waived => return None,
            Basis::Ambiguous => {
                ("", "two rates with as many conditions match them; add one with the conditions of both")
            }
            Basis::NoRate => ("", "no rate covers them"),
            Basis::NoPlace => {
                ("", "their rate depends on a partition, cluster or GPU type that the jobs do not name")
            }
            Basis::NoTime => ("", "it is unknown when or how long the jobs ran"),
            Basis::NoGpuPrice => {
                (" in full", "their rate has no gpu_hour, though others do; free GPUs need a price of 0")
            }
            Basis::Lacking(Resource::Billing) => (" in full", NO_BILLING),
            Basis::Lacking(Resource::Cpu) => {
                (" in full", "their number of CPUs is unknown; that needs AllocCPUS")
            }
            Basis::Lacking(Resource::Gpu) => (" in full", NO_GPUS),
            Basis::Lacking(Resource::Memory) => (" in full", "their memory is unknown; that needs AllocTRES"),
        };
        let hours = hours([Resource::Cpu, Resource::Gpu].map(|resource| charge.amount(resource).hours()));
        let of_runs =
            || (charge.run_hours() > 0.0).then(|| format!("{} hours of jobs", number(charge.run_hours())));
        Some(format!(
            "{} are not priced{what}: {cause}",
            hours.or_else(of_runs).unwrap_or("Some jobs".into())
        ))
    };
    books.charges.iter().filter_map(sentence).collect()
}

/// Of CPUs and GPUs.
pub fn hours(each: [f64; 2]) -> Option<String> {
    let held = each.into_iter().zip(Resource::ALL).filter(|(hours, _)| *hours > 0.0);
    held.map(|(hours, resource)| format!("{} {}", number(hours), resource.hours()))
        .reduce(|a, b| a + " and " + &b)
}
