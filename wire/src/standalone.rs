//! For a statically linked program, which must load none of the host's libraries: they belong to another glibc.
//! It asks the host's commands instead, for munge and for the names that NSS knows.

#![allow(unsafe_code, reason = "configures glibc")]

use std::{
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
};

static IS_ON: AtomicBool = AtomicBool::new(false);

/// To be called before any name is looked up. glibc's own lookups then keep to the sources that are built into it.
pub fn switch_on() {
    IS_ON.store(true, Ordering::Relaxed);
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        let files = [c"passwd", c"group", c"initgroups", c"services"].map(|database| (database, c"files"));
        for (database, sources) in files.into_iter().chain([(c"hosts", c"files dns")]) {
            // SAFETY: the type is that of nss.h, and both are C strings that live for ever.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}

pub fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

/// What `getent` prints for a key. `None` if it finds nothing, or if this program can ask NSS itself.
pub fn getent(database: &str, key: &str) -> Option<String> {
    if !is_on() {
        return None;
    }
    let ask = |program| Command::new(program).args(["--", database, key]).stdin(Stdio::null()).output();
    let answer = ask("/usr/bin/getent").or_else(|_| ask("getent")).ok()?;
    answer.status.success().then(|| String::from_utf8_lossy(&answer.stdout).into_owned())
}

/// The addresses of `HOST:PORT`.
pub fn addresses(name: &str) -> io::Result<Vec<SocketAddr>> {
    let by_getent = || {
        let (host, port) = name.rsplit_once(':').filter(|_| name.parse::<SocketAddr>().is_err())?;
        let (port, found) = (port.parse().ok()?, getent("ahosts", host)?);
        let streams = found.lines().filter(|line| line.split_whitespace().nth(1) == Some("STREAM"));
        let hosts = streams.filter_map(|line| line.split_whitespace().next()?.parse::<IpAddr>().ok());
        Some(Vec::from_iter(hosts.map(|host| SocketAddr::new(host, port)))).filter(|all| !all.is_empty())
    };
    by_getent().map_or_else(|| name.to_socket_addrs().map(Vec::from_iter), Ok)
}
