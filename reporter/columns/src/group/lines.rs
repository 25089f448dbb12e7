//! One thread's exact costs, apart for each owner, month and group.

use rustc_hash::FxHashMap;
use sledger_model::books::amount::Exact;

/// Costs that are rounded together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line {
    pub owner: u32,
    /// When it begins, or when the account last moved in it.
    pub month: i64,
    /// Before any split by nodes. A line for each owner, month and node would take far more memory than the answer.
    pub group: u32,
    pub is_provisional: bool,
}

#[derive(Default)]
pub struct Lines {
    /// A line may be here more than once.
    pub each: Vec<(Line, Exact)>,
    places: FxHashMap<Line, usize>,
    /// By the owner's number: the place of the line that was last added to.
    latest: Vec<usize>,
}

impl Lines {
    #[inline]
    pub fn add(&mut self, line: Line, cost: Exact) {
        self.add_at(line, cost, |places, next| *places.entry(line).or_insert(next));
    }

    /// Sums come in the order of time and have few rows for an owner, so older lines are not worth looking for.
    #[inline]
    pub fn add_of_sums(&mut self, line: Line, cost: Exact) {
        self.add_at(line, cost, |_, next| next);
    }

    #[inline]
    fn add_at(
        &mut self,
        line: Line,
        cost: Exact,
        find: impl FnOnce(&mut FxHashMap<Line, usize>, usize) -> usize,
    ) {
        self.latest.resize(self.latest.len().max(line.owner as usize + 1), usize::MAX);
        let place = &mut self.latest[line.owner as usize];
        if self.each.get(*place).is_none_or(|(latest, _)| *latest != line) {
            *place = find(&mut self.places, self.each.len());
        }
        match self.each.get_mut(*place) {
            Some((_, sum)) => *sum += cost,
            None => self.each.push((line, cost)),
        }
    }
}
