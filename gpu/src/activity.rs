//! What NVIDIA's cards tell from Hopper on, also of a MIG slice: how busy their parts are. NVML calls this GPM.

#![allow(unsafe_code, reason = "nvml-wrapper lacks one call")]

use std::time::{Duration, Instant};

use nvml_wrapper::{
    enums::gpm::GpmMetricId,
    gpm::{GpmSample, gpm_metrics_get},
};

use crate::nvml::Handle;

const METRICS: [GpmMetricId; 4] =
    [GpmMetricId::GraphicsUtil, GpmMetricId::SmUtil, GpmMetricId::AnyTensorUtil, GpmMetricId::DramBwUtil];

/// NVML wants two samples to be more than this apart.
const LEAST_GAP: Duration = Duration::from_millis(100);

pub struct Activity {
    card: Handle,
    /// Of a slice.
    instance: Option<u32>,
    before: Option<(Instant, GpmSample<'static>)>,
    latest: [Option<f64>; 4],
}

impl Activity {
    /// `None` if the card cannot tell.
    pub fn open(card: Handle, slice: Option<&Handle>) -> Option<Self> {
        let instance = match slice {
            Some(slice) => Some(instance_of(slice)?),
            None => None,
        };
        let mut activity =
            card.gpm_support().ok()?.then_some(Self { card, instance, before: None, latest: [None; 4] })?;
        activity.read();
        Some(activity)
    }

    /// In percent, since the reading before: the time with any work, and the use of multiprocessors, tensor cores and memory.
    pub fn read(&mut self) -> [Option<f64>; 4] {
        if self.before.as_ref().is_some_and(|(then, _)| then.elapsed() <= LEAST_GAP) {
            return self.latest;
        }
        let now =
            self.instance.map_or_else(|| self.card.gpm_sample(), |id| self.card.gpm_mig_sample(id)).ok();
        let metrics = (self.before.as_ref().zip(now.as_ref()))
            .and_then(|((_, before), now)| gpm_metrics_get(self.card.nvml(), before, now, &METRICS).ok());
        self.latest = [0, 1, 2, 3].map(|place| Some(metrics.as_ref()?.get(place)?.as_ref().ok()?.value));
        self.before = now.map(|sample| (Instant::now(), sample));
        self.latest
    }
}

/// `None` if other slices have parts of the same GPU instance, whose figures would then include theirs.
fn instance_of(slice: &Handle) -> Option<u32> {
    slice.attributes().ok().filter(|it| it.compute_instance_slice_count == it.gpu_instance_slice_count)?;
    let (ask, mut id) = (slice.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref().ok()?, 0);
    // SAFETY: the handle is of a slice, from this library, and the call writes only to `id`.
    (unsafe { ask(slice.handle(), &raw mut id) } == 0).then_some(id)
}
