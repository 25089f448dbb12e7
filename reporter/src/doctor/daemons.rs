//! Whether the daemons on this host run with the files that are on the disk now.
//!
//! Only root and a daemon's own user can see that.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use sledger_server::SETTINGS_OF_SERVER;
use sledger_site::{forward, settings::Settings};
use sledger_store::Store;

use super::{finding::Finding, transport::SERVER};

const RESTART_SERVER: &str = "run: systemctl restart sledger-serve";

/// Its folder in `/proc`.
pub struct Process(PathBuf);

impl Process {
    /// Leaves out those of containers and test clusters, which have a network of their own.
    pub fn all_called(name: &str) -> impl Iterator<Item = Self> {
        let network = |process: &Path| fs::read_link(process.join("ns/net")).ok();
        let (ours, entries) = (network(Path::new("/proc/self")), fs::read_dir("/proc"));
        let processes = entries.into_iter().flatten().flatten().map(|entry| Self(entry.path()));
        processes
            .filter(move |process| process.read("comm").trim_end() == name && network(&process.0) == ours)
    }

    fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.0.join(file)).unwrap_or_default()).into_owned()
    }

    /// Whether it has mapped a file of this name that has since been replaced.
    pub fn runs_replaced(&self, name: &str) -> bool {
        self.read("maps").contains(&format!("/{name} (deleted)"))
    }

    fn has_open_in(&self, dir: &Path) -> bool {
        let files = fs::read_dir(self.0.join("fd")).into_iter().flatten().flatten();
        files.filter_map(|file| fs::read_link(file.path()).ok()).any(|file| {
            file.parent() == Some(dir) && file.file_name().is_some_and(|name| name == sledger_store::DATABASE)
        })
    }
}

pub fn is_controller() -> bool {
    forward::place_as_controller().is_some()
}

/// The servers that run as root or as `uid`: others are users' own.
pub fn servers(uid: u32) -> Vec<Process> {
    let serves = |process: &Process| process.read("cmdline").split('\0').nth(1) == Some("serve");
    let is_the_sites =
        |process: &Process| fs::metadata(&process.0).is_ok_and(|folder| [0, uid].contains(&folder.uid()));
    Process::all_called("sledger").filter(serves).filter(is_the_sites).collect()
}

pub fn outdated_server(servers: &[Process], store: &Path) -> Option<Finding> {
    let store = store.canonicalize().ok().filter(|_| !servers.is_empty())?;
    let Some(server) = servers.iter().find(|server| server.has_open_in(&store)) else {
        let found =
            format!("the server on this host has another database open than the one in {}", store.display());
        return Some(
            SERVER.problem(found, format_args!("take any --store out of its unit, and {RESTART_SERVER}")),
        );
    };
    if server.runs_replaced("sledger") {
        return Some(SERVER.problem("sledger has been replaced since the server started", RESTART_SERVER));
    }
    let then: String = Store::open_untouched(&store).ok()?.note(SETTINGS_OF_SERVER).ok()??;
    let now = Settings::read().ok()?.0.read_at_start();
    let changed = now
        .lines()
        .filter(|line| then.lines().all(|old| old != *line))
        .filter_map(|line| line.split(' ').next());
    let keys = changed.map(|key| format!("`{key}`")).reduce(|a, b| a + ", " + &b)?;
    let found = format!("{} has changed since the server read it: {keys}", Settings::path().display());
    Some(SERVER.warning(found, RESTART_SERVER))
}
