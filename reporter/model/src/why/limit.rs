//! Some two hundred of Slurm's reasons name a limit: whose it is, on what, and how it is counted.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Association,
    Qos,
    Partition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub owner: Owner,
    /// Its name in sacctmgr, or in slurm.conf for a partition.
    pub setting: &'static str,
    /// What Slurm's names for the limited TRES begin with.
    pub tres: Option<&'static str>,
}

/// The first that a reason has all parts of.
#[rustfmt::skip]
const SETTINGS: &[(&[&str], &str)] = &[
    (&["Grp", "SubmitJobs"], "GrpSubmitJobs"), (&["Grp", "Jobs"], "GrpJobs"), (&["Grp", "Wall"], "GrpWall"),
    (&["Grp", "RunMinutes"], "GrpTRESRunMins"), (&["Grp", "Minutes"], "GrpTRESMins"), (&["Grp"], "GrpTRES"),
    (&["QOSMin"], "MinTRESPerJob"), (&["MaxWall"], "MaxWall"),
    (&["MaxSubmit", "PerUser"], "MaxSubmitJobsPerUser"), (&["MaxSubmit", "PerAccount"], "MaxSubmitJobsPerAccount"),
    (&["MaxSubmit"], "MaxSubmitJobs"),
    (&["MaxJobsPerUser"], "MaxJobsPerUser"), (&["MaxJobsPerAccount"], "MaxJobsPerAccount"), (&["MaxJobs"], "MaxJobs"),
    (&["RunMinsPerUser"], "MaxTRESRunMinsPerUser"), (&["RunMinsPerAccount"], "MaxTRESRunMinsPerAccount"),
    (&["MinutesPerJob"], "MaxTRESMinsPerJob"), (&["PerUser"], "MaxTRESPerUser"), (&["PerAccount"], "MaxTRESPerAccount"),
    (&["PerNode"], "MaxTRESPerNode"), (&["PerJob"], "MaxTRESPerJob"),
];

const TRES: [&str; 8] = ["cpu", "mem", "gres", "billing", "license", "energy", "bb", "node"];

impl Owner {
    pub fn of(reason: &str) -> Option<Self> {
        match reason {
            _ if reason.starts_with("Assoc") => Some(Self::Association),
            _ if reason.starts_with("QOS")
                || reason.ends_with("PerAccount")
                || reason.ends_with("PerUser") =>
            {
                Some(Self::Qos)
            }
            _ => None,
        }
    }
}

impl Limit {
    pub fn of(reason: &str) -> Option<Self> {
        let (owner, setting) = match reason {
            "PartitionTimeLimit" => (Owner::Partition, "MaxTime"),
            "PartitionNodeLimit" => (Owner::Partition, "MaxNodes"),
            _ => {
                let mut settings = SETTINGS.iter();
                (
                    Owner::of(reason)?,
                    settings.find(|(parts, _)| parts.iter().all(|part| reason.contains(part)))?.1,
                )
            }
        };
        let lower = reason.replace("PerNode", "").to_ascii_lowercase();
        Some(Self { owner, setting, tres: TRES.into_iter().find(|tres| lower.contains(tres)) })
    }

    /// `MaxJobs=2` or `GrpTRES=cpu=64`, from sacctmgr's cell. `None` if that does not set this limit.
    pub fn in_words(&self, cell: &str) -> Option<String> {
        let is_meant = |item: &&str| !item.is_empty() && self.tres.is_none_or(|tres| item.starts_with(tres));
        let value = Vec::from_iter(cell.split(',').filter(is_meant)).join(",");
        (!value.is_empty()).then(|| format!("{}={value}", self.setting))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pairs are those of Slurm's acct_policy.c.
    #[test]
    fn a_reason_leads_to_its_setting_and_its_tres() {
        let cell = "billing=9,cpu=8,gres/gpu=2,gres/gpu:a100=1,mem=4G,node=3";
        for (reason, owner, words) in [
            ("AssocGrpCpuLimit", Owner::Association, "GrpTRES=cpu=8"),
            ("AssocGrpBillingMinutes", Owner::Association, "GrpTRESMins=billing=9"),
            ("AssocGrpCPURunMinutesLimit", Owner::Association, "GrpTRESRunMins=cpu=8"),
            ("AssocMaxMemPerNode", Owner::Association, "MaxTRESPerNode=mem=4G"),
            ("QOSMaxGRESPerUser", Owner::Qos, "MaxTRESPerUser=gres/gpu=2,gres/gpu:a100=1"),
            ("QOSMaxNodePerJobLimit", Owner::Qos, "MaxTRESPerJob=node=3"),
            ("QOSMaxCpuMinutesPerJobLimit", Owner::Qos, "MaxTRESMinsPerJob=cpu=8"),
            ("QOSMinCpuNotSatisfied", Owner::Qos, "MinTRESPerJob=cpu=8"),
            ("MaxMemoryPerAccount", Owner::Qos, "MaxTRESPerAccount=mem=4G"),
        ] {
            let limit = Limit::of(reason).unwrap();
            assert_eq!((limit.owner, limit.in_words(cell).unwrap().as_str()), (owner, words));
        }
        assert_eq!(Limit::of("QOSMaxJobsPerUserLimit").unwrap().in_words("2").unwrap(), "MaxJobsPerUser=2");
        assert_eq!(["Priority", "QOSNotAllowed"].map(Limit::of), [None; 2]);
    }
}
