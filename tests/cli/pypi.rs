//! Other people's programs from PyPI, which read what we write. They are installed in the target folder on first use.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use crate::support::Ran;

const PACKAGES: [&str; 2] = ["coldfront==1.1.10", "schemathesis==4.32.5"];

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pypi");
    let (mark, wanted) = (folder.join("installed"), PACKAGES.join(" "));
    if fs::read_to_string(&mark).ok().as_ref() != Some(&wanted) {
        let run = |command: &mut Command| Ran::from(command.output().unwrap()).succeeded();
        run(Command::new("/usr/bin/python3").args(["-m", "venv", "--clear"]).arg(&folder));
        run(Command::new(folder.join("bin/pip")).args(["install", "--quiet", "--no-compile"]).args(PACKAGES));
        fs::write(mark, wanted).unwrap();
    }
    folder
});

pub fn program(name: &str) -> Command {
    Command::new(FOLDER.join("bin").join(name))
}
