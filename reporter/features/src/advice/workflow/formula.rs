//! A straight line above a rule's peaks, where they follow the size of its input.

use sledger_record::State;

use crate::{
    advice::{evidence::peak_per_node, margins::MIB},
    workflows::WorkflowJob,
};

/// Fewer jobs lie on a line by chance.
const LEAST_JOBS: usize = 3;

/// The part of the peaks' variance that the size must explain.
const LEAST_FIT: f64 = 0.9;

/// MiB of memory, from MiB of input. The margin is in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BySize {
    pub base: u64,
    pub slope: f64,
}

/// The input and the peak of a job, in MiB. Files that were written after it began are not what it read.
pub fn point(job: &WorkflowJob) -> Option<(f64, f64)> {
    let (run, size) = job.run.as_ref().zip(job.submission.input_size)?;
    let is_sure = run.state() == Some(State::Completed) && run.outcome.start >= Some(size.changed);
    is_sure.then_some((size.bytes as f64 / MIB, peak_per_node(run)? / MIB))
}

pub fn fit(points: &[(f64, f64)]) -> Option<BySize> {
    let jobs = points.len() as f64;
    let sum =
        |term: &dyn Fn(f64, f64) -> f64| points.iter().map(|&(size, peak)| term(size, peak)).sum::<f64>();
    let most = |term: &dyn Fn(f64, f64) -> f64| {
        points.iter().map(|&(size, peak)| term(size, peak)).fold(f64::MIN, f64::max)
    };
    let (mean_size, mean_peak) = (sum(&|size, _| size) / jobs, sum(&|_, peak| peak) / jobs);
    let of_sizes = sum(&|size, _| (size - mean_size).powi(2));
    let of_both = sum(&|size, peak| (size - mean_size) * (peak - mean_peak));
    let slope = of_both / of_sizes;
    let explained = slope * of_both / sum(&|_, peak| (peak - mean_peak).powi(2));
    let (smallest, largest) = (-most(&|size, _| -size), most(&|size, _| size));
    let matters = largest >= 1.5 * smallest && slope * (largest - smallest) >= 0.1 * most(&|_, peak| peak);
    let margin = (1.0 + 1.5 / jobs).clamp(1.1, 1.5);
    (points.len() >= LEAST_JOBS && explained >= LEAST_FIT && matters).then(|| BySize {
        base: (margin * most(&|size, peak| peak - slope * size).max(0.0)).ceil() as u64 + 100,
        slope: (margin * slope * 1e3).ceil() / 1e3,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_peaks_that_follow_the_size_get_a_line() {
        assert_eq!(fit(&[(10.0, 70.0), (20.0, 90.0), (40.0, 130.0)]), Some(BySize { base: 175, slope: 3.0 }));
        assert_eq!(fit(&[(10.0, 70.0), (20.0, 130.0), (40.0, 90.0)]), None);
        assert_eq!(fit(&[(10.0, 500.0), (20.0, 501.0), (40.0, 503.0)]), None);
        assert_eq!(fit(&[(10.0, 70.0); 3]), None);
        assert_eq!(fit(&[]), None);
    }
}
