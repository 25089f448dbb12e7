//! What one row of a dump turns out to be.

use sledger_record::{JobId, JobRecord, StepRecord, Text, Witness};

use super::{Column, Columns, time::Moment};

/// Boxed, since each is large and is handed on several times.
pub enum Entry {
    /// The flag says that the row has a whole-number id and a user, as no step's row has.
    Job(Box<JobRecord>, bool),
    Step(Box<Step>),
}

pub struct Step {
    pub job: JobId,
    pub cluster: Option<Text>,
    pub witness: Witness,
    /// The record's own start is settled once its job's is known.
    pub start: Option<Moment>,
    /// The step's place, if it is one component of a heterogeneous step.
    pub component: Option<u32>,
    pub record: StepRecord,
}

impl Entry {
    /// The free text that was read from this place, if any was.
    pub fn text_in(&mut self, columns: &Columns, place: usize) -> Option<&mut Option<Text>> {
        let is = |column| columns.place(column) == Some(place);
        match self {
            Self::Job(job, _) => (is(Column::JobName).then_some(&mut job.request.name))
                .or(is(Column::Comment).then_some(&mut job.request.comment))
                .or(is(Column::WorkDir).then_some(&mut job.request.work_dir)),
            Self::Step(step) => is(Column::JobName).then_some(&mut step.record.name),
        }
    }

    /// Replaces each free text for which `change` gives another.
    pub fn change_texts(&mut self, change: impl Fn(&str) -> Option<String>) {
        let replace = |text: &mut Option<Text>| {
            if let Some(changed) = text.as_deref().and_then(&change) {
                *text = Some(changed.into());
            }
        };
        match self {
            Self::Job(job, _) => {
                let request = &mut job.request;
                [&mut request.name, &mut request.comment, &mut request.work_dir]
                    .into_iter()
                    .for_each(replace);
            }
            Self::Step(step) => replace(&mut step.record.name),
        }
    }
}
