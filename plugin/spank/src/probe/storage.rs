//! What has reached disks and file servers: from a cgroup, or from the whole node.

use std::{
    collections::BTreeMap,
    fs,
    ops::Add,
    path::{Path, PathBuf},
};

use super::file;

/// Lustre has moved its clients' counters from the first to the second. Those of `llite` would count cached reads.
const LUSTRE: [&str; 2] = ["/proc/fs/lustre/osc", "/sys/kernel/debug/lustre/osc"];

const SECTOR: u64 = 512;

/// Reading, or writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traffic {
    pub bytes: u64,
    pub requests: u64,
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            requests: self.requests.saturating_add(other.requests),
        }
    }
}

/// Reading, and writing.
pub type BothWays = [Traffic; 2];

fn sum(each: impl Iterator<Item = BothWays>) -> BothWays {
    each.fold(BothWays::default(), |sum, next| [sum[0] + next[0], sum[1] + next[1]])
}

/// By disk, file system or server.
type Counters = BTreeMap<String, BothWays>;

/// The counters of the node's disks, of NFS and of Lustre.
pub struct NodeStorage([Counters; 3]);

impl NodeStorage {
    pub fn read() -> Self {
        let of_mounts = |name| file::read(format!("/proc/self/{name}")).unwrap_or_default();
        let statistics = of_mounts("mountstats");
        let mounts = if statistics.contains("fstype nfs") { of_mounts("mountinfo") } else { String::new() };
        Self([disks(), nfs(&statistics, &mounts), lustre()])
    }

    /// Of each of the three kinds.
    pub fn since(&self, before: &Self) -> [BothWays; 3] {
        let growth = |kind: usize| {
            sum(self.0[kind].iter().map(|(name, now)| {
                let before = before.0[kind].get(name).copied().unwrap_or_default();
                [0, 1].map(|way| Traffic {
                    bytes: now[way].bytes.saturating_sub(before[way].bytes),
                    requests: now[way].requests.saturating_sub(before[way].requests),
                })
            }))
        };
        [0, 1, 2].map(growth)
    }
}

fn entries(folder: &str) -> impl Iterator<Item = (String, PathBuf)> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    found.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

/// A volume of LVM or RAID passes its requests on to disks, where they are counted again.
fn is_disk(folder: &Path) -> bool {
    folder.join("device").exists()
}

fn numbers(text: &str) -> Vec<u64> {
    text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

fn disks() -> Counters {
    let read = |(name, folder): (String, PathBuf)| {
        // So is each of the paths to one NVMe disk.
        if !is_disk(&folder) || file::number(folder.join("hidden")) == Some(1) {
            return None;
        }
        // As in the kernel's Documentation/block/stat.rst.
        let [reads, _, sectors_read, _, writes, _, sectors_written, ..] =
            numbers(&file::read(folder.join("stat"))?)[..]
        else {
            return None;
        };
        let traffic =
            |(requests, sectors): (u64, u64)| Traffic { bytes: sectors.saturating_mul(SECTOR), requests };
        Some((name, [(reads, sectors_read), (writes, sectors_written)].map(traffic)))
    };
    entries("/sys/block").filter_map(read).collect()
}

/// From `mountstats` and `mountinfo`. Mounts of one file system share their counters, and a device number.
fn nfs(statistics: &str, mounts: &str) -> Counters {
    let device_at = BTreeMap::from_iter(mounts.lines().filter_map(|line| {
        let mut words = line.split(' ').skip(2);
        let device = words.next()?;
        Some((words.nth(1)?, device))
    }));
    let read = |mount: &str| {
        let (place, _) =
            mount.lines().next()?.split_once(" mounted on ")?.1.split_once(" with fstype nfs")?;
        let line = |label| mount.lines().find_map(|line| line.trim_start().strip_prefix(label)).map(numbers);
        let requests = |label| line(label).and_then(|counts| counts.first().copied()).unwrap_or(0);
        // Those before are what programs read and wrote, also from the cache.
        let [_, _, _, _, read, written, ..] = line("bytes:")?[..] else { return None };
        let reading =
            Traffic { bytes: read, requests: requests("READ:").saturating_add(requests("READ_PLUS:")) };
        Some((
            (*device_at.get(place)?).to_owned(),
            [reading, Traffic { bytes: written, requests: requests("WRITE:") }],
        ))
    };
    statistics.split("\ndevice ").filter_map(read).collect()
}

fn lustre() -> Counters {
    let read = |(name, folder): (String, PathBuf)| {
        Some((name, of_lustre_server(&file::read(folder.join("stats"))?)))
    };
    LUSTRE.into_iter().flat_map(entries).filter_map(read).collect()
}

/// A line is `read_bytes COUNT samples [bytes] LEAST MOST SUM`, and is missing until the first request.
fn of_lustre_server(statistics: &str) -> BothWays {
    ["read_bytes ", "write_bytes "].map(|label| {
        match statistics.lines().find_map(|line| line.strip_prefix(label)).map(numbers).as_deref() {
            Some(&[requests, _, _, bytes, ..]) => Traffic { bytes, requests },
            _ => Traffic::default(),
        }
    })
}

/// From `io.stat`, whose lines are like `259:0 rbytes=4096 wbytes=0 rios=1 wios=0`.
pub(super) fn of_cgroup(statistics: &str) -> BothWays {
    let read = |line: &str| {
        let device = line.split(' ').next()?;
        let count = |name| line.split(' ').find_map(|word| word.strip_prefix(name)?.parse().ok());
        let traffic = |bytes, requests| Some(Traffic { bytes: count(bytes)?, requests: count(requests)? });
        is_disk(&Path::new("/sys/dev/block").join(device))
            .then(|| Some([traffic("rbytes=", "rios=")?, traffic("wbytes=", "wios=")?]))?
    };
    sum(statistics.lines().filter_map(read))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_that_is_mounted_twice_counts_once_and_without_its_cached_reads() {
        let mount = |place| {
            format!(
                "device s:/x mounted on {place} with fstype nfs4 statvers=1.1\n\tbytes:\t9000 800 0 0 4096 700 1 1 \n\
                 \tper-op statistics\n\t        READ: 3 3 0 9 9 0 1 1 0\n\t       WRITE: 2 2 0 9 9 0 1 1 0\n\
                 \t    READLINK: 50 50 0 9 9 0 1 1 0\n\n"
            )
        };
        let statistics =
            format!("device proc mounted on /proc with fstype proc\n{}{}", mount("/a"), mount("/b"));
        let mounts = "30 1 0:44 / /a rw - nfs4 s:/x rw\n31 1 0:44 /b /b rw - nfs4 s:/x rw\n";
        let expected = [Traffic { bytes: 4096, requests: 3 }, Traffic { bytes: 700, requests: 2 }];
        assert_eq!(Vec::from_iter(nfs(&statistics, mounts).into_values()), [expected]);
    }
}
