//! Gathers how a workflow arrives at its requests, from its log and from the files that lie with it.

mod echo;
mod profile;
mod snakefile;
mod task_script;
mod yaml_size;

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use sledger_model::{
    definition::{Definition, Dialect, Displaced, Echo, Formula, Rule, THREADS, standard_name},
    workflow::{Engine, Log, Submission},
};
use sledger_site::diagnostics::warn;

pub(super) use self::echo::EchoReader;
use self::{
    echo::option,
    profile::Profile,
    snakefile::{Formulas, advised, formula},
};

/// In the order in which Snakemake tries them.
const SNAKEFILES: [&str; 4] = ["Snakefile", "snakefile", "workflow/Snakefile", "workflow/snakefile"];

/// The profiles that the user says the workflow runs with. They come before what its log says.
#[derive(Clone, Copy, Default)]
pub struct NamedProfiles<'a> {
    pub site: &'a [String],
    pub workflow: Option<&'a str>,
}

/// Of several logs, the last one says how the workflow is started.
pub fn read(logs: &[Log], named: NamedProfiles) -> Result<Definition> {
    let last = logs.last().context("no log was named")?;
    match last.engine {
        Engine::Nextflow => Ok(of_nextflow(logs.iter().flat_map(|log| &log.submissions))),
        Engine::Snakemake => {
            let rules = logs.iter().flat_map(|log| log.echo.rules.clone()).collect();
            of_snakemake(&Echo { rules, ..last.echo.clone() }, named)
        }
    }
}

/// The profile that Snakemake would read in this folder. A second one beside it might never be read.
pub fn profile_in(folder: &Path, dialect: Dialect) -> Option<PathBuf> {
    profile::file_at(folder, dialect).filter(|_| dialect != Dialect::Nextflow)
}

fn of_nextflow<'a>(submissions: impl Iterator<Item = &'a Submission>) -> Definition {
    let mut definition =
        Definition { dialect: Dialect::Nextflow, calls_sbatch: true, ..Definition::default() };
    // The newest come last, and theirs are the folders that are still there.
    let submissions = Vec::from_iter(submissions).into_iter().rev();
    for (process, log) in submissions.filter_map(|task| task.rule.clone().zip(task.logs.first())) {
        let values = &mut definition.rules.entry(process).or_default().values;
        if values.is_empty() {
            *values = task_script::resources(log).unwrap_or_default();
        }
    }
    definition
}

fn of_snakemake(echo: &Echo, named: NamedProfiles) -> Result<Definition> {
    let dialect = if echo.is_before_8 { Dialect::OldSnakemake } else { Dialect::Snakemake };
    let folder = &echo.folder;
    let usual = SNAKEFILES.iter().map(|name| folder.join(name));
    let snakefile = echo.snakefile.clone().into_iter().chain(usual).find(|path| path.is_file());
    let site = site_profiles(echo, named.site, folder, dialect)?;
    let own = workflow_profile(echo, named.workflow, folder, snakefile.as_deref(), dialect)?;
    let (in_effect, displaced) = read_profiles(&site, own.as_deref(), dialect)?;

    let mut defaults = in_effect.defaults();
    if let Some(words) = option(echo, "--default-resources") {
        defaults = assignments(&words);
    }
    let defaults: Formulas = defaults.iter().map(|(name, value)| formula(name, value)).collect();
    let written = snakefile.as_deref().map(snakefile::rules).unwrap_or_default();
    let mut definition = Definition {
        dialect,
        calls_sbatch: echo.has_slurm_executor,
        overrides_profiles: option(echo, "--set-resources").is_some(),
        typed_retries: ["--retries", "--restart-times", "-T"]
            .iter()
            .find_map(|name| option(echo, name)?.first()?.parse().ok()),
        displaced,
        ..Definition::default()
    };
    for (name, values) in &echo.rules {
        let mut formulas = Formulas::new();
        if let Some(written) = written.get(name.as_str()) {
            // Snakemake's own defaults follow the size of the input.
            formulas.extend(values.keys().map(|resource| (resource.clone(), Formula::Computed)));
            formulas.insert(THREADS.into(), Formula::Constant(None));
            formulas.extend(defaults.clone().into_iter().chain(written.clone()));
        }
        let set = definition.displaced.per_rule.iter().filter(|((rule, _), _)| rule == name.as_str());
        let mut rule = Rule { values: values.clone(), formulas, ..Rule::default() };
        for ((_, resource), value) in set {
            match advised(value) {
                Some(own) => rule.advised.extend([(standard_name(resource).to_owned(), own)]),
                None => rule.formulas.extend([formula(resource, value)]),
            }
        }
        definition.rules.insert(name.clone(), rule);
    }
    Ok(definition)
}

/// `NAME=VALUE`s from words that have lost their quotes.
fn assignments(words: &[&str]) -> Vec<(String, String)> {
    let mut pairs = Vec::<(String, String)>::new();
    for word in words {
        match (word.split_once('=').filter(|(name, _)| !name.is_empty()), pairs.last_mut()) {
            (Some((name, value)), _) => pairs.push((name.into(), value.into())),
            (None, Some((_, value))) => *value += &format!(" {word}"),
            (None, None) => {}
        }
    }
    pairs
}

fn site_profiles(echo: &Echo, named: &[String], folder: &Path, dialect: Dialect) -> Result<Vec<PathBuf>> {
    let from_environment = env::var("SNAKEMAKE_PROFILE").ok().filter(|name| !name.is_empty());
    let names = match named {
        [] => option(echo, "--profile").unwrap_or(from_environment.as_deref().into_iter().collect()),
        named => named.iter().map(String::as_str).collect(),
    };
    if names.is_empty() && echo.command.is_none() {
        warn(
            "the log does not say whether Snakemake had a --profile. If it had, give advise the same option",
        );
    }
    let find = |name: &str| {
        let typed = (!named.is_empty()).then(|| PathBuf::from(name));
        let mut places = typed.into_iter().chain(profile::places(name, folder));
        places.find_map(|place| profile::file_at(&place, dialect)).with_context(|| missing(name, "--profile"))
    };
    names.into_iter().filter(|name| *name != "none").map(find).collect()
}

fn workflow_profile(
    echo: &Echo,
    named: Option<&str>,
    folder: &Path,
    snakefile: Option<&Path>,
    dialect: Dialect,
) -> Result<Option<PathBuf>> {
    let chosen = named.or_else(|| option(echo, "--workflow-profile")?.last().copied());
    if chosen == Some("none") {
        return Ok(None);
    }
    let name = chosen.unwrap_or("default");
    let in_profiles = Path::new("profiles").join(name);
    let places = [
        named.map(PathBuf::from),
        Some(folder.join(name)),
        Some(folder.join(&in_profiles)),
        snakefile.map(|snakefile| snakefile.with_file_name(&in_profiles)),
    ];
    match places.iter().flatten().find_map(|place| profile::file_at(place, dialect)) {
        None if chosen.is_some() => bail!(missing(name, "--workflow-profile")),
        found => Ok(found),
    }
}

fn missing(name: &str, option: &str) -> String {
    format!(
        "cannot find the profile {name:?}, whose settings the advice must repeat. \
         Give its path with {option}, or do without it with {option} none"
    )
}

/// The settings in effect, and those of them that the advised profile will hide.
fn read_profiles(site: &[PathBuf], own: Option<&Path>, dialect: Dialect) -> Result<(Profile, Displaced)> {
    let (mut in_effect, mut hidden, mut sources) = (Profile::default(), Profile::default(), Vec::new());
    let site = site.iter().map(|path| (path.as_path(), dialect == Dialect::OldSnakemake));
    for (path, is_replaced) in site.chain(own.map(|path| (path, true))) {
        let profile = Profile::read(path)?;
        let part = if is_replaced { profile.clone() } else { profile.only_per_rule() };
        if !part.is_empty() {
            if profile.is_template() {
                bail!(
                    "the advice would hide settings of {}, and cannot repeat them, since it is a YTE template. \
                     See --format csv for the figures",
                    path.display()
                );
            }
            sources.push(path.display().to_string());
        }
        in_effect.overlay(&profile);
        hidden.overlay(&part);
    }
    // Advice has added one for its own first attempt.
    let added =
        hidden.per_rule().any(|(_, value)| advised(&value).is_some() && value.contains(" if attempt == 1 "));
    let retries = in_effect.retries().map(|(key, count)| (key, count.saturating_sub(added.into())));
    Ok((
        in_effect,
        Displaced { sources, per_rule: hidden.per_rule().collect(), retries, rest: hidden.rest()? },
    ))
}
