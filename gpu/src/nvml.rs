//! NVIDIA's cards and their MIG slices, through its management library, which is loaded at run time.

use std::fs;

use nvml_wrapper::{
    EventSet, Nvml,
    bitmasks::{device::ThrottleReasons, event::EventTypes},
    enums::{device::UsedGpuMemory, event::XidError},
};

use crate::{Allocation, Card, Device, GpuReading, Held, Installed, Pid, activity::Activity, is_spinning};

/// The driver lists every card here, even those that a device cgroup hides.
const INSTALLED: &str = "/proc/driver/nvidia/gpus";

/// A card that fails may report errors without end.
const MOST_EVENTS: usize = 8;

pub type Handle = nvml_wrapper::Device<'static>;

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
    activity: Option<Activity>,
    errors: Option<EventSet<'static>>,
}

/// Each card, or in its place its MIG slices.
pub fn installed() -> Result<Vec<Installed>, String> {
    let (driver, mut all) = (Driver::start()?, Vec::new());
    for (index, minor) in &driver.cards {
        let describe = |error| format!("NVML cannot name /dev/nvidia{minor}: {error}");
        let card = driver.nvml.device_by_index(*index).map_err(describe)?;
        if !is_sliced(&card) {
            all.push(Installed::new(card.uuid().map_err(describe)?, Card::Nvidia(*minor), None));
        }
        for uuid in slices(&card).filter_map(|slice| slice.uuid().ok()) {
            all.push(Installed::new(uuid.clone(), Card::Nvidia(*minor), Some(uuid)));
        }
    }
    Ok(all)
}

fn is_sliced(card: &Handle) -> bool {
    card.mig_mode().is_ok_and(|mode| mode.current != 0)
}

/// How many slices it can have.
fn room(card: &Handle) -> u32 {
    if is_sliced(card) { card.mig_device_count().unwrap_or(0).min(64) } else { 0 }
}

fn slices(card: &Handle) -> impl Iterator<Item = Handle> {
    (0..room(card)).filter_map(|index| card.mig_device_by_index(index).ok())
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
        let open = || found.and_then(|(index, _)| self.nvml.device_by_index(*index).ok());
        let card = open().ok_or(format!("NVML does not show /dev/nvidia{minor}"))?;
        let is_shared = allocation.is_shared;
        let activity = |slice| Activity::open(open().filter(|_| !is_shared)?, slice);
        if !is_sliced(&card) {
            // On a card that several jobs use, an error may be another's.
            let events = (!is_shared).then(|| self.nvml.create_event_set().ok()).flatten();
            let errors =
                events.and_then(|set| card.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok());
            let activity = activity(None);
            return Ok(NvidiaDevice {
                handle: card,
                slice: None,
                is_whole: true,
                is_shared,
                activity,
                errors,
            });
        }
        // A user can set the UUID where Slurm does not, so only the slices of Slurm's card are searched.
        let handle = slices(&card).find(|slice| held.slice.is_some() && slice.uuid().ok() == held.slice);
        let handle = handle.ok_or(format!(
            "/dev/nvidia{minor} is in MIG mode, and CUDA_VISIBLE_DEVICES names none of its slices"
        ))?;
        let slice = handle.attributes().ok().map(|it| [it.compute_instance_slice_count, room(&card)]);
        let activity = activity(Some(&handle));
        Ok(NvidiaDevice { handle, slice, is_whole: false, is_shared, activity, errors: None })
    }
}

impl NvidiaDevice {
    /// Most figures are the whole card's.
    fn own_card(&self) -> Option<&Handle> {
        Some(&self.handle).filter(|_| self.is_whole && !self.is_shared)
    }

    fn xids(&self) -> Option<Vec<u16>> {
        let events = self.errors.as_ref()?;
        let waiting = (0..MOST_EVENTS).map_while(|_| events.wait(0).ok());
        let xid = |error| if let Some(XidError::Value(xid)) = error { u16::try_from(xid).ok() } else { None };
        Some(waiting.filter_map(|event| xid(event.event_data)).collect())
    }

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
    fn read(&mut self, processes: &[Pid]) -> GpuReading {
        let [with_work, sm, tensor, memory] = self.activity.as_mut().map(Activity::read).unwrap_or_default();
        let card = self.own_card();
        let rates = card.and_then(|card| card.utilization_rates().ok());
        let reasons = card.and_then(|card| card.current_throttle_reasons().ok());
        let harmful = ThrottleReasons::HW_SLOWDOWN
            | ThrottleReasons::HW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN
            | ThrottleReasons::SW_THERMAL_SLOWDOWN;
        let power =
            || Some(f64::from(card?.power_usage().ok()?) / f64::from(card?.enforced_power_limit().ok()?));
        let of_slice = with_work.filter(|percent| *percent >= 0.0).map(|percent| percent.round() as u32);
        GpuReading {
            busy_percent: rates.as_ref().map(|rates| rates.gpu).or(of_slice),
            memory: match self.is_shared {
                true => self.memory_of(processes),
                false => self.handle.memory_info().ok().map(|memory| memory.used),
            },
            is_throttled: reasons.as_ref().map(|reasons| reasons.intersects(harmful)),
            is_power_capped: reasons.map(|reasons| reasons.contains(ThrottleReasons::SW_POWER_CAP)),
            sm_activity: sm,
            tensor_activity: tensor,
            memory_activity: memory.or(rates.as_ref().map(|rates| rates.memory.into())),
            is_spinning: rates.and_then(|rates| is_spinning(rates.gpu, rates.memory, power)),
            ..self.read_counters()
        }
    }

    fn read_counters(&mut self) -> GpuReading {
        GpuReading {
            xids: self.xids(),
            millijoules: self.own_card().and_then(|card| card.total_energy_consumption().ok()),
            slice: self.slice,
            ..GpuReading::default()
        }
    }
}
