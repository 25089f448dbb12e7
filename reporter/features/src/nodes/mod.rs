//! `sledger nodes`: the nodes on which more jobs fail than the same users' jobs do elsewhere, or take longer.

mod chance;
pub mod html;
mod second_look;
mod slow;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use anyhow::Result;
use sledger_draw::Style;
use sledger_model::{
    answer::Caveat,
    condition::Condition,
    fact::{Body, FactQuery},
    fields,
    grouping::{Group, Grouping, Groupings},
    hosts,
    key::Key,
    machine::Outage,
    query::Filter,
    table::{Column, human::count},
};
use sledger_record::Text;

use self::{
    chance::{Counts, Trials},
    slow::Speed,
};
use crate::selection::Selection;

/// The chance that any sound node at all is called suspect is at most this.
const FALSE_ALARMS: f64 = 0.05;

/// So many of the nodes that stand out are looked at run by run.
const MOST_CANDIDATES: usize = 200;

/// Name the nodes that fail or slow more jobs than chance allows
#[derive(clap::Args)]
#[command(
    after_help = "A node is suspect if its jobs fail more often than the same users' jobs do on other nodes.
It is slow if recurring jobs take at least a fifth longer on it.
Examples:
  sledger nodes -S 30d
  sledger nodes -S 30d -r gpu --format csv      Every node, suspect or not"
)]
pub struct Question {}

/// A cluster and a node's name.
type NodeId = (Option<Text>, Text);

pub struct NodeRow {
    pub id: NodeId,
    counts: Counts,
    /// Unknown if none of its users has had a job on another node.
    expected_failures: Option<f64>,
    chance: f64,
    pub is_suspect: bool,
    /// Slurm's, for its latest outage in the period.
    outage_reason: Option<Text>,
    /// It takes a look at each run, so only the command fills it in.
    speed: Option<Speed>,
}

impl NodeRow {
    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("node", "NODE", |row| (&row.id.1).into()),
            column("jobs", "JOBS", |row| row.counts.jobs.into()),
            column("failed_jobs", "FAILED", |row| row.counts.failed.into()),
            column("expected_failed_jobs", "EXPECTED", |row| row.expected_failures.into()),
            column("suspect", "SUSPECT", |row| row.expected_failures.map(|_| row.is_suspect).into()),
            column("outage_reason", "LAST OUTAGE", |row| row.outage_reason.as_ref().into()),
            column("cluster", "CLUSTER", |row| row.id.0.as_ref().into()),
            column("compared_jobs", "COMPARED", |row| row.speed.map(|speed| speed.compared).into()),
            column("slowdown", "SLOWDOWN", |row| row.speed.map(|speed| speed.slowdown).into()),
            column("slow", "SLOW", |row| row.speed.map(|speed| speed.is_slow).into()),
        ]
    }
}

fn counts(group: &Group) -> Counts {
    Counts { jobs: group.totals.jobs, failed: group.totals.failed_jobs }
}

/// Nodes that the filter names are still compared with all others.
fn on_any_node<'a>(selection: &Selection<'a>) -> Selection<'a> {
    Selection { filter: Filter { nodes: Vec::new(), ..selection.filter.clone() }, ..selection.clone() }
}

impl Question {
    /// Every node on which a job has ended. Suspects come first, and then those that chance explains least.
    pub fn ask(&self, selection: &Selection) -> Result<Vec<NodeRow>> {
        let has_run = [Condition::is_known("end"), Condition::is_known("node_list")];
        let (named, selection) = (hosts::expand(&selection.filter.nodes.join(","))?, on_any_node(selection));
        let selection =
            &Selection { filter: has_run.into_iter().fold(selection.filter, Filter::and), ..selection };
        let by = |keys: &[Key]| Grouping {
            splits: keys.iter().map(|key| key.split()).collect(),
            whole_at: Some("end".into()),
            ..Grouping::default()
        };
        let groupings = Groupings::new(
            vec![by(&[Key::User]), by(&[Key::Cluster, Key::Node, Key::User])],
            &selection.zone,
        );
        let groups = selection.inquiry.group(&selection.filter, &groupings)?.groups;
        let by_user =
            BTreeMap::from_iter(groups[0].iter().map(|group| (group.labels[0].clone(), counts(group))));
        let row = |users: &[Group]| {
            let trials = |group: &Group| Trials {
                here: counts(group),
                everywhere: by_user.get(&group.labels[2]).copied().unwrap_or_default(),
            };
            let (trials, mut counts) = (Vec::from_iter(users.iter().map(trials)), Counts::default());
            trials.iter().for_each(|trials| counts.add(trials.here));
            Some(NodeRow {
                id: (users[0].labels[0].clone(), users[0].labels[1].clone()?),
                counts,
                expected_failures: trials
                    .iter()
                    .any(|it| it.everywhere.jobs > it.here.jobs)
                    .then(|| chance::expected_failures(&trials)),
                chance: chance::of_so_many_failures(&trials),
                is_suspect: false,
                outage_reason: None,
                speed: None,
            })
        };
        let mut rows =
            Vec::from_iter(groups[1].chunk_by(|a, b| a.labels[..2] == b.labels[..2]).filter_map(row));
        rows.sort_by(|a, b| a.chance.total_cmp(&b.chance));
        let limit = FALSE_ALARMS / rows.len() as f64;
        let standing_out = rows.partition_point(|row| row.chance <= limit);
        if standing_out > MOST_CANDIDATES {
            selection.add_caveat(Caveat::Remark(format!(
                "{standing_out} nodes stand out, and only the first {MOST_CANDIDATES} can be called suspect. \
                 With so many, look for a cause that they share"
            )));
        }
        if standing_out > 0 {
            let candidates =
                Vec::from_iter(rows.iter().take(standing_out.min(MOST_CANDIDATES)).map(|row| &row.id));
            for place in second_look::suspects(selection, &candidates, &by_user, limit)? {
                rows[place].is_suspect = true;
            }
        }
        let named = BTreeSet::from_iter(named);
        rows.retain(|row| named.is_empty() || named.contains(row.id.1.as_str()));
        rows.sort_by_key(|row| !row.is_suspect);
        add_outages(selection, &mut rows)?;
        Ok(rows)
    }
}

fn add_outages(Selection { inquiry, filter, .. }: &Selection, rows: &mut [NodeRow]) -> Result<()> {
    let mut reasons = BTreeMap::new();
    for fact in inquiry.facts(&FactQuery {
        since: filter.since,
        until: filter.until,
        ..FactQuery::of(&[Outage::KIND])
    })? {
        let reason = fact.read::<Outage>()?.and_then(|outage| outage.reason);
        reasons.extend(reason.map(|reason| ((Some(fact.cluster), fact.subject), reason)));
    }
    rows.iter_mut().for_each(|row| row.outage_reason = reasons.remove(&row.id));
    Ok(())
}

pub fn verdict(rows: &[NodeRow]) -> String {
    let compared = rows.iter().filter(|row| row.expected_failures.is_some()).count();
    let of_compared = match (rows.iter().filter(|row| row.is_suspect).count(), count(compared as u64, "node"))
    {
        _ if rows.is_empty() => Some("No job has ended on a known node.".into()),
        _ if compared == 0 => None,
        (0, all) => Some(format!("None of {all} fails more jobs than chance allows.")),
        (suspects, all) => Some(format!(
            "Jobs fail more often than chance allows on {suspects} of {all}. Expected is how many would have failed at \
             the same users' rates on other nodes."
        )),
    };
    let of_others = (compared < rows.len()).then(|| {
        let others = count((rows.len() - compared) as u64, "node");
        format!("{others} cannot be judged, since the same users have no jobs on another.")
    });
    Vec::from_iter(of_compared.into_iter().chain(of_others)).join(" ")
}

impl crate::question::Question for Question {
    const COMMAND: &str = "nodes";

    fn write(&self, selection: &Selection, style: &Style, mut out: impl Write) -> Result<()> {
        let (mut rows, speeds) = (self.ask(selection)?, slow::speeds(&on_any_node(selection))?);
        rows.iter_mut().for_each(|row| row.speed = speeds.get(&row.id).copied());
        if rows.is_empty() {
            selection.check_columns()?;
        }
        if !style.is_table() {
            return Ok(style.write(out, &NodeRow::columns(), &rows)?);
        }
        let suspects = &rows[..rows.partition_point(|row| row.is_suspect)];
        let cluster = if rows.iter().any(|row| row.id.0 != rows[0].id.0) { "cluster" } else { "" };
        let columns = |list| fields::named(&NodeRow::columns(), &format!("{list},{cluster}"));
        if !suspects.is_empty() {
            let columns = columns("node,jobs,failed_jobs,expected_failed_jobs,outage_reason");
            style.write(&mut out, &fields::with_values(columns, suspects), suspects)?;
        }
        writeln!(out, "{}", verdict(&rows))?;
        let slow = Vec::from_iter(rows.iter().filter(|row| row.speed.is_some_and(|speed| speed.is_slow)));
        let with_speed = rows.iter().filter(|row| row.speed.is_some()).count();
        let compared = count(with_speed as u64, "node");
        if !slow.is_empty() {
            writeln!(out)?;
            style.write(&mut out, &columns("node,compared_jobs,slowdown"), slow.iter().copied())?;
            writeln!(
                out,
                "Recurring jobs take longer on {} of the {compared} that they can be compared on. A slowdown of 1.5 is \
                 half as long again as on other nodes.",
                slow.len()
            )?;
        } else if with_speed > 0 {
            writeln!(out, "Recurring jobs can be compared on {compared}, and are slow on none.")?;
        }
        Ok(out.flush()?)
    }
}
