//! Names beside points, none on top of another, of a point or of a line.

use std::f32::consts::TAU;

use super::{Anchor, Area, Colour, Figure, Panel, Pen, Point, shorten, text_width};

const SIZE: f32 = 17.0;
const WIDEST: f32 = 280.0;
const POINT_ROOM: f32 = 11.0;
const DISTANCES: [f32; 7] = [14.0, 34.0, 56.0, 80.0, 110.0, 145.0, 185.0];

/// Sixteenths of a turn: to the right and left first, where a name reads best.
const DIRECTIONS: [u8; 16] = [0, 8, 4, 12, 2, 14, 6, 10, 1, 15, 7, 9, 3, 13, 5, 11];

impl Figure {
    /// Names the first `most`. One that finds no room is left out. Says how many that were.
    pub fn name_points(&mut self, panel: &Panel, points: &[(Point, String)], most: usize) -> usize {
        let mut taken: Vec<Area> =
            points.iter().map(|(at, _)| Area::around(*at, POINT_ROOM, POINT_ROOM)).collect();
        taken.extend(self.spots_on_lines().map(|at| Area::around(at, 2.0, 2.0)));
        let mut unnamed = points.len().min(most);
        for (at, name) in points.iter().take(most) {
            let name = shorten(name, SIZE, WIDEST);
            let (half_width, half_height) = (text_width(&name, SIZE) / 2.0 + 2.0, SIZE * 0.6);
            let mut candidates =
                DISTANCES.into_iter().flat_map(|distance| DIRECTIONS.map(|turn| (distance, turn)));
            let found = candidates.find_map(|(distance, turn)| {
                let (sine, cosine) = (f32::from(turn) * TAU / 16.0).sin_cos();
                let foot = Point { x: at.x + cosine * distance, y: at.y + sine * distance };
                let side = |share: f32| (share * 3.0).clamp(-1.0, 1.0);
                let centre =
                    Point { x: foot.x + side(cosine) * half_width, y: foot.y + side(sine) * half_height };
                let area = Area::around(centre, half_width, half_height);
                let is_inside = area.corners().into_iter().all(|corner| panel.area.contains(corner));
                (is_inside && !taken.iter().any(|other| other.overlaps(&area)))
                    .then_some((foot, centre, area))
            });
            if let Some((foot, centre, area)) = found {
                self.stroke(vec![*at, foot], Pen::thin(Colour::GREY));
                self.backdrop(area);
                self.text(centre, &name, SIZE, Anchor::Middle, Colour::INK);
                taken.push(area);
                unnamed -= 1;
            }
        }
        unnamed
    }

    /// The grid's hairlines are no obstacle.
    fn spots_on_lines(&self) -> impl Iterator<Item = Point> {
        let lines = self.shapes.iter().filter_map(|shape| match shape {
            super::Shape::Line(points, pen) if pen.width > 1.0 => Some(points),
            _ => None,
        });
        lines.flat_map(|points| points.windows(2)).flat_map(|ends| {
            let (from, across, down) = (ends[0], ends[1].x - ends[0].x, ends[1].y - ends[0].y);
            let spots = (across.hypot(down) / 12.0).ceil();
            (0..spots as u16)
                .map(move |spot| f32::from(spot) / spots)
                .map(move |part| Point { x: from.x + across * part, y: from.y + down * part })
        })
    }

    fn backdrop(&mut self, area: Area) {
        self.shapes
            .push(super::Shape::Polygon(area.corners().to_vec(), Colour::hex(0xffffff).with_opacity(0.75)));
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Axis, Shape, Unit},
        *,
    };

    #[test]
    fn names_of_points_in_one_spot_do_not_overlap() {
        let mut figure = Figure::new("", "");
        let axis = || Axis::linear("", Unit::Number, 0.0, 2.0);
        let panel = figure.panel(axis(), axis());
        let before = figure.shapes.len();
        let points: Vec<_> =
            (0..20).map(|number| (panel.at(1.0, 1.0), format!("program {number}"))).collect();
        assert_eq!(figure.name_points(&panel, &points, 20), 0);
        let areas = figure.shapes[before..].iter().filter_map(|shape| match shape {
            Shape::Text(label) => {
                Some(Area::around(label.at, text_width(&label.text, SIZE) / 2.0, SIZE / 2.0))
            }
            _ => None,
        });
        let areas: Vec<Area> = areas.collect();
        assert_eq!(areas.len(), 20);
        assert!(areas.iter().all(|area| areas.iter().filter(|other| other.overlaps(area)).count() == 1));
    }
}
