//! What a reader must be told beside the figures.

use std::borrow::Cow;

use jiff::tz::TimeZone;
use sledger_model::{
    machine::{Purgeable, Resource},
    spans::{Span, Spans},
    table::human,
};
use sledger_record::{Text, Timestamp};

use super::Utilization;

const NAMED_GAPS: usize = 3;
const CURE: &str = "An admin's `sledger import` reads the nodes' history from slurmdbd, and `sledger serve` keeps it without one.";

fn time(time: i64, zone: &TimeZone) -> String {
    human::time(Timestamp(time), zone).replace(" 00:00:00", "")
}

fn span(span: &Span, zone: &TimeZone) -> String {
    format!("from {} until {}", time(span.start, zone), time(span.end, zone))
}

/// The first few.
fn spans(all: &Spans, zone: &TimeZone) -> String {
    let mut named = Vec::from_iter(all.iter().take(NAMED_GAPS).map(|own| span(own, zone)));
    let others = all.iter().count() - named.len();
    named.extend((others > 0).then(|| format!("and {}", human::count(others as u64, "more time"))));
    named.join(", ")
}

fn cluster_name(cluster: Option<&Text>) -> Cow<'_, str> {
    cluster.map_or("the jobs' cluster".into(), |name| human::printable(name))
}

impl Utilization {
    /// What the figures are, and how much of them was measured.
    pub fn summary(&self, resource: Resource, zone: &TimeZone) -> String {
        let measured = self.total.measured().zip(self.total.allocated().filter(|allocated| *allocated > 0.0));
        let measured = measured.map_or(String::new(), |(measured, allocated)| {
            format!(" Use was measured for {} of those allocated.", human::percent(measured / allocated))
        });
        format!("{} hours {}.{measured}", resource.unit(), span(&self.window, zone))
    }

    /// What is unknown or assumed, a sentence each.
    pub fn doubts(&self, zone: &TimeZone) -> Vec<String> {
        let mut doubts = Vec::from_iter(
            self.window.is_empty().then(|| format!("No capacity is known for that time. {CURE}")),
        );
        for (cluster, gaps) in self.unknown.iter().filter(|(_, gaps)| gaps.extent().is_some()) {
            let is_all = gaps.iter().eq([&self.window]);
            let rest = match (is_all, self.total.capacity()) {
                (false, _) => "A row that has a capacity leaves that time out.".into(),
                (true, Some(_)) => {
                    format!("A row that has a capacity leaves its jobs out, and so does the total. {CURE}")
                }
                (true, None) => CURE.to_owned(),
            };
            let (name, gaps) = (cluster_name(cluster.as_ref()), spans(gaps, zone));
            doubts.push(format!("The capacity of {name} is unknown {gaps}. {rest}"));
        }
        for (cluster, what, times) in self.purged.iter().filter(|(.., times)| times.extent().is_some()) {
            let (records, effect) = match what {
                Purgeable::Events => ("outages", "its down and idle hours are unknown"),
                Purgeable::Reservations => ("reservations", "its reserved, down and idle hours are unknown"),
                Purgeable::Jobs => ("jobs", "its idle hours are unknown, and more may have been allocated"),
            };
            doubts.push(format!(
                "slurmdbd may have purged the {records} of {} {} before they were imported ({}). \
                 Where a row has some of that time, {effect}.",
                cluster_name(cluster.as_ref()),
                spans(times, zone),
                what.setting()
            ));
        }
        doubts.extend(self.assumed_until.map(|until| {
            format!(
                "Slurm keeps no history of partitions, so before {} their nodes are taken as they were then.",
                time(until, zone)
            )
        }));
        if self.sizeless_nodes > 0 {
            doubts.push(format!(
                "Capacity and down hours leave out {} that Slurm has never shown; PrivateData=cloud makes it show them.",
                human::count(self.sizeless_nodes, "powered-down cloud node")
            ));
        }
        if self.has_runs_without_nodes {
            doubts.push("Some runs had a partition or a type of GPU that no node is known to have had then. A row that has a capacity leaves them out.".into());
        }
        if self.has_uncounted_gpus {
            doubts.push("AccountingStorageTRES lacks gres/gpu, so GPUs count as allocated only where the plugin saw the job.".into());
        } else if self.rows.iter().any(|row| row.hours.is_short()) {
            doubts.push(
                "Idle hours are unknown where runs do not say how much they held, or of which type.".into(),
            );
        } else if self.total.excess() > Some(0.0) {
            doubts.push("At times more was allocated than there was, as oversubscription allows.".into());
        }
        doubts
    }
}
