//! A private Slurm for one test, through `scripts/cluster`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{self, Child, Command, Output, Stdio},
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use sledger_record::{JobRecord, Record, frame::Frames};

/// Makes the tests `NAME::host` and `NAME::trixie` of each `fn NAME(slurm: Slurm)`.
macro_rules! on_each_slurm {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn host() {
                super::$name(crate::harness::Slurm::Host);
            }

            #[test]
            fn trixie() {
                super::$name(crate::harness::Slurm::Trixie);
            }
        }
    )*};
}

/// Where the plugins record, inside a cluster.
pub const STORE: &str = "/srv/lib/sledger";

const WHAT_HAPPENED: &str = "tail -n 12 /srv/log/slurm*.log; ps -eo pid,stat,wchan,args; timeout 5 sinfo -R; \
    timeout 5 squeue -o '%i %T %M %N %r' | head -n 20";

const PATIENCE: Duration = Duration::from_secs(240);

/// The Slurm that `scripts/test matrix` gives every cluster, as `scripts/cluster` names it.
static CHOSEN: LazyLock<Option<String>> =
    LazyLock::new(|| env::var("SLEDGER_TEST_SLURM").ok().filter(|name| !name.is_empty()));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slurm {
    /// 22.05 on Debian 12.
    Host,
    /// 24.11, unless `SLEDGER_TEST_SLURM` names another.
    Trixie,
}

impl Slurm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Trixie => CHOSEN.as_deref().unwrap_or("trixie"),
        }
    }

    /// As in Slurm's `SLURM_VERSION_NUMBER`.
    pub fn version(self) -> u32 {
        let version = fs::read_to_string(self.dist().join("slurm-version")).unwrap();
        version.trim().split('.').fold(0, |number, part| number << 8 | part.parse::<u32>().unwrap())
    }

    /// The reporter and the plugins for this Slurm, built on first use. These plugins can be made to panic.
    pub fn dist(self) -> &'static Path {
        static DISTS: [OnceLock<Option<PathBuf>>; 2] = [const { OnceLock::new() }; 2];
        let build = || {
            let dist = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dist-{}", self.name()));
            let source = stdout_of(script("cluster").args(["source", self.name()]));
            let mut build = script("build");
            build.env("SLURM_SOURCE", source).env("DIST", &dist).env("PROFILE", "dev");
            build.status().unwrap().success().then_some(dist)
        };
        DISTS[self as usize].get_or_init(build).as_deref().expect("scripts/build failed")
    }
}

/// Ends when dropped, and also if the test process is killed.
pub struct Cluster {
    name: String,
    starter: Child,
}

impl Cluster {
    /// `options` are those of `scripts/cluster start`, such as `--accounting` or `--conf`.
    pub fn start(slurm: Slurm, options: &[&str]) -> Self {
        Self::start_on(if CHOSEN.is_some() { Slurm::Trixie } else { slurm }, options)
    }

    /// Keeps to this Slurm in `scripts/test matrix` too.
    pub fn start_on(slurm: Slurm, options: &[&str]) -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let name = format!("test-{}-{}", process::id(), STARTED.fetch_add(1, Ordering::Relaxed));
        let mut start = script("cluster");
        start.args(["start", &name, "--tied", "--slurm", slurm.name(), "--dist"]).arg(slurm.dist());
        let mut starter = start.args(options).stdin(Stdio::piped()).spawn().unwrap();
        // `wait` would close the pipe that keeps the cluster alive.
        let lifeline = starter.stdin.take();
        assert!(starter.wait().unwrap().success(), "the cluster did not start");
        starter.stdin = lifeline;
        Self { name, starter }
    }

    /// Bash text to run as `user` in their home, or as root with `SLEDGER_STORE` set.
    /// In a `--separate` cluster, `USER@HOST` says where, and nothing is set.
    pub fn shell(&self, user: &str, text: &str) -> Command {
        let mut command = script("cluster");
        let (user, host) = user.split_at(user.find('@').unwrap_or(user.len()));
        let place = format!("{}{host}", self.name);
        match user {
            "root" => command.args(["exec", &place]),
            _ => command.args(["as", &place, user]),
        };
        command.args(["bash", "-euo", "pipefail", "-c", text]);
        command
    }

    /// Runs bash text as root. It must succeed. Gives its output without the last newline.
    #[track_caller]
    pub fn run(&self, text: &str) -> String {
        self.run_as("root", text)
    }

    #[track_caller]
    pub fn run_as(&self, user: &str, text: &str) -> String {
        stdout_of(&mut self.shell(user, text))
    }

    /// Submits a job, and gives its id. `arguments` are split by the shell.
    #[track_caller]
    pub fn sbatch(&self, user: &str, arguments: &str) -> String {
        self.run_as(user, &format!("sbatch --parsable {arguments}"))
    }

    /// Waits until bash text succeeds as root.
    #[track_caller]
    pub fn wait_until(&self, text: &str) {
        wait_for(text, || self.shell("root", text).output().unwrap().status.success().then_some(()));
    }

    /// Waits until `squeue` shows the job in a state such as `RUNNING`.
    #[track_caller]
    pub fn wait_for_state(&self, job: &str, state: &str) {
        self.wait_until(&format!("[[ $(squeue -h -t all -j {job} -o %T) == {state} ]]"));
    }

    #[track_caller]
    pub fn wait_for_empty_queue(&self) {
        self.wait_until("queue=$(squeue -h); [[ -z $queue ]]");
    }

    /// The rows of `sledger ARGUMENTS --format json`, run as root.
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Vec<serde_json::Value> {
        serde_json::from_str(&self.run(&format!("sledger {arguments} --format json"))).unwrap()
    }

    /// What the controller's plugin has appended to the inbox since `sledger` last ran.
    pub fn job_records(&self) -> Vec<JobRecord> {
        // The mirror is emptied once its records are written.
        let read = format!(
            "for try in {{1..20}}; do find /dev/shm -name 'sledger.*' ! -empty | grep -q . || break; sleep 0.1; done
            cat {STORE}/inbox/jobs.open"
        );
        let inbox = self.shell("root", &read).output().unwrap().stdout;
        let jobs = Frames::new(&inbox[..]).filter_map(|record| match record.unwrap() {
            Ok(Record::Job(job)) => Some(job),
            _ => None,
        });
        jobs.collect()
    }

    /// Our plugins' lines in the log of `slurmctld`, `slurmd-node1` or `slurmd-node2`.
    pub fn our_log_lines(&self, daemon: &str) -> Vec<String> {
        let log = self.run(&format!("cat /srv/log/{daemon}.log"));
        log.lines().filter_map(|line| Some(line.split_once(" sledger: ")?.1.to_owned())).collect()
    }

    /// Sends slurmctld a signal such as `TERM` or `KILL`, and waits until it is gone.
    pub fn stop_controller(&self, signal: &str) {
        self.run(&format!("kill -{signal} $(</srv/log/slurmctld.pid)"));
        self.wait_until("! pgrep slurmctld");
    }

    pub fn start_controller(&self) {
        self.run("slurmctld &>/dev/null");
        self.wait_until("scontrol ping | grep UP");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking()
            && let Ok(logs) = self.shell("root", WHAT_HAPPENED).output()
        {
            eprintln!("{}", String::from_utf8_lossy(&logs.stdout));
        }
        drop(self.starter.stdin.take());
        let _ = script("cluster").args(["stop", &self.name]).status();
    }
}

/// Asks until there is an answer, for as long as a loaded machine may need.
#[track_caller]
pub fn wait_for<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting for: {what}");
        thread::sleep(Duration::from_millis(400));
    }
}

/// Where Snakemake 9 is inside the clusters with the newer Slurm.
pub fn snakemake_9() -> String {
    stdout_of(script("cluster").args(["snakemake", Slurm::Trixie.name()]))
}

/// One of the programs in `scripts/`.
pub fn script(name: &str) -> Command {
    let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts").join(name));
    command.stdin(Stdio::null());
    // What cargo tells this test about its package would make a nested cargo rebuild.
    for (key, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| key.to_string_lossy().starts_with(prefix)) {
            command.env_remove(key);
        }
    }
    command
}

/// The command must succeed. Gives its output without the last newline.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{:?} ended with {status}\n{stdout}{stderr}", command.get_args());
    stdout.strip_suffix('\n').unwrap_or(&stdout).to_owned()
}
