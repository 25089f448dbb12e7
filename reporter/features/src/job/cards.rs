//! A row for each of a run's GPUs.

use sledger_model::{
    merge::CardUse,
    table::{Column, Value},
};

pub fn columns() -> Vec<Column<CardUse>> {
    let column = Column::<CardUse>::new;
    vec![
        column("node", "NODE", |row| (&row.card.node).into()),
        column("gpu", "GPU", |row| row.card.index.into()),
        column("held_s", "HELD", |row| row.held.into()),
        column("gpu_utilization", "GPU%", |row| Value::fraction(row.usage.gpu_utilization())),
        column("gpu_peak_mem_bytes", "PEAK MEM", |row| row.usage.gpu_peak_memory.into()),
        column("sm_activity", "SM%", |row| Value::fraction(row.sm_activity)),
        column("tensor_activity", "TENSOR%", |row| Value::fraction(row.tensor_activity)),
        column("mem_activity", "MEMORY%", |row| Value::fraction(row.memory_activity)),
        column("throttled_s", "THROTTLED", |row| row.throttled.into()),
        column("power_capped_s", "CAPPED", |row| row.power_capped.into()),
        column("spinning_s", "SPINNING", |row| row.spinning.into()),
        column("xids", "XIDS", |row| {
            row.xids.iter().map(u16::to_string).reduce(|all, next| all + "," + &next).into()
        }),
        column("gpu_energy_j", "ENERGY J", |row| row.usage.gpu_energy_joules.into()),
    ]
}
