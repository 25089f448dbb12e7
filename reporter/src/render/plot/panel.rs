//! A pair of axes on a figure, and drawing in the data's units.

use super::{
    Anchor, Area, Axis, Colour, Figure, Pen, Point, TEXT_SIZE,
    shape::{Label, Shape},
    shorten, text_width,
};

const GAP: f32 = 10.0;
const TITLE_ROOM: f32 = TEXT_SIZE * 1.9;
const BETWEEN_PANELS: f32 = 32.0;
const WIDEST_TICK: f32 = 300.0;

pub struct Panel {
    pub area: Area,
    pub x: Axis,
    pub y: Axis,
}

impl Panel {
    /// Where a pair of values lies on the figure.
    pub fn at(&self, x: f64, y: f64) -> Point {
        self.place([self.x.share(x), self.y.share(y)])
    }

    fn place(&self, [x, y]: [f64; 2]) -> Point {
        Point {
            x: self.area.left + x as f32 * self.area.width(),
            y: self.area.bottom - y as f32 * self.area.height(),
        }
    }
}

impl Figure {
    /// One panel that fills the figure.
    pub fn panel(&mut self, x: Axis, y: Axis) -> Panel {
        self.stacked_panels(x, vec![y]).remove(0)
    }

    /// A panel for each y axis, from the top down, which share the x axis.
    pub fn stacked_panels(&mut self, x: Axis, ys: Vec<Axis>) -> Vec<Panel> {
        let top = self.free.top;
        let bottom = self.free.bottom - TITLE_ROOM - TEXT_SIZE - GAP;
        let pitch = (bottom - top + BETWEEN_PANELS) / ys.len() as f32;
        let height = pitch - BETWEEN_PANELS;
        let y_ticks: Vec<_> = ys.iter().map(|y| y.ticks(height, |_| TEXT_SIZE * 1.1, 70.0)).collect();
        let widths = y_ticks.iter().flatten().map(|(_, text)| text_width(text, TEXT_SIZE));
        let left = self.free.left + TITLE_ROOM + widths.fold(0.0, f32::max).min(WIDEST_TICK) + GAP;
        let right = self.free.right - TEXT_SIZE;
        let x_ticks = x.ticks(right - left, |text| text_width(text, TEXT_SIZE) + TEXT_SIZE, 130.0);

        let mut panels = Vec::new();
        for (y, y_ticks) in ys.into_iter().zip(y_ticks) {
            let top = top + pitch * panels.len() as f32;
            let panel = Panel { area: Area { left, top, right, bottom: top + height }, x: x.clone(), y };
            for (share, _) in &x_ticks {
                self.rule(&panel, [*share, 0.0], [*share, 1.0], Colour::GRID);
            }
            self.y_axis(&panel, &y_ticks);
            self.rule(&panel, [0.0, 0.0], [1.0, 0.0], Colour::GREY);
            panels.push(panel);
        }
        for (share, text) in x_ticks {
            let at = Point { x: left + share as f32 * (right - left), y: bottom + GAP + TEXT_SIZE / 2.0 };
            self.text(at, &text, TEXT_SIZE, Anchor::Middle, Colour::GREY);
        }
        let at = Point { x: (left + right) / 2.0, y: self.free.bottom - TEXT_SIZE / 2.0 };
        self.text(at, &shorten(&x.title, TEXT_SIZE, right - left), TEXT_SIZE, Anchor::Middle, Colour::INK);
        panels
    }

    fn y_axis(&mut self, panel: &Panel, ticks: &[(f64, String)]) {
        for (share, text) in ticks {
            self.rule(panel, [0.0, *share], [1.0, *share], Colour::GRID);
            let at = Point { x: panel.area.left - GAP, ..panel.place([0.0, *share]) };
            self.text(at, &shorten(text, TEXT_SIZE, WIDEST_TICK), TEXT_SIZE, Anchor::End, Colour::GREY);
        }
        self.rule(panel, [0.0, 0.0], [0.0, 1.0], Colour::GREY);
        self.shapes.push(Shape::Text(Label {
            at: Point { x: self.free.left + TEXT_SIZE / 2.0, ..panel.place([0.0, 0.5]) },
            text: shorten(&panel.y.title, TEXT_SIZE, panel.area.height() + BETWEEN_PANELS / 2.0),
            size: TEXT_SIZE,
            anchor: Anchor::Middle,
            colour: Colour::INK,
            is_upright: true,
        }));
    }

    /// A hairline through the middle of its pixels, which keeps it sharp.
    fn rule(&mut self, panel: &Panel, from: [f64; 2], to: [f64; 2], colour: Colour) {
        let sharp = |Point { x, y }| Point { x: x.floor() + 0.5, y: y.floor() + 0.5 };
        self.stroke(vec![sharp(panel.place(from)), sharp(panel.place(to))], Pen::thin(colour));
    }

    /// A line through the values, cut off at the axes. A NaN leaves a gap.
    pub fn line(&mut self, panel: &Panel, values: impl IntoIterator<Item = (f64, f64)>, pen: Pen) {
        let shares: Vec<_> = values.into_iter().map(|(x, y)| [panel.x.share(x), panel.y.share(y)]).collect();
        let mut pieces: Vec<Vec<Point>> = Vec::new();
        for ends in shares.windows(2).filter_map(|pair| clip(pair[0], pair[1])) {
            let [from, to] = ends.map(|end| panel.place(end));
            match pieces.last_mut() {
                Some(piece) if piece.last() == Some(&from) => piece.push(to),
                _ => pieces.push(vec![from, to]),
            }
        }
        pieces.into_iter().for_each(|piece| self.stroke(piece, pen));
    }

    /// A filled rectangle between two x and two y values, cut off at the axes and at least a pixel wide.
    pub fn bar(&mut self, panel: &Panel, xs: [f64; 2], ys: [f64; 2], colour: Colour) {
        let [a, b] = [0, 1].map(|end| {
            panel.place([panel.x.share(xs[end]), panel.y.share(ys[end])].map(|share| share.clamp(0.0, 1.0)))
        });
        let (left, top) = (a.x.min(b.x), a.y.min(b.y));
        let area =
            Area { left, top, right: a.x.max(b.x).max(left + 1.0), bottom: a.y.max(b.y).max(top + 1.0) };
        self.shapes.push(Shape::Polygon(area.corners().to_vec(), colour));
    }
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
