//! Which of the devices that NVML shows are the ones that Slurm means.
//!
//! Slurm numbers all of a node's GPUs. NVML numbers only those that slurmstepd may open, which under
//! device cgroups are the job's or the step's. So the two numberings cannot be compared.

/// Domain, bus and device.
pub type PciAddress = [u32; 3];

/// A device that NVML shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Visible {
    pub address: Option<PciAddress>,
    /// The N of `/dev/nvidiaN`.
    pub minor: Option<u32>,
    pub is_split: bool,
}

/// For each of Slurm's indices, its position in `visible`. `installed` is the node's GPUs in PCI order.
pub fn choose(indices: &[u32], visible: &[Visible], installed: &[PciAddress]) -> Option<Vec<usize>> {
    // Slurm numbers MIG slices like devices, which shifts the numbers of the others too.
    if visible.iter().any(|device| device.is_split) {
        return None;
    }
    let find = |matches: &dyn Fn(&Visible, u32) -> bool| -> Option<Vec<usize>> {
        indices.iter().map(|index| visible.iter().position(|device| matches(device, *index))).collect()
    };
    // Slurm's order is the bus's with AutoDetect, and CUDA takes it for that anyway. Else it is the files'.
    find(&|device, index| {
        installed.get(index as usize).is_some_and(|address| device.address == Some(*address))
    })
    .or_else(|| find(&|device, index| device.minor == Some(index)))
    .or_else(|| (visible.len() == indices.len()).then(|| (0..visible.len()).collect()))
}

/// Reads a name such as `0000:3b:00.0`.
pub fn parse_address(name: &str) -> Option<PciAddress> {
    let mut parts = name.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
    Some([parts.next()??, parts.next()??, parts.next()??])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The device files of this node are not in the order of the bus.
    const MINORS: [u32; 4] = [2, 3, 0, 1];

    fn chosen(indices: &[u32], visible: &[usize]) -> Option<Vec<usize>> {
        let installed = ["0000:07:00.0", "0000:0f:00.0", "0000:47:00.0", "0001:00:00.0"]
            .map(|name| parse_address(name).unwrap());
        let device =
            |at: &usize| Visible { address: Some(installed[*at]), minor: Some(MINORS[*at]), is_split: false };
        let positions = choose(indices, &visible.iter().map(device).collect::<Vec<_>>(), &installed)?;
        Some(positions.iter().map(|position| visible[*position]).collect())
    }

    #[test]
    fn slurms_numbers_hold_whatever_is_hidden() {
        assert_eq!(chosen(&[1, 3], &[0, 1, 2, 3]), Some(vec![1, 3]));
        assert_eq!(chosen(&[3], &[2, 3]), Some(vec![3]));
        assert_eq!(chosen(&[2], &[2]), Some(vec![2]));
    }

    #[test]
    fn a_confined_job_gets_the_devices_that_it_can_open() {
        assert_eq!(chosen(&[1], &[2, 3]), Some(vec![3]));
        assert_eq!(chosen(&[9], &[2]), Some(vec![2]));
    }

    #[test]
    fn nothing_is_guessed() {
        assert_eq!(chosen(&[9], &[2, 3]), None);
        assert_eq!(chosen(&[0], &[]), None);
        assert_eq!(
            choose(&[0], &[Visible { minor: Some(0), is_split: true, ..Visible::default() }], &[]),
            None
        );
    }
}
