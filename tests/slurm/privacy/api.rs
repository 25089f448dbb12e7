//! Behind nginx, each viewer's token gets the jobs that they may see from every route of the API, and nothing that
//! depends on any other. `portal` sets the cluster up.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    history::{HISTORY, MORE, VIEWERS, Viewer},
    portal::{RUN_ID, WORKFLOW},
};
use crate::harness::Cluster;

const ROUTES: &str =
    "jobs jobs?arrays=true jobs?user=dave jobs?me=true jobs?sort=-cpus&page_size=3&offset=2 job?id=9001
    job?id=9004&steps=true job?id=1002 job?id=9200&nodes=true job?id=last&allusers=true top usage?by=user
    usage?by=account,month waste?by=user,name advise accounts accounts?budgets=true roofline nodes health
    statement?account=vision,physics&month=2026-01&itemize=true snakemake?run=RUN_ID nextflow?run=RUN_ID
    snakemake?log=/tmp/run.log utilization?since=2026-01&until=2026-07 openapi.json";

const ADMINS: [&str; 2] = ["carol", "root"];

/// A token, and the status and body of each route.
pub struct Told(String, Vec<(String, String)>);

fn visit(cluster: &Cluster, options: &str) -> Vec<(String, String)> {
    let url = |route: &str| format!("'localhost:8080/sledger/api/v1/{}'", route.replace("RUN_ID", RUN_ID));
    let urls = Vec::from_iter(ROUTES.split_whitespace().map(url)).join(" ");
    let curl = format!("curl -sS -H 'Host: portal.test' {options} -w '\\n@@%{{http_code}}@@' {urls}");
    let all = cluster.run_as("erin@login", &curl);
    Vec::from_iter(all.split("@@")).chunks_exact(2).map(|parts| (parts[1].into(), parts[0].into())).collect()
}

fn bearing(token: &str) -> String {
    format!("-H 'Authorization: Bearer {token}'")
}

pub fn check_each_viewer(cluster: &Cluster) -> Vec<Told> {
    let of_viewer = |viewer: &Viewer| {
        let token = cluster.run_as(&format!("{}@login", viewer.name), "sledger token create");
        let answers = visit(cluster, &bearing(&token));
        check(viewer, &answers);
        Told(token, answers)
    };
    VIEWERS.iter().map(of_viewer).collect()
}

fn check(viewer: &Viewer, answers: &[(String, String)]) {
    let jobs = Vec::from_iter([HISTORY, MORE, WORKFLOW].into_iter().flat_map(|dump| viewer.jobs_in(dump)));
    let sees = |id: &str| jobs.iter().any(|job| job.id() == id || job.id().starts_with(&format!("{id}_")));
    let users = ["alice", "bob", "carol", "dave", "erin"];
    let strangers =
        Vec::from_iter(users.iter().filter(|user| jobs.iter().all(|job| job.get("User") != **user)));
    assert_eq!(answers.len(), ROUTES.split_whitespace().count());
    for (route, (status, body)) in ROUTES.split_whitespace().zip(answers) {
        let id = route.strip_prefix("job?id=").and_then(|id| id.split('&').next()).filter(|id| *id != "last");
        let is_for_admins = ["health", "utilization"].iter().any(|name| route.starts_with(name));
        let due = match route {
            _ if id.is_some_and(|id| !sees(id)) => "404",
            _ if route.contains("RUN_ID") && !sees("9101") && !sees("9102") => "404",
            _ if route.contains("log=") || (is_for_admins && !ADMINS.contains(&viewer.name)) => "403",
            _ => "200",
        };
        let (answer, place) =
            (serde_json::from_str::<Value>(body).unwrap(), format!("{}: {route}", viewer.name));
        assert_eq!(status, due, "{place}: {body}");
        let mut words = body.split(|letter: char| !letter.is_alphabetic());
        assert!(words.all(|word| !strangers.contains(&&word)), "{place}: {body}");
        let rows = answer["rows"].as_array().into_iter().flatten();
        let mut ids = Vec::from_iter(rows.filter_map(|row| row["job_id"].as_str()));
        assert!(ids.iter().all(|id| sees(id)), "{place}: {ids:?}");
        if route == "jobs" {
            let mut due = Vec::from_iter(jobs.iter().map(|job| job.id()));
            [&mut ids, &mut due].into_iter().for_each(|ids| ids.sort());
            assert_eq!(ids, due, "{place}");
        } else if let Some(paths) = answer["paths"].as_object() {
            let tried = ROUTES.split_whitespace().filter_map(|route| route.split('?').next());
            let described = paths.keys().map(|path| &path[1..]).chain([route]);
            assert_eq!(BTreeSet::from_iter(tried), BTreeSet::from_iter(described));
        }
    }
}

pub fn check_hidden_jobs_change_nothing(cluster: &Cluster, told: &[Told]) {
    for (viewer, Told(token, before)) in VIEWERS.iter().zip(told) {
        // A header adds nothing to what a token shows.
        let now = visit(cluster, &format!("{} -H 'X-Forwarded-User: root'", bearing(token)));
        match ADMINS.contains(&viewer.name) {
            true => assert!(now.iter().filter(|(_, body)| body.contains("mallory")).count() > 5),
            false => {
                now.iter().zip(before).for_each(|(now, before)| assert_eq!(now, before, "{}", viewer.name))
            }
        }
    }
}

pub fn check_tokens(cluster: &Cluster, told: &[Told]) {
    let assert_nothing = |options: &str, status: &str| {
        let answers = visit(cluster, options);
        assert!(answers.iter().all(|it| it.0 == status && !it.1.contains("heron")), "{options}: {answers:?}");
    };
    assert_nothing("-H 'X-Forwarded-User: root'", "401");
    assert_nothing("-u root:wrong", "401");
    let [alices, erins] = [&told[0].0, &told[1].0];
    let on_her_port = format!("curl -sS {} localhost:8081/own/api/v1/jobs", bearing(erins));
    assert!(cluster.run_as("erin@login", &on_her_port).contains("the token is another's"));

    assert!(!cluster.run_as("erin@login", "sledger token list").contains("alice"));
    assert!(
        cluster
            .run_as("erin@login", &format!("! sledger token revoke {alices} 2>&1"))
            .contains("no such token")
    );
    cluster.run_as("carol@login", &format!("sledger token revoke {alices}"));
    assert_nothing(&bearing(alices), "401");
    // Her name goes to another uid. The file is mounted, and so is changed in place.
    cluster.run("users=$(sed s/^erin:x:5005/erin:x:5055/ /srv/passwd); echo \"$users\" >/srv/passwd");
    assert_nothing(&bearing(erins), "401");
}
