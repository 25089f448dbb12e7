//! Shares a grouped query out among threads, and makes a second pass where distributions need one.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use sledger_model::{
    grouping::{Grouped, Grouping, Groupings, Hours, Method},
    query::Filter,
};
use sledger_record::Text;
use sledger_site::parallel;

use super::{Grouper, measures::Gathering, quantiles::Plan};
use crate::memory::Allowance;

/// About the most values that are held at once for distributions.
const MOST_GATHERED: usize = 12_000_000;

/// For one grouping, by the labels of the groups that need a second pass: a plan for each such measure.
pub type Plans = FxHashMap<Vec<Option<Text>>, Vec<Option<Arc<Plan>>>>;

/// `add` gives a grouper a part's selected runs, or its sums. `runs` is about how many all parts have.
pub fn group_in_parallel<Part: Sync>(
    filter: &Filter,
    groupings: &Groupings,
    (parts, runs): (&[Part], usize),
    most_bytes: u64,
    add: impl Fn(&mut Grouper, &Part) -> Result<()> + Sync,
) -> Result<Grouped> {
    let pass = |groupings: &Groupings, gathering, plans: &[Plans]| {
        let with = |threads, allowance: &Allowance| {
            let start = || Ok(Grouper::new(filter, groupings, allowance)?.gathering(gathering, plans));
            // Neighbouring parts have the same periods, so fewer groups are held by several threads.
            let add =
                |grouper: &mut Grouper, parts: &[Part]| parts.iter().try_for_each(|part| add(grouper, part));
            Grouper::finish(parallel::fold(parallel::stretches(parts), threads, start, add)?)
        };
        let (threads, allowance) = (parts.len() / 2, Allowance::new(most_bytes));
        match with(threads, &allowance) {
            // Every thread may have had every group, and one thread has each only once.
            Err(_) if threads > 1 && allowance.is_exceeded() => with(1, &Allowance::new(most_bytes)),
            grouped => grouped,
        }
    };
    let measures = groupings.each.iter().flat_map(|grouping| &grouping.measures);
    let values = runs.saturating_mul(measures.filter(|it| it.method == Method::Distribution).count());
    let (mut grouped, plans) =
        pass(groupings, if values > MOST_GATHERED { Gathering::FirstPass } else { Gathering::All }, &[])?;
    let (places, plans): (Vec<usize>, Vec<Plans>) =
        plans.into_iter().enumerate().filter(|(_, it)| !it.is_empty()).unzip();
    if !places.is_empty() {
        let each =
            places.iter().map(|place| Grouping { hours: Hours::None, ..groupings.each[*place].clone() });
        let (second, _) =
            pass(&Groupings { each: each.collect(), ..groupings.clone() }, Gathering::SecondPass, &plans)?;
        for (place, groups) in places.into_iter().zip(second.groups) {
            let figures = grouped.groups[place].iter_mut().flat_map(|group| &mut group.figures);
            figures
                .zip(groups.iter().flat_map(|group| &group.figures))
                .for_each(|(own, more)| *own = own.or(*more));
        }
    }
    Ok(grouped)
}

#[cfg(test)]
mod tests {
    use sledger_model::{
        fields::inner,
        grouping::{Split, TooManyGroups},
        run::Run,
    };
    use sledger_record::Seconds;

    use super::*;
    use crate::{
        Chunk, KeptRun,
        group::{BYTES_A_GROUP, BYTES_A_PART},
    };

    /// Each of the 64 parts has the same thousand runs, of which the `n`th ran for `n` seconds.
    fn by_name(name: fn(u64) -> u64, measures: &[Method], (runs, bytes): (usize, usize)) -> Result<Grouped> {
        let named = |number: u64| {
            let mut run = Run::default();
            (run.request.name, run.outcome.elapsed) =
                (Some(name(number).to_string().into()), Some(Seconds(number)));
            KeptRun::from(run)
        };
        let rows = Vec::from_iter((0..1000).map(named));
        let grouping = Grouping {
            splits: vec![Split::Field("name".into())],
            whole_at: Some(inner::FIRST_SEEN.into()),
            measures: measures.iter().map(|method| method.of("elapsed_s")).collect(),
            ..Grouping::default()
        };
        let groupings = Groupings { each: vec![grouping], ..Groupings::default() };
        group_in_parallel(&Filter::default(), &groupings, (&[(); 64], runs), bytes as u64, |grouper, ()| {
            grouper.add(&Chunk::of(&rows), &Vec::from_iter(0..1000))
        })
    }

    #[test]
    fn groups_that_fit_only_once_are_worked_out_by_one_thread() {
        let within =
            |groups: usize| by_name(|number| number, &[], (64_000, groups * (BYTES_A_GROUP + BYTES_A_PART)));
        let groups = within(1500).unwrap().groups.remove(0);
        assert!(groups.len() == 1000 && groups.iter().all(|group| group.totals.jobs == 64));
        assert!(within(900).unwrap_err().is::<TooManyGroups>());
    }

    #[test]
    fn distributions_of_too_many_values_are_exact_in_little_memory() {
        let ask = |size| by_name(|number| number.min(2), &[Method::Most, Method::Distribution], size);
        assert!(ask((64_000, 200_000)).unwrap_err().is::<TooManyGroups>());
        let grouped = ask((usize::MAX, 200_000)).unwrap();
        assert_eq!(grouped, ask((64_000, usize::MAX)).unwrap());
        assert_eq!(
            grouped.groups[0][2].distribution(1).map(|it| (it.count, it.median)),
            Some((998 * 64, 500.5))
        );
    }
}
