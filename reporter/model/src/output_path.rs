//! The files that a batch job writes to, from the patterns that Slurm holds. sbatch(1) has the rules.

use std::fmt::Write;

use sledger_record::Part;

use super::{hosts, run::Run};

/// `PATH_MAX`. A pattern that gives more names no file.
const LONGEST_PATH: usize = 4096;
const WIDEST_NUMBER: usize = 10;
/// Slurm's `NO_VAL`, which `%a` gives outside an array.
const NO_TASK: u32 = 0xffff_fffe;

/// The file of its standard output.
pub fn resolve(run: &Run) -> Option<String> {
    fill_in(run.request.stdout_path.as_ref()?, run)
}

pub fn of_errors(run: &Run) -> Option<String> {
    match run.request.stderr_path.as_deref()? {
        "" => resolve(run),
        pattern => fill_in(pattern, run),
    }
}

/// Unless it is the output's file too.
pub fn of_errors_alone(run: &Run) -> Option<String> {
    of_errors(run).filter(|errors| Some(errors) != resolve(run).as_ref())
}

/// What is not known yet, such as a pending job's `%N`, stays a pattern.
fn fill_in(pattern: &str, run: &Run) -> Option<String> {
    // Only the first component of a heterogeneous job runs the script.
    if matches!(run.id.part, Some(Part::Component { offset: 1.., .. })) {
        return None;
    }
    let mut path = String::with_capacity(pattern.len() + 32);
    if let Some(folder) = run.request.work_dir.as_ref().filter(|_| !pattern.starts_with('/')) {
        path.extend([folder.trim_end_matches('/'), "/"]);
    }
    if pattern.contains('\\') {
        path += &Vec::from_iter(pattern.split(r"\\").map(|piece| piece.replace('\\', ""))).join(r"\");
        return Some(path);
    }
    let mut rest = pattern;
    while let Some((plain, after)) = rest.split_once('%') {
        path += plain;
        let (width, tail) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
        let width = if width.is_empty() { 0 } else { width.parse().unwrap_or(usize::MAX).min(WIDEST_NUMBER) };
        match tail.bytes().next().and_then(|letter| append(&mut path, letter, width, run)) {
            Some(()) => rest = &tail[1..],
            None => {
                path.push('%');
                rest = after;
            }
        }
        if path.len() > LONGEST_PATH {
            return Some(pattern.to_owned());
        }
    }
    Some(path + rest)
}

fn append(path: &mut String, letter: u8, width: usize, run: &Run) -> Option<()> {
    let task = || match run.id.part {
        Some(Part::Task { index, .. }) => index,
        Some(Part::Range { .. }) => None,
        Some(Part::Component { .. }) | None => Some(NO_TASK),
    };
    let number = match letter {
        b'A' => run.id.lead(),
        b'a' => task()?,
        b'b' => task()? % 10,
        b'j' | b'J' => run.id.raw.filter(|_| !matches!(run.id.part, Some(Part::Range { .. })))?,
        b'n' | b't' => 0,
        b'r' => run.attempt,
        b'%' => return path.write_char('%').ok(),
        b's' => return path.write_str("batch").ok(),
        b'u' => return path.write_str(run.association.user.as_ref()?).ok(),
        b'x' => return path.write_str(run.name()?).ok(),
        b'N' => return path.write_str(&hosts::first(run.outcome.node_list.as_ref()?)?).ok(),
        _ => return None,
    };
    write!(path, "{number:0width$}").ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(id: &str, pattern: &str) -> Option<String> {
        let mut run = Run { id: id.parse().unwrap(), ..Run::default() };
        (run.request.work_dir, run.request.name) = (Some("/w".into()), Some("fit%j".into()));
        (run.request.stdout_path, run.outcome.node_list) = (Some(pattern.into()), Some("c[08-09],d1".into()));
        resolve(&run)
    }

    #[test]
    fn patterns_are_filled_in_as_sbatch_describes() {
        for (id, pattern, path) in [
            ("128", "job%4j-%2t.out", "/w/job0128-00.out"),
            ("128", "/o/%x.%N.%s.%99J", "/o/fit%j.c08.batch.0000000128"),
            ("128", "100%%j-%q-%é-%", "/w/100%j-%q-%é-%"),
            ("128", r"a\%j\\b", r"/w/a%j\b"),
            ("128", "%A_%a", "/w/128_4294967294"),
            ("7_23", "%A_%a_%b-%j-%u", "/w/7_23_3-%j-%u"),
            ("7_[1-3]", "slurm-%A_%a.out", "/w/slurm-7_%a.out"),
        ] {
            assert_eq!(resolved(id, pattern).as_deref(), Some(path), "{pattern}");
        }
        assert_eq!(resolved("7+1", "slurm-%j.out"), None);
        assert_eq!(resolved("7", &"%x".repeat(2000)), Some("%x".repeat(2000)));
    }

    #[test]
    fn any_pattern_gives_a_path() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let letters = ['%', '%', '9', 'j', 'x', 'N', 'é', '\\', '/'];
            let pattern = String::from_iter((0..random.u8(1..12)).filter_map(|_| random.choice(letters)));
            assert!(resolved("7", &pattern).unwrap().starts_with('/'), "{pattern}");
        }
    }
}
