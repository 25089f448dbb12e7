//! Who gets nothing, and the limits on requests.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    thread,
};

use nix::unistd::{Uid, User};

use super::{Portal, found, job_ids, site::pages, with_password};
use crate::{serve::Serving, support::*};

fn routes() -> Vec<String> {
    let others = ["/search?q=1", "/portal.css", "/csv/jobs.csv", "/csv/usage.csv?by=user", "/nowhere"];
    pages().into_iter().chain(others.map(String::from)).collect()
}

#[test]
fn without_the_secret_or_for_a_foreign_host_no_route_gives_anything() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 60, "cpu=1")]);
    let portal = Portal::start(&sandbox, &[]);
    assert!(portal.url.starts_with("http://127.0.0.1:") && portal.secret().len() == 48, "{}", portal.url);
    assert_ne!(portal.secret(), Portal::start(&sandbox, &[]).secret());
    let right = portal.credentials();
    let wrong = [
        "Host: localhost\r\n".into(),
        "Host: localhost\r\nX-Forwarded-User: root\r\n".into(),
        with_password(&portal.secret()[1..]),
        with_password(""),
        right.replace("localhost", "portal.example"),
        right.replace("localhost", "localhost.example:80"),
        right.replace("localhost", "192.0.2.7"),
        right.replace("Host: localhost\r\n", ""),
        format!("{right}Host: portal.example\r\n"),
    ];
    for (route, headers) in
        routes().iter().flat_map(|route| wrong.iter().map(move |headers| (route, headers)))
    {
        let answer = portal.get_with(route, headers);
        assert!(
            [401, 403].contains(&answer.status) && answer.body.starts_with("This portal"),
            "{route} {headers}: {answer:?}"
        );
        assert!(!answer.head.contains(portal.secret()));
    }
    let first = format!("/jobs?token={}", portal.secret());
    assert_eq!(portal.get_with(&first, "Host: portal.example\r\n").status, 403);
    // A tunnel has another port.
    let answer = portal.get_with(&first, "Host: [::1]:8000\r\n");
    assert_eq!(job_ids(&answer.body), ["1"]);
    assert!(!answer.body.contains(portal.secret()) && !answer.head.contains(portal.secret()));
    for part in ["default-src 'none'", "referrer-policy: no-referrer", "no-store"] {
        assert_contains(&answer.head, part);
    }
    assert!(!answer.head.contains("unsafe-"));
}

#[test]
fn requests_have_limits_and_change_nothing() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 60, "cpu=1")]);
    let portal = Portal::start(&sandbox, &[]);
    let mut slow = TcpStream::connect(portal.address()).unwrap();
    slow.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    let credentials = portal.credentials();
    for method in ["POST", "PUT", "DELETE"] {
        assert_eq!(portal.send(&format!("{method} /jobs HTTP/1.0\r\n{credentials}\r\n")).status, 405);
    }
    assert_eq!(portal.get_with("/jobs", &format!("{credentials}Content-Length: 999999999\r\n")).status, 413);
    assert_eq!(portal.get(&format!("/jobs?name={}", "a".repeat(9000))).status, 414);
    assert_eq!(
        portal.get_with("/jobs", &format!("{credentials}Filler: {}\r\n", "a".repeat(200_000))).status,
        431
    );
    for path in
        ["/jobs?from=x", "/jobs?sort=nothing", "/jobs?sort=cpus&page=0", "/jobs?period=9", "/statement"]
    {
        assert_eq!(portal.get(path).status, 400, "{path}");
    }
    for log in ["-", "/dev/zero", "relative.log", "/no/such/file"] {
        let answer = portal.get(&format!("/workflows?log={log}"));
        assert!(answer.status == 400 && answer.body.contains(r#"id="log-error""#), "{answer:?}");
    }
    // It is closed once its time is over.
    assert!(slow.read_to_end(&mut Vec::new()).is_ok());

    let idle = Vec::from_iter((0..600).map(|_| TcpStream::connect(portal.address()).unwrap()));
    assert_eq!(job_ids(&portal.page("/jobs")), ["1"]);
    drop(idle);
}

#[test]
fn a_flood_is_refused_while_the_ledger_keeps_its_requests_waiting() {
    let sandbox = Sandbox::new();
    let silent = std::os::unix::net::UnixListener::bind(sandbox.path("socket")).unwrap();
    let portal = Portal::start(&sandbox, &["--server", "./socket"]);
    let (sender, statuses) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        (0..70).for_each(|_| drop(scope.spawn(|| sender.send(portal.get("/jobs").status))));
        // 64 may be under way.
        assert_eq!(Vec::from_iter(statuses.iter().take(6)), [429; 6]);
        drop(silent);
    });
    assert_eq!(Vec::from_iter(statuses.try_iter()), [503; 64]);
}

#[test]
fn a_private_socket_is_its_owners_and_everything_lies_under_the_base() {
    let sandbox = Sandbox::with([job("1", "wren", 0, 60, "cpu=1")]);
    let portal = Portal::start(&sandbox, &["--socket", "portal", "--base", "pun/sys/sledger/"]);
    assert!(portal.url.ends_with("/portal:/pun/sys/sledger/"), "{}", portal.url);
    assert_eq!(fs::metadata(sandbox.path("portal")).unwrap().permissions().mode() & 0o777, 0o600);
    for path in ["", "/", "/jobs", "/jobs/1", "/workflows", "/accounts", "/cluster"] {
        let targets =
            found(&portal.page(&format!("/pun/sys/sledger{path}")), r#"(?:href|src|action)="([^"]*)""#);
        assert!(
            targets.len() > 8
                && targets.iter().all(|it| it == "#main" || it.starts_with("/pun/sys/sledger/"))
        );
    }
    assert_contains(
        &portal.get("/pun/sys/sledger/search?q=1").head,
        "location: /pun/sys/sledger/jobs/1?search=1\r",
    );
    assert_eq!(["/jobs", "/pun/sys/sledgerjobs"].map(|path| portal.get(path).status), [404; 2]);
    assert_eq!(portal.get_with("/pun/sys/sledger/", "Host: portal.example\r\n").status, 403);
    sandbox.typed("web --base /a/../b").failed_with(2, "expected a path");
}

#[test]
fn a_header_counts_only_on_a_socket_and_only_if_the_server_lists_the_proxy() {
    // Every Debian has these two users.
    let sandbox = Sandbox::with([job("1", "daemon", 0, 60, "cpu=1"), job("2", "bin", 0, 60, "cpu=1")]);
    sandbox.typed("web --user-header Who").failed_with(2, "--socket");
    sandbox.typed("web --user-header Who --socket portal").failed_with(2, "needs a server");
    let _serving = Serving::start(&sandbox);
    let portal =
        Portal::start(&sandbox, &["--socket", "portal", "--user-header", "Who", "--server", "./socket"]);
    assert_eq!(fs::metadata(sandbox.path("portal")).unwrap().permissions().mode() & 0o777, 0o660);
    for route in routes().iter().filter(|route| !route.contains("search") && !route.contains("portal.css")) {
        let answer = portal.get_with(route, "Who: daemon\r\n");
        assert!(
            answer.status == 403 && answer.body.contains("is not among the `proxies`"),
            "{route}: {answer:?}"
        );
    }
    sandbox.write("sledger.toml", format!("proxies = [{}]", Uid::effective()));
    let uid = User::from_name("daemon").unwrap().unwrap().uid;
    for headers in
        ["", "Who: \r\n", "Who: bin\r\nWho: daemon\r\n", "Who: bin,daemon\r\n", "Who: nobody-at-all\r\n"]
    {
        assert_eq!(portal.get_with("/jobs", headers).status, 403, "{headers}");
    }
    assert_eq!(portal.get_with("/jobs", &format!("Who: {uid}\r\n")).status, 403);
    let of = |user: &str, path: &str| portal.get_with(path, &format!("Who: {user}\r\n"));
    assert_eq!(
        ["daemon", "bin", "root"].map(|user| job_ids(&of(user, "/jobs").body).join(" ")),
        ["1", "2", "2 1"]
    );
    let [hidden, missing] = ["2", "3"].map(|id| of("daemon", &format!("/jobs/{id}")));
    assert_eq!((hidden.status, hidden.body.replace("job 2 ", "job 3 ")), (404, missing.body));
    assert_eq!(["/cluster", "/workflows?log=/etc"].map(|path| of("daemon", path).status), [403; 2]);
}
