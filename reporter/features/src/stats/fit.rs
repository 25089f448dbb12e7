//! The least-squares line through one metric against another, in one pass and constant memory.

use super::{Metric, Sample};

/// The pairs that are plotted, as x and y.
pub fn relations() -> Vec<Relation> {
    let pairs = [Metric::Read, Metric::Cpus].into_iter().flat_map(|x| Metric::ALL.map(|y| (x, y)));
    let empty =
        Moments { mean: 0.0, squares: 0.0, least: f64::INFINITY, least_positive: f64::INFINITY, most: 0.0 };
    let pairs = pairs.filter(|(x, y)| x != y);
    pairs.map(|(x, y)| Relation { x, y, jobs: 0, moments: [empty; 2], products: 0.0 }).collect()
}

pub struct Relation {
    pub x: Metric,
    pub y: Metric,
    /// Those that have both metrics.
    pub jobs: u64,
    /// Of x and of y.
    pub moments: [Moments; 2],
    products: f64,
}

#[derive(Clone, Copy)]
pub struct Moments {
    pub mean: f64,
    /// Of the distances from the mean.
    squares: f64,
    pub least: f64,
    pub least_positive: f64,
    pub most: f64,
}

#[derive(Clone, Copy)]
pub struct Line {
    pub slope: f64,
    pub intercept: f64,
    /// Pearson's R, which a constant y does not have.
    pub correlation: Option<f64>,
}

impl Relation {
    pub fn point(&self, sample: &Sample) -> Option<[f64; 2]> {
        Some([sample[self.x as usize]? as f64, sample[self.y as usize]? as f64])
    }

    /// Welford's update: plain sums of squares of terabytes would cancel each other's digits.
    pub fn add(&mut self, sample: &Sample) {
        let Some(point) = self.point(sample) else { return };
        self.jobs += 1;
        let x_from_old_mean = point[0] - self.moments[0].mean;
        for (moments, value) in self.moments.iter_mut().zip(point) {
            let from_old_mean = value - moments.mean;
            moments.mean += from_old_mean / self.jobs as f64;
            moments.squares += from_old_mean * (value - moments.mean);
            (moments.least, moments.most) = (moments.least.min(value), moments.most.max(value));
            if value > 0.0 {
                moments.least_positive = moments.least_positive.min(value);
            }
        }
        self.products += x_from_old_mean * (point[1] - self.moments[1].mean);
    }

    /// `None` unless x varies.
    pub fn line(&self) -> Option<Line> {
        let [x, y] = self.moments;
        let slope = (x.squares > 0.0).then(|| self.products / x.squares)?;
        let correlation =
            (y.squares > 0.0).then(|| (self.products / (x.squares * y.squares).sqrt()).clamp(-1.0, 1.0));
        Some(Line { slope, intercept: y.mean - slope * x.mean, correlation })
    }
}
