//! The units of axes, and how their values are written.

use sledger_model::table::human;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Number,
    /// Ticks only at whole numbers.
    Count,
    Bytes,
    BytesPerSecond,
    Seconds,
}

pub(super) const DAY: f64 = 86_400.0;
const TIME_UNITS: [(f64, &str); 4] = [(1.0, " s"), (60.0, " min"), (3600.0, " h"), (DAY, " d")];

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

/// A round number without the noise of binary fractions: `0.3`, `20,000`.
pub(super) fn plain(value: f64) -> String {
    let value: f64 = format!("{value:.9e}").parse().unwrap_or(value);
    match value.abs() {
        size if size >= 1e3 && value.fract() == 0.0 => human::number(value),
        _ => value.to_string(),
    }
}

/// `10⁻⁶`, `2×10⁹`
pub(super) fn power_of_ten(value: f64) -> String {
    let scientific = format!("{value:.0e}");
    let Some((factor, power)) = scientific.split_once('e') else {
        return plain(value);
    };
    let raised = |digit: char| digit.to_digit(10).and_then(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth(digit as usize));
    let power: String = power.chars().map(|digit| raised(digit).unwrap_or('⁻')).collect();
    if factor == "1" { format!("10{power}") } else { format!("{factor}×10{power}") }
}
