//! sbatch's options, read as its getopt does.

use std::ops::Range;

use anyhow::{Context, Result, bail};

/// Those that advice reads, by their letters where they have one.
const READ: [(&str, Option<char>); 27] = [
    ("account", Some('A')),
    ("array", Some('a')),
    ("clusters", Some('M')),
    ("cpus-per-gpu", None),
    ("cpus-per-task", Some('c')),
    ("gpus", Some('G')),
    ("gpus-per-node", None),
    ("gpus-per-socket", None),
    ("gpus-per-task", None),
    ("gres", None),
    ("job-name", Some('J')),
    ("mem", None),
    ("mem-per-cpu", None),
    ("mem-per-gpu", None),
    ("mincpus", None),
    ("nodes", Some('N')),
    ("ntasks", Some('n')),
    ("ntasks-per-core", None),
    ("ntasks-per-gpu", None),
    ("ntasks-per-node", None),
    ("ntasks-per-socket", None),
    ("partition", Some('p')),
    ("qos", Some('q')),
    ("signal", None),
    ("time", Some('t')),
    ("time-min", None),
    ("tres-per-task", None),
];

/// They take no value, or only one that is joined to them. Every other option takes the next word.
const FLAGS: [&str; 29] = [
    "consolidate-segments",
    "contiguous",
    "exact",
    "exclusive",
    "get-user-env",
    "help",
    "hold",
    "ignore-pbs",
    "nice",
    "no-kill",
    "no-requeue",
    "oom-kill-step",
    "overcommit",
    "oversubscribe",
    "parsable",
    "propagate",
    "quiet",
    "reboot",
    "requeue",
    "spread-job",
    "spread-segments",
    "stepmgr",
    "test-only",
    "usage",
    "use-min-nodes",
    "verbose",
    "version",
    "wait",
    "x11",
];
const FLAG_LETTERS: &str = "hHOsQvVWk";

/// Without its quotes, and where it stands in the script.
#[derive(Clone, Debug)]
pub struct Word {
    pub text: String,
    pub place: Range<usize>,
}

impl From<&str> for Word {
    fn from(text: &str) -> Self {
        Self { text: text.into(), place: 0..0 }
    }
}

#[derive(Clone, Debug)]
pub struct Given {
    /// In full.
    pub name: &'static str,
    pub value: String,
    /// The word that ends in the value.
    pub word: Word,
}

impl Given {
    /// That word with another value.
    pub fn with(&self, value: &str) -> String {
        format!("{}{value}", &self.word.text[..self.word.text.len() - self.value.len()])
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options(Vec<Given>);

impl Options {
    pub fn read(words: impl IntoIterator<Item = Word>) -> Result<Self> {
        match Self::read_until_command(words)? {
            (options, None) => Ok(options),
            (_, Some(word)) => bail!("{:?} is no option, so sbatch would refuse it", word.text),
        }
    }

    /// Also gives the first word that is neither an option nor a value.
    pub fn read_until_command(words: impl IntoIterator<Item = Word>) -> Result<(Self, Option<Word>)> {
        let (mut words, mut found) = (words.into_iter(), Vec::new());
        while let Some(word) = words.next() {
            let (name, joined) = match (word.text.strip_prefix("--"), word.text.strip_prefix('-')) {
                (Some(long), _) => {
                    let (typed, value) =
                        long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
                    let name = full_name(typed)?;
                    (name, value.or(name.filter(|name| FLAGS.contains(name)).map(|_| "")))
                }
                (None, Some(letters)) if !letters.is_empty() => {
                    let mut rest = letters.trim_start_matches(|letter| FLAG_LETTERS.contains(letter)).chars();
                    let Some(letter) = rest.next() else { continue };
                    let name = READ.iter().find(|(_, own)| *own == Some(letter)).map(|(name, _)| *name);
                    (name, Some(rest.as_str()).filter(|value| !value.is_empty()))
                }
                _ => return Ok((Self(found), Some(word))),
            };
            let (value, word) = match joined.map(str::to_owned) {
                Some(value) => (value, word),
                None => {
                    let next = words.next().with_context(|| format!("{} lacks its value", word.text))?;
                    (next.text.clone(), next)
                }
            };
            found.extend(name.map(|name| Given { name, value, word }));
        }
        Ok((Self(found), None))
    }

    /// Of words that stand in no script.
    pub fn typed<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        Ok(Self::read_until_command(words.into_iter().map(Word::from))?.0)
    }

    /// The last one counts.
    pub fn given(&self, name: &str) -> Option<&Given> {
        self.0.iter().rfind(|given| given.name == name)
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        Some(&self.given(name)?.value)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        READ.iter().map(|(name, _)| *name).filter(|name| self.given(name).is_some())
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.given(name).is_some())
    }

    /// `None` if it is not given.
    pub fn parse<T>(&self, name: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let read = |value| read(value).with_context(|| format!("--{name} cannot be {value:?}"));
        self.value(name).map(read).transpose()
    }
}

/// A long option may be cut short.
fn full_name(typed: &str) -> Result<Option<&'static str>> {
    let typed = if typed == "tasks-per-node" { "ntasks-per-node" } else { typed };
    let all = READ.iter().map(|(name, _)| *name).chain(FLAGS);
    match Vec::from_iter(all.filter(|name| !typed.is_empty() && name.starts_with(typed)))[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        ref several => match several.iter().find(|name| **name == typed) {
            Some(name) => Ok(Some(name)),
            None => {
                bail!("--{typed} could be --{} or --{}, so sbatch would refuse it", several[0], several[1])
            }
        },
    }
}

/// `--time` in seconds, in whole minutes as Slurm keeps it: `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
/// The inner `None` is no limit.
pub fn time_limit(text: &str) -> Option<Option<f64>> {
    if ["-1", "infinite", "unlimited"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Some(None);
    }
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let whole = |text: &str| text.parse::<u32>().ok().map(f64::from);
    let parts = Option::<Vec<_>>::from_iter(clock.split(':').map(whole)).filter(|parts| parts.len() <= 3)?;
    let units = if days.is_some() || parts.len() == 3 { &[3600.0, 60.0, 1.0][..] } else { &[60.0, 1.0] };
    let seconds = parts.iter().zip(units).map(|(part, unit)| part * unit).sum::<f64>();
    let seconds = seconds + days.map_or(Some(0.0), whole)? * 86_400.0;
    Some((seconds > 0.0).then_some((seconds / 60.0).ceil() * 60.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_the_manual_of_sbatch_says() {
        for (text, minutes) in
            [("90", 90), ("1:30", 2), ("2:03:00", 123), ("1-2", 1560), ("1-2:03", 1563), ("1-0:0:1", 1441)]
        {
            assert_eq!(time_limit(text), Some(Some(f64::from(minutes) * 60.0)), "{text}");
        }
        assert_eq!(["0", "UNLIMITED", "1h", ""].map(time_limit), [Some(None), Some(None), None, None]);
    }

    #[test]
    fn every_spelling_of_an_option_is_the_same_option() {
        for typed in
            ["-c4", "-c 4", "-Hc4", "--cpus-per-task=4", "--cpus-per-t 4", "-c9 --nice -c 4 --comment -c7"]
        {
            assert_eq!(
                Options::typed(typed.split(' ')).unwrap().value("cpus-per-task"),
                Some("4"),
                "{typed}"
            );
        }
    }
}
