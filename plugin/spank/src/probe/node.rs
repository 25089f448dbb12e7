//! The whole node: its memory, its CPU time, and its processors' energy.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use super::file;
use crate::os;

const POWERCAP: &str = "/sys/class/powercap";

/// In use, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeMemory {
    /// Anonymous and shared memory.
    pub ordinary: u64,
    /// Of the default size. `None` if the node keeps none.
    pub huge_pages: Option<u64>,
}

impl NodeMemory {
    pub fn read() -> Option<Self> {
        let text = file::read("/proc/meminfo")?;
        let (size, count) = (|name| file::kib_field(&text, name), |name| file::field(&text, name));
        let huge_pages = || {
            let kept = count("HugePages_Total:").filter(|kept| *kept > 0)?;
            kept.saturating_sub(count("HugePages_Free:")?).checked_mul(size("Hugepagesize:")?)
        };
        Some(Self { ordinary: size("AnonPages:")? + size("Shmem:")?, huge_pages: huge_pages() })
    }

    pub fn total(self) -> u64 {
        self.ordinary.saturating_add(self.huge_pages.unwrap_or(0))
    }
}

/// RAPL's counters at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meter {
    /// For each package: its microjoules, and the value at which they start again from 0.
    pub packages: Vec<(u64, u64)>,
    /// The CPU time of all that has run on the node.
    pub busy: Duration,
}

/// The zones of the processor packages. Those of cores lie within these, and `psys` around them.
pub struct Packages(Vec<(PathBuf, u64)>);

impl Packages {
    /// Touches no counter, so it cannot hang.
    pub fn may_exist() -> bool {
        Path::new(POWERCAP).join("intel-rapl:0").exists()
    }

    pub fn find() -> Option<Self> {
        let zones = fs::read_dir(POWERCAP).ok()?.flatten();
        let zones = zones.filter(|zone| zone.file_name().to_string_lossy().starts_with("intel-rapl:"));
        let mut packages = Vec::new();
        for zone in zones.map(|zone| zone.path()) {
            if file::read(zone.join("name"))?.starts_with("package") {
                packages.push((zone.join("energy_uj"), file::number(zone.join("max_energy_range_uj"))?));
            }
        }
        (!packages.is_empty()).then_some(Self(packages))
    }

    pub fn read(&self) -> Option<Meter> {
        let packages = self.0.iter().map(|(counter, range)| Some((file::number(counter)?, *range)));
        Some(Meter { packages: packages.collect::<Option<_>>()?, busy: busy(&file::read("/proc/stat")?)? })
    }
}

fn busy(stat: &str) -> Option<Duration> {
    let ticks = stat.lines().next()?.split_whitespace().skip(1).map(|ticks| ticks.parse::<u64>().ok());
    let &[user, nice, system, _idle, _io_wait, irq, soft_irq, ..] = &ticks.collect::<Option<Vec<_>>>()?[..]
    else {
        return None;
    };
    Some(os::clock_tick().mul_f64((user + nice + system + irq + soft_irq) as f64))
}
