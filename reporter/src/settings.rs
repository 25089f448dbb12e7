//! The site's `sledger.toml`, and what we read of Slurm's own configuration.

use std::{
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::report::lab::LabSettings;

const FILE_NAME: &str = "sledger.toml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub store: Option<PathBuf>,
    pub(crate) lab: LabSettings,
}

impl Settings {
    /// The defaults if there is no file.
    pub fn load() -> Result<Self> {
        let path = Self::path();
        let read = || match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            text => anyhow::Ok(toml::from_str(&text?)?),
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn path() -> PathBuf {
        slurm_conf().with_file_name(FILE_NAME)
    }
}

pub fn slurm_conf() -> PathBuf {
    env::var_os("SLURM_CONF")
        .filter(|path| !path.is_empty())
        .map_or_else(|| "/etc/slurm/slurm.conf".into(), PathBuf::from)
}

/// The last value that slurm.conf gives a key that stands at the start of a line.
pub fn slurm_setting(key: &str) -> Option<String> {
    setting_in(&slurm_conf(), key, 0)
}

fn setting_in(path: &Path, key: &str, depth: u8) -> Option<String> {
    const MAX_INCLUDE_DEPTH: u8 = 8;
    let text = fs::read(path).ok()?;
    String::from_utf8_lossy(&text).lines().rev().find_map(|line| {
        let line = line.split('#').next()?.trim();
        let (name, value) = line.split_once(['=', ' ', '\t'])?;
        let value = value.trim_start_matches(['=', ' ', '\t']).trim_matches('"');
        if name.eq_ignore_ascii_case("include") && depth < MAX_INCLUDE_DEPTH {
            return setting_in(&path.parent()?.join(value), key, depth + 1);
        }
        name.eq_ignore_ascii_case(key).then(|| value.to_owned())
    })
}

/// The store that the controller's plugin writes to, if slurm.conf names one.
pub fn controller_store() -> Option<PathBuf> {
    slurm_setting("JobCompType").filter(|plugin| plugin.trim_start_matches("jobcomp/") == "sledger")?;
    slurm_setting("JobCompLoc").map(PathBuf::from)
}

pub fn personal_store() -> Result<PathBuf> {
    let named = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let data = named.or_else(|| Some(env::home_dir()?.join(".local/share")));
    Ok(data.context("there is no home folder for a personal store; name one with --store")?.join("sledger"))
}
