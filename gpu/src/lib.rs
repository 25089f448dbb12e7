//! The GPUs that a step holds, and what they did meanwhile. Any call to a driver may hang, so no hook may make one.

mod activity;
mod allocation;
mod amd;
mod nvml;

use sledger_record::Method;

pub use self::allocation::{Allocation, Card, DeviceFile, Held};

type Pid = u32;

/// One device at one moment. What it does not tell is `None`.
#[derive(Clone, Debug, Default)]
pub struct GpuReading {
    pub busy_percent: Option<u32>,
    pub memory: Option<u64>,
    /// Since some moment in the past.
    pub millijoules: Option<u64>,
    /// Of a MIG slice: its part of the card, as a numerator and a denominator.
    pub slice: Option<[u32; 2]>,
    /// `None` for NVML.
    pub method: Option<Method>,
    /// Whether heat or the power supply slows its clock, and whether its power limit does.
    pub is_throttled: Option<bool>,
    pub is_power_capped: Option<bool>,
    /// In percent.
    pub sm_activity: Option<f64>,
    pub tensor_activity: Option<f64>,
    pub memory_activity: Option<f64>,
    /// It reads as fully busy and does next to nothing, as while a kernel waits for a rank that is gone.
    pub is_spinning: Option<bool>,
    /// The Xid errors since the reading before. `None` if it reports none of any kind.
    pub xids: Option<Vec<u16>>,
}

/// `power` gives the share of its limit that the card draws. A kernel that computes without its memory draws much.
fn is_spinning(busy_percent: u32, memory_percent: u32, power: impl FnOnce() -> Option<f64>) -> Option<bool> {
    Some(busy_percent >= 99 && memory_percent == 0 && power()? < 0.4)
}

/// A card of this node, or a MIG slice of one.
#[derive(Clone, Debug)]
pub struct Installed {
    /// What its maker's tool knows it by: a UUID, or a PCI address.
    pub id: String,
    /// As if a step held only this.
    pub allocation: Allocation,
}

impl Installed {
    fn new(id: String, card: Card, slice: Option<String>) -> Self {
        let held = vec![Held { card: Some(card), slice, ..Held::default() }];
        Self { id, allocation: Allocation { held, ..Allocation::default() } }
    }
}

pub use self::{amd::installed as installed_of_amd, nvml::installed as installed_of_nvidia};

pub trait Device {
    /// `processes` are the step's, in order.
    fn read(&mut self, processes: &[Pid]) -> GpuReading;

    /// For the moments at a step's two ends, when the device's present state says nothing of the step.
    fn read_counters(&mut self) -> GpuReading;
}

/// One for each GPU held. An error is the cause, for Slurm's log.
pub fn open(allocation: &Allocation) -> Result<Vec<Box<dyn Device>>, String> {
    let mut driver = None;
    let open = |held: &Held| -> Result<Box<dyn Device>, String> {
        Ok(
            match held.card.ok_or(format!("Slurm did not tell the device file of its GPU {}", held.index))? {
                Card::Drm(device) => Box::new(amd::AmdDevice::open(device, allocation)?),
                Card::Nvidia(minor) => {
                    let driver = match &mut driver {
                        Some(driver) => driver,
                        none => none.insert(nvml::Driver::start()?),
                    };
                    Box::new(driver.device(minor, held, allocation)?)
                }
            },
        )
    };
    allocation.held.iter().map(open).collect()
}
