//! Tells trouble in slurmd's log, at most once a minute for each topic.
//!
//! Every step is a process of its own, so a file in `/run` keeps the count: the time of the last
//! complaint, and then a dot for each one held back since.

use std::{
    io::{self, Read, Write},
    path::Path,
};

use sledger_plugin_common::log;
use sledger_record::{Seconds, Timestamp, spool::private_file};

const QUIET_PERIOD: Seconds = Seconds(60);

pub fn tell(topic: &str, what: &str, cause: &str) {
    let tally = format!("/run/{topic}.complaints");
    let repeats = match take_turn(Path::new(&tally), Timestamp::now()) {
        Ok(None) => return,
        Ok(Some(0)) | Err(_) => String::new(),
        Ok(Some(held_back)) => format!(" ({held_back} more like this since the last message)"),
    };
    // slurmstepd copies what is logged as an error into the job's output.
    log::info(format_args!("warning: {what}: {cause}{repeats}"));
}

/// How many complaints were held back before this one; `None` if this one is held back too.
fn take_turn(tally: &Path, now: Timestamp) -> io::Result<Option<usize>> {
    let mut file = private_file().read(true).append(true).create(true).open(tally)?;
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    let (told, dots) = text.split_once(' ').unwrap_or_default();
    let quiet_for = told.parse().ok().and_then(|told| now.since(Timestamp(told)));
    if quiet_for.is_some_and(|quiet_for| quiet_for < QUIET_PERIOD) {
        return file.write_all(b".").map(|()| None);
    }
    file.set_len(0)?;
    file.write_all(format!("{} ", now.0).as_bytes())?;
    Ok(Some(dots.matches('.').count()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_counted_and_told_once_a_minute() {
        let dir = tempfile::tempdir().unwrap();
        let turn = |second| Some((second, take_turn(&dir.path().join("tally"), Timestamp(second)).unwrap()?));
        let told: Vec<_> = (1000..1130).filter_map(turn).collect();
        assert_eq!(told, [(1000, 0), (1060, 59), (1120, 59)]);
    }
}
