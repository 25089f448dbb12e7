//! Gets the jobs' figures from a ledger, and counts those that lack some.

use anyhow::Result;
use jiff::tz::TimeZone;
use sledger_model::{
    condition::Condition,
    fields::inner,
    grouping,
    grouping::{Grouping, Groupings, Hours, Method, Split, TooManyGroups},
    inquiry::Inquiry,
    key::Key,
    query::Filter,
    run::Run,
};

use super::{Group, Groups, Metric, Relation, Replay, Sample, group_of, relations, sample};

/// Beyond this, the groups wait in temporary files.
const MOST_GROUPS_IN_MEMORY: u64 = 100_000;

pub struct Jobs<'a> {
    pub inquiry: Inquiry<'a>,
    pub filter: &'a Filter,
    /// Whether to leave out those that lack a metric.
    pub only_complete: bool,
}

#[derive(Default)]
pub struct Census {
    pub found: u64,
    pub kept: u64,
    /// Of those found, for each of `Metric::ALL`.
    pub lacking: [u64; Metric::ALL.len()],
}

impl Jobs<'_> {
    pub fn describe(&self, key: Key, zone: &TimeZone) -> Result<(Groups, Census)> {
        let split = if key == Key::GpuType { Split::Field("gpu_type".into()) } else { key.split() };
        let known = Metric::ALL
            .iter()
            .filter(|_| self.only_complete)
            .map(|metric| Condition::is_known(metric.field()));
        let (kept, groups) = match self.ask(&known.fold(self.filter.clone(), Filter::and), vec![split], zone)
        {
            Err(error) if error.is::<TooManyGroups>() => {
                let mut groups = Groups::default();
                let census = self.each_sample(|run, sample| groups.add(group_of(run, key, zone), sample))?;
                return Ok((groups, census));
            }
            answer => answer?,
        };
        // A job is in the group of each of its nodes.
        let all = (self.only_complete || key == Key::Node)
            .then(|| self.ask(self.filter, Vec::new(), zone))
            .transpose()?;
        let (found, counted) = all.as_ref().map_or((kept, &groups), |(found, groups)| (*found, groups));
        let having = |metric: Metric| {
            counted.iter().filter_map(|group| Some(group.metrics[metric as usize]?.count)).sum::<u64>()
        };
        let lacking = Metric::ALL.map(|metric| found.saturating_sub(having(metric)));
        Ok((groups.into(), Census { found, kept, lacking }))
    }

    fn ask(&self, filter: &Filter, splits: Vec<Split>, zone: &TimeZone) -> Result<(u64, Vec<Group>)> {
        let measures = Metric::ALL.map(|metric| Method::Distribution.of(metric.field())).into();
        let grouping =
            Grouping { splits, whole_at: Some(inner::LAST_SEEN.into()), hours: Hours::None, measures };
        let groupings =
            Groupings { most_groups: Some(MOST_GROUPS_IN_MEMORY), ..Groupings::new(vec![grouping], zone) };
        let group = |group: grouping::Group| Group {
            metrics: Metric::ALL.map(|metric| group.distribution(metric as usize)),
            jobs: group.totals.jobs,
            label: group.labels.into_iter().next().flatten(),
        };
        let grouped = self.inquiry.group(filter, &groupings)?;
        Ok((grouped.runs, grouped.groups.into_iter().flatten().map(group).collect()))
    }

    /// The lines through each pair of metrics, and the points.
    pub fn relate(&self, key: Key, zone: &TimeZone) -> Result<((Vec<Relation>, Replay), Census)> {
        let (mut relations, mut points) = (relations(), Replay::new());
        let census = self.each_sample(|run, sample| {
            relations.iter_mut().for_each(|relation| relation.add(&sample));
            points.push(group_of(run, key, zone), &sample)
        })?;
        Ok(((relations, points), census))
    }

    fn each_sample(&self, mut visit: impl FnMut(&Run, Sample) -> Result<()>) -> Result<Census> {
        let mut census = Census::default();
        self.inquiry.scan(&self.filter.clone().into(), &mut |run| {
            let sample = sample(run);
            census.found += 1;
            census
                .lacking
                .iter_mut()
                .zip(sample)
                .for_each(|(jobs, figure)| *jobs += u64::from(figure.is_none()));
            if self.only_complete && sample.contains(&None) {
                return Ok(());
            }
            census.kept += 1;
            visit(run, sample)
        })?;
        Ok(census)
    }
}
