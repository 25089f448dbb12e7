use serde_json::json;
use sledger_record::{JobRecord, State};

use crate::support::*;

fn history() -> Sandbox {
    let task = |id, raw| {
        let mut task = job(id, "pike", 2 * HOUR, 60, "cpu=1");
        task.id.raw = Some(raw);
        task
    };
    let mut failed = job("8", "pike", HOUR, 30, "cpu=2,mem=1G,node=1,gres/gpu:kite=2");
    failed.outcome.state = Some(State::Failed);
    failed.request.name = Some("align,sort".into());
    failed.association.account = Some("moss".into());
    let busy = job("7", "wren", 0, 100, "cpu=4,mem=2G,node=1");
    let sandbox = Sandbox::with([measured(&busy, "batch", "n1", 100, 512)]);
    sandbox.record([busy, failed, task("9_2", 9), task("9_1", 10)]);
    sandbox
}

#[test]
fn a_row_has_the_figures_and_unknown_is_null() {
    let rows = history().rows(&["jobs", "-j", "7,8"]);
    assert_eq!(
        pick(&rows, "job_id,start,wait_s,cpus,gpus,gpu_type,cpu_used_s,cpu_efficiency,mem_efficiency,source"),
        json!([
            ["7", "2024-01-01T00:00:00+00:00", 60, 4, 0, null, 100, 0.25, 0.25, "plugin"],
            ["8", "2024-01-01T01:00:00+00:00", 60, 2, 2, "kite", null, null, null, "plugin"],
        ])
    );
}

#[test]
fn filters_sorting_and_limits_choose_rows() {
    let sandbox = history();
    let cases: [(&[&str], &str); 16] = [
        (&["-a"], "7 8 9_1 9_2"),
        (&["-u", "wren,nobody"], "7"),
        (&["-A", "MOSS"], "8"),
        (&["-s", "f,TO"], "8"),
        (&["-j", "9"], "9_1 9_2"),
        (&["-j", "10"], "9_1"),
        (&["-j", "9_2,7.batch"], "7 9_2"),
        (&["--name", "al*"], "8"),
        (&["--name", "align,sort"], "8"),
        (&["--cluster", "other"], ""),
        (&["-S", "2024-01-01T01:00:10", "-E", "2024-01-01T01:30"], "8"),
        (&["--starttime", "2024-01-01T02:30", "--tz", "Europe/Berlin"], "9_1 9_2"),
        (&["--sort", "Elapsed"], "8 9_1 9_2 7"),
        (&["--sort", "-job_id", "-n", "3"], "9_2 9_1 8"),
        (&["--sort", "cpu_efficiency"], "7 8 9_1 9_2"),
        (&["--limit", "2"], "9_1 9_2"),
    ];
    for (args, expected) in cases {
        let listed = sandbox.stdout(&[&["jobs", "-o", "job_id", "--format", "csv"], args].concat());
        assert_eq!(listed.lines().skip(1).collect::<Vec<_>>().join(" "), expected, "{args:?}");
    }
}

#[test]
fn mistakes_are_named() {
    let sandbox = history();
    sandbox.run(&["jobs", "-o", "colour"]).failed_with(2, "there is no field \"colour\"");
    sandbox.run(&["jobs", "-S", "soon"]).failed_with(2, "\"soon\" is not a valid time");
    sandbox.run(&["jobs", "-s", "DONE"]).failed_with(2, "\"DONE\" is not a valid job state");
    sandbox.run(&["jobs", "--qos", "high"]).failed_with(1, "a column that these jobs lack: QOS");
}

/// What a terminal of 80 columns shows.
fn on_a_terminal(sandbox: &Sandbox, command: &str) -> String {
    let program = "import json, os, pty, subprocess, sys, termios
screen, tty = pty.openpty()
termios.tcsetwinsize(tty, (24, 80))
child, shown = subprocess.Popen(sys.argv[1:], stdout=tty, env={'TZ': 'UTC', 'SLURM_CONF': '/nonexistent'}), b''
os.close(tty)
try:
    while True: shown += os.read(screen, 4096)
except OSError:
    assert child.wait() == 0
print(json.dumps(shown.decode()))";
    let store = sandbox.path("store");
    let before = [env!("CARGO_BIN_EXE_sledger")].into_iter().chain(command.split(' '));
    python(program, &Vec::from_iter(before.chain(["--store", store.to_str().unwrap()])))
        .as_str()
        .unwrap()
        .into()
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn only_a_terminal_gets_fewer_rows_than_there_are() {
    let tasks = Vec::from_iter((1..=50).map(|id: u32| {
        let mut task = job(&format!("{id}_0"), "wren", id.into(), 60, "cpu=1");
        (task.id.raw, task.request.name) = (Some(id), Some(format!("fit{id}").into()));
        task
    }));
    let sandbox =
        Sandbox::with((0..50).map(|step| measured(&tasks[0], &format!("{}", 7000 + step), "n1", 1, 1)));
    sandbox.record(tasks);
    for (command, in_row, few) in
        [("jobs", "fit", 40), ("jobs --arrays", "fit", 40), ("stats", "fit", 12), ("job 1_0", "\n70", 30)]
    {
        assert_eq!(on_a_terminal(&sandbox, command).matches(in_row).count(), few, "{command}");
        assert_eq!(sandbox.typed(command).succeeded().stdout.matches(in_row).count(), 50, "{command}");
    }
}

#[test]
fn a_piped_table_goes_on_past_the_rows_that_gave_its_widths() {
    let sandbox = Sandbox::new();
    let rows = String::from_iter((1..=100_002).map(|id| format!("{id}|a|wren|COMPLETED\n")));
    sandbox.write("dump", format!("JobID|JobName|User|State\n{rows}100003|a_longer_name|pike|FAILED\n"));
    let table = sandbox.stdout(&["jobs", "--data", "dump"]);
    let ids =
        table.lines().skip(1).map(|line| line.split_whitespace().nth(1).unwrap().parse::<u32>().unwrap());
    assert!(ids.eq(1..=100_003));
    assert_contains(table.lines().last().unwrap(), "a_longer_name  pike  FAILED");
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn the_table_shows_the_newest_runs_and_fits_the_terminal() {
    let long_named = |id: i64| -> JobRecord {
        let mut job = job(&id.to_string(), "wren", id * 100, 183_600, "cpu=4,mem=1536M");
        job.request.name = Some("名".repeat(70).into());
        job
    };
    let sandbox = Sandbox::with((1..=50).map(long_named));
    let table = on_a_terminal(&sandbox, "jobs");
    let lines: Vec<&str> = table.lines().collect();
    assert!(lines[1].starts_with("11 ") && lines[40].starts_with("50 "), "{table}");
    assert!(lines.iter().all(|line| line.chars().count() + line.matches('名').count() <= 80), "{table}");
    for part in ["1.5G", "2-03:00:00", "the newest 40 runs"] {
        assert_contains(&table, part);
    }
}
