//! What a Nextflow trace itself says that a task asked for and used: as raw numbers, or as written for people.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use regex::Regex;
use sledger_model::{
    calendar,
    run::{Mark, Run},
};
use sledger_record::{Bytes, JobId, Method, Millis, Seconds, State, TimeLimit, Timestamp, tres};

use super::{pattern, trace_rows::TraceRow};

/// Without the separators that a spreadsheet puts between thousands, and with a point for its decimal comma.
fn plain(text: &str) -> String {
    static GROUPED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^[1-9]\d{0,2}(?:[,.' \u{a0}\u{202f}]\d{3})+([.,]\d{1,2})?%?$"));
    let Some(found) = GROUPED.captures(text) else { return text.replace(',', ".") };
    let (whole, decimals) = text.split_at(found.get(1).map_or(text.len(), |decimals| decimals.start()));
    String::from_iter(whole.chars().filter(char::is_ascii_digit)) + &decimals.replace(',', ".")
}

fn number(text: &str) -> Option<f64> {
    plain(text).parse().ok().filter(|number| (0.0..1e18).contains(number))
}

/// A time on the wall clock, or milliseconds since 1970 under `trace.raw`.
pub fn time(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    if let Some(millis) = number(text) {
        // A spreadsheet shows 1.7193E+12, which is hours off.
        let digits =
            text.split(['e', 'E']).next().unwrap_or_default().chars().filter(char::is_ascii_digit).count();
        return (digits >= 10 && millis < 1e14).then_some(Timestamp(millis as i64 / 1000));
    }
    let to_the_second = text.split_once('.').map_or(text, |(whole, _)| whole);
    calendar::parse_time(to_the_second, Timestamp::now(), zone).ok().filter(|_| text.get(4..5) == Some("-"))
}

/// `1.5 GB`, or bytes.
fn size(text: &str) -> Option<Bytes> {
    tres::parse_size(plain(text).replace(' ', "").trim_end_matches(['B', 'b']), 1).map(Bytes)
}

/// `1d 2h 3m 4.5s`, `250ms`, or milliseconds.
fn length(text: &str) -> Option<Millis> {
    const UNITS: [(&str, f64); 6] =
        [("ms", 1.0), ("s", 1e3), ("m", 6e4), ("h", 36e5), ("d", 864e5), ("", 1.0)];
    let part =
        |part: &str| UNITS.iter().find_map(|(unit, millis)| Some(number(part.strip_suffix(unit)?)? * millis));
    plain(text).split_whitespace().map(part).sum::<Option<f64>>().map(|millis| Millis(millis.round() as u64))
}

/// `None` unless the task is over, and the row has its time or its peak. `fault` hears of cells that cannot be read.
pub fn run(row: &TraceRow, id: &JobId, zone: &TimeZone, fault: &mut dyn FnMut(&str, &str)) -> Option<Run> {
    macro_rules! read {
        ($column:literal, $read:expr) => {
            row.cell($column).and_then(|cell| $read(cell).or_else(|| (fault($column, cell), None).1))
        };
    }
    let state = match row.cell("status").map(str::to_ascii_uppercase).as_deref() {
        Some("COMPLETED" | "CACHED") | None => State::Completed,
        Some("FAILED") => State::Failed,
        Some("ABORTED") => State::Cancelled,
        Some(_) => return None,
    };
    let (ran, peak) = (read!("realtime", length), read!("peak_rss", size));
    if ran.is_none() && peak.is_none() {
        return None;
    }
    let mut run = Run {
        id: id.clone(),
        submit: read!("submit", |cell| time(cell, zone)),
        measured_time: ran,
        ..Run::default()
    };
    run.marks.set(Mark::FromTrace, true);
    let (request, outcome, usage) = (&mut run.request, &mut run.outcome, &mut run.usage);
    request.name = row.cell("name").map(Into::into);
    request.time_limit =
        read!("time", length).map(|limit| TimeLimit::Limited(Seconds(limit.0.div_ceil(1000))));
    request.resources.cpus = read!("cpus", number).map(|cpus| cpus as u32);
    request.resources.memory = read!("memory", size).filter(|memory| memory.0 > 0);
    request.resources.nodes = Some(1);
    outcome.state = Some(state);
    outcome.exit_code =
        row.cell("exit").and_then(number).filter(|code| *code < 256.0).map(|code| code as u32);
    outcome.elapsed = ran.map(|ran| Seconds(ran.0.div_ceil(1000).max(1)));
    outcome.start = read!("start", |cell| time(cell, zone));
    outcome.end = outcome.start.zip(outcome.elapsed).map(|(start, elapsed)| start + elapsed);
    // Nextflow writes 0 for a task that ended before its first sample.
    usage.peak_memory = peak.filter(|peak| peak.0 > 0);
    (usage.peak_node_memory, usage.memory_method) =
        (usage.peak_memory, usage.peak_memory.and(Some(Method::ProcessSamples)));
    let percent = read!("%cpu", |cell: &str| number(cell.trim_end_matches('%')));
    usage.cpu = percent.zip(ran).map(|(percent, ran)| Millis((percent / 100.0 * ran.0 as f64) as u64));
    usage.cpu_method = usage.cpu.and(Some(Method::ProcessSamples));
    Some(run)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_alike_raw_and_written_for_people() {
        for text in [
            "93784500",
            "93,784,500",
            "93.784.500,00",
            "93 784 500",
            "93784500.0",
            "9.37845E+07",
            "1d 2h 3m 4.5s",
            "26h 3m 4,5s",
        ] {
            assert_eq!(length(text), Some(Millis(93_784_500)), "{text}");
        }
        for text in ["1610612736", "1,610,612,736", "1610612736.0", "1.5 GB", "1,5 GB", "1536 MB"] {
            assert_eq!(size(text), Some(Bytes(3 << 29)), "{text}");
        }
        let times = ["1719302359716", "1,719,302,359,716", "1.719302359716E+12", "1.71930E+12"];
        assert_eq!(
            times.map(|text| Some(time(text, &TimeZone::UTC)?.0 - 1_719_302_359)),
            [Some(0), Some(0), Some(0), None]
        );
        assert_eq!(
            (length("250ms"), length("soon"), size("12 B")),
            (Some(Millis(250)), None, Some(Bytes(12)))
        );
    }
}
