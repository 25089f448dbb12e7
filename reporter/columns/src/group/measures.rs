//! Works out a group's figures of one field: its distribution, its least value, and so on.

use std::{mem, sync::Arc};

use sledger_model::{
    distribution::Distribution,
    grouping::{Figure, Method},
};

use super::{
    quantiles::{FirstPass, Plan, SecondPass},
    sums::Pieces,
};
use crate::cells::UNKNOWN;

/// Where not all values can be held, those of a group with more than these are counted in classes.
const FEW_VALUES: usize = 512;

/// What one thread has seen of one group.
#[derive(Default)]
pub enum Gathered {
    #[default]
    Nothing,
    SoFar(i64),
    Values(Vec<u64>),
    Counted(Box<FirstPass>),
    Ranked(Box<SecondPass>),
}

pub enum Measured {
    Done(Option<Figure>),
    /// It takes a second pass.
    Planned(Arc<Plan>),
}

/// How the values of distributions are gathered.
#[derive(Clone, Copy, PartialEq)]
pub enum Gathering {
    All,
    FirstPass,
    /// Only the groups that have a plan take any.
    SecondPass,
}

impl Gathered {
    pub fn planned(plan: Option<&Arc<Plan>>) -> Self {
        plan.map_or(Self::Nothing, |plan| Self::Ranked(SecondPass::new(Arc::clone(plan)).into()))
    }

    fn counted(self) -> Box<FirstPass> {
        match self {
            Self::Counted(counted) => counted,
            other => {
                let mut counted = Box::<FirstPass>::default();
                other.into_values().into_iter().for_each(|value| counted.add(value));
                counted
            }
        }
    }

    fn into_values(self) -> Vec<u64> {
        if let Self::Values(values) = self { values } else { Vec::new() }
    }

    fn join(self, other: Self, method: Method) -> Self {
        match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::SoFar(a), Self::SoFar(b)) => Self::SoFar(join(method, a, b)),
            (Self::Ranked(mut all), Self::Ranked(own)) => {
                all.join(*own);
                Self::Ranked(all)
            }
            (Self::Counted(mut all), own) | (own, Self::Counted(mut all)) => {
                all.join(&own.counted());
                Self::Counted(all)
            }
            (all, own) => {
                let (mut all, own) = (all.into_values(), own.into_values());
                all.reserve_exact(own.len());
                all.extend(own);
                Self::Values(all)
            }
        }
    }
}

fn join(method: Method, a: i64, b: i64) -> i64 {
    match method {
        Method::Least => a.min(b),
        Method::Most => a.max(b),
        Method::Sum | Method::Distribution => a.wrapping_add(b),
    }
}

/// Says about how many more values are held now.
pub fn gather(
    (method, gathering): (Method, Gathering),
    numbers: &[i64],
    pieces: &Pieces,
    gathered: &mut [Gathered],
) -> usize {
    let most = if (method, gathering) == (Method::Distribution, Gathering::FirstPass) {
        FEW_VALUES
    } else {
        usize::MAX
    };
    let mut added = 0;
    for piece in pieces.each.iter().filter(|piece| pieces.share(piece).is_none_or(|share| share.has_start)) {
        let (own, number) = (&mut gathered[piece.group as usize], numbers[piece.row as usize]);
        let value = number.max(0).cast_unsigned();
        match own {
            _ if number == UNKNOWN => {}
            Gathered::Values(values) => {
                values.push(value);
                added += 1;
                if values.len() > most {
                    *own = Gathered::Counted(mem::take(own).counted());
                }
            }
            Gathered::SoFar(so_far) => *so_far = join(method, *so_far, number),
            Gathered::Counted(counted) => counted.add(value),
            Gathered::Ranked(ranked) => added += 2 * usize::from(ranked.add(value)),
            Gathered::Nothing if gathering == Gathering::SecondPass => {}
            Gathered::Nothing if method.gathers() => *own = Gathered::Values(vec![value]),
            Gathered::Nothing => *own = Gathered::SoFar(number),
        }
    }
    added
}

pub fn measure(method: Method, parts: Vec<Gathered>) -> Measured {
    Measured::Done(match parts.into_iter().fold(Gathered::Nothing, |all, part| all.join(part, method)) {
        Gathered::Nothing => None,
        Gathered::SoFar(number) => Some(Figure::Whole(number)),
        Gathered::Values(mut values) => Distribution::of(&mut values).map(Figure::Distribution),
        Gathered::Counted(counted) => return Measured::Planned(counted.plan().into()),
        Gathered::Ranked(ranked) => Some(Figure::Distribution(ranked.distribution())),
    })
}
