//! Columns that mostly follow from others, as a run's end does from its start and its length.
//!
//! A store keeps only the cells that are not as expected. So these rules are a part of its format, and never change.

use anyhow::Result;
use sledger_model::{fields::inner, totals::Traits};

use crate::{
    catalog::ColumnId,
    cells::{Cells, UNKNOWN},
    chunk::Chunk,
};

/// A cell that is as expected and "unknown", which takes no room, trade places. Doing it twice gives the cells back.
pub fn trade(column: ColumnId, mut cells: Cells, chunk: &Chunk) -> Result<Cells> {
    let copy = |[same]: [i64; 1]| same;
    let cells_to_trade = (&mut cells.numbers[..], chunk);
    match column.name() {
        inner::CREDITED_UNTIL => {
            with(cells_to_trade, [inner::CREDITED_FROM, "elapsed_s"], |[from, length]| {
                if from.min(length) == UNKNOWN { UNKNOWN } else { from.wrapping_add(length) }
            })
        }
        inner::ACTIVE_UNTIL | inner::LAST_SEEN | "end" => with(cells_to_trade, [inner::CREDITED_UNTIL], copy),
        inner::RAN_FROM => with(cells_to_trade, [inner::CREDITED_FROM], copy),
        "start" => with(cells_to_trade, [inner::RAN_FROM], copy),
        "queued_s" => with(cells_to_trade, ["wait_s"], copy),
        "req_cpus" => with(cells_to_trade, ["cpus"], copy),
        "req_mem_bytes" => with(cells_to_trade, ["mem_bytes"], copy),
        "peak_node_mem_bytes" => with(cells_to_trade, ["peak_mem_bytes"], copy),
        inner::LEAD => with(cells_to_trade, ["job_id_raw", inner::MEMBER], |[own, member]| {
            difference([own, member.max(0)])
        }),
        "wait_s" => with(cells_to_trade, [inner::RAN_FROM, inner::FIRST_SEEN], difference),
        "cpu_user_s" => with(cells_to_trade, ["cpu_used_s", "cpu_system_s"], difference),
        "cpu_efficiency" => with(
            cells_to_trade,
            ["cpu_used_s", "cpus", "elapsed_s", inner::TRAITS],
            |[used, cpus, time, traits]| {
                let is_known = used >= 0 && cpus > 0 && time > 0 && has(traits, Traits::WHOLE_USAGE);
                share(is_known, used as f64 / 1000.0, cpus as f64 * time as f64)
            },
        ),
        "mem_efficiency" => {
            with(cells_to_trade, ["peak_mem_bytes", "mem_bytes", inner::TRAITS], |[peak, held, traits]| {
                share(peak >= 0 && held > 0 && has(traits, Traits::WHOLE_USAGE), peak as f64, held as f64)
            })
        }
        "time_efficiency" => {
            with(cells_to_trade, ["elapsed_s", "time_limit_s", inner::TRAITS], |[time, limit, traits]| {
                share(
                    time >= 0 && limit > 0 && !has(traits, Traits::NEVER_STARTED),
                    time as f64,
                    limit as f64,
                )
            })
        }
        _ => Ok(()),
    }
    .map(|()| cells)
}

#[inline(never)]
fn with<const N: usize>(
    (own, chunk): (&mut [i64], &Chunk),
    names: [&str; N],
    expect: impl Fn([i64; N]) -> i64,
) -> Result<()> {
    let (mut inputs, rows) = ([&[][..]; N], own.len().min(chunk.runs()));
    for (input, name) in inputs.iter_mut().zip(names) {
        *input = &chunk.numbers(ColumnId::named(name)?)?[..rows];
    }
    for (row, own) in own[..rows].iter_mut().enumerate() {
        let expected = expect(std::array::from_fn(|input| inputs[input][row]));
        *own = match *own {
            UNKNOWN => expected,
            same if same == expected => UNKNOWN,
            other => other,
        };
    }
    Ok(())
}

fn difference([more, less]: [i64; 2]) -> i64 {
    if less == UNKNOWN || more < less { UNKNOWN } else { more.wrapping_sub(less) }
}

fn has(traits: i64, bit: u32) -> bool {
    Traits(traits as u32).has(bit)
}

fn share(is_known: bool, part: f64, whole: f64) -> i64 {
    if is_known { (part / whole).to_bits().cast_signed() } else { UNKNOWN }
}
