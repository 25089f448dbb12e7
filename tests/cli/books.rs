//! Rates, cost and energy. Every expected figure is worked out in a comment beside it.

mod closing;
mod prices;

use serde_json::json;
use sledger_record::{JobRecord, Seconds, State};

use crate::{serve::Serving, support::*};

pub const RATES: &str = r#"timezone = "UTC"
[billing]
currency = "EUR"

[[billing.rates]]
from = 2024-01-02
cpu_hour = 0.1

[[billing.rates]]
from = 2024-02-01
cpu_hour = 0.25
mem_gib_hour = 0.001

[[billing.rates]]
from = 2024-01-02
partition = "GPU"
gpu_hour = 2
billing_hour = 0.01
"#;

const DAY: i64 = 24 * HOUR;

pub fn placed(mut job: JobRecord, account: &str, partition: &str) -> JobRecord {
    (job.association.account, job.association.partition) = (Some(account.into()), Some(partition.into()));
    job
}

/// Job 1 has two hours before the first rate, job 2 crosses a change, and job 4 has no billing.
pub fn site() -> Sandbox {
    let mut fractional = job("3", "pike", 40 * DAY, 10 * HOUR, "cpu=4,mem=8G,gres/gpu=2,billing=12");
    fractional.outcome.allocated.billing_millionths = Some(12_500_000);
    let sandbox = Sandbox::with([
        placed(job("1", "wren", 22 * HOUR, 5 * HOUR, "cpu=10,mem=4G,billing=10"), "vision", "batch"),
        placed(
            job("2", "wren", 31 * DAY - 2 * HOUR, 6 * HOUR, "cpu=10,mem=5G,billing=10"),
            "vision",
            "batch",
        ),
        placed(fractional, "vision", "gpu"),
        placed(job("4", "lark", 41 * DAY, HOUR, "cpu=8,mem=8G,gres/gpu=1"), "speech", "gpu"),
    ]);
    sandbox.write("sledger.toml", RATES);
    sandbox
}

#[test]
fn the_latest_rate_with_the_most_conditions_prices_each_hour() {
    let sandbox = site();
    // 1: 30 h × 0.1. 2: 20 h × 0.1 + 40 h × 0.25 + 20 GiB h × 0.001. 3: 20 h × 2 + 125 h × 0.01. 4: 1 h × 2.
    let jobs = sandbox.typed("jobs -o job_id,cost --sort -cost --format csv").succeeded();
    assert_eq!(jobs.stdout, "job_id,cost\n3,41.25\n2,12.02\n1,3.00\n4,2.00\n");
    let usage = sandbox.typed("usage --by user,month --format json").succeeded();
    assert_eq!(
        pick(
            &serde_json::from_str::<Vec<_>>(&usage.stdout).unwrap(),
            "user,month,billing_hours,cost,unpriced_cpu_hours"
        ),
        json!([
            ["lark", "2024-02", null, 2.0, 8],
            ["pike", "2024-02", 125, 41.25, 0],
            ["wren", "2024-01", 70, 5.0, 20],
            ["wren", "2024-02", 40, 10.02, 0]
        ])
    );
    for said in [jobs.stderr, usage.stderr] {
        assert_contains(&said, "20.0 CPU hours are not priced: no rate covers them");
        assert_contains(
            &said,
            "8.00 CPU hours and 1.00 GPU hours are not priced in full: their billing TRES is unknown",
        );
    }
    assert_contains(&sandbox.stdout(&["job", "2"]), "Cost       12.02 EUR\n");
    assert_contains(&sandbox.stdout(&["job", "2,3"]), " 53.27\n");
    sandbox.typed("jobs --where cost>1").failed_with(2, "try --sort -cost");
    assert_contains(&sandbox.stdout(&["job", "1"]), "3.00 EUR; 20.0 CPU hours are not priced");
    assert_eq!(pick(&sandbox.rows(&["job", "3"]), "cost,billing_hours"), json!([[41.25, 125]]));
    assert_eq!(
        pick(
            &sandbox.rows(&["usage", "-S", "2024-02", "-E", "2024-03", "--compare", "--sort", "-cost"]),
            "user,cost,previous_cost,cost_change"
        ),
        json!([
            ["pike", 41.25, 0.0, null],
            ["wren", 10.02, 5.0, (10.02 - 5.0) / 5.0],
            ["lark", 2.0, 0.0, null]
        ])
    );
    assert_contains(&sandbox.stdout(&["usage"]), "Costs are in EUR.");
}

#[test]
fn what_cannot_be_priced_has_no_cost() {
    let sandbox = site();
    let cost = |more: &[&str]| pick(&sandbox.rows(&[&["usage"], more].concat()), "cost,unpriced_cpu_hours");
    assert_eq!(cost(&["-E", "2024-01-02"]), json!([[null, 20]]));
    // Its partition might have been gpu.
    sandbox.record([job("5", "rook", 50 * DAY, HOUR, "cpu=3,mem=1G")]);
    assert_eq!(cost(&["-u", "rook"]), json!([[null, 3]]));
    sandbox.write("sledger.toml", "[[billing.rates]]\nfrom = 2020-01-01\nbilling_hour = 1\ngpu_hour = 0");
    assert_eq!(cost(&["-u", "lark"]), json!([[null, 8]]));
    sandbox.write("sledger.toml", "");
    assert_eq!(cost(&["-u", "wren"]), json!([[null, null]]));
    assert_eq!(pick(&sandbox.rows(&["usage"]), "billing_hours"), json!([[null], [125], [null], [110]]));
    assert_contains(&sandbox.typed("usage -u lark --billing").stderr, "left out of the billing hours");
}

#[test]
fn a_rate_begins_at_the_sites_midnight_whatever_the_readers_zone() {
    let sandbox = site();
    sandbox.write("sledger.toml", RATES.replace("UTC", "Europe/Berlin"));
    // February begins an hour earlier: 10 h × 0.1 + 50 h × 0.25 + 25 GiB h × 0.001 = 13.525.
    assert_eq!(pick(&sandbox.rows(&["usage", "-j", "2", "--tz", "Asia/Tokyo"]), "cost"), json!([[13.53]]));
    let february = sandbox.rows(&["statement", "-A", "vision", "-u", "wren", "--month", "2024-02"]);
    assert_eq!(pick(&february, "since,cost"), json!([["2024-02-01T00:00:00+01:00", 12.53]]));
}

#[test]
fn decimals_are_exact_and_small_jobs_are_not_free() {
    let minutes = (1..=600).map(|id| job(&id.to_string(), "wren", id * 60, 60, "cpu=1"));
    let sandbox = Sandbox::with(minutes.chain([job("700", "pike", 0, 100 * HOUR, "cpu=1")]));
    // As a binary fraction, 100 × 0.01005 is below 1.005.
    sandbox
        .write("sledger.toml", "\u{feff}[[billing.rates]]\r\nfrom = '2024-01-01'\r\ncpu_hour = 0.010_05\r\n");
    assert_eq!(pick(&sandbox.rows(&["usage"]), "user,cost"), json!([["pike", 1.01], ["wren", 0.1]]));
}

#[test]
fn suspended_time_is_free_and_a_running_job_is_provisional() {
    let mut suspended = job("1", "wren", 0, 4 * HOUR, "cpu=1,billing=10");
    (suspended.outcome.elapsed, suspended.outcome.suspended) = (Some(Seconds(3600)), Some(Seconds(3 * 3600)));
    let mut running = job("2", "wren", 0, 2 * HOUR, "cpu=1,billing=1");
    (running.witness, running.outcome.state, running.outcome.end) =
        (sledger_record::Witness::Sacct, Some(State::Running), None);
    let sandbox = Sandbox::with([suspended, running]);
    sandbox.write("sledger.toml", "[[billing.rates]]\nfrom = 2024-01-01\nbilling_hour = 1");
    let first_hours = sandbox.rows(&["usage", "-E", "2024-01-01T02:00"]);
    assert_eq!(pick(&first_hours, "billing_hours,cost,provisional_cost"), json!([[7, 7.0, 2.0]]));
}

#[test]
fn a_bad_rate_names_its_line_and_nothing_is_priced() {
    let sandbox = site();
    let rate = "[[billing.rates]]\nfrom = 2024-03-01\n";
    let cases = [
        (format!("{rate}cpu_hour = -0.01"), "line 21, `cpu_hour = -0.01`: it is negative"),
        (
            format!("{rate}cpu_hours = 1"),
            "line 21, `cpu_hours = 1`: `cpu_hours` is unknown; the nearest known key is `cpu_hour`",
        ),
        (format!("{rate}cpu_hour = 1\nproject = 'x'"), "line 22, `project = 'x'`: `project` is unknown"),
        (format!("{rate}cpu_hour = nan"), "line 21, `cpu_hour = nan`: it is not a number"),
        (format!("{rate}cpu_hour = '0,5'"), "line 21"),
        (format!("{rate}cpu_hour = 1\nqos = 'a,b'"), "line 22, `qos = 'a,b'`: a rate is for one qos"),
        (rate.into(), "line 19, `[[billing.rates]]`: this rate needs one of cpu_hour"),
        ("[[billing.rates]]\ncpu_hour = 1".into(), "line 19, `[[billing.rates]]`: this rate needs a date"),
        (
            "[[billing.rates]]\nfrom = 2024-02-01\ngpu_hour = 1".into(),
            "line 19, `[[billing.rates]]`: this rate and that of line 9 are ambiguous",
        ),
        (
            "[[billing.rates]]\nfrom = 2024-01-02\nqos = 'high'\ngpu_hour = 1".into(),
            "that of line 14 are ambiguous",
        ),
        ("[[billing.rate]]\ncpu_hour = 1".into(), "line 19, `[[billing.rate]]`: `rate` is unknown"),
        ("[[biling.rates]]\ncpu_hour = 1".into(), "line 19, `[[biling.rates]]`: `biling` is unknown"),
        ("[[rates]]\ncpu_hour = 1".into(), "the nearest known key is `billing.rates`"),
        (format!("{rate}cpu_hour = 0,5"), "TOML has numbers like 0.5"),
        ("[energy]\npue = 0.3".into(), "line 20, `pue = 0.3`: it is below 1"),
    ];
    for (more, said) in &cases {
        sandbox.write("sledger.toml", format!("{RATES}{more}"));
        assert_eq!(sandbox.run(&["usage"]).failed_with(1, said).stdout, "");
    }
    let (more, said) = &cases[0];
    sandbox.write("sledger.toml", format!("{RATES}{more}"));
    for line in ["statement -A vision", "jobs -o cost", "report", "job 2"] {
        assert!(!sandbox.typed(line).failed_with(1, said).stdout.contains("EUR"));
    }
    assert_contains(&sandbox.run(&["doctor"]).stdout, said);
    sandbox.stdout(&["jobs"]);

    let settled = format!(
        "{}\n[[billing.rates]]\nfrom = 2024-01-01\nqos = 'high'\npartition = 'gpu'\ngpu_hour = 1",
        cases[9].0
    );
    sandbox.write("sledger.toml", format!("{RATES}{settled}"));
    sandbox.stdout(&["usage"]);
}

#[test]
fn a_client_gets_the_servers_rates_as_they_are_at_that_moment() {
    let (sandbox, login) = (site(), Sandbox::new());
    let _serving = Serving::start(&sandbox);
    login.write("sledger.toml", "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 1000");
    let server = format!("--server {}", sandbox.path("socket").display());
    for line in [
        "usage --by account,day -S 2024-01-31T23:00",
        "jobs -o all",
        "job 3",
        "statement -A vision --month 2024-02",
    ] {
        let line = format!("{line} --format json");
        assert_eq!(login.typed(&format!("{line} {server}")).succeeded().stdout, sandbox.typed(&line).stdout);
    }
    let line = format!("usage -u pike --format csv {server}");
    sandbox.write("sledger.toml", RATES.replace("gpu_hour = 2", "gpu_hour = 3"));
    assert_contains(&login.typed(&line).stdout, ",61.25,");
    sandbox.write("sledger.toml", RATES.replace("gpu_hour = 2", "gpu_hour = -3"));
    login.typed(&line).failed_with(1, "line 17, `gpu_hour = -3`: it is negative");
}

#[test]
fn energy_is_measured_where_the_reading_is_the_jobs_own_and_else_estimated() {
    // Jobs 1 and 2 share a node that took 2 kWh, and job 3 fills one.
    let dump = "JobID|User|Partition|State|Start|End|AllocTRES|ConsumedEnergyRaw
1|wren|batch|COMPLETED|2024-01-01T00:00:00|2024-01-01T10:00:00|cpu=2,node=1|7200000
2|wren|batch|COMPLETED|2024-01-01T00:00:00|2024-01-01T10:00:00|cpu=3,node=1|7200000
3|pike|batch|COMPLETED|2024-01-01T19:00:00|2024-01-02T05:00:00|cpu=16,node=1|7200000
4|rook|whole|COMPLETED|2024-01-01T00:00:00|2024-01-01T10:00:00|cpu=1,node=1|3600000
5|kite|batch|COMPLETED|2024-01-01T00:00:00|2024-01-01T10:00:00|cpu=1,gres/gpu=1,node=1|
";
    let with_gpu = job("6", "lark", 0, 10 * HOUR, "cpu=1,gres/gpu=1,node=1");
    let mut step = measured(&with_gpu, "batch", "n1", 1, 1);
    step.gpus =
        Some(vec![sledger_record::GpuRecord { energy_joules: Some(3_600_000), ..Default::default() }]);
    let sandbox = Sandbox::with([with_gpu]);
    sandbox.record([step]);
    sandbox.write("dump", dump);
    sandbox.stdout(&["import", "dump"]);
    let figures = |more: &[&str]| {
        pick(&sandbox.rows(&[&["usage"], more].concat()), "energy_kwh,estimated_energy_kwh,carbon_kg")
    };
    assert_eq!(figures(&["-u", "wren"]), json!([[null, null, null]]));
    assert_contains(&sandbox.typed("usage -u lark --billing").stderr, "The energy leaves out 10.0 CPU hours");

    let settings = "cpu_watts = 10\ngpu_watts = 300\npue = 1.5\ngrams_per_kwh = 200\nnode_cpus = 16\nexclusive_partitions = ['whole']";
    sandbox.write("sledger.toml", format!("[energy]\n{settings}"));
    // Before the PUE, kite has 0.1 + 3 kWh, lark 0.1 + 1 measured, pike 2 measured, rook 1 measured and wren 0.5.
    assert_eq!(
        figures(&[]),
        json!([
            [4.65, 4.65, 4.65 * 200.0 / 1000.0],
            [1.65, 0.15, 0.33],
            [3, 0, 0.6],
            [1.5, 0, 0.3],
            [0.75, 0.75, 0.15]
        ])
    );
    assert_eq!(figures(&["-u", "pike", "--by", "day"]), json!([[1.5, 0, 0.3], [1.5, 0, 0.3]]));
    assert_contains(
        &sandbox.stdout(&["job", "6"]),
        "1.65 kWh, of which 0.150 kWh estimated; 0.330 kg of CO2e",
    );
    assert_contains(
        &sandbox.stdout(&["job", "1"]),
        "0.300 kWh, estimated; 0.0600 kg of CO2e; its nodes took 2,000 Wh",
    );
}

#[test]
fn the_report_has_cost_and_energy() {
    let sandbox = site();
    sandbox.write("sledger.toml", format!("{RATES}[energy]\ncpu_watts = 10\ngpu_watts = 0"));
    sandbox.stdout(&["report"]);
    // 3 + 12.02 + 41.25 + 2, and 158 CPU hours at 10 W.
    for part in ["Cost: 58.27 EUR", "1.58 kWh, estimated", "no rate covers them", ">56.27</td>"] {
        assert_contains(&sandbox.read("report.html"), part);
    }
}

#[test]
fn gpus_are_free_only_by_a_price_of_zero() {
    let sandbox = site();
    let misspelt = format!("store = {:?}\n{}", sandbox.path("store"), RATES.replace("\"GPU\"", "\"gpus\""));
    sandbox.write("sledger.toml", &misspelt);
    // Job 3 falls to the general rate: 40 h × 0.25 + 80 GiB h × 0.001.
    let of_pike = || pick(&sandbox.rows(&["usage", "-u", "pike"]), "cost,unpriced_gpu_hours");
    assert_eq!(of_pike(), json!([[10.08, 20]]));
    let said = "20.0 GPU hours are not priced in full: their rate has no gpu_hour";
    assert_contains(&sandbox.stdout(&["statement", "-A", "vision"]), said);
    assert_contains(&sandbox.run(&["doctor"]).stdout, "A rate has the partition \"gpus\", which has no jobs");

    sandbox.write("sledger.toml", misspelt.replace("0.25", "0.25\ngpu_hour = 0"));
    assert_eq!(of_pike(), json!([[10.08, 0]]));
}

#[test]
fn periods_in_another_zone_than_the_sites_say_so() {
    let sandbox = site();
    for (line, is_said) in [
        ("usage --by month --tz Asia/Tokyo", true),
        ("accounts -S 2024-02 --tz Asia/Tokyo", true),
        ("usage --tz Asia/Tokyo", false),
        ("usage --by month --tz UTC", false),
    ] {
        assert_eq!(
            sandbox.typed(line).succeeded().stderr.contains("--tz UTC makes them agree"),
            is_said,
            "{line}"
        );
    }
}
