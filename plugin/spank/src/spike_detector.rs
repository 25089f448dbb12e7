//! Where no cgroup counts a step's memory, the node's is the cheap sign that the step may have grown.
//!
//! A rise asks for a sample. If none comes in time, and the processes' own peaks do not rule it out, it is a doubt.

/// A smaller rise above the peak is not worth a sample: a fiftieth of the peak, and this.
const NOTABLE: u64 = 4 << 20;

/// A smaller doubt is not worth a word: a tenth of the peak, and this. The node's counters drift by as much.
const DOUBTFUL: u64 = 64 << 20;

/// How long after a notable rise of its own the step is sampled again. Two such samples fit in a spike of a second.
const FOLLOW_UP_MS: u64 = 400;

/// How much a sample is wanted before its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    #[default]
    None,
    /// For a better peak. On a busy node, other people's processes ask for this all the time.
    Slight,
    /// Or else the peak is in doubt.
    Pressing,
    /// The step itself was still growing when it was last sampled. No other job can cause this.
    FollowUp,
}

/// Sizes are in bytes.
#[derive(Debug, Default)]
pub struct SpikeDetector {
    /// The node's least use since the last sample. What others have freed must not hide a rise.
    lowest: Option<u64>,
    /// What the step may hold by the latest look, may have held by earlier ones, and may have held before the last sample.
    now: u64,
    since_sample: u64,
    ever: u64,
    /// The level that the step's last notable rise reached, and when to see whether it has gone on.
    risen_to: u64,
    follow_up_ms: Option<u64>,
}

impl SpikeDetector {
    /// `level` is the last sample's.
    pub fn look(&mut self, at_ms: u64, node: u64, level: u64, peak: u64) -> Need {
        let lowest = *self.lowest.insert(self.lowest.map_or(node, |lowest| lowest.min(node)));
        self.since_sample = self.since_sample.max(self.now);
        self.now = level.saturating_add(node - lowest);
        match self.now.saturating_sub(peak) {
            _ if self.follow_up_ms.is_some_and(|due| due <= at_ms) => Need::FollowUp,
            rise if is_doubtful(rise, peak) => Need::Pressing,
            rise if is_notable(rise, peak) => Need::Slight,
            _ => Need::None,
        }
    }

    /// `at_most` is what the step can have held since the sample before, if that is known.
    pub fn sampled(&mut self, at_ms: u64, level: u64, node: Option<u64>, at_most: Option<u64>) {
        let ever = self.ever.max(self.since_sample.min(at_most.unwrap_or(u64::MAX)));
        let (risen_to, follow_up_ms) = if is_notable(level.saturating_sub(self.risen_to), self.risen_to) {
            (level, Some(at_ms + FOLLOW_UP_MS))
        } else {
            (self.risen_to, self.follow_up_ms.filter(|due| *due > at_ms))
        };
        *self = Self { lowest: node, ever, risen_to, follow_up_ms, ..Self::default() };
    }

    /// For other reasons to think that the step may have held this much.
    pub fn suspect(&mut self, bytes: u64) {
        self.ever = self.ever.max(bytes);
    }

    /// How much higher than `peak` the truth may be.
    pub fn doubt(&self, peak: u64) -> Option<u64> {
        let doubt = self.ever.max(self.since_sample).max(self.now).saturating_sub(peak);
        is_doubtful(doubt, peak).then_some(doubt)
    }
}

fn is_notable(rise: u64, peak: u64) -> bool {
    rise > peak / 50 + NOTABLE
}

fn is_doubtful(rise: u64, peak: u64) -> bool {
    rise > peak / 10 + DOUBTFUL
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// A step of 80 MiB, on a node whose use is given in MiB.
    fn after(looks: &[u64]) -> (SpikeDetector, Vec<Need>) {
        let mut spike_detector = SpikeDetector::default();
        let wanted =
            looks.iter().map(|node| spike_detector.look(0, node * MIB, 80 * MIB, 80 * MIB)).collect();
        (spike_detector, wanted)
    }

    #[test]
    fn a_rise_asks_for_a_sample_even_after_others_have_freed_more() {
        assert_eq!(
            after(&[9000, 9002, 5000, 5020, 5220]).1,
            [Need::None, Need::None, Need::None, Need::Slight, Need::Pressing]
        );
    }

    #[test]
    fn the_steps_own_growth_is_followed_to_its_top_whatever_the_node_shows() {
        // It grows by 20 MiB in each tenth of a second up to 300, while others free as much.
        let level = |at_ms: u64| (20 + at_ms / 5).min(300) * MIB;
        let (mut spike_detector, mut sampled) = (SpikeDetector::default(), vec![0]);
        spike_detector.sampled(0, level(0), Some(9000 * MIB), None);
        for at_ms in (100..10_000).step_by(100) {
            let last = level(sampled[sampled.len() - 1]);
            if spike_detector.look(at_ms, 9000 * MIB, last, last) == Need::FollowUp {
                spike_detector.sampled(at_ms, level(at_ms), Some(9000 * MIB), None);
                sampled.push(at_ms);
            }
        }
        assert_eq!(sampled, [0, 400, 800, 1200, 1600, 2000]);
    }

    #[test]
    fn a_rise_is_a_doubt_unless_it_was_sampled_or_ruled_out() {
        let doubt = |looks: &[u64], at_most: Option<u64>| {
            let mut spike_detector = after(looks).0;
            spike_detector.sampled(0, 80 * MIB, None, at_most.map(|mib| mib * MIB));
            spike_detector.doubt(80 * MIB).map(|doubt| doubt / MIB)
        };
        assert_eq!(doubt(&[9000, 9220], None), None);
        assert_eq!(doubt(&[9000, 9220, 9000], None), Some(220));
        assert_eq!(doubt(&[9000, 9220, 9000], Some(85)), None);
        assert_eq!(after(&[9000, 9220]).0.doubt(80 * MIB), Some(220 * MIB), "the step ended first");
    }
}
