//! Writes a set of array tasks as Slurm does: `1-6,8-100%5` or `0-96:4`.

use std::fmt::Write;

use crate::TaskRange;

const MAX_LENGTH: usize = 64 * 1024;

/// Slurm's mark for a list that is not complete.
const CUT: &str = "...";

impl TaskRange {
    /// `tasks` rise. `max_running` is 0 for an array without a throttle.
    pub fn describe(tasks: &[u32], max_running: u32) -> Self {
        let mut text = match *tasks {
            // Cancelling the last tasks by their numbers empties Slurm's list before we see it.
            [] => CUT.to_owned(),
            [first, second, _, _, _, .., last] if last - first > 10 && has_stride(tasks, second - first) => {
                format!("{first}-{last}:{}", second - first)
            }
            _ => spans(tasks),
        };
        if max_running > 0 {
            let _ = write!(text, "%{max_running}");
        }
        Self(text.into())
    }
}

fn has_stride(tasks: &[u32], stride: u32) -> bool {
    stride > 1 && tasks.windows(2).all(|pair| pair[1] - pair[0] == stride)
}

fn spans(tasks: &[u32]) -> String {
    let mut text = String::new();
    for span in tasks.chunk_by(|a, b| a + 1 == *b) {
        if text.len() > MAX_LENGTH {
            return text + CUT;
        }
        let comma = if text.is_empty() { "" } else { "," };
        let _ = match span {
            [first, .., last] => write!(text, "{comma}{first}-{last}"),
            _ => write!(text, "{comma}{}", span[0]),
        };
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_as_in_sacct() {
        let text = |tasks: Vec<u32>, throttle| TaskRange::describe(&tasks, throttle).0.to_string();
        assert_eq!(text((1..=100).filter(|task| *task != 7).collect(), 5), "1-6,8-100%5");
        assert_eq!(text((0..=96).step_by(4).collect(), 0), "0-96:4");
        assert_eq!(text(vec![0, 4, 8], 0), "0,4,8");
    }

    #[test]
    fn an_unknown_or_endless_list_has_no_count() {
        assert_eq!(TaskRange::describe(&[], 2).count(), None);
        let ragged: Vec<u32> = (0..1_000_000).filter(|task| task % 3 > 0).collect();
        let range = TaskRange::describe(&ragged, 0);
        assert!(range.count().is_none() && range.0.len() < MAX_LENGTH + 32);
    }
}
