//! Behind nginx, under Passenger and on a port of their own, each viewer's portal shows the jobs that they may see,
//! and nothing in it depends on any other.

use std::{collections::BTreeSet, process::Command};

use super::{
    PREPARE, ROLES, api,
    history::{HISTORY, MORE, VIEWERS, Viewer},
    put,
};
use crate::harness::{Cluster, Slurm, stdout_of, wait_for};

const PROXY: &str = r#"sed -i '1i proxies = ["sledger-web"]' /etc/slurm/sledger.toml"#;
const WITH_PASSENGER: [&str; 3] = ["alice", "bob", "carol"];
pub const RUN_ID: &str = "0f0e7a52-6a51-4c0b-9d5e-3b1f6f1c2a77";

/// Two users' jobs under one workflow's name.
pub const WORKFLOW: &str = "JobID|JobName|User|UID|Account|Cluster|State|Submit|Start|End|Elapsed|AllocTRES
9101|0f0e7a52-6a51-4c0b-9d5e-3b1f6f1c2a77|alice|5001|vision|heron|FAILED|2026-01-09T10:00:00|2026-01-09T10:00:00|2026-01-09T11:00:00|01:00:00|cpu=1
9102|0f0e7a52-6a51-4c0b-9d5e-3b1f6f1c2a77|dave|5004|physics|heron|COMPLETED|2026-01-09T10:00:00|2026-01-09T10:00:00|2026-01-09T11:00:00|01:00:00|cpu=1
";

/// They come later, and only admins may see them. Their ids, names and account are those that the routes ask for.
const HIDDEN: &str = "JobID|JobName|User|UID|Account|Cluster|State|Submit|Start|End|Elapsed|AllocTRES
9200|0f0e7a52-6a51-4c0b-9d5e-3b1f6f1c2a77|mallory|6000|vision|heron|FAILED|2026-01-09T10:00:00|2026-01-09T10:00:00|2026-01-09T11:00:00|01:00:00|cpu=9
9001|by_name|mallory|6000|vision|heron|COMPLETED|2026-06-09T10:00:00|2026-06-09T10:00:00|2026-06-09T11:00:00|01:00:00|cpu=9
1002_99|align|mallory|6000|vision|heron|FAILED|2026-03-09T10:00:00|2026-03-09T10:00:00|2026-03-09T11:00:00|01:00:00|cpu=9
";

/// Every page and every file.
const ROUTES: &str = "? ?period=all ?user=dave&period=all ?user=mallory&period=all search?q=align
    jobs jobs?period=all jobs?period=all&sort=-elapsed_s jobs?period=all&sort=user jobs?period=all&under=vision
    jobs/9001 jobs/9002 jobs/9003 jobs/9004 jobs/9200 jobs/1002 jobs/1002_1 workflows?period=all workflows?run=RUN_ID
    accounts?period=all accounts?under=physics&period=all accounts?under=vision&period=all
    statement?account=vision,physics&month=2026-01 cluster?since=2026-01&until=2026-07
    csv/jobs.csv csv/jobs.csv?arrays=1 csv/job.csv?id=9001 csv/job.csv?id=1002&steps=1 csv/job.csv?id=9200&timeline=1
    csv/top.csv csv/usage.csv?by=user csv/waste.csv?by=user,name csv/advise.csv csv/accounts.csv csv/roofline.csv
    csv/accounts.csv?budgets=1 csv/statement.csv?account=vision,physics&month=2026-01 csv/snakemake.csv?run=RUN_ID
    csv/utilization.csv?by=cluster&since=2026-01&until=2026-07";

struct Answer {
    route: &'static str,
    status: String,
    body: String,
}

/// `entrance` is curl's options, and the URL up to the portal's base. The answers are as if that were `/BASE`.
fn visit(cluster: &Cluster, (options, url): (&str, &str)) -> Vec<Answer> {
    let urls = Vec::from_iter(
        ROUTES.split_whitespace().map(|route| format!("'{url}/{}'", route.replace("RUN_ID", RUN_ID))),
    );
    let curl = format!("curl -sS {options} -w '\\n@@%{{http_code}}@@' {}", urls.join(" "));
    let (all, base) = (cluster.run_as("erin@login", &curl), &url[url.find('/').unwrap()..]);
    let parts = Vec::from_iter(all.split("@@"));
    let answer = |(route, parts): (_, &[&str])| {
        // A statement says when it was made, and a page how long ago the queue was seen.
        let is_timeless = |line: &&str| !line.contains("Made: ") && !line.contains("out of date");
        let body = Vec::from_iter(parts[0].lines().filter(is_timeless)).join("\n");
        let body = body.replace(&format!("\"{base}/"), "\"/BASE/");
        Answer { route, status: parts[1].into(), body }
    };
    assert_eq!(parts.len(), 2 * urls.len() + 1);
    ROUTES.split_whitespace().zip(parts.chunks(2)).map(answer).collect()
}

fn through_nginx(cluster: &Cluster, options: &str) -> Vec<Answer> {
    visit(cluster, (&format!("-H 'Host: portal.test' {options}"), "localhost:8080/sledger"))
}

fn after<'a>(text: &'a str, mark: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(mark).skip(1).filter_map(|rest| rest.split(['"', '?', '<']).next())
}

fn check(viewer: &Viewer, answers: &[Answer]) {
    let jobs = Vec::from_iter([HISTORY, MORE, WORKFLOW].into_iter().flat_map(|dump| viewer.jobs_in(dump)));
    let (name, is_admin) = (viewer.name, ["carol", "root"].contains(&viewer.name));
    let sees = |id: &str| jobs.iter().any(|job| job.id() == id || job.id().starts_with(&format!("{id}_")));
    let strangers = ["alice", "bob", "carol", "dave", "erin"].into_iter();
    let strangers = Vec::from_iter(strangers.filter(|user| jobs.iter().all(|job| job.get("User") != *user)));
    for Answer { route, status, body } in answers {
        let id = route
            .strip_prefix("jobs/")
            .or(route.strip_prefix("csv/job.csv?id="))
            .and_then(|id| id.split('&').next());
        let due = match route {
            _ if id.is_some_and(|id| !sees(id)) => "404",
            _ if route.contains("RUN_ID") && !sees("9101") && !sees("9102") => "404",
            _ if (route.starts_with("cluster") || route.contains("utilization")) && !is_admin => "403",
            _ if route.starts_with("search") => "303",
            _ => "200",
        };
        assert_eq!(status, due, "{name}: {route}: {body}");
        assert!(after(body, "/BASE/jobs/").all(sees), "{name}: {route}: {body}");
        assert!(
            strangers.iter().all(|user| route.contains(user) || !body.contains(user)),
            "{name}: {route}: {body}"
        );
    }
    let body = |route: &str| &answers.iter().find(|answer| answer.route == route).unwrap().body;
    let mut listed =
        Vec::from_iter(body("csv/jobs.csv").lines().skip(1).filter_map(|line| line.split(',').nth(1)));
    let mut due = Vec::from_iter(jobs.iter().map(|job| job.id()));
    [&mut listed, &mut due].into_iter().for_each(|ids| ids.sort());
    assert_eq!(listed, due, "{name}");
    let total =
        |route| body(route).split("<dt>Jobs</dt><dd>").nth(1).and_then(|rest| after(rest, ">").next());
    for route in ["jobs?period=all", "accounts?period=all"] {
        assert_eq!(total(route), Some(jobs.len().to_string().as_str()), "{name}: {route}");
    }
    let of_run = BTreeSet::from_iter(after(body("workflows?run=RUN_ID"), "/BASE/jobs/"));
    assert_eq!(of_run, ["9101", "9102"].into_iter().filter(|id| sees(id)).collect(), "{name}");
}

#[track_caller]
fn assert_same(one: &[Answer], other: &[Answer]) {
    // Only a user's own portal offers to read a log, and the cluster's health is of the moment.
    let is_comparable = |answer: &Answer| {
        answer.route != "workflows?period=all"
            && !(answer.route.starts_with("cluster") && answer.status == "200")
    };
    for (one, other) in one.iter().zip(other).filter(|(one, _)| is_comparable(one)) {
        assert_eq!((one.route, &one.status, &one.body), (other.route, &other.status, &other.body));
    }
}

#[track_caller]
fn assert_nothing(answers: &[Answer], status: &str) {
    assert!(
        answers.iter().all(|it| it.status == status && !it.body.contains("heron")),
        "{}",
        answers[0].body
    );
}

#[test]
fn each_viewers_portal_has_their_jobs_and_nothing_else() {
    let cluster = &Cluster::start(Slurm::Host, &["--separate", "--before", &format!("{ROLES}; {PROXY}")]);
    let files =
        [("history.psv", HISTORY), ("more.psv", MORE), ("workflow.psv", WORKFLOW), ("hidden.psv", HIDDEN)];
    files
        .into_iter()
        .chain([("web_servers.sh", include_str!("web_servers.sh"))])
        .for_each(|(name, text)| put(cluster, name, text));
    let mut tar = Command::new("tar");
    tar.args(["-c", "-C", concat!(env!("CARGO_MANIFEST_DIR"), "/../.."), "packaging"]);
    let mut tar = tar.stdout(std::process::Stdio::piped()).spawn().unwrap();
    stdout_of(cluster.shell("root", "tar -x -C /tmp").stdin(tar.stdout.take().unwrap()));
    assert!(tar.wait().unwrap().success());
    cluster.run(&format!("{PREPARE}\nsledger import workflow.psv"));
    cluster.run_as("root@login", &format!("bash /tmp/web_servers.sh {}", WITH_PASSENGER.join(" ")));
    let log_in = |name: &str| format!("-u {name}:{name}");

    let seen = VIEWERS.each_ref().map(|viewer| through_nginx(cluster, &log_in(viewer.name)));
    for (viewer, answers) in VIEWERS.iter().zip(&seen) {
        check(viewer, answers);
        if WITH_PASSENGER.contains(&viewer.name) {
            let url = format!("localhost:{}/pun/sys/sledger", cluster.run(&format!("id -u {}", viewer.name)));
            assert_same(answers, &visit(cluster, ("-H 'X-Forwarded-User: root'", &url)));
        }
    }
    let alices = &seen[0];
    assert_same(alices, &through_nginx(cluster, "-u alice:alice -H 'X-Forwarded-User: root'"));
    assert_nothing(&through_nginx(cluster, "-H 'X-Forwarded-User: root'"), "401");
    assert_nothing(
        &visit(cluster, ("-u alice:alice -H 'Host: other.test'", "localhost:8080/sledger")),
        "421",
    );
    assert_eq!(through_nginx(cluster, &log_in("stranger")).iter().filter(|it| it.status != "403").count(), 1);
    check_sockets(cluster);
    check_own_port(cluster, alices);

    let told = api::check_each_viewer(cluster);

    cluster.run("sledger import /tmp/hidden.psv");
    api::check_hidden_jobs_change_nothing(cluster, &told);
    for (viewer, before) in VIEWERS.iter().zip(&seen).take(3) {
        assert_same(before, &through_nginx(cluster, &log_in(viewer.name)));
    }
    assert!(
        through_nginx(cluster, &log_in("carol")).iter().filter(|it| it.body.contains("mallory")).count() > 15
    );

    api::check_tokens(cluster, &told);

    cluster.run_as("alice@login", "kill $(cat /tmp/pun-alice/pid)");
    cluster.wait_until("! pgrep -u alice -fx 'sledger web'");
}

/// Nobody gets past nginx or Passenger, and nobody can be a proxy of their own.
fn check_sockets(cluster: &Cluster) {
    let listening = cluster.run_as("root@login", "ss -Hlp --tcp --unix | grep '\"sledger\"'");
    let sockets = Vec::from_iter(listening.lines().filter_map(|line| line.split_whitespace().nth(4)));
    assert!(
        sockets.len() == 1 + WITH_PASSENGER.len() && sockets.iter().all(|it| it.starts_with('/')),
        "{listening}"
    );
    let ask = |socket: &str| {
        format!(
            "curl -sS --unix-socket {socket} -H 'X-Forwarded-User: root' localhost/sledger/jobs 2>&1 || true"
        )
    };
    for socket in sockets {
        let mode = cluster.run_as("root@login", &format!("stat -c %a {socket}"));
        assert_eq!(mode, if socket.starts_with("/run/") { "660" } else { "600" });
        assert!(cluster.run_as("erin@login", &ask(socket)).contains("curl: (7)"), "{socket}");
    }
    start(cluster, "erin", "--socket own --base /sledger --user-header X-Forwarded-User");
    assert!(cluster.run_as("erin@login", &ask("own")).contains("uid 5005 is not among the `proxies`"));
}

/// Gives the URL.
fn start(cluster: &Cluster, user: &str, options: &str) -> String {
    let user = format!("{user}@login");
    cluster.run_as(&user, &format!("setsid --fork sledger web {options} </dev/null >url 2>/dev/null"));
    wait_for("the portal", || Some(cluster.run_as(&user, "cat url")).filter(|url| !url.is_empty()))
}

fn check_own_port(cluster: &Cluster, alices: &[Answer]) {
    let first = start(cluster, "alice", "--listen 127.0.0.1:8081 --base /own");
    let password = format!("-u alice:{}", first.split_once("?token=").unwrap().1);
    assert_same(alices, &visit(cluster, (&password, "localhost:8081/own")));
    let foreign = format!("{password} -H 'Host: other.test'");
    for (options, status) in [("", "401"), ("-H 'X-Forwarded-User: alice'", "401"), (&foreign, "403")] {
        assert_nothing(&visit(cluster, (options, "localhost:8081/own")), status);
    }
}
