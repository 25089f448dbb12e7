//! What a reader must be told beside the figures.

use jiff::tz::TimeZone;
use sledger_record::Timestamp;

use super::Utilization;
use crate::{
    model::{machine::Resource, spans::Span},
    report::usage::Usage,
    table::human,
};

const NAMED_GAPS: usize = 3;
const CURE: &str = "An admin's `sledger import` reads the nodes' history from slurmdbd, and `sledger serve` keeps it without one.";

fn time(time: i64, zone: &TimeZone) -> String {
    human::time(Timestamp(time), zone).replace(" 00:00:00", "")
}

fn span(span: &Span, zone: &TimeZone) -> String {
    format!("from {} until {}", time(span.start, zone), time(span.end, zone))
}

impl Utilization {
    pub fn warn_of_gaps(&self) {
        Usage { rows: Vec::new(), total: Default::default(), gaps: self.gaps }.warn_of_gaps(&[]);
    }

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
        for (cluster, gaps) in &self.unknown {
            let name = cluster.as_ref().map_or("the jobs' cluster".into(), |name| human::printable(name));
            let gaps = Vec::from_iter(gaps.iter());
            let mut named = Vec::from_iter(gaps.iter().take(NAMED_GAPS).map(|gap| span(gap, zone)));
            if gaps.len() > NAMED_GAPS {
                named.push(format!("and {}", human::count((gaps.len() - NAMED_GAPS) as u64, "more time")));
            }
            if gaps == [&self.window] {
                doubts.push(format!("The capacity of {name} is unknown {}. {CURE}", named[0]));
            } else if !gaps.is_empty() {
                doubts.push(format!(
                    "The capacity of {name} is unknown {}. A row that has a capacity leaves that time out.",
                    named.join(", ")
                ));
            }
        }
        doubts.extend(self.assumed_until.map(|until| {
            format!(
                "Slurm keeps no history of partitions, so before {} their nodes are taken as they were then.",
                time(until, zone)
            )
        }));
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
