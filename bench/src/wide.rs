//! A year of a site that is wide and not long: very many users, accounts, budgets, rates, nodes and job names.
//! Each part is printed as the file or the command of Slurm that would give it.

use std::io::{self, Write};

use jiff::{Timestamp, tz::TimeZone};

use crate::population::Random;

const USERS: u64 = 20_000;
const ACCOUNTS: u64 = 5000;
const ACCOUNTS_A_USER: u64 = 5;
const BUDGETS: u64 = 2000;
const RATES: u64 = 500;
const PARTITIONS: u64 = 20;
const NODES: u64 = 10_000;
const JOBS: u64 = 300_000;

/// The first accounts are a chain, each below the one before. Up to `BRANCHES`, they have others below them.
const CHAIN: u64 = 30;
const BRANCHES: u64 = 200;

const DAY: u64 = 86_400;
const YEAR: u64 = 365 * DAY;

const HEADER: &str = "JobID|JobIDRaw|User|UID|Account|Partition|QOS|JobName|State|ExitCode|Submit|Start|End|\
    ElapsedRaw|TimelimitRaw|ReqTRES|AllocTRES|NNodes|NodeList|TotalCPU|MaxRSS|NTasks";

/// The year ends at `now`, since budgets and warnings go by the present.
pub fn write(mut out: impl Write, part: &str, now: u64) -> io::Result<()> {
    let (random, beginning) = (&mut Random(fastrand::Rng::with_seed(3)), now - YEAR);
    match part {
        "jobs" => jobs(&mut out, random, beginning)?,
        "array" => array(&mut out, random, now - 7 * DAY)?,
        "settings" => settings(&mut out, random, beginning)?,
        "assoc" => associations(&mut out, random)?,
        "coordinators" => (0..ACCOUNTS).try_for_each(|account| writeln!(out, "a{account}|u{account}"))?,
        "nodes" => (0..NODES).try_for_each(|node| {
            let rest = format_args!("Partitions=p{},all CfgTRES=cpu=64,mem=512G", node % PARTITIONS);
            writeln!(out, "NodeName=n{node:05} Gres=(null) State=IDLE {rest}")
        })?,
        "events" => events(&mut out, random, beginning)?,
        _ => return Err(io::Error::other(format!("the wide site has no part {part}"))),
    }
    out.flush()
}

fn accounts_of(user: u64) -> impl Iterator<Item = u64> {
    let mut random = fastrand::Rng::with_seed(user);
    let (first, step) = (random.u64(..ACCOUNTS), random.u64(1..ACCOUNTS / ACCOUNTS_A_USER));
    (0..ACCOUNTS_A_USER).map(move |place| (first + place * step) % ACCOUNTS)
}

fn associations(out: &mut impl Write, random: &mut Random) -> io::Result<()> {
    writeln!(out, "root|||")?;
    for account in 0..ACCOUNTS {
        let parent = match account {
            1..CHAIN => format!("a{}", account - 1),
            0..BRANCHES => "root".into(),
            _ => format!("a{}", random.0.u64(..BRANCHES)),
        };
        writeln!(out, "a{account}||{parent}|")?;
    }
    (0..USERS).try_for_each(|user| accounts_of(user).try_for_each(|it| writeln!(out, "a{it}|u{user}||")))
}

/// Each day, one node in twenty is down for some hours.
fn events(out: &mut impl Write, random: &mut Random, beginning: u64) -> io::Result<()> {
    let size = format_args!("cpu={},mem={}G", 64 * NODES, 512 * NODES);
    writeln!(out, "{}|Unknown|0|{size}|n[00000-{:05}]|", beginning - DAY, NODES - 1)?;
    for day in (beginning..beginning + YEAR - DAY).step_by(DAY as usize) {
        for twenty in (0..NODES).step_by(20) {
            let (start, node) = (day + random.0.u64(..40_000), twenty + random.0.u64(..20));
            writeln!(out, "{start}|{}|514|cpu=64,mem=512G||n{node:05}", start + random.0.u64(60..40_000))?;
        }
    }
    Ok(())
}

/// Each partition's price changes every two weeks, and the budgets begin on 84 different days.
fn settings(out: &mut impl Write, random: &mut Random, beginning: u64) -> io::Result<()> {
    let date = |days: u64| {
        let time = Timestamp::from_second((beginning + days * DAY) as i64).unwrap_or_default();
        TimeZone::UTC.to_datetime(time).date()
    };
    writeln!(out, "timezone = \"Europe/Berlin\"\nqueue_interval = 0\n[notify]\nmax_mails = 100000")?;
    writeln!(out, "[mail]\nfrom = \"hpc@example.org\"\ndomain = \"example.org\"")?;
    writeln!(out, "[billing]\ncurrency = \"EUR\"")?;
    writeln!(out, "[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.0113\nmem_gib_hour = 0.0007")?;
    for rate in 0..RATES - 1 {
        let (from, partition) = (date(rate / PARTITIONS * 14), rate % PARTITIONS);
        writeln!(out, "[[billing.rates]]\nfrom = {from}\npartition = \"p{partition}\"")?;
        writeln!(out, "cpu_hour = 0.0{}", random.0.u32(100..999))?;
    }
    for account in 0..BUDGETS {
        let (budget, from) = (random.pick(&[50, 500, 5000, 50_000]), date(account % 84 * 13 / 3));
        writeln!(out, "[accounts.a{account}]\nbudget = {budget}\nfrom = {from}\nuntil = {}", date(515))?;
    }
    Ok(())
}

struct Job {
    id: String,
    raw: u64,
    user: u64,
    account: u64,
    name: String,
    submit: u64,
    start: u64,
    elapsed: u64,
}

/// Each has a name of its own, and one in 500 runs for months.
fn jobs(out: &mut impl Write, random: &mut Random, beginning: u64) -> io::Result<()> {
    writeln!(out, "{HEADER}")?;
    for number in 0..JOBS {
        let (user, start) = (random.0.u64(..USERS), beginning + number * (YEAR - 100) / JOBS);
        let usual = random.log_normal(8.0, 1.5) as u64 % 400_000 + 1;
        let elapsed = if number % 500 == 0 { random.0.u64(30 * DAY..150 * DAY) } else { usual };
        let job = Job {
            id: (number + 1).to_string(),
            raw: number + 1,
            user,
            account: random.pick(&Vec::from_iter(accounts_of(user))),
            name: format!("{:010x}_x", random.0.u64(..1 << 40)),
            submit: start - random.0.u64(..5000),
            start,
            elapsed: elapsed.min(beginning + YEAR - start),
        };
        job.write(out, random)?;
    }
    Ok(())
}

fn array(out: &mut impl Write, random: &mut Random, submit: u64) -> io::Result<()> {
    writeln!(out, "{HEADER}")?;
    for task in 0..JOBS {
        let (id, raw, name) = (format!("1_{task}"), task + 1, "sweep".into());
        let (start, elapsed) = (submit + task, random.0.u64(60..3600));
        Job { id, raw, user: 0, account: 0, name, submit, start, elapsed }.write(out, random)?;
    }
    Ok(())
}

impl Job {
    /// With its batch step. One in five fails.
    fn write(&self, out: &mut impl Write, random: &mut Random) -> io::Result<()> {
        let Self { id, raw, user, account, name, submit, start, elapsed } = self;
        let (node, cpus) = (random.0.u64(..NODES), random.pick(&[1, 4, 16, 32]));
        let ending = match random.0.u32(..10) {
            0 => "FAILED|1:0",
            1 => "TIMEOUT|0:0",
            _ => "COMPLETED|0:0",
        };
        let used = if random.chance(0.5) { *elapsed } else { elapsed * cpus * 9 / 10 };
        let used = format!("{}-{:02}:{:02}:{:02}", used / DAY, used / 3600 % 24, used / 60 % 60, used % 60);
        let (ran, tres) = (
            format!("{start}|{}|{elapsed}", start + elapsed),
            format!("cpu={cpus},mem={}G,node=1", cpus * 6),
        );
        let owner = format!("u{user}|{}|a{account}|p{}|normal", 20_000 + user, node % PARTITIONS);
        let request = format!("{}|billing={cpus},{tres}|billing={cpus},{tres}", elapsed / 30 + 10);
        writeln!(out, "{id}|{raw}|{owner}|{name}|{ending}|{submit}|{ran}|{request}|1|n{node:05}|{used}||")?;
        let measured = format!("{used}|{}M|1", random.0.u32(100..3000));
        writeln!(
            out,
            "{id}.batch|{raw}.batch||||||batch|{ending}|{start}|{ran}|||{tres}|1|n{node:05}|{measured}"
        )
    }
}
