//! Any split adds up to the whole, to the cent. The oracle prices random histories a quarter of an hour at a time.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::{Timestamp, tz::TimeZone};
use serde_json::Value;
use sledger_record::{JobRecord, Seconds};

use crate::{books::placed, support::*};

const QUARTER: i64 = 900;
const QUARTERS: i64 = 96 * 100;
const ACCOUNTS: [&str; 4] = ["cs", "vision", "speech", "physics"];
const ZONE: &str = "Europe/Berlin";

struct Rate {
    from: String,
    partition: Option<&'static str>,
    /// Of a CPU, GPU, GiB and billing hour, in millionths.
    prices: [i64; 4],
}

struct Held {
    job: JobRecord,
    quarters: std::ops::Range<i64>,
    /// In the order of the prices. A job that was suspended for half of its time counts half.
    halves: [i64; 4],
}

fn rates(random: &mut Rng) -> Vec<Rate> {
    let places = [(1, None), (2, None), (3, None), (2, Some("gpu")), (3, Some("gpu"))];
    let rate = |(month, partition)| Rate {
        from: format!("2024-0{month}-{:02}", random.u8(1..29)),
        partition,
        prices: [30_000, 900_000, 2000, 10_000].map(|most| random.i64(0..most)),
    };
    places.map(rate).into()
}

fn toml(rates: &[Rate]) -> String {
    let section = |Rate { from, partition, prices }: &Rate| {
        let partition = partition.map_or(String::new(), |name| format!("partition = '{name}'\n"));
        let keys = ["cpu_hour", "gpu_hour", "mem_gib_hour", "billing_hour"];
        let prices = keys.iter().zip(prices).map(|(key, price)| format!("{key} = 0.{price:06}\n"));
        format!("[[billing.rates]]\nfrom = {from}\n{partition}{}", String::from_iter(prices))
    };
    let tree = "[accounts.vision]\nparent = 'cs'\n[accounts.speech]\nparent = 'cs'\n";
    format!("timezone = '{ZONE}'\n{}{tree}", String::from_iter(rates.iter().map(section)))
}

fn held(id: u32, random: &mut Rng) -> Held {
    let (start, length) = (random.i64(0..QUARTERS), random.i64(1..10).pow(random.u32(1..4)));
    let (cpus, kites, larks, gib, billing) =
        (random.i64(1..9), random.i64(0..2), random.i64(0..3), random.i64(1..9), random.i64(0..20));
    let tres = format!("cpu={cpus},mem={gib}G,billing={billing},gres/gpu:kite={kites},gres/gpu:lark={larks}");
    let user = ["wren", "pike", "rook"][random.usize(..3)];
    let job = job(&id.to_string(), user, start * QUARTER, length * QUARTER, &tres);
    let mut job = placed(job, ACCOUNTS[random.usize(..4)], ["batch", "gpu"][random.usize(..2)]);
    job.outcome.node_list = Some(format!("n[1-{}]", random.u8(1..8)).into());
    let halves = random.i64(1..=2);
    job.outcome.elapsed = Some(Seconds((length * QUARTER * halves / 2).unsigned_abs()));
    job.outcome.suspended = Some(Seconds((length * QUARTER * (2 - halves) / 2).unsigned_abs()));
    Held {
        job,
        quarters: start..start + length,
        halves: [cpus, kites + larks, gib, billing].map(|count| count * halves),
    }
}

/// For each account, user and month: each quarter's number, and its cost in eighths of millionths.
type Owed = BTreeMap<[String; 3], Vec<(i64, i64)>>;

fn owed(jobs: &[Held], rates: &[Rate]) -> Owed {
    let (zone, mut owed) = (TimeZone::get(ZONE).unwrap(), Owed::new());
    for Held { job, quarters, halves } in jobs {
        let own = &job.association;
        for quarter in quarters.clone() {
            let day = zone
                .to_datetime(Timestamp::from_second(NEW_YEAR + quarter * QUARTER).unwrap())
                .date()
                .to_string();
            let matches = |rate: &&Rate| {
                rate.from <= day && rate.partition.is_none_or(|name| own.partition.as_deref() == Some(name))
            };
            let Some(rate) =
                rates.iter().filter(matches).max_by_key(|rate| (rate.partition.is_some(), &rate.from))
            else {
                continue;
            };
            let key =
                [own.account.as_deref().unwrap(), own.user.as_deref().unwrap(), &day[..7]].map(String::from);
            owed.entry(key)
                .or_default()
                .push((quarter, halves.iter().zip(rate.prices).map(|(held, price)| held * price).sum()));
        }
    }
    owed
}

/// The manual's rule: a user's running total in an account and month is rounded.
fn due(owed: &Owed, [since, until]: [i64; 2], is_wanted: impl Fn(&[String; 3]) -> bool) -> i64 {
    let cents_before = |costs: &[(i64, i64)], end: i64| {
        (costs.iter().filter(|(quarter, _)| *quarter < end).map(|(_, cost)| cost).sum::<i64>() + 40_000)
            / 80_000
    };
    owed.iter()
        .filter(|(key, _)| is_wanted(key))
        .map(|(_, costs)| cents_before(costs, until) - cents_before(costs, since))
        .sum()
}

fn cents(rows: &[Value]) -> i64 {
    rows.iter().map(|row| (row["cost"].as_f64().unwrap_or(0.0) * 100.0).round() as i64).sum()
}

#[test]
fn any_split_by_period_user_or_subtree_adds_up_to_the_whole() {
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let (rates, jobs) = (rates(&mut random), Vec::from_iter((1..150).map(|id| held(id, &mut random))));
        let (sandbox, owed) = (Sandbox::with(jobs.iter().map(|held| held.job.clone())), owed(&jobs, &rates));
        sandbox.write("sledger.toml", toml(&rates));
        let ask = |line: &str, window: [i64; 2]| {
            let [since, until] = window.map(|quarter| NEW_YEAR + quarter * QUARTER);
            sandbox.rows(&Vec::from_iter(format!("{line} -S @{since} -E @{until}").split(' ')))
        };
        let mut cuts = [0; 4].map(|_| random.i64(0..QUARTERS));
        cuts.sort();
        let window = [cuts[0] / 2, cuts[3] + 3000];
        let whole = due(&owed, window, |_| true);
        assert!(whole > 10_000, "{whole}");

        for keys in
            ["cluster", "user", "account,partition", "day", "week,month,user", "node", "gpu_type,node,week"]
        {
            assert_eq!(
                cents(&ask(&format!("usage --by {keys} --tz Asia/Tokyo"), window)),
                whole,
                "{seed}: {keys}"
            );
        }
        for row in ask(&format!("usage --by account,user,month --tz {ZONE}"), window) {
            let key = ["account", "user", "month"].map(|key| row[key].as_str().unwrap().to_owned());
            assert_eq!(cents(&[row]), due(&owed, window, |own| *own == key), "{seed}: {key:?}");
        }
        // A day's row is that day's own statement.
        let (days, day) = (ask("usage --by day --tz UTC", [0, QUARTERS]), random.i64(40..100));
        let date = Timestamp::from_second(NEW_YEAR + day * 96 * QUARTER).unwrap().to_string();
        let row = Vec::from_iter(days.into_iter().filter(|row| row["day"] == date[..10]));
        assert_eq!(cents(&row), due(&owed, [day * 96, day * 96 + 96], |_| true), "{seed}: {date}");

        let mut together = 0;
        for part in [[window[0], cuts[1]], [cuts[1], cuts[2]], [cuts[2], window[1]]] {
            for (chosen, accounts) in [("--under cs", &ACCOUNTS[..3]), ("-A physics", &ACCOUNTS[3..])] {
                let stated = cents(&ask(&format!("statement {chosen}"), part));
                assert_eq!(
                    stated,
                    due(&owed, part, |key| accounts.contains(&key[0].as_str())),
                    "{seed}: {chosen}"
                );
                together += stated;
            }
        }
        assert_eq!(together, whole, "{seed}");
    }
}
