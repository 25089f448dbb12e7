//! A TCP or Unix connection on which everything has a deadline.

use std::{
    fmt,
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
    os::unix::net::UnixStream,
    path::PathBuf,
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `HOST:PORT`, not yet looked up.
    Tcp(String),
    Unix(PathBuf),
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a valid server address: expected HOST:PORT, or the path of a Unix socket")]
pub struct BadAddress(String);

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        match text.rsplit_once(':') {
            _ if text.contains('/') && !text.contains("://") => {
                Ok(Self::Unix(text.trim_start_matches("unix:").into()))
            }
            Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
                Ok(Self::Tcp(text.into()))
            }
            _ => Err(BadAddress(text.into())),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[derive(Debug)]
enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

/// A clone is the same connection, which lets another thread close it.
#[derive(Clone, Debug)]
pub struct Socket {
    stream: Arc<Stream>,
    deadline: Instant,
}

macro_rules! on_stream {
    ($socket:expr, $stream:ident => $action:expr) => {
        match &*$socket.stream {
            Stream::Tcp($stream) => $action,
            Stream::Unix($stream) => $action,
        }
    };
}

impl Socket {
    /// The name lookup knows no deadline: a caller in a hurry calls this on a thread of its own.
    pub fn connect(address: &Address, deadline: Instant) -> io::Result<Self> {
        let name = match address {
            Address::Unix(path) => return Ok(Self::unix(UnixStream::connect(path)?, deadline)),
            Address::Tcp(name) => name,
        };
        let candidates = crate::standalone::addresses(name)?;
        let mut failure = io::Error::new(ErrorKind::NotFound, "the name has no address");
        for (tried, candidate) in candidates.iter().enumerate() {
            let share = time_until(deadline)?.div_f64((candidates.len() - tried) as f64);
            match TcpStream::connect_timeout(candidate, share) {
                Ok(stream) => return Self::tcp(stream, deadline),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub fn tcp(stream: TcpStream, deadline: Instant) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream: Arc::new(Stream::Tcp(stream)), deadline })
    }

    pub fn unix(stream: UnixStream, deadline: Instant) -> Self {
        Self { stream: Arc::new(Stream::Unix(stream)), deadline }
    }

    /// From now on, reading and writing fail once this much time has passed.
    pub fn allow(&mut self, time: Duration) {
        self.deadline = Instant::now() + time;
    }

    /// The other side's uid, which the kernel knows on a Unix socket.
    pub fn peer_uid(&self) -> io::Result<Option<u32>> {
        match &*self.stream {
            Stream::Tcp(_) => Ok(None),
            Stream::Unix(stream) => Ok(Some(getsockopt(stream, PeerCredentials)?.uid())),
        }
    }

    /// Ends a read that waits on this connection. Writing, to say why, still works.
    pub fn stop_reading(&self) {
        // The other side may have closed it already.
        let _ = on_stream!(self, stream => stream.shutdown(Shutdown::Read));
    }

    /// Call this before closing: unread input resets the connection, and our last words might be lost.
    pub fn discard_input(&mut self) {
        const MOST_UNREAD: u64 = 4 << 20;
        let _ = on_stream!(self, stream => stream.shutdown(Shutdown::Write));
        self.allow(Duration::from_millis(500));
        let _ = io::copy(&mut self.take(MOST_UNREAD), &mut io::sink());
    }
}

fn time_until(deadline: Instant) -> io::Result<Duration> {
    Some(deadline.saturating_duration_since(Instant::now()))
        .filter(|left| !left.is_zero())
        .ok_or(ErrorKind::TimedOut.into())
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = Some(time_until(self.deadline)?);
        on_stream!(self, stream => stream.set_read_timeout(left).and_then(|()| (&mut &*stream).read(buffer)))
    }
}

impl Write for Socket {
    /// Raises no SIGPIPE, which would end slurmstepd.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        use std::os::fd::AsRawFd;

        use nix::sys::socket::{MsgFlags, send};

        let left = Some(time_until(self.deadline)?);
        on_stream!(self, stream => {
            stream.set_write_timeout(left)?;
            Ok(send(stream.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL)?)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
