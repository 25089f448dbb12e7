//! The server on a Unix socket: its answers and its limits. Other users and munge are in `tests/slurm`.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    process::{Child, ChildStderr, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;
use sledger_record::frame;
use sledger_wire::{
    Address, Munge, Sender,
    handshake::{Purpose, Server},
};

use crate::support::*;

pub struct Serving {
    child: Child,
    log: BufReader<ChildStderr>,
    pub server: Server,
}

impl Serving {
    /// It listens on the sandbox's `./socket`, and takes records from this user.
    pub fn start(sandbox: &Sandbox) -> Self {
        sandbox.write("slurm.conf", format!("SlurmUser={}", nix::unistd::Uid::effective()));
        let mut child =
            sandbox.command(&["serve", "--socket", "./socket"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap());
        assert!((&mut log).lines().any(|line| line.unwrap().contains("serving")));
        let address = Address::Unix(sandbox.path("socket"));
        Self { child, log, server: Server { address, munge: Munge::default(), trusted_uids: Vec::new() } }
    }

    fn sender(&self) -> Sender {
        Sender::connect(&self.server, Duration::from_secs(60)).unwrap()
    }

    /// Whatever else is going on, a record gets in and a query is answered.
    fn assert_working(&self, sandbox: &Sandbox, id: &str) {
        self.sender().deliver(&frame::encode(&job(id, "wren", 0, 1, "cpu=1").into()).unwrap()).unwrap();
        assert_eq!(pick(&sandbox.rows(&["jobs", "-j", id, "--server", "./socket"]), "job_id"), json!([[id]]));
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

fn reply_to(sandbox: &Sandbox, bytes: &[u8]) -> String {
    let (mut stream, mut reply) = (UnixStream::connect(sandbox.path("socket")).unwrap(), Vec::new());
    stream.write_all(bytes).and_then(|()| stream.read_to_end(&mut reply)).unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

#[test]
fn garbage_oversized_and_replayed_messages_are_refused() {
    let sandbox = Sandbox::new();
    let serving = Serving::start(&sandbox);
    assert_contains(&reply_to(&sandbox, b"GET / HTTP/1.1\r\n\r\n"), "does not speak the sledger protocol");
    assert_contains(&reply_to(&sandbox, b"sledger\n\xff\xff\xff\xff"), "over the limit of 65791");
    assert_contains(
        &reply_to(&sandbox, b"sledger\n\0\0\0\x02\xff\xff"),
        "does not speak the sledger protocol",
    );
    let oversized = serving.sender().deliver(&vec![1; 2 << 20]).unwrap_err();
    assert_contains(&oversized.to_string(), "over the limit");

    // Someone in between passes on the greeting, and keeps the client's answer for later.
    let between = UnixListener::bind(sandbox.path("between")).unwrap();
    let client = sandbox.command(&["jobs", "--server", "./between"]).stderr(Stdio::piped()).spawn().unwrap();
    let (mut ours, mut theirs, mut message) =
        (between.accept().unwrap().0, UnixStream::connect(sandbox.path("socket")).unwrap(), [0; 4096]);
    let length = theirs.read(&mut message).unwrap();
    ours.write_all(&message[..length]).unwrap();
    let length = ours.read(&mut message).unwrap();
    assert_contains(&reply_to(&sandbox, &message[..length]), "comes from someone else");
    // Nor can they answer in the server's place, without using the key.
    ours.write_all(&[&b"sledger\n\0\0\0\x13\x82\0\x50"[..], &[7; 16]].concat()).unwrap();
    Ran::from(client.wait_with_output().unwrap())
        .failed_with(1, "altered on its way, or comes from someone else");
    serving.assert_working(&sandbox, "1");
}

#[test]
fn idle_connections_and_a_flood_of_queries_meet_limits() {
    let sandbox = Sandbox::new();
    let serving = Serving::start(&sandbox);
    let idle: Vec<_> = (0..600).map(|_| UnixStream::connect(sandbox.path("socket")).unwrap()).collect();
    serving.assert_working(&sandbox, "1");
    for mut connection in idle {
        let mut said = Vec::new();
        connection.read_to_end(&mut said).unwrap();
        let said = String::from_utf8_lossy(&said);
        assert!(said.contains("timed out") || said.contains("have not said who they are"), "{said}");
    }

    let mut held = Vec::new();
    let refusal = loop {
        match serving.server.connect(Purpose::Query, Instant::now() + Duration::from_secs(60)) {
            Ok(channel) => held.push(channel),
            Err(refusal) => break refusal.to_string(),
        }
    };
    assert_contains(&refusal, "you have 18 queries under way");
    serving.sender().deliver(&frame::encode(&job("2", "wren", 0, 1, "cpu=1").into()).unwrap()).unwrap();
    drop(held);
    while sandbox.typed("jobs --server ./socket").code != Some(0) {}
    serving.assert_working(&sandbox, "3");
}

#[test]
fn a_client_names_the_address_that_it_tried() {
    let sandbox = Sandbox::new();
    sandbox.write("sledger.toml", "server = './gone'");
    let ran = sandbox.command(&["jobs"]).env_remove("SLEDGER_STORE").output().unwrap();
    Ran::from(ran).failed_with(
        1,
        "cannot ask the server at ./gone: No such file or directory (os error 2). If that lasts",
    );
    sandbox.typed("jobs --server head").failed_with(2, "expected HOST:PORT");
}

#[test]
fn a_spool_is_emptied_only_by_a_receipt() {
    let (node, sandbox) =
        (Sandbox::with((1..=2000).map(|id| job(&id.to_string(), "wren", id, 1, "cpu=1"))), Sandbox::new());
    let forward = || {
        node.run(&["forward", "--spool", "store/inbox", "--server", sandbox.path("socket").to_str().unwrap()])
    };
    forward().failed_with(1, "the records stay in");
    let _serving = Serving::start(&sandbox);
    assert_contains(&forward().succeeded().stdout, "sent 2000 record(s)");
    assert_contains(&forward().succeeded().stdout, "no records are waiting");
    assert_eq!(pick(&sandbox.rows(&["usage", "--server", "./socket"]), "jobs"), json!([[2000]]));
}

#[test]
fn a_backup_holds_all_that_was_confirmed_before_it_began() {
    let sandbox = Sandbox::new();
    let serving = Serving::start(&sandbox);
    let deliver = |ids: std::ops::Range<i64>| {
        let mut sender = serving.sender();
        ids.for_each(|id| {
            sender
                .deliver(&frame::encode(&job(&id.to_string(), "wren", id, 1, "cpu=1").into()).unwrap())
                .unwrap()
        });
    };
    deliver(0..200);
    thread::scope(|scope| {
        scope.spawn(|| deliver(200..600));
        sandbox.stdout(&["backup", "copy"]);
    });
    let copied = sandbox.rows(&["jobs", "--store", "copy"]);
    assert!(copied.len() >= 200 && copied.iter().zip(0..).all(|(job, id)| job["job_id_raw"] == id));
    sandbox.typed("backup copy").failed_with(1, "not an empty folder");
}

#[test]
fn records_stay_in_the_inbox_when_the_database_goes_from_under_the_server() {
    let losses: [fn(&std::path::Path); 3] = [
        |database| std::fs::remove_file(database).unwrap(),
        |database| std::fs::write(database, "").unwrap(),
        |database| {
            std::fs::copy(database, database.with_extension("copy")).unwrap();
            std::fs::rename(database.with_extension("copy"), database).unwrap();
        },
    ];
    for lose in losses {
        let sandbox = Sandbox::new();
        let serving = Serving::start(&sandbox);
        serving.assert_working(&sandbox, "1");
        lose(&sandbox.path("store/ledger.db"));
        serving.sender().deliver(&frame::encode(&job("2", "wren", 0, 1, "cpu=1").into()).unwrap()).unwrap();
        // A query waits for the server to try the inbox.
        sandbox.typed("jobs --server ./socket");
        assert!(sandbox.inbox().size().unwrap() > 0);
    }
}

#[test]
fn a_healthy_doctor_leaves_nothing_in_the_servers_log() {
    let sandbox = Sandbox::new();
    let mut serving = Serving::start(&sandbox);
    assert_contains(&sandbox.typed("doctor --server ./socket").stdout, "socket answers");
    serving.child.kill().unwrap();
    let log = std::io::read_to_string(&mut serving.log).unwrap();
    assert!(!log.contains("dropped a connection"), "{log}");
}
