//! Two runs of a workflow, side by side.

use sledger_model::{
    fields,
    table::{Column, Value},
};
use sledger_record::Text;

use super::{Summary, WorkflowJob, by_rule};

/// A rule, or all jobs, in both runs. A run that lacks the rule has no summary.
pub struct Comparison {
    pub rule: Option<Text>,
    pub this: Option<Summary>,
    pub other: Option<Summary>,
}

/// A field of `Summary`, with its names for the other run and for the change.
pub struct Figure {
    pub column: Column<Summary>,
    pub other_name: &'static str,
    pub change_name: &'static str,
}

macro_rules! figures {
    ($($name:literal),+) => {
        vec![$(Figure {
            column: fields::named(&Summary::columns(), $name)[0],
            other_name: concat!("other_", $name),
            change_name: concat!("change_", $name),
        }),+]
    };
}

impl Figure {
    pub fn all() -> Vec<Self> {
        figures!(
            "jobs",
            "failed",
            "unknown",
            "cpu_hours",
            "cpu_used_hours",
            "gpu_hours",
            "median_elapsed_s",
            "max_elapsed_s",
            "max_peak_mem_bytes",
            "max_mem_bytes",
            "wall_s"
        )
    }

    pub fn of<'a>(&self, summary: &'a Option<Summary>) -> Value<'a> {
        summary.as_ref().map_or(Value::Unknown, |summary| self.column.of(summary))
    }
}

impl Comparison {
    pub fn of_runs(this: &[WorkflowJob], other: &[WorkflowJob]) -> Self {
        Self { rule: None, this: Some(Summary::of(this)), other: Some(Summary::of(other)) }
    }

    /// This run's rules, those with the most CPU hours first, and then those that only the other has.
    pub fn by_rule(this: &[WorkflowJob], other: &[WorkflowJob]) -> Vec<Self> {
        let (mut others, mut rules) = (by_rule(other), Vec::new());
        for ours in by_rule(this) {
            let place = others.iter().position(|theirs| theirs.rule == ours.rule);
            let other = place.map(|place| others.remove(place).summary);
            rules.push(Self { rule: ours.rule, this: Some(ours.summary), other });
        }
        let gone =
            others.into_iter().map(|only| Self { rule: only.rule, this: None, other: Some(only.summary) });
        rules.into_iter().chain(gone).collect()
    }

    pub fn only_in(&self) -> Option<&'static str> {
        self.other.is_none().then_some("this").or(self.this.is_none().then_some("other"))
    }

    /// This run's figure minus the other's. A job without a record would pass for a saving, so then only the
    /// counts are compared.
    pub fn change(&self, figure: &Figure) -> Option<f64> {
        let (this, other) = self.this.as_ref().zip(self.other.as_ref())?;
        let value = figure.column.of(this);
        let is_comparable = this.unknown + other.unknown == 0 || matches!(value, Value::Count(_));
        Some(value.number()? - figure.column.of(other).number()?).filter(|_| is_comparable)
    }
}
