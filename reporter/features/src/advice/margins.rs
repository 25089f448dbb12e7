//! How far above the runs so far the next may come. The margins shrink as runs are added, and grow with their spread.

pub const MIB: f64 = 1024.0 * 1024.0;

/// The share of runs that may need more memory than is advised.
const SHORT_OF_MEMORY: f64 = 0.004;

/// Half a percent of a normal distribution lies this many standard deviations above its mean.
const DEVIATIONS: f64 = 2.6;

/// Below this, starting up decides how long a run takes.
const SHORTEST_S: f64 = 10.0;

/// The highest few figures, falling. Zeros fill the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Highest([f32; 8]);

impl Highest {
    pub fn of(figure: f64) -> Self {
        Self(std::array::from_fn(|place| if place == 0 { figure.max(MIB) as f32 } else { 0.0 }))
    }

    pub fn add(&mut self, other: &Self) {
        for &figure in &other.0 {
            let place = self.0.partition_point(|kept| *kept >= figure);
            let Some(rest @ [_, ..]) = self.0.get_mut(place..) else { return };
            rest.rotate_right(1);
            rest[0] = figure;
        }
    }

    /// What this share of all runs passes, if the tail goes on as the highest of `runs` show it (Hill's estimate).
    fn passed_by(&self, share: f64, runs: f64) -> f64 {
        let known = &self.0[..self.0.partition_point(|figure| *figure > 0.0)];
        let Some((&base, above @ [_, ..])) = known.split_last() else { return 0.0 };
        let count = above.len() as f64;
        let slope = above.iter().map(|figure| f64::from(figure / base).ln()).sum::<f64>() / count;
        f64::from(base) * (count / (runs * share)).max(1.0).powf(slope)
    }
}

/// Run times differ by factors, so these are the sums of their logarithms and of the squares of those.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread([f64; 2]);

impl Spread {
    pub fn of(seconds: f64) -> Self {
        let log = seconds.max(SHORTEST_S).ln();
        Self([log, log * log])
    }

    pub fn add(&mut self, other: &Self) {
        self.0 = [0, 1].map(|power| self.0[power] + other.0[power]);
    }

    /// The time within which nearly all of the hours are spent. Long runs hold more of them, which adds the variance.
    fn of_nearly_all_hours(&self, runs: f64) -> f64 {
        let [sum, squares] = self.0;
        let variance = (squares - sum * sum / runs).max(0.0) / (runs - 1.0).max(1.0);
        (sum / runs + variance + DEVIATIONS * variance.sqrt() * (1.0 + 3.0 / runs)).exp()
    }
}

/// Whether the runs' times are near enough to each other for the longest to tell of the next.
pub fn are_alike(longest: f64, runs: u32, spread: &Spread) -> bool {
    spread.of_nearly_all_hours(runs.max(1).into()) <= 3.0 * longest.max(SHORTEST_S)
}

/// In seconds.
pub fn time(longest: f64, runs: u32, spread: &Spread) -> f64 {
    let by_spread =
        if runs == 0 { 0.0 } else { spread.of_nearly_all_hours(runs.into()).min(100.0 * longest) };
    let factor = (1.5 + 4.5 / f64::from(runs.max(1))).min(3.0);
    round_time((longest * factor).max(longest + 600.0).max(by_spread))
}

/// In bytes. `least_factor` is for what the peaks cannot show.
pub fn memory(peak: f64, runs: u32, peaks: &Highest, least_factor: f64) -> f64 {
    let runs = f64::from(runs.max(1));
    let factor = (1.0 + 1.5 / runs).clamp(1.05, 1.5).max(least_factor);
    let by_spread = peaks.passed_by(SHORT_OF_MEMORY, runs).min(2.0 * peak);
    round_memory((peak * factor).max(peak + 100.0 * MIB).max(by_spread))
}

pub fn round_time(seconds: f64) -> f64 {
    round_up(seconds, if seconds <= 7200.0 { 300.0 } else { 1800.0 })
}

pub fn round_memory(bytes: f64) -> f64 {
    let steps = [(1000.0, 50.0), (8192.0, 128.0), (32_768.0, 256.0)];
    round_up(
        bytes,
        MIB * steps.iter().find(|(up_to, _)| bytes <= up_to * MIB).map_or(1024.0, |(_, step)| *step),
    )
}

pub fn round_up(figure: f64, step: f64) -> f64 {
    (figure / step).ceil() * step
}
