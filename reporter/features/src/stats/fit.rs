//! Least-squares lines through one metric against another, in one pass and constant memory.

use super::{Metric, Sample};

/// Linear axes would heap most jobs in a corner once the largest is this many times a typical one.
const LINEAR_SKEW: f64 = 25.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scale {
    /// Logarithmic where a few jobs dwarf the rest
    Auto,
    /// With a straight line
    Linear,
    /// With a power law
    Log,
}

/// The pairs that are plotted, as x and y.
pub fn relations() -> Vec<Relation> {
    let pairs = [Metric::Read, Metric::Cpus].into_iter().flat_map(|x| Metric::ALL.map(|y| (x, y)));
    let (extents, sums) =
        ([Extent { least: f64::MAX, least_positive: f64::MAX, most: 0.0 }; 2], Sums::default());
    pairs
        .filter(|(x, y)| x != y)
        .map(|(x, y)| Relation { x, y, extents, figures: sums, logarithms: sums })
        .collect()
}

pub struct Relation {
    pub x: Metric,
    pub y: Metric,
    /// Of x and of y.
    pub(super) extents: [Extent; 2],
    /// Of the jobs that have both metrics.
    pub(super) figures: Sums,
    /// To base 10, of the jobs in which both are above zero.
    logarithms: Sums,
}

#[derive(Clone, Copy)]
pub struct Extent {
    pub least: f64,
    pub least_positive: f64,
    pub most: f64,
}

impl Relation {
    pub fn point(&self, sample: &Sample) -> Option<[f64; 2]> {
        Some([sample[self.x as usize]? as f64, sample[self.y as usize]? as f64])
    }

    pub fn add(&mut self, sample: &Sample) {
        let Some(point) = self.point(sample) else { return };
        self.figures.add(point);
        if !point.contains(&0.0) {
            self.logarithms.add(point.map(f64::log10));
        }
        for (extent, value) in self.extents.iter_mut().zip(point) {
            (extent.least, extent.most) = (extent.least.min(value), extent.most.max(value));
            if value > 0.0 {
                extent.least_positive = extent.least_positive.min(value);
            }
        }
    }

    /// Whether x does, and whether y does.
    pub(super) fn varies(&self) -> [bool; 2] {
        self.extents.map(|extent| extent.least < extent.most)
    }

    /// Both axes are alike, so that a y in proportion to x is always a straight line.
    pub(super) fn is_logarithmic(&self, scale: Scale) -> bool {
        let is_skewed = |side: usize| {
            let geometric_mean = (self.logarithms.jobs > 0).then(|| 10_f64.powf(self.logarithms.means[side]));
            self.extents[side].most
                > LINEAR_SKEW * self.figures.means[side].min(geometric_mean.unwrap_or(f64::MAX))
        };
        let loses_the_fit = self.varies() == [true; 2] && self.logarithms.line().is_none();
        scale == Scale::Log || (scale == Scale::Auto && (is_skewed(0) || is_skewed(1)) && !loses_the_fit)
    }

    /// The one that is straight on the axes. `None` unless both metrics vary.
    pub(super) fn fit(&self, scale: Scale) -> Option<Fit> {
        let is_power_law = self.is_logarithmic(scale);
        let line = if is_power_law { self.logarithms } else { self.figures }.line()?;
        (self.varies() == [true; 2]).then_some(Fit { line, is_power_law })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub jobs: u64,
    pub means: [f64; 2],
    /// Of the distances from the means, as is `products`.
    squares: [f64; 2],
    products: f64,
    /// The least and the greatest x.
    pub reach: Option<(f64, f64)>,
}

impl Sums {
    /// Welford's update: plain sums of squares of terabytes would cancel each other's digits.
    fn add(&mut self, point: [f64; 2]) {
        self.jobs += 1;
        let from_old_means = [0, 1].map(|side| point[side] - self.means[side]);
        for side in [0, 1] {
            self.means[side] += from_old_means[side] / self.jobs as f64;
            self.squares[side] += from_old_means[side] * (point[side] - self.means[side]);
        }
        self.products += from_old_means[0] * (point[1] - self.means[1]);
        let (least, most) = self.reach.unwrap_or((point[0], point[0]));
        self.reach = Some((least.min(point[0]), most.max(point[0])));
    }

    /// `None` unless x varies.
    pub fn line(self) -> Option<Line> {
        let [x, y] = self.squares;
        let slope = (x > 0.0).then(|| self.products / x)?;
        let correlation = (y > 0.0).then(|| (self.products / (x * y).sqrt()).clamp(-1.0, 1.0));
        Some(Line { slope, intercept: self.means[1] - slope * self.means[0], correlation, sums: self })
    }
}

#[derive(Clone, Copy)]
pub struct Line {
    pub slope: f64,
    pub intercept: f64,
    /// Pearson's R, which a constant y does not have.
    pub correlation: Option<f64>,
    pub sums: Sums,
}

impl Line {
    /// Student's t times the residuals' standard deviation. Two points leave no residual.
    fn spread(&self) -> Option<f64> {
        let Sums { jobs, squares, products, .. } = self.sums;
        let freedom = jobs.checked_sub(2).filter(|freedom| *freedom > 0)?;
        Some(student_t(freedom) * ((squares[1] - self.slope * products).max(0.0) / freedom as f64).sqrt())
    }

    /// With 95% confidence.
    pub fn slope_interval(&self) -> Option<[f64; 2]> {
        let margin = self.spread()? / self.sums.squares[0].sqrt();
        Some([self.slope - margin, self.slope + margin])
    }

    pub fn at(&self, x: f64) -> f64 {
        self.slope * x + self.intercept
    }

    /// Where the mean of y lies at this x, with 95% confidence.
    pub fn band_at(&self, x: f64) -> Option<[f64; 2]> {
        let Sums { jobs, means, squares, .. } = self.sums;
        let margin = self.spread()? * (1.0 / jobs as f64 + (x - means[0]).powi(2) / squares[0]).sqrt();
        Some([self.at(x) - margin, self.at(x) + margin])
    }
}

#[derive(Clone, Copy)]
pub struct Fit {
    /// Of a power law, through the logarithms.
    pub line: Line,
    pub is_power_law: bool,
}

impl Fit {
    /// The figure that a coordinate of the line stands for.
    pub fn figure(&self, coordinate: f64) -> f64 {
        if self.is_power_law { 10_f64.powf(coordinate) } else { coordinate }
    }

    /// The least and the greatest figure in the band.
    pub fn band_extent(&self) -> Option<[f64; 2]> {
        let (least, most) = self.line.sums.reach?;
        let (left, right) = (self.line.band_at(least)?, self.line.band_at(most)?);
        Some([left[0].min(right[0]), left[1].max(right[1])].map(|end| self.figure(end)))
    }
}

/// The 97.5% quantile, to five digits: from a table, and then by Fisher's series in 1 / `freedom`.
fn student_t(freedom: u64) -> f64 {
    const FIRST: [f64; 9] =
        [12.706_205, 4.302_653, 3.182_446, 2.776_445, 2.570_582, 2.446_912, 2.364_624, 2.306_004, 2.262_157];
    const SERIES: [f64; 5] = [1.959_964, 2.372_271, 2.822_499, 2.555_850, 1.589_534];
    let series = || SERIES.iter().rfold(0.0, |sum, term| sum / freedom as f64 + term);
    FIRST.get(freedom as usize - 1).copied().unwrap_or_else(series)
}

#[cfg(test)]
mod tests {
    #[test]
    fn students_t_is_scipys() {
        for (freedom, t) in
            [(1, 12.706_205), (9, 2.262_157), (10, 2.228_139), (30, 2.042_272), (1000, 1.962_339)]
        {
            assert!((super::student_t(freedom) - t).abs() < 2e-5, "{freedom}");
        }
    }
}
