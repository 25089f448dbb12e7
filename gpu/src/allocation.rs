//! What Slurm gave the step on this node, as device files and MIG slices.
//!
//! Slurm numbers the GPUs in gres.conf, and a driver those that a process may open, so neither's numbers are used.

use std::ffi::CStr;

use sledger_record::StepId;

/// The major numbers of `/dev/nvidiaN`, and of `/dev/dri/*`.
const NVIDIA: u32 = 195;
const DRM: u32 = 226;

/// One of the files of one of Slurm's GPUs.
#[derive(Clone, Copy, Debug)]
pub struct DeviceFile {
    pub index: u32,
    pub major: u32,
    pub minor: u32,
    /// At the end of its name.
    pub number: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Card {
    /// The N of `/dev/nvidiaN`.
    Nvidia(u32),
    /// The major and minor number of a file in `/dev/dri`.
    Drm([u32; 2]),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Held {
    pub index: u32,
    pub card: Option<Card>,
    /// The UUID of a MIG slice.
    pub slice: Option<String>,
    /// Into how many shards it is cut, if the step holds some of those.
    pub shards: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    pub held: Vec<Held>,
    /// Shards or MPS: the device's figures would include other jobs.
    pub is_shared: bool,
    /// How many GPUs Slurm has on the node, if it confines no step and hands its own numbers for them to CUDA.
    pub numbered_for_cuda: Option<usize>,
}

impl Allocation {
    /// slurmstepd has set or removed these variables, whatever the user put into them. A step of `mpirun`
    /// has all of the job's GPUs in `SLURM_STEP_GPUS`.
    pub fn of(
        step: StepId,
        variable: impl Fn(&CStr) -> Option<String>,
        device_files: impl Fn(&str) -> Vec<DeviceFile>,
        shard_counts: impl Fn() -> Vec<u64>,
        confines_steps: impl Fn() -> bool,
    ) -> Self {
        let list = match step {
            StepId::BATCH | StepId::INTERACTIVE => variable(c"SLURM_JOB_GPUS"),
            _ => variable(c"SLURM_STEP_GPUS"),
        };
        let parse =
            |list: &String| list.split(',').map(|index| index.parse().ok()).collect::<Option<Vec<u32>>>();
        let Some(indices) = list.as_ref().and_then(parse) else { return Self::default() };
        let signs = [("shard", c"SLURM_SHARDS_ON_NODE"), ("mps", c"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")];
        // Where the node has no such GRES, nothing removes a user's own variable.
        let shared = signs.into_iter().find_map(|(gres, sign)| {
            variable(sign).map(|_| (gres, device_files(gres))).filter(|(_, files)| !files.is_empty())
        });
        let (gres, files) = shared.unwrap_or_else(|| ("gpu", device_files("gpu")));
        let counts = if gres == "shard" { shard_counts() } else { Vec::new() };
        let for_cuda = variable(c"CUDA_VISIBLE_DEVICES");
        let names = Vec::from_iter(for_cuda.iter().flat_map(|names| names.split(',')));
        let held = |(place, &index): (usize, &u32)| Held {
            index,
            card: card(&Vec::from_iter(files.iter().filter(|file| file.index == index))),
            slice: names
                .get(place)
                .filter(|name| name.starts_with("MIG-") && names.len() == indices.len())
                .map(|name| (*name).to_owned()),
            shards: counts.get(index as usize).copied(),
        };
        Self {
            held: indices.iter().enumerate().map(held).collect(),
            is_shared: gres != "gpu",
            // A confined step's GPUs are numbered from 0, which may agree with Slurm's numbers by chance.
            numbered_for_cuda: (for_cuda == list && !confines_steps()).then_some(files.len()),
        }
    }
}

/// An NVIDIA card may be listed with its files in `/dev/dri`, and a slice is with those in `/dev/nvidia-caps`.
fn card(files: &[&DeviceFile]) -> Option<Card> {
    let with = |major| files.iter().find(|file| file.major == major);
    let nvidia = with(NVIDIA).map(|file| Card::Nvidia(file.minor));
    nvidia.or(with(DRM).map(|file| Card::Drm([DRM, file.minor]))).or(files.first()?.number.map(Card::Nvidia))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: StepId = StepId::from_slurm(0);

    /// The node has /dev/nvidia3 with a slice's file, an AMD card, and /dev/nvidia1. Only the last has shards.
    fn allocation(step: StepId, variables: &[(&CStr, &str)]) -> Allocation {
        allocation_where(false, step, variables)
    }

    fn allocation_where(confines_steps: bool, step: StepId, variables: &[(&CStr, &str)]) -> Allocation {
        let variable = |name: &CStr| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into())
        };
        let file = |(index, major, minor)| DeviceFile { index, major, minor, number: Some(minor) };
        let files = |gres: &str| match gres {
            "gpu" => [(0, 235, 30), (0, NVIDIA, 3), (1, DRM, 128), (2, NVIDIA, 1)].map(file).into(),
            "shard" => vec![file((0, NVIDIA, 1))],
            _ => Vec::new(),
        };
        Allocation::of(step, variable, files, || vec![8], || confines_steps)
    }

    fn cards(allocation: &Allocation) -> Vec<Option<Card>> {
        allocation.held.iter().map(|held| held.card).collect()
    }

    #[test]
    fn a_step_holds_the_files_of_its_own_gpus_and_not_those_that_it_inherits_word_of() {
        let job = (c"SLURM_JOB_GPUS", "0,1,9");
        let of_job = [Some(Card::Nvidia(3)), Some(Card::Drm([226, 128])), None];
        assert_eq!(cards(&allocation(StepId::BATCH, &[job])), of_job);
        assert_eq!(cards(&allocation(STEP, &[job, (c"SLURM_STEP_GPUS", "2")])), [Some(Card::Nvidia(1))]);
        assert_eq!(allocation(STEP, &[job]), Allocation::default());
    }

    #[test]
    fn a_step_that_is_confined_to_the_first_gpu_goes_by_its_file() {
        let first = [(c"SLURM_STEP_GPUS", "0"), (c"CUDA_VISIBLE_DEVICES", "0")];
        assert!(allocation_where(false, STEP, &first).numbered_for_cuda.is_some());
        assert!(allocation_where(true, STEP, &first).numbered_for_cuda.is_none());
    }

    #[test]
    fn shards_have_numbers_of_their_own() {
        let shards = allocation(STEP, &[(c"SLURM_STEP_GPUS", "0"), (c"SLURM_SHARDS_ON_NODE", "2")]);
        assert_eq!((cards(&shards), shards.held[0].shards), (vec![Some(Card::Nvidia(1))], Some(8)));
        assert!(shards.is_shared);
        let users_own = (c"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "50");
        assert!(!allocation(STEP, &[(c"SLURM_STEP_GPUS", "0"), users_own]).is_shared);
    }

    #[test]
    fn a_slice_is_named_in_its_place_in_cudas_list() {
        let mixed = allocation(STEP, &[(c"SLURM_STEP_GPUS", "0,2"), (c"CUDA_VISIBLE_DEVICES", "MIG-4d2f,1")]);
        assert_eq!(
            Vec::from_iter(mixed.held.iter().map(|held| held.slice.as_deref())),
            [Some("MIG-4d2f"), None]
        );
    }
}
