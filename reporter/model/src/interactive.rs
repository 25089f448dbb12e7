//! Which runs are sessions in which somebody works by hand. What such a run used says little about the next.

use sledger_record::Request;

/// Slurm names an `salloc` or an `srun --pty` so.
const SHELLS: [&str; 8] = ["interactive", "bash", "sh", "zsh", "tcsh", "csh", "fish", "sinteractive"];

/// Parts of the names that OnDemand, JupyterHub and their like give.
const APPS: [&str; 8] =
    ["sys/dashboard", "ondemand/", "jupyter", "rstudio", "vscode", "code-server", "codeserver", "bc_desktop"];

pub fn is_session(request: &Request) -> bool {
    let is_named_so = request.name.as_deref().is_some_and(|name| {
        let has = |part: &&str| {
            name.as_bytes().windows(part.len()).any(|it| it.eq_ignore_ascii_case(part.as_bytes()))
        };
        SHELLS.contains(&name) || APPS.iter().any(has)
    });
    let was_typed_so = request.submit_line.as_deref().is_some_and(|line| {
        let mut words = line.split(' ');
        match words.next().and_then(|program| program.rsplit('/').next()) {
            Some("salloc") => true,
            Some("srun") => words.any(|word| word.starts_with("--pty")),
            _ => false,
        }
    });
    is_named_so || was_typed_so
}
