//! Waits and capacity as metrics, and the alert rules and the dashboard in a real Prometheus.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use regex::Regex;
use serde_json::Value;
use sledger_record::*;

use crate::{
    running::{running, snapshot},
    support::*,
    utilization::{Told, import_history},
};

/// Two nodes of 10 CPUs, of which `g1` has 4 GPUs and `c1` has been down for hours. A job has held 4 CPUs and a GPU
/// for 1000 s. Three have waited 100, 200 and 300 s, and one has been waiting for two hours.
fn site() -> Sandbox {
    let now = Timestamp::now().0;
    let placed = |mut job: JobRecord| {
        (job.association.partition, job.association.account) = (Some("gpu".into()), Some("vision".into()));
        job.outcome.node_list = job.outcome.start.map(|_| "g1".into());
        job
    };
    let waited = |id: i64, hours_ago: i64, wait: i64| {
        let mut job = job(&id.to_string(), "wren", now - NEW_YEAR - hours_ago * HOUR, 60, "cpu=1,mem=1G");
        job.submit = Some(Timestamp(now - hours_ago * HOUR - wait));
        placed(job)
    };
    let pending = |id, since: i64, reason: &str| {
        let mut job = running(id, "cpu=1");
        job.outcome = Outcome { state: Some(State::Pending), ..Outcome::default() };
        (job.submit, job.request.eligible) = (Some(Timestamp(now - since)), Some(Timestamp(now - since)));
        job.request.reason = Some(reason.into());
        placed(job)
    };
    let mut going = placed(running("9", "cpu=4,mem=1G,gres/gpu=1"));
    going.submit = going.outcome.start.map(|start| Timestamp(start.0 - 200));
    let mut sample = snapshot(&going, "batch", 990, 3);
    sample.gpus = Some(vec![GpuRecord { recent_permille: Some(0), ..GpuRecord::default() }]);
    let ended = [waited(1, 3, 100), waited(2, 4, 200), waited(3, 5, 300), waited(4, 30, 90_000)];
    let sandbox = Sandbox::with([Record::from(measured(&ended[0], "batch", "g1", 30, 100)), sample.into()]);
    sandbox.record(ended.into_iter().chain([
        going,
        pending("10", 7200, "Priority"),
        pending("11", 9000, "JobHeldUser"),
    ]));
    sandbox.write(
        "sledger.toml",
        "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 1\n[accounts.vision]\nbudget = 100",
    );

    let node = |name, gres, partition| {
        format!("NodeName={name} Gres={gres} State=IDLE Partitions={partition} CfgTRES=cpu=10,mem=100G\n")
    };
    sandbox.write("slurm/nodes.txt", node("c1", "(null)", "cpu") + &node("g1", "gpu:a100:4", "gpu"));
    let (begun, down) = (now - 40 * HOUR, now - 5 * HOUR);
    let events =
        format!("{begun}|Unknown|0|cpu=20,gres/gpu=4,mem=200G|c1,g1|\n{down}|Unknown|1|cpu=10||c1\n");
    sandbox.write("slurm/events.txt", events);
    sandbox.write("slurm/reservations.txt", "");
    import_history(&sandbox, "lab", "3d", &Told::from_files(sandbox.path("slurm").to_str().unwrap()));
    let store = sledger_store::Store::open(&sandbox.path("store")).unwrap();
    let batch = store.batch().unwrap();
    batch.note_look("lab", 0, Some(Timestamp::now())).and_then(|_| batch.commit()).unwrap();
    sandbox
}

#[test]
fn waits_and_capacity_are_those_of_a_known_hour() {
    let printed = site().stdout(&["metrics"]);
    let (lab, gpu) = (r#"cluster="lab""#, r#"cluster="lab",partition="gpu""#);
    for (series, due, leeway) in [
        (format!("wait_median_seconds{{{gpu}}}"), 200.0, 0.01),
        (format!("wait_p90_seconds{{{gpu}}}"), 285.0, 0.06),
        (format!("longest_wait_seconds{{{gpu}}}"), 7200.0, 0.1),
        (format!("capacity_cpus{{{lab}}}"), 20.0, 0.0),
        (format!("capacity_memory_bytes{{{lab}}}"), (200_u64 << 30) as f64, 0.0),
        (format!("partition_capacity_gpus{{{gpu}}}"), 4.0, 0.0),
        (format!(r#"capacity_ratio{{{lab},resource="cpu",state="down"}}"#), 0.5, 0.0),
        (
            format!(r#"partition_capacity_ratio{{{gpu},resource="cpu",state="allocated"}}"#),
            4000.0 / 36_000.0,
            0.2,
        ),
        (format!(r#"capacity_ratio{{{lab},resource="gpu",state="idle"}}"#), 1.0 - 1000.0 / 14_400.0, 0.02),
    ] {
        let line = printed.lines().find_map(|line| line.strip_prefix(&format!("sledger_{series} ")));
        assert_close(
            &line.unwrap_or_else(|| panic!("no {series} in {printed}")).parse().unwrap(),
            due,
            leeway,
        );
    }
}

struct Prometheus {
    child: Child,
    address: String,
}

impl Prometheus {
    /// It scrapes this text every second.
    fn start(sandbox: &Sandbox, metrics: String) -> Self {
        let exporter = TcpListener::bind("127.0.0.1:0").unwrap();
        let (target, rules) =
            (exporter.local_addr().unwrap(), sample("../../packaging/prometheus/sledger.rules.yml"));
        thread::spawn(move || {
            for mut caller in exporter.incoming().flatten() {
                BufReader::new(&caller).lines().map_while(Result::ok).find(String::is_empty);
                let _ = write!(
                    caller,
                    "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n{metrics}"
                );
            }
        });
        let settings = format!(
            "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: ['{rules}']\n\
             scrape_configs: [{{job_name: sledger, static_configs: [{{targets: ['{target}']}}]}}]"
        );
        sandbox.write("prometheus.yml", settings);
        let mut command = Command::new("prometheus");
        command.current_dir(sandbox.path("")).stderr(Stdio::piped());
        command.args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            "--web.listen-address=127.0.0.1:0",
        ]);
        let mut child = command.spawn().unwrap();
        let (mut log, listening) = (BufReader::new(child.stderr.take().unwrap()).lines(), "Listening on");
        let line = log.by_ref().map(Result::unwrap).find(|line| line.contains(listening)).unwrap();
        thread::spawn(move || log.count());
        Self { child, address: line.split("address=").nth(1).unwrap().split(' ').next().unwrap().into() }
    }

    /// `null` until it is ready.
    fn get(&self, path: &str) -> Value {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "GET /api/v1/{path} HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut answer))
            .unwrap();
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap_or_default()
    }

    fn has_result(&self, query: &str) -> bool {
        let answer = self
            .get(&format!("query?query={}", String::from_iter(query.bytes().map(|it| format!("%{it:02x}")))));
        assert_ne!(answer["status"], "error", "{query}: {answer}");
        answer["data"]["result"].as_array().is_some_and(|series| !series.is_empty())
    }

    fn wait_for(&self, query: &str) {
        let has_come = |_| self.has_result(query) || (thread::sleep(Duration::from_millis(200)), false).1;
        assert!((0..600).any(has_come), "{query}");
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[test]
#[ignore = "needs Prometheus: scripts/test tools"]
fn prometheus_runs_every_rule_and_has_data_for_every_panel() {
    let sandbox = site();
    let of_ledger = sandbox.stdout(&["metrics"]);
    sandbox.write(
        "plugstack.conf",
        format!("optional spank_sledger.so server=head:6820 spool={}", sandbox.path("spool").display()),
    );
    let prometheus = Prometheus::start(&sandbox, of_ledger + &sandbox.stdout(&["metrics", "--spool"]));
    prometheus.wait_for("count_over_time(sledger_jobs[1h]) > 2");
    prometheus.wait_for(r#"ALERTS{alertname="SledgerCapacityDown"}"#);
    prometheus.wait_for(r#"ALERTS{alertname="SledgerGpusIdle"}"#);
    assert!(
        !prometheus
            .has_result(r#"ALERTS{alertname!~"Sledger(CapacityDown|GpusIdle|NodeSilent|MetricsMissing)"}"#)
    );

    let (groups, name) = (prometheus.get("rules"), Regex::new(r"sledger_\w+").unwrap());
    let rules =
        groups["data"]["groups"].as_array().unwrap().iter().flat_map(|it| it["rules"].as_array().unwrap());
    let check = |rule: &&Value| {
        assert_eq!(rule["health"], "ok", "{rule}");
        assert!(!rule["alerts"].to_string().contains("error expanding"), "{rule}");
        // Only a silent node has this one.
        let metrics =
            name.find_iter(rule["query"].as_str().unwrap()).filter(|it| it.as_str() != "sledger_node_silent");
        metrics.for_each(|metric| assert!(prometheus.has_result(metric.as_str()), "{metric:?}"));
    };
    assert!(rules.inspect(check).count() > 10);

    let dashboard = std::fs::read(sample("../../packaging/grafana/sledger.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap());
    let queries =
        Vec::from_iter(targets.map(|target| target["expr"].as_str().unwrap().replace("$cluster", "lab")));
    let empty = Vec::from_iter(queries.iter().filter(|query| !prometheus.has_result(query)));
    assert!(queries.len() > 15 && empty.is_empty(), "{empty:#?}");
}
