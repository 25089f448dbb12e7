//! The books of many runs that will be priced alike, as plain numbers that a store can keep. No price is in them.

use super::{
    Books, add_known,
    amount::{Amount, Exact},
    tariff::Tariff,
};
use crate::charging::Terms;

/// The places of the numbers. The first has flags.
pub const BILLING: usize = 1;
const MEASURED: usize = 2;
/// Of CPUs, and then of GPUs.
pub const UNMEASURED: usize = 3;
/// Of each resource, and last the runs' own time.
pub const HELD: usize = 5;
pub const NUMBERS: usize = HELD + 5;

/// What the runs have in common besides their terms.
#[derive(Clone, Copy)]
pub struct Alike {
    /// For each resource.
    pub is_known: [bool; 4],
    pub is_waived: bool,
    /// A moment at which they have the price that they have throughout.
    pub time: i64,
}

impl Books {
    /// Of books that were entered by [`Terms::unpriced`].
    pub fn summed(&self) -> [u128; NUMBERS] {
        let (energy, charge) = (&self.energy, self.charges.first());
        let flags = [
            self.billing.is_some(),
            self.lacks_billing,
            energy.measured.is_some(),
            energy.has_shared_nodes,
            energy.lacks_cpus,
            charge.is_some(),
        ];
        let mut numbers = [0; NUMBERS];
        numbers[0] = flags.into_iter().rev().fold(0, |bits, flag| bits << 1 | u128::from(flag));
        numbers[BILLING] = self.billing.unwrap_or_default().get();
        numbers[MEASURED] = energy.measured.unwrap_or_default().get();
        numbers[UNMEASURED..HELD].copy_from_slice(&energy.unmeasured.map(Amount::get));
        numbers[HELD..].copy_from_slice(&charge.map_or([0; 5], |charge| charge.amounts.map(Amount::get)));
        numbers
    }

    /// Gives what `enter` would for each of those runs.
    #[inline]
    pub fn enter_summed(&mut self, tariff: &Tariff, terms: &Terms, numbers: &[u128], alike: Alike) -> Exact {
        let [has_billing, lacks_billing, is_measured, has_shared_nodes, lacks_cpus, is_charged] =
            std::array::from_fn(|bit| numbers[0] >> bit & 1 == 1);
        let amount = |place: usize| Amount::new(numbers[place]);
        add_known(&mut self.billing, has_billing.then(|| amount(BILLING)));
        self.lacks_billing |= lacks_billing;
        add_known(&mut self.energy.measured, is_measured.then(|| amount(MEASURED)));
        self.energy.leave_unmeasured([0, 1].map(|kind| Some(amount(UNMEASURED + kind))));
        self.energy.has_shared_nodes |= has_shared_nodes;
        self.energy.lacks_cpus |= lacks_cpus;
        if !(is_charged && tariff.has_rates()) {
            return Exact::default();
        }
        let held =
            std::array::from_fn(|at| (alike.is_known.get(at) != Some(&false)).then(|| amount(HELD + at)));
        terms.basis_of(alike).map_or_else(Exact::default, |basis| self.price(tariff, basis, &held))
    }
}
