//! `[notify]`: the rules, and whom they leave alone. An unknown key is an error, since it may be a misspelt exemption.

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use serde::Deserialize;
use sledger_model::{
    calendar,
    condition::Condition,
    notice::Notice,
    query::Person,
    rule::{JobTest, Proof, Rule, Subject, Waste},
};
use sledger_record::{Association, Seconds, Timestamp};

use super::{Settings, UserSetting, mail::read_section};

const BUILT_IN: &str = include_str!("rules.toml");
const MOST_RULES: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Top {
    pub notify: NotifySettings,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NotifySettings {
    defaults: bool,
    rules: Vec<Typed>,
    pub max_mails: usize,
    pub digests: Vec<Audience>,
    pub exempt_users: Vec<UserSetting>,
    pub exempt_accounts: Vec<String>,
    pub exempt_partitions: Vec<String>,
    pub exempt_qos: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Audience {
    Users,
    Coordinators,
    Admins,
}

impl Default for NotifySettings {
    fn default() -> Self {
        Self {
            defaults: true,
            rules: Vec::new(),
            max_mails: 100,
            digests: vec![Audience::Users, Audience::Coordinators, Audience::Admins],
            exempt_users: Vec::new(),
            exempt_accounts: Vec::new(),
            exempt_partitions: Vec::new(),
            exempt_qos: Vec::new(),
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Typed {
    name: String,
    enabled: Option<bool>,
    #[serde(rename = "where")]
    condition: Option<String>,
    share: Option<f64>,
    finding: Option<String>,
    cure: Option<String>,
    grace: Option<String>,
    window: Option<String>,
    quiet: Option<String>,
    min_jobs: Option<u64>,
    min_cpu_hours: Option<f64>,
    min_gpu_hours: Option<f64>,
    min_mem_gib_hours: Option<f64>,
}

pub fn notify() -> Result<NotifySettings> {
    Ok(read_section::<Top>(|_| true)?.notify)
}

impl NotifySettings {
    /// Those that are enabled: the built-in ones, and then the site's.
    pub fn rules(&self, now: Timestamp, zone: &TimeZone) -> Result<Vec<Rule>> {
        let path = Settings::path();
        ensure!(self.rules.len() <= MOST_RULES, "{} may have {MOST_RULES} rules at most", path.display());
        let built_in = toml::from_str::<Top>(BUILT_IN)?.notify.rules;
        let is_kept = |rule: &&Typed| self.defaults && self.rules.iter().all(|own| own.name != rule.name);
        let mut all = Vec::from_iter(built_in.iter().filter(is_kept).map(|it| (it.clone(), proof(&it.name))));
        for (place, own) in self.rules.iter().enumerate() {
            let is_first = self.rules[..place].iter().all(|earlier| earlier.name != own.name);
            ensure!(is_first, "{} has two rules called {:?}", path.display(), own.name);
            all.push(match built_in.iter().find(|rule| rule.name == own.name) {
                Some(base) if own.condition.is_none() => (own.over(base), proof(&own.name)),
                _ => (own.clone(), Proof::Fields),
            });
        }
        // A mail's subject is of its first finding, and the built-in rules begin with the urgent ones.
        all.sort_by_key(|(typed, _)| {
            built_in.iter().position(|it| it.name == typed.name).unwrap_or(usize::MAX)
        });
        let checked = |(typed, proof): &(Typed, Proof)| {
            let place = || format!("the rule {:?} in {}", typed.name, path.display());
            typed.checked(*proof, now, zone).with_context(place)
        };
        all.iter().filter(|(typed, _)| typed.enabled != Some(false)).map(checked).collect()
    }

    pub fn exempts_person(&self, person: &Person) -> bool {
        self.exempt_users.iter().any(|user| user.is(person))
    }

    pub fn exempts_account(&self, account: &str) -> bool {
        lists(&self.exempt_accounts, Some(account))
    }

    pub fn exempts_jobs_of(&self, association: &Association) -> bool {
        lists(&self.exempt_accounts, association.account.as_deref())
            || lists(&self.exempt_partitions, association.partition.as_deref())
            || lists(&self.exempt_qos, association.qos.as_deref())
    }
}

/// A job that waits for several partitions or QOS is in each.
fn lists(names: &[String], name: Option<&str>) -> bool {
    let is_listed = |name: &str| names.iter().any(|listed| listed.trim().eq_ignore_ascii_case(name));
    name.is_some_and(|name| name.split(',').any(is_listed))
}

fn proof(built_in: &str) -> Proof {
    match built_in {
        "idle-gpu" => Proof::IdleGpus,
        "memory-limit" => Proof::MemoryLimit,
        "serial-code" => Proof::OneCore,
        "unused-nodes" => Proof::UnusedNodes,
        "excess-memory" => Proof::SpareMemory,
        "failures" => Proof::NoSuccessSince,
        _ => Proof::Fields,
    }
}

impl Typed {
    fn over(&self, base: &Self) -> Self {
        let (own, base) = (self.clone(), base.clone());
        Self {
            condition: base.condition,
            share: own.share.or(base.share),
            finding: own.finding.or(base.finding),
            cure: own.cure.or(base.cure),
            grace: own.grace.or(base.grace),
            window: own.window.or(base.window),
            quiet: own.quiet.or(base.quiet),
            min_jobs: own.min_jobs.or(base.min_jobs),
            min_cpu_hours: own.min_cpu_hours.or(base.min_cpu_hours),
            min_gpu_hours: own.min_gpu_hours.or(base.min_gpu_hours),
            min_mem_gib_hours: own.min_mem_gib_hours.or(base.min_mem_gib_hours),
            ..own
        }
    }

    fn checked(&self, proof: Proof, now: Timestamp, zone: &TimeZone) -> Result<Rule> {
        let is_free = !["", Notice::DIGEST, Notice::JOB_MAIL, Notice::STATEMENT, Notice::HOLD]
            .contains(&self.name.trim());
        ensure!(is_free, "give it another name");
        let hours = [self.min_cpu_hours, self.min_gpu_hours, self.min_mem_gib_hours];
        ensure!(hours.iter().flatten().all(|hours| *hours >= 0.0), "a least number of hours is 0 or more");
        let is_of_jobs = hours.iter().any(Option::is_some)
            || self.min_jobs.is_some()
            || [&self.grace, &self.window, &self.quiet].iter().any(|length| length.is_some());
        let [cpu_hours, gpu_hours, memory_gib_hours] = hours.map(Option::unwrap_or_default);
        let (subject, finding) = match (&self.condition, self.share) {
            (Some(text), None) => {
                let test = JobTest {
                    condition: Condition::parse(text, now, zone).context("`where`")?,
                    proof,
                    grace: length("grace", &self.grace, "0s")?,
                    window: length("window", &self.window, "7d")?,
                    quiet: length("quiet", &self.quiet, "7d")?,
                    least: Waste { jobs: self.min_jobs.unwrap_or(1), cpu_hours, gpu_hours, memory_gib_hours },
                };
                (Subject::Jobs(test), format!("Jobs with {text}"))
            }
            (None, Some(_)) if is_of_jobs => {
                bail!("a budget's rule takes only `share`, `finding` and `cure`")
            }
            (None, Some(share)) => {
                ensure!(share > 0.0 && share <= 1.0, "`share` is above 0 and at most 1, such as 0.9");
                (Subject::Budgets(share), "A budget is running out".to_owned())
            }
            (None, None) => bail!("it needs `where`, since no built-in rule has that name"),
            (Some(_), Some(_)) => {
                bail!("`share` is for a rule about budgets, and `where` for one about jobs")
            }
        };
        let finding = self.finding.clone().unwrap_or(finding);
        Ok(Rule { name: self.name.as_str().into(), finding, cure: self.cure.clone(), subject })
    }
}

fn length(key: &str, typed: &Option<String>, default: &str) -> Result<Seconds> {
    let text = typed.as_deref().unwrap_or(default).trim();
    let has_unit = text == "0" || text.ends_with(|last: char| last.is_ascii_alphabetic());
    let seconds = calendar::seconds_in(text).filter(|seconds| has_unit && *seconds < 1 << 32);
    let seconds =
        seconds.with_context(|| format!("`{key}` is {text:?}, and not like \"90m\", \"12h\" or \"7d\""))?;
    Ok(Seconds(seconds.unsigned_abs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_waits_for_an_exempt_partition_among_others_is_exempt() {
        let settings: NotifySettings = toml::from_str("exempt_partitions = ['debug']").unwrap();
        let is_exempt = |partitions: &str| {
            settings.exempts_jobs_of(&Association {
                partition: Some(partitions.into()),
                ..Association::default()
            })
        };
        assert!(is_exempt("gpu,debug") && !is_exempt("gpu,debug2"));
    }
}
