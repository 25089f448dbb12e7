//! Batsim's JSON workloads, and a SimGrid platform for them.

use std::{collections::BTreeSet, io::Write};

use anyhow::Result;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::ser::PrettyFormatter;

use crate::report::batsim::{Job, Origin};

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
    /// `None` for files without profiles.
    pub profiles: Option<Version>,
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
struct JobEntry {
    extra_data: ExtraData,
    id: u32,
    #[serde(serialize_with = "as_text")]
    profile: u32,
    res: u32,
    subtime: f64,
    walltime: f64,
}

/// Batsim 5 hands schedulers this key and no other.
#[derive(Serialize)]
struct ExtraData {
    #[serde(serialize_with = "as_text")]
    job_id: Origin,
}

fn as_text<S: Serializer>(value: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

struct Entries<Jobs>(Jobs);

impl<Jobs: Iterator<Item = (u32, Job)> + Clone> Serialize for Entries<Jobs> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone().map(|(id, job)| JobEntry {
            extra_data: ExtraData { job_id: job.origin },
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

impl Layout {
    /// Each job comes with its id.
    pub fn write(
        &self,
        mut out: impl Write,
        jobs: impl Iterator<Item = (u32, Job)> + Clone,
        resources: u32,
    ) -> Result<()> {
        let mut delays = BTreeSet::new();
        delays.extend(jobs.clone().filter(|_| self.profiles.is_some()).map(|(_, job)| job.delay));
        let file = File {
            command: &self.command,
            date: &self.date,
            description: &self.description,
            jobs: Entries(jobs),
            nb_res: resources,
            profiles: self.profiles.map(|version| Profiles(delays, version)),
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
      <host id="master_host" speed="1Gf">
        <prop id="role" value="master"/>
      </host>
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
