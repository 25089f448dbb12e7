//! The figures of pandas' `describe`, exactly, and the 90th percentile.

use minicbor::{Decode, Encode};

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Distribution {
    #[n(0)]
    pub count: u64,
    #[n(1)]
    pub mean: f64,
    /// Of the sample, so unknown for a single value.
    #[n(2)]
    pub deviation: Option<f64>,
    #[n(3)]
    pub min: f64,
    #[n(4)]
    pub lower_quartile: f64,
    #[n(5)]
    pub median: f64,
    #[n(6)]
    pub upper_quartile: f64,
    #[n(7)]
    pub ninth_decile: f64,
    #[n(8)]
    pub max: f64,
}

/// What a first look at some values finds.
#[derive(Clone, Copy)]
pub struct Summary {
    count: u64,
    sum: u128,
    min: u64,
    max: u64,
}

impl Default for Summary {
    fn default() -> Self {
        Self { count: 0, sum: 0, min: u64::MAX, max: 0 }
    }
}

impl Summary {
    #[inline]
    pub fn add(&mut self, value: u64) {
        self.join(Self { count: 1, sum: value.into(), min: value, max: value });
    }

    #[inline]
    pub fn join(&mut self, Self { count, sum, min, max }: Self) {
        *self = Self {
            count: self.count + count,
            sum: self.sum + sum,
            min: self.min.min(min),
            max: self.max.max(max),
        };
    }

    /// Distances from a whole number near the mean can be squared and added without rounding.
    pub fn near_mean(&self) -> u64 {
        (self.sum / u128::from(self.count.max(1))) as u64
    }

    /// For each quantile: the rank of the value below it, and how many hundredths it is on the way to the next.
    pub fn ranks(&self) -> [(u64, u64); 4] {
        let last = self.count.saturating_sub(1);
        [25, 50, 75, 90].map(|percent| (last * percent / 100, last * percent % 100))
    }

    /// `squares` are of the distances from `near_mean`. `at` gives the value of each rank in turn, and if asked the next.
    pub fn distribution(
        &self,
        squares: u128,
        mut at: impl FnMut(u64, bool) -> (u64, Option<u64>),
    ) -> Distribution {
        let Self { count, sum, min, max } = *self;
        let rest = (sum % u128::from(count)) as f64;
        let squares = squares as f64 - rest * rest / count as f64;
        let [lower_quartile, median, upper_quartile, ninth_decile] =
            self.ranks().map(|(rank, hundredths)| {
                let (below, above) = at(rank, hundredths > 0);
                below as f64 + above.map_or(0, |above| above - below) as f64 * hundredths as f64 / 100.0
            });
        Distribution {
            count,
            mean: sum as f64 / count as f64,
            deviation: (count > 1).then(|| (squares / (count - 1) as f64).sqrt()),
            min: min as f64,
            lower_quartile,
            median,
            upper_quartile,
            ninth_decile,
            max: max as f64,
        }
    }
}

impl Distribution {
    /// Reorders the values; the result does not depend on their order. `None` if there are none.
    pub fn of(values: &mut [u64]) -> Option<Self> {
        let mut summary = Summary::default();
        values.iter().for_each(|value| summary.add(*value));
        let near_mean = summary.near_mean();
        let squares = values.iter().map(|value| u128::from(value.abs_diff(near_mean)).pow(2));
        let (squares, mut settled) = (squares.fold(0, u128::saturating_add), 0);
        // Each selection leaves the larger values behind it, so the next has less to look at.
        let at = |rank: u64, wants_next: bool| {
            let (_, below, larger) = values[settled..].select_nth_unstable(rank as usize - settled);
            settled = rank as usize;
            (*below, if wants_next { larger.iter().min().copied() } else { None })
        };
        (summary.count > 0).then(|| summary.distribution(squares, at))
    }

    /// Those of `describe` but the count, in the order in which they are printed.
    pub fn figures(&self) -> [Option<f64>; 7] {
        let ranked = [self.min, self.lower_quartile, self.median, self.upper_quartile, self.max];
        let [min, lower, median, upper, max] = ranked.map(Some);
        [Some(self.mean), self.deviation, min, lower, median, upper, max]
    }
}
