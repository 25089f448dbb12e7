//! Asks squeue and sacctmgr, in forms that cannot be misread.

use anyhow::{Context, Result};
use sledger_model::table::human::count;
use sledger_record::{Gpus, Resources, Text, tres};
use sledger_site::{diagnostics::warn, settings::slurm_setting, slurm_command::SlurmCommand};

use super::{Accounts, Cells, QueuedJob, accounts::add_row, known};

/// None of the fields is free text, and Slurm's names cannot hold this.
const SEPARATOR: char = '\x1f';

const QUEUE_FIELDS: [&str; 14] = [
    "UserName",
    "StateCompact",
    "QOS",
    "tres-alloc",
    "Account",
    "Partition",
    "JobArrayID",
    "tres-per-job",
    "tres-per-node",
    "tres-per-socket",
    "tres-per-task",
    "NumNodes",
    "Sockets",
    "NumTasks",
];

pub fn ask_queue(cluster: Option<&str>) -> Result<Vec<QueuedJob>> {
    // A width of 0 is as wide as the value.
    let format = QUEUE_FIELDS.map(|field| format!("{field}:0{SEPARATOR}")).join(",");
    let options = ["--noheader".into(), "--all".into(), "--noconvert".into(), format!("--Format={format}")];
    let options = options.into_iter().chain(cluster.map(|name| format!("--clusters={name}")));
    let (mut jobs, mut unreadable, mut first_fault) = (Vec::new(), 0, None);
    each_line("squeue", options, |line| {
        match read_row("squeue", line, SEPARATOR, job) {
            Ok(job) => jobs.extend(job),
            Err(fault) => (unreadable, first_fault) = (unreadable + 1, first_fault.take().or(Some(fault))),
        }
        Ok(())
    })?;
    match first_fault {
        Some(fault) if jobs.is_empty() => return Err(fault),
        Some(fault) => warn(format_args!(
            "{} of the queue left out, so a lab may hold more: {fault:#}",
            count(unreadable, "row")
        )),
        None => {}
    }
    Ok(jobs)
}

/// Whether squeue hides other users' jobs. Operators see all too, but only slurmdbd knows who they are.
pub fn is_private() -> bool {
    let hides_jobs =
        slurm_setting("PrivateData").is_some_and(|kinds| kinds.to_ascii_lowercase().contains("job"));
    hides_jobs && !nix::unistd::Uid::effective().is_root()
}

pub(super) fn job(cells: [&str; QUEUE_FIELDS.len()]) -> Result<Option<QueuedJob>> {
    let [user, state, qos, tres, account, partition, id, requests @ .., nodes, sockets, tasks] = cells;
    let Some(mut job) = Cells { user, state, qos, tres, account, partition, id: Some(id) }.job()? else {
        return Ok(None);
    };
    add_gpus(&mut job.resources, requests, [nodes, sockets, tasks]);
    Ok(Some(job))
}

/// Slurm lists GPUs and their types among a job's TRES only where AccountingStorageTRES names them.
/// `requests` are those for each job, node, socket and task.
pub(super) fn add_gpus(resources: &mut Resources, requests: [&str; 4], [nodes, sockets, tasks]: [&str; 3]) {
    let least =
        |count: &str| count.split('-').next().and_then(|count| count.parse::<u32>().ok()).unwrap_or(1);
    let times = [1, least(nodes), least(nodes).saturating_mul(least(sockets)), least(tasks)];
    let asked = requests
        .into_iter()
        .zip(times)
        .map(|(list, times)| gpus_in(list, times))
        .find(|gpus| !gpus.is_empty());
    let listed = resources.gpus.as_deref().unwrap_or_default();
    if let Some(asked) = asked.filter(|_| listed.iter().all(|gpus| gpus.kind.is_none())) {
        let all = resources.gpu_count().filter(|count| *count > 0);
        resources.gpus = Some(match all {
            Some(_) => {
                tres::gpus_by_type(all, asked.into_iter().filter(|gpus| gpus.kind.is_some()).collect())
            }
            None => asked,
        });
    }
}

/// Reads `gres:gpu:a100:2`, `gres/gpu=2`, `gpu` and the like, as Slurm's releases spell a request.
fn gpus_in(list: &str, times: u32) -> Vec<Gpus> {
    let gpus = |request: &str| {
        let request = request.strip_prefix("gres:").or(request.strip_prefix("gres/")).unwrap_or(request);
        let parts: Vec<&str> = request.split([':', '=']).collect();
        let (kind, count) = match parts[..] {
            ["gpu"] => (None, 1),
            ["gpu", only] => only.parse().map_or((Some(only), 1), |count| (None, count)),
            ["gpu", kind, count] => (Some(kind), count.parse::<u32>().ok()?),
            _ => return None,
        };
        Some(Gpus { count: count.saturating_mul(times), kind: kind.map(Text::from) })
    };
    list.to_ascii_lowercase().split(',').filter_map(gpus).collect()
}

pub fn ask_accounts(cluster: Option<&str>) -> Result<Accounts> {
    let mut accounts = Accounts::default();
    let listing = ["assoc", "format=account,user,grptres,parentname"];
    each_sacctmgr_row(show(&listing, cluster), |[name, user, limits, parent]| {
        add_row(&mut accounts, name, user, limits, parent)
    })?;
    Ok(accounts)
}

/// No listing of sacctmgr has both the accounts' limits and the users' defaults.
pub fn ask_default_accounts(accounts: &mut Accounts, cluster: Option<&str>) -> Result<()> {
    each_sacctmgr_row(show(&["assoc", "onlydefaults", "format=account,user"], cluster), |[name, user]| {
        accounts.default_of_user.extend(known(user).map(|user| (user.into(), name.into())));
        Ok(())
    })
}

pub(super) fn show(listing: &[&str], cluster: Option<&str>) -> Vec<String> {
    let words = ["--noheader", "--parsable", "show"].iter().chain(listing).map(|word| (*word).to_owned());
    words.chain(cluster.map(|name| format!("cluster={name}"))).collect()
}

fn each_sacctmgr_row<const N: usize>(
    options: Vec<String>,
    mut visit: impl FnMut([&str; N]) -> Result<()>,
) -> Result<()> {
    // sacctmgr has no choice of separator.
    each_line("sacctmgr", options, |line| read_row("sacctmgr", line, '|', &mut visit))
}

fn each_line(
    program: &'static str,
    options: impl IntoIterator<Item = String>,
    mut visit: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    for line in SlurmCommand::new(program, options).lines()? {
        let line = line?;
        if !line.trim().is_empty() && !line.starts_with("CLUSTER: ") {
            visit(&line)?;
        }
    }
    Ok(())
}

pub(super) fn read_row<T, const N: usize>(
    program: &str,
    line: &str,
    separator: char,
    read: impl FnOnce([&str; N]) -> Result<T>,
) -> Result<T> {
    let cells: Vec<&str> = line.split_terminator(separator).map(str::trim).collect();
    let row = cells.try_into().ok().with_context(|| format!("expected {N} fields"));
    row.and_then(read).with_context(|| format!("{program} printed {line:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_read_in_every_spelling() {
        let cases = [
            ("gpu:2", Some((6, None))),
            ("gres:gpu", Some((3, None))),
            ("gres:gpu:a100", Some((3, Some("a100")))),
            ("gres:lscratch:50,gres:gpu:a100:2", Some((6, Some("a100")))),
            ("gres/gpu:1g.10gb=4", Some((12, Some("1g.10gb")))),
            ("cpu=2,gres/gpu=1", Some((3, None))),
            ("gres/gpumem:2", None),
            ("N/A", None),
        ];
        for (list, expected) in cases {
            let expected = expected.map(|(count, kind)| Gpus { count, kind: kind.map(Text::from) });
            assert_eq!(gpus_in(list, 3), Vec::from_iter(expected), "{list}");
        }
    }
}
