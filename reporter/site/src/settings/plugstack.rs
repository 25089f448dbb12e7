//! Reads plugstack.conf by the rules of Slurm's `spank.c`, which has no quotes, escapes or continued lines.

use std::path::{Path, PathBuf};

use super::{
    slurm::{slurm_conf, slurm_setting},
    slurm_conf::{Allowance, ConfigLine, MAX_INCLUDE_DEPTH},
};

pub const SPANK_FILE: &str = "spank_sledger.so";

pub fn plugstack_conf() -> PathBuf {
    slurm_conf().with_file_name("").join(slurm_setting("PlugStackConfig").unwrap_or("plugstack.conf".into()))
}

pub struct PlugstackLine {
    pub keyword: String,
    pub plugin: PathBuf,
    pub arguments: Vec<String>,
    pub place: ConfigLine,
}

impl PlugstackLine {
    /// Slurm ignores any other line.
    pub fn is_valid(&self) -> bool {
        self.is_required() || self.keyword == "optional"
    }

    pub fn is_required(&self) -> bool {
        self.keyword == "required"
    }

    pub fn is_ours(&self) -> bool {
        self.is_valid() && self.plugin.ends_with(SPANK_FILE)
    }
}

/// The first line that loads our plugin.
pub fn plugstack_line() -> Option<PlugstackLine> {
    plugstack_lines().into_iter().find(PlugstackLine::is_ours)
}

/// Those of all plugins, with the included files' in their place.
pub fn plugstack_lines() -> Vec<PlugstackLine> {
    plugstack_lines_in(&plugstack_conf())
}

pub fn plugstack_lines_in(file: &Path) -> Vec<PlugstackLine> {
    lines_of(file, &[], &mut Allowance::default())
}

fn lines_of(file: &Path, includers: &[&Path], allowance: &mut Allowance) -> Vec<PlugstackLine> {
    if includers.contains(&file) || includers.len() == MAX_INCLUDE_DEPTH {
        return Vec::new();
    }
    let (text, mut lines) = (allowance.read(file).unwrap_or_default(), Vec::new());
    for (index, line) in text.split('\n').enumerate() {
        let line = line.split('#').next().unwrap_or_default();
        let mut words = line.split([' ', '\t']).filter(|word| !word.is_empty()).map(str::to_owned);
        let Some(keyword) = words.next() else { continue };
        let plugin = PathBuf::from(words.next().unwrap_or_default());
        if keyword == "include" {
            if allowance.is_used_up() {
                break;
            }
            let pattern = file.with_file_name("").join(plugin);
            let as_in_a_shell =
                glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            for included in
                glob::glob_with(&pattern.to_string_lossy(), as_in_a_shell).into_iter().flatten().flatten()
            {
                lines.extend(lines_of(&included, &[includers, &[file]].concat(), allowance));
            }
        } else {
            let place = ConfigLine { file: file.to_owned(), line: index + 1 };
            lines.push(PlugstackLine { keyword, plugin, arguments: words.collect(), place });
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn included_lines_come_in_their_place_and_a_misspelt_one_does_not_count() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("plugstack.conf", "Optional spank_sledger.so a\ninclude *.conf\noptional spank_sledger.so c#d"),
            ("b.conf", "# ours\n\trequired  /lib/spank_sledger.so b"),
            (".swap.conf", "optional spank_sledger.so hidden"),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let ours = lines_of(&dir.path().join("plugstack.conf"), &[], &mut Allowance::default())
            .into_iter()
            .filter(PlugstackLine::is_ours);
        let found = Vec::from_iter(ours.map(|line| (line.place.line, line.arguments.concat())));
        assert_eq!(found, [(2, "b".into()), (3, "c".into())]);
    }
}
