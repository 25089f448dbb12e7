//! Takes submit lines out of what a viewer gets of other people's runs, before anything filters or sorts them.

use sledger_columns::{ColumnId, KeptRun};
use sledger_model::{
    fields::inner,
    query::Viewer,
    run::{Run, RunDetail},
};

use crate::blob;

/// What the store loads for a viewer.
pub trait Loaded {
    fn run_mut(&mut self) -> &mut Run;

    fn hide_from(&mut self, viewer: &Viewer);
}

impl Loaded for KeptRun {
    fn run_mut(&mut self) -> &mut Run {
        &mut self.run
    }

    fn hide_from(&mut self, viewer: &Viewer) {
        // The stored checksum covers the line, and would confirm a guess at it.
        if hide(&mut self.run, viewer) {
            self.fingerprint = Some(crc32fast::hash(&blob::encode(&self.run)).into());
        }
    }
}

impl Loaded for RunDetail {
    fn run_mut(&mut self) -> &mut Run {
        &mut self.run
    }

    fn hide_from(&mut self, viewer: &Viewer) {
        if hide(&mut self.run, viewer) {
            self.job_records.iter_mut().for_each(|record| record.forget_submit_line());
        }
    }
}

/// Whether there was something to hide.
fn hide(run: &mut Run, viewer: &Viewer) -> bool {
    run.request.submit_line.take_if(|_| !viewer.may_see_submit_line(&run.association)).is_some()
}

/// Whether a chunk's copy of this column tells of submit lines.
pub fn are_in(column: ColumnId) -> bool {
    ["submit_line", inner::FINGERPRINT].contains(&column.name())
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use sledger_model::{
        accounts::{AccountId, Subtree, Tree},
        condition::Condition,
        grouping::{Grouping, Groupings, Method, Split},
        query::{Filter, Ledger, Person},
    };
    use sledger_record::{JobId, JobRecord, Timestamp};
    use sledger_site::diagnostics::heed_damage;

    use super::*;
    use crate::Store;

    /// Every answer that the coordinator, whose uid is 0, gets from a store with a chunk and a tail.
    fn answers(others_line: &str) -> Vec<String> {
        let store = Store::temporary().unwrap();
        for ids in [1..4500, 4500..4510] {
            let mut batch = store.batch().unwrap();
            for id in ids {
                let submit = Some(Timestamp(1_700_000_000 + i64::from(id)));
                let mut job = JobRecord { id: JobId::plain(id), submit, ..JobRecord::default() };
                (job.association.uid, job.association.account) = (Some(id % 1500), Some("moss".into()));
                job.request.submit_line = Some(if id % 1500 == 0 { "own" } else { others_line }.into());
                batch.add(job.into()).unwrap();
            }
            batch.commit().unwrap();
        }
        store.shorten_tail(100).unwrap();
        assert!(store.connection.prepare("SELECT 1 FROM chunks").unwrap().exists([]).unwrap());
        let view = store.view(Viewer::user(
            Person { uid: 0, name: None },
            Subtree::new(vec![AccountId::new(None, "moss")], &Tree::default()),
        ));
        let count = |text| {
            let (filter, mut runs) =
                (Filter::default().and(Condition::parse(text, Timestamp(0), &TimeZone::UTC).unwrap()), 0);
            view.scan(&filter.into(), &mut |_| {
                runs += 1;
                Ok(())
            })
            .map(heed_damage)
            .unwrap();
            runs
        };
        assert_eq!(
            ["submit_line = 'own'", "submit_line is known", "submit_line is unknown"].map(count),
            [3, 3, 4506]
        );

        let grouping = Grouping {
            splits: vec![Split::Field("submit_line".into())],
            whole_at: Some(inner::FIRST_SEEN.into()),
            measures: vec![Method::Sum.of(inner::FINGERPRINT)],
            ..Grouping::default()
        };
        let grouped = view
            .group(&Filter::default(), &Groupings { each: vec![grouping], ..Groupings::default() })
            .map(heed_damage)
            .unwrap();
        let mut all = Vec::from_iter(
            grouped.groups[0].iter().map(|group| format!("{:?} {:?}", group.labels, group.whole(0))),
        );
        view.scan_details(&Filter::default().into(), &mut |detail| {
            all.push(format!("{detail:?}"));
            Ok(())
        })
        .map(heed_damage)
        .unwrap();
        all
    }

    #[test]
    fn no_answer_to_a_coordinator_depends_on_another_users_submit_line() {
        assert!(answers("hunter2") == answers("swordfish"));
    }
}
