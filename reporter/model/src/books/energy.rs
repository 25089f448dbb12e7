//! Energy and carbon: measured where a reading is a run's own, else estimated from the site's watts.

use minicbor::{Decode, Encode};

use super::{add_known, amount::Amount, tariff::Power};

const JOULES_A_KWH: f64 = 3.6e6;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Energy {
    /// In joules.
    #[n(0)]
    pub measured: Option<Amount>,
    /// The time of CPUs and of GPUs that no reading covers.
    #[n(1)]
    pub(super) unmeasured: [Amount; 2],
    /// Whether a reading was set aside, since other jobs may have had a part in it.
    #[n(2)]
    pub has_shared_nodes: bool,
    /// Whether some run has neither a reading nor a number of CPU hours.
    #[n(3)]
    pub lacks_cpus: bool,
    /// The site's, so that a sum needs nothing else to be read.
    #[n(4)]
    watts: [Option<f64>; 2],
    #[n(5)]
    pue: Option<f64>,
    #[n(6)]
    grams_per_kwh: Option<f64>,
}

impl Energy {
    pub(super) fn assume(&mut self, power: &Power) {
        self.watts = [power.cpu_watts, power.gpu_watts];
        (self.pue, self.grams_per_kwh) = (power.pue, power.grams_per_kwh);
    }

    /// The time of CPUs and of GPUs.
    #[inline]
    pub fn leave_unmeasured(&mut self, [cpus, gpus]: [Option<Amount>; 2]) {
        self.lacks_cpus |= cpus.is_none();
        self.unmeasured[0] += cpus.unwrap_or_default();
        self.unmeasured[1] += gpus.unwrap_or_default();
    }

    pub(super) fn add(&mut self, other: &Self) {
        add_known(&mut self.measured, other.measured);
        for kind in 0..2 {
            self.unmeasured[kind] += other.unmeasured[kind];
            self.watts[kind] = self.watts[kind].or(other.watts[kind]);
        }
        self.has_shared_nodes |= other.has_shared_nodes;
        self.lacks_cpus |= other.lacks_cpus;
        (self.pue, self.grams_per_kwh) = (self.pue.or(other.pue), self.grams_per_kwh.or(other.grams_per_kwh));
    }

    pub(super) fn nothing_like_it(&self) -> Self {
        let measured = self.kwh().map(|_| Amount::default());
        Self { measured, watts: self.watts, grams_per_kwh: self.grams_per_kwh, ..Self::default() }
    }

    fn at_the_meter(&self, joules: f64) -> f64 {
        joules * self.pue.unwrap_or(1.0) / JOULES_A_KWH
    }

    fn estimated_joules(&self) -> Option<f64> {
        let of = |kind: usize| Some(self.watts[kind]? * self.unmeasured[kind].units());
        let known = (0..2).filter(|kind| self.unmeasured[*kind].get() > 0).filter_map(of);
        let held_nothing = self.watts != [None; 2] && self.left_out_hours() == [0.0; 2] && !self.lacks_cpus;
        known.reduce(|a, b| a + b).or((held_nothing || self.measured.is_some()).then_some(0.0))
    }

    /// With the PUE, as are the others.
    pub fn kwh(&self) -> Option<f64> {
        Some(self.at_the_meter(self.estimated_joules()? + self.measured.unwrap_or_default().units()))
    }

    pub fn estimated_kwh(&self) -> Option<f64> {
        Some(self.at_the_meter(self.estimated_joules()?))
    }

    pub fn carbon_kg(&self) -> Option<f64> {
        Some(self.kwh()? * self.grams_per_kwh? / 1000.0)
    }

    pub fn has_gpu_watts(&self) -> bool {
        self.watts[1].is_some()
    }

    /// Of CPUs and of GPUs, for which the site has set no watts.
    pub fn left_out_hours(&self) -> [f64; 2] {
        [0, 1].map(|kind| if self.watts[kind].is_some() { 0.0 } else { self.unmeasured[kind].hours() })
    }
}
