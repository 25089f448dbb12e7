//! A node's memory that the server is down, so that most steps need not find that out again.
//!
//! Every step is a process of its own, so it is a file in the spool: when to try again, and the last pause.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use sledger_record::{
    Timestamp,
    spool::{Access, Folder},
};

const FILE: &str = "server-down";

/// In seconds. A try that is refused at once costs a step nothing, and may come again soon.
const SHORTEST_PAUSE: i64 = 2;
const LONGEST_PAUSE: i64 = 300;

pub struct Outage {
    spool: PathBuf,
}

impl Outage {
    pub fn of(spool: &Path) -> Self {
        Self { spool: spool.to_owned() }
    }

    /// Whether to try the server now. During an outage, a yes keeps other steps from trying too.
    pub fn take_turn(&self, now: Timestamp) -> bool {
        match self.read() {
            None => true,
            // A time further ahead than its pause means that the clock was set back.
            Some((until, pause)) if (1..=pause).contains(&until.saturating_sub(now.0)) => false,
            Some((_, pause)) => {
                let _ = self.write(now, pause);
                true
            }
        }
    }

    /// A failure that kept a step waiting lengthens the pause.
    pub fn note_failure(&self, now: Timestamp, kept_waiting: bool) {
        let last = self.read().map(|(_, pause)| pause);
        let pause = if kept_waiting { last.map_or(5, |pause| pause.saturating_mul(2)) } else { 0 };
        // Without the file, the next step merely tries again.
        let _ = self.write(now, pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }

    pub fn end(&self) {
        let _ = Folder::open(&self.spool).and_then(|spool| spool.remove(FILE));
    }

    fn read(&self) -> Option<(i64, i64)> {
        let text = io::read_to_string(Folder::open(&self.spool).ok()?.file(FILE, Access::Read).ok()?).ok()?;
        let (until, pause) = text.trim().split_once(' ')?;
        Some((until.parse().ok()?, pause.parse().ok()?))
    }

    /// One write of a fixed length, so that no reader meets half of it.
    fn write(&self, now: Timestamp, pause: i64) -> io::Result<()> {
        let mut file = Folder::open(&self.spool)?.file(FILE, Access::Overwrite)?;
        file.write_all(format!("{:020} {pause:020}\n", now.0.saturating_add(pause)).as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds in which a step tries, when one ends each second and every try fails.
    fn tries(outage: &Outage, seconds: std::ops::Range<i64>, kept_waiting: bool) -> Vec<i64> {
        let fails = |second: &i64| {
            let now = Timestamp(*second);
            outage.take_turn(now).then(|| outage.note_failure(now, kept_waiting)).is_some()
        };
        seconds.filter(fails).collect()
    }

    #[test]
    fn a_silent_server_is_tried_ever_less_and_a_refusing_one_often() {
        let spool = tempfile::tempdir().unwrap();
        let outage = Outage::of(spool.path());
        assert_eq!(tries(&outage, 0..1000, true), [0, 5, 15, 35, 75, 155, 315, 615, 915]);
        outage.end();
        assert_eq!(tries(&outage, 1000..1007, false), [1000, 1002, 1004, 1006]);
        assert!(outage.take_turn(Timestamp(0)), "a clock that was set back ends the pause");
    }
}
