//! What the reports make of parts of GPUs, shared energy, and peaks that may be low.

use serde_json::json;
use sledger_record::{Bytes, GpuRecord, Millijoules, Record, State};

use crate::{advise::run, support::*};

const GIB: u64 = 1 << 30;

#[test]
fn slices_and_shards_count_and_cost_as_their_part_of_a_card() {
    let held = |id, user, gres: &str| job(id, user, 0, 7 * HOUR, &format!("cpu=1,node=1,gres/{gres}"));
    let shards = held("2", "pike", "shard=2");
    let mut step = measured(&shards, "batch", "n1", 1, 1);
    step.gpus = Some(vec![GpuRecord { part: Some(GpuRecord::WHOLE_CARD / 8), ..GpuRecord::default() }]);
    let sandbox =
        Sandbox::with([held("1", "lark", "gpu:a100_3g.20gb=1"), shards, held("3", "wren", "shard=2")]);
    sandbox.record([step]);
    sandbox.write("sledger.toml", "[[billing.rates]]\nfrom = 2024-01-01\ngpu_hour = 2");

    let jobs = pick(&sandbox.rows(&["jobs", "-o", "all"]), "gpus,gpu_share");
    assert_eq!(jobs, json!([[1, 0.428_571], [0, 0.25], [0, null]]));
    let usage = |user| sandbox.rows(&["usage", "-u", user]).remove(0);
    assert_close(&usage("lark")["gpu_hours"], 3.0, 1e-5);
    assert_eq!(
        pick(&["lark", "pike", "wren"].map(usage), "cost,gpu_idle_hours,shard_hours"),
        json!([[6.0, null, null], [3.5, null, 14], [null, null, 14]])
    );
    assert_contains(&sandbox.stdout(&["job", "2"]), "2 GPU shards, counted as 0.25 GPUs");
}

#[test]
fn processor_energy_replaces_the_estimate_only_if_every_node_has_it() {
    let mut records = Vec::<Record>::new();
    for (id, user, second_node) in [("1", "lark", Some(Millijoules(1_800_000_000))), ("2", "wren", None)] {
        let job = job(id, user, 0, 10 * HOUR, "cpu=2,node=2");
        for (node, energy) in [("n1", Some(Millijoules(1_800_000_000))), ("n2", second_node)] {
            let mut step = measured(&job, "0", node, 36_000, 1);
            step.usage.cpu_energy = energy;
            records.push(step.into());
        }
        records.push(job.into());
    }
    let sandbox = Sandbox::with(records);
    sandbox.write("sledger.toml", "[energy]\ncpu_watts = 10");
    assert_eq!(pick(&sandbox.rows(&["jobs", "-o", "all"]), "cpu_energy_j"), json!([[3_600_000], [null]]));
    assert_eq!(
        pick(&sandbox.rows(&["usage"]), "energy_kwh,estimated_energy_kwh"),
        json!([[1, 0], [0.2, 0.2]])
    );
}

#[test]
fn gpu_energy_is_unknown_if_a_card_was_held_without_a_reading() {
    // A card takes 100 W for 10 hours. Each step is its first second, its last, and whether it has a reading.
    let cases: [&[(i64, i64, bool)]; 4] = [
        &[(0, 18_000, true), (18_000, 36_000, true)],
        &[(0, 18_000, true), (18_000, 36_000, false)],
        &[(0, 36_000, true), (18_000, 36_000, false)],
        &[(0, 1, false), (1, 36_000, true)],
    ];
    let sandbox = Sandbox::new();
    for (id, steps) in (1..).zip(cases) {
        let job = job(&id.to_string(), "wren", 0, 10 * HOUR, "cpu=1,gres/gpu=1,node=1");
        sandbox.record((0..).zip(steps).map(|(number, &(from, to, is_read))| {
            let mut step = measured(&job, &number.to_string(), "n1", 1, 1);
            (step.start_ms, step.end_ms) = (step.start_ms + from * 1000, step.start_ms + to * 1000);
            let energy_joules = is_read.then_some(100 * to.abs_diff(from));
            step.gpus = Some(vec![GpuRecord { energy_joules, ..GpuRecord::default() }]);
            step
        }));
        sandbox.record([job]);
    }
    assert_eq!(
        pick(&sandbox.rows(&["jobs", "--sort", "job_id", "-o", "all"]), "gpu_energy_j"),
        json!([[3_600_000], [null], [3_600_000], [3_599_900]])
    );
    sandbox.write("sledger.toml", "[energy]\ncpu_watts = 0\ngpu_watts = 300");
    assert_eq!(
        pick(&sandbox.rows(&["usage", "-j", "2"]), "energy_kwh,estimated_energy_kwh"),
        json!([[3, 3]])
    );
}

#[test]
fn a_peak_that_may_be_low_is_said_to_be_and_no_advice_cuts_to_it() {
    let run = |day, name, doubt: Option<u64>| {
        let mut records = run(day, name, State::Completed, HOUR, 1024);
        let [Record::Node(step), _] = &mut records else { unreachable!() };
        step.usage.memory_doubt = doubt.map(|gib| Bytes(gib * GIB));
        records
    };
    let always = (1..=5).flat_map(|day| run(day, "always", Some(3)));
    let once = (6..=11).flat_map(|day| run(day, "once", (day == 6).then_some(3)));
    let sandbox = Sandbox::with(always.chain(once));

    let page = sandbox.stdout(&["job", "1"]);
    assert_contains(&page, "peak memory may be low");
    assert!(!page.contains("smaller --mem") && !page.contains("15G of memory"), "{page}");
    // From five runs, 1.3 times the 4G that another may have held.
    assert_eq!(
        pick(&sandbox.rows(&["advise"]), "name,mem_bytes"),
        json!([["always", null], ["once", 21 * GIB / 4]])
    );
    assert_contains(&sandbox.stdout(&["advise"]), "in 5 runs the peak may be low");
    assert!(sandbox.rows(&["waste", "--name", "always"])[0]["unused_mem_gib_hours"].is_null());
}
