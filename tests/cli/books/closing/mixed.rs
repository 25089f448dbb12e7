//! Whatever happens in whatever order, closed statements stay, and all statements add up to what a model says is owed.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    time::{Duration, SystemTime},
};

use fastrand::Rng;
use serde_json::Value;

use crate::support::*;

const ACCOUNTS: [&str; 3] = ["vision", "speech", "acme"];

/// In hours since the beginning of 2024.
const MONTHS: [i64; 6] = [0, 744, 1440, 2184, 2904, 3648];

/// Of speech, in cents a month.
const FREE: i64 = 3000;

struct Job {
    user: usize,
    account: usize,
    cpus: i64,
    hours: [i64; 2],
    is_pruned: bool,
}

#[derive(Clone, Copy)]
enum Entry {
    Refund(usize),
    Move(usize, usize),
    Credit(usize, i64),
    Undone,
}

struct Site {
    sandbox: Sandbox,
    random: Rng,
    /// For each account, in cents for a CPU hour.
    prices: [i64; 3],
    jobs: Vec<Job>,
    entries: Vec<Entry>,
    closed_months: usize,
    pruned_before: i64,
    imports: u64,
}

fn time(hour: i64) -> String {
    jiff::Timestamp::from_second(NEW_YEAR + hour * HOUR).unwrap().strftime("%FT%T").to_string()
}

impl Site {
    fn set_prices(&mut self) {
        self.prices[self.random.usize(..3)] = self.random.i64(1..40);
        let rate = |(account, cents)| {
            format!("[[billing.rates]]\nfrom = 2024-01-01\naccount = '{account}'\ncpu_hour = {cents}e-2\n")
        };
        let rates = String::from_iter(ACCOUNTS.into_iter().zip(self.prices).map(rate));
        let accounts = format!("[accounts]\nvision = {{}}\nacme = {{}}\nspeech.free_per_month = {FREE}e-2");
        self.sandbox.write("billing.toml", format!("timezone = 'UTC'\n{rates}{accounts}"));
    }

    /// Each dump is a later word than the one before it.
    fn import(&mut self, ids: impl IntoIterator<Item = usize>) {
        let row = |id: usize| {
            let Job { user, account, cpus, hours, .. } = self.jobs[id];
            let ([start, end], account) = (hours.map(time), ACCOUNTS[account]);
            format!("{}|lab|user{user}|{account}|COMPLETED|{start}|{start}|{end}|cpu={cpus}\n", id + 1)
        };
        let rows = String::from_iter(ids.into_iter().map(row));
        let dump = self
            .sandbox
            .write("dump", format!("JobID|Cluster|User|Account|State|Submit|Start|End|AllocTRES\n{rows}"));
        self.imports += 1;
        let said = SystemTime::UNIX_EPOCH + Duration::from_secs(1_750_000_000 + self.imports * 86_400);
        File::options().write(true).open(dump).unwrap().set_modified(said).unwrap();
        self.sandbox.stdout(&["import", "dump"]);
    }

    fn add_jobs(&mut self, count: usize) {
        for _ in 0..count {
            let start = self.random.i64(0..MONTHS[4]);
            let (user, account, cpus) =
                (self.random.usize(..3), self.random.usize(..3), self.random.i64(1..5));
            self.jobs.push(Job {
                user,
                account,
                cpus,
                hours: [start, start + self.random.i64(1..300)],
                is_pruned: false,
            });
        }
        self.import(self.jobs.len() - count..self.jobs.len());
    }

    /// `None` if it is refunded.
    fn payer(&self, id: usize) -> Option<usize> {
        let by_last_entry = self.entries.iter().rev().find_map(|entry| match *entry {
            Entry::Refund(job) if job == id => Some(None),
            Entry::Move(job, to) if job == id => Some(Some(to)),
            _ => None,
        });
        by_last_entry.unwrap_or(Some(self.jobs[id].account))
    }

    fn enter(&mut self, line: String, entry: Entry, is_allowed: bool) {
        let ran = self.sandbox.typed(&format!("books {line} --reason x"));
        assert_eq!(ran.code, Some(i32::from(!is_allowed)), "{line}: {ran:?}");
        self.entries.extend(is_allowed.then_some(entry));
    }

    fn undo(&mut self, number: usize) {
        let job_of = |entry: &Entry| {
            if let Entry::Refund(job) | Entry::Move(job, _) = entry { Some(*job) } else { None }
        };
        let (entry, later) = (self.entries[number], &self.entries[number + 1..]);
        let is_allowed = !matches!(entry, Entry::Undone)
            && job_of(&entry).is_none_or(|job| later.iter().all(|it| job_of(it) != Some(job)));
        self.enter(format!("undo {}", number + 1), Entry::Undone, is_allowed);
        self.entries[number] = if is_allowed { Entry::Undone } else { entry };
    }

    fn back_up(&self) {
        let _ = fs::remove_dir_all(self.sandbox.path("backup"));
        self.sandbox.stdout(&["backup", "backup"]);
    }

    fn step(&mut self, kind: usize) {
        let (id, account) = (self.random.usize(..self.jobs.len()), self.random.usize(..3));
        let (is_there, payer) = (!self.jobs[id].is_pruned, self.payer(id));
        match kind {
            0 => self.add_jobs(3),
            1 => {
                self.jobs[id].is_pruned = false;
                (self.jobs[id].account, self.jobs[id].hours[1]) =
                    (account, self.jobs[id].hours[1] + self.random.i64(0..9));
                self.import([id]);
            }
            2 => self.set_prices(),
            3 => self.enter(format!("refund {}", id + 1), Entry::Refund(id), is_there && payer.is_some()),
            4 => {
                let is_allowed = is_there && payer.is_some_and(|payer| payer != account);
                self.enter(
                    format!("move {} --to {}", id + 1, ACCOUNTS[account]),
                    Entry::Move(id, account),
                    is_allowed,
                )
            }
            5 => {
                let cents = self.random.i64(1..5000);
                self.enter(
                    format!("credit {} {cents}e-2", ACCOUNTS[account]),
                    Entry::Credit(account, cents),
                    true,
                )
            }
            6 if !self.entries.is_empty() => {
                let number = self.random.usize(..self.entries.len());
                self.undo(number)
            }
            7 => {
                self.closed_months += 1;
                self.sandbox.stdout(&["books", "close", &format!("2024-{:02}", self.closed_months), "--yes"]);
            }
            8 => {
                self.pruned_before = self.random.i64(self.pruned_before..=MONTHS[self.closed_months.min(3)]);
                self.sandbox.stdout(&["prune", "--before", &time(self.pruned_before), "--yes"]);
                for (id, job) in self.jobs.iter_mut().enumerate() {
                    let names_it = |entry: &Entry| matches!(*entry, Entry::Refund(job) | Entry::Move(job, _) if job == id);
                    job.is_pruned |= job.hours[1] < self.pruned_before && !self.entries.iter().any(names_it);
                }
                // An earlier one would bring the runs back.
                self.back_up();
            }
            // As the manual restores: the backup, and then what the old store has.
            9 => {
                let path = |name| self.sandbox.path(name);
                let _ = fs::remove_dir_all(path("aside"));
                fs::rename(path("store"), path("aside"))
                    .and_then(|()| fs::rename(path("backup"), path("store")))
                    .unwrap();
                self.sandbox.stdout(&["import", "aside"]);
                self.sandbox.stdout(&["rebuild"]);
                self.back_up();
            }
            _ => {}
        }
    }

    fn owed(&self) -> BTreeMap<&'static str, i64> {
        let mut used = [[0; 5]; 3];
        for (id, Job { cpus, hours, .. }) in self.jobs.iter().enumerate() {
            let Some(payer) = self.payer(id) else { continue };
            for (used, month) in used[payer].iter_mut().zip(MONTHS.windows(2)) {
                *used += (hours[1].min(month[1]) - hours[0].max(month[0])).max(0) * cpus * self.prices[payer];
            }
        }
        used[1] = used[1].map(|cents| (cents - FREE).max(0));
        let mut owed = used.map(|months| months.iter().sum::<i64>());
        for entry in &self.entries {
            if let Entry::Credit(account, cents) = entry {
                owed[*account] -= cents;
            }
        }
        ACCOUNTS.into_iter().zip(owed).collect()
    }
}

fn mix(seed: u64) {
    let (sandbox, random) = (Sandbox::new(), Rng::with_seed(seed));
    let mut site = Site {
        sandbox,
        random,
        prices: [10; 3],
        jobs: Vec::new(),
        entries: Vec::new(),
        closed_months: 0,
        pruned_before: 0,
        imports: 0,
    };
    site.set_prices();
    site.add_jobs(14);
    site.back_up();
    let mut closed = [Vec::<Value>::new(), Vec::new()];
    for round in 0..4 {
        let mut kinds = Vec::from_iter(0..10);
        site.random.shuffle(&mut kinds);
        for kind in kinds {
            site.step(kind);
            for (by, closed) in ["user", "job"].into_iter().zip(&mut closed) {
                let (mut rows, place) = (
                    site.sandbox.rows(&["statement", "--all", "--by", by]),
                    format!("seed {seed}, round {round}, step {kind}, by {by}"),
                );
                let cents = |account| {
                    let own = rows.iter().filter(|row| row["account"] == account);
                    (account, own.map(|row| (row["cost"].as_f64().unwrap() * 100.0).round() as i64).sum())
                };
                assert_eq!(BTreeMap::from(ACCOUNTS.map(cents)), site.owed(), "{place}");
                rows.retain(|row| !row["number"].is_null());
                assert!(rows.starts_with(closed) && (kind == 7 || rows.len() == closed.len()), "{place}");
                *closed = rows;
            }
        }
    }
    assert!(closed[0].iter().any(|row| row["kind"] == "adjustment"), "seed {seed}");
}

#[test]
fn closed_statements_stay_and_all_add_up() {
    let seeds = std::env::var("SLEDGER_SEEDS").map_or(2, |count| count.parse().unwrap());
    (1..=seeds).for_each(mix);
}
