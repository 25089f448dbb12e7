//! The protocol as the manual gives it, and two ends that differ in its version.

use std::{
    io::{Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    process::Stdio,
};

use sledger_record::{Record, frame, spool::Spool};

use crate::{
    compatibility::{assert_holds_the_job, fixture},
    serve::Serving,
    support::*,
};

const VERSION: u8 = 4;

/// A client on a Unix socket, written from the manual and not with our own code.
struct Peer {
    stream: UnixStream,
    cipher: Option<snow::TransportState>,
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat()
}

impl Peer {
    fn new(stream: UnixStream) -> Self {
        Self { stream, cipher: None }
    }

    /// `purpose` is 0 to deliver, and 1 to ask. Also gives the server's verdict.
    fn call(sandbox: &Sandbox, version: u8, purpose: u8) -> (Self, Vec<u8>) {
        let mut peer = Self::new(UnixStream::connect(sandbox.path("socket")).unwrap());
        let (greeting, uid) = (peer.hear(), nix::unistd::Uid::effective());
        let prologue = format!("sledger {VERSION} {uid}");
        let noise = snow::Builder::new("Noise_NN_25519_ChaChaPoly_SHA256".parse().unwrap());
        let mut noise = noise.prologue(prologue.as_bytes()).unwrap().build_responder().unwrap();
        // A key, and then the list of methods, which has only munge.
        let (mut methods, mut half) = ([0; 3], [0; 48]);
        noise.read_message(greeting.last_chunk::<35>().unwrap(), &mut methods).unwrap();
        assert_eq!((&greeting[..3], methods), (&[0x85, VERSION, VERSION][..], [0x81, 0x81, 0]));
        noise.write_message(&[], &mut half).unwrap();
        peer.cipher = noise.into_transport_mode().ok();
        let introduction = peer.seal(&[0x82, purpose, 0xf6]);
        peer.say(&[&[0x83, version, 0x58, 48][..], &half, &[0x40 + 19], &introduction].concat());
        let verdict = peer.hear();
        (peer, verdict)
    }

    fn say(&mut self, message: &[u8]) {
        self.stream.write_all(&[&b"sledger\n"[..], &sized(message)].concat()).unwrap();
    }

    fn hear(&mut self) -> Vec<u8> {
        assert_eq!(self.take(8), b"sledger\n");
        self.take_sized()
    }

    fn take(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).map(|()| bytes).unwrap()
    }

    fn take_sized(&mut self) -> Vec<u8> {
        let length = u32::from_be_bytes(self.take(4).try_into().unwrap());
        self.take(length as usize)
    }

    fn seal(&mut self, plain: &[u8]) -> Vec<u8> {
        let mut sealed = vec![0; plain.len() + 16];
        self.cipher.as_mut().unwrap().write_message(plain, &mut sealed).map(|_| sealed).unwrap()
    }

    fn open(&mut self, sealed: &[u8]) -> Vec<u8> {
        let mut plain = vec![0; sealed.len() - 16];
        self.cipher.as_mut().unwrap().read_message(sealed, &mut plain).map(|_| plain).unwrap()
    }

    /// On a Unix socket the server's proof is empty.
    fn admitted(sandbox: &Sandbox, purpose: u8) -> Self {
        let (mut peer, verdict) = Self::call(sandbox, VERSION, purpose);
        assert_eq!((&verdict[..3], peer.open(&verdict[3..])), (&[0x82, 0, 0x50][..], Vec::new()));
        peer
    }

    fn send(&mut self, messages: &[u8]) {
        let sealed = self.seal(messages);
        self.stream.write_all(&sized(&sealed)).unwrap();
    }

    fn receive(&mut self) -> Vec<u8> {
        let sealed = self.take_sized();
        self.open(&sealed)
    }
}

#[test]
fn the_server_takes_records_and_answers_a_query() {
    let sandbox = Sandbox::new();
    let _serving = Serving::start(&sandbox);
    let (mut node, records) = (Peer::admitted(&sandbox, 0), fixture("spool-1.sealed"));
    node.send(&sized(&[&[0x59][..], &(records.len() as u16).to_be_bytes(), &records].concat()));
    assert_eq!(node.receive(), sized(&[0x82, 0, 0x80]));

    // For nobody else, the runs that pass a filter of eight empty lists, oldest first.
    let mut user = Peer::admitted(&sandbox, 1);
    user.send(&sized(&[&[0x82, 0xf6, 0x82, 0, 0x82, 0x88][..], &[0x80; 8], &[0xf4]].concat()));
    let answer = user.receive();
    assert!(answer.windows(4).any(|bytes| bytes == b"wren") && answer.ends_with(&sized(&[0x82, 4, 0xf5])));
    assert_holds_the_job(&sandbox);
}

#[test]
fn the_server_tells_a_client_of_another_version_which_to_upgrade() {
    let sandbox = Sandbox::new();
    let _serving = Serving::start(&sandbox);
    for (version, end) in [(VERSION - 1, "client"), (VERSION + 1, "server")] {
        let verdict = Peer::call(&sandbox, version, 1).1;
        assert_contains(
            &String::from_utf8_lossy(&verdict),
            &format!("upgrade slurm-ledger on the {end}'s host"),
        );
    }
}

#[test]
fn a_server_of_another_version_is_named_and_the_records_wait() {
    let sandbox = Sandbox::new();
    let spool = Spool::at(sandbox.path("spool"));
    spool.create().unwrap();
    let record = Record::from(measured(&job("1", "wren", 0, 1, "cpu=1"), "batch", "n1", 1, 1));
    spool.appender("steps").unwrap().append(&frame::encode(&record).unwrap()).unwrap();
    let (waiting, listener) = (spool.size().unwrap(), UnixListener::bind(sandbox.path("old")).unwrap());
    for command in [&["jobs", "--server", "./old"][..], &["forward", "--server", "./old", "--spool", "spool"]]
    {
        let client = sandbox.command(command).stderr(Stdio::piped()).spawn().unwrap();
        let mut server = Peer::new(listener.accept().unwrap().0);
        server.say(&[&[0x84, 3, 3, 0, 0x50][..], &[3; 16]].concat());
        Ran::from(client.wait_with_output().unwrap()).failed_with(
            1,
            "the server speaks protocol 3, and its client 4; upgrade slurm-ledger on the server's host",
        );
    }
    assert_eq!(spool.size().unwrap(), waiting);
}

#[test]
fn damaged_runs_fail_a_command_through_the_server_too() {
    let sandbox = Sandbox::with(["1", "2"].map(|id| job(id, "wren", 0, 60, "cpu=1")));
    sandbox.stdout(&["jobs"]);
    let database = rusqlite::Connection::open(sandbox.path("store/ledger.db")).unwrap();
    database.execute("UPDATE runs SET records = x'00' WHERE lead = 1", []).unwrap();
    let _serving = Serving::start(&sandbox);
    for source in ["--store store", "--server ./socket"] {
        let ran =
            sandbox.typed(&format!("jobs -o job_id --format csv {source}")).failed_with(1, "damaged runs");
        assert_eq!(ran.stdout, "job_id\n2\n");
    }
}

#[test]
fn more_job_ids_than_a_request_holds_are_chosen_by_the_client() {
    let sandbox = Sandbox::with(["7_1", "7_2", "7_29000", "8"].map(|id| job(id, "wren", 0, HOUR, "cpu=1")));
    let _serving = Serving::start(&sandbox);
    let rows =
        |words: &[&str]| sandbox.rows(&[words, &["-j", "7_[2-30000]", "--server", "./socket"]].concat());
    assert_eq!(pick(&rows(&["jobs"]), "job_id"), serde_json::json!([["7_2"], ["7_29000"]]));
    assert_eq!(rows(&["jobs", "--sort", "cpus", "-n", "1"]).len(), 1);
    assert_eq!(rows(&["usage"])[0]["cpu_hours"], 2);
}
