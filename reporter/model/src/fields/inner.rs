//! Fields that only queries name. They let filters and totals work on the store's columns, without the runs.
//! Stores keep columns by name, so a field whose meaning changes gets a new one.

use std::{borrow::Cow, hash::BuildHasher};

use rustc_hash::FxBuildHasher;
use sledger_record::{Part, State, Timestamp};

use crate::{
    gpu_share, recurring,
    run::Run,
    table::{Field, Read::*},
    totals::Traits,
};

pub const LEAD: &str = "_lead";
pub const MEMBER: &str = "_member";
/// Known only for the tasks of arrays.
pub const IN_ARRAY: &str = "_in_array";
pub const FIRST_SEEN: &str = "_first_seen";
pub const LAST_SEEN: &str = "_last_seen";
pub const ACTIVE_UNTIL: &str = "_active_until";
pub const RAN_FROM: &str = "_ran_from";
pub const CREDITED_FROM: &str = "_credited_from";
pub const CREDITED_UNTIL: &str = "_credited_until";
pub const TRAITS: &str = "_traits";
pub const GPU_MIX: &str = "_gpu_parts";
pub const NODE_CPU: &str = "_node_cpu";
pub const RECURRING_NAME: &str = "_recurring_name";
pub const RULE_OR_NAME: &str = "_rule_or_name";
pub const IO_POINTS: &str = "_io_points";
pub const STALLED_FROM: &str = "_stalled_from";
pub const STALLED_UNTIL: &str = "_stalled_until";
pub const CPU_TENTH: &str = "_cpu_tenth";
pub const MEMORY_TENTH: &str = "_memory_tenth";
pub const TIME_TENTH: &str = "_time_tenth";
pub const WAIT_CLASS: &str = "_wait_class";
pub const SIZE_CLASS: &str = "_size_class";
/// Parts the runs by their rules or names, where there are too many of those to total at once.
pub const NAME_SLICE: &str = "_name_slice";
pub const NAME_SLICES: u32 = 256;
/// Known only for the runs that a store's sums leave out.
pub const UNSUMMED: &str = "_unsummed";

/// These are the store's own, and unknown for runs from elsewhere.
pub const ROW: &str = "_row";
pub const ASSOCIATION: &str = "_association";
/// It changes whenever the run or its evidence does.
pub const FINGERPRINT: &str = "_fingerprint";
/// Of a pruned run: when slurmdbd last spoke of it, in milliseconds.
pub const SAID: &str = "_said_ms";

/// The upper ends of the classes of waiting times, but for the last.
pub const WAIT_CLASSES_S: [u64; 6] = [60, 600, 3600, 4 * 3600, 12 * 3600, 86_400];

#[rustfmt::skip]
pub fn fields() -> Vec<Field<Run>> {
    let field = |name, read| Field::<Run>::new(name, "", read, "");
    vec![
        field(LEAD, Count(|run| Some(run.id.lead()))),
        field(MEMBER, Count(|run| run.id.member())),
        field(IN_ARRAY, Count(|run| matches!(run.id.part, Some(Part::Task { .. } | Part::Range { .. })).then_some(1))),
        field(FIRST_SEEN, Time(Run::first_seen)),
        field(LAST_SEEN, Time(Run::last_seen)),
        field(ACTIVE_UNTIL, Time(Run::active_until)),
        field(RAN_FROM, Time(ran_from)),
        field(CREDITED_FROM, Time(|run| Some(run.credited_span()?.0))),
        field(CREDITED_UNTIL, Time(|run| Some(run.credited_span()?.1))),
        field(TRAITS, Count(|run| Some(Traits::of(run).0))),
        field(UNSUMMED, Count(|run| (!can_be_summed(run)).then_some(1))),
        field(GPU_MIX, Text(gpu_mix)),
        field(NODE_CPU, Text(|run| Some(shares(run.node_cpu.as_ref()?.iter().map(|(node, cpu)| (cpu.0, node.as_str())))))),
        field(RECURRING_NAME, Text(recurring::name_if_over)),
        field(RULE_OR_NAME, Text(|run| run.rule_or_name().map(Cow::Borrowed))),
        field(IO_POINTS, Count(io_points)),
        field(STALLED_FROM, Time(|run| Some(run.signs.as_ref()?.stalled?.0))),
        field(STALLED_UNTIL, Time(|run| Some(run.signs.as_ref()?.stalled?.1))),
        field(CPU_TENTH, Count(|run| tenth(run.cpu_efficiency().filter(|_| !run.cpu_is_implausible() && !run.goes_on())))),
        field(MEMORY_TENTH, Count(|run| tenth(run.memory_efficiency().filter(|_| !run.goes_on())))),
        field(TIME_TENTH, Count(|run| tenth(run.time_efficiency().filter(|_| run.outcome.is_finished())))),
        field(WAIT_CLASS, Count(|run| run.wait().map(|wait| WAIT_CLASSES_S.partition_point(|end| *end <= wait.0) as u32))),
        field(SIZE_CLASS, Count(|run| size_class(run.cpus()?.into()))),
        field(NAME_SLICE, Count(|run| Some(name_slice(run.rule_or_name())))),
    ]
}

/// With two digits, the classes' labels sort as their numbers do.
const FIRST_SIZE_CLASS: u32 = 10;

/// Each class ends at a power of two.
pub fn size_class(cpus: u64) -> Option<u32> {
    Some(FIRST_SIZE_CLASS + u64::BITS - cpus.checked_sub(1)?.leading_zeros())
}

/// The fewest and the most CPUs of a class.
pub fn cpus_of_class(class: u32) -> Option<[u64; 2]> {
    let most = 1_u64.checked_shl(class.checked_sub(FIRST_SIZE_CLASS)?)?;
    Some([most / 2 + 1, most])
}

pub fn name_slice(name: Option<&str>) -> u32 {
    (FxBuildHasher.hash_one(name) % u64::from(NAME_SLICES)) as u32
}

fn ran_from(run: &Run) -> Option<Timestamp> {
    let has_started = !run.never_started() && run.state() != Some(State::Pending);
    run.outcome.start.or_else(|| Some(run.span()?.0)).filter(|_| has_started)
}

/// It is over, its times are known and in order, and one price holds for all its GPUs.
fn can_be_summed(run: &Run) -> bool {
    let is_in_order = |(start, end)| run.first_seen() <= Some(start) && run.active_until() == Some(end);
    run.is_from_slurm()
        && run.elapsed().is_some()
        && run.credited_span().is_some_and(is_in_order)
        && run.gpus_by_type().is_none_or(|types| types.len() <= 1)
}

/// More than all counts in the last.
fn tenth(share: Option<f64>) -> Option<u32> {
    Some(((share? * 10.0) as u32).min(9))
}

/// How many points the run may have on a roofline; unknown for none.
fn io_points(run: &Run) -> Option<u32> {
    let has_calls = run.usage.read_ops.is_some() && run.usage.write_ops.is_some();
    Some(u32::from(has_calls) + run.io_profiles.len() as u32).filter(|points| *points > 0)
}

pub fn gpu_mix(run: &Run) -> Option<Cow<'_, str>> {
    let types = run.gpus_by_type().filter(|types| !types.is_empty())?;
    Some(shares(
        types.iter().map(|gpus| (gpu_share::millionths(gpus), gpus.kind.as_deref().unwrap_or_default())),
    ))
}

/// A line for each: its weight, a space and its name.
fn shares<'a>(each: impl Iterator<Item = (u64, &'a str)>) -> Cow<'static, str> {
    let mut text = String::new();
    for (weight, name) in each {
        text.extend([itoa::Buffer::new().format(weight), " ", name, "\n"]);
    }
    text.into()
}

/// Reads [`GPU_MIX`] or [`NODE_CPU`].
pub fn read_shares(text: &str) -> impl Iterator<Item = (f64, &str)> {
    text.lines()
        .filter_map(|line| line.split_once(' ').and_then(|(weight, name)| Some((weight.parse().ok()?, name))))
}
