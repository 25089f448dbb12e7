//! The options that choose jobs.

use anyhow::{Result, bail};
use jiff::{civil::Date, tz::TimeZone};
use sledger_model::{
    accounts::{AccountId, Subtree, Tree},
    calendar,
    condition::Condition,
    hosts, named_period,
    query::{Filter, JobSelector},
};
use sledger_record::{State, Text, Timestamp};
use sledger_site::{diagnostics::WrongUsage, names};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Which jobs (lists take commas)")]
pub struct FilterArgs {
    /// Users, by name or uid
    #[arg(short, long, value_name = "USERS", value_delimiter = ',', alias = "uid")]
    user: Vec<String>,
    /// Only your own jobs
    #[arg(long)]
    me: bool,
    /// Everyone's jobs that you may see, which is the default
    #[arg(short, long, alias = "all")]
    pub allusers: bool,
    /// Accounts
    #[arg(short = 'A', long, value_name = "ACCOUNTS", value_delimiter = ',', alias = "accounts")]
    account: Vec<String>,
    /// These accounts and all that were below them at the time
    #[arg(long, value_name = "ACCOUNTS", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    under: Vec<String>,
    /// States, by name or code: COMPLETED, F, TO, OOM. With -S or -E, the state at some time in between, as in sacct
    #[arg(short, long, value_name = "STATES", value_delimiter = ',')]
    state: Vec<State>,
    /// Job ids: 123, 400_1, 400_[1-3,7], 500+1. An array's id selects all its tasks
    #[arg(short, long, value_name = "IDS", value_parser = |list: &str| JobSelector::parse_list(list).map(JobList))]
    jobs: Vec<JobList>,
    /// Job names, or Snakemake rules; * and ? match any text and any character
    #[arg(long, value_name = "NAMES")]
    name: Vec<String>,
    /// Jobs with this text in their name or rule, in any letter case, or with this id
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Partitions
    #[arg(short = 'r', long, value_name = "PARTITIONS", value_delimiter = ',')]
    partition: Vec<String>,
    /// Qualities of service
    #[arg(long, value_delimiter = ',')]
    qos: Vec<String>,
    /// Clusters. With --data, also the name for a dump that has no Cluster column
    #[arg(long, value_name = "CLUSTERS", value_delimiter = ',', alias = "clusters")]
    pub cluster: Vec<String>,
    /// Jobs pending or running at this time or later: 2026-03-01, now-7days, 7d
    #[arg(short = 'S', long, value_name = "TIME", visible_alias = "starttime")]
    since: Option<String>,
    /// Jobs pending or running before this time, so 2026-03-31 leaves that day out
    #[arg(short = 'E', long, value_name = "TIME", visible_alias = "endtime")]
    until: Option<String>,
    /// In place of -S and -E: this-month, last-month, last-quarter, this-year, 2026-03, 2026-Q1, 2026
    #[arg(long, value_name = "NAME", conflicts_with_all = ["since", "until"])]
    period: Option<String>,
    /// Jobs that were running at this time
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// Jobs that held any of these nodes: gpu3,c[001-016]
    #[arg(short = 'N', long, value_name = "HOSTS")]
    nodelist: Vec<String>,
    /// A condition on the fields that `sledger fields` lists: 'cpu_efficiency < 0.2 and elapsed_s > 1h'
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    conditions: Vec<String>,
}

#[derive(Clone)]
struct JobList(Vec<JobSelector>);

impl FilterArgs {
    /// `--under` has only its own accounts until [`with_tree`](super::with_tree) adds those below.
    pub fn filter(&self, zone: &TimeZone) -> Result<Filter> {
        let time = |text: &Option<String>| text.as_deref().map(|text| time_argument(text, zone)).transpose();
        let (since, until) = match &self.period {
            Some(name) => Some(named_period(name, zone)?).unzip(),
            None => (time(&self.since)?, time(&self.until)?),
        };
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            return Err(WrongUsage("--since is later than --until".into()).into());
        }
        if self.at.is_some() && self.state == [State::Pending] {
            bail!(WrongUsage(
                "--at finds running jobs; for those that waited, give -S and -E that time".into()
            ));
        }
        match hosts::expand(&self.nodelist.join(",")) {
            Ok(hosts) if hosts.is_empty() && !self.nodelist.is_empty() => {
                bail!(WrongUsage("--nodelist names no node".into()))
            }
            Ok(hosts) if hosts.iter().any(|host| host.contains(['*', '?'])) => {
                bail!(WrongUsage(
                    "--nodelist takes names and ranges, such as gpu[01-16], and no patterns".into()
                ))
            }
            Ok(_) => {}
            Err(error) => bail!(WrongUsage(format!("--nodelist: {error}"))),
        }
        let condition = |text: &String| {
            Condition::parse(text, Timestamp::now(), zone)
                .map_err(|error| WrongUsage(format!("--where: {error}")))
        };
        let texts = |list: &[String]| list.iter().map(|item| item.trim().into()).collect();
        let tops = self.under.iter().map(|name| AccountId::new(None, name.trim())).collect();
        Ok(Filter {
            users: texts(&self.user),
            accounts: texts(&self.account),
            under: Subtree::new(tops, &Tree::default()),
            partitions: texts(&self.partition),
            qos: texts(&self.qos),
            clusters: texts(&self.cluster),
            states: self.state.clone(),
            jobs: self.jobs.iter().flat_map(|list| &list.0).copied().collect(),
            // A name may have a comma of its own.
            names: self
                .name
                .iter()
                .flat_map(|list| list.split(',').chain([list.as_str()]))
                .map(Text::from)
                .collect(),
            search: self.search.as_deref().and_then(|text| Text::non_empty(text.trim())),
            since,
            until,
            owner: self.me.then(names::me),
            states_in_window: !self.state.is_empty() && since.or(until).is_some(),
            nodes: texts(&self.nodelist),
            at: time(&self.at)?,
            conditions: self.conditions.iter().map(condition).collect::<Result<_, _>>()?,
        })
    }
}

pub fn time_argument(text: &str, zone: &TimeZone) -> Result<Timestamp> {
    calendar::parse_time(text, Timestamp::now(), zone).map_err(|error| WrongUsage(error.to_string()).into())
}

pub fn named_period(name: &str, zone: &TimeZone) -> Result<(Timestamp, Timestamp)> {
    let days = named_period::days(name, calendar::local(Timestamp::now(), zone).date());
    let (first, next) =
        days.ok_or_else(|| WrongUsage(format!("{name:?} is no period: {}", named_period::EXPECTED)))?;
    let midnight = |day: Date| anyhow::Ok(Timestamp(zone.to_timestamp(day.into())?.as_second()));
    Ok((midnight(first)?, midnight(next)?))
}
