//! What a parser has accepted goes on into runs, totals and pages, where a strange value does its harm.

use std::io;

use jiff::tz::TimeZone;
use sledger_draw::{Format, Style};
use sledger_model::{
    calendar::Period,
    grouping::{Grouping, Groupings, Split},
    merge,
    query::{Filter, Ledger, Query, Viewer},
    run::RunDetail,
};
use sledger_record::Record;
use sledger_store::{Store, View};

pub fn show(detail: &RunDetail) {
    let style = |format| Style { format, zone: TimeZone::UTC, width: Some(100), is_terminal: false };
    sledger_features::job::text::write(&mut io::sink(), detail, &[], &style(Format::Table))
        .expect("any run can be shown");
    let row = style(Format::Json).write(&mut io::sink(), &sledger_features::job::columns(), [&detail.run]);
    row.expect("any run can be listed");
}

pub fn show_alone(record: Record) {
    if let Record::Job(job) = record {
        show(&merge::alone(job));
    }
}

/// One at a time, as they come from the nodes.
pub fn stored(records: Vec<Record>) -> View {
    let store = Store::temporary().expect("a temporary store can be made");
    let mut batch = store.batch().expect("a new store can be written");
    records.into_iter().try_for_each(|record| batch.add(record)).expect("any record can be stored");
    batch.commit().and_then(|_| store.shorten_tail(0)).expect("any run can be put into columns");
    store.view(Viewer::Admin)
}

pub fn store_and_report(records: Vec<Record>) {
    let view = stored(records);
    assert_eq!(view.store().verify().expect("a new store can be checked").faults, 0);
    let shown = view
        .scan_details(&Query::default(), &mut |detail| {
            show(&detail);
            Ok(())
        })
        .map(drop);
    shown.expect("any stored run can be read");
    let by = |split| Grouping { splits: vec![split], ..Grouping::default() };
    let each = [Split::Period(Period::Month), Split::Node, Split::GpuType].map(by).into();
    view.group(&Filter::default(), &Groupings { each, ..Groupings::default() })
        .map(drop)
        .expect("any runs can be added up");
}
