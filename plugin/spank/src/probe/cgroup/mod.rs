//! The cgroup that Slurm made for the step, in either version of the interface.

pub mod counters;

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use sledger_record::{Method, StepId, Usage};

use super::{BothWays, Cpu, Pid, file, storage};
use crate::os;

const MOUNT: &str = "/sys/fs/cgroup";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cgroup {
    /// The step's `user` group. The levels above it include slurmstepd.
    V2(PathBuf),
    /// The step's group in each hierarchy. Which of them Slurm makes depends on its plugins.
    V1 { memory: PathBuf, cpuacct: PathBuf, freezer: PathBuf },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CgroupReading {
    pub cpu: Option<Cpu>,
    pub memory: Option<CgroupMemory>,
    /// The figures in [`counters`]. All others are absent.
    pub counters: Usage,
    /// Only where the site has had Slurm turn on the `io` controller.
    pub disks: Option<BothWays>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CgroupMemory {
    /// What the kernel cannot take back without swapping, and what it has swapped.
    pub needed: u64,
    /// The part of that in swap.
    pub swapped: u64,
    /// The rest of what is charged to the group: file pages, and the kernel's own caches.
    pub cache: u64,
    /// The kernel's peak of both together.
    pub peak: Option<u64>,
    /// The same since the previous sample.
    pub recent_peak: Option<u64>,
    /// The most anonymous memory that the group's page faults so far can have made.
    pub faulted: Option<u64>,
}

impl Cgroup {
    pub fn of_task(task: Pid, stepd: Pid, job: u32, step: StepId) -> Option<Self> {
        let of_task = groups_of(task)?;
        let found = Self::locate(Path::new(MOUNT), &of_task, job, step)?;
        // A Slurm that makes no cgroups may itself be running in a step of another Slurm.
        (matches!(found, Self::V1 { .. }) || groups_of(stepd)? != of_task).then_some(found)
    }

    /// For an extern step, which from Slurm 25.05 on has no process until one is adopted.
    pub fn of_empty_step(stepd: Pid, job: u32, step: StepId) -> Option<Self> {
        Self::beside(Path::new(MOUNT), &groups_of(stepd)?, job, step)
    }

    /// In version 1, slurmstepd is in the job's group or the step's.
    fn beside(mount: &Path, groups_of_stepd: &str, job: u32, step: StepId) -> Option<Self> {
        each_group(groups_of_stepd).find_map(|(is_v2, group)| match is_v2 {
            true => (group.ends_with("slurm") && is_of_step(group.parent()?, step))
                .then(|| Self::V2(mount.join(group).with_file_name("user"))),
            false => is_of_job(group, job).then(|| Self::v1(mount, &group.join(format!("step_{step}")))),
        })
    }

    fn locate(mount: &Path, groups: &str, job: u32, step: StepId) -> Option<Self> {
        each_group(groups).find_map(|(is_v2, group)| match (is_v2, group.parent()?) {
            (true, parent) => {
                (group.ends_with("user") && is_of_step(parent, step)).then(|| Self::V2(mount.join(group)))
            }
            (false, parent) => {
                (is_of_step(group, step) && is_of_job(parent, job)).then(|| Self::v1(mount, group))
            }
        })
    }

    fn v1(mount: &Path, group: &Path) -> Self {
        let [memory, cpuacct, freezer] =
            ["memory", "cpuacct", "freezer"].map(|name| mount.join(name).join(group));
        Self::V1 { memory, cpuacct, freezer }
    }

    pub fn method(&self) -> Method {
        match self {
            Self::V2(_) => Method::CgroupV2,
            Self::V1 { .. } => Method::CgroupV1,
        }
    }

    pub fn members(&self) -> Vec<Pid> {
        let top = match self {
            Self::V2(user) => Some(user),
            Self::V1 { memory, cpuacct, freezer } => {
                [freezer, memory, cpuacct].into_iter().find(|top| top.exists())
            }
        };
        let groups = top.into_iter().flat_map(|top| with_subgroups(top));
        groups.flat_map(|group| file::pids(group.join("cgroup.procs"))).collect()
    }

    /// Without the counters.
    pub fn glance(&self) -> CgroupReading {
        let (cpu, memory) = match self {
            Self::V2(user) => (v2_cpu(user), v2_memory(user)),
            Self::V1 { memory, cpuacct, .. } => (v1_cpu(cpuacct), v1_memory(memory)),
        };
        CgroupReading { cpu, memory, ..CgroupReading::default() }
    }

    pub fn read(&self) -> CgroupReading {
        let disks = match self {
            Self::V2(user) => file::read(user.join("io.stat")).map(|text| storage::of_cgroup(&text)),
            Self::V1 { .. } => None,
        };
        CgroupReading { counters: counters::read(self), disks, ..self.glance() }
    }
}

fn groups_of(pid: Pid) -> Option<String> {
    file::read(format!("/proc/{pid}/cgroup"))
}

/// A process's groups and all above them, each with whether it is of version 2.
fn each_group(groups: &str) -> impl Iterator<Item = (bool, &Path)> {
    let lines = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    lines.flat_map(|(controllers, path)| {
        Path::new(path).ancestors().map(|group| (controllers.is_empty(), group))
    })
}

/// A component of a heterogeneous step is named like `step_0+1`.
fn is_of_step(group: &Path, step: StepId) -> bool {
    let name = group.file_name().and_then(|name| name.to_str()?.split('+').next());
    name == Some(&format!("step_{step}"))
}

fn is_of_job(group: &Path, job: u32) -> bool {
    group.ends_with(format!("job_{job}"))
}

fn with_subgroups(top: &Path) -> Vec<PathBuf> {
    let mut groups = vec![top.to_owned()];
    let mut next = 0;
    while let Some(group) = groups.get(next) {
        let entries = fs::read_dir(group).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        groups.extend(folders.map(|entry| entry.path()));
        next += 1;
    }
    groups
}

fn v2_cpu(group: &Path) -> Option<Cpu> {
    let stat = file::read(group.join("cpu.stat"))?;
    let time = |name| file::field(&stat, name).map(Duration::from_micros);
    Some(Cpu { total: time("usage_usec")?, system: time("system_usec")? })
}

fn v2_memory(group: &Path) -> Option<CgroupMemory> {
    // Before the cache, so that a cache that grows meanwhile is not taken for a spike.
    let peak = file::number(group.join("memory.peak"));
    let stat = file::read(group.join("memory.stat"))?;
    let field = |name| file::field(&stat, name);
    let kernel =
        ["kernel_stack", "pagetables", "slab_unreclaimable"].into_iter().filter_map(field).sum::<u64>();
    // A page that was read back keeps its place in swap, and is counted in both.
    let swapped = file::number(group.join("memory.swap.current"))
        .unwrap_or(0)
        .saturating_sub(field("swapcached").unwrap_or(0));
    let page = os::page_size();
    // A huge page is as large as one page of eight-byte entries can map.
    let huge_pages = field("thp_fault_alloc").unwrap_or(0).saturating_mul(page / 8);
    Some(CgroupMemory {
        needed: field("anon")? + field("shmem")? + kernel + swapped,
        swapped,
        cache: field("file")?.saturating_sub(field("shmem")?) + field("slab_reclaimable").unwrap_or(0),
        peak,
        recent_peak: None,
        faulted: field("pgfault").map(|faults| faults.saturating_add(huge_pages).saturating_mul(page)),
    })
}

fn v1_cpu(group: &Path) -> Option<Cpu> {
    let total = Duration::from_nanos(file::number(group.join("cpuacct.usage"))?);
    let ticks = file::read(group.join("cpuacct.stat"))?;
    let (user, system) = (file::field(&ticks, "user")?, file::field(&ticks, "system")?);
    Some(Cpu { total, system: total.mul_f64(system as f64 / (user + system).max(1) as f64) })
}

fn v1_memory(group: &Path) -> Option<CgroupMemory> {
    // The first is there only where the kernel accounts for swap.
    let peak = ["memory.memsw.max_usage_in_bytes", "memory.max_usage_in_bytes"];
    let peak = peak.into_iter().find_map(|name| file::number(group.join(name)));
    let stat = file::read(group.join("memory.stat"))?;
    let field = |name| file::field(&stat, name);
    let shared = field("total_shmem").unwrap_or(0);
    let swapped = field("total_swap").unwrap_or(0);
    let kernel = file::number(group.join("memory.kmem.max_usage_in_bytes")).unwrap_or(0);
    Some(CgroupMemory {
        needed: field("total_rss")? + shared + swapped,
        swapped,
        cache: field("total_cache")?.saturating_sub(shared) + kernel,
        peak,
        ..CgroupMemory::default()
    })
}

/// From Linux 6.12, a write to `memory.peak` restarts the peak for that open file, and for nobody else.
pub struct PeakWatch(File);

impl PeakWatch {
    pub fn open(cgroup: &Cgroup) -> Option<Self> {
        let Cgroup::V2(user) = cgroup else { return None };
        File::options().read(true).write(true).open(user.join("memory.peak")).ok().map(Self)
    }

    /// The peak since the last call.
    pub fn take(&self) -> Option<u64> {
        let mut text = [0; 32];
        let length = self.0.read_at(&mut text, 0).ok()?;
        self.0.write_at(b"reset", 0).ok()?;
        str::from_utf8(&text[..length]).ok()?.trim().parse().ok()
    }
}

#[cfg(test)]
mod tests;
