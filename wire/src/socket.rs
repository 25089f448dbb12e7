//! A TCP or Unix connection on which everything has a deadline.

use std::{
    collections::VecDeque,
    fmt,
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::socket::{
        AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, connect, getsockopt, send, socket,
        sockopt::PeerCredentials,
    },
};

/// A short message takes one system call, however many pieces it is read in.
const READ_AHEAD: usize = 4096;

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
    unread: VecDeque<u8>,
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
            Address::Unix(path) => return Ok(Self::unix(connect_unix(path, deadline)?, deadline)),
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
        Ok(Self { stream: Arc::new(Stream::Tcp(stream)), deadline, unread: VecDeque::new() })
    }

    pub fn unix(stream: UnixStream, deadline: Instant) -> Self {
        Self { stream: Arc::new(Stream::Unix(stream)), deadline, unread: VecDeque::new() }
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

/// A listener whose queue is full would keep a plain `connect` waiting for ever.
fn connect_unix(path: &Path, deadline: Instant) -> io::Result<UnixStream> {
    let stream =
        UnixStream::from(socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?);
    loop {
        stream.set_write_timeout(Some(time_until(deadline)?))?;
        match connect(stream.as_raw_fd(), &UnixAddr::new(path)?) {
            Err(Errno::EINTR) => {}
            connected => return Ok(connected.map(|()| stream)?),
        }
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
        if self.unread.is_empty() {
            let fill = |buffer: &mut [u8]| on_stream!(self, stream => stream.set_read_timeout(left).and_then(|()| (&mut &*stream).read(buffer)));
            if buffer.len() >= READ_AHEAD {
                return fill(buffer);
            }
            let mut ahead = [0; READ_AHEAD];
            let length = fill(&mut ahead)?;
            self.unread.extend(&ahead[..length]);
        }
        self.unread.read(buffer)
    }
}

impl Write for Socket {
    /// Raises no SIGPIPE, which would end slurmstepd. Most writes need not wait, and so need no time-out.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let left = Some(time_until(self.deadline)?);
        on_stream!(self, stream => {
            let send = |flags| send(stream.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL | flags);
            match send(MsgFlags::MSG_DONTWAIT) {
                Err(Errno::EAGAIN) => stream.set_write_timeout(left).and_then(|()| Ok(send(MsgFlags::empty())?)),
                sent => Ok(sent?),
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
