//! Keeps the totals that one page's calculations have asked for. A coarser question is answered from a finer one's.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use anyhow::Result;
use sledger_model::{
    grouping::{Group, Grouped, Grouping, Groupings, Hours, Split, roll_up, stretch_start},
    inquiry::Inquiry,
    query::Filter,
    totals::Gaps,
};
use sledger_record::Timestamp;

#[derive(Default)]
pub struct Answered(RefCell<Vec<Rc<TotalsOverTime>>>);

/// Those of CPUs have the memory's too.
pub struct TotalsOverTime {
    filter: Filter,
    splits: Vec<Split>,
    cuts: Vec<Timestamp>,
    /// With a label for each split, and last one for the stretch between two cuts.
    pub groups: Vec<Group>,
    pub gaps: Gaps,
}

impl TotalsOverTime {
    pub fn start_of(&self, group: &Group) -> Option<i64> {
        stretch_start(group.labels.last()?.as_ref(), &self.cuts)
    }

    /// The places of the labels that answer another question, if this has them all.
    fn places_for(&self, filter: &Filter, splits: &[Split], cuts: &[i64]) -> Option<Vec<usize>> {
        let has_cuts = || cuts.iter().all(|cut| self.cuts.binary_search(&Timestamp(*cut)).is_ok());
        let places = splits.iter().map(|split| self.splits.iter().position(|own| own == split));
        (self.filter == *filter && has_cuts()).then(|| places.chain([Some(self.splits.len())]).collect())?
    }
}

impl Answered {
    /// Runs are cut at least at `cuts`. If the ledger must be asked, they are cut at `further_cuts` too.
    pub fn totals(
        &self,
        inquiry: Inquiry,
        filter: Filter,
        splits: Vec<Split>,
        cuts: &[i64],
        further_cuts: &[i64],
    ) -> Result<Rc<TotalsOverTime>> {
        let mut answered = self.0.borrow_mut();
        let known = answered.iter().rev().find_map(|it| Some((it, it.places_for(&filter, &splits, cuts)?)));
        let (cuts, groups, gaps) = match known {
            Some((same, _)) if same.splits == splits => return Ok(Rc::clone(same)),
            Some((finer, places)) => (finer.cuts.clone(), roll_up(&finer.groups, &places), finer.gaps),
            None => {
                let cuts = BTreeSet::from_iter(cuts.iter().chain(further_cuts).copied().map(Timestamp));
                let cuts = Vec::from_iter(cuts);
                let splits = splits.iter().cloned().chain([Split::Between(cuts.clone())]).collect();
                let each = vec![Grouping { splits, hours: Hours::Usage, ..Grouping::default() }];
                let Grouped { groups, gaps, .. } =
                    inquiry.group(&filter, &Groupings { each, ..Groupings::default() })?;
                (cuts, groups.into_iter().flatten().collect(), gaps)
            }
        };
        let totals = Rc::new(TotalsOverTime { filter, splits, cuts, groups, gaps });
        answered.push(Rc::clone(&totals));
        Ok(totals)
    }
}
