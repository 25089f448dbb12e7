//! The stretches of a run's time that a question is about.

use crate::{accounts::ALWAYS, query::Filter, run::Run};

/// Those in the filter's period in which the run's account was in the filter's subtree.
pub fn within<'a>(filter: &'a Filter, run: &Run) -> impl Iterator<Item = [i64; 2]> + use<'a> {
    let (since, until) = filter.window();
    let stays =
        if filter.under.has_moves() { filter.under.spans_of(&run.association) } else { const { &[ALWAYS] } };
    stays
        .iter()
        .map(move |stay| [stay.start.max(since.0), stay.end.min(until.0)])
        .filter(|[from, to]| from <= to)
}
