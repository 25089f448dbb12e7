//! Takes connections, and keeps idle ones from crowding out those with a request.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, UnixListener},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{DOWNLOAD_TIME, Server, guard::Peer, listener::Listener};

const MOST_CONNECTIONS: usize = 512;
/// Of a request's line and headers. A portal behind a site's login gets that site's cookies too.
const MOST_HEAD_BYTES: usize = 32 << 10;
/// For a request to arrive, and for the next on the same connection.
const HEAD_TIME: Duration = Duration::from_secs(10);

/// Oldest first, each with whether a request of it has been admitted.
#[derive(Default)]
struct Connections(VecDeque<(JoinHandle<()>, Arc<AtomicBool>)>);

pub(super) async fn accept(listener: Listener, server: Arc<Server>) -> Result<()> {
    let mut open = Connections::default();
    // As when no file descriptor is left.
    let pause = || sleep(Duration::from_millis(50));
    match listener {
        Listener::Tcp(listener) => {
            listener.set_nonblocking(true)?;
            let listener = TcpListener::from_std(listener)?;
            loop {
                let with_peer = |(stream, _): (tokio::net::TcpStream, _)| {
                    stream.set_nodelay(true)?;
                    Ok((Peer::Tcp(stream.local_addr()?.ip()), stream))
                };
                match listener.accept().await.and_then(with_peer) {
                    Ok((peer, stream)) => open.attend(stream, peer, &server),
                    Err(_) => pause().await,
                }
            }
        }
        Listener::Unix(listener) => {
            listener.set_nonblocking(true)?;
            let listener = UnixListener::from_std(listener)?;
            loop {
                match listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?.uid(), stream)))
                {
                    Ok((uid, stream)) => open.attend(stream, Peer::Unix { uid }, &server),
                    Err(_) => pause().await,
                }
            }
        }
    }
}

impl Connections {
    fn attend(
        &mut self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        server: &Arc<Server>,
    ) {
        self.0.retain(|(task, _)| !task.is_finished());
        if self.0.len() >= MOST_CONNECTIONS {
            let stranger = self.0.iter().position(|(_, is_known)| !is_known.load(Ordering::Relaxed));
            let Some((oldest, _)) = stranger.and_then(|place| self.0.remove(place)) else { return };
            oldest.abort();
        }
        let is_known = Arc::new(AtomicBool::new(false));
        let (server, flag) = (Arc::clone(server), Arc::clone(&is_known));
        let service = service_fn(move |request| {
            let (server, flag) = (Arc::clone(&server), Arc::clone(&flag));
            async move { Ok::<_, Infallible>(server.respond(request, peer, &flag).await) }
        });
        let mut settings = http1::Builder::new();
        settings.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MOST_HEAD_BYTES);
        let connection = settings.serve_connection(TokioIo::new(stream), service);
        // How a connection ended is the client's business. The limit is for one that stops reading.
        let task = tokio::spawn(async move { drop(timeout(2 * DOWNLOAD_TIME, connection).await) });
        self.0.push_back((task, is_known));
    }
}
