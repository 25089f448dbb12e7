//! Whether the ledger knows what runs now, and which jobs it holds as running though they cannot be.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::unistd::Uid;
use sledger_model::{
    condition::{Comparison, Condition},
    inquiry::Inquiry,
    query::Filter,
    run::Run,
    table::human::{count, duration},
};
use sledger_record::{Seconds, State, Timestamp};
use sledger_site::{
    settings::{self, Settings},
    slurm_programs::{SERVICE_PATH, Search, USUAL_CONF},
};

use super::{
    finding::{Check, Finding, quoted},
    permissions::is_slurms,
};

const QUEUE: Check = Check("queue");
const COMMANDS: Check = Check("Slurm commands");
const RUNAWAYS: Check = Check("runaway jobs");

const NAMED_JOBS: usize = 20;

/// More than any pause between two looks, and than Slurm lets a job outlive its limit by default.
const OLD_LOOK: Seconds = Seconds(600);
const OVERTIME: Seconds = Seconds(3600);

pub fn check(inquiry: Inquiry) -> Vec<Finding> {
    let runaways =
        runaways(inquiry).unwrap_or_else(|error| vec![RUNAWAYS.skipped(format_args!("{error:#}"))]);
    let watch = match inquiry.queue_seen().map(|seen| Timestamp::now().since(seen).unwrap_or_default()) {
        None => QUEUE.skipped("it has not been looked at for this store"),
        Some(age) if age <= OLD_LOOK => {
            QUEUE.ok(format_args!("it was last seen {} ago", duration(age.0 as f64)))
        }
        Some(age) => QUEUE.warning(
            format_args!(
                "it was last seen {} ago, so running jobs are counted only until then",
                duration(age.0 as f64)
            ),
            "see that squeue works for the store's owner, and that sledger.toml has no `queue_interval = 0`",
        ),
    };
    [watch].into_iter().chain(commands_for_units()).chain(runaways).collect()
}

/// The units run on the store's host as SlurmUser, with systemd's PATH, and see no homes.
fn commands_for_units() -> Option<Finding> {
    let has_store = Settings::read().ok()?.0.site_store()?.is_dir();
    // Other users cannot see where the daemons are installed.
    (has_store && is_slurms(Uid::effective().as_raw()) && settings::slurm_setting("ClusterName").is_some())
        .then_some(())?;
    let uid = settings::slurm_user().unwrap_or(0);
    let units = Search {
        uid,
        path: SERVICE_PATH.into(),
        slurm_conf: USUAL_CONF.into(),
        // Without capabilities, not even root may look at root's daemons.
        daemon_uids: Vec::from_iter((uid != 0).then_some(uid)),
    };
    let is_in_a_home = |file: &Path| ["/home", "/root"].iter().any(|homes| file.starts_with(homes));
    let folder = |file: PathBuf| file.parent().map(ToOwned::to_owned).unwrap_or_default();
    let ours = Search::of_this_process().find("squeue").and_then(|file| Ok(file.canonicalize()?)).map(folder);
    let found = "the systemd units and job mail would not find squeue, unless a unit sets PATH";
    Some(match (units.find("squeue").and_then(|file| Ok(file.canonicalize()?)), ours) {
        (Ok(file), _) if is_in_a_home(&file) => COMMANDS.warning(
            format_args!("the systemd units cannot see {}, since it is in a home", file.display()),
            "install Slurm elsewhere, or set ProtectHome=read-only in the units",
        ),
        (Ok(file), _) => COMMANDS.ok(format_args!("the systemd units and job mail find {}", file.display())),
        (Err(_), Ok(bin)) => COMMANDS.warning(
            found,
            format_args!(
                "if only admins can change that folder, run: ln -s {}/{{squeue,scontrol,sacct,sacctmgr,sshare}} /usr/local/bin/",
                quoted(&bin)
            ),
        ),
        (Err(error), Err(_)) => COMMANDS.warning(
            format_args!("{found}: {error:#}"),
            "link squeue, scontrol, sacct, sacctmgr and sshare into /usr/local/bin",
        ),
    })
}

fn runaways(inquiry: Inquiry) -> Result<Vec<Finding>> {
    let now = Timestamp::now();
    let closed =
        named(inquiry, Filter::default().and(Condition::compare("runaway", Comparison::Equal, 1.0)), |_| {
            true
        })?;
    let running =
        Filter { states: vec![State::Running], since: Some(Timestamp(i64::MAX)), ..Filter::default() };
    let overdue = named(inquiry, running, |run| {
        let latest_end = run.outcome.start.zip(run.time_limit()).map(|(start, limit)| start + limit);
        let suspended = run.outcome.suspended.unwrap_or_default();
        run.counted_at.is_none() && latest_end.is_some_and(|end| end + suspended + OVERTIME < now)
    })?;
    let cure = "`sledger import --since DATE` brings their ends if slurmdbd has them; \
        `sacctmgr show runawayjobs` lists and fixes those that it holds as running too";
    let faults = [
        closed.map(|jobs| format!("Slurm forgot, and the ledger closed at their last sign of life, {jobs}")),
        overdue.map(|jobs| format!("imported as running, and long past their time limits, are {jobs}")),
    ];
    Ok(RUNAWAYS.ok_unless(
        faults.into_iter().flatten().map(|found| RUNAWAYS.warning(found, cure)).collect(),
        "there are none",
    ))
}

/// Such as `2 jobs: 7, 400_1`.
fn named(inquiry: Inquiry, filter: Filter, is_wanted: impl Fn(&Run) -> bool) -> Result<Option<String>> {
    let (mut ids, mut all) = (Vec::new(), 0);
    inquiry.scan(&filter.into(), &mut |run| {
        if is_wanted(run) {
            all += 1;
            ids.extend((all <= NAMED_JOBS).then(|| run.id.to_string()));
        }
        Ok(())
    })?;
    let more = if all > NAMED_JOBS { " and more" } else { "" };
    Ok((all > 0).then(|| format!("{}: {}{more}", count(all as u64, "job"), ids.join(", "))))
}
