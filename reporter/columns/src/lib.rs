//! Filters and groups runs a column at a time. The columns come from a store's chunks, or from runs in memory.

mod catalog;
mod cells;
mod chunk;
mod computed;
mod evaluate;
pub mod expected;
mod group;
mod in_memory;
mod memory;
pub mod packing;
mod recent;
#[cfg(test)]
#[path = "../../../tests/seeded.rs"]
mod seeded;
mod select;
mod sorter;
mod submissions;
mod terms;
mod under;

#[cfg(test)]
use seeded::seeded;

pub use self::{
    catalog::{ColumnId, KeptRun},
    cells::{Cells, UNKNOWN, range_of},
    chunk::Chunk,
    computed::costs,
    group::{Cover, Grouper, Summer, Sums, Unreadable, group_in_parallel, group_priced},
    in_memory::{RunTest, group_runs},
    memory::{default_bytes_for_groups, memory_limit},
    recent::RecentRuns,
    select::{Selector, keep},
    sorter::sort_runs,
    under::charged_to,
};
