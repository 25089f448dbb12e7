//! The few lines of slurm.conf and plugstack.conf that concern us.

use std::{
    fs,
    path::{Path, PathBuf},
};

use wildmatch::WildMatch;

use super::{uid_of, variable};

const MAX_INCLUDE_DEPTH: u8 = 8;

/// Where slurmd keeps the files that it fetched, on a cluster without configuration files.
const CONFIGLESS: &str = "/run/slurm/conf/slurm.conf";

pub fn slurm_conf() -> PathBuf {
    let usual =
        ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf", CONFIGLESS];
    let found = || usual.into_iter().find(|path| Path::new(path).exists()).unwrap_or(usual[0]).into();
    variable("SLURM_CONF").map_or_else(found, PathBuf::from)
}

/// The last value that slurm.conf gives a key that stands at the start of a line.
pub fn slurm_setting(key: &str) -> Option<String> {
    slurm_settings(key).pop()
}

pub fn slurm_settings(key: &str) -> Vec<String> {
    let lines = lines_of(&slurm_conf(), 0);
    let pairs = lines.iter().filter_map(|line| key_and_value(line));
    pairs.filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.to_owned()).collect()
}

/// The store that the controller's plugin writes to, if slurm.conf names one.
pub fn controller_store() -> Option<PathBuf> {
    slurm_setting("JobCompType").filter(|plugin| plugin.trim_start_matches("jobcomp/") == "sledger")?;
    slurm_setting("JobCompLoc").map(PathBuf::from)
}

pub fn slurm_user() -> Option<u32> {
    uid_of(&slurm_setting("SlurmUser")?)
}

pub fn plugstack_conf() -> PathBuf {
    slurm_conf().with_file_name("").join(slurm_setting("PlugStackConfig").unwrap_or("plugstack.conf".into()))
}

/// Our line in plugstack.conf.
pub struct PlugstackLine {
    pub is_required: bool,
    pub plugin: PathBuf,
    pub arguments: Vec<String>,
}

pub fn plugstack_line() -> Option<PlugstackLine> {
    lines_of(&plugstack_conf(), 0).iter().find_map(|line| {
        let mut words = line.split_whitespace();
        let (is_required, plugin) = (words.next()? == "required", PathBuf::from(words.next()?));
        let arguments = words.map(str::to_owned).collect();
        plugin.ends_with("spank_sledger.so").then_some(PlugstackLine { is_required, plugin, arguments })
    })
}

fn key_and_value(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(['=', ' ', '\t'])?;
    Some((key, value.trim_start_matches(['=', ' ', '\t']).trim_matches('"')))
}

/// Without comments, and with the included files' lines in their place.
fn lines_of(path: &Path, depth: u8) -> Vec<String> {
    let text = fs::read(path).unwrap_or_default();
    let mut lines = Vec::new();
    for line in String::from_utf8_lossy(&text).replace("\\\n", "").lines() {
        let line = line.split('#').next().unwrap_or_default().trim();
        match key_and_value(line) {
            Some((key, pattern)) if key.eq_ignore_ascii_case("include") && depth < MAX_INCLUDE_DEPTH => {
                for included in matching(&path.with_file_name("").join(pattern)) {
                    lines.extend(lines_of(&included, depth + 1));
                }
            }
            _ => lines.push(line.to_owned()),
        }
    }
    lines
}

/// The last part of the path may have `*` and `?`.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    if !name.contains(['*', '?']) {
        return vec![pattern.to_owned()];
    }
    let (wanted, entries) = (WildMatch::new(&name), fs::read_dir(pattern.with_file_name(".")));
    let entries = entries.into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| wanted.matches(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}
