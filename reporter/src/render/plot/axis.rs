//! Scales, and ticks at values that are round in the unit that people read.

use crate::table::human;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Number,
    /// Ticks only at whole numbers.
    Count,
    Bytes,
    BytesPerSecond,
    Seconds,
}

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
const DAY: f64 = 86_400.0;
const TIME_UNITS: [(f64, &str); 4] = [(1.0, " s"), (60.0, " min"), (3600.0, " h"), (DAY, " d")];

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

    /// The values at the two ends.
    pub fn range(&self) -> [f64; 2] {
        self.ends.map(|end| if matches!(self.scale, Scale::Logarithmic(_)) { 10_f64.powf(end) } else { end })
    }

    /// How far along the axis a value lies, from 0 to 1.
    pub(super) fn share(&self, value: f64) -> f64 {
        let value = if matches!(self.scale, Scale::Logarithmic(_)) { value.log10() } else { value };
        (value - self.ends[0]) / (self.ends[1] - self.ends[0])
    }

    /// The share and text of each tick, about `spacing` pixels apart. `extent` is the room that a text needs.
    pub(super) fn ticks(
        &self,
        length: f32,
        extent: impl Fn(&str) -> f32,
        spacing: f32,
    ) -> Vec<(f64, String)> {
        let wanted = f64::from(length / spacing).max(3.0);
        let ticks = match &self.scale {
            Scale::Linear(unit) => linear_ticks(*unit, self.ends, wanted),
            Scale::Logarithmic(unit) => logarithmic_ticks(*unit, self.range(), wanted),
            Scale::Labelled(ticks) => ticks.clone(),
        };
        let mut ticks: Vec<_> = ticks.into_iter().map(|(value, text)| (self.share(value), text)).collect();
        ticks.retain(|(share, _)| (-1e-9..=1.0 + 1e-9).contains(share));
        ticks.dedup_by(|next, kept| {
            (next.0 - kept.0).abs() as f32 * length < (extent(&next.1) + extent(&kept.1)) / 2.0
        });
        ticks
    }
}

fn linear_ticks(unit: Unit, [low, high]: [f64; 2], wanted: f64) -> Vec<(f64, String)> {
    let least_step = (high - low) / wanted;
    let (size, suffix) =
        unit.multiple(if unit == Unit::Seconds { least_step * 2.0 } else { high.max(-low) / 2.0 });
    let step = match unit {
        Unit::Seconds if (1.0..DAY).contains(&least_step) => {
            TIME_STEPS.into_iter().find(|step| *step >= least_step).unwrap_or(DAY)
        }
        Unit::Count | Unit::Bytes => (round_up(least_step / size) * size).max(1.0),
        _ => round_up(least_step / size) * size,
    };
    let values = ((low / step).ceil() as i64..=(high / step).floor() as i64).map(|index| index as f64 * step);
    values
        .map(|value| (value, if value == 0.0 { "0".to_owned() } else { plain(value / size) + &suffix }))
        .collect()
}

fn logarithmic_ticks(unit: Unit, [low, high]: [f64; 2], wanted: f64) -> Vec<(f64, String)> {
    let decades = (high / low).log10();
    let is_roomy = decades * 3.0 <= wanted;
    if unit == Unit::Seconds {
        let coarse = [1.0, 10.0, 60.0, 600.0, 3600.0, 21_600.0, DAY];
        let days = [3.0, 10.0, 30.0, 100.0, 1000.0].map(|days| days * DAY);
        let within_a_day = if is_roomy { TIME_STEPS.as_slice() } else { &coarse };
        let values = within_a_day.iter().chain(&days[usize::from(!is_roomy)..]);
        return values.map(|value| (*value, unit.label(*value))).collect();
    }
    let factors: &[f64] = if is_roomy { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let stride = (decades / wanted / 1.4).ceil() as i32;
    let powers =
        (low.log10().floor() as i32 - 1..=high.log10().ceil() as i32).filter(|power| power % stride == 0);
    // Three decades of bytes make 1024, so that ticks fall on 1, 10 and 100 of each unit.
    let value_of = |power: i32| match unit {
        Unit::Bytes | Unit::BytesPerSecond if power > 0 => 1024_f64.powi(power / 3) * 10_f64.powi(power % 3),
        _ => 10_f64.powi(power),
    };
    let values = powers.flat_map(|power| factors.iter().map(move |factor| factor * value_of(power)));
    values
        .map(|value| (value, if unit == Unit::Number { power_of_ten(value) } else { unit.label(value) }))
        .collect()
}

/// `0.01`, and `10⁻⁶` or `2×10⁹` where zeros would have to be counted.
fn power_of_ten(value: f64) -> String {
    let scientific = format!("{value:.0e}");
    let Some((factor, power)) = scientific.split_once('e').filter(|_| !(9e-4..9e9).contains(&value)) else {
        return plain(value);
    };
    let raised = |digit: char| digit.to_digit(10).and_then(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth(digit as usize));
    let power: String = power.chars().map(|digit| raised(digit).unwrap_or('⁻')).collect();
    if factor == "1" { format!("10{power}") } else { format!("{factor}×10{power}") }
}

/// The next of 1, 2 and 5 times a power of ten.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * power)
        .find(|round| *round >= value)
        .unwrap_or(10.0 * power)
}

/// A round number without the noise of binary fractions: `0.3`, `20,000`.
fn plain(value: f64) -> String {
    let value: f64 = format!("{value:.9e}").parse().unwrap_or(value);
    match value.abs() {
        size if size >= 1e3 && value.fract() == 0.0 => human::number(value),
        _ => value.to_string(),
    }
}

impl Unit {
    /// The multiple in which people read a value of this size, and what follows the number: 1024 and " KiB".
    pub fn multiple(self, value: f64) -> (f64, String) {
        match self {
            Self::Number | Self::Count => (1.0, String::new()),
            Self::Bytes | Self::BytesPerSecond => {
                let power = ((value.abs().log2() / 10.0) as usize).min(6);
                let prefix = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power];
                let rate = if self == Self::Bytes { "" } else { "/s" };
                (1024_f64.powi(power as i32), format!(" {prefix}B{rate}"))
            }
            Self::Seconds => {
                let fitting = TIME_UNITS.into_iter().rfind(|(size, _)| *size <= value.abs());
                let (size, suffix) = fitting.unwrap_or(TIME_UNITS[0]);
                (size, suffix.to_owned())
            }
        }
    }

    /// A value to three digits, with its unit: `1.5 GiB`, `20 min`.
    pub fn label(self, value: f64) -> String {
        let (size, suffix) = self.multiple(value);
        let rounded = format!("{:.2e}", value / size).parse().unwrap_or(value / size);
        (if value == 0.0 { "0".to_owned() } else { plain(rounded) }) + &suffix
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(axis: Axis) -> String {
        axis.ticks(500.0, |_| 1.0, 100.0).into_iter().map(|(_, text)| text).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn ticks_are_round_in_their_unit() {
        let gib = f64::from(1 << 30);
        assert_eq!(texts(Axis::linear("", Unit::Bytes, 0.0, 7.0 * gib)), "0|2 GiB|4 GiB|6 GiB");
        assert_eq!(texts(Axis::linear("", Unit::Seconds, 0.0, 3600.0)), "0|15 min|30 min|45 min|60 min");
        assert_eq!(texts(Axis::linear("", Unit::Count, 1.0, 2.0)), "1|2");
        assert_eq!(texts(Axis::linear("", Unit::Number, 0.0, 0.4)), "0|0.1|0.2|0.3|0.4");
        assert_eq!(texts(Axis::linear("", Unit::Count, 4.0, 4.0)), "2|3|4|5|6");
        assert_eq!(texts(Axis::logarithmic("", Unit::Number, 1e-5, 0.01)), "10⁻⁵|10⁻⁴|0.001|0.01");
        assert_eq!(texts(Axis::logarithmic("", Unit::Bytes, 100.0, 20_000.0)), "100 B|1 KiB|10 KiB");
        assert_eq!(
            texts(Axis::logarithmic("", Unit::Seconds, 9.0, 9e5)),
            "10 s|1 min|10 min|1 h|6 h|1 d|10 d"
        );
    }
}
