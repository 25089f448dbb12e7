//! Runs `sledger` in a folder of its own, away from the host's Slurm, zone and home.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use serde_json::Value;
use sledger_record::{
    Association, Bytes, JobId, JobRecord, Method, Millis, NodeRecord, Record, Seconds, State, StepId,
    Timestamp, Usage, Witness, frame,
    spool::{INBOX, Spool},
    tres,
};
use tempfile::TempDir;

/// 2024-01-01T00:00:00Z
pub const NEW_YEAR: i64 = 1_704_067_200;
pub const HOUR: i64 = 3600;

pub struct Sandbox {
    dir: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { dir: TempDir::new().unwrap() }
    }

    /// A sandbox whose store has these records in its inbox, as the plugins leave them.
    pub fn with(records: impl IntoIterator<Item = impl Into<Record>>) -> Self {
        let sandbox = Self::new();
        sandbox.record(records);
        sandbox
    }

    pub fn record(&self, records: impl IntoIterator<Item = impl Into<Record>>) {
        let frames = records.into_iter().flat_map(|record| frame::encode(&record.into()).unwrap());
        self.append_to_inbox(&frames.collect::<Vec<u8>>());
    }

    pub fn append_to_inbox(&self, bytes: &[u8]) {
        self.inbox().create().unwrap();
        self.inbox().appender("jobs").unwrap().append(bytes).unwrap();
    }

    pub fn inbox(&self) -> Spool {
        Spool::at(self.path("store").join(INBOX))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// `sledger` with the sandbox as its folder, `store` as its store, and only `bin` on its PATH.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sledger"));
        command.args(args).current_dir(self.dir.path()).env_clear();
        command.env("TZ", "UTC").env("HOME", self.dir.path()).env("PATH", self.path("bin"));
        command.env("SLURM_CONF", self.path("slurm.conf")).env("SLEDGER_STORE", self.path("store"));
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// The standard output of a command that must succeed.
    pub fn stdout(&self, args: &[&str]) -> String {
        self.run(args).succeeded().stdout
    }

    /// The rows that a command gives as JSON.
    pub fn rows(&self, args: &[&str]) -> Vec<Value> {
        serde_json::from_str(&self.stdout(&[args, &["--format", "json"]].concat())).unwrap()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn failed_with(self, code: i32, message: &str) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert_contains(&self.stderr, message);
        self
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Some fields of each row, as one JSON array of arrays to compare with `json!`.
pub fn pick(rows: &[Value], fields: &str) -> Value {
    let of_row = |row: &Value| {
        fields
            .split(',')
            .map(|field| row.get(field).unwrap_or_else(|| panic!("no {field} in {row}")).clone())
            .collect::<Value>()
    };
    rows.iter().map(of_row).collect()
}

/// A completed job as the controller's plugin records it. It waited a minute, and starts `start` seconds into 2024.
pub fn job(id: &str, user: &str, start: i64, elapsed: i64, allocated: &str) -> JobRecord {
    let mut job = JobRecord {
        witness: Witness::Plugin,
        id: id.parse::<JobId>().unwrap(),
        submit: Some(Timestamp(NEW_YEAR + start - 60)),
        association: Association {
            cluster: Some("lab".into()),
            user: Some(user.into()),
            ..Association::default()
        },
        ..JobRecord::default()
    };
    job.request.name = Some("work".into());
    job.outcome.state = Some(State::Completed);
    (job.outcome.exit_code, job.outcome.signal) = (Some(0), Some(0));
    job.outcome.start = Some(Timestamp(NEW_YEAR + start));
    job.outcome.end = Some(Timestamp(NEW_YEAR + start + elapsed));
    job.outcome.elapsed = Some(Seconds(elapsed.unsigned_abs()));
    job.outcome.allocated = tres::parse(allocated).unwrap();
    job
}

/// A step that spans the whole of `job` on one node.
pub fn measured(job: &JobRecord, step: &str, node: &str, cpu_seconds: u64, peak_mib: u64) -> NodeRecord {
    NodeRecord {
        cluster: job.association.cluster.clone(),
        job: job.id.raw.unwrap(),
        uid: job.association.uid.unwrap_or(64_001),
        user: job.association.user.clone(),
        step: StepId::parse(step).unwrap(),
        node: node.into(),
        start_ms: job.outcome.start.unwrap().0 * 1000,
        end_ms: job.outcome.end.unwrap().0 * 1000,
        usage: Usage {
            cpu: Some(Millis(cpu_seconds * 1000)),
            cpu_method: Some(Method::CgroupV2),
            peak_memory: Some(Bytes::from_mib(peak_mib)),
            memory_method: Some(Method::CgroupV2),
            ..Usage::default()
        },
        ..NodeRecord::default()
    }
}

/// A file in `tests/samples`.
pub fn sample(name: &str) -> String {
    format!("{}/../tests/samples/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A file among other sites' data, which is not part of the project.
pub fn corpus(name: &str) -> String {
    let folder = std::env::var("SLEDGER_CORPUS").expect("SLEDGER_CORPUS must name other sites' files");
    format!("{folder}/{name}")
}

/// The paths in a folder, sorted.
pub fn files_in(folder: impl AsRef<Path>) -> Vec<String> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path().display().to_string()).collect();
    paths.sort();
    paths
}

#[track_caller]
pub fn assert_close(found: &Value, expected: f64, share: f64) {
    let is_close = found.as_f64().is_some_and(|found| (found - expected).abs() <= expected.abs() * share);
    assert!(is_close, "{found} is not {expected}");
}

/// Runs Debian's Python, which has the modules that `scripts/test` installs, and reads the JSON that it prints.
pub fn python(program: &str, arguments: &[&str]) -> Value {
    let ran: Ran =
        Command::new("/usr/bin/python3").args(["-c", program]).args(arguments).output().unwrap().into();
    serde_json::from_str(&ran.succeeded().stdout).unwrap()
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

impl Sandbox {
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Puts a shell script on the sandbox's PATH, such as a stand-in for sacct.
    pub fn program(&self, name: &str, script: &str) {
        let draft = self.write(&format!("{name}.txt"), format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n"));
        // A file that this process had open for writing could be busy when another thread's child runs it.
        let mut install = Command::new("install");
        assert!(install.arg("-D").arg(draft).arg(self.path("bin").join(name)).status().unwrap().success());
    }

    /// Like `run`, for a command line that is split at its spaces.
    pub fn typed(&self, line: &str) -> Ran {
        self.run(&Vec::from_iter(line.split(' ')))
    }
}

/// The job as one of the user who runs the tests.
pub fn mine(mut job: JobRecord) -> JobRecord {
    let me = sledger_site::names::me();
    (job.association.user, job.association.uid) = (me.name, Some(me.uid));
    job
}
