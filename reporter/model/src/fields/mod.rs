//! The fields of a run, a step and a step's node, under the names that scripts use.

pub mod choice;
pub mod inner;
pub mod measured;
mod run;
pub mod sacct;
mod step;

use std::{borrow::Cow, sync::LazyLock};

use sledger_record::{Association, NodeRecord, StepRecord, Text};

pub(crate) use self::run::user;
use crate::{
    books,
    run::Run,
    table::{Column, Field, Heading, Value},
};

pub static RUN: LazyLock<Vec<Field<Run>>> = LazyLock::new(run::fields);
pub static DERIVED: LazyLock<Vec<Field<Run>>> = LazyLock::new(run::derived);
pub static STEP: LazyLock<Vec<Field<StepRecord>>> = LazyLock::new(step::of_step);
static NODE: LazyLock<Vec<Field<NodeRecord>>> = LazyLock::new(step::of_node);

fn text(text: &Option<Text>) -> Option<Cow<'_, str>> {
    text.as_deref().map(Cow::Borrowed)
}

/// What `jobs` gives a program when no fields are named.
pub const STANDARD: &str = "cluster,job_id,job_id_raw,attempt,tasks,name,user,account,partition,qos,state,\
    exit_code,signal,submit,start,end,wait_s,elapsed_s,time_limit_s,nodes,node_list,cpus,gpus,gpu_type,mem_bytes,\
    cpu_used_s,peak_mem_bytes,peak_node_mem_bytes,read_bytes,write_bytes,read_ops,write_ops,cpu_efficiency,\
    mem_efficiency,gpu_utilization,gpu_peak_mem_bytes,source,caveat,eligible";

/// Splits off the fields from `eligible` on. A command that adds columns of its own to a run's puts them before these.
pub fn split_off_later(columns: &mut Vec<Column<Run>>) -> Vec<Column<Run>> {
    let first = columns.iter().position(|column| column.heading.name == "eligible");
    columns.split_off(first.unwrap_or(columns.len()))
}

pub fn of_run() -> Vec<Column<Run>> {
    RUN.iter().map(Field::column).collect()
}

/// In a table for people, a Snakemake job's rule stands in for its name.
pub fn for_people(column: Column<Run>) -> Column<Run> {
    match column.heading {
        Heading { name: name @ "name", title } => Column::new(name, title, |run| run.rule_or_name().into()),
        _ => column,
    }
}

/// It follows from the rates of the moment, so no store has it.
pub fn cost() -> Column<Run> {
    named(&books::columns(), "cost")[0]
}

pub fn of_step() -> Vec<Column<StepRecord>> {
    STEP.iter().map(Field::column).collect()
}

pub fn of_node() -> Vec<Column<NodeRecord>> {
    NODE.iter().map(Field::column).collect()
}

/// A run's field, in any of the spellings that `-o` takes.
pub fn find(typed: &str) -> Option<&'static Field<Run>> {
    let exact = RUN.iter().find(|field| field.heading.name == typed);
    exact.or_else(|| RUN.iter().find(|field| is_called(field.heading.name, typed)))
}

/// The user's name, or their uid where it has none.
pub fn user_label(association: &Association) -> Option<String> {
    run::user(association).map(Cow::into_owned)
}

/// A field as the reference lists it.
pub struct Described {
    name: &'static str,
    unit: &'static str,
    help: &'static str,
    /// Which kinds of row have it.
    of: Vec<&'static str>,
    sacct: Vec<&'static str>,
}

impl Described {
    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("field", "FIELD", |field| field.name.into()),
            column("unit", "UNIT", |field| field.unit.into()),
            column("of", "OF", |field| field.of.join(" ").into()),
            column("meaning", "MEANING", |field| field.help.into()),
            column("sacct", "IN SACCT", |field| field.sacct.join(" ").into()),
        ]
    }
}

pub fn described() -> Vec<Described> {
    fn add<R>(all: &mut Vec<Described>, of: &'static str, fields: &[Field<R>]) {
        for Field { heading, read, help, aliases, .. } in fields {
            match all.iter_mut().find(|known| known.name == heading.name) {
                Some(known) => known.of.push(of),
                None => {
                    let sacct = aliases.iter().map(|alias| alias.name).collect();
                    all.push(Described {
                        name: heading.name,
                        unit: read.kind().unit(),
                        help,
                        of: vec![of],
                        sacct,
                    })
                }
            }
        }
    }
    let mut all = Vec::new();
    add(&mut all, "run", &RUN);
    add(&mut all, "step", &STEP);
    add(&mut all, "node", &NODE);
    add(&mut all, "jobs", &DERIVED);
    all
}

#[derive(Debug, thiserror::Error)]
#[error("{}; the fields are {}", lack_of(name), known.join(", "))]
pub struct UnknownField {
    name: String,
    known: Vec<&'static str>,
}

/// Why there is no field of this name.
pub fn lack_of(typed: &str) -> String {
    match sacct::unrecorded(typed) {
        Some(name) => format!("there is no figure for sacct's {name}"),
        None => format!("there is no field {typed:?}"),
    }
}

/// The columns in a comma list, in its order. `all` stands for every one.
pub fn select<R>(all: &[Column<R>], list: &str) -> Result<Vec<Column<R>>, UnknownField> {
    let mut selected = Vec::new();
    for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let by_title = || all.iter().find(|column| column.heading.title.eq_ignore_ascii_case(name));
        let by_spelling = || all.iter().find(|column| is_called(column.heading.name, name));
        match all.iter().find(|column| column.heading.name == name).or_else(by_spelling).or_else(by_title) {
            Some(column) => selected.push(*column),
            None if name.eq_ignore_ascii_case("all") => selected.extend(all),
            None => {
                return Err(UnknownField {
                    name: name.into(),
                    known: all.iter().map(|column| column.heading.name).collect(),
                });
            }
        }
    }
    Ok(selected)
}

/// Letter case, underscores and the unit may be left out. sacct's names for a run's field work too.
fn is_called(field: &str, typed: &str) -> bool {
    let plain = |name: &str| name.replace(['_', '-'], "").to_ascii_lowercase();
    let without_unit = field.strip_suffix("_s").or(field.strip_suffix("_bytes")).unwrap_or(field);
    [field, without_unit].iter().any(|name| plain(name) == plain(typed))
        || (RUN.iter().chain(DERIVED.iter()).filter(|own| own.heading.name == field))
            .any(|own| own.aliases.iter().any(|alias| plain(alias.name) == plain(typed)))
}

/// For lists that the program itself spells out.
pub fn named<R>(all: &[Column<R>], list: &str) -> Vec<Column<R>> {
    select(all, list).expect("the list names only fields that exist")
}

/// Leaves out the columns in which no row has a value.
pub fn with_values<R>(mut columns: Vec<Column<R>>, rows: &[R]) -> Vec<Column<R>> {
    columns.retain(|column| rows.iter().any(|row| column.of(row) != Value::Unknown));
    columns
}
