//! Which slurm.conf the slurmctld that runs us has read. It hands its `MailProg` no `SLURM_CONF`.

use std::{
    ffi::{OsStr, OsString},
    fs, iter,
    os::unix::{ffi::OsStrExt, process::parent_id},
    path::{Path, PathBuf},
};

use sledger_site::settings;

/// slurmctld, its slurmscriptd, and a site's scripts between that and us.
const MOST_ANCESTORS: usize = 5;

/// `None` if the usual search is to decide.
pub fn find() -> Option<PathBuf> {
    let ancestors = iter::successors(Some(parent_id()), |pid| parent_of(*pid)).take(MOST_ANCESTORS);
    let mut daemons = Vec::from_iter(ancestors.map(|pid| (pid, strings(pid, "cmdline"))));
    daemons.retain(|(_, words)| words.first().is_some_and(|program| is_controller(program)));
    let by_option = daemons.iter().filter_map(|(_, words)| option_f(words));
    // This cannot be read of a daemon that was started as root.
    let by_variable = daemons
        .iter()
        .filter_map(|(pid, _)| strings(*pid, "environ").iter().find_map(|pair| after(pair, "SLURM_CONF=")));
    // Where `configure` puts it by default.
    let by_prefix = daemons
        .iter()
        .filter_map(|(_, words)| Some(Path::new(&words[0]).parent()?.parent()?.join("etc/slurm.conf")))
        .filter(|path| path.is_file() && !settings::slurm_conf().exists());
    by_option.chain(by_variable).chain(by_prefix).find(|path| path.is_absolute() && path.is_file())
}

/// slurmscriptd calls itself `slurmctld: slurmscriptd`.
fn is_controller(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().as_bytes();
    name.starts_with(b"slurmctld") || name == b"slurmscriptd"
}

/// As in `-f FILE`, `-fFILE` and `-Dvf FILE`.
fn option_f(words: &[OsString]) -> Option<PathBuf> {
    words.iter().enumerate().find_map(|(place, word)| {
        let letters = word.as_bytes().strip_prefix(b"-")?;
        // Those of slurmctld's options that take no value.
        let flags = letters.iter().take_while(|letter| b"cdDirRsv".contains(letter)).count();
        match letters[flags..].strip_prefix(b"f")? {
            [] => words.get(place + 1).map(PathBuf::from),
            file => Some(OsStr::from_bytes(file).into()),
        }
    })
}

fn after(text: &OsStr, start: &str) -> Option<PathBuf> {
    Some(OsStr::from_bytes(text.as_bytes().strip_prefix(start.as_bytes())?).into())
}

fn strings(pid: u32, file: &str) -> Vec<OsString> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    bytes.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).to_owned()).collect()
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}
