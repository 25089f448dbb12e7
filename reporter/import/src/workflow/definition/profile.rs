//! Snakemake's profiles: where they are, and what they set.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, Result, bail};
use regex::Regex;
use sledger_model::definition::{Dialect, THREADS};
use sledger_site::input;
use yaml_rust2::{Yaml, YamlEmitter, YamlLoader, yaml::Hash};

use super::{super::pattern, yaml_size};

static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:profile|config)(?:\.v(\d+)\+)?\.yaml$"));

const SET_THREADS: &str = "set-threads";
const SET_RESOURCES: &str = "set-resources";
const RETRIES: [&str; 2] = ["retries", "restart-times"];
const NEWEST_SNAKEMAKE: u32 = 9;

/// Of one file or several. As in Snakemake, a later one replaces each key of an earlier one as a whole.
#[derive(Clone, Default)]
pub struct Profile(Hash);

/// Where Snakemake looks for a `--profile` that it is given in `folder`.
pub fn places(name: &str, folder: &Path) -> Vec<PathBuf> {
    let own =
        env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).or(env::home_dir().map(|it| it.join(".config")));
    let site = env::split_paths(&env::var_os("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".into())).next();
    let shared = own.into_iter().chain(site).map(|folder| folder.join("snakemake"));
    [folder.to_owned()].into_iter().chain(shared).map(|folder| folder.join(name)).collect()
}

/// The file that Snakemake reads, given this file or folder.
pub fn file_at(place: &Path, dialect: Dialect) -> Option<PathBuf> {
    if place.is_file() {
        return Some(place.to_owned());
    }
    let version = if dialect == Dialect::OldSnakemake { 7 } else { NEWEST_SNAKEMAKE };
    let files = fs::read_dir(place).ok()?.flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let from = FILE_NAME.captures(&name)?.get(1).map_or(Some(0), |from| from.as_str().parse().ok())?;
        (from <= version).then(|| (from, entry.path()))
    });
    Some(files.max()?.1)
}

impl Profile {
    /// A profile does not count among the inputs that no output may replace, since advice repeats what it holds.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = std::io::read_to_string(input::text(&input::read_settings(path)?[..]))?;
            yaml_size::ensure_within_limits(&text)?;
            let mut settings = match YamlLoader::load_from_str(&text)?.into_iter().next() {
                Some(Yaml::Hash(settings)) => merged(&settings),
                None | Some(Yaml::Null) => Hash::new(),
                Some(_) => bail!("it is not a mapping of options to values"),
            };
            // Snakemake looks for a file that a value names beside the profile.
            for (_, value) in settings.iter_mut() {
                let named = value.as_str().filter(|name| !name.is_empty()).map(|it| path.with_file_name(it));
                if let Some(file) = named.filter(|file| file.exists()) {
                    *value = Yaml::String(std::path::absolute(file)?.display().to_string());
                }
            }
            Ok(Self(settings))
        };
        read().with_context(|| format!("cannot read the profile {}", path.display()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether YTE makes its settings by running it.
    pub fn is_template(&self) -> bool {
        self.get("__use_yte__").and_then(Yaml::as_bool) == Some(true)
    }

    pub fn overlay(&mut self, later: &Self) {
        self.0.extend(later.0.clone());
    }

    pub fn only_per_rule(&self) -> Self {
        Self(self.0.clone().into_iter().filter(|(key, _)| is_per_rule(key)).collect())
    }

    /// Each rule, resource and value.
    pub fn per_rule(&self) -> impl Iterator<Item = ((String, String), String)> {
        let threads =
            self.pairs(SET_THREADS).into_iter().map(|(rule, value)| ((rule, THREADS.into()), value));
        threads.chain(self.pairs(SET_RESOURCES).into_iter().filter_map(|(key, value)| {
            key.split_once(':').map(|(rule, resource)| ((rule.into(), resource.into()), value))
        }))
    }

    pub fn defaults(&self) -> Vec<(String, String)> {
        self.pairs("default-resources")
    }

    /// With the key that gives them.
    pub fn retries(&self) -> Option<(&'static str, u64)> {
        RETRIES.into_iter().find_map(|key| Some((key, text(self.get(key)?).parse().ok()?)))
    }

    /// All but its retries and what it sets for single rules, as YAML.
    pub fn rest(&self) -> Result<String> {
        let is_apart =
            |key: &Yaml| is_per_rule(key) || key.as_str().is_some_and(|key| RETRIES.contains(&key));
        let rest: Hash = self.0.clone().into_iter().filter(|(key, _)| !is_apart(key)).collect();
        let mut text = String::new();
        if !rest.is_empty() {
            YamlEmitter::new(&mut text).dump(&Yaml::Hash(rest))?;
        }
        Ok(text.trim_start_matches("---\n").to_owned())
    }

    fn get(&self, key: &str) -> Option<&Yaml> {
        self.0.get(&Yaml::String(key.into()))
    }

    fn pairs(&self, key: &str) -> Vec<(String, String)> {
        self.get(key).map(pairs).unwrap_or_default()
    }
}

fn is_per_rule(key: &Yaml) -> bool {
    matches!(key.as_str(), Some(SET_THREADS | SET_RESOURCES))
}

/// With YAML's `<<` carried out at every depth.
fn merged(map: &Hash) -> Hash {
    let (mut all, merge_key) = (Hash::new(), Yaml::String("<<".into()));
    let bases =
        map.get(&merge_key).map(|bases| bases.as_vec().map_or(std::slice::from_ref(bases), Vec::as_slice));
    bases.into_iter().flatten().rev().filter_map(Yaml::as_hash).for_each(|base| all.extend(merged(base)));
    let own = map.iter().filter(|(key, _)| **key != merge_key);
    all.extend(
        own.map(|(key, value)| (key.clone(), value.as_hash().map(merged).map_or(value.clone(), Yaml::Hash))),
    );
    all
}

/// A list of `KEY=VALUE`, or a mapping, as Snakemake puts either on its command line.
fn pairs(setting: &Yaml) -> Vec<(String, String)> {
    let of_entry = |(key, value): (&Yaml, &Yaml)| match value {
        Yaml::Hash(_) => {
            pairs(value).into_iter().map(|(inner, it)| (format!("{}:{inner}", text(key)), it)).collect()
        }
        // The quotes keep it from becoming a number.
        Yaml::String(number) if number.parse::<f64>().is_ok() => vec![(text(key), format!("'{number}'"))],
        _ => vec![(text(key), text(value))],
    };
    match setting {
        Yaml::Hash(map) => map.iter().flat_map(of_entry).collect(),
        Yaml::Array(items) => items.iter().flat_map(pairs).collect(),
        item => {
            text(item).split_once('=').map(|(key, value)| (key.into(), value.into())).into_iter().collect()
        }
    }
}

/// As Python prints it.
fn text(scalar: &Yaml) -> String {
    match scalar {
        Yaml::String(text) | Yaml::Real(text) => text.clone(),
        Yaml::Integer(number) => number.to_string(),
        Yaml::Boolean(true) => "True".into(),
        Yaml::Boolean(false) => "False".into(),
        _ => "None".into(),
    }
}
