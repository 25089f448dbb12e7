//! The suspect nodes on a page.

use jiff::tz::TimeZone;
use sledger_draw::html::{
    Section,
    links::Links,
    table::{Table, chosen},
};
use sledger_model::key::Key;

use super::{NodeRow, verdict};

pub fn section(rows: &[NodeRow], links: &Links, zone: &TimeZone) -> Section {
    let suspects = &rows[..rows.partition_point(|row| row.is_suspect)];
    let columns = chosen(&NodeRow::columns(), "node,jobs,failed_jobs,expected_failed_jobs,outage_reason");
    let own = || {
        suspects.iter().map(|NodeRow { id: (cluster, node), .. }| {
            links
                .labelled(Key::Cluster, cluster.as_deref())
                .labelled(Key::Node, Some(node))
                .such_that("end is known")
        })
    };
    let table = Table::new("", &columns, suspects, zone)
        .linking("jobs", own().map(|own| own.jobs()))
        .linking("failed_jobs", own().map(|own| own.failed().jobs()));
    Section::new("nodes", "Nodes that fail jobs").saying(verdict(rows)).with_table(table)
}
