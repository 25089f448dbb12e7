//! Where the portal listens, and how it knows who is asking there.

use std::{
    env, fs,
    io::{self, ErrorKind, Write},
    net::{IpAddr, TcpListener},
    os::unix::{
        fs::FileTypeExt,
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    process, thread,
};

use anyhow::{Context, Result, anyhow};
use hyper::header::HeaderName;
use nix::sys::stat::{Mode, umask};
use serde_json::{Value, json};
use sledger_site::diagnostics::{note, warn};
use sledger_wire::standalone::addresses;

use super::guard::Guard;

pub struct Endpoint {
    pub(super) listener: Listener,
    pub(super) guard: Guard,
    /// The URL up to the base.
    origin: String,
    /// Where Passenger waits to be told of the socket.
    handshake: Option<(PathBuf, PathBuf)>,
}

pub(super) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// `/a/b`, or empty for the top.
pub fn parse_base(typed: &str) -> Result<String, &'static str> {
    let parts = Vec::from_iter(typed.split('/').filter(|part| !part.is_empty()));
    let is_plain = |part: &&str| {
        part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~@+%".contains(&byte))
            && ![".", ".."].contains(part)
    };
    let base = parts.iter().flat_map(|part| ["/", part]).collect();
    parts
        .iter()
        .all(is_plain)
        .then_some(base)
        .ok_or("expected a path such as /sledger, of letters, digits and -._~")
}

impl Endpoint {
    pub fn tcp(address: &str) -> Result<Self> {
        let listener = addresses(address)
            .and_then(|found| TcpListener::bind(&found[..]))
            .with_context(|| format!("cannot listen on {address}"))?;
        let bound = listener.local_addr()?;
        if !bound.ip().is_loopback() {
            warn("pages and the secret cross the network unencrypted; listen on 127.0.0.1, and use ssh -L");
        }
        let typed = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let is_name = typed.trim_matches(['[', ']']).parse::<IpAddr>().is_err();
        let origin = match bound.ip().is_unspecified() {
            true => format!("http://{}:{}", nix::unistd::gethostname()?.display(), bound.port()),
            false if is_name => format!("http://{typed}:{}", bound.port()),
            false => format!("http://{bound}"),
        };
        let guard = Guard::with_secret(is_name.then_some(typed))?;
        Ok(Self { listener: Listener::Tcp(listener), guard, origin, handshake: None })
    }

    pub fn private(path: &Path) -> Result<Self> {
        Self::unix(path, Mode::S_IRWXG, Guard::of_private_socket())
    }

    /// The proxy reaches it by being in this process's group.
    pub fn for_site(path: &Path, header: HeaderName) -> Result<Self> {
        Self::unix(path, Mode::S_IXGRP, Guard::Header(header))
    }

    /// `None` unless Passenger has started this process. Its usual TCP port would be open to every local user.
    pub fn of_passenger() -> Result<Option<Self>> {
        let Some(folder) = env::var_os("PASSENGER_SPAWN_WORK_DIR").map(PathBuf::from) else {
            return Ok(None);
        };
        let socket_dir = || {
            let args: Value = serde_json::from_slice(&fs::read(folder.join("args.json"))?)?;
            args["socket_dir"].as_str().map(PathBuf::from).context("it names no socket_dir")
        };
        let socket_dir =
            socket_dir().with_context(|| format!("cannot read {}/args.json", folder.display()))?;
        let path = socket_dir.join(format!("sledger.{}", process::id()));
        let endpoint = Self::unix(&path, Mode::S_IRWXG, Guard::Passenger)?;
        Ok(Some(Self { handshake: Some((folder.join("response"), path)), ..endpoint }))
    }

    /// The socket never exists with more rights than it is to have.
    fn unix(path: &Path, withheld: Mode, guard: Guard) -> Result<Self> {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
        if is_socket
            && UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        {
            fs::remove_file(path).with_context(|| format!("cannot replace {}", path.display()))?;
        }
        let before = umask(withheld | Mode::S_IXUSR | Mode::S_IRWXO);
        let bound = UnixListener::bind(path);
        umask(before);
        let listener = Listener::Unix(bound.with_context(|| format!("cannot listen on {}", path.display()))?);
        let origin = format!("http://unix:{}:", std::path::absolute(path)?.display());
        Ok(Self { listener, guard, origin, handshake: None })
    }

    /// Where none was asked for.
    pub fn base(&self) -> Result<String> {
        let named = env::var("PASSENGER_BASE_URI").ok().filter(|_| self.handshake.is_some());
        parse_base(&named.unwrap_or_default()).map_err(|cause| anyhow!("PASSENGER_BASE_URI: {cause}"))
    }

    /// Says that it is open, to the user or to Passenger.
    pub(super) fn announce(&self, base: &str) -> Result<()> {
        let mut out = io::stdout();
        writeln!(out, "{}{base}/{}", self.origin, self.guard.query())?;
        out.flush()?;
        if let Listener::Tcp(listener) = &self.listener {
            let (bound, host) = (listener.local_addr()?, nix::unistd::gethostname()?);
            note("Open that URL, and keep it to yourself: it holds a secret. Ctrl-C stops the portal.");
            if bound.ip().is_loopback() {
                note(format_args!(
                    "From another machine, first: ssh -L {}:{bound} {}",
                    bound.port(),
                    host.display()
                ));
            }
        }
        let Some((response, socket)) = self.handshake.clone() else { return Ok(()) };
        let address = format!("unix:{}", socket.display());
        let properties = json!({
            "sockets": [{"address": address, "protocol": "http", "concurrency": 0, "accept_http_requests": true}]
        });
        fs::write(response.join("properties.json"), properties.to_string())
            .and_then(|()| fs::write(response.join("finish"), "1"))
            .context("cannot answer Passenger")?;
        // Passenger stops an app by closing its standard input.
        thread::Builder::new().spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            let _ = fs::remove_file(socket);
            process::exit(0)
        })?;
        Ok(())
    }
}
