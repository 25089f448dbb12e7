//! A real SMTP server for a sandbox, and what it has received.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::support::*;

pub struct Mailbox {
    server: Child,
    folder: PathBuf,
    pub port: u16,
}

impl Mailbox {
    /// Also writes sledger.toml, which goes on with `more` after its `[mail]`.
    pub fn of(sandbox: &Sandbox, more: &str) -> Self {
        let mailbox = Self::start(sandbox, 0, &[]);
        mailbox.configure(sandbox, more);
        mailbox
    }

    pub fn configure(&self, sandbox: &Sandbox, more: &str) {
        let mail = "[mail]\nfrom = 'HPC <hpc@example.org>'\ndomain = 'example.org'";
        sandbox.write("sledger.toml", format!("{mail}\nsmtp = 'smtp://127.0.0.1:{}'\n{more}", self.port));
    }

    pub fn start(sandbox: &Sandbox, port: u16, tls: &[&str]) -> Self {
        let mut python = Command::new("/usr/bin/python3");
        python.args([&sample("../cli/mail_server.py"), "mails", &port.to_string()]).args(tls);
        python.current_dir(sandbox.path("")).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = python.spawn().unwrap();
        let port =
            BufReader::new(server.stdout.take().unwrap()).lines().next().expect("aiosmtpd did not start");
        Self { server, folder: sandbox.path("mails"), port: port.unwrap().parse().unwrap() }
    }

    /// Those that came since the last call, in their order.
    pub fn take(&self) -> Vec<Value> {
        let read = |path: String| {
            let mail: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            assert_eq!(mail["defects"], serde_json::json!([]));
            fs::remove_file(path).map(|()| mail).unwrap()
        };
        files_in(&self.folder).into_iter().filter(|path| path.ends_with(".json")).map(read).collect()
    }

    #[track_caller]
    pub fn take_one(&self) -> Value {
        let mut mails = self.take();
        assert_eq!(mails.len(), 1, "{mails:#?}");
        mails.remove(0)
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

#[track_caller]
pub fn assert_says(mail: &Value, parts: &[&str]) {
    parts.iter().for_each(|part| assert_contains(mail["text"].as_str().unwrap(), part));
}

#[track_caller]
pub fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(50));
    }
}
