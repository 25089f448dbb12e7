//! NVIDIA's management library, loaded at run time. Any call here may hang, so no hook makes one.

use std::fs;

use nvml_wrapper::{Device, Nvml};

use super::{
    GpuReading,
    mapping::{self, PciAddress, Visible},
};

/// The driver lists every GPU here, even those that a device cgroup hides.
const INSTALLED: &str = "/proc/driver/nvidia/gpus";

pub struct Devices(Vec<Device<'static>>);

impl Devices {
    /// One for each of Slurm's indices. An error is the cause, for Slurm's log.
    pub fn open(indices: &[u32]) -> Result<Self, String> {
        let describe = |error| format!("cannot use libnvidia-ml.so.1: {error}");
        // It is never shut down or unloaded: that could hang too, and Slurm may be using it as well.
        let nvml: &Nvml = Box::leak(Box::new(Nvml::init().map_err(describe)?));
        let all = (0..nvml.device_count().map_err(describe)?).map(|index| nvml.device_by_index(index).ok());
        let mut devices: Vec<Option<Device>> = all.filter(Option::is_some).collect();
        let visible: Vec<Visible> = devices.iter().flatten().map(identify).collect();
        let chosen = mapping::choose(indices, &visible, &installed())
            .and_then(|positions| positions.into_iter().map(|position| devices[position].take()).collect());
        chosen.map(Self).ok_or_else(|| {
            format!(
                "cannot tell which of NVML's {} devices are Slurm's {indices:?}, or one is in MIG mode",
                visible.len()
            )
        })
    }

    pub fn read(&self) -> Vec<GpuReading> {
        let read = |device: &Device| GpuReading {
            busy_percent: device.utilization_rates().ok().map(|rates| rates.gpu),
            memory: device.memory_info().ok().map(|memory| memory.used),
            millijoules: device.total_energy_consumption().ok(),
        };
        self.0.iter().map(read).collect()
    }
}

fn identify(device: &Device) -> Visible {
    Visible {
        address: device.pci_info().ok().map(|pci| [pci.domain, pci.bus, pci.device]),
        minor: device.minor_number().ok(),
        is_split: device.mig_mode().is_ok_and(|mode| mode.current != 0),
    }
}

fn installed() -> Vec<PciAddress> {
    let entries = fs::read_dir(INSTALLED).into_iter().flatten().flatten();
    let mut addresses: Vec<_> =
        entries.filter_map(|entry| mapping::parse_address(entry.file_name().to_str()?)).collect();
    addresses.sort_unstable();
    addresses
}
