//! AMD's cards, through the files that the amdgpu driver keeps in sysfs.

use std::{fs, path::PathBuf, time::Instant};

use sledger_record::Method;

use super::{Device, GpuReading};
use crate::probe::{Pid, file};

pub struct AmdDevice {
    folder: PathBuf,
    /// In microwatts. Which file a card has depends on its generation.
    power: Option<PathBuf>,
    /// The driver has no counter of energy, so the power is added up: the latest reading, and the millijoules until it.
    latest: Option<(Instant, u64)>,
    millijoules: f64,
    is_shared: bool,
}

impl AmdDevice {
    pub fn open([major, minor]: [u32; 2], is_shared: bool) -> Result<Self, String> {
        let folder = PathBuf::from(format!("/sys/dev/char/{major}:{minor}/device"));
        if !["gpu_busy_percent", "mem_info_vram_used"].iter().any(|name| folder.join(name).exists()) {
            return Err(format!("{} has no gpu_busy_percent, as a card of AMD's would", folder.display()));
        }
        let monitors = fs::read_dir(folder.join("hwmon")).into_iter().flatten().flatten();
        let mut powers =
            monitors.flat_map(|it| ["power1_average", "power1_input"].map(|name| it.path().join(name)));
        let power = powers.find(|power| power.exists());
        Ok(Self { folder, power, latest: None, millijoules: 0.0, is_shared })
    }

    fn add_up_power(&mut self) -> Option<u64> {
        let now = (Instant::now(), file::number(self.power.as_ref()?)?);
        if let Some((then, before)) = self.latest.replace(now) {
            self.millijoules += (before as f64 + now.1 as f64) / 2000.0 * (now.0 - then).as_secs_f64();
        }
        Some(self.millijoules as u64)
    }
}

impl Device for AmdDevice {
    fn read(&mut self, _: &[Pid]) -> GpuReading {
        let nothing = GpuReading { method: Some(Method::Sysfs), ..GpuReading::default() };
        if self.is_shared {
            return nothing;
        }
        GpuReading {
            busy_percent: file::number(self.folder.join("gpu_busy_percent"))
                .and_then(|it| it.try_into().ok()),
            memory: file::number(self.folder.join("mem_info_vram_used")),
            millijoules: self.add_up_power(),
            ..nothing
        }
    }
}
