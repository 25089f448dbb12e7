//! The books agree with sreport to the second, but for the differences that docs/admin/utilization.md lists.
//!
//! sreport knows only whole hours that are over. So slurmdbd is restarted in a made-up time zone, whose noon is the
//! moment at which the workload ended. No row and no clock is changed.

mod sreport;
mod workload;

use std::collections::BTreeMap;

use serde_json::Value;

use self::{sreport::Sreport, workload::Workload};
use crate::harness::{Cluster, STORE, Slurm, wait_for};

on_each_slurm!(
    accounts_and_utilization_equal_sreports,
    without_slurmdbd_costs_are_the_same_and_nodes_are_watched
);

const TREE: &str = "sacctmgr -i add account science
sacctmgr -i add account cs parent=science
sacctmgr -i modify account vision set parent=cs
sacctmgr -i modify account genomics set parent=science";

const IMPORTED: &str = "/srv/imported";

/// Slurm counts memory in MiB.
fn seconds(row: &Value, field: &str, tres: &str) -> i64 {
    let hours = row[field].as_f64().unwrap_or_else(|| panic!("{field} is unknown in {row}"));
    (hours * 3600.0 * if tres == "mem" { 1024.0 } else { 1.0 }).round() as i64
}

/// For sreport, in seconds of each TRES: what it counts beyond us for a user's jobs.
fn beyond_ours(work: &Workload, slurm: Slurm, user: &str, tres: &str) -> i64 {
    let counted_again = if slurm == Slurm::Host { work.before_resize } else { 0 };
    match (user, tres) {
        ("alice", "cpu" | "billing") => 2 * counted_again,
        ("alice", "mem") => 1000 * counted_again,
        ("carol", "gres/gpu") => 2 * work.suspension,
        ("carol", "mem") => 1024 * work.suspension,
        ("carol", "billing") => 10 * work.suspension,
        _ => 0,
    }
}

fn accounts_and_utilization_equal_sreports(slurm: Slurm) {
    let cluster = workload::cluster(slurm, &["--accounting"]);
    cluster.run(TREE);
    let work = Workload::run(&cluster, true);
    cluster.wait_until(
        "[[ $(sacct -anXD -S now-1hour -o State | grep -c 'CANCELLED\\|RESIZING\\|RUNNING') == 5 ]]",
    );
    cluster.wait_until("sacctmgr -nP show events format=Reason | grep disk");
    let sreport = Sreport::of_hour_before(work.end, &cluster);
    let ours = |command: &str, store: &str| {
        cluster.report(&format!("{command} -S @{} -E @{} --store {store}", work.end - 3600, work.end))
    };

    // So far the store has only what the plugins and the looks gave. Those began after the cluster did.
    work.look_after_the_end(&cluster);
    work.check_costs(&cluster);
    assert!(cluster.run("sledger nodes --format csv").contains("disk"));
    let watched = ours("utilization", STORE).remove(0);
    cluster.run(&format!("sledger import; sledger import --store {IMPORTED}"));
    let imported = ours("utilization", IMPORTED).remove(0);
    for field in ["allocated_hours", "reserved_hours", "down_hours", "planned_down_hours"] {
        assert_eq!(seconds(&watched, field, "cpu"), seconds(&imported, field, "cpu"), "{field}");
    }

    let [course, repair] = ["course", "repair"].map(|name| sreport.length_of_reservation(name));
    for (tres, resource, field, of_node, inside) in [
        ("cpu", "cpu", "cpu_hours", 16, 4),
        ("gres/gpu", "gpu", "gpu_hours", 4, 0),
        ("mem", "mem", "mem_gib_hours", 32_000, 2000),
        ("billing", "", "billing_hours", 0, 0),
    ] {
        let by_user = sreport.account_utilization_by_user(tres);
        for store in [STORE, IMPORTED] {
            // What sreport has beyond us, and the accounts in which that shows.
            let reserved = |length: i64| if tres == "cpu" { of_node * length } else { 0 };
            let fraction =
                if (tres, store) == ("billing", STORE) { work.suspended as f64 / 2.0 } else { 0.0 };
            let beyond = |user| beyond_ours(&work, slurm, user, tres) as f64;
            let differences = [
                ("alice", "vision cs science root", beyond("alice")),
                (
                    "carol",
                    "genomics science root",
                    beyond("carol") - fraction + reserved(course - work.inside) as f64,
                ),
                ("root", "root", reserved(repair) as f64),
            ];
            let (users, accounts) = (ours("usage --by account,user", store), ours("accounts", store));
            let mut expected = BTreeMap::from([(["root", "root"].map(String::from), reserved(repair))]);
            for row in users.iter().chain(&accounts) {
                let [account, user] = ["account", "user"].map(|key| row[key].as_str().unwrap_or_default());
                let applies = |(own, above, _): &&(&str, &str, f64)| {
                    *own == user || user.is_empty() && above.split(' ').any(|own| own == account)
                };
                let hours = row[field].as_f64().unwrap_or(0.0) * if tres == "mem" { 1024.0 } else { 1.0 };
                let difference: f64 = differences.iter().filter(applies).map(|(.., seconds)| seconds).sum();
                expected
                    .insert([account, user].map(String::from), (hours * 3600.0 + difference).round() as i64);
            }
            expected.retain(|_, seconds| *seconds > 0);
            assert_eq!(expected, by_user, "{tres} in {store}");
            if resource.is_empty() {
                continue;
            }

            let row = ours(&format!("utilization --resource {resource}"), store).remove(0);
            let [capacity, allocated, reserved, down, planned_down, idle] =
                ["capacity", "allocated", "reserved", "down", "planned_down", "idle"]
                    .map(|part| seconds(&row, &format!("{part}_hours"), tres));
            assert_eq!(
                [reserved, planned_down],
                [of_node * course - inside * work.inside, of_node * repair],
                "{row}"
            );
            assert_eq!(capacity, allocated + reserved + down + idle, "{row}");
            let beyond = (beyond("alice") + beyond("carol")) as i64;
            // To sreport, reserved nodes' GPUs and memory are idle.
            let (held, planned) = match tres {
                "cpu" => (allocated + reserved + beyond, planned_down),
                _ => (allocated - inside * work.inside + beyond, 0),
            };
            let unplanned = down - planned_down;
            let expected = [held, unplanned, planned, capacity - held - unplanned - planned, capacity];
            assert_eq!(expected, sreport.utilization(tres), "{tres} in {store}: {row}");
            assert!(allocated > 0 && unplanned > 0 && reserved > 0);
        }
    }
}

fn without_slurmdbd_costs_are_the_same_and_nodes_are_watched(slurm: Slurm) {
    let cluster = workload::cluster(slurm, &[]);
    let work = Workload::run(&cluster, false);
    work.look_after_the_end(&cluster);
    work.check_costs(&cluster);

    let window = format!("-S @{} -E @{}", work.start, work.end);
    let row = cluster.report(&format!("utilization {window}")).remove(0);
    let [capacity, allocated, reserved, down, planned_down] =
        ["capacity", "allocated", "reserved", "down", "planned_down"]
            .map(|part| seconds(&row, &format!("{part}_hours"), "cpu"));
    let drained: i64 = cluster.run("SLURM_TIME_FORMAT=%s sinfo -hR -o %H").parse().unwrap();
    let held = 3 * work.running
        + 4 * work.before_resize
        + 2 * (work.after_resize + work.suspended)
        + 4 * work.inside;
    let expected = [32 * (work.end - work.start), held, 16 * (work.end - drained)];
    assert_eq!([capacity, allocated, down - planned_down], expected, "{row}");
    // A deleted reservation lasts until the next look.
    for (found, [least, most]) in
        [reserved + 4 * work.inside, planned_down].into_iter().zip(work.reservations)
    {
        assert!((16 * least..=16 * most).contains(&found), "{least} to {most} s: {row}");
    }
    let types = cluster.report(&format!("utilization --by gpu_type {window}"));
    let of_type = |row| ["capacity_hours", "allocated_hours"].map(|field| seconds(row, field, "gpu"));
    let length = work.end - work.start;
    assert_eq!(
        Vec::from_iter(types.iter().map(of_type)),
        [[4 * length, 2 * work.suspended], [2 * length, 0]]
    );
}

impl Workload {
    fn look_after_the_end(&self, cluster: &Cluster) {
        let command = format!("utilization -S @{} -E @{}", self.end, self.end + 1);
        wait_for("a look at the nodes", || cluster.report(&command).first()?["capacity_hours"].as_f64());
    }

    /// The rates are a cent for a CPU second, and in `gpu` ten for a billing second and one for a GPU second.
    fn check_costs(&self, cluster: &Cluster) {
        let cents = |row: &Value| (row["cost"].as_f64().unwrap() * 100.0).round() as i64;
        let expected = [
            4 * self.before_resize + 2 * self.after_resize,
            3 * self.running,
            107 * self.suspended + 4 * self.inside,
        ];
        let rows = cluster.report(&format!("usage --by user -E @{}", self.end));
        assert_eq!(Vec::from_iter(rows.iter().map(cents)), expected, "{rows:?}");
    }
}
