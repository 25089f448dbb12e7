//! NVIDIA's cards and their MIG slices, through its management library, which is loaded at run time.

use std::fs;

use nvml_wrapper::{Nvml, enums::device::UsedGpuMemory};

use super::{Allocation, Device, GpuReading, allocation::Held};
use crate::probe::Pid;

/// The driver lists every card here, even those that a device cgroup hides.
const INSTALLED: &str = "/proc/driver/nvidia/gpus";

type Handle = nvml_wrapper::Device<'static>;

pub struct Driver {
    nvml: &'static Nvml,
    /// NVML's number and the device file's, of each card that slurmstepd may open, in the order of the bus.
    cards: Vec<(u32, u32)>,
}

pub struct NvidiaDevice {
    handle: Handle,
    /// Of a MIG slice.
    slice: Option<[u32; 2]>,
    is_whole: bool,
    is_shared: bool,
}

impl Driver {
    pub fn start() -> Result<Self, String> {
        let describe = |error| format!("cannot use libnvidia-ml.so.1: {error}");
        // It is never shut down or unloaded: that could hang too, and Slurm may be using it as well.
        let nvml: &Nvml = Box::leak(Box::new(Nvml::init().map_err(describe)?));
        let card = |index| Some((index, nvml.device_by_index(index).ok()?.minor_number().ok()?));
        Ok(Self { nvml, cards: (0..nvml.device_count().map_err(describe)?).filter_map(card).collect() })
    }

    pub fn device(&self, minor: u32, held: &Held, allocation: &Allocation) -> Result<NvidiaDevice, String> {
        // Where nothing confines a job, CUDA takes Slurm's numbers for places on the bus, whatever their files.
        let installed = fs::read_dir(INSTALLED).ok().map(Iterator::count);
        let is_unconfined = [installed, allocation.numbered_for_cuda] == [Some(self.cards.len()); 2];
        let found = match is_unconfined {
            true => self.cards.get(held.index as usize),
            false => self.cards.iter().find(|(_, its)| *its == minor),
        };
        let card = found.and_then(|(index, _)| self.nvml.device_by_index(*index).ok());
        let card = card.ok_or(format!("NVML does not show /dev/nvidia{minor}"))?;
        let is_shared = allocation.is_shared;
        if !card.mig_mode().is_ok_and(|mode| mode.current != 0) {
            return Ok(NvidiaDevice { handle: card, slice: None, is_whole: true, is_shared });
        }
        // A user can set the UUID where Slurm does not, so only the slices of Slurm's card are searched.
        let room = card.mig_device_count().unwrap_or(0).min(64);
        let mut slices = (0..room).filter_map(|index| card.mig_device_by_index(index).ok());
        let handle = slices.find(|slice| held.slice.is_some() && slice.uuid().ok() == held.slice);
        let handle = handle.ok_or(format!(
            "/dev/nvidia{minor} is in MIG mode, and CUDA_VISIBLE_DEVICES names none of its slices"
        ))?;
        let slice = handle.attributes().ok().map(|it| [it.compute_instance_slice_count, room]);
        Ok(NvidiaDevice { handle, slice, is_whole: false, is_shared })
    }
}

impl NvidiaDevice {
    /// `None` unless the driver knows one of them: in a container, it has other ids for them.
    fn memory_of(&self, processes: &[Pid]) -> Option<u64> {
        let all = self.handle.running_compute_processes().ok()?;
        let own = all.iter().filter(|process| processes.binary_search(&process.pid).is_ok());
        let sizes = own.map(|process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        });
        sizes.reduce(|a, b| a?.checked_add(b?))?
    }
}

impl Device for NvidiaDevice {
    /// Utilisation and energy are the whole card's.
    fn read(&mut self, processes: &[Pid]) -> GpuReading {
        let own_card = Some(&self.handle).filter(|_| self.is_whole && !self.is_shared);
        GpuReading {
            busy_percent: own_card.and_then(|card| card.utilization_rates().ok()).map(|rates| rates.gpu),
            memory: match self.is_shared {
                true => self.memory_of(processes),
                false => self.handle.memory_info().ok().map(|memory| memory.used),
            },
            millijoules: own_card.and_then(|card| card.total_energy_consumption().ok()),
            slice: self.slice,
            method: None,
        }
    }
}
