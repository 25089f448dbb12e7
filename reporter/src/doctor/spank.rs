//! Whether the nodes' plugin is configured and installed.

use std::{fs::File, io::ErrorKind, path::Path};

use sledger_site::settings::{self, PlugstackLine, SPANK_FILE, unknown::is_near};
use sledger_wire::Destination;

use super::{
    daemons::Process,
    finding::{Check, Finding, quoted},
    permissions::{Account, is_same, writable_by_all},
    plugin_file::{self, Plugin},
};

const SPANK: Check = Check("SPANK plugin");

const PLUGIN: Plugin = Plugin {
    check: SPANK,
    package: "sledger-spank",
    hook: "slurm_spank_init",
    version_parts: 2,
    urgency: "or no step is measured",
    standing_down: ["jobs run, but no step is measured", "the next step loads it"],
};

pub fn check() -> Vec<Finding> {
    let (conf, lines) = (settings::plugstack_conf(), settings::plugstack_lines());
    let mut findings = Vec::from_iter(lines.iter().filter_map(misspelt));
    // srun and sbatch read it too, and stop if they cannot.
    findings.extend(Account::any_user().unreadable(SPANK, &conf).or_else(|| writable_by_all(SPANK, &conf)));
    let mut ours = lines.iter().filter(|line| line.is_ours());
    let Some(line) = ours.next() else {
        let is_hidden = File::open(&conf).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        if findings.is_empty() && !is_hidden {
            let cure = format!(
                "add a line of plugstack.conf.example to {}, on every node; the package sledger has that file in /usr/share/doc/sledger",
                conf.display()
            );
            findings.push(SPANK.problem("it is not configured, so nothing measures what jobs use", cure));
        }
        return findings;
    };
    findings.extend(ours.map(|again| {
        SPANK.problem(
            format_args!("it is listed again after {}", line.place),
            format_args!("remove {}", again.place),
        )
    }));
    let (wrong, file) = (wrong_arguments(line), file(line));
    let is_file_told = wrong.is_none() || file.cure.is_some();
    findings.extend(wrong.into_iter().chain(is_file_told.then_some(file)));
    findings
}

/// A line that was meant to load our plugin, and does not; or one with a carriage return in a word.
fn misspelt(line: &PlugstackLine) -> Option<Finding> {
    let PlugstackLine { keyword, plugin, arguments, place } = line;
    let is_meant =
        |path: &Path| is_near(&path.file_stem().unwrap_or_default().to_string_lossy(), "spank_sledger");
    let ends_in_return = arguments.last().is_some_and(|word| word.ends_with('\r'));
    let (found, cure) = if is_meant(Path::new(keyword)) {
        (
            format!("Slurm ignores {place}, which starts with the plugin"),
            "put `optional` before it".to_owned(),
        )
    } else if !line.is_valid() && is_near(keyword, "include") {
        (format!("Slurm ignores a line that starts with `{keyword}`"), format!("write `include` in {place}"))
    } else if !is_meant(plugin) {
        return None;
    } else if !line.is_valid() {
        (format!("Slurm ignores a line that starts with `{keyword}`"), format!("write `optional` in {place}"))
    } else if ends_in_return {
        let cure = format!("run: sed -i 's/\\r$//' {}", quoted(&place.file));
        (format!("{place} has a Windows line ending, which Slurm takes for part of an argument"), cure)
    } else if !line.is_ours() {
        (format!("the plugin is not called {}", plugin.display()), format!("write {SPANK_FILE} in {place}"))
    } else {
        return None;
    };
    Some(SPANK.problem(found, cure))
}

fn wrong_arguments(line: &PlugstackLine) -> Option<Finding> {
    let (destination, mistakes) = Destination::parse(&line.arguments);
    if !mistakes.is_empty() {
        let cure = format!("correct {}; it takes {}", line.place, Destination::ARGUMENTS);
        return Some(SPANK.problem(mistakes.join("; "), cure));
    }
    let Destination::Store(store) = destination? else { return None };
    let shown = store.display();
    let site = settings::Settings::read().ok().and_then(|(settings, _)| settings.site_store());
    if let Some(site) = site.filter(|site| site.is_absolute() && !is_same(site, &store)) {
        let found = format!("it writes to {shown}, but the store is {}", site.display());
        return Some(SPANK.problem(found, format_args!("write store={} in {}", site.display(), line.place)));
    }
    (runs_jobs() && matches!(store.try_exists(), Ok(false))).then(|| {
        let cure =
            format!("if the store is on another host, write server=HOST:PORT for store= in {}", line.place);
        SPANK.problem(format_args!("it writes to {shown}, which is not on this host"), cure)
    })
}

fn runs_jobs() -> bool {
    Process::all_called("slurmd").next().is_some()
}

fn file(line: &PlugstackLine) -> Finding {
    let Some(path) = plugin_file::find(&line.plugin) else {
        let found = format!("{} is not installed on this host", line.plugin.display());
        let cure = "install the package sledger-spank, or copy the file to PluginDir";
        return match () {
            () if line.is_required() || runs_jobs() => SPANK.problem(found, cure),
            () if plugin_file::is_installed("slurmd") => {
                SPANK.warning(found, format_args!("if jobs run here, {cure}"))
            }
            () => SPANK.skipped(found),
        };
    };
    match writable_by_all(SPANK, &path).unwrap_or_else(|| plugin_file::compare(&PLUGIN, &path)) {
        Finding { cure: None, .. } if line.is_required() => {
            Account::any_user().cannot_load(SPANK, &path).unwrap_or_else(|| {
                let cure = format!("write `optional` in {}", line.place);
                SPANK.warning("it is `required`, so jobs fail where it cannot be loaded", cure)
            })
        }
        finding => finding,
    }
}
