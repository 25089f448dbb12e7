//! What of a step's I/O reached storage.
//!
//! Its processes count those bytes, but no requests. Their cgroup may count requests to disks. All other counters are
//! the whole node's, and are taken for the step's only if their bytes agree with its own: then nothing else used them.

use sledger_record::{Bytes, Method, Usage};

use crate::probe::{BothWays, Io, Traffic};

/// Of the node's disks, NFS and Lustre, the fewest first.
const COMBINATIONS: [&[usize]; 7] = [&[0], &[1], &[2], &[0, 1], &[0, 2], &[1, 2], &[0, 1, 2]];

#[derive(Debug, Default)]
pub struct Storage {
    pub of_cgroup: Option<BothWays>,
    /// What each kind of the node's counters grew by while the step lived. Known only at its end.
    pub of_node: Option<[BothWays; 3]>,
}

impl Storage {
    pub fn fill(&self, usage: &mut Usage, own: Io) {
        let own = [own.fetched, own.dirtied.saturating_sub(own.cancelled)];
        let counted = [0, 1].map(|way| self.counted(way, own[way]));
        [usage.storage_read_bytes, usage.storage_write_bytes] =
            [0, 1].map(|way| Some(Bytes(counted[way].map_or(own[way], |(traffic, _)| traffic.bytes))));
        [usage.storage_read_ops, usage.storage_write_ops] = counted.map(|it| Some(it?.0.requests));
        usage.storage_method =
            counted.iter().flatten().map(|(_, method)| *method).max().or(Some(Method::ProcIo));
    }

    fn counted(&self, way: usize, own: u64) -> Option<(Traffic, Method)> {
        let (mut kinds, slack) = (self.of_node.map(|kinds| kinds.map(|kind| kind[way])), own / 50);
        if let Some(disks) = self.of_cgroup.map(|disks| disks[way]) {
            // Unless it went to a file server, what is missing is still in the cache.
            let is_local = kinds.is_some_and(|[_, nfs, lustre]| (nfs + lustre).bytes <= slack);
            if is_local || own <= disks.bytes.saturating_add(slack) {
                return Some((disks, Method::CgroupV2));
            }
            kinds.iter_mut().for_each(|kinds| kinds[0] = disks);
        } else if own == 0 {
            return Some((Traffic::default(), Method::ProcIo));
        }
        let kinds = kinds?;
        let sums =
            COMBINATIONS.map(|chosen| chosen.iter().fold(Traffic::default(), |sum, kind| sum + kinds[*kind]));
        Some((sums.into_iter().find(|sum| sum.bytes.abs_diff(own) <= slack)?, Method::NodeCounters))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each count is of bytes and requests. The step's processes wrote 1000 bytes.
    fn written(of_cgroup: Option<[u64; 2]>, of_node: [[u64; 2]; 3]) -> (u64, Option<u64>) {
        let traffic = |[bytes, requests]: [u64; 2]| [Traffic::default(), Traffic { bytes, requests }];
        let (storage, mut usage) = (
            Storage { of_cgroup: of_cgroup.map(traffic), of_node: Some(of_node.map(traffic)) },
            Usage::default(),
        );
        storage.fill(&mut usage, Io { dirtied: 1300, cancelled: 300, ..Io::default() });
        (usage.storage_write_bytes.unwrap().0, usage.storage_write_ops)
    }

    #[test]
    fn the_nodes_requests_are_the_steps_only_where_the_bytes_agree() {
        assert_eq!(written(None, [[5000, 70], [1000, 4], [0, 0]]), (1000, Some(4)));
        assert_eq!(written(None, [[600, 70], [0, 0], [400, 4]]), (1000, Some(74)));
        assert_eq!(written(None, [[1500, 70], [0, 0], [0, 0]]), (1000, None));
    }

    #[test]
    fn a_cgroup_counts_for_disks_whatever_else_uses_them() {
        assert_eq!(written(Some([700, 9]), [[5000, 70], [0, 0], [0, 0]]), (700, Some(9)));
        assert_eq!(written(Some([700, 9]), [[5000, 70], [300, 2], [0, 0]]), (1000, Some(11)));
        assert_eq!(written(Some([700, 9]), [[5000, 70], [900, 2], [0, 0]]), (1000, None));
    }
}
