//! Holds an account in slurmdbd, and gives it back the limit that it had.
//!
//! A hold is `GrpJobs=0`, which Slurm checks only before it starts a job. `GrpTRESMins` and `GrpWall` kill running
//! jobs, and under `DenyOnLimit` a `GrpTRESRunMins` of 0 would give new ones a time limit of 0.
//!
//! The admin's own `GrpJobs` is kept in a [`Mark`] on the same association, and one update changes both. So no kill,
//! restore or loss of the store can part a hold from the limit that it replaced.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use sledger_record::{Text, Timestamp};

use crate::{
    settings::RunningConf,
    slurm_command::{SlurmCommand, in_utc, sacctmgr_rows},
};

const PATIENCE: Duration = Duration::from_secs(60);

/// Every Slurm has this TRES, and no job asks for it. So a limit on it does nothing.
const MARK_TRES: &str = "pages";
const MARK_TRES_ID: &str = "8";

/// Far more than munge lets two hosts' clocks differ by.
const CLOCKS_DIFFER_S: i64 = 1800;

/// A `GrpJobs`; `None` for no limit.
pub type JobLimit = Option<u32>;

/// As a number, it is the time followed by nine digits for the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mark {
    /// slurmdbd logs a TRES limit only if it changes, so no two of an account's marks have the same time.
    written: i64,
    limit: JobLimit,
}

impl Mark {
    const BASE: u64 = 1_000_000_000;
    const NO_LIMIT: u32 = 999_999_999;

    fn number(self) -> u64 {
        self.written.unsigned_abs() * Self::BASE + u64::from(self.limit.unwrap_or(Self::NO_LIMIT))
    }

    fn read(number: &str) -> Option<Self> {
        let number = number.parse::<u64>().ok().filter(|number| *number >= Self::BASE * Self::BASE)?;
        let limit = Some((number % Self::BASE) as u32).filter(|limit| *limit != Self::NO_LIMIT);
        Some(Self { written: (number / Self::BASE).cast_signed(), limit })
    }
}

fn value_of<'a>(tres: &str, list: &'a str) -> Option<&'a str> {
    list.split(',').find_map(|item| item.strip_prefix(tres)?.strip_prefix('='))
}

/// An account's own association on one cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    id: Text,
    /// As it is in force.
    limit: JobLimit,
    /// What an admin has set last, before or during a hold.
    pub admins_limit: JobLimit,
    mark: Option<Mark>,
    /// An admin has used the mark's place for a real limit.
    lacks_room: bool,
}

impl Account {
    pub fn is_held(&self) -> bool {
        self.mark.is_some()
    }

    /// Not so if an admin has changed the limit during the hold.
    pub fn is_held_as_it_should_be(&self) -> bool {
        self.limit == Some(0) && self.mark.is_some_and(|mark| mark.limit == self.admins_limit)
    }
}

pub struct Cluster<'a> {
    pub name: &'a str,
    /// When what admins had set was last put into the marks, if that is known.
    pub checked: Option<Timestamp>,
}

impl Cluster<'_> {
    pub fn accounts(&self) -> Result<BTreeMap<Text, Account>> {
        self.accounts_where(None)
    }

    fn accounts_where(&self, condition: Option<String>) -> Result<BTreeMap<Text, Account>> {
        let (cluster, format) =
            (format!("cluster={}", self.name), "format=ID,Account,User,GrpJobs,GrpTRESRunMins");
        let words =
            Vec::from_iter(["assoc", &cluster, "WOPLimits", format].into_iter().chain(condition.as_deref()));
        let mut accounts = BTreeMap::new();
        for [id, name, user, limit, run_minutes] in sacctmgr_rows(&words)? {
            if user.is_empty() {
                let limit = Text::non_empty(&limit).map(|limit| limit.parse()).transpose();
                let limit =
                    limit.with_context(|| format!("sacctmgr gave no number for the GrpJobs of {name}"))?;
                let place = value_of(MARK_TRES, &run_minutes);
                let mark = place.and_then(Mark::read);
                let admins_limit = mark.filter(|_| limit == Some(0)).map_or(limit, |mark| mark.limit);
                let lacks_room = place.is_some() && mark.is_none();
                accounts.insert(name, Account { id, limit, admins_limit, mark, lacks_room });
            }
        }
        // Only slurmdbd's log can tell an admin's GrpJobs=0 from ours.
        let at_zero = Vec::from_iter(accounts.values_mut().filter(|it| it.is_held() && it.limit == Some(0)));
        if let Some(oldest) = at_zero.iter().filter_map(|it| Some(it.mark?.written)).min() {
            let checked = self.checked.filter(|checked| *checked <= Timestamp::now());
            let changes = self.changes_since(checked.map_or(oldest, |checked| checked.0.max(oldest)))?;
            for account in at_zero {
                let set = account.mark.and_then(|mark| set_since(mark, &account.id, &changes));
                account.admins_limit = set.unwrap_or(account.admins_limit);
            }
        }
        Ok(accounts)
    }

    /// In their order.
    fn changes_since(&self, time: i64) -> Result<Vec<Change>> {
        let start = format!("Start={}", in_utc(time - CLOCKS_DIFFER_S));
        let listing =
            ["transactions", "Action=Modify Associations", &start, "format=ID,Time,Cluster,Where,Info"];
        let command =
            SlurmCommand::new("sacctmgr", ["--noheader", "--parsable2", "show"].iter().chain(&listing));
        let mut changes = Vec::new();
        for line in command.in_utc().timeout(PATIENCE).lines()? {
            changes.extend(Change::read(self.name, &line?));
        }
        changes.sort_by_key(|change| change.number);
        Ok(changes)
    }

    /// `seen` is how it was last read.
    pub fn hold(&self, name: &str, seen: &Account) -> Result<()> {
        ensure!(!seen.lacks_room, "its GrpTRESRunMins limits {MARK_TRES}, which a hold needs for its mark");
        ensure!(
            seen.admins_limit < Some(Mark::NO_LIMIT),
            "its GrpJobs has too many digits for a hold's mark"
        );
        let written = Timestamp::now().0.max(seen.mark.map_or(0, |earlier| earlier.written + 1));
        self.change(name, seen, Some(0), Some(Mark { written, limit: seen.admins_limit }))
    }

    pub fn release(&self, name: &str, seen: &Account) -> Result<()> {
        self.change(name, seen, seen.admins_limit, None)
    }

    fn change(&self, name: &str, seen: &Account, limit: JobLimit, mark: Option<Mark>) -> Result<()> {
        let read = || anyhow::Ok(self.accounts_where(Some(format!("account={name}")))?.remove(name));
        // sacctmgr cannot change a limit on condition that it is still the same.
        ensure!(
            read()?.as_ref() == Some(seen),
            "somebody has just changed its limits; the next run will try again"
        );
        let or_none = |number: Option<u64>| number.map_or("-1".into(), |number| number.to_string());
        let (account, cluster) = (format!("name={name}"), format!("cluster={}", self.name));
        let jobs = format!("GrpJobs={}", or_none(limit.map(u64::from)));
        let minutes = format!("GrpTRESRunMins={MARK_TRES}={}", or_none(mark.map(Mark::number)));
        let words = ["--immediate", "modify", "account", "where", &account, &cluster, "set", &jobs, &minutes];
        let said =
            SlurmCommand::new("sacctmgr", words).timeout(PATIENCE).lines()?.collect::<Result<Vec<_>>>()?;
        let is_done = read()?.is_some_and(|now| (now.limit, now.mark) == (limit, mark));
        ensure!(is_done, "sacctmgr did not change it: {}", said.join(" ").trim());
        Ok(())
    }
}

/// One of slurmdbd's transactions that set `GrpJobs`.
struct Change {
    number: u64,
    time: i64,
    associations: Vec<Text>,
    limit: JobLimit,
    mark: Option<Mark>,
}

impl Change {
    /// Reads `31|1798894443|lab|(id_assoc=3 || id_assoc=4)|grp_jobs=0, grp_tres_run_mins = if (id_assoc=3, '8=17…', …)`.
    fn read(cluster: &str, line: &str) -> Option<Self> {
        let [number, time, place, rest] = Vec::from_iter(line.splitn(4, '|')).try_into().ok()?;
        let (condition, changes) = rest.split_once(")|").filter(|_| place.eq_ignore_ascii_case(cluster))?;
        let limit = changes.split(", ").find_map(|change| change.trim().strip_prefix("grp_jobs="))?;
        let id = |rest: &str| rest.split(|letter: char| !letter.is_ascii_digit()).next().map(Text::from);
        let run_minutes =
            changes.split_once("grp_tres_run_mins").and_then(|(_, rest)| rest.split('\'').nth(1));
        Some(Self {
            number: number.trim().parse().ok()?,
            time: time.trim().parse().ok()?,
            associations: condition.split("id_assoc=").skip(1).filter_map(id).collect(),
            limit: if limit == "NULL" { None } else { Some(limit.parse().ok()?) },
            mark: run_minutes.and_then(|list| value_of(MARK_TRES_ID, list)).and_then(Mark::read),
        })
    }
}

/// The last limit that an admin has given the association since this mark was written.
fn set_since(mark: Mark, association: &Text, changes: &[Change]) -> Option<JobLimit> {
    let own = Vec::from_iter(changes.iter().filter(|change| change.associations.contains(association)));
    let is_much_later = |change: &Change| change.time - mark.written >= CLOCKS_DIFFER_S;
    // An admin who changes another TRES of that limit repeats the mark.
    let hold = own.iter().position(|change| change.mark == Some(mark) && !is_much_later(change));
    // Where the hold is not found, as in a log of another form, it must not pass for an admin's 0.
    let is_later = |last: &&&Change| hold.map_or(is_much_later(last), |hold| hold + 1 < own.len());
    own.last().filter(is_later).map(|last| last.limit)
}

/// Whether the controller heeds the limits of associations at all.
pub fn are_enforced() -> Result<bool> {
    let config = RunningConf::read(SlurmCommand::new("scontrol", ["show", "config"]).timeout(PATIENCE))?;
    let mut words = config.all("AccountingStorageEnforce").flat_map(|words| words.split(','));
    Ok(words.any(|word| ["limits", "safe", "all"].contains(&word.trim())))
}

/// The QOS with a `GrpJobs` of their own, which Slurm heeds in place of any account's.
pub fn overriding_qos() -> Result<Vec<Text>> {
    let all = sacctmgr_rows(&["qos", "format=Name,GrpJobs"])?;
    Ok(all.into_iter().filter(|[_, limit]| !limit.is_empty()).map(|[name, _]| name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_read_as_it_was_written_and_no_real_limit_is_one() {
        let mut random = fastrand::Rng::with_seed(30);
        for _ in 0..200 {
            let limit = random.bool().then(|| random.u32(..Mark::NO_LIMIT) >> random.u32(..32));
            let mark = Mark { written: random.i64(1_700_000_000..9_000_000_000), limit };
            assert_eq!(Mark::read(&mark.number().to_string()), Some(mark));
        }
        assert_eq!(["0", "999999999999", "20G", ""].map(Mark::read), [None; 4]);
    }

    #[test]
    fn only_what_follows_a_hold_is_the_admins_word() {
        let hold = |id| {
            format!(
                "grp_jobs=0, grp_tres_run_mins = if (id_assoc={id}, '1=60,8=1798894443000000005', grp_tres_run_mins)"
            )
        };
        let lines = [
            "2|1798894443|lab|(id_assoc=3 || id_assoc=30)|grp_jobs=5, grp_jobs_accrue=NULL".into(),
            format!("3|1798894443|lab|(id_assoc=3)|{}", hold(3)),
            format!("4|1798894443|lab|(id_assoc=4)|{}", hold(4)),
            format!("5|1798894450|lab|(id_assoc=4)|{}", hold(4)),
            "6|1798894450|other|(id_assoc=3)|grp_jobs=0".into(),
            "7|1798894450|lab|(id_assoc=3)|grp_jobs_accrue=0".into(),
            "8|1799999999|lab|(id_assoc=6 || id_assoc=8)|grp_jobs=NULL".into(),
            format!("9|1799999999|lab|(id_assoc=7)|{}", hold(7)),
        ];
        let changes = Vec::from_iter(lines.iter().filter_map(|line| Change::read("lab", line)));
        let mark = Mark { written: 1_798_894_443, limit: Some(5) };
        assert_eq!(
            ["3", "30", "4", "6", "7"].map(|id| set_since(mark, &id.into(), &changes)),
            [None, None, Some(Some(0)), Some(None), Some(Some(0))]
        );
    }
}
