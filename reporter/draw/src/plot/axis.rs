//! plotters' linear and logarithmic coordinates, with ticks that are round in the unit that people read.

use std::ops::Range;

use plotters::{
    coord::{
        ranged1d::{BoldPoints, DefaultFormatting, KeyPointHint},
        types::RangedCoordf64,
    },
    prelude::*,
};

use super::unit::{DAY, Unit, plain, power_of_ten};

#[derive(Clone, Debug)]
enum Scale {
    Linear(Unit),
    Logarithmic(Unit),
    /// The caller's own ticks.
    Labelled(Vec<(f64, String)>),
}

#[derive(Clone, Debug)]
pub struct Axis {
    pub(super) title: String,
    scale: Scale,
    /// The values at the ends, as logarithms on a logarithmic axis.
    ends: [f64; 2],
}

/// The share of an axis that stays free beyond the data, so that no marker is cut.
const PADDING: f64 = 0.04;
const TIME_STEPS: [f64; 18] = [
    1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0, 7200.0, 10_800.0,
    21_600.0, 43_200.0, DAY,
];

impl Axis {
    /// Shows all from `least` to `most`, with a margin except at zero.
    pub fn linear(title: &str, unit: Unit, least: f64, most: f64) -> Self {
        let (least, most) = if least.is_finite() && most.is_finite() { (least, most) } else { (0.0, 0.0) };
        let is_spread = most - least > most.abs() * 1e-6;
        let margin = match most.abs() {
            _ if is_spread => (most - least) * PADDING,
            0.0 => 1.0,
            only => only / 2.0,
        };
        let low = if least < 0.0 { least - margin } else { (least - margin).max(0.0) };
        Self { title: title.to_owned(), scale: Scale::Linear(unit), ends: [low, most + margin] }
    }

    /// Shows all from `least` to `most`, which are above zero, and at least a factor of ten.
    pub fn logarithmic(title: &str, unit: Unit, least: f64, most: f64) -> Self {
        let [low, high] =
            [least, most].map(|end| if end > 0.0 && end.is_finite() { end.log10() } else { 0.0 });
        let margin = ((high - low) * PADDING).max((1.0 - (high - low)) / 2.0);
        Self { title: title.to_owned(), scale: Scale::Logarithmic(unit), ends: [low - margin, high + margin] }
    }

    /// Runs exactly from `start` to `end`, in either direction. Ticks that would overlap are left out.
    pub fn labelled(title: &str, start: f64, end: f64, mut ticks: Vec<(f64, String)>) -> Self {
        ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
        let end = if start == end { start + 1.0 } else { end };
        Self { title: title.to_owned(), scale: Scale::Labelled(ticks), ends: [start, end] }
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub(super) fn share(&self, value: f64) -> f64 {
        let value = if matches!(self.scale, Scale::Logarithmic(_)) { value.log10() } else { value };
        (value - self.ends[0]) / (self.ends[1] - self.ends[0])
    }

    /// The value that lies so far along the axis.
    pub fn value_at(&self, share: f64) -> f64 {
        let value = self.ends[0] + share * (self.ends[1] - self.ends[0]);
        if matches!(self.scale, Scale::Logarithmic(_)) { 10_f64.powf(value) } else { value }
    }

    /// With ticks about `spacing` pixels apart. `extent` is the room that a tick's text needs.
    pub(super) fn coordinate(&self, length: f64, spacing: f64, extent: impl Fn(&str) -> f64) -> Coordinate {
        let (range, wanted) = (self.value_at(0.0)..self.value_at(1.0), (length / spacing).max(3.0));
        let mut ticks = match &self.scale {
            Scale::Linear(unit) => linear_ticks(*unit, range.clone(), wanted),
            Scale::Logarithmic(unit) => logarithmic_ticks(*unit, range.clone(), wanted),
            Scale::Labelled(ticks) => ticks.clone(),
        };
        ticks.retain(|(value, _)| (-1e-9..=1.0 + 1e-9).contains(&self.share(*value)));
        ticks.dedup_by(|next, kept| {
            (self.share(next.0) - self.share(kept.0)).abs() * length
                < (extent(&next.1) + extent(&kept.1)) / 2.0
        });
        Coordinate { range, is_logarithmic: matches!(self.scale, Scale::Logarithmic(_)), ticks }
    }
}

/// One type for both of plotters' coordinates, since the data decide which a chart gets.
#[derive(Clone)]
pub(super) struct Coordinate {
    range: Range<f64>,
    is_logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Coordinate {
    pub fn label(&self, value: f64) -> String {
        self.ticks.iter().find(|(tick, _)| *tick == value).map(|(_, text)| text.clone()).unwrap_or_default()
    }
}

impl Ranged for Coordinate {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        match self.is_logarithmic {
            true => LogCoord::from(self.range().log_scale()).map(value, limit),
            false => RangedCoordf64::from(self.range()).map(value, limit),
        }
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks.iter().filter(|_| !hint.weight().allow_light_points()).map(|(value, _)| *value).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

fn linear_ticks(unit: Unit, Range { start, end }: Range<f64>, wanted: f64) -> Vec<(f64, String)> {
    let least_step = (end - start) / wanted;
    let (size, suffix) =
        unit.multiple(if unit == Unit::Seconds { least_step * 2.0 } else { end.max(-start) / 2.0 });
    // plotters knows only decimal steps.
    let clock_step = TIME_STEPS.into_iter().find(|step| *step >= least_step);
    let mut values: Vec<f64> = match clock_step.filter(|_| unit == Unit::Seconds && least_step >= 1.0) {
        Some(step) => {
            ((start / step) as i64..=(end / step) as i64).map(|index| index as f64 * step).collect()
        }
        None => {
            let in_multiples = RangedCoordf64::from(start / size..end / size);
            in_multiples.key_points(BoldPoints(wanted as usize + 1)).iter().map(|tick| tick * size).collect()
        }
    };
    if matches!(unit, Unit::Count | Unit::Bytes) && size == 1.0 {
        values.retain(|value| (value - value.round()).abs() < 1e-6);
    }
    let text = |value: f64| {
        if value.abs() < least_step * 1e-6 { "0".to_owned() } else { plain(value / size) + &suffix }
    };
    values.into_iter().map(|value| (value, text(value))).collect()
}

fn logarithmic_ticks(unit: Unit, Range { start, end }: Range<f64>, wanted: f64) -> Vec<(f64, String)> {
    let is_roomy = (end / start).log10() * 3.0 <= wanted;
    if unit == Unit::Seconds {
        let coarse = [1.0, 10.0, 60.0, 600.0, 3600.0, 21_600.0, DAY];
        let days = [3.0, 10.0, 30.0, 100.0, 1000.0].map(|days| days * DAY);
        let within_a_day = if is_roomy { TIME_STEPS.as_slice() } else { &coarse };
        let values = within_a_day.iter().chain(&days[usize::from(!is_roomy)..]);
        return values.map(|value| (*value, unit.label(*value))).collect();
    }
    let factors: &[f64] = if is_roomy { &[1.0, 2.0, 5.0] } else { &[1.0] };
    // It begins earlier for the multiples of the decade before. With room for more, plotters adds uneven ticks.
    let decades = LogCoord::from((start / if is_roomy { 10.0 } else { 1.2 }..end).log_scale());
    let most = (wanted * 1.4).min((end / start).log10() + 2.0);
    let powers =
        decades.key_points(BoldPoints(most as usize)).into_iter().map(|tick| tick.log10().round() as i32);
    // Three decades of bytes make 1024, so that ticks fall on 1, 10 and 100 of each unit.
    let value_of = |power: i32| match unit {
        Unit::Bytes | Unit::BytesPerSecond if power > 0 => 1024_f64.powi(power / 3) * 10_f64.powi(power % 3),
        _ => 10_f64.powi(power),
    };
    let values = powers.flat_map(|power| factors.iter().map(move |factor| factor * value_of(power)));
    let least = if matches!(unit, Unit::Count | Unit::Bytes) { start.max(1.0) } else { start };
    let values: Vec<f64> =
        values.filter(|value| (least * (1.0 - 1e-9)..end * (1.0 + 1e-9)).contains(value)).collect();
    // If the zeros of one tick would have to be counted, all are written as powers.
    let as_powers = unit == Unit::Number && values.iter().any(|value| !(9e-4..9e6).contains(value));
    values
        .into_iter()
        .map(|value| (value, if as_powers { power_of_ten(value) } else { unit.label(value) }))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn texts(axis: Axis) -> String {
        axis.coordinate(500.0, 100.0, |_| 1.0)
            .ticks
            .into_iter()
            .map(|(_, text)| text)
            .collect::<Vec<_>>()
            .join("|")
    }

    #[test]
    fn ticks_are_round_in_their_unit() {
        let gib = f64::from(1 << 30);
        assert_eq!(texts(Axis::linear("", Unit::Bytes, 0.0, 7.0 * gib)), "0|2 GiB|4 GiB|6 GiB");
        assert_eq!(texts(Axis::linear("", Unit::Seconds, 0.0, 3600.0)), "0|15 min|30 min|45 min|60 min");
        assert_eq!(texts(Axis::linear("", Unit::Count, 1.0, 2.0)), "1|2");
        assert_eq!(texts(Axis::linear("", Unit::Number, 0.0, 0.4)), "0|0.1|0.2|0.3|0.4");
        assert_eq!(texts(Axis::linear("", Unit::Count, 4.0, 4.0)), "2|3|4|5|6");
        assert_eq!(texts(Axis::logarithmic("", Unit::Number, 1e-5, 0.01)), "10⁻⁵|10⁻⁴|10⁻³|10⁻²");
        assert_eq!(texts(Axis::logarithmic("", Unit::Number, 0.001, 1.0)), "0.001|0.01|0.1|1");
        assert_eq!(texts(Axis::logarithmic("", Unit::Count, 1.0, 2.0)), "1|2");
        assert_eq!(texts(Axis::logarithmic("", Unit::Bytes, 100.0, 20_000.0)), "100 B|1 KiB|10 KiB");
        assert_eq!(
            texts(Axis::logarithmic("", Unit::Seconds, 9.0, 9e5)),
            "10 s|1 min|10 min|1 h|6 h|1 d|10 d"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_range_has_a_few_distinct_ticks(power in 0.0..15.0_f64, decades in 0.0..12.0_f64, length in 100.0..9000.0) {
            let most = 10_f64.powf(power);
            let linear = [Unit::Number, Unit::Count, Unit::Bytes, Unit::Seconds].map(|unit| Axis::linear("", unit, 0.0, most));
            let logarithmic = [(Unit::Number, 1e-9), (Unit::Bytes, 1.0)]
                .map(|(unit, factor)| Axis::logarithmic("", unit, most * factor, most * factor * 10_f64.powf(decades)));
            for axis in linear.into_iter().chain(logarithmic) {
                let ticks = axis.coordinate(length, 70.0, |_| 1.0).ticks;
                prop_assert!((1..200).contains(&ticks.len()), "{axis:?}");
                prop_assert!(ticks.windows(2).all(|pair| pair[0].1 != pair[1].1), "{ticks:?}");
                let is_power = |text: &str| text.contains(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".contains(digit));
                prop_assert!(ticks.iter().all(|(_, text)| is_power(text) == is_power(&ticks[0].1)), "{ticks:?}");
                prop_assert!(ticks.iter().all(|(_, text)| text.len() < 25 && !text.contains('e')), "{ticks:?}");
            }
        }
    }
}
