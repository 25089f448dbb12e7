//! Sites whose settings hide something from us. The folders in `tests/samples/site-cases` hold what their Slurm prints.

use std::fs;

use serde_json::{Value, json};

use super::hours;
use crate::{serve::Serving, support::*, web::Portal};

const DAY: &str = "-S 2026-03-02 -E 2026-03-03";
const PARTS: &str = "capacity_hours,allocated_hours,reserved_hours,down_hours,idle_hours";

/// A copy of the case, which a test may change, with stand-ins that tell it.
fn site(case: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for file in fs::read_dir(sample(&format!("site-cases/{case}"))).unwrap().map(Result::unwrap) {
        sandbox.write(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap());
    }
    for name in ["sacct", "sacctmgr", "scontrol", "squeue"] {
        let stand_in = sample(&format!("site-cases/bin/{name}"));
        sandbox.program(name, &format!("TOLD={} exec sh {stand_in} \"$@\"", sandbox.path("").display()));
    }
    sandbox
}

fn import(sandbox: &Sandbox) {
    sandbox.typed("import -a --since 2026-02-01 --until 2026-04-01").succeeded();
}

fn imported(case: &str) -> Sandbox {
    let sandbox = site(case);
    import(&sandbox);
    sandbox
}

fn append(sandbox: &Sandbox, file: &str, lines: &str) {
    sandbox.write(file, fs::read_to_string(sandbox.path(file)).unwrap_or_default() + lines + "\n");
}

/// A job of ilse's that ran for all of the day.
fn add_job(sandbox: &Sandbox, id: u32, cluster: &str, held: &str) {
    let times = "2026-03-02T00:00:00|2026-03-02T00:00:00|2026-03-03T00:00:00|86400";
    append(
        sandbox,
        "jobs.psv",
        &format!("{id}|{id}|{cluster}|ilse|optics|gpu|more|COMPLETED|{times}|{held}"),
    );
}

#[track_caller]
fn of_day(sandbox: &Sandbox, options: &str) -> Value {
    hours(sandbox, format!("{DAY} {options}").trim(), PARTS)
}

#[track_caller]
fn rows(sandbox: &Sandbox, line: &str, fields: &str) -> Value {
    pick(&sandbox.rows(&Vec::from_iter(line.split(' '))), fields)
}

/// The report, and the portal's page of the cluster.
fn pages(sandbox: &Sandbox) -> [String; 2] {
    sandbox.typed(&format!("report {DAY} -o page.html")).succeeded();
    let portal = Portal::start(sandbox, &[]);
    [sandbox.read("page.html"), portal.get("/cluster?since=2026-03-02&until=2026-03-03").body]
}

#[test]
fn time_that_slurmdbd_may_have_purged_is_not_idle() {
    let sandbox = imported("purged");
    assert_eq!(of_day(&sandbox, ""), json!([[480, 120, null, null, null]]));
    let table = sandbox.typed(&format!("utilization {DAY}")).succeeded().stdout;
    for text in pages(&sandbox).into_iter().chain([table]) {
        assert_contains(&text, "may have purged the outages of tern from 2026-03-02 until 2026-03-03");
        assert!(
            text.contains("PurgeResvAfter") && !text.contains("360 idle") && !text.contains(">360<"),
            "{text}"
        );
    }
    // To stop purging brings nothing back, but to load the archives does.
    fs::remove_file(sandbox.path("dbd-config.txt")).unwrap();
    import(&sandbox);
    assert_eq!(of_day(&sandbox, ""), json!([[480, 120, null, null, null]]));
    append(&sandbox, "events.txt", "1767225600|1767229200|1|cpu=10||c2\n1772409600|1772413200|1|cpu=10||c2");
    append(&sandbox, "reservations.txt", "1767225600|1767229200||cpu=10|c2|old");
    import(&sandbox);
    assert_eq!(of_day(&sandbox, ""), json!([[480, 120, 0, 10, 350]]));

    for (setting, expected) in [
        ("PurgeEventAfter = 30 days*", json!([[480, 120, 0, null, null]])),
        ("PurgeResvAfter = 12 hours", json!([[480, 120, null, null, null]])),
        ("PurgeJobAfter = 1 months", json!([[480, 120, null, 0, null]])),
        ("PurgeEventAfter = 1200 months", json!([[480, 120, 0, 0, 360]])),
    ] {
        let sandbox = site("purged");
        sandbox.write("dbd-config.txt", format!("PrivateData = none\n{setting}\n"));
        import(&sandbox);
        assert_eq!(of_day(&sandbox, ""), expected, "{setting}");
    }
}

#[test]
fn what_was_read_before_a_purge_stays_known() {
    for (has_outage, is_of_earlier_version, expected) in [
        (false, false, json!([[480, 120, 0, 0, 360]])),
        (true, false, json!([[480, 120, 0, 10, 350]])),
        // That noted no purges. Only an old outage shows that it came in time.
        (false, true, json!([[480, 120, 0, null, null]])),
        (true, true, json!([[480, 120, 0, 10, 350]])),
    ] {
        let sandbox = site("purged");
        let events = sandbox.read("events.txt");
        sandbox.write("dbd-config.txt", "PrivateData = none\nPurgeEventAfter = NONE\n");
        if has_outage {
            append(
                &sandbox,
                "events.txt",
                "1767225600|1767229200|1|cpu=10||c2\n1772409600|1772413200|1|cpu=10||c2",
            );
        }
        import(&sandbox);
        if is_of_earlier_version {
            let store = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
            store
                .execute("DELETE FROM facts WHERE kind NOT IN ('covered', 'roster', 'node', 'outage')", [])
                .unwrap();
        }
        sandbox.write("dbd-config.txt", "PrivateData = none\nPurgeEventAfter = 1 months\n");
        sandbox.write("events.txt", events);
        sandbox.typed("import -a").succeeded();
        assert_eq!(of_day(&sandbox, ""), expected, "{has_outage} {is_of_earlier_version}");
        import(&sandbox);
        assert_eq!(of_day(&sandbox, ""), expected, "{has_outage} {is_of_earlier_version}");
    }
}

#[test]
fn mig_slices_without_types_in_the_accounting_are_parts_of_a_card() {
    let sandbox = imported("mig-untyped");
    assert_eq!(of_day(&sandbox, "--by gpu_type"), json!([[24, 0, 0, 0, 24], [96, 96, 0, 0, 0]]));
    assert_eq!(of_day(&sandbox, "--resource gpu"), json!([[120, 96, 0, 0, 24]]));
    pages(&sandbox).iter().for_each(|page| assert_contains(page, "2026-03-02: of 120 GPU hours"));

    // Slurm counts the slices of a reservation, and those of a job, as it does the cluster's.
    append(&sandbox, "reservations.txt", "1772409600|1772452800||cpu=1,gres/gpu=7|g2|half a day");
    import(&sandbox);
    assert_eq!(of_day(&sandbox, "--resource gpu"), json!([[120, 96, 12, 0, 12]]));
    add_job(&sandbox, 2, "wren", "cpu=1,gres/gpu=7,node=1|g2|half a day");
    import(&sandbox);
    for step in ["usage", "rebuild"] {
        sandbox.typed(step).succeeded();
        assert_eq!(of_day(&sandbox, "--by gpu_type"), json!([[24, 24, 0, 0, 0], [96, 96, 0, 0, 0]]));
        assert_eq!(rows(&sandbox, "usage", "gpu_hours"), json!([[120]]));
        let least =
            rows(&sandbox, "jobs --sort gpu_share -n 1 -o job_id,gpus,gpu_share", "job_id,gpus,gpu_share");
        assert_eq!(least, json!([["2", 7, 1]]));
    }
}

#[test]
fn slices_without_a_type_among_several_sizes_are_not_taken_for_cards() {
    let sandbox = site("mig-untyped");
    let mixed = sandbox.read("nodes.txt").replace("gpu:1g.10gb:7(S:0)", "gpu:1g.10gb:4,gpu:3g.40gb:1");
    sandbox.write("nodes.txt", mixed);
    add_job(&sandbox, 2, "wren", "cpu=1,gres/gpu=2,node=1|g2|");
    add_job(&sandbox, 3, "wren", "cpu=1,gres/gpu=5,node=1|g2|");
    import(&sandbox);
    for step in ["usage", "rebuild"] {
        sandbox.typed(step).succeeded();
        let shares = rows(&sandbox, "jobs --sort job_id -o gpus,gpu_share", "gpus,gpu_share");
        assert_eq!(shares, json!([[4, 4], [2, null], [5, 1]]));
        assert_eq!(rows(&sandbox, "usage", "gpu_hours"), json!([[120]]));
    }
}

#[test]
fn a_card_of_four_slices_is_not_taken_to_have_seven() {
    let usage = format!("usage --data {}", sample("site-cases/mig_quarters.psv"));
    assert_eq!(rows(&Sandbox::new(), &usage, "user,gpu_hours"), json!([["ilse", 28], ["jonas", 7]]));
}

#[test]
fn gpus_that_slurm_does_not_account_for_are_unknown_and_unpriced() {
    const FIGURES: &str = "gpu_hours,unpriced_cpu_hours,cost";
    let sandbox = imported("gpus-untracked");
    // A run is read from its row at first, and from columns after a rebuild.
    for step in ["usage", "rebuild"] {
        sandbox.typed(step).succeeded();
        for command in ["usage", "statement -A optics --month 2026-03"] {
            assert_eq!(rows(&sandbox, command, FIGURES), json!([[null, 80, 0.8]]), "{command}");
        }
        for command in ["usage", "statement -A optics --month 2026-03", "job 1", "jobs -o job_id,cost"] {
            let Ran { stdout, stderr, .. } = sandbox.typed(command).succeeded();
            assert_contains(&(stdout + &stderr), "AccountingStorageTRES");
        }
        assert_eq!(rows(&sandbox, "jobs -o gpus,gpu_share", "gpus,gpu_share"), json!([[null, null]]));
        assert_eq!(sandbox.rows(&["jobs", "--where", "gpus is unknown"]).len(), 1);
        assert_eq!(sandbox.rows(&["jobs", "--where", "gpus = 0"]).len(), 0);
    }
    let [report, _] = pages(&sandbox);
    assert_contains(&report, "80.0 CPU hours are not priced in full");
    let statement = Portal::start(&sandbox, &[]).get("/statement?account=optics&month=2026-03").body;
    assert_contains(&statement, "80.0 CPU hours are not priced in full");
    let _serving = Serving::start(&sandbox);
    assert_eq!(rows(&sandbox, "usage --server ./socket", FIGURES), json!([[null, 80, 0.8]]));
}

#[test]
fn a_dump_of_this_cluster_has_unknown_gpus_too() {
    let sandbox = site("gpus-untracked");
    let gpus = |source: &str| rows(&sandbox, &format!("jobs -o gpus {source}"), "gpus");
    assert_eq!(gpus("--data jobs.psv"), json!([[null]]));
    assert_eq!(rows(&sandbox, "usage --data jobs.psv", "gpu_hours,unpriced_cpu_hours"), json!([[null, 80]]));
    sandbox.typed("import jobs.psv").succeeded();
    assert_eq!(gpus("--store store"), json!([[null]]));

    // Another cluster's g1 is not ours.
    let dump = sandbox.read("jobs.psv");
    sandbox.write("other.psv", dump.replace("lark", "heron"));
    assert_eq!(gpus("--data other.psv"), json!([[0]]));
    sandbox.write("unnamed.psv", dump.replace("|Cluster", "").replace("|lark", ""));
    assert_eq!(gpus("--data unnamed.psv"), json!([[0]]));
    assert_eq!(gpus("--data unnamed.psv --cluster lark"), json!([[null]]));

    sandbox.write("events.txt", "1767225600|Unknown|0|cpu=10,gres/gpu=4,node=1|g1|\n");
    assert_eq!(gpus("--data jobs.psv"), json!([[0]]));
    sandbox.program("sacctmgr", "exit 1");
    assert_contains(&sandbox.typed("jobs --data jobs.psv").succeeded().stderr, "may show as 0");
}

#[test]
fn a_run_has_no_gpus_if_its_nodes_have_none_or_the_plugin_says_so() {
    let sandbox = site("gpus-untracked");
    append(
        &sandbox,
        "nodes.txt",
        "NodeName=c1 Gres=(null) State=IDLE Partitions=gpu CfgTRES=cpu=10,mem=100G",
    );
    sandbox.write("events.txt", "1767225600|Unknown|0|cpu=20,mem=200G,node=2|c1,g1|\n");
    add_job(&sandbox, 2, "lark", "cpu=1,node=1|c1|");
    import(&sandbox);
    std::fs::remove_file(sandbox.path("sledger.toml")).unwrap();
    // That one of the two had none does not make the total zero.
    assert_eq!(rows(&sandbox, "usage", "gpu_hours"), json!([[null]]));

    sandbox.record([("3", "cpu=1"), ("4", "cpu=1,gres/gpu=2")].map(|(id, held)| {
        let mut job = job(id, "ilse", 1_772_409_600 - NEW_YEAR, HOUR, held);
        (job.association.cluster, job.outcome.node_list) = (Some("lark".into()), Some("g1".into()));
        job
    }));
    for step in ["usage", "rebuild"] {
        sandbox.typed(step).succeeded();
        let gpus = rows(&sandbox, "jobs --sort job_id -o gpus", "gpus");
        assert_eq!(gpus, json!([[null], [0], [0], [2]]));
        assert_eq!(rows(&sandbox, "usage", "gpu_hours"), json!([[2]]));
        assert_eq!(of_day(&sandbox, "--resource gpu"), json!([[96, 2, null, 0, null]]));
    }
    let said = "The GPU hours leave out runs with 80.0 CPU hours";
    assert_contains(&sandbox.typed("usage").stderr, said);
    assert_contains(&sandbox.typed("statement -A optics --month 2026-03").stdout, said);
    assert_contains(&pages(&sandbox)[0], said);
}

#[test]
fn a_partition_has_its_hidden_cloud_nodes() {
    let sandbox = imported("cloud-hidden");
    let fields = "capacity_hours,other_hours,down_hours,planned_down_hours,idle_hours";
    assert_eq!(hours(&sandbox, &format!("{DAY} -r burst"), fields), json!([[816, 120, 576, 576, 120]]));
    let by_partition = hours(&sandbox, &format!("{DAY} --by partition"), "partition,capacity_hours");
    assert_eq!(by_partition, json!([["base", 240], ["burst", 816]]));
}

#[test]
fn only_what_a_job_holds_on_reserved_nodes_is_taken_off_the_reservation() {
    let sandbox = imported("flex");
    assert_eq!(of_day(&sandbox, ""), json!([[480, 192, 240, 0, 48]]));
    assert_eq!(of_day(&sandbox, "-N c1"), json!([[240, 192, 0, 0, 48]]));
    assert_eq!(of_day(&sandbox, "-N c2"), json!([[240, 0, 240, 0, 0]]));
    pages(&sandbox).iter().for_each(|page| assert_contains(page, "240 reserved; 48 idle"));
    // Half of this one is inside.
    add_job(&sandbox, 2, "crane", "cpu=2,node=2|c[1-2]|course");
    import(&sandbox);
    assert_eq!(of_day(&sandbox, ""), json!([[480, 240, 216, 0, 24]]));
}

#[test]
fn a_job_that_started_with_its_reservation_is_inside_though_sacct_names_none() {
    let sandbox = site("flex");
    add_job(&sandbox, 2, "crane", "cpu=4,node=1|c2|");
    import(&sandbox);
    assert_eq!(of_day(&sandbox, ""), json!([[480, 288, 144, 0, 48]]));
    // Where only some cores are reserved, it may have had the others.
    sandbox.write("reservations.txt", "1772409600|1772496000|SPEC_NODES|cpu=5|c2|course\n");
    import(&sandbox);
    assert_eq!(of_day(&sandbox, ""), json!([[480, 288, 120, 0, 72]]));
}

#[test]
fn without_slurmdbd_a_hidden_cloud_node_keeps_the_size_that_it_was_seen_with() {
    let sandbox = site("cloud-hidden");
    sandbox.record([super::run(1, "ilse", [0, 1], ("base", "c1"), "cpu=1")]);
    let store = sandbox.path("store").display().to_string();
    sandbox
        .write("slurm.conf", format!("ClusterName=heron\nJobCompType=jobcomp/sledger\nJobCompLoc={store}\n"));
    let shown = sandbox.read("nodes.txt");
    append(
        &sandbox,
        "nodes.txt",
        "NodeName=sky1 Gres=(null) State=IDLE+CLOUD Partitions=burst CfgTRES=cpu=8,mem=8G",
    );
    let look = || {
        let store = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
        store.execute("DELETE FROM notes WHERE name = 'looked at the nodes'", []).unwrap();
        std::thread::sleep(std::time::Duration::from_secs(1));
        sandbox.typed("utilization").succeeded();
        sledger_record::Timestamp::now().0
    };
    sandbox.typed("utilization").succeeded();
    sandbox.write("nodes.txt", shown);
    let since = look();
    look();
    let line = format!("utilization -r burst -S @{since} -E @{}", since + 1);
    let row = &sandbox.rows(&Vec::from_iter(line.split(' ')))[0];
    assert_close(&row["capacity_hours"], 18.0 / 3600.0, 1e-6);
    assert_close(&row["planned_down_hours"], 8.0 / 3600.0, 1e-6);
    assert_contains(&sandbox.typed(&line).stdout, "leave out 2 powered-down cloud nodes");
}
