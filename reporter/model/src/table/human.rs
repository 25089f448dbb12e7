//! Values as people read them.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use sledger_record::Timestamp;

use super::{Value, time::local};

pub const UNKNOWN: &str = "-";

/// Less than this is what a subtraction of binary fractions leaves. The least real figure, a roofline's
/// intensity at Linux's largest write, is above it.
const RESIDUE: f64 = 1e-10;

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
        Value::Money(cents) => money(*cents),
    }
}

/// With a capital and a full stop.
pub fn sentence(words: &str) -> String {
    let lines = Vec::from_iter(words.trim_end_matches('.').lines().map(printable)).join("\n");
    let mut letters = lines.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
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
    let (mut scaled, mut unit) = (size, if size.abs() < 0.05 { "" } else { "B" });
    for larger in ["K", "M", "G", "T", "P", "E"] {
        if scaled.abs() >= 1023.5 {
            (scaled, unit) = (scaled / 1024.0, larger);
        }
    }
    let decimals = usize::from(scaled.abs() < 99.95);
    format!("{}{unit}", fixed(scaled, decimals).replace(',', "").trim_end_matches(".0"))
}

/// Memory as `--mem` takes it: sbatch rejects fractions, so `8G` or `8000M`, rounded up.
pub fn memory_request(bytes: f64) -> String {
    match (bytes / f64::from(1 << 20)).ceil() as u64 {
        mib if mib.is_multiple_of(1024) => format!("{}G", mib / 1024),
        mib => format!("{mib}M"),
    }
}

/// A time limit as `--time` takes it, rounded up to minutes.
pub fn time_request(seconds: f64) -> String {
    duration((seconds / 60.0).ceil() * 60.0)
}

/// `2-03:00:00` as in Slurm; `0.05s` where whole seconds would hide the figure.
pub fn duration(seconds: f64) -> String {
    if seconds < 10.0 && (seconds - seconds.round()).abs() >= RESIDUE {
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
    if figure.abs() < RESIDUE {
        return "0".to_owned();
    }
    fixed(figure, (2.0 - figure.abs().log10().floor()).max(0.0) as usize)
}

/// With this many decimals, or with thousands set apart if there are none. What rounds to zero has no sign.
pub fn fixed(figure: f64, decimals: usize) -> String {
    if !figure.is_finite() {
        return UNKNOWN.to_owned();
    }
    let mut digits = format!("{:.decimals$}", figure.abs());
    if decimals == 0 {
        (1..digits.len().saturating_sub(2)).rev().step_by(3).for_each(|at| digits.insert(at, ','));
    }
    let is_negative = figure < 0.0 && digits.contains(|digit| matches!(digit, '1'..='9'));
    if is_negative { format!("-{digits}") } else { digits }
}

/// `1,234.50`
pub fn money(cents: i64) -> String {
    let (sign, cents) = (if cents < 0 { "-" } else { "" }, cents.unsigned_abs());
    format!("{sign}{}.{:02}", fixed((cents / 100) as f64, 0), cents % 100)
}

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        small if (RESIDUE..=0.5).contains(&small) => "<1%".to_owned(),
        percent if percent.is_finite() => fixed(percent, 0) + "%",
        _ => UNKNOWN.to_owned(),
    }
}

pub fn time(time: Timestamp, zone: &TimeZone) -> String {
    local(time, zone).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// `Europe/Berlin`, or the present abbreviation of a zone that has no name.
pub fn zone(zone: &TimeZone) -> String {
    zone.iana_name()
        .map_or_else(|| zone.to_offset_info(jiff::Timestamp::now()).abbreviation().into(), String::from)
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
        assert_eq!(sizes.map(bytes), ["0", "1023B", "1.5G", "200M", "1M"]);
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
    fn there_is_no_residue_no_negative_zero_and_no_exponent() {
        for nothing in [0.0, -0.0, -7.11e-15, 0.1 + 0.2 - 0.3] {
            let texts = [number, percent, bytes, duration].map(|format| format(nothing));
            assert_eq!(texts, ["0", "0%", "0", "00:00:00"]);
        }
        assert_eq!([fixed(-0.0004, 3), percent(-0.001), bytes(-0.01)], ["0.000", "0%", "0"]);
        assert_eq!([1.0 / 1_048_576.0, 2e15].map(number), ["0.000000954", "2,000,000,000,000,000"]);
        assert_eq!([f64::NAN, f64::INFINITY].map(number), [UNKNOWN; 2]);
        assert_eq!([1407.81, 0.004, -0.25].map(percent), ["140,781%", "<1%", "-25%"]);
    }

    #[test]
    fn requests_have_no_fractions() {
        let mib = 1_048_576.0;
        assert_eq!([8000.0 * mib, 8192.0 * mib, 1.5 * mib].map(memory_request), ["8000M", "8G", "2M"]);
        assert_eq!([0.5, 90_001.0].map(time_request), ["00:01:00", "1-01:01:00"]);
    }

    #[test]
    fn escapes_do_not_reach_the_terminal() {
        assert_eq!(printable("a\x1b[2J\nö\u{202e}"), r"a\u{1b}[2J\nö\u{202e}");
    }
}
