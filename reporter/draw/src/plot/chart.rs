//! Draws a figure with plotters, on any of its back ends. Lengths are in the layout's pixels.

use anyhow::Result;
use plotters::{coord::Shift, prelude::*, style::text_anchor::HPos};
use plotters_backend::BackendCoord;

use super::{
    Axis, Figure, Layer, Panel, Swatch, Values,
    axis::Coordinate,
    font, labels,
    labels::Area,
    style::{FINENESS, GREY, GRID, INK, Symbol, fine, hairline},
};

const MARGIN: f64 = 36.0;
const TITLE_SIZE: f64 = 32.0;
const TEXT_SIZE: f64 = 20.0;
const REMARK_SIZE: f64 = 16.0;
const TICK: f64 = 5.0;
/// Across an axis: its title, and the gaps on both sides of its ticks' texts.
const AXIS_ROOM: f64 = TEXT_SIZE * 1.9 + 2.0 * TICK;
const ABOVE_PANEL: f64 = 28.0;
const WIDEST_TICK: f64 = 300.0;
const WIDEST_IN_LEGEND: f64 = 330.0;
const SWATCH_ROOM: f64 = 52.0;
/// As plotters spaces them.
const LEGEND_ROW: f64 = TEXT_SIZE * font::LINE_IN_EMS * 1.25;

type Canvas<DB> = DrawingArea<DB, Shift>;
type Chart<'a, DB> = ChartContext<'a, DB, Cartesian2d<Coordinate, Coordinate>>;

/// Gives the tips, with their places on the canvas.
pub fn draw<DB>(figure: &Figure, backend: DB) -> Result<Vec<(Area, &str)>>
where
    DB: DrawingBackend<ErrorType: 'static>,
{
    let root = backend.into_drawing_area();
    root.fill(&WHITE)?;
    let mut free = root.margin(fine(MARGIN), fine(MARGIN / 2.0), fine(MARGIN), fine(MARGIN));
    for (text, size, colour) in [(&figure.title, TITLE_SIZE, INK), (&figure.subtitle, TEXT_SIZE, GREY)] {
        if !text.is_empty() {
            let text = font::fit(text, size, sides(&free).0);
            free.draw_text(&text, &font::anchored(size, colour, HPos::Left), (0, fine(size / 2.0)))?;
            free = free.margin(fine(size * 1.35), 0, 0, 0);
        }
    }
    let free = draw_legend(&figure.legend, &free)?.margin(0, 0, 0, fine(TEXT_SIZE));

    let (width, height) = sides(&free);
    let pitch = (height - AXIS_ROOM - TEXT_SIZE + TICK) / figure.panels.len() as f64;
    let y_of = |panel: &Panel| {
        let mut y = panel.y.coordinate(pitch - ABOVE_PANEL - TICK, 70.0, |_| TEXT_SIZE * 1.1);
        y.ticks.iter_mut().for_each(|(_, text)| *text = font::fit(text, TEXT_SIZE, WIDEST_TICK));
        y
    };
    let ys: Vec<Coordinate> = figure.panels.iter().map(y_of).collect();
    let widths = ys.iter().flat_map(|y| &y.ticks).map(|(_, text)| font::width(text, TEXT_SIZE));
    let left = AXIS_ROOM + widths.fold(0.0, f64::max);
    let x = figure.x.coordinate(width - left, 130.0, |text| font::width(text, TEXT_SIZE) + TEXT_SIZE);

    let breaks: Vec<i32> = (1..ys.len()).map(|above| fine(pitch * above as f64)).collect();
    let areas = free.split_by_breakpoints([0; 0], &breaks);
    let mut tips = Vec::new();
    for (index, ((panel, y), area)) in figure.panels.iter().zip(ys).zip(areas).enumerate() {
        let is_last = index == breaks.len();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(fine(ABOVE_PANEL))
            .y_label_area_size(fine(left))
            .x_label_area_size(fine(if is_last { AXIS_ROOM + TEXT_SIZE } else { TICK }))
            .build_cartesian_2d(x.clone(), y.clone())?;
        chart
            .configure_mesh()
            .bold_line_style(hairline(GRID))
            .axis_style(hairline(GREY))
            .set_all_tick_mark_size(fine(TICK))
            .x_label_style(font::style(TEXT_SIZE, if is_last { GREY } else { TRANSPARENT }))
            .y_label_style(font::style(TEXT_SIZE, GREY))
            .x_label_formatter(&|value| x.label(*value))
            .y_label_formatter(&|value| y.label(*value))
            .axis_desc_style(font::style(TEXT_SIZE, INK))
            .x_desc(if is_last { font::fit(&figure.x.title, TEXT_SIZE, width - left) } else { String::new() })
            .y_desc(font::fit(&panel.y.title, TEXT_SIZE, pitch - TEXT_SIZE / 2.0))
            .draw()?;
        let unnamed = draw_layers(&mut chart, &root, &figure.x, panel)?;

        let no_room = (unnamed > 0).then(|| "some names found no room".to_owned());
        let remarks = panel.remarks.iter().cloned().chain(no_room).collect::<Vec<_>>().join("; ");
        let corner = (fine(width), fine(ABOVE_PANEL - REMARK_SIZE * 0.7));
        area.draw_text(&remarks, &font::anchored(REMARK_SIZE, GREY, HPos::Right), corner)?;
        tips.extend(panel.tips.iter().map(|(corners, tip)| {
            let [a, b] = corners.map(|corner| chart.backend_coord(&corner));
            let between = [(a.0.min(b.0), a.1.min(b.1)), (a.0.max(b.0), a.1.max(b.1))];
            (if a == b { labels::around(a, 10.0, 10.0) } else { between }, tip.as_str())
        }));
    }
    root.present()?;
    Ok(tips)
}

fn sides<DB: DrawingBackend>(area: &Canvas<DB>) -> (f64, f64) {
    let (width, height) = area.dim_in_pixel();
    (f64::from(width) / FINENESS, f64::from(height) / FINENESS)
}

/// Takes a column on the right, where it hides no data, and gives the rest. Entries that do not fit are counted.
fn draw_legend<DB>(entries: &[(Swatch, String)], free: &Canvas<DB>) -> Result<Canvas<DB>>
where
    DB: DrawingBackend<ErrorType: 'static>,
{
    let (width, height) = sides(free);
    let room = ((height - ABOVE_PANEL) / LEGEND_ROW) as usize;
    let shown = if entries.len() > room { room - 1 } else { entries.len() };
    let fitted =
        entries[..shown].iter().map(|(swatch, text)| (*swatch, font::fit(text, TEXT_SIZE, WIDEST_IN_LEGEND)));
    let more =
        (shown < entries.len()).then(|| (Swatch::Blank, format!("and {} more", entries.len() - shown)));
    let entries: Vec<_> = fitted.chain(more).collect();
    let Some(widest) = entries.iter().map(|(_, text)| font::width(text, TEXT_SIZE)).reduce(f64::max) else {
        return Ok(free.clone());
    };
    let (rest, column) = free.split_horizontally(fine(width - widest - SWATCH_ROOM));
    // plotters draws a legend only inside a chart, so the column is one, of empty series.
    let mut chart = ChartBuilder::on(&column).build_cartesian_2d(0..1, 0..1)?;
    for (swatch, text) in entries {
        let symbol = move |(x, y)| Symbol { at: (x + fine(SWATCH_ROOM / 2.0), y), swatch, radius: 8.0 };
        chart.draw_series(std::iter::empty::<Symbol<(i32, i32)>>())?.label(text).legend(symbol);
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::Coordinate(0, fine(ABOVE_PANEL)))
        .margin(0)
        .legend_area_size(fine(SWATCH_ROOM))
        .label_font(font::style(TEXT_SIZE, INK))
        .draw()?;
    Ok(rest)
}

/// Says how many names found no room.
fn draw_layers<DB>(chart: &mut Chart<DB>, root: &Canvas<DB>, x: &Axis, panel: &Panel) -> Result<usize>
where
    DB: DrawingBackend<ErrorType: 'static>,
{
    let (across, down) = chart.plotting_area().get_pixel_range();
    let (mut lines, mut unnamed) = (Vec::<Vec<BackendCoord>>::new(), 0);
    for layer in &panel.layers {
        match layer {
            Layer::Line(values, pen) => {
                for piece in within(x, &panel.y, values) {
                    lines.push(piece.iter().map(|values| chart.backend_coord(values)).collect());
                    match pen.dashes() {
                        Some((dash, gap)) => {
                            chart.draw_series(DashedLineSeries::new(piece, dash, gap, pen.style()))?
                        }
                        None => chart.draw_series(LineSeries::new(piece, pen.style()))?,
                    };
                }
            }
            Layer::Area(outline, colour) => {
                let inside = |axis: &Axis, value| axis.value_at(axis.share(value).clamp(0.0, 1.0));
                let outline = outline.iter().map(|at| (inside(x, at.0), inside(&panel.y, at.1)));
                chart.draw_series([Polygon::new(Vec::from_iter(outline), colour.filled())])?;
            }
            Layer::Bars(bars) => {
                let pixel = |axis: &Axis, length: usize| {
                    (axis.value_at(FINENESS / length as f64) - axis.value_at(0.0)).abs()
                };
                let (wide, high) = (pixel(x, across.len()), pixel(&panel.y, down.len()));
                chart.draw_series(bars.iter().map(|([from, to], colour)| {
                    Rectangle::new(
                        [*from, (to.0.max(from.0 + wide), to.1.max(from.1 + high))],
                        colour.filled(),
                    )
                }))?;
            }
            Layer::Markers(points, marker, radius, colour) => {
                let swatch = Swatch::Marker(*marker, *colour);
                chart.draw_series(points.iter().map(|at| Symbol { at: *at, swatch, radius: *radius }))?;
            }
            Layer::Names(names, most) => {
                let points: Vec<_> =
                    names.iter().map(|(at, name)| (chart.backend_coord(at), name.as_str())).collect();
                let placed = labels::place(
                    &points,
                    *most,
                    &lines,
                    [(across.start, down.start), (across.end, down.end)],
                );
                unnamed += points.len().min(*most) - placed.len();
                // No pointer is to cross a name.
                placed
                    .iter()
                    .try_for_each(|label| root.draw(&PathElement::new(label.pointer, hairline(GREY))))?;
                for label in placed {
                    root.draw(&Rectangle::new(label.area, WHITE.mix(0.75).filled()))?;
                    root.draw_text(
                        &label.text,
                        &font::anchored(labels::SIZE, INK, HPos::Center),
                        label.centre,
                    )?;
                }
            }
        }
    }
    Ok(unnamed)
}

/// The pieces of a line that lie between the axes. plotters would move the other points to the edge, and so bend it.
fn within(x: &Axis, y: &Axis, line: &[Values]) -> Vec<Vec<Values>> {
    let shares: Vec<_> = line.iter().map(|values| [x.share(values.0), y.share(values.1)]).collect();
    let mut pieces: Vec<Vec<Values>> = Vec::new();
    for ends in shares.windows(2).filter_map(|pair| clip(pair[0], pair[1])) {
        let [from, to] = ends.map(|[across, up]| (x.value_at(across), y.value_at(up)));
        match pieces.last_mut() {
            Some(piece) if piece.last() == Some(&from) => piece.push(to),
            _ => pieces.push(vec![from, to]),
        }
    }
    pieces
}

/// The part of a segment inside the unit square.
fn clip(from: [f64; 2], to: [f64; 2]) -> Option<[[f64; 2]; 2]> {
    let (mut enters, mut leaves) = (0.0_f64, 1.0_f64);
    for (start, end) in from.into_iter().zip(to) {
        if !start.is_finite() || !end.is_finite() || start.max(end) < 0.0 || start.min(end) > 1.0 {
            return None;
        }
        if start != end {
            let [a, b] = [0.0, 1.0].map(|edge| (edge - start) / (end - start));
            (enters, leaves) = (enters.max(a.min(b)), leaves.min(a.max(b)));
        }
    }
    let along = |part: f64| [0, 1].map(|side| from[side] * (1.0 - part) + to[side] * part);
    (enters <= leaves).then(|| [along(enters), along(leaves)])
}

#[cfg(test)]
mod tests {
    use super::clip;

    #[test]
    fn lines_end_at_the_axes() {
        assert_eq!(clip([-1.0, 0.0], [3.0, 1.0]), Some([[0.0, 0.25], [1.0, 0.5]]));
        assert_eq!(clip([-1.0, 0.5], [0.5, 2.0]), None);
        assert_eq!(clip([0.0, 0.0], [0.5, f64::NAN]), None);
    }
}
