//! Works out a group's figures of one field: its distribution, its least value, and so on.

use sledger_model::{
    distribution::Distribution,
    grouping::{Figure, Method},
};

use super::sums::Pieces;
use crate::cells::UNKNOWN;

/// What one thread has seen of one group: all values, or their running result.
#[derive(Default)]
pub struct Gathered {
    values: Vec<u64>,
    so_far: Option<i64>,
}

fn join(method: Method, a: i64, b: i64) -> i64 {
    match method {
        Method::Least => a.min(b),
        Method::Most => a.max(b),
        Method::Sum | Method::Distribution => a.wrapping_add(b),
    }
}

/// Says how many more values are held now.
pub fn gather(method: Method, numbers: &[i64], pieces: &Pieces, gathered: &mut [Gathered]) -> usize {
    let mut added = 0;
    for piece in pieces.each.iter().filter(|piece| pieces.share(piece).is_none_or(|share| share.has_start)) {
        let (Gathered { values, so_far }, number) =
            (&mut gathered[piece.group as usize], numbers[piece.row as usize]);
        let (value, before) = (number.max(0).cast_unsigned(), values.len());
        match method {
            _ if number == UNKNOWN => {}
            Method::Distribution => values.push(value),
            Method::Least | Method::Most | Method::Sum => {
                *so_far = Some(so_far.map_or(number, |so_far| join(method, so_far, number)))
            }
        }
        added += values.len() - before;
    }
    added
}

pub fn figure(method: Method, parts: Vec<Gathered>) -> Option<Figure> {
    let mut all = parts.into_iter().reduce(|mut all, part| {
        all.values.reserve_exact(part.values.len());
        all.values.extend(part.values);
        all.so_far = all.so_far.into_iter().chain(part.so_far).reduce(|a, b| join(method, a, b));
        all
    })?;
    match method {
        Method::Distribution => Distribution::of(&mut all.values).map(Figure::Distribution),
        Method::Least | Method::Most | Method::Sum => all.so_far.map(Figure::Whole),
    }
}
