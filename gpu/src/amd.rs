//! AMD's cards, through the files that the amdgpu driver keeps in sysfs.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::Instant,
};

use sledger_record::Method;

use crate::{Allocation, Card, Device, GpuReading, Installed, Pid, is_spinning};

const DEVICES: &str = "/sys/dev/char";

/// The PCI ids of the MI250X and MI250. Each of their two dies is a GPU, and one reports the power of both.
const TWO_DIES: [&str; 2] = ["0x7408", "0x740c"];

pub struct AmdDevice {
    folder: PathBuf,
    /// The file with the microwatts, and how many GPUs draw those.
    power: Option<(PathBuf, u64)>,
    /// The driver has no counter of energy, so the power is added up: the latest reading, and the millijoules until it.
    latest: Option<(Instant, u64)>,
    millijoules: f64,
    is_shared: bool,
}

impl AmdDevice {
    pub fn open(device: [u32; 2], allocation: &Allocation) -> Result<Self, String> {
        let folder = folder_of(device);
        if !["gpu_busy_percent", "mem_info_vram_used"].iter().any(|name| folder.join(name).exists()) {
            return Err(format!("{} has no gpu_busy_percent, as a card of AMD's would", folder.display()));
        }
        let power = match has_two_dies(&folder) {
            true => power_of_both_dies(&folder, allocation).map(|file| (file, 2)),
            false => power_file(&folder).map(|file| (file, 1)),
        };
        // The first partition of an MI300 has the files of the whole card.
        let is_divided = text(folder.join("current_compute_partition"))
            .is_some_and(|mode| ["DPX", "TPX", "QPX", "CPX"].contains(&mode.trim()));
        Ok(Self {
            folder,
            power,
            latest: None,
            millijoules: 0.0,
            is_shared: allocation.is_shared || is_divided,
        })
    }

    fn add_up_power(&mut self) -> Option<u64> {
        let (power, gpus) = self.power.as_ref()?;
        let now = (Instant::now(), number::<u64>(power)? / gpus);
        if let Some((then, before)) = self.latest.replace(now) {
            self.millijoules += (before as f64 + now.1 as f64) / 2000.0 * (now.0 - then).as_secs_f64();
        }
        Some(self.millijoules as u64)
    }
}

fn text(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok()
}

fn number<T: std::str::FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.trim().parse().ok()
}

/// By their render nodes, which are the files that gres.conf names.
pub fn installed() -> Vec<Installed> {
    let card = |minor| {
        let folder =
            Some(folder_of([226, minor])).filter(|folder| folder.join("gpu_busy_percent").exists())?;
        Some(Installed::new(
            folder.file_name()?.to_string_lossy().into_owned(),
            Card::Drm([226, minor]),
            None,
        ))
    };
    (128..256).filter_map(card).collect()
}

fn folder_of([major, minor]: [u32; 2]) -> PathBuf {
    let link = PathBuf::from(format!("{DEVICES}/{major}:{minor}/device"));
    link.canonicalize().unwrap_or(link)
}

/// Which one a card has depends on its generation.
fn power_file(folder: &Path) -> Option<PathBuf> {
    let monitors = fs::read_dir(folder.join("hwmon")).into_iter().flatten().flatten();
    let mut powers =
        monitors.flat_map(|it| ["power1_average", "power1_input"].map(|name| it.path().join(name)));
    powers.find(|power| power.exists())
}

fn has_two_dies(folder: &Path) -> bool {
    text(folder.join("device")).is_some_and(|id| TWO_DIES.contains(&id.trim()))
}

/// `None` unless the step holds the card's other die too: nothing tells what each of them draws.
fn power_of_both_dies(die: &Path, allocation: &Allocation) -> Option<PathBuf> {
    let is_of_drm = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"226:");
    let devices = fs::read_dir(DEVICES).ok()?.flatten().filter(is_of_drm);
    let folders = devices.filter_map(|entry| entry.path().join("device").canonicalize().ok());
    let dies = BTreeSet::from_iter(folders.filter(|folder| has_two_dies(folder)));
    // A folder is named by its PCI address, and a card's dies are neighbours on the bus.
    let mut dies = Vec::from_iter(dies);
    dies.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    let card = dies.chunks_exact(2).find(|card| card.iter().any(|own| own == die))?;
    let is_held = |die: &PathBuf| {
        allocation.held.iter().any(|held| matches!(held.card, Some(Card::Drm(it)) if folder_of(it) == *die))
    };
    // The other die gives 0, or in newer kernels an error.
    let powers = card.iter().filter_map(|die| power_file(die)).filter(|power| number(power) > Some(0_u64));
    let [power] = Vec::from_iter(powers).try_into().ok()?;
    card.iter().all(is_held).then_some(power)
}

impl Device for AmdDevice {
    fn read(&mut self, _: &[Pid]) -> GpuReading {
        if self.is_shared {
            return self.read_counters();
        }
        let [busy, memory] =
            ["gpu_busy_percent", "mem_busy_percent"].map(|name| number(self.folder.join(name)));
        let power = || {
            let file = &self.power.as_ref()?.0;
            Some(number::<f64>(file)? / number::<f64>(file.with_file_name("power1_cap"))?)
        };
        GpuReading {
            busy_percent: busy,
            memory: number(self.folder.join("mem_info_vram_used")),
            memory_activity: memory.map(f64::from),
            is_spinning: busy.zip(memory).and_then(|(busy, memory)| is_spinning(busy, memory, power)),
            ..self.read_counters()
        }
    }

    fn read_counters(&mut self) -> GpuReading {
        let millijoules = (!self.is_shared).then(|| self.add_up_power()).flatten();
        GpuReading { millijoules, method: Some(Method::Sysfs), ..GpuReading::default() }
    }
}
