//! Where to write names beside points: none on top of another, of a point or of a line.

use std::f64::consts::TAU;

use plotters_backend::BackendCoord;

use super::{font, style::fine};

pub const SIZE: f64 = 17.0;
const WIDEST: f64 = 280.0;
const POINT_ROOM: f64 = 11.0;
const DISTANCES: [f64; 7] = [14.0, 34.0, 56.0, 80.0, 110.0, 145.0, 185.0];

/// Sixteenths of a turn: to the right and left first, where a name reads best.
const DIRECTIONS: [u8; 16] = [0, 8, 4, 12, 2, 14, 6, 10, 1, 15, 7, 9, 3, 13, 5, 11];

/// The top left and the bottom right corner, on the canvas.
pub type Area = [BackendCoord; 2];

pub struct Label {
    pub text: String,
    /// From the point to the name.
    pub pointer: [BackendCoord; 2],
    pub centre: BackendCoord,
    pub area: Area,
}

pub fn around((x, y): BackendCoord, half_width: f64, half_height: f64) -> Area {
    [(x - fine(half_width), y - fine(half_height)), (x + fine(half_width), y + fine(half_height))]
}

fn overlap([a_start, a_end]: Area, [b_start, b_end]: Area) -> bool {
    a_start.0 < b_end.0 && b_start.0 < a_end.0 && a_start.1 < b_end.1 && b_start.1 < a_end.1
}

/// Places the first `most` names in `panel`. One that finds no room is left out.
pub fn place(
    points: &[(BackendCoord, &str)],
    most: usize,
    lines: &[Vec<BackendCoord>],
    panel: Area,
) -> Vec<Label> {
    let mut taken: Vec<Area> = points.iter().map(|(at, _)| around(*at, POINT_ROOM, POINT_ROOM)).collect();
    taken
        .extend(lines.iter().flat_map(|line| line.windows(2)).flat_map(spots).map(|at| around(at, 2.0, 2.0)));
    let is_inside = |(x, y): BackendCoord| {
        (panel[0].0..=panel[1].0).contains(&x) && (panel[0].1..=panel[1].1).contains(&y)
    };
    let label = |(at, name): &(BackendCoord, &str)| {
        let text = font::fit(name, SIZE, WIDEST);
        let (half_width, half_height) = (font::width(&text, SIZE) / 2.0 + 2.0, SIZE * 0.6);
        let mut candidates =
            DISTANCES.into_iter().flat_map(|distance| DIRECTIONS.map(|turn| (distance, turn)));
        let label = candidates.find_map(|(distance, turn)| {
            let (sine, cosine) = (f64::from(turn) * TAU / 16.0).sin_cos();
            let foot = (at.0 + fine(cosine * distance), at.1 + fine(sine * distance));
            let side = |share: f64| (share * 3.0).clamp(-1.0, 1.0);
            let centre = (foot.0 + fine(side(cosine) * half_width), foot.1 + fine(side(sine) * half_height));
            let area = around(centre, half_width, half_height);
            let is_free = area.into_iter().all(is_inside) && !taken.iter().any(|other| overlap(*other, area));
            is_free.then(|| Label { text: text.clone(), pointer: [*at, foot], centre, area })
        })?;
        taken.push(label.area);
        Some(label)
    };
    points.iter().take(most).filter_map(label).collect()
}

/// Along a segment, closer together than a name is high.
fn spots(ends: &[BackendCoord]) -> impl Iterator<Item = BackendCoord> + use<> {
    let (from, across, down) = (ends[0], ends[1].0 - ends[0].0, ends[1].1 - ends[0].1);
    let spots = across.abs().max(down.abs()) / fine(9.0) + 1;
    (0..spots).map(move |spot| (from.0 + across * spot / spots, from.1 + down * spot / spots))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_points_in_one_spot_do_not_overlap() {
        let labels = place(&[((0, 0), "program 10"); 20], 20, &[], around((0, 0), 700.0, 350.0));
        let areas: Vec<Area> = labels.iter().map(|label| label.area).collect();
        assert_eq!(areas.len(), 20);
        assert!(areas.iter().all(|area| areas.iter().filter(|other| overlap(**other, *area)).count() == 1));
    }
}
