//! What a reader must know of a cost or an energy: which hours it leaves out, and why.

pub mod html;
pub mod log;

use std::sync::Arc;

use anyhow::Result;
pub use sledger_model::books::unpriced::causes as unpriced;
use sledger_model::{
    answer::Caveat,
    books::{
        Books, HasBooks,
        tariff::{Basis, Resource, Tariff},
        unpriced::{NO_BILLING, NO_GPUS, hours},
    },
    inquiry::Inquiry,
    money::Money,
    run::Run,
    table::human::number,
    totals::Totals,
};

/// The run with its cost and energy filled in.
pub fn priced(run: &Run, tariff: &Tariff) -> Result<Run> {
    Ok(Run { books: Some(Box::new(Books::of(run, tariff)?)), ..run.clone() })
}

/// A bad rate is no reason to keep a job from its owner.
pub fn tariff_or_none(inquiry: Inquiry) -> Arc<Tariff> {
    inquiry
        .tariff()
        .inspect_err(|error| inquiry.caveats.add(Caveat::BadRates(format!("{error:#}"))))
        .unwrap_or_default()
}

pub fn provisional(books: &Books) -> Option<Caveat> {
    let cost = books.provisional_cost().filter(|cost| *cost > Money(0))?.in_currency(books.currency.as_ref());
    Some(Caveat::Provisional(format!("Provisional: {cost} is for jobs that have not ended")))
}

/// What the cost, the billing hours, the GPU hours and the energy leave out. `needs_billing` is whether to speak of
/// billing hours even if no run has any.
pub fn caveats_of(totals: &Totals, needs_billing: bool) -> Vec<Caveat> {
    let books = totals.books().cloned().unwrap_or_default();
    let billing = billing_gap(&books).filter(|_| needs_billing || books.billing_hours().is_some());
    let unknown = gpu_gap(totals).into_iter().chain(billing).chain(energy_gaps(&books)).map(Caveat::Unknown);
    unpriced(&books).into_iter().map(Caveat::Unpriced).chain(unknown).collect()
}

/// Unless the billing hours are whole, or `unpriced` says so already.
fn billing_gap(books: &Books) -> Option<String> {
    let is_said = books.charges.iter().any(|charge| charge.basis == Basis::Lacking(Resource::Billing));
    (books.lacks_billing && !is_said)
        .then(|| format!("Some runs are left out of the billing hours: {NO_BILLING}"))
}

/// Where the GPU hours or the energy cover only some of the runs, and `unpriced` does not say so already.
fn gpu_gap(totals: &Totals) -> Option<String> {
    let is_said =
        |books: &Books| books.charges.iter().any(|charge| charge.basis == Basis::Lacking(Resource::Gpu));
    let figures = match totals.books() {
        Some(books) if books.energy.has_gpu_watts() => "GPU hours and the GPUs' energy",
        books if totals.knows_some_gpus() && !books.is_some_and(is_said) => "GPU hours",
        _ => return None,
    };
    let hours = number(totals.cpu_hours_with_unknown_gpus()?);
    Some(format!("The {figures} leave out runs with {hours} CPU hours: {NO_GPUS}"))
}

/// What a known energy leaves out, or could have measured.
fn energy_gaps(books: &Books) -> Vec<String> {
    let energy = &books.energy;
    let gaps = [
        hours(energy.left_out_hours())
            .map(|hours| format!("The energy leaves out {hours}: nothing measured them, and [energy] has no watts for them")),
        energy.lacks_cpus.then(|| "The energy leaves out runs whose length or number of CPUs is unknown".into()),
        energy.has_shared_nodes.then(|| {
            "Slurm's ConsumedEnergy is not used for runs that may have shared a node; `exclusive_partitions` and \
             `node_cpus` in [energy] tell which did not"
                .into()
        }),
    ];
    gaps.into_iter().flatten().filter(|_| energy.kwh().is_some()).collect()
}

/// How much of the energy is estimated.
pub fn energy_in_words(books: &Books) -> Option<String> {
    kwh_in_words([books.energy.kwh(), books.energy.estimated_kwh(), books.energy.carbon_kg()])
}

pub fn kwh_in_words([all, estimated, carbon]: [Option<f64>; 3]) -> Option<String> {
    let (all, estimated) = all.zip(estimated)?;
    let source = match estimated {
        0.0 => "measured".to_owned(),
        _ if estimated == all => "estimated".to_owned(),
        _ => format!("of which {} kWh estimated", number(estimated)),
    };
    let carbon = carbon.map_or(String::new(), |kg| format!("; {} kg of CO2e", number(kg)));
    Some(format!("{} kWh, {source}{carbon}", number(all)))
}
