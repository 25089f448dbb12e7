//! A run's use over time, against what it asked for.

use std::fmt::Write;

use sledger_draw::{
    html::{Plot, UsageCharts},
    plot::Unit,
};
use sledger_model::{merge::Quantity, run::Run, table::human};
use sledger_record::NodeRecord;

use super::{
    programs::{Bar, MOST_BARS, bars},
    timeline::{Levels, SLOTS, Timeline},
    timeline_plot::describe,
};

/// The points of a curve, and those that have a tooltip.
const POINTS: usize = 150;
const TIPS: usize = 30;

/// `share` is their part of the run's request. Slurm does not keep what each node had, so that is an even one.
pub fn charts(title: &str, timeline: &Timeline, run: &Run, share: Option<f64>) -> UsageCharts {
    let plot = |quantity: Quantity, levels: &Levels| {
        let asked = match quantity {
            Quantity::Cpu => run.cpus().map(f64::from),
            Quantity::Memory => run.memory().map(|memory| memory.0 as f64),
            Quantity::Gpu => run.gpus().map(f64::from),
            Quantity::Read | Quantity::Write => None,
        };
        let asked = asked.zip(share).map(|(asked, share)| asked * share).filter(|asked| *asked > 0.0);
        curve(describe(quantity), levels, asked, timeline.seconds)
    };
    UsageCharts {
        title: human::printable(title).into_owned(),
        length: human::duration(timeline.seconds.round()),
        plots: timeline.courses.iter().map(|course| plot(course.quantity, &course.whole)).collect(),
        programs: Vec::new(),
    }
}

/// For [`UsageCharts::programs`].
pub fn programs(records: &[NodeRecord]) -> Vec<(String, [f64; 2])> {
    let percent = |share: f64| (share * 1000.0).round() / 10.0;
    let bar = |Bar { name, span }| {
        (
            human::printable(&name).into_owned(),
            [percent(span.start).min(99.5), percent(span.end - span.start).max(0.5)],
        )
    };
    bars(records, MOST_BARS).into_iter().map(bar).collect()
}

fn curve((name, unit): (&'static str, Unit), levels: &Levels, asked: Option<f64>, seconds: f64) -> Plot {
    let top = levels.peak().max(asked.unwrap_or(0.0)).max(f64::MIN_POSITIVE) * 1.08;
    let height = |level: f64| (1000.0 - level / top * 1000.0).round() / 10.0;
    let (mut line, mut area, width) = (String::new(), String::new(), SLOTS / POINTS);
    let points = Vec::from_iter(levels.peaks(POINTS).map(|level| level.map(height)).enumerate());
    // Where nothing was measured, nothing is drawn.
    for stretch in points.split(|(_, height)| height.is_none()).filter(|stretch| !stretch.is_empty()) {
        let mut steps = String::new();
        for alike in stretch.chunk_by(|a, b| a.1 == b.1) {
            let _ = write!(steps, "V{}h{}", alike[0].1.unwrap_or_default(), alike.len() * width);
        }
        let (left, first) = (stretch[0].0 * width, stretch[0].1.unwrap_or_default());
        let _ = write!(line, "M{left} {first}{steps}").and(write!(area, "M{left} 100{steps}V100Z"));
    }
    let tip = |(part, level): (usize, Option<f64>)| {
        let after = human::duration((seconds * part as f64 / TIPS as f64).round());
        Some((part * SLOTS / TIPS, SLOTS / TIPS, format!("{after}: up to {}", unit.label(level?))))
    };
    let of_request = asked.map_or(String::new(), |asked| format!(" of {}", unit.label(asked)));
    Plot {
        name,
        summary: format!("up to {}{of_request}", unit.label(levels.peak())),
        line,
        area,
        request: asked.map(height),
        tips: levels.peaks(TIPS).enumerate().filter_map(tip).collect(),
    }
}
