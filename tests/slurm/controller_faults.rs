//! Whatever goes wrong in the controller's plugin, jobs run, slurmctld stays up, and its log says why.

use sledger_record::JobRecord;

use crate::harness::{Cluster, STORE, Slurm, wait_for};

on_each_slurm!(
    a_store_that_cannot_be_made,
    a_deleted_store,
    a_read_only_store,
    a_full_store,
    a_stalled_disk,
    a_kill_while_records_wait,
    a_relative_location,
    a_panic_in_a_hook,
    a_torn_record,
    sacct_c_points_to_sledger,
);

/// These tests are about the controller alone.
fn start(slurm: Slurm, options: &[&str]) -> Cluster {
    Cluster::start(slurm, &[&["--plugstack", ""], options].concat())
}

fn run_jobs(cluster: &Cluster, count: usize) {
    cluster.run_as("alice", &format!("for job in $(seq {count}); do srun true; done"));
    cluster.wait_for_empty_queue();
}

fn wait_for_log(cluster: &Cluster, words: &str) {
    wait_for(words, || cluster.our_log_lines("slurmctld").into_iter().find(|line| line.contains(words)));
}

fn log_lines_with(cluster: &Cluster, words: &str) -> usize {
    cluster.our_log_lines("slurmctld").iter().filter(|line| line.contains(words)).count()
}

/// Twenty jobs end while the store is unusable. Once `cure` has run, the store has them all.
fn outlives(cluster: &Cluster, cause: &str, cure: &str) {
    run_jobs(cluster, 20);
    wait_for_log(cluster, "Jobs waiting in memory");
    let complaints = log_lines_with(cluster, cause);
    assert!((1..=5).contains(&complaints), "{:#?}", cluster.our_log_lines("slurmctld"));
    cluster.run(cure);
    wait_for_log(cluster, "the store works again");
    let jobs = cluster.report("jobs");
    assert_eq!(jobs.len(), 20);
    assert!(jobs.iter().all(|job| job["state"] == "COMPLETED"));
}

fn a_store_that_cannot_be_made(slurm: Slurm) {
    let cluster = start(slurm, &["--before", "chown root /srv/lib"]);
    outlives(&cluster, "cannot write to /srv/lib/sledger: Permission denied", "chown slurm /srv/lib");
}

fn a_deleted_store(slurm: Slurm) {
    let cluster = start(slurm, &[]);
    assert_eq!(cluster.run(&format!("stat -c '%U %a' {STORE}; rm -r {STORE}")), "slurm 700");
    run_jobs(&cluster, 3);
    wait_for("three records", || (cluster.job_records().len() == 3).then_some(()));
}

fn a_read_only_store(slurm: Slurm) {
    let cluster = start(slurm, &["--before", "mount -t tmpfs -o ro,uid=$(id -u slurm) none /srv/lib"]);
    outlives(&cluster, "Read-only file system", "mount -o remount,rw /srv/lib");
}

fn a_full_store(slurm: Slurm) {
    let fill = "mount -t tmpfs -o size=4M,uid=$(id -u slurm) none /srv/lib; fallocate -l 4M /srv/lib/filler";
    outlives(&start(slurm, &["--before", fill]), "No space left on device", "rm /srv/lib/filler");
}

/// Whoever touches a FUSE mount that nobody answers waits, until its holder is gone.
fn a_stalled_disk(slurm: Slurm) {
    let cluster = start(slurm, &[]);
    let resized = cluster.sbatch("bob", "-N2 --wrap 'sleep 600'");
    cluster.wait_for_state(&resized, "RUNNING");
    cluster.run(
        "exec 3<>/dev/fuse
        mount --internal-only -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other none /srv/lib
        sleep 600 &>/dev/null & echo $! >/srv/log/holder.pid",
    );
    cluster.wait_until("grep -q 'fuse\\|request_wait' /proc/$(</srv/log/slurmctld.pid)/task/*/wchan || { srun true; false; }");
    cluster.run(&format!("cd /tmp; scontrol update job={resized} NumNodes=1; scancel {resized}"));
    run_jobs(&cluster, 20);
    cluster.run("scontrol reconfigure");
    cluster.wait_until("scontrol ping | grep UP");
    run_jobs(&cluster, 3);

    cluster.run("umount --lazy --no-canonicalize /srv/lib; kill $(</srv/log/holder.pid)");
    let runs_of = |user: &str| cluster.report(&format!("jobs --user {user}")).len();
    wait_for("every job", || (runs_of("alice") == 23 && runs_of("bob") == 2).then_some(()));
}

fn a_kill_while_records_wait(slurm: Slurm) {
    let cluster = start(slurm, &["--before", "chown root /srv/lib"]);
    run_jobs(&cluster, 5);
    cluster.stop_controller("KILL");
    cluster.run("chown slurm /srv/lib");
    cluster.start_controller();
    let completed = |jobs: Vec<JobRecord>| jobs.iter().filter(|job| job.id.lead() <= 5).count() >= 5;
    wait_for("five records", || completed(cluster.job_records()).then_some(()));
    cluster.stop_controller("TERM");
    assert_eq!(cluster.report("jobs --state COMPLETED").len(), 5);
    assert_eq!(cluster.run("find /dev/shm -name 'sledger.*'"), "");
}

fn a_relative_location(slurm: Slurm) {
    let cluster = start(slurm, &["--conf", "JobCompLoc=sledger"]);
    run_jobs(&cluster, 3);
    cluster.stop_controller("TERM");
    wait_for_log(&cluster, "must be an absolute path, such as /var/lib/sledger");
    wait_for_log(&cluster, "for the next start, unless the host restarts: 3");
    assert_eq!(cluster.run("find /srv/log /srv/state /srv/lib -name sledger"), "");
}

fn a_panic_in_a_hook(slurm: Slurm) {
    let cluster = start(slurm, &[]);
    cluster.run("mkdir /run/sledger-panic; touch /run/sledger-panic/{record_job,tend}");
    run_jobs(&cluster, 20);
    wait_for_log(&cluster, "job 1 was not recorded: panic in record_job");
    wait_for_log(&cluster, "panic in tend");
    cluster.run("rm /run/sledger-panic/*");
    run_jobs(&cluster, 1);
    cluster.stop_controller("TERM");
    let counts = cluster.our_log_lines("slurmctld").into_iter().filter_map(|line| {
        let (_, cause) = line.split_once(" was not recorded")?;
        let repeats = cause.split_once(" more like this").map(|(start, _)| start.rsplit('(').next().unwrap());
        Some(1 + repeats.map_or(0, |count| count.parse::<u32>().unwrap()))
    });
    assert_eq!(counts.sum::<u32>(), 20);
    assert!(log_lines_with(&cluster, "panic") <= 8);
    assert_eq!(cluster.job_records().iter().map(|job| job.id.lead()).collect::<Vec<_>>(), [21]);
    assert!(cluster.run("sledger doctor --format json || :").contains("20 records found no room"));

    cluster.run("touch /run/sledger-panic/{set_location,fini}");
    cluster.start_controller();
    run_jobs(&cluster, 1);
    cluster.stop_controller("TERM");
    wait_for_log(&cluster, "panic in set_location");
    wait_for_log(&cluster, "panic in fini");
}

fn a_torn_record(slurm: Slurm) {
    let cluster = start(slurm, &[]);
    run_jobs(&cluster, 2);
    cluster.stop_controller("TERM");
    cluster.run(&format!("truncate --size -20 {STORE}/inbox/jobs.open"));
    cluster.start_controller();
    run_jobs(&cluster, 1);
    let report = "sledger jobs --format csv -o job_id --sort job_id 2>&1";
    let told = wait_for("the torn record", || Some(cluster.run(report)).filter(|told| told.contains("torn")));
    assert!(told.starts_with("job_id\n1\n3\nsledger: warning: 1 torn"), "{told}");
}

fn sacct_c_points_to_sledger(slurm: Slurm) {
    let cluster = start(slurm, &[]);
    cluster.run(&format!("rm -r {STORE}"));
    for user in ["root", "alice"] {
        let sacct = cluster.shell(user, "sacct -c").output().unwrap();
        assert!(matches!(sacct.status.code(), Some(0 | 1)), "{sacct:?}");
        assert!(String::from_utf8_lossy(&sacct.stderr).contains("run `sledger jobs`"), "{sacct:?}");
    }
    assert_eq!(cluster.run("ls /srv/lib"), "");
}
