//! Credentials over TCP, with a stand-in for the daemon of `auth/slurm`. The real one is in `tests/slurm`.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::net::{UnixListener, UnixStream},
    process::{Child, Stdio},
    thread,
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use serde_json::json;
use sledger_record::Timestamp;

use crate::support::*;

/// What a daemon does with the uid and the payload that it is to vouch for.
#[derive(Clone, Copy)]
struct Daemon {
    uid: u32,
    key: &'static str,
    lifetime: i64,
    /// It puts this into every credential, as if that were from another connection.
    payload: Option<&'static [u8]>,
}

impl Daemon {
    fn of_cluster() -> Self {
        Self { uid: nix::unistd::Uid::effective().as_raw(), key: "ours", lifetime: 60, payload: None }
    }

    fn start(self, sandbox: &Sandbox, name: &str) {
        let listener = UnixListener::bind(sandbox.path(name)).unwrap();
        thread::spawn(move || listener.incoming().for_each(|caller| drop(self.answer(caller.unwrap()))));
    }

    /// As in Slurm's `sack.c`. The key itself stands for the signature.
    fn answer(self, mut caller: UnixStream) -> io::Result<()> {
        let number = |bytes: &[u8]| u32::from_be_bytes(bytes[..4].try_into().unwrap());
        let mut head = [0; 10];
        caller.read_exact(&mut head)?;
        let mut body = vec![0; number(&head[2..]) as usize - 8];
        caller.read_exact(&mut body)?;
        let signature = format!(".{}\0", URL_SAFE_NO_PAD.encode(self.key));
        if number(&head[6..]) == 64_002 {
            return caller.write_all(&[u8::from(!body.ends_with(signature.as_bytes())); 4]);
        }
        let (payload, expires) = (self.payload.unwrap_or(&body[8..]), Timestamp::now().0 + self.lifetime);
        let claims = json!({"uid": self.uid, "ruid": number(&body), "exp": expires, "payload": STANDARD.encode(payload)});
        let token =
            [r#"{"alg":"HS256"}"#, &claims.to_string()].map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
        let token = token + &signature;
        caller.write_all(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat())
    }
}

struct Site {
    sandbox: Sandbox,
    server: Child,
    address: String,
}

impl Site {
    fn with_servers_daemon(daemon: Daemon) -> Self {
        let sandbox = Sandbox::with([job("7", "wren", 0, 60, "cpu=1")]);
        sandbox.write("slurm.conf", "ClusterName=lab\nAuthType=auth/slurm\n");
        daemon.start(&sandbox, "of-server");
        let mut command = sandbox.command(&["serve", "--listen", "127.0.0.1:0"]);
        let mut server =
            command.env("SLURM_SACK_SOCKET", "./of-server").stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(server.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let address =
            log.find(|line| line.contains("serving")).unwrap().rsplit(' ').next().unwrap().to_owned();
        Self { sandbox, server, address }
    }

    fn ask(&self, address: &str, daemon: Daemon) -> Ran {
        let _ = std::fs::remove_file(self.sandbox.path("of-client"));
        daemon.start(&self.sandbox, "of-client");
        let mut command = self.sandbox.command(&["jobs", "--format", "csv", "--server", address]);
        command.env("SLURM_SACK_SOCKET", "./of-client").output().unwrap().into()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

#[test]
fn a_replayed_expired_or_foreign_credential_gets_nothing_and_a_reason() {
    let good = Daemon::of_cluster();
    let site = Site::with_servers_daemon(good);
    assert_contains(&site.ask(&site.address, good).succeeded().stdout, "wren");
    assert!(!site.ask(&site.address, Daemon { uid: 64_123, ..good }).stdout.contains("wren"));
    for (daemon, reason) in [
        (Daemon { payload: Some(b"sledger client, on an earlier connection"), ..good }, "another connection"),
        (Daemon { lifetime: -90, ..good }, "the credential expired"),
        (Daemon { key: "theirs", ..good }, "not made with this cluster's slurm.key"),
    ] {
        assert!(!site.ask(&site.address, daemon).failed_with(1, reason).stdout.contains("wren"));
    }
}

#[test]
fn a_server_must_prove_the_uid_that_it_names() {
    let site = Site::with_servers_daemon(Daemon { uid: 64_123, ..Daemon::of_cluster() });
    assert!(
        !site.ask(&site.address, Daemon::of_cluster()).failed_with(1, "cannot prove").stdout.contains("wren")
    );
}

fn pass_on(mut from: &TcpStream, mut to: &TcpStream) -> Vec<u8> {
    let (mut seen, mut piece) = (Vec::new(), [0; 4096]);
    while let Ok(length @ 1..) = from.read(&mut piece) {
        seen.extend(&piece[..length]);
        let _ = to.write_all(&piece[..length]);
    }
    let _ = to.shutdown(Shutdown::Write);
    seen
}

#[test]
fn a_recording_has_neither_jobs_nor_credentials_and_cannot_be_played_again() {
    let (site, relay) =
        (Site::with_servers_daemon(Daemon::of_cluster()), TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, server) = (relay.local_addr().unwrap().to_string(), site.address.clone());
    let recorder = thread::spawn(move || {
        let (client, server) = (relay.accept().unwrap().0, TcpStream::connect(server).unwrap());
        thread::scope(|scope| {
            let sent = scope.spawn(|| pass_on(&client, &server));
            [pass_on(&server, &client), sent.join().unwrap()]
        })
    });
    assert_contains(&site.ask(&address, Daemon::of_cluster()).succeeded().stdout, "wren");
    let [answered, sent] = recorder.join().unwrap();
    for bytes in [&answered, &sent] {
        // Every credential begins with the second.
        let has = |word: &str| bytes.windows(word.len()).any(|window| window == word.as_bytes());
        assert!(bytes.len() > 200 && !has("wren") && !has("eyJhbGci"));
    }

    let (mut again, mut answer) = (TcpStream::connect(&site.address).unwrap(), Vec::new());
    again.write_all(&sent).and_then(|()| again.read_to_end(&mut answer)).unwrap();
    assert_contains(&String::from_utf8_lossy(&answer), "comes from someone else");
}
