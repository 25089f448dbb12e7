//! Reads slurm.conf by the rules of Slurm's `parse_config.c`.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use crate::input;

pub(super) const MAX_INCLUDE_DEPTH: usize = 16;

/// What is left to read. A few files that include each other many times would otherwise never end.
#[derive(Debug)]
pub(super) struct Allowance {
    files: usize,
    bytes: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { files: 10_000, bytes: 8 << 20 }
    }
}

impl Allowance {
    pub fn is_used_up(&self) -> bool {
        self.files == 0 || self.bytes == 0
    }

    pub fn read(&mut self, file: &Path) -> std::io::Result<String> {
        if self.is_used_up() {
            return Err(std::io::Error::other("it is beyond the limit of 10,000 files and 8 MiB in all"));
        }
        self.files -= 1;
        let bytes = input::read_settings(file)?;
        self.bytes = self.bytes.saturating_sub(bytes.len());
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// More would only say that the file is no slurm.conf.
const MOST_MISTAKES: usize = 100;

/// The rest of a line that starts with one of these describes that thing, and not the cluster.
const RECORDS: [&str; 5] = ["NodeName", "PartitionName", "NodeSet", "DownNodes", "FrontendName"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigLine {
    pub file: PathBuf,
    pub line: usize,
}

impl fmt::Display for ConfigLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {} of {}", self.line, self.file.display())
    }
}

/// What Slurm would refuse or ignore.
#[derive(Debug)]
pub struct Mistake {
    pub found: String,
    pub cure: String,
}

#[derive(Debug)]
pub struct Entry {
    pub key: String,
    pub value: String,
    pub place: ConfigLine,
}

#[derive(Debug, Default)]
pub struct SlurmConf {
    pub entries: Vec<Entry>,
    pub mistakes: Vec<Mistake>,
    /// With the included ones.
    pub files: Vec<PathBuf>,
    allowance: Allowance,
}

impl SlurmConf {
    pub fn read(path: &Path) -> Self {
        let mut conf = Self::default();
        if let Err(error) = conf.add_file(&mut vec![path.to_owned()]) {
            let found = format!("cannot read {}: {error}", path.display());
            conf.mistakes.push(Mistake { found, cure: "make it readable by all users".into() });
        }
        conf
    }

    pub fn all<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(move |entry| entry.key.eq_ignore_ascii_case(key))
    }

    /// The one that counts.
    pub fn last(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.key.eq_ignore_ascii_case(key))
    }

    /// Adds the last file of `chain`, which those before it include.
    fn add_file(&mut self, chain: &mut Vec<PathBuf>) -> std::io::Result<()> {
        let file = chain[chain.len() - 1].clone();
        let text = self.allowance.read(&file)?;
        self.files.push(file.clone());
        for (line, text) in logical_lines(&text) {
            let place = ConfigLine { file: file.clone(), line };
            let added = match text.trim().split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                    self.include(name.trim(), chain)
                }
                _ => self.add_line(&text, &place),
            };
            if let Err((found, cure)) = added
                && self.mistakes.len() < MOST_MISTAKES
            {
                self.mistakes.push(Mistake { found, cure: format!("{cure}, in {place}") });
            }
        }
        Ok(())
    }

    fn include(&mut self, name: &str, chain: &mut Vec<PathBuf>) -> Result<(), (String, &'static str)> {
        let name = match name.contains("%c").then(|| self.last("ClusterName")).flatten() {
            Some(cluster) => name.replace("%c", &cluster.value.to_ascii_lowercase()),
            None if name.contains("%c") => {
                return Err((format!("{name} is included before ClusterName"), "set ClusterName first"));
            }
            None => name.to_owned(),
        };
        // Slurm 24.11 looks beside slurm.conf, and 22.05 beside the file that includes.
        let [first, second] =
            [&chain[0], &chain[chain.len() - 1]].map(|file| file.with_file_name("").join(&name));
        let path = if first.exists() { first } else { second };
        if chain.contains(&path) || chain.len() == MAX_INCLUDE_DEPTH {
            return Err((format!("{} includes itself", path.display()), "remove the Include"));
        }
        chain.push(path.clone());
        let added = self.add_file(chain);
        chain.pop();
        added.map_err(|error| (format!("cannot include {}: {error}", path.display()), "correct the Include"))
    }

    /// A line that Slurm refuses still gives what it can, so that reports work until it is mended.
    fn add_line(&mut self, text: &str, place: &ConfigLine) -> Result<(), (String, &'static str)> {
        let (mut rest, before) = (text.trim(), self.entries.len());
        while !rest.is_empty() {
            let (key, value, after) =
                next_pair(rest).ok_or_else(|| (format!("Slurm cannot parse {rest:?}"), "write KEY=VALUE"))?;
            self.entries.push(Entry { key: key.into(), value: value.into(), place: place.clone() });
            let is_record = RECORDS.iter().any(|record| record.eq_ignore_ascii_case(key));
            rest = if is_record { "" } else { after.trim_start() };
        }
        match &self.entries[before..] {
            [first, second, ..] => Err((
                format!("Slurm refuses {} on the same line as {}", second.key, first.key),
                "give each key a line of its own",
            )),
            _ => Ok(()),
        }
    }
}

/// The key, the value, and the rest of the line.
fn next_pair(text: &str) -> Option<(&str, &str, &str)> {
    let (key, rest) = text.split_once('=')?;
    let (key, rest) = (key.trim_end_matches(['-', '*', '+', '/']).trim_end(), rest.trim_start());
    let quoted = rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
    let (value, rest) = quoted
        .filter(|(_, after)| after.chars().next().is_none_or(char::is_whitespace))
        .or_else(|| (!rest.is_empty()).then(|| rest.split_once(char::is_whitespace).unwrap_or((rest, ""))))?;
    let is_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
    is_key.then_some((key, value, rest))
}

/// Without comments and escapes, and with continued lines joined. Each has the number of its first line.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let (mut lines, mut is_continued) = (Vec::<(usize, String)>::new(), false);
    for (index, physical) in text.lines().enumerate() {
        let mut line = lines.pop_if(|_| is_continued).unwrap_or((index + 1, String::new()));
        is_continued = false;
        let mut characters = physical.chars();
        while let Some(character) = characters.next() {
            let rest = characters.as_str();
            match character {
                '#' => break,
                '\\' if rest.trim().is_empty()
                    || (!rest.starts_with('#') && rest.trim_start().starts_with('#')) =>
                {
                    is_continued = true;
                    break;
                }
                '\\' => line.1.extend(characters.next()),
                _ => line.1.push(character),
            }
        }
        lines.push(line);
    }
    lines.retain(|(_, line)| !line.is_empty());
    lines
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;

    fn read(files: &[(&str, &str)]) -> SlurmConf {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("more")).unwrap();
        files.iter().for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
        SlurmConf::read(&dir.path().join("slurm.conf"))
    }

    fn location(conf: &SlurmConf) -> Option<&str> {
        conf.last("JobCompLoc").map(|entry| entry.value.as_str())
    }

    #[test]
    fn includes_take_the_clusters_name_in_lower_case() {
        let conf = read(&[
            ("slurm.conf", "ClusterName=Lab\nINCLUDE more/%c.conf # ours\n"),
            ("more/lab.conf", "include first.conf\ninclude second.conf"),
            ("first.conf", "SlurmUser=slurm"),
            ("more/second.conf", "\nJobCompLoc=/x"),
        ]);
        assert_eq!((location(&conf), conf.files.len(), conf.mistakes.len()), (Some("/x"), 4, 0));
        assert_eq!(conf.last("jobcomploc").unwrap().place.line, 2);
    }

    #[test]
    fn a_nodes_or_partitions_keys_are_not_the_clusters() {
        let conf =
            read(&[("slurm.conf", "OverTimeLimit=1\nPartitionName=a \\\n  OverTimeLimit=2 Nodes=ALL")]);
        assert_eq!((conf.last("OverTimeLimit").unwrap().value.as_str(), conf.mistakes.len()), ("1", 0));
    }

    #[test]
    fn what_slurm_refuses_is_named_and_the_rest_is_read() {
        for (text, words) in [
            ("JobCompType=jobcomp/sledger JobCompLoc=/x", "JobCompLoc on the same line as JobCompType"),
            ("JobCompLoc=/x y", "cannot parse \"y\""),
            ("JobCompLoc=/x\nInclude %c.conf", "before ClusterName"),
            ("JobCompLoc=/x\nInclude *.conf", "cannot include"),
            ("JobCompLoc=/x\nInclude slurm.conf", "includes itself"),
        ] {
            let conf = read(&[("slurm.conf", text)]);
            assert_eq!(location(&conf), Some("/x"), "{text}");
            assert!(matches!(&conf.mistakes[..], [only] if only.found.contains(words)), "{conf:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_and_escaped_value_comes_back(value in "[ -!#-~é]{0,20}", end in "( *| # note)\r?\n") {
            let escaped = value.replace('\\', "\\\\").replace('#', "\\#");
            let conf = read(&[("slurm.conf", &format!("jobcomploc = \\{end}\"{escaped}\"{end}"))]);
            prop_assert_eq!(location(&conf), Some(value.as_str()));
        }

        #[test]
        fn any_line_gives_an_entry_or_a_mistake(text in "[a=\"é][a =\"é\t+]{0,12}") {
            let conf = read(&[("slurm.conf", &text)]);
            prop_assert!(conf.entries.len() + conf.mistakes.len() > 0);
        }
    }
}
