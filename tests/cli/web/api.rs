//! The API and its tokens. What each kind of viewer gets is in `tests/slurm/privacy`.

use std::{collections::BTreeSet, fs, thread, time::Duration};

use serde_json::{Value, json};

use super::{
    Portal,
    site::{RUN_ID, pages, site},
    tables::{exports, sections},
};
use crate::{pypi, serve::Serving, support::*};

fn token(sandbox: &Sandbox, options: &[&str]) -> String {
    sandbox.stdout(&[&["token", "create"], options].concat()).trim().into()
}

/// The status and the body, for a path below the host.
fn get(portal: &Portal, path: &str, token: &str) -> (u16, Value) {
    let answer = portal.get_with(path, &format!("Host: localhost\r\nAuthorization: Bearer {token}\r\n"));
    assert_contains(&answer.head, "content-type: application/json");
    (answer.status, serde_json::from_str(&answer.body).unwrap())
}

struct Api {
    portal: Portal,
    token: String,
}

impl Api {
    fn of(sandbox: &Sandbox) -> Self {
        Self { token: token(sandbox, &[]), portal: Portal::start(sandbox, &[]) }
    }

    fn get(&self, route: &str) -> (u16, Value) {
        get(&self.portal, &format!("/api/v1/{route}"), &self.token)
    }

    #[track_caller]
    fn rows(&self, route: &str) -> Vec<Value> {
        let (status, answer) = self.get(route);
        assert_eq!((status, &answer["next"]), (200, &Value::Null), "{route}: {answer}");
        answer["rows"].as_array().unwrap().clone()
    }
}

#[test]
fn every_file_of_every_page_is_also_json_with_the_rows_of_its_command() {
    let sandbox = site();
    let (api, mut asked, mut routes) = (Api::of(&sandbox), BTreeSet::new(), BTreeSet::new());
    // The other pages are of running jobs, whose figures move.
    for path in pages().iter().filter(|path| !path.contains("wren") && !path.contains("7100")) {
        for (_, section) in sections(&api.portal.page(path)) {
            let [files, lines] = exports(section);
            for (file, line) in files.iter().zip(lines).filter(|(file, _)| asked.insert(file.to_string())) {
                let words = shlex::split(&line).unwrap();
                let printed = sandbox.rows(&Vec::from_iter(words[1..].iter().map(String::as_str)));
                let route = file.replacen("/csv/", "", 1).replacen(".csv", "", 1);
                assert_eq!(api.rows(&route), printed, "{route}");
                routes.insert(words[1].clone());
            }
        }
    }
    assert!(routes.len() >= 11, "{routes:?}");
    assert_eq!(pick(&api.rows("top?fields=job_id"), "job_id"), json!([["7100"]]));
    assert_eq!(api.rows(&format!("snakemake?run={RUN_ID}&by=rule")).len(), 2);
    assert!(api.rows("health").iter().any(|row| row["metric"] == "sledger_partial_jobs"));
    assert_eq!(api.rows("job?id=7001&tz=Asia/Tokyo")[0]["start"], "2026-03-20T09:00:00+09:00");
    assert_eq!(
        api.rows("jobs?user=alice&user=wren").len(),
        sandbox.rows(&["jobs", "-u", "alice,wren"]).len()
    );
    assert_eq!(api.rows("statement?under=cs&month=2026-03&itemize=true")[0]["account"], "vision");
}

#[test]
fn the_pages_of_an_answer_add_up_to_it_and_each_has_its_caveats() {
    let of = |id: i64| {
        job(&id.to_string(), &format!("u{}", id % 9), id * HOUR, 60, &format!("cpu={}", 1 + id % 3))
    };
    let sandbox = Sandbox::with((1..=50).map(of));
    sandbox.stdout(&["prune", "--before", "2024-01-01T04:30", "--yes"]);
    let _serving = Serving::start(&sandbox);
    let (secret, portal) =
        (token(&sandbox, &[]), Portal::start(&sandbox, &["--server", "./socket", "--base", "/a"]));
    for (route, line, is_pruned) in [
        ("jobs?", "jobs", true),
        ("jobs?sort=-cpus", "jobs --sort -cpus", true),
        ("jobs?sort=user&limit=20", "jobs --sort user --limit 20", true),
        ("jobs?limit=12", "jobs --limit 12", false),
        ("usage?since=2024-01-02", "usage -S 2024-01-02", false),
        ("job?id=5,6,7,8,9,10,11,12", "job 5,6,7,8,9,10,11,12", false),
    ] {
        let (mut next, mut rows) = (Some(format!("/a/api/v1/{route}&page_size=4")), Vec::new());
        while let Some(path) = next {
            let (status, page) = get(&portal, &path, &secret);
            let kinds = pick(page["caveats"].as_array().unwrap(), "kind").to_string();
            next = page["next"].as_str().map(String::from);
            assert!(status == 200 && (kinds.contains("pruned") || !is_pruned), "{path}: {page}");
            assert!(next.is_none() || page["rows"].as_array().unwrap().len() == 4, "{path}");
            rows.extend(page["rows"].as_array().unwrap().iter().cloned());
        }
        assert!(rows.len() > 4 && rows == sandbox.rows(&Vec::from_iter(line.split(' '))), "{route}");
    }
}

#[test]
fn a_wrong_parameter_is_named() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 60, "cpu=1")]);
    let api = Api::of(&sandbox);
    for (route, name) in [
        ("jobs?colour=red", "colour"),
        ("jobs?store=/etc", "store"),
        ("jobs?format=csv", "format"),
        ("jobs?help=true", "help"),
        ("jobs?user=wren&since=someday&state=F", "since"),
        ("jobs?state=ASLEEP&where=cpus%3E1", "state"),
        ("jobs?account=a&where=cpus%3E", "where"),
        ("jobs?fields=job_id,colour&sort=cpus", "fields"),
        ("jobs?fields=job_id&sort=colour", "sort"),
        ("jobs?limit=0", "limit"),
        ("jobs?limit=1&limit=2", "limit"),
        ("jobs?account=", "account"),
        ("jobs?me=perhaps", "me"),
        ("jobs?page_size=100001", "page_size"),
        ("jobs?offset=-1", "offset"),
        ("jobs?tz=Mars/Olympus", "tz"),
        ("jobs?period=30d&since=1d", "period"),
        ("usage?by=colour", "by"),
        ("job", "id"),
        ("job?id=--help", "id"),
        ("snakemake", "run"),
    ] {
        let (status, answer) = api.get(route);
        assert_eq!((status, &answer["parameter"]), (400, &json!(name)), "{route}: {answer}");
        assert_contains(answer["error"].as_str().unwrap(), &format!("`{name}`"));
    }
    for (route, status) in [
        ("job?id=2", 404),
        ("job?id=1&timeline=true", 404),
        ("token", 404),
        ("snakemake?log=/etc/passwd", 403),
        (&format!("jobs?name={}", "x".repeat(9000)), 414),
    ] {
        assert_eq!(api.get(route).0, status, "{route:.40}");
    }
    let post = format!(
        "POST /api/v1/jobs HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\r\n",
        api.token
    );
    assert_eq!(api.portal.send(&post).status, 405);
}

#[test]
fn a_token_holds_until_it_expires_or_is_revoked_and_only_its_hash_is_kept() {
    let sandbox = Sandbox::with([mine(job("1", "wren", 0, 60, "cpu=1"))]);
    let _serving = Serving::start(&sandbox);
    for source in [["--store", "store"], ["--server", "./socket"]] {
        let run = |words: &[&str]| sandbox.run(&[&["token"], words, &source].concat());
        let [good, brief] =
            [&["notebook"][..], &["--expires", "1s"]].map(|it| token(&sandbox, &[it, &source].concat()));
        let (portal, foreign) =
            (Portal::start(&sandbox, &source), token(&Sandbox::with([job("2", "x", 0, 1, "cpu=1")]), &[]));
        let refused = |token: &str, reason: &str| {
            let (status, answer) = get(&portal, "/api/v1/jobs", token);
            assert_eq!((status, &answer["rows"]), (401, &Value::Null));
            assert_contains(answer["error"].as_str().unwrap(), reason);
        };
        assert_eq!(get(&portal, "/api/v1/jobs", &good).1["rows"][0]["job_id"], "1");
        for path in ["/jobs", "/csv/jobs.csv"] {
            let shown =
                portal.get_with(path, &format!("Host: localhost\r\nAuthorization: Bearer {good}\r\n"));
            assert_eq!(shown.status, 401);
        }
        assert_eq!(portal.get_with("/api/v1/jobs", "Host: localhost\r\n").status, 401);
        assert_eq!(
            portal
                .get_with("/api/v1/jobs", &format!("Host: elsewhere\r\nAuthorization: Bearer {good}\r\n"))
                .status,
            403
        );
        assert_eq!(portal.get("/api/v1/jobs").status, 200);
        refused(&foreign, "not one of this site's");
        refused("nonsense", "not one that `sledger token` made");
        thread::sleep(Duration::from_secs(1));
        refused(&brief, "expired at");
        for file in files_in(sandbox.path("store/tokens")) {
            let kept = format!("{file}{}", String::from_utf8_lossy(&fs::read(&file).unwrap()));
            assert!([&good, &brief].iter().all(|secret| !kept.contains(&secret[8..24])));
        }

        let listed: Vec<Value> =
            serde_json::from_str(&run(&["list", "--format", "json"]).succeeded().stdout).unwrap();
        let own = listed.iter().find(|row| row["name"] == "notebook").unwrap();
        assert_eq!((listed.len(), &own["expired"]), (2, &json!(false)));
        run(&["revoke", own["id"].as_str().unwrap()]).succeeded();
        refused(&good, "revoked");
        run(&["revoke", &good]).failed_with(1, "no such token");
        run(&["revoke", &brief]).succeeded();
        run(&["create", "--expires", "400d"]).failed_with(1, "366 days");
    }
    (0..20).for_each(|_| drop(token(&sandbox, &[])));
    sandbox.run(&["token", "create"]).failed_with(1, "revoke one first");
    sandbox.stdout(&["forget", &sledger_site::names::me().name.unwrap(), "--yes"]);
    assert_eq!(sandbox.rows(&["token", "list", "--all"]), [] as [Value; 0]);
}

/// Conditions, times and job ids have grammars that no schema can state, so a request that fits the description may
/// still get status 400.
const SCHEMATHESIS: &str = r#"
[checks.positive_data_acceptance]
expected-statuses = ["200", "400", "403", "404"]

[[operations]]
include-path = "/job"
parameters = { id = "7001" }

[[operations]]
include-path = "/snakemake"
parameters = { run = "0f0e7a52-6a51-4c0b-9d5e-3b1f6f1c2a77" }

[[operations]]
include-path = "/statement"
parameters = { under = "science" }
"#;

#[test]
#[ignore = "needs schemathesis from PyPI: scripts/test tools"]
fn schemathesis_finds_nothing_against_the_description() {
    let sandbox = site();
    let (api, examples) = (Api::of(&sandbox), std::env::var("SLEDGER_EXAMPLES").unwrap_or("10".into()));
    sandbox.write("schemathesis.toml", SCHEMATHESIS);
    let mut command = pypi::program("schemathesis");
    command.current_dir(sandbox.path("")).env("NO_PROXY", "127.0.0.1");
    command.args([
        "run",
        &format!("http://{}/api/v1/openapi.json", api.portal.address()),
        "--checks=all",
        "--seed=1",
    ]);
    command.args(["--max-examples", &examples, "--header", &format!("Authorization: Bearer {}", api.token)]);
    let phases = if examples == "10" { "--phases=fuzzing" } else { "--phases=coverage,fuzzing" };
    let ran = Ran::from(command.arg(phases).output().unwrap());
    println!("{}", ran.stdout);
    assert_contains(&ran.succeeded().stdout, "Tested: 14");
}
