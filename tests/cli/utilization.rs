//! `sledger utilization`, on histories that stand-ins for Slurm's commands tell. Expected hours are worked out by hand.

mod site_cases;

use serde_json::{Value, json};
use sledger_record::{JobRecord, Record};

use crate::{serve::Serving, support::*};

/// What sacctmgr and scontrol print.
#[derive(Default)]
pub struct Told {
    events: String,
    reservations: String,
    nodes: String,
}

impl Told {
    pub fn from_files(folder: &str) -> Self {
        let read = |name| std::fs::read_to_string(format!("{folder}/{name}.txt")).unwrap();
        Self { events: read("events"), reservations: read("reservations"), nodes: read("nodes") }
    }

    fn node(&mut self, name: &str, gres: &str, partitions: &str) {
        self.nodes += &format!(
            "NodeName={name} Gres={gres} State=IDLE Partitions={partitions} CfgTRES=cpu=10,mem=100G\n"
        );
    }

    fn event(&mut self, node: &str, [from, until]: [i64; 2], state: u32, tres: &str, nodes: &str) {
        let until = if until == OPEN { "Unknown".into() } else { at(until).to_string() };
        self.events += &format!("{}|{until}|{state}|{tres}|{nodes}|{node}\n", at(from));
    }

    fn reservation(&mut self, name: &str, [from, until]: [i64; 2], flags: &str, cpus: u32, nodes: &str) {
        self.reservations += &format!("{}|{}|{flags}|cpu={cpus}|{nodes}|{name}\n", at(from), at(until));
    }
}

fn stand_in(sandbox: &Sandbox, told: &Told) {
    let [events, reservations, nodes] =
        [("events", &told.events), ("reservations", &told.reservations), ("nodes", &told.nodes)].map(
            |(name, text)| {
                format!("*'show {name}'*) cat {} ;;", sandbox.write(&format!("told/{name}"), text).display())
            },
        );
    sandbox.program("sacct", "");
    sandbox.program("sacctmgr", &format!("case $* in {events} {reservations} esac"));
    sandbox.program("scontrol", &format!("case $* in {nodes} esac"));
}

pub fn import_history(sandbox: &Sandbox, cluster: &str, since: &str, told: &Told) {
    stand_in(sandbox, told);
    sandbox.stdout(&["import", "--allusers", "--cluster", cluster, "--since", since]);
}

const OPEN: i64 = i64::MAX;
const DOWN: u32 = 1;
const DRAINED: u32 = 0x202;
const POWERED_DOWN: u32 = 0x1002;
const ALL: &str = "cpu=30,gres/gpu=6,mem=300G";

fn at(hour: i64) -> i64 {
    NEW_YEAR + hour * HOUR
}

fn run(
    id: u32,
    user: &str,
    [from, until]: [i64; 2],
    (partition, nodes): (&str, &str),
    tres: &str,
) -> JobRecord {
    let mut job = job(&id.to_string(), user, from * HOUR, (until - from) * HOUR, tres);
    (job.association.partition, job.outcome.node_list) = (Some(partition.into()), Some(nodes.into()));
    job
}

fn inside(reservation: &str, mut job: JobRecord) -> JobRecord {
    job.request.reservation = Some(reservation.into());
    job
}

/// Three nodes of 10 CPUs and 100 GiB. All are in `all`, and the two with GPUs in `gpu` too.
fn three_nodes() -> Told {
    let mut told = Told::default();
    told.node("c1", "(null)", "all");
    told.node("g1", "gpu:a100:4", "all,gpu");
    told.node("g2", "gpu:v100:2", "all,gpu");
    told
}

/// On the first day: 8 hours of outages, one of them twice told, and two reservations.
fn busy_day() -> Sandbox {
    let busy = run(1, "ann", [0, 10], ("all", "c1,g1"), "cpu=8,mem=40G");
    let steps = ["c1", "g1"].map(|node| Record::from(measured(&busy, "0", node, 10 * 3600, 5 << 10)));
    let sandbox = Sandbox::with([
        busy,
        run(2, "bob", [20, 28], ("gpu", "g1"), "cpu=2,mem=10G,gres/gpu=3"),
        inside("course", run(3, "bob", [11, 13], ("gpu", "g2"), "cpu=5,mem=10G,gres/gpu=1")),
    ]);
    sandbox.record(steps);
    let mut told = three_nodes();
    told.event("", [0, OPEN], 0, ALL, "c1,g[1-2]");
    told.event("g2", [0, 4], DRAINED, "cpu=10", "");
    told.event("g2", [2, 5], DOWN, "cpu=10", "");
    told.event("g2", [15, 17], DOWN, "cpu=10", "");
    told.event("c1", [23, 24], POWERED_DOWN, "cpu=10", "");
    told.reservation("course", [10, 16], "SPEC_NODES", 10, "g2");
    told.reservation("ignored", [0, 24], "IGNORE_JOBS", 10, "g1");
    told.reservation("repair", [12, 15], "MAINT,IGNORE_JOBS", 10, "c1");
    told.reservation("two cores", [12, 17], "", 2, "g1");
    import_history(&sandbox, "lab", "2024-01-01", &told);
    sandbox
}

const PARTS: &str = "capacity_hours,allocated_hours,other_hours,reserved_hours,down_hours,idle_hours";

#[track_caller]
fn hours(sandbox: &Sandbox, options: &str, fields: &str) -> Value {
    let words = Vec::from_iter(["utilization"].into_iter().chain(options.split(' ')));
    let whole = |cell: &Value| {
        cell.as_f64().filter(|it| it.fract() == 0.0).map_or(cell.clone(), |it| json!(it as i64))
    };
    let rows = pick(&sandbox.rows(&words), fields);
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row.as_array().unwrap().iter().map(whole).collect::<Value>())
        .collect()
}

const FIRST_DAY: &str = "-S 2024-01-01 -E 2024-01-02";

#[test]
fn capacity_is_divided_among_jobs_reservations_and_outages() {
    let sandbox = busy_day();
    let of_day = |options: &str, fields| hours(&sandbox, &format!("{FIRST_DAY} {options}"), fields);
    // The course has 5 hours of a working node, less its job. Of 11 hours down, maintenance and power saving are 4.
    assert_eq!(of_day("--resource cpu", PARTS), json!([[720, 80 + 8 + 10, 0, 50 - 10 + 10, 110, 462]]));
    assert_eq!(
        of_day("--resource cpu", "used_hours,measured_hours,planned_down_hours"),
        json!([[20, 80, 40]])
    );
    assert_eq!(of_day("--resource gpu", PARTS), json!([[144, 12 + 2, 0, 10 - 2, 14, 108]]));
    assert_eq!(of_day("--resource gpu", "used_hours,measured_hours"), json!([[null, 0]]));
    assert_eq!(of_day("--resource mem", PARTS), json!([[7200, 400 + 40 + 20, 0, 500 - 20, 1100, 5160]]));
    assert_eq!(of_day("--resource mem", "used_hours,measured_hours"), json!([[100, 400]]));
    let by_day =
        hours(&sandbox, "--by day -S 2024-01-01T12:00 -E 2024-01-03", "day,capacity_hours,allocated_hours");
    assert_eq!(by_day, json!([["2024-01-01", 360, 8 + 5], ["2024-01-02", 720, 8]]));
}

#[test]
fn what_others_hold_on_the_same_nodes_is_not_idle() {
    let sandbox = busy_day();
    let of_day = |options: &str| hours(&sandbox, &format!("{FIRST_DAY} {options}"), PARTS);
    let of_gpu = json!([480, 18, 40, 50, 70, 302]);
    assert_eq!(of_day("--by partition"), json!([[720, 80, 18, 50, 110, 462], of_gpu]));
    assert_eq!(of_day("-r GPU"), json!([of_gpu]));
    assert_eq!(of_day("-u bob"), json!([[720, 18, 80, 50, 110, 462]]));
    assert_eq!(of_day("-N c1"), json!([[240, 40, 0, 0, 40, 160]]));
    let table = sandbox.typed(&format!("utilization {FIRST_DAY} --by partition")).succeeded().stdout;
    let total = table.lines().find(|line| line.starts_with("total")).unwrap();
    assert_eq!(Vec::from_iter(total.split_whitespace().skip(1).take(2)), ["720", "98.0"], "{table}");
    assert_contains(&table, "Use was measured for 82% of those allocated");
    assert_contains(&table, "no history of partitions");
}

#[test]
fn a_partition_that_is_gone_has_no_capacity_and_its_nodes_were_not_idle() {
    let (sandbox, mut told) =
        (Sandbox::with([run(1, "ann", [0, 10], ("old", "c1"), "cpu=1")]), Told::default());
    told.node("c1", "(null)", "new");
    told.event("", [0, OPEN], 0, "cpu=10", "c1");
    import_history(&sandbox, "lab", "2024-01-01", &told);
    let rows = hours(&sandbox, &format!("{FIRST_DAY} --by partition"), PARTS);
    assert_eq!(rows, json!([[240, 0, 10, 0, 0, 230], [null, 10, null, null, null, null]]));
}

#[test]
fn a_gpu_without_a_type_has_its_nodes() {
    let rows = hours(&busy_day(), &format!("{FIRST_DAY} --by gpu_type"), &format!("gpu_type,{PARTS}"));
    assert_eq!(rows, json!([["a100", 96, 12, 0, 0, 0, 84], ["v100", 48, 2, 0, 8, 14, 24]]));
    Sandbox::new().typed("utilization --by gpu_type --resource cpu").failed_with(2, "needs --resource gpu");
    Sandbox::new().typed("utilization --by user").failed_with(2, "possible values: cluster, partition");
}

#[test]
fn time_without_a_history_or_without_its_jobs_is_unknown() {
    let sandbox = Sandbox::with([run(1, "ann", [0, 96], ("all", "c1"), "cpu=1")]);
    let days = |options: &str| {
        hours(
            &sandbox,
            &format!("--by day -S 2024-01-01 -E 2024-01-05{options}"),
            "capacity_hours,allocated_hours,idle_hours,unknown_s",
        )
    };
    let (unknown, known) = (json!([null, 24, null, 86_400]), json!([720, 24, 696, 0]));
    assert_eq!(days(""), json!([unknown, unknown, unknown, unknown]));

    let mut told = three_nodes();
    told.event("", [0, 72], 0, "cpu=46,mem=400G", "c[1-2],g[1-2]");
    told.event("", [72, OPEN], 0, ALL, "c1,g[1-2]");
    told.event("c2", [60, 61], DOWN, "cpu=16", "");
    import_history(&sandbox, "lab", "2024-01-02T12:00", &told);
    assert_eq!(days(""), json!([unknown, [552, 12, 540, 43_200], [1104, 24, 1064, 0], known]));
    let said = sandbox.typed("utilization -S 2024-01-01 --format csv").succeeded().stderr;
    assert_contains(&said, "The capacity of lab is unknown from 2024-01-01 until 2024-01-02 12:00:00.");
    // Nobody can tell in which partitions c2 was.
    assert_eq!(days(" -r all"), json!([unknown, unknown, unknown, known]));
    // Nor does slurmdbd say that there were GPUs, or that no job had any.
    let gpus = hours(
        &sandbox,
        "--resource gpu -S 2024-01-03 -E 2024-01-04",
        "capacity_hours,allocated_hours,idle_hours",
    );
    assert_eq!(gpus, json!([[144, null, null]]));
    assert_eq!(days(" --resource mem")[3], json!([7200, null, null, 0]));

    sandbox.record([run(2, "ann", [30, 31], ("all", "c1"), "cpu=1")]);
    let whole = ["", " -r all", " --resource mem"].map(days);
    assert_contains(&sandbox.stdout(&["prune", "--before", "2024-01-05", "--yes"]), "deleted 1 run");
    assert_eq!(["", " -r all", " --resource mem"].map(days), whole);
}

#[test]
fn an_import_of_ones_own_jobs_gives_no_capacity() {
    let (sandbox, mut told) = (Sandbox::with([run(1, "ann", [0, 1], ("all", "c1"), "cpu=1")]), three_nodes());
    told.event("", [0, OPEN], 0, ALL, "c1,g[1-2]");
    stand_in(&sandbox, &told);
    sandbox.write("slurm.conf", "ClusterName=lab\nPrivateData=jobs\n");
    sandbox.stdout(&["import", "--since", "2024-01-01"]);
    // Root always imports everyone's.
    let capacity = nix::unistd::Uid::effective().is_root().then_some(720);
    assert_eq!(hours(&sandbox, FIRST_DAY, "capacity_hours"), json!([[capacity]]));
}

#[test]
fn oversubscription_and_an_absent_controller_leave_nothing_idle() {
    let sandbox = Sandbox::with([
        run(1, "ann", [0, 24], ("all", "c1"), "cpu=40"),
        run(2, "ann", [24, 48], ("all", "c1"), "cpu=5"),
    ]);
    let mut told = three_nodes();
    told.event("", [0, OPEN], 0, ALL, "c1,g[1-2]");
    told.event("", [30, 32], DOWN, ALL, "");
    import_history(&sandbox, "lab", "2024-01-01", &told);
    let days = hours(&sandbox, "--by day -S 2024-01-01 -E 2024-01-03", &format!("{PARTS},excess_hours"));
    assert_eq!(days, json!([[720, 960, 0, 0, 0, 0, 240], [720, 120, 0, 0, 50, 550, 0]]));
}

#[test]
fn an_outage_that_slurmdbd_closed_late_does_not_last_for_ever() {
    let (sandbox, mut told) = (Sandbox::new(), three_nodes());
    told.event("", [0, OPEN], 0, ALL, "c1,g[1-2]");
    let roster = told.events.clone();
    told.event("c1", [1, OPEN], DOWN, "cpu=10", "");
    import_history(&sandbox, "lab", "2024-01-01", &told);
    assert_eq!(hours(&sandbox, FIRST_DAY, "down_hours"), json!([[230]]));
    let ended = format!("{}|{}|1|cpu=10||c1", at(1), at(3));
    sandbox.program("sacctmgr", &format!("case $* in *events*) echo '{roster}' ;; esac\ncase $* in *events*start=2024-01-01*) echo '{ended}' ;; esac"));
    sandbox.stdout(&["import", "--allusers", "--cluster", "lab"]);
    assert_eq!(hours(&sandbox, FIRST_DAY, "down_hours"), json!([[20]]));
}

/// Each node is given a state for each hour, and the hours are counted one by one.
#[test]
fn any_schedule_gives_what_counting_hour_by_hour_does() {
    let mut random = fastrand::Rng::with_seed(5);
    let (mut told, mut jobs, mut expected) = (three_nodes(), Vec::new(), [[[0; 6]; 2]; 10]);
    told.event("", [0, OPEN], 0, ALL, "c1,g[1-2]");
    for (node, partitions) in [("c1", &["all"][..]), ("g1", &["all", "gpu"]), ("g2", &["all", "gpu"])] {
        let mut from = 0;
        while from < 240 {
            let (span, id) = ([from, from + random.i64(1..30)], jobs.len() as u32 + 1);
            let (own, state, name) =
                (random.usize(..partitions.len()), random.u8(..4), format!("{node}-{from}"));
            let cpus = if state == 0 { 0 } else { random.i64(0..=10) };
            let job = run(id, "ann", span, (partitions[own], node), &format!("cpu={cpus}"));
            match state {
                0 => told.event(node, span, DOWN, "cpu=10", ""),
                1 => told.reservation(&name, span, "MAINT", 10, node),
                2 => told.reservation(&name, span, "", 10, node),
                _ => {}
            }
            jobs.extend((cpus > 0).then(|| if state < 3 { inside(&name, job) } else { job }));
            for (hour, partition) in
                (from..span[1].min(240)).flat_map(|hour| (0..partitions.len()).map(move |it| (hour, it)))
            {
                let parts = &mut expected[hour as usize / 24][partition];
                parts[0] += 10;
                parts[if partition == own { 1 } else { 2 }] += cpus;
                parts[[4, 4, 3, 5][usize::from(state)]] += 10 - cpus;
            }
            from = span[1];
        }
    }
    let sandbox = Sandbox::with(jobs);
    import_history(&sandbox, "lab", "2024-01-01", &told);
    assert_eq!(
        hours(&sandbox, "--by day,partition -S 2024-01-01 -E 2024-01-11", PARTS),
        json!(expected.concat())
    );
    // The page works its days out from the totals by partition. The first of those has every node.
    sandbox.typed("report -S 2024-01-01 -E 2024-01-11 -o page.html").succeeded();
    for (day, [[_, own, other, reserved, down, idle], _]) in (1..).zip(expected) {
        let parts =
            [(own + other, "allocated, the rest"), (reserved, "reserved"), (down, "down"), (idle, "idle")];
        let parts =
            parts.iter().filter(|(hours, _)| *hours > 0).map(|(hours, name)| format!("; {hours} {name}"));
        let tip = format!("2024-01-{day:02}: of 720 CPU hours{}\"", String::from_iter(parts));
        assert_contains(&sandbox.read("page.html"), &tip);
    }
}

#[test]
fn a_server_finds_the_jobs_that_started_with_any_of_a_thousand_reservations() {
    let (mut told, mut jobs) = (three_nodes(), Vec::new());
    told.event("", [0, OPEN], 0, ALL, "c1,g[1-2]");
    for number in 0..1000 {
        let from = 3 * i64::from(number);
        told.reservation("course", [from, from + 2], "", 10, "c1");
        jobs.extend((number % 5 > 0).then(|| run(number, "ann", [from, from + 1], ("all", "c1"), "cpu=4")));
    }
    let sandbox = Sandbox::with(jobs);
    import_history(&sandbox, "lab", "2024-01-01", &told);
    let _serving = Serving::start(&sandbox);
    assert_eq!(
        hours(&sandbox, "-S 2024-01-01 -E 2025-01-01 --server ./socket", "allocated_hours,reserved_hours"),
        json!([[800 * 4, 1000 * 20 - 800 * 4]])
    );
}

#[test]
fn its_days_are_those_of_usage_where_the_site_has_a_zone_and_rates() {
    let sandbox = busy_day();
    sandbox
        .write("sledger.toml", "timezone = 'Asia/Tokyo'\n[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 1");
    // Tokyo's 2 January begins at hour 15, and has all of the second job.
    let day = "-S 2024-01-02 -E 2024-01-03";
    assert_eq!(hours(&sandbox, day, "allocated_hours"), json!([[2 * 8]]));
    for command in ["utilization", "usage"] {
        assert_contains(&sandbox.typed(&format!("{command} {day}")).stdout, "Times are in Asia/Tokyo");
    }
}

#[test]
fn the_total_says_that_it_lacks_a_cluster_of_unknown_capacity() {
    let sandbox = busy_day();
    let mut elsewhere = run(9, "ann", [0, 2], ("all", "c1"), "cpu=7");
    elsewhere.association.cluster = Some("other".into());
    sandbox.record([elsewhere]);
    assert_eq!(hours(&sandbox, FIRST_DAY, "cluster,allocated_hours"), json!([["lab", 98], ["other", 14]]));
    assert_contains(&sandbox.typed(&format!("utilization {FIRST_DAY}")).stdout, "and so does the total");
}

#[test]
fn a_cluster_that_was_polled_a_moment_before_another_has_no_unknown_time() {
    let (sandbox, mut told) = (busy_day(), three_nodes());
    told.event("", [0, OPEN], 0, ALL, "c1,g[1-2]");
    std::thread::sleep(std::time::Duration::from_secs(2));
    import_history(&sandbox, "other", "2024-01-01", &told);
    assert_eq!(hours(&sandbox, "-S 1h", "cluster,unknown_s"), json!([["lab", 0], ["other", 0]]));
}

#[test]
fn the_page_shows_it_where_capacity_is_known() {
    let sandbox = busy_day();
    sandbox.typed(&format!("report {FIRST_DAY} -o page.html")).succeeded();
    let tip = "2024-01-01: of 720 CPU hours; 20 allocated, known to be used; 78 allocated, the rest; 50 reserved; 110 down; 462 idle";
    [tip, "CPU hours by partition", "GPU hours by type"]
        .iter()
        .for_each(|part| assert_contains(&sandbox.read("page.html"), part));
}

#[test]
fn nodes_shows_slurms_reason_which_changes_no_hours() {
    let with_reasons = |[first, second]: [&str; 2]| {
        let mut told = Told::default();
        told.node("c1", "(null)", "batch");
        told.event("", [0, OPEN], 0, "cpu=10", "c1");
        told.event(&format!("c1|{first}"), [1, 2], DRAINED, "cpu=10", "");
        told.event(&format!("c1|{second}"), [2, 4], DRAINED, "cpu=10", "");
        told.event("c1|later", [30, 31], DOWN, "cpu=10", "");
        let mut job = job("1", "wren", 5 * HOUR, HOUR, "cpu=1");
        job.outcome.node_list = Some("c1".into());
        let sandbox = Sandbox::with([job]);
        import_history(&sandbox, "lab", "2024-01-01", &told);
        let of_day = |command| sandbox.rows(&[command, "-S", "2024-01-01", "-E", "2024-01-02"]).remove(0);
        json!([of_day("utilization")["down_hours"], of_day("nodes")["outage_reason"]])
    };
    assert_eq!(with_reasons(["", ""]), json!([30, null]));
    assert_eq!(
        with_reasons(["\nfan", "DIMM a|b\n\n12|see the ticket"]),
        json!([30, "DIMM a|b 12|see the ticket"])
    );
}

/// 2024 has 8,784 hours, and 2023 has 8,760. The nodes are known from July 2023.
#[test]
fn an_annual_report_has_the_capacity_of_each_year_that_is_known_throughout() {
    let sandbox = Sandbox::with([
        run(1, "ann", [-1000, -900], ("all", "c1"), "cpu=10"),
        run(2, "ann", [0, 4392], ("gpu", "g1"), "cpu=6,gres/gpu=3"),
    ]);
    let mut told = three_nodes();
    told.event("", [-4416, OPEN], 0, ALL, "c1,g[1-2]");
    import_history(&sandbox, "lab", "2023-07-01", &told);
    sandbox.typed("report -S 2024-01 -E 2025-01").succeeded();
    let rows = crate::annual::rows(&sandbox.read("report.html"), "growth").join("\n");
    for row in [
        "CPU hours of capacity|263,520|-|-\nShare of the CPUs allocated|10%|-|-",
        "GPU hours of capacity|52,704|-|-\nShare of the GPUs allocated|25%|-|-",
    ] {
        assert_contains(&rows, row);
    }
}
