//! Batsim's JSON workloads, and a SimGrid platform for them.

use std::{collections::BTreeSet, fs, io::Write, path::Path};

use anyhow::Result;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::ser::PrettyFormatter;
use sledger_draw::file::{name_part, write_whole};
use sledger_model::table::human::count;
use sledger_site::parallel;

use super::{Count, Job, Origin, Owner, Rules, Walltimes, Workload, swf::Processors};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Version {
    #[value(name = "4")]
    Four,
    #[value(name = "5")]
    Five,
}

/// What all files of one conversion share.
pub struct Layout {
    pub command: String,
    pub date: String,
    pub description: String,
    pub indent: Option<u8>,
    pub version: Version,
    /// Whether the users' files have profiles. A whole workload always has.
    pub profiles: bool,
}

/// Keys are in alphabetical order, here and below.
#[derive(Serialize)]
struct File<'a, Jobs> {
    command: &'a str,
    date: &'a str,
    description: &'a str,
    jobs: Jobs,
    nb_res: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    profiles: Option<Profiles>,
    version: u32,
}

#[derive(Serialize)]
struct JobEntry<'a> {
    extra_data: ExtraData<'a>,
    id: u32,
    #[serde(serialize_with = "as_text")]
    profile: u32,
    res: u32,
    subtime: f64,
    walltime: f64,
}

/// Batsim 5 hands schedulers this key and no other.
#[derive(Serialize)]
struct ExtraData<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<&'a str>,
    #[serde(serialize_with = "as_text")]
    job_id: Origin,
    #[serde(skip_serializing_if = "Option::is_none")]
    original_wait: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a str>,
}

impl<'a> ExtraData<'a> {
    fn of(job: &Job, owners: Option<&'a [Owner]>) -> Self {
        let owner = owners.map(|owners| &owners[job.owner as usize]);
        Self {
            account: owner.and_then(|owner| owner.account.as_deref()),
            job_id: job.origin,
            original_wait: owner.and(job.wait()),
            user: owner.and_then(|owner| owner.user.as_deref()),
        }
    }
}

fn as_text<S: Serializer>(value: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

/// Without owners, `extra_data` has only the job's id.
struct Entries<'a, Jobs>(Jobs, Option<&'a [Owner]>);

impl<Jobs: Iterator<Item = (u32, Job)> + Clone> Serialize for Entries<'_, Jobs> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone().map(|(id, job)| JobEntry {
            extra_data: ExtraData::of(&job, self.1),
            id,
            profile: job.delay,
            res: job.resources,
            subtime: job.submit,
            walltime: job.walltime,
        }))
    }
}

struct Profiles(BTreeSet<u32>, Version);

impl Serialize for Profiles {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Profile {
            delay: u32,
            r#type: &'static str,
        }
        let r#type = if self.1 == Version::Four { "delay" } else { "DelayProfile" };
        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        self.0.iter().try_for_each(|&delay| map.serialize_entry(&delay, &Profile { delay, r#type }))?;
        map.end()
    }
}

fn file_of(user: &str) -> String {
    format!("user{}.json", name_part(user))
}

/// The users' files in the folder that this workload would not replace.
pub fn files_of_other_users(folder: &Path, workload: &Workload) -> BTreeSet<String> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let names = names.filter_map(|name| name.into_string().ok());
    let mut others =
        BTreeSet::from_iter(names.filter(|name| name.starts_with("user") && name.ends_with(".json")));
    for user in workload.by_user.keys() {
        others.remove(&file_of(user));
    }
    others
}

impl Layout {
    /// One workload that Batsim can run.
    pub fn write_workload(&self, path: &Path, workload: &Workload, resources: u32) -> Result<()> {
        let jobs = Entries((0..).zip(workload.jobs.iter().copied()), Some(&workload.owners));
        write_whole(path, |out| self.write(out, jobs, resources, true))
    }

    /// `user<ID>.json` for each user, as swf_to_batsim_split_by_user.py lays them out.
    pub fn write_users(
        &self,
        folder: &Path,
        workload: &Workload,
        wrote: impl Fn(&Path) + Sync,
    ) -> Result<()> {
        parallel::try_each(workload.by_user.iter(), |(user, ids)| {
            let path = folder.join(file_of(user));
            let jobs = ids.iter().map(|id| (*id, workload.jobs[*id as usize]));
            let largest = jobs.clone().map(|(_, job)| job.resources).max().unwrap_or(0);
            write_whole(&path, |out| self.write(out, Entries(jobs, None), largest, self.profiles))?;
            wrote(&path);
            Ok(())
        })
    }

    /// Each job comes with its id.
    fn write(
        &self,
        mut out: impl Write,
        jobs: Entries<impl Iterator<Item = (u32, Job)> + Clone>,
        resources: u32,
        has_profiles: bool,
    ) -> Result<()> {
        let mut delays = BTreeSet::new();
        delays.extend(jobs.0.clone().filter(|_| has_profiles).map(|(_, job)| job.delay));
        let file = File {
            command: &self.command,
            date: &self.date,
            description: &self.description,
            jobs,
            nb_res: resources,
            profiles: has_profiles.then_some(Profiles(delays, self.version)),
            version: 0,
        };
        match self.indent.map(|width| " ".repeat(width.into())) {
            None => serde_json::to_writer(&mut out, &file)?,
            Some(indent) => {
                let formatter = PrettyFormatter::with_indent(indent.as_bytes());
                file.serialize(&mut serde_json::Serializer::with_formatter(&mut out, formatter))?;
            }
        }
        Ok(writeln!(out)?)
    }
}

/// Delay profiles use neither the hosts' speed nor the network, so those figures are arbitrary.
/// Batsim gives `master_host` its role by that name, and aborts if the platform gives it one too.
pub fn write_platform(out: &mut impl Write, hosts: u32) -> Result<()> {
    let last = hosts.saturating_sub(1);
    Ok(write!(
        out,
        r#"<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <zone id="site" routing="Full">
    <cluster id="compute" prefix="host" suffix="" radical="0-{last}" speed="1Gf"
             bw="10GBps" lat="1us" router_id="switch"/>
    <zone id="control" routing="Full">
      <host id="master_host" speed="1Gf"/>
    </zone>
    <link id="uplink" bandwidth="10GBps" latency="1us"/>
    <zoneRoute src="compute" dst="control" gw_src="switch" gw_dst="master_host">
      <link_ctn id="uplink"/>
    </zoneRoute>
  </zone>
</platform>
"#
    )?)
}

/// `trace` has how many of its lines were malformed, and how many it has.
pub fn write_counts(
    mut out: impl Write,
    workload: &Workload,
    rules: &Rules,
    processors: Processors,
    trace: Option<(u64, u64)>,
) -> Result<()> {
    let Workload { selected, unselected, invalid, by_user, .. } = workload;
    let percent = |of: fn(&Count) -> f64| 100.0 * of(unselected) / (of(selected) + of(unselected));
    let (by_number, by_hours) = (percent(|count| count.jobs as f64), percent(|count| count.core_hours));
    let hours = match processors {
        Processors::Cpus => "core-hours",
        Processors::Nodes => "node-hours",
        Processors::Gpus => "GPU-hours",
    };
    let left_out = |jobs: &Count, noun, why| {
        let verb = if jobs.jobs == 1 { "was" } else { "were" };
        format!("{} {verb} {why}, for {:.0} {hours}", count(jobs.jobs, noun), jobs.core_hours)
    };
    let (jobs, users) = (count(selected.jobs, "job"), count(by_user.len() as u64, "user"));
    writeln!(out, "Total {jobs} and {users} have been created.")?;
    writeln!(out, "Total number of {hours}: {:.0}", selected.core_hours)?;
    writeln!(out, "{}", left_out(unselected, "valid job", "not selected"))?;
    writeln!(out, "Jobs not selected: {by_number:.1}% in number, {by_hours:.1}% in {hours}")?;
    if let Some((malformed, lines)) = trace {
        writeln!(out, "{malformed} out of {} did not match the SWF format", count(lines, "line"))?;
    }
    writeln!(out, "{}", left_out(invalid, "job", "not valid"))?;
    let Walltimes { raised, overran, not_requested, past_delay } = workload.walltimes;
    let share = |jobs| format!("{} ({:.1}%)", count(jobs, "job"), 100.0 * jobs as f64 / selected.jobs as f64);
    let factor = format!("{} times the run time (--job_walltime_factor)", rules.walltime_factor);
    if raised > 0 {
        writeln!(out, "Requested time replaced in {}: it was below {factor}", share(raised))?;
        let but = (overran > 0)
            .then(|| format!(", but leaves out {} that reached the limit", count(overran, "job")));
        writeln!(out, "--given_walltime_only keeps the requested times{}", but.unwrap_or_default())?;
    }
    if not_requested > 0 {
        writeln!(out, "No requested time in {}: the walltime is {factor}", share(not_requested))?;
    }
    if past_delay > 0 {
        let why = "Batsim kills a job whose walltime is not above its delay";
        writeln!(out, "Requested time raised to the delay + 1 s in {}: {why}", share(past_delay))?;
    }
    Ok(out.flush()?)
}
