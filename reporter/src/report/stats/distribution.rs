//! The figures of pandas' `describe`, exactly.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Distribution {
    pub count: u64,
    pub mean: f64,
    /// Of the sample, so unknown for a single value.
    pub deviation: Option<f64>,
    pub min: f64,
    pub lower_quartile: f64,
    pub median: f64,
    pub upper_quartile: f64,
    pub max: f64,
}

impl Distribution {
    /// Sorts the values. `None` if there are none.
    pub fn of(values: &mut [u64]) -> Option<Self> {
        let last = values.len().checked_sub(1)?;
        values.sort_unstable();
        let mean = values.iter().map(|value| u128::from(*value)).sum::<u128>() as f64 / values.len() as f64;
        let squares: f64 = values.iter().map(|value| (*value as f64 - mean).powi(2)).sum();
        let quartile = |number: usize| {
            let (below, quarters) = (last * number / 4, last * number % 4);
            let step = values[(below + 1).min(last)] - values[below];
            values[below] as f64 + step as f64 * quarters as f64 / 4.0
        };
        Some(Self {
            count: values.len() as u64,
            mean,
            deviation: (last > 0).then(|| (squares / last as f64).sqrt()),
            min: quartile(0),
            lower_quartile: quartile(1),
            median: quartile(2),
            upper_quartile: quartile(3),
            max: quartile(4),
        })
    }

    /// All but the count, in the order in which they are printed.
    pub fn figures(&self) -> [Option<f64>; 7] {
        let ranked = [self.min, self.lower_quartile, self.median, self.upper_quartile, self.max];
        let [min, lower, median, upper, max] = ranked.map(Some);
        [Some(self.mean), self.deviation, min, lower, median, upper, max]
    }
}
