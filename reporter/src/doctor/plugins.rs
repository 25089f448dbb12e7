//! Whether the plugins are configured, installed, and built for the Slurm that is installed.

use std::{
    env, fmt, fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol};
use sledger_wire::Destination;

use super::{Check, Finding};
use crate::system::{
    settings::{self, slurm_setting, slurm_settings},
    slurm_command::SlurmCommand,
};

const JOBCOMP: Check = Check("jobcomp plugin");
const SPANK: Check = Check("SPANK plugin");

pub fn check() -> Vec<Finding> {
    let conf = settings::slurm_conf();
    if !conf.is_file() {
        let cure = "if Slurm is on this host, name its slurm.conf in SLURM_CONF";
        return vec![Check("slurm.conf").problem(format_args!("there is no {}", conf.display()), cure)];
    }
    vec![jobcomp(), spank()]
}

fn jobcomp() -> Finding {
    let lines = "put JobCompType=jobcomp/sledger and JobCompLoc=/var/lib/sledger into slurm.conf, and restart slurmctld";
    match slurm_setting("JobCompType").as_deref().map(|plugin| plugin.trim_start_matches("jobcomp/")) {
        None | Some("none") => return JOBCOMP.problem("it is not configured, so no job is recorded", lines),
        Some("sledger") => {}
        Some(other) => {
            let found = format!("it is not configured: JobCompType is jobcomp/{other}");
            return JOBCOMP.warning(found, format_args!("run `sledger import` from cron, or {lines}"));
        }
    }
    if !settings::controller_store().is_some_and(|store| store.is_absolute()) {
        return JOBCOMP.problem("JobCompLoc is no absolute path", lines);
    }
    match find(Path::new("jobcomp_sledger.so")) {
        Some(plugin) => {
            compare(JOBCOMP, &plugin, 3, "before you restart slurmctld, which may exit on this one")
        }
        None if is_controller() => JOBCOMP.problem(
            "jobcomp_sledger.so is not in Slurm's PluginDir, and slurmctld may not start without it",
            "install the package sledger-jobcomp, or copy the file there",
        ),
        None => JOBCOMP.skipped("it is configured; run this on the controller to check its file"),
    }
}

fn spank() -> Finding {
    let conf = settings::plugstack_conf();
    let Some(line) = settings::plugstack_line() else {
        let cure = format!("add a line of plugstack.conf.example to {}, on every node", conf.display());
        return SPANK.problem("it is not configured, so nothing measures what jobs use", cure);
    };
    let (_, mistakes) = Destination::parse(&line.arguments);
    if !mistakes.is_empty() {
        return SPANK.problem(mistakes.join("; "), format_args!("correct {}", conf.display()));
    }
    let Some(plugin) = find(&line.plugin) else {
        let found = format!("{} is not installed on this host", line.plugin.display());
        return match line.is_required || Version::of("slurmd").is_some() {
            true => SPANK.warning(
                found,
                "if jobs run here, install the package sledger-spank, or copy the file to PluginDir",
            ),
            false => SPANK.skipped(found),
        };
    };
    match compare(SPANK, &plugin, 2, "or no step is measured") {
        Finding { cure: None, .. } if line.is_required => SPANK
            .warning("it is `required`, so jobs fail where it cannot be loaded", "write `optional` instead"),
        finding => finding,
    }
}

/// Slurm compares this many parts of a plugin's version with its own.
fn compare(check: Check, plugin: &Path, parts: usize, urgency: &str) -> Finding {
    let file = plugin.display();
    let built_for = match built_for(plugin) {
        Ok(version) => version,
        Err(error) => {
            return check.problem(format_args!("{file} is no plugin: {error:#}"), "install it again");
        }
    };
    match ["slurmctld", "slurmd", "sinfo", "scontrol"].into_iter().find_map(Version::of) {
        None => check.warning(
            format_args!("{file} is for Slurm {built_for}, but no Slurm command answers"),
            "put sinfo on the PATH",
        ),
        Some(installed) if installed.0[..parts] == built_for.0[..parts] => {
            check.ok(format_args!("{file} fits the installed Slurm, {installed}"))
        }
        Some(installed) => check.problem(
            format_args!("{file} was built for Slurm {built_for}, but {installed} is installed"),
            format_args!(
                "build it with SLURM_SOURCE set to the source of {installed}, and install it, {urgency}"
            ),
        ),
    }
}

struct Version([u32; 3]);

impl Version {
    /// Of the program on the disk, which after an upgrade is not the daemon that runs.
    fn of(program: &'static str) -> Option<Self> {
        let mut said = String::new();
        SlurmCommand::new(program, ["-V"]).stream().ok()?.read_to_string(&mut said).ok()?;
        let mut numbers = said.split_whitespace().nth(1)?.split(['.', '-']).map(|number| number.parse().ok());
        Some(Self([numbers.next()??, numbers.next()??, numbers.next()??]))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}.{}", self.0[0], self.0[1], self.0[2])
    }
}

/// Reads the symbol that Slurm checks, without loading the file.
fn built_for(plugin: &Path) -> Result<Version> {
    let bytes = fs::read(plugin)?;
    let file = object::File::parse(&*bytes)?;
    let read = || {
        let symbol = file.dynamic_symbols().find(|symbol| symbol.name() == Ok("plugin_version"))?;
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        section.data_range(symbol.address(), 4).ok()??.try_into().ok()
    };
    let version = u32::from_ne_bytes(read().context("it has no plugin_version")?);
    Ok(Version([version >> 16, version >> 8 & 0xff, version & 0xff]))
}

fn find(plugin: &Path) -> Option<PathBuf> {
    let folders: Vec<PathBuf> = match slurm_setting("PluginDir") {
        Some(list) => env::split_paths(&list).collect(),
        // Slurm's default is compiled in: it lies under the prefix of its programs.
        None => {
            let path = env::var_os("PATH").unwrap_or_default();
            let prefixes = env::split_paths(&path).filter_map(|bin| bin.join("sinfo").canonicalize().ok());
            let debian = format!("lib/{}-linux-gnu/slurm", env::consts::ARCH);
            let below = [format!("{debian}-wlm"), debian, "lib64/slurm".into(), "lib/slurm".into()];
            prefixes
                .flat_map(|sinfo| below.clone().map(|below| sinfo.with_file_name("..").join(below)))
                .collect()
        }
    };
    let candidates = plugin
        .is_absolute()
        .then(|| plugin.into())
        .into_iter()
        .chain(folders.iter().map(|folder| folder.join(plugin)));
    candidates.filter_map(|path: PathBuf| path.canonicalize().ok()).find(|path| path.is_file())
}

pub fn is_controller() -> bool {
    let own = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let short = |name: &str| name.split(['.', '(']).next().map(str::to_ascii_lowercase);
    let mut named = ["SlurmctldHost", "ControlMachine"].into_iter().flat_map(slurm_settings);
    named.any(|name| [short(&own), short("localhost")].contains(&short(&name)))
}
