//! Layouts beside the virtual machine's: kernels before `memory.peak` or without swap, and newer Slurms' names.

use sledger_record::Millis;

use super::*;

fn mount_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let mount = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = mount.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    mount
}

#[test]
fn version_1_gives_what_it_can() {
    let mount = mount_with(&[
        ("cpuacct/slurm/uid_5/job_7/step_0/cpuacct.usage", "4000000000\n"),
        ("cpuacct/slurm/uid_5/job_7/step_0/cpuacct.stat", "user 300\nsystem 100\n"),
        ("memory/slurm/uid_5/job_7/step_0/memory.max_usage_in_bytes", "9000\n"),
        (
            "memory/slurm/uid_5/job_7/step_0/memory.stat",
            "rss 0\ntotal_cache 5000\ntotal_rss 2000\ntotal_rss_huge 7\ntotal_shmem 1000\n",
        ),
        (
            "memory/slurm/uid_5/job_7/step_0/memory.oom_control",
            "oom_kill_disable 0\nunder_oom 0\noom_kill 0\n",
        ),
        ("memory/slurm/uid_5/job_7/step_0/task_0/memory.oom_control", "oom_kill_disable 0\noom_kill 2\n"),
        ("memory/slurm/uid_5/job_7/step_0/task_0/cgroup.procs", "41\n42\n"),
    ]);
    let groups = "5:memory:/slurm/uid_5/job_7/step_0/task_0\n3:cpu,cpuacct:/slurm/uid_5/job_7/step_0/task_0\n\
                  0::/system.slice/slurmd.service\n";
    let cgroup = Cgroup::locate(mount.path(), groups, 7, StepId::from_slurm(0)).unwrap();
    let expected = CgroupReading {
        cpu: Some(Cpu { total: Duration::from_secs(4), system: Duration::from_secs(1) }),
        memory: Some(CgroupMemory { needed: 3000, cache: 4000, peak: Some(9000), ..CgroupMemory::default() }),
        counters: Usage { oom_kills: Some(2), ..Usage::default() },
        disks: None,
    };
    assert_eq!((cgroup.read(), cgroup.members()), (expected, vec![41, 42]));
    assert_eq!(Cgroup::locate(mount.path(), groups, 8, StepId::from_slurm(0)), None);
}

#[test]
fn an_older_kernel_gives_what_it_can() {
    let mount = mount_with(&[
        (
            "s/s5K1ABC/step_batch/user/memory.stat",
            "anon 100\nfile 700\nkernel_stack 10\nshmem 200\nanon_thp 9\n",
        ),
        (
            "s/s5K1ABC/step_batch/user/io.pressure",
            "some avg10=0.00 avg60=0.00 avg300=0.00 total=1500\nfull total=9\n",
        ),
    ]);
    let cgroup =
        Cgroup::locate(mount.path(), "0::/s/s5K1ABC/step_batch/user/task_0\n", 7, StepId::BATCH).unwrap();
    let expected = CgroupReading {
        memory: Some(CgroupMemory { needed: 310, cache: 500, ..CgroupMemory::default() }),
        counters: Usage { io_stall: Some(Millis(2)), ..Usage::default() },
        ..CgroupReading::default()
    };
    assert_eq!(cgroup.read(), expected);
    assert!(PeakWatch::open(&cgroup).is_none());
}

#[test]
fn a_step_without_processes_is_found_beside_slurmstepd() {
    let beside = |groups| Cgroup::beside(Path::new("/c"), groups, 7, StepId::EXTERN);
    assert_eq!(
        beside("0::/s/s5K1ABC/step_extern/slurm\n"),
        Some(Cgroup::V2("/c/s/s5K1ABC/step_extern/user".into()))
    );
    assert_eq!(beside("0::/system.slice/slurmd.service\n"), None);
    let Some(Cgroup::V1 { memory, .. }) = beside("4:freezer:/slurm/uid_5/job_7\n0::/\n") else { panic!() };
    assert_eq!(memory, Path::new("/c/memory/slurm/uid_5/job_7/step_extern"));
}

#[test]
fn a_component_of_a_heterogeneous_step_is_its_step() {
    let locate = |groups| Cgroup::locate(Path::new("/c"), groups, 7, StepId::from_slurm(1));
    assert_eq!(locate("0::/job_7/step_1+2/user/task_0\n"), Some(Cgroup::V2("/c/job_7/step_1+2/user".into())));
    assert!(locate("5:memory:/slurm/uid_5/job_7/step_1+2/task_0\n").is_some());
    assert_eq!(locate("0::/job_7/step_12/user/task_0\n"), None);
}
