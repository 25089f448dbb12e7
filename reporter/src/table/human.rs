//! Values as people read them.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use sledger_record::Timestamp;

use super::{Value, time::local};

pub const UNKNOWN: &str = "-";

pub fn value(value: &Value, zone: &TimeZone) -> String {
    match value {
        Value::Unknown => UNKNOWN.to_owned(),
        Value::Text(text) => printable(text).into_owned(),
        Value::Flag(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        Value::Count(count) => count.to_string(),
        Value::Number(figure) => number(*figure),
        Value::Fraction(share) => percent(*share),
        Value::Bytes(size) => bytes(*size as f64),
        Value::ByteRate(rate) => bytes(*rate),
        Value::Seconds(length) => duration(*length),
        Value::Time(moment) => time(*moment, zone),
    }
}

/// Spells out whatever could move a terminal's cursor or turn its text around.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// `512`, `1.5G`, `200M`: powers of 1024, as in Slurm.
pub fn bytes(size: f64) -> String {
    let (mut scaled, mut unit) = (size, "");
    for larger in ["K", "M", "G", "T", "P", "E"] {
        if scaled.abs() >= 1023.5 {
            (scaled, unit) = (scaled / 1024.0, larger);
        }
    }
    let decimals = usize::from(scaled.abs() < 99.95);
    format!("{}{unit}", format!("{scaled:.decimals$}").trim_end_matches(".0"))
}

/// `2-03:00:00` as in Slurm; `0.05s` where whole seconds would hide the figure.
pub fn duration(seconds: f64) -> String {
    if seconds < 10.0 && seconds.fract() != 0.0 {
        return format!("{}s", number(seconds));
    }
    let whole = seconds.round() as u64;
    let clock = format!("{:02}:{:02}:{:02}", whole / 3600 % 24, whole / 60 % 60, whole % 60);
    match whole / 86_400 {
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

/// Three significant digits or more, with thousands set apart: `0.0123`, `12.3`, `12,345`.
pub fn number(figure: f64) -> String {
    if figure == 0.0 || !figure.is_finite() {
        return figure.to_string();
    }
    if figure.abs() < 1e-4 || figure.abs() >= 1e15 {
        return format!("{figure:.2e}");
    }
    let decimals = (2 - figure.abs().log10().floor() as i32).max(0) as usize;
    let mut text = format!("{figure:.decimals$}");
    if decimals == 0 {
        for at in (usize::from(figure < 0.0) + 1..text.len().saturating_sub(2)).rev().step_by(3) {
            text.insert(at, ',');
        }
    }
    text
}

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        small if small > 0.0 && small < 0.5 => "<1%".to_owned(),
        percent => format!("{percent:.0}%"),
    }
}

pub fn time(time: Timestamp, zone: &TimeZone) -> String {
    local(time, zone).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// `1 job`, `2 jobs`.
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_as_in_slurm() {
        let sizes = [0.0, 1023.0, 1536.0 * 1024.0 * 1024.0, 200.0 * 1024.0 * 1024.0, 1_048_575.0];
        assert_eq!(sizes.map(bytes), ["0", "1023", "1.5G", "200M", "1M"]);
        assert_eq!(
            [0.0, 0.05, 61.0, 183_600.0].map(duration),
            ["00:00:00", "0.0500s", "00:01:01", "2-03:00:00"]
        );
        assert_eq!(
            [0.01234, 12.34, 123.4, -123_456.7, 1_234_567.0].map(number),
            ["0.0123", "12.3", "123", "-123,457", "1,234,567"]
        );
    }

    #[test]
    fn escapes_do_not_reach_the_terminal() {
        assert_eq!(printable("a\x1b[2J\nö\u{202e}"), r"a\u{1b}[2J\nö\u{202e}");
    }
}
