//! Whether chance explains a number of failures.

/// Runs on one node that have the same chance of failing if the node is sound.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Trials {
    pub here: Counts,
    /// Comparable runs on all nodes, this one included.
    pub everywhere: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub jobs: u64,
    pub failed: u64,
}

impl Counts {
    pub fn add(&mut self, other: Self) {
        (self.jobs, self.failed) = (self.jobs + other.jobs, self.failed + other.failed);
    }

    pub fn less(self, part: Self) -> Self {
        Self { jobs: self.jobs.saturating_sub(part.jobs), failed: self.failed.saturating_sub(part.failed) }
    }

    fn rate(self) -> Option<f64> {
        (self.jobs > 0).then(|| (self.failed as f64 / self.jobs as f64).min(1.0))
    }
}

/// At the rates of the other nodes. Runs with nothing to compare them with are expected to go as they did.
pub fn expected_failures(all: &[Trials]) -> f64 {
    let rate = |trials: &Trials| trials.everywhere.less(trials.here).rate().or(trials.here.rate());
    all.iter().map(|trials| trials.here.jobs as f64 * rate(trials).unwrap_or(0.0)).sum()
}

/// At most this is the chance that a sound node has so many failures. It is Chernoff's bound, which also holds where
/// runs are drawn without replacement (Hoeffding 1963, theorem 4).
pub fn of_so_many_failures(all: &[Trials]) -> f64 {
    let failed: u64 = all.iter().map(|trials| trials.here.failed).sum();
    let each = || all.iter().filter_map(|trials| Some((trials.here.jobs as f64, trials.everywhere.rate()?)));
    if each().map(|(jobs, rate)| jobs * rate).sum::<f64>() >= failed as f64 {
        return 1.0;
    }
    let log_bound = |t: f64| {
        each().map(|(jobs, rate)| jobs * (rate * t.exp_m1()).ln_1p()).sum::<f64>() - t * failed as f64
    };
    // Every t gives a bound. These are a fifth apart, from 0.001 to 20.
    (0..55).map(|step| log_bound(0.001 * 1.2_f64.powi(step))).fold(0.0, f64::min).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chance(here: [u64; 2], everywhere: [u64; 2]) -> f64 {
        let [here, everywhere] = [here, everywhere].map(|[failed, jobs]| Counts { jobs, failed });
        of_so_many_failures(&[Trials { here, everywhere }])
    }

    #[test]
    fn the_bound_is_exact_when_all_fail_and_never_below_the_binomial_tail() {
        assert!((chance([4, 4], [100, 1000]) - 1e-4).abs() < 1e-8);
        // P(X >= 60) for 100 fair coins is 0.0284.
        assert!((0.0284..0.14).contains(&chance([60, 100], [5000, 10_000])));
        assert_eq!([chance([30, 100], [3000, 10_000]), chance([9, 9], [9, 9])], [1.0, 1.0]);
    }
}
