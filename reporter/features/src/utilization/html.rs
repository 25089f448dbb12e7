//! The page's section on how full the cluster was.

use anyhow::Result;
use jiff::tz::TimeZone;
use plotters::style::RGBAColor;
use sledger_draw::{
    html::{
        Section, figure,
        links::Links,
        table::{Table, largest},
    },
    plot::{Axis, Figure, Layer, Marker, PlotOptions, Swatch, rgb, series_colour},
};
use sledger_model::{key::Key, machine::Resource, table::Column};

use super::{Hours, Overview, Utilization, UtilizationRow, text::table_columns};

const TABLE_ROWS: usize = 30;
const MOST_LABELS: usize = 8;

type Part = (&'static str, RGBAColor, fn(&Hours) -> Option<f64>);

/// From the bottom of a bar to its top.
const PARTS: [Part; 6] = [
    ("allocated, known to be used", series_colour(0), |hours| Some(hours.used()?.min(hours.allocated()?))),
    ("allocated, the rest", series_colour(5), |hours| {
        Some((hours.allocated()? - hours.used().unwrap_or(0.0)).max(0.0))
    }),
    ("other jobs", series_colour(2), Hours::other),
    ("reserved", series_colour(1), Hours::reserved),
    ("down", series_colour(8), Hours::down),
    ("idle", rgb(0xd0d5db), Hours::idle),
];

pub fn draw(overview: &Overview, look: &PlotOptions, links: &Links, zone: &TimeZone) -> Result<Section> {
    let (resource, first) = &overview.over_time[0];
    let mut remarks = vec![first.summary(*resource, zone)];
    let all = overview
        .over_time
        .iter()
        .map(|(_, hours)| hours)
        .chain([&overview.cpus_by_partition, &overview.gpus_by_type]);
    for doubt in all.flat_map(|hours| hours.doubts(zone)) {
        remarks.extend((!remarks.contains(&doubt)).then_some(doubt));
    }
    let tables = [
        ("CPU hours by partition", Key::Partition, &overview.cpus_by_partition),
        ("GPU hours by type", Key::GpuType, &overview.gpus_by_type),
    ];
    let section = Section {
        picture: Some(picture(overview, look).to_svg()?),
        tables: tables
            .into_iter()
            .filter_map(|(kind, key, hours)| table((kind, key), hours, links, zone))
            .collect(),
        ..Section::new("utilization", "Utilisation")
    };
    let period = overview.period.heading().name;
    let of_picture = overview.over_time.iter().map(|(resource, _)| {
        let (label, name) = [("CPUs", "cpu"), ("GPUs", "gpu"), ("memory", "mem")][*resource as usize];
        (label, links.export("utilization", &format!("by={period}&resource={name}")))
    });
    let of_tables = [
        ("partitions", "by=partition", &overview.cpus_by_partition),
        ("GPU types", "by=gpu_type", &overview.gpus_by_type),
    ];
    let of_tables = of_tables
        .into_iter()
        .filter(|(.., hours)| hours.rows.iter().any(|row| row.hours.capacity().is_some()));
    let exports =
        of_picture.chain(of_tables.map(|(label, options, _)| (label, links.export("utilization", options))));
    Ok(exports.fold(section.saying(remarks.join(" ")), |section, (label, export)| {
        section.exported_as(label, export)
    }))
}

fn table((kind, key): (&str, Key), hours: &Utilization, links: &Links, zone: &TimeZone) -> Option<Table> {
    let mut rows = hours.rows.clone();
    rows.retain(|row| row.hours.capacity().is_some());
    let size = |row: &UtilizationRow| row.hours.capacity().unwrap_or(0.0);
    rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let caption = largest(kind, TABLE_ROWS, &mut rows);
    let mut columns = table_columns(&rows);
    for column in &mut columns {
        column.heading.title = match column.heading.name {
            "capacity_hours" => "Capacity",
            "allocated_hours" => "Allocated",
            "allocated_share" => "Of capacity",
            "used_hours" => "Used",
            "measured_hours" => "Measured",
            "other_hours" => "Other jobs",
            "reserved_hours" => "Reserved",
            "down_hours" => "Down",
            "idle_hours" => "Idle",
            "excess_hours" => "Excess",
            _ => "Time left out",
        };
    }
    columns.insert(0, Column::new("name", "Name", |row: &UtilizationRow| row.labels[0].as_ref().into()));
    let links = rows.iter().map(|row| links.labelled(key, row.labels[0].as_deref()).jobs());
    (!rows.is_empty()).then(|| Table::new(caption, &columns, &rows, zone).linking("allocated_hours", links))
}

/// A panel for each resource, and in it a bar for each period. Where capacity is unknown there is none.
fn picture(overview: &Overview, look: &PlotOptions) -> Figure {
    let rows = || overview.over_time.iter().flat_map(|(_, hours)| &hours.rows);
    let mut periods = Vec::from_iter(rows().filter_map(|row| row.labels[0].as_ref()));
    periods.sort();
    periods.dedup();
    let labels = periods.iter().enumerate().step_by(periods.len().div_ceil(MOST_LABELS).max(1));
    let x = Axis::labelled(
        "",
        -0.5,
        periods.len() as f64 - 0.5,
        labels.map(|(at, label)| (at as f64, label.to_string())).collect(),
    );
    let y = |(resource, hours): &(Resource, Utilization)| {
        let stack = |row: &UtilizationRow| {
            Some(1.0 + row.hours.excess()? / row.hours.capacity().filter(|all| *all > 0.0)?)
        };
        let top = hours.rows.iter().filter_map(stack).fold(1.0, f64::max);
        let ticks = [0.0, 0.5, 1.0, top.floor()].map(|share| (share, format!("{}%", share * 100.0)));
        Axis::labelled(["CPUs", "GPUs", "Memory"][*resource as usize], 0.0, top, ticks.into())
    };
    let title = format!("Shares of capacity, by {}", overview.period.heading().name);
    let mut drawn = Figure::new(look, &title, "", x, overview.over_time.iter().map(y));
    for ((resource, hours), panel) in overview.over_time.iter().zip(&mut drawn.panels) {
        let mut bars = Vec::new();
        for UtilizationRow { labels, hours } in &hours.rows {
            let place = labels[0]
                .as_ref()
                .and_then(|label| Some((label, periods.binary_search(&label).ok()? as f64)));
            let Some(((label, at), capacity)) = place.zip(hours.capacity().filter(|all| *all > 0.0)) else {
                continue;
            };
            let (mut bottom, mut tip) =
                (0.0, format!("{label}: of {} {} hours", figure(capacity), resource.unit()));
            for (name, colour, part) in PARTS {
                let Some(part) = part(hours).filter(|part| *part > 0.0) else { continue };
                bars.push(([(at - 0.44, bottom), (at + 0.44, bottom + part / capacity)], colour));
                bottom += part / capacity;
                tip += &format!("; {} {name}", figure(part));
            }
            panel.tips.push(([(at - 0.5, 0.0), (at + 0.5, 1.0)], tip));
        }
        panel.layers.push(Layer::Bars(bars));
    }
    let shown = PARTS.iter().filter(|(.., part)| rows().any(|row| part(&row.hours) > Some(0.0)));
    drawn.legend = shown
        .map(|(name, colour, _)| (Swatch::Marker(Marker::Square, *colour), (*name).to_owned()))
        .collect();
    drawn
}
