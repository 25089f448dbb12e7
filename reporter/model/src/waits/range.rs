//! Turns the waits of like jobs into a range from which none of them can be read.

use minicbor::{Decode, Encode};
use sledger_record::Seconds;

/// The shares of like jobs that waited less than each end of a range.
pub const QUANTILES: [f64; 2] = [0.1, 0.9];

/// Each end is the geometric mean of so many waits.
const AVERAGED: usize = 3;

/// Four of five jobs start within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct WaitRange {
    #[n(0)]
    pub low: Seconds,
    #[n(1)]
    pub high: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub length: Seconds,
    /// The job still waits, or was cancelled, so it would have waited at least that long.
    pub is_open: bool,
}

impl WaitRange {
    /// By Kaplan and Meier's estimate: an open wait hands its weight on to the longer ones.
    pub(super) fn of(mut waits: Vec<Wait>) -> Option<Self> {
        waits.sort_unstable();
        let last_window = waits.len().checked_sub(AVERAGED)?;
        let [low, high] = QUANTILES.map(|quantile| {
            let mut still_waiting = 1.0;
            let place = waits.iter().enumerate().position(|(place, wait)| {
                still_waiting *= if wait.is_open { 1.0 } else { 1.0 - 1.0 / (waits.len() - place) as f64 };
                1.0 - still_waiting >= quantile - 1e-9
            });
            let first =
                place.map_or(last_window, |place| place.saturating_sub(AVERAGED / 2).min(last_window));
            let logarithms = waits[first..][..AVERAGED].iter().map(|wait| (wait.length.0 as f64).ln_1p());
            rounded((logarithms.sum::<f64>() / AVERAGED as f64).exp_m1())
        });
        Some(Self { low, high })
    }
}

/// To about two digits, in the units that people use.
pub(super) fn rounded(seconds: f64) -> Seconds {
    let step = match seconds {
        ..60.0 => 1.0,
        ..600.0 => 10.0,
        ..3600.0 => 60.0,
        ..36_000.0 => 600.0,
        _ => 3600.0,
    };
    Seconds(((seconds / step).round() * step) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minutes(lengths: impl Iterator<Item = u64>, is_open: bool) -> Vec<Wait> {
        lengths.map(|length| Wait { length: Seconds(60 * length), is_open }).collect()
    }

    #[test]
    fn open_waits_count_for_as_long_as_they_are_known() {
        let of = |open: Vec<Wait>| {
            let range = WaitRange::of([minutes(11..=50, false), open].concat()).unwrap();
            [range.low.0 / 60, range.high.0 / 60]
        };
        // The 4th and the 36th of 40.
        assert_eq!(of(Vec::new()), [14, 46]);
        // Jobs that have only just come say nothing.
        assert_eq!(of(minutes([1; 40].into_iter(), true)), [14, 46]);
        // A fifth of all are still there after two hours.
        assert_eq!(of(minutes([120; 10].into_iter(), true)), [15, 120]);
    }
}
