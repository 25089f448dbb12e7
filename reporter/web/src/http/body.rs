//! An answer's bytes: all at once, or as a thread writes them.

use std::{
    io::{self, Write},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use hyper::body::{self, Bytes, Frame, SizeHint};
use tokio::{runtime::Handle, sync::mpsc, time::timeout};

/// How long a download may go unread.
const STALL_TIME: Duration = Duration::from_secs(30);

/// `None` is the end. Without it the download is not whole.
type Piece = Option<Bytes>;

pub struct Body {
    first: Option<Bytes>,
    rest: Option<mpsc::Receiver<Piece>>,
}

pub struct Pipe(mpsc::Sender<Piece>);

impl Body {
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self { first: Some(bytes.into()), rest: None }
    }

    /// The future waits for the first bytes, and gives `None` if the writer has given up before them.
    pub fn piped() -> (Pipe, impl Future<Output = Option<Self>>) {
        let (sender, mut receiver) = mpsc::channel::<Piece>(4);
        let begun = async move {
            let first = receiver.recv().await?;
            Some(Self { rest: first.is_some().then_some(receiver), first })
        };
        (Pipe(sender), begun)
    }
}

impl body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    /// An error breaks the connection, so that nobody takes a part of a file for the whole.
    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match (self.first.take(), &mut self.rest) {
            (None, Some(rest)) => rest.poll_recv(context).map(|piece| match piece {
                Some(piece) => piece.map(|bytes| Ok(Frame::data(bytes))),
                None => Some(Err(io::ErrorKind::UnexpectedEof.into())),
            }),
            (first, _) => Poll::Ready(first.map(|bytes| Ok(Frame::data(bytes)))),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest {
            None => SizeHint::with_exact(self.first.as_ref().map_or(0, |bytes| bytes.len() as u64)),
            Some(_) => SizeHint::default(),
        }
    }
}

impl Pipe {
    fn send(&self, piece: Piece) -> io::Result<()> {
        let sent = Handle::current().block_on(async { timeout(STALL_TIME, self.0.send(piece)).await });
        sent?.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    pub fn finish(self) -> io::Result<()> {
        self.send(None)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(Some(Bytes::copy_from_slice(bytes))).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
