//! A batch script's text: its `#SBATCH` lines as sbatch finds them, and the same text with other values.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::options::{Options, Word};

const MARK: &str = "#SBATCH";

/// sbatch obeys these too.
const OTHER_MARKS: [&str; 3] = ["#SLURM", "#PBS", "#BSUB"];

pub struct Script {
    /// With the line breaks that sbatch takes.
    bytes: Vec<u8>,
    /// Whether it had those of Windows, or a byte-order mark.
    pub was_converted: bool,
    /// Where its commands begin, and where a new `#SBATCH` line goes.
    body: usize,
    end_of_options: usize,
    words: Vec<Word>,
}

/// A line before and after. A new one has no before.
pub type ChangedLine = (Option<String>, String);

impl Script {
    /// Whether a file that begins so is meant for sbatch, and is no workflow's log.
    pub fn begins(head: &[u8]) -> bool {
        let head = without_mark(head).trim_ascii_start();
        head.starts_with(b"#!") || head.starts_with(MARK.as_bytes())
    }

    pub fn new(saved: &[u8]) -> Self {
        let has_returns = saved.split(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r"));
        let lines = without_mark(saved).split_inclusive(|byte| *byte == b'\n');
        let bytes = Vec::from_iter(lines.flat_map(|line| match line.strip_suffix(b"\r\n") {
            Some(bare) if has_returns => [bare, b"\n"].concat(),
            _ => line.to_vec(),
        }));
        let (mut start, mut end_of_options, mut words) = (0, 0, Vec::new());
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if line.trim_ascii_start().first().is_some_and(|first| *first != b'#') {
                break;
            }
            if let Some(rest) = line.strip_prefix(MARK.as_bytes()) {
                words.extend(split(rest, start + MARK.len()));
            }
            if start == 0 || line.starts_with(MARK.as_bytes()) {
                end_of_options = start + line.len();
            }
            start += line.len();
        }
        Self { was_converted: bytes != saved, body: start, end_of_options, words, bytes }
    }

    /// What can be read of them, whatever is wrong with the rest.
    pub fn job_name(&self) -> Option<String> {
        let options = Options::read_until_command(self.words.clone()).ok()?.0;
        options.value("job-name").map(str::to_owned)
    }

    /// An error says why no change to the script would be safe.
    pub fn options(&self) -> Result<Options> {
        let is_separator =
            |word: &Word| ["hetjob", "packjob"].iter().any(|it| word.text.eq_ignore_ascii_case(it));
        ensure!(!self.words.iter().any(is_separator), "it is a heterogeneous job");
        ensure!(self.bytes.starts_with(b"#!"), "its first line is not #!, so sbatch would refuse it");
        let has = |mark: &&str| {
            self.bytes.split(|byte| *byte == b'\n').any(|line| line.starts_with(mark.as_bytes()))
        };
        if let Some(mark) = OTHER_MARKS.into_iter().find(has) {
            bail!("it has {mark} lines, which sbatch obeys too");
        }
        Options::read(self.words.clone())
    }

    /// The options of each `srun` among its commands. `None` where they cannot be read.
    pub fn steps(&self) -> Vec<Option<Options>> {
        let commands = String::from_utf8_lossy(&self.bytes[self.body..]).replace("\\\n", " ");
        let (mut steps, programs) = (Vec::new(), variables_with_programs(&commands));
        for line in commands.lines().filter(|line| !line.trim_start().starts_with('#')) {
            let words =
                Vec::from_iter(line.split([' ', '\t', '"', '\'', '(', '`', ';']).filter(|it| !it.is_empty()));
            let starts = (1..).zip(&words).filter(|(_, word)| word.rsplit(['/', '=']).next() == Some("srun"));
            for (after, _) in starts {
                // Which of srun's options take a value is not all known here, so each word is tried as one.
                let option = |(at, word): (usize, &&str)| {
                    word.starts_with('-')
                        .then(|| [word, words.get(at + 1).unwrap_or(&"")].map(|it| it.to_string()))
                };
                let pairs = words.iter().enumerate().skip(after).filter_map(option);
                steps.extend(pairs.map(|pair| Options::typed(pair.iter().map(String::as_str)).ok()));
                for pair in words[after - 1..].windows(2) {
                    let given = Options::typed(pair.iter().copied());
                    let is_value =
                        given.is_ok_and(|it| it.names().any(|name| it.value(name) == Some(pair[1])));
                    if !is_value && may_hold_options(pair[1], &programs) {
                        steps.push(None);
                    }
                    if !pair.iter().any(|word| word.starts_with('-')) {
                        break;
                    }
                }
            }
            let sets_cpus = |word: &&str| {
                word.starts_with("SRUN_CPUS_PER_TASK=")
                    && !line.contains("$SLURM_")
                    && !line.contains("${SLURM_")
            };
            steps.extend(words.iter().copied().find(sets_cpus).map(|_| Options::typed(["-c1"]).ok()));
        }
        steps
    }

    /// Whether it has `#SBATCH` lines that sbatch ignores, since a command comes before them.
    pub fn has_late_options(&self) -> bool {
        self.bytes[self.body..].split(|byte| *byte == b'\n').any(|line| line.starts_with(MARK.as_bytes()))
    }

    /// The script with these values, and the lines that differ. All other bytes stay as they are.
    pub fn with(&self, options: &Options, values: &[(&str, String)]) -> (Vec<u8>, Vec<ChangedLine>) {
        let (mut edits, mut added) = (Vec::new(), Vec::new());
        for (name, value) in values {
            match options.given(name) {
                Some(given) => edits.push((given.word.place.clone(), given.with(value))),
                None => added.push(format!("{MARK} --{name}={value}")),
            }
        }
        edits.sort_by_key(|(place, _)| place.start);
        let shown = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut lines = Vec::from_iter(edits.iter().map(|(place, _)| self.line_around(place)));
        lines.dedup();
        let changed = lines
            .into_iter()
            .map(|line| (Some(shown(&self.bytes[line.clone()])), shown(&self.edited(line, &edits))));
        let changed = Vec::from_iter(changed.chain(added.iter().map(|line| (None, line.clone()))));

        let mut whole = self.edited(0..self.end_of_options, &edits);
        if !added.is_empty() && !whole.ends_with(b"\n") {
            whole.push(b'\n');
        }
        added.iter().for_each(|line| whole.extend(line.bytes().chain(*b"\n")));
        whole.extend(&self.bytes[self.end_of_options..]);
        (whole, changed)
    }

    fn line_around(&self, place: &Range<usize>) -> Range<usize> {
        let is_break = |byte: &u8| *byte == b'\n';
        let start = self.bytes[..place.start].iter().rposition(is_break).map_or(0, |at| at + 1);
        start..self.bytes[place.end..].iter().position(is_break).map_or(self.bytes.len(), |at| place.end + at)
    }

    fn edited(&self, part: Range<usize>, edits: &[(Range<usize>, String)]) -> Vec<u8> {
        let (mut bytes, mut from) = (Vec::new(), part.start);
        for (place, text) in edits.iter().filter(|(place, _)| part.contains(&place.start)) {
            bytes.extend(self.bytes[from..place.start].iter().chain(text.as_bytes()));
            from = place.end;
        }
        bytes.extend(&self.bytes[from..part.end]);
        bytes
    }
}

fn is_of_a_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// For each variable that the script sets, whether it only ever names a program.
fn variables_with_programs(commands: &str) -> HashMap<&str, bool> {
    let mut variables = HashMap::new();
    for word in commands.split([' ', '\n']) {
        let last_slash = word.rfind('/');
        for (at, _) in word.match_indices('=') {
            let name = word[..at].rsplit(|it| !is_of_a_name(it)).next().unwrap_or_default();
            let value = word[at + 1..].trim_start_matches(['"', '\'', '(']);
            let is_program =
                !value.starts_with('-') && (last_slash > Some(at) || value.starts_with(char::is_alphabetic));
            *variables.entry(name).or_insert(true) &= is_program;
        }
    }
    variables
}

/// Whether the word is a variable, and the script does not show that it names a program.
fn may_hold_options(word: &str, programs: &HashMap<&str, bool>) -> bool {
    let Some(variable) = word.strip_prefix('$').map(|rest| rest.trim_start_matches('{')) else {
        return false;
    };
    let (name, rest) = variable.split_at(variable.find(|it| !is_of_a_name(it)).unwrap_or(variable.len()));
    !(rest.contains('/') || (!name.is_empty() && programs.get(name) == Some(&true)))
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// As sbatch does: with quotes and backslashes, up to a `#` that is in neither.
fn split(line: &[u8], offset: usize) -> Vec<Word> {
    let (mut words, mut at) = (Vec::new(), 0);
    loop {
        at += line[at..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        let (start, mut text, mut quote, mut is_escaped) = (at, Vec::new(), None, false);
        while let Some(&byte) = line.get(at).filter(|byte| **byte != b'\n') {
            match (byte, quote) {
                (_, None) if byte.is_ascii_whitespace() => break,
                _ if std::mem::take(&mut is_escaped) => text.push(byte),
                (b'\\', _) => is_escaped = true,
                (_, Some(open)) if byte == open => quote = None,
                (b'"' | b'\'', None) => quote = Some(byte),
                (b'#', None) => break,
                _ => text.push(byte),
            }
            at += 1;
        }
        if text.is_empty() {
            return words;
        }
        words.push(Word {
            text: String::from_utf8_lossy(&text).into_owned(),
            place: offset + start..offset + at,
        });
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn a_change_touches_only_its_value_in_any_layout() {
        let others = ["-J 'a b'", "--comment=\"--mem=1 #\"", "-H", "--nice", "-o x\\#y", "--mem-bind local"];
        let spellings = ["--mem=@", "--mem @", "--mem\t@", "--mem=9 --mem=@"];
        let mut random = Rng::with_seed(1);
        for _ in 0..500 {
            let mut parts = Vec::from_iter((0..random.usize(..5)).map(|_| random.choice(others).unwrap()));
            parts.insert(random.usize(..=parts.len()), random.choice(spellings).unwrap());
            let joints = [" ", "\n#SBATCH ", " # --mem=7\n\n  # é\n#SBATCH\t", "#\n#SBATCH"];
            let head =
                String::from_iter(parts.iter().flat_map(|part| [random.choice(joints).unwrap(), part]));
            let text = format!("#!/bin/sh\n#SBATCH{head}\ntrue\n#SBATCH --mem=3\n");
            let saved = text.replace('@', "64G");
            let saved =
                if random.bool() { format!("\u{feff}{}", saved.replace('\n', "\r\n")) } else { saved };

            let script = Script::new(saved.as_bytes());
            let options = script.options().unwrap();
            assert_eq!(options.value("mem"), Some("64G"), "{saved}");
            let (new, changed) = script.with(&options, &[("mem", "2G".into())]);
            assert_eq!((String::from_utf8(new).unwrap(), changed.len()), (text.replace('@', "2G"), 1));
        }
    }

    #[test]
    fn no_bytes_make_the_reader_panic() {
        let pieces =
            ["#SBATCH", "#!", " ", "\n", "\r\n", "-", "c", "--mem", "=", "'", "\\", "#", "é", "srun", "4"];
        let mut random = Rng::with_seed(2);
        for _ in 0..5000 {
            let text = String::from_iter((0..20).map(|_| random.choice(pieces).unwrap()));
            let script = Script::new(format!("#!\n#SBATCH {text}").as_bytes());
            script.steps();
            if let Ok(options) = script.options() {
                let (new, _) = script.with(&options, &[("mem", "1".into()), ("cpus-per-task", "2".into())]);
                assert!(new.starts_with(b"#!\n#SBATCH "));
            }
        }
    }
}
