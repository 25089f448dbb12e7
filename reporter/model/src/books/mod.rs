//! What runs are charged: their billing hours, cost and energy. And the entries and statements that follow from that.

pub mod accountant;
pub mod amount;
pub mod bill;
mod energy;
pub mod itemize;
pub mod journal;
pub mod month;
pub mod rates;
pub mod request;
pub mod stretches;
pub mod summed;
pub mod tariff;
pub mod unpriced;

use minicbor::{Decode, Encode};
use sledger_record::Text;

pub use self::energy::Energy;
use self::{
    amount::{Amount, Exact},
    tariff::{Basis, Resource, Tariff},
};
use super::money::Money;
use crate::table::Column;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Books {
    #[n(0)]
    pub(super) billing: Option<Amount>,
    /// Whether `billing` leaves some run out.
    #[n(1)]
    pub lacks_billing: bool,
    /// In the order of their bases.
    #[n(2)]
    pub charges: Vec<Charge>,
    /// Unknown where there are no rates.
    #[n(3)]
    cost: Option<Money>,
    /// The part of the cost that is for runs which have not ended.
    #[n(4)]
    provisional: Money,
    #[n(5)]
    pub energy: Energy,
    #[n(6)]
    pub currency: Option<Text>,
    /// Whether it keeps one charge for all rates.
    #[cbor(skip)]
    lumps_rates: bool,
}

/// The settings hold no NaN.
impl Eq for Books {}

/// What was held under one rate, or is unpriced for one reason.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Charge {
    #[n(0)]
    pub basis: Basis,
    /// Of each resource, and last the runs' own time.
    #[n(1)]
    amounts: [Amount; 5],
}

impl Charge {
    pub fn amount(&self, resource: Resource) -> Amount {
        self.amounts[resource as usize]
    }

    pub fn run_hours(&self) -> f64 {
        self.amounts[Resource::ALL.len()].hours()
    }

    pub fn is_priced(&self) -> bool {
        matches!(self.basis, Basis::SomeRate | Basis::Rate(..) | Basis::Waived)
    }
}

fn add_known(sum: &mut Option<Amount>, more: Option<Amount>) {
    more.into_iter().for_each(|more| *sum.get_or_insert_default() += more);
}

impl Books {
    /// See [`Groupings::lumps_rates`](crate::grouping::Groupings::lumps_rates).
    pub fn lumping(lumps_rates: bool) -> Self {
        Self { lumps_rates, ..Self::default() }
    }

    #[inline]
    pub(super) fn add_charge(&mut self, basis: Option<Basis>, amounts: &[Option<Amount>; 5]) {
        let basis = match basis {
            Some(Basis::Rate(..)) if self.lumps_rates => Basis::SomeRate,
            Some(basis) => basis,
            None => return,
        };
        let place =
            self.charges.binary_search_by_key(&basis, |charge| charge.basis).unwrap_or_else(|place| {
                // Most have one or two.
                self.charges.reserve_exact(usize::from(self.charges.len() < 4));
                self.charges.insert(place, Charge { basis, amounts: Default::default() });
                place
            });
        for (sum, amount) in self.charges[place].amounts.iter_mut().zip(amounts) {
            *sum += amount.unwrap_or_default();
        }
    }

    pub fn charge(&mut self, cost: Money, is_provisional: bool) {
        self.cost = Some(self.cost.unwrap_or_default() + cost);
        self.provisional = self.provisional + if is_provisional { cost } else { Money(0) };
    }

    /// Once all is entered and charged.
    pub fn close(&mut self, tariff: &Tariff) {
        self.cost = tariff.has_rates().then(|| self.cost.unwrap_or_default());
        self.currency.clone_from(&tariff.currency);
        self.lumps_rates = false;
        self.energy.assume(&tariff.power);
    }

    pub fn add(&mut self, other: &Self) {
        add_known(&mut self.billing, other.billing);
        self.lacks_billing |= other.lacks_billing;
        other
            .charges
            .iter()
            .for_each(|charge| self.add_charge(Some(charge.basis), &charge.amounts.map(Some)));
        other.cost.into_iter().for_each(|cost| self.charge(cost, false));
        self.provisional = self.provisional + other.provisional;
        self.energy.add(&other.energy);
        self.currency = self.currency.take().or_else(|| other.currency.clone());
    }

    /// Zero for each figure that this has.
    pub fn nothing_like_it(&self) -> Self {
        Self {
            billing: self.billing.and(Some(Amount::default())),
            cost: self.cost.and(Some(Money(0))),
            energy: self.energy.nothing_like_it(),
            ..Self::default()
        }
    }

    pub fn billing_hours(&self) -> Option<f64> {
        self.billing.filter(|billing| billing.get() > 0 || !self.lacks_billing).map(Amount::hours)
    }

    /// Of the hours that are priced. Unknown if there are only others.
    pub fn cost(&self) -> Option<Money> {
        self.cost.filter(|_| self.charges.first().is_none_or(Charge::is_priced))
    }

    pub fn provisional_cost(&self) -> Option<Money> {
        self.cost().map(|_| self.provisional)
    }

    pub fn exact_cost(&self, tariff: &Tariff) -> Exact {
        let mut cost = Exact::default();
        for charge in &self.charges {
            let Some((_, prices)) = tariff.prices(charge.basis) else { continue };
            let priced = charge.amounts.iter().zip(prices);
            priced
                .for_each(|(amount, price)| cost += price.map(|price| amount.at(price)).unwrap_or_default());
        }
        cost
    }

    /// The hours of runs that are not priced in full. Unknown where there are no rates.
    pub fn unpriced_hours(&self, resource: Resource) -> Option<f64> {
        let mut all = Amount::default();
        self.charges
            .iter()
            .filter(|charge| !charge.is_priced())
            .for_each(|charge| all += charge.amount(resource));
        self.cost.map(|_| all.hours())
    }
}

pub trait HasBooks {
    fn books(&self) -> Option<&Books>;
}

/// Of any row that may have books.
pub fn columns<R: HasBooks>() -> Vec<Column<R>> {
    fn of<T>(row: &impl HasBooks, figure: fn(&Books) -> Option<T>) -> Option<T> {
        figure(row.books()?)
    }
    let column = Column::<R>::new;
    vec![
        column("billing_hours", "BILLING", |row| of(row, Books::billing_hours).into()),
        column("cost", "COST", |row| of(row, Books::cost).into()),
        column("energy_kwh", "kWh", |row| of(row, |books| books.energy.kwh()).into()),
        column("estimated_energy_kwh", "ESTIMATED", |row| {
            of(row, |books| books.energy.estimated_kwh()).into()
        }),
        column("carbon_kg", "kg CO2e", |row| of(row, |books| books.energy.carbon_kg()).into()),
        column("provisional_cost", "PROVISIONAL", |row| of(row, Books::provisional_cost).into()),
        column("unpriced_cpu_hours", "UNPRICED CPU", |row| {
            of(row, |books| books.unpriced_hours(Resource::Cpu)).into()
        }),
        column("unpriced_gpu_hours", "UNPRICED GPU", |row| {
            of(row, |books| books.unpriced_hours(Resource::Gpu)).into()
        }),
    ]
}
