//! A store on a full disk: a small tmpfs, in a mount namespace of the test's own.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use crate::support::*;

/// The folder `disk` of its sandbox, which only `shell` sees.
struct SmallDisk {
    sandbox: Sandbox,
    holder: Child,
}

impl SmallDisk {
    fn of(size: &str) -> Self {
        let sandbox = Sandbox::new();
        fs::create_dir(sandbox.path("disk")).unwrap();
        let mut holder = Command::new("unshare");
        holder.args(["--map-root-user", "--mount", "sh", "-ec"]).current_dir(sandbox.path(""));
        holder.arg(format!("mount -t tmpfs -o size={size} none disk; echo mounted; read -r end"));
        let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "this test needs root or user namespaces");
        Self { sandbox, holder }
    }

    fn shell(&self, text: &str) -> Ran {
        let (sledger, mut shell) = (self.sandbox.command(&[]), Command::new("nsenter"));
        shell.env_clear().envs(sledger.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.env("PATH", "/usr/bin:/bin").env("SLEDGER_STORE", self.sandbox.path("disk/store"));
        shell.args([
            "--user",
            "--mount",
            "--preserve-credentials",
            "--wd",
            "--target",
            &self.holder.id().to_string(),
        ]);
        let text = format!(
            "sledger() {{ \"$0\" \"$@\"; }}; fill() {{ ! cat /dev/zero >>disk/filler 2>&-; }}; {text}"
        );
        shell.args(["bash", "-ec", &text]).arg(sledger.get_program()).output().unwrap().into()
    }

    /// Pruned ones count too.
    fn jobs(&self) -> u64 {
        let rows: Vec<serde_json::Value> =
            serde_json::from_str(&self.shell("sledger usage --format json").succeeded().stdout).unwrap();
        rows.iter().map(|row| row["jobs"].as_u64().unwrap()).sum()
    }

    /// Job N ends N minutes into 2024, and has a name that takes room.
    fn write_dump(&self, jobs: u64) {
        let mut random = fastrand::Rng::with_seed(1);
        let row = |id| {
            let name = String::from_iter((0..300).map(|_| random.alphabetic()));
            format!("{id}|{name}|COMPLETED|{0}|{0}\n", NEW_YEAR as u64 + id * 60)
        };
        self.sandbox.write(
            "dump",
            "JobID|JobName|State|Start|End\n".to_owned() + &String::from_iter((1..=jobs).map(row)),
        );
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        self.holder.kill().and_then(|()| self.holder.wait()).unwrap();
    }
}

const FULL: &str = "disk/store is full";

#[test]
#[ignore = "needs root or user namespaces: scripts/test root"]
fn on_a_full_disk_the_cause_is_named_reports_work_and_pruning_makes_room() {
    let disk = SmallDisk::of("24m");
    disk.write_dump(5000);
    disk.sandbox.record([job("9000", "wren", 9000 * 60, 1, "cpu=1")]);
    disk.shell("sledger import dump; cp store/inbox/* disk/store/inbox").succeeded();
    // Whoever opens a database first cuts this file back, and a busy writer takes the room at once.
    disk.shell(": >disk/store/ledger.db-shm; fill").succeeded();

    assert_eq!(disk.jobs(), 5000);
    assert_contains(&disk.shell("sledger jobs -j 7").succeeded().stderr, FULL);
    for command in ["sledger import dump", "sledger rebuild"] {
        disk.shell(command).failed_with(1, FULL);
    }
    disk.shell("sledger backup disk/copy").failed_with(1, "its disk is full");
    assert_contains(&disk.shell("sledger backup copy").succeeded().stdout, "backed up 5001 run");
    let found = disk.shell("sledger doctor").failed_with(1, "problem").stdout;
    for words in [FULL, "sledger prune", "its database is sound, with 5000 runs"] {
        assert_contains(&found, words);
    }
    assert!(!found.contains("backup"), "{found}");

    // 4320 minutes are three days.
    let pruned = disk.shell("sledger prune --before 2024-01-04 --yes --shrink").succeeded();
    assert_contains(&pruned.stdout, "deleted 4319 run(s)");
    assert_eq!(disk.jobs(), 5001);
    let found = disk.shell("head -c 1M /dev/zero >disk/more; sledger doctor || :").succeeded().stdout;
    assert!(found.contains("its database is sound, with 682 runs") && !found.contains(FULL), "{found}");
}

#[test]
#[ignore = "needs root or user namespaces: scripts/test root"]
fn a_store_that_fills_its_own_disk_keeps_what_it_has_and_can_be_pruned() {
    let disk = SmallDisk::of("12m");
    disk.write_dump(2000);
    disk.shell("sledger import dump").succeeded();
    disk.write_dump(30_000);
    for command in ["sledger import --strict dump", "sledger import --allow-shifted dump"] {
        disk.shell(command).failed_with(1, FULL);
    }
    let jobs = disk.jobs();
    assert!((2000..30_000).contains(&jobs), "{jobs}");
    disk.shell("fill; sledger prune --before 2024-01-02 --yes --shrink").succeeded();
    assert_eq!(disk.jobs(), jobs);
    assert_contains(&disk.shell("sledger doctor || :").stdout, &format!("sound, with {} runs", jobs - 1439));
}

#[test]
#[ignore = "needs root or user namespaces: scripts/test root"]
fn pruning_works_where_a_chunk_is_too_large_for_the_reserve() {
    let disk = SmallDisk::of("32m");
    disk.write_dump(12_000);
    disk.shell("sledger import dump; fill").succeeded();
    let pruned = disk.shell("sledger prune --before 2024-01-08 --yes --shrink").succeeded();
    assert_contains(&pruned.stdout, "deleted 10079 run(s)");
    assert_eq!(disk.jobs(), 12_000);
    assert_contains(&disk.shell("sledger doctor || :").stdout, "its database is sound, with 1921 runs");
}

#[test]
#[ignore = "needs root or user namespaces: scripts/test root"]
fn a_server_starts_on_a_full_disk_and_answers() {
    let disk = SmallDisk::of("8m");
    disk.write_dump(10);
    let ran = disk.shell(
        "sledger import --quiet dump; : >disk/store/ledger.db-shm; fill
        \"$0\" serve --socket ./socket 2>log & trap \"kill $!\" EXIT
        until grep -q serving log; do kill -0 $!; sleep 0.05; done
        sledger jobs --server ./socket -j 7 -o job_id --format csv",
    );
    assert_eq!(ran.succeeded().stdout, "job_id\n7\n");
}
