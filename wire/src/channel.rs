//! Messages under the connection's key. A message is a length and that many bytes, and their stream is cut into
//! sealed packets.

use std::io::{Read, Write};

use minicbor::{Decode, Encode};

use crate::{
    Error, Socket,
    noise::{Cipher, MAX_PLAIN, MAX_SEALED},
};

pub struct Channel {
    pub socket: Socket,
    cipher: Cipher,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// How much of `incoming` has been handed out.
    consumed: usize,
}

impl Channel {
    pub(crate) fn new(socket: Socket, cipher: Cipher) -> Self {
        Self { socket, cipher, outgoing: Vec::new(), incoming: Vec::new(), consumed: 0 }
    }

    /// Queues a message. It is on its way once a packet is full, or after `flush`.
    pub fn send(&mut self, message: &impl Encode<()>) -> Result<(), Error> {
        append_message(&mut self.outgoing, message)?;
        self.write_packets(self.outgoing.len() / MAX_PLAIN * MAX_PLAIN)
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        self.write_packets(self.outgoing.len())
    }

    fn write_packets(&mut self, length: usize) -> Result<(), Error> {
        for plain in self.outgoing[..length].chunks(MAX_PLAIN) {
            let sealed = self.cipher.seal(plain)?;
            self.socket.write_all(&[&(sealed.len() as u32).to_be_bytes()[..], &sealed].concat())?;
        }
        self.outgoing.drain(..length);
        Ok(())
    }

    /// The next message, which is refused unread if it has more than `limit` bytes.
    pub fn receive<T: for<'a> Decode<'a, ()>>(&mut self, limit: usize) -> Result<T, Error> {
        let length = checked_length(self.take(4)?.try_into().map_err(|_| Error::Foreign)?, limit)?;
        minicbor::decode(self.take(length)?).map_err(|_| Error::Foreign)
    }

    fn take(&mut self, length: usize) -> Result<&[u8], Error> {
        while self.incoming.len() - self.consumed < length {
            self.incoming.drain(..std::mem::take(&mut self.consumed));
            let sealed = read_sized(&mut self.socket, MAX_SEALED)?;
            self.incoming.extend(self.cipher.open(&sealed)?);
        }
        self.consumed += length;
        Ok(&self.incoming[self.consumed - length..self.consumed])
    }
}

/// Appends a message in CBOR, led by its length.
pub(crate) fn append_message(bytes: &mut Vec<u8>, message: &impl Encode<()>) -> Result<(), Error> {
    let start = bytes.len();
    bytes.extend([0; 4]);
    minicbor::encode(message, &mut *bytes).expect("writing to a vector cannot fail");
    let size = bytes.len() - start - 4;
    let length = u32::try_from(size).map_err(|_| Error::TooLarge { size, limit: u32::MAX as usize })?;
    bytes[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Reads a length and that many bytes.
pub(crate) fn read_sized(socket: &mut Socket, limit: usize) -> Result<Vec<u8>, Error> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; checked_length(length, limit)?];
    socket.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn checked_length(length: [u8; 4], limit: usize) -> Result<usize, Error> {
    let size = u32::from_be_bytes(length) as usize;
    if size > limit { Err(Error::TooLarge { size, limit }) } else { Ok(size) }
}

#[cfg(test)]
mod tests {
    use std::{
        os::unix::net::UnixStream,
        thread,
        time::{Duration, Instant},
    };

    use super::*;
    use crate::noise::pair;

    fn socket(stream: UnixStream) -> Socket {
        Socket::unix(stream, Instant::now() + Duration::from_secs(60))
    }

    /// What a client puts on the wire for these messages, and then the server's cipher and the client's.
    fn on_the_wire(messages: &[&str]) -> (Vec<u8>, [Cipher; 2]) {
        let [server, client] = pair();
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let listener = thread::spawn(move || {
            let mut bytes = Vec::new();
            theirs.read_to_end(&mut bytes).map(|_| bytes).unwrap()
        });
        let mut channel = Channel::new(socket(ours), client);
        for message in messages {
            channel.send(message).and_then(|()| channel.flush()).unwrap();
        }
        drop(channel.socket);
        (listener.join().unwrap(), [server, channel.cipher])
    }

    fn reading(bytes: Vec<u8>, cipher: Cipher) -> Channel {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        thread::spawn(move || theirs.write_all(&bytes));
        Channel::new(socket(ours), cipher)
    }

    #[test]
    fn messages_of_any_size_arrive_whole_and_unreadable_on_the_way() {
        let long = "secret".repeat(50_000);
        let (bytes, [server, _]) = on_the_wire(&["", &long, "end"]);
        assert!(!bytes.windows(6).any(|window| window == b"secret"));
        let mut channel = reading(bytes, server);
        assert_eq!([(); 3].map(|()| channel.receive::<String>(1 << 20).unwrap()), ["", &long, "end"]);
    }

    #[test]
    fn changed_repeated_reflected_and_oversized_packets_are_refused() {
        let hello = || on_the_wire(&["hello"]);
        let first = |bytes, cipher| reading(bytes, cipher).receive::<String>(100);
        for at in 0..hello().0.len() {
            let (mut changed, [server, _]) = hello();
            changed[at] ^= 1;
            assert!(first(changed, server).is_err(), "byte {at}");
        }
        let (bytes, [server, client]) = hello();
        assert!(matches!(first(hello().0, pair().into_iter().next().unwrap()), Err(Error::Forged)));
        assert!(matches!(first(bytes.clone(), client), Err(Error::Forged)));
        assert!(matches!(reading(bytes, server).receive::<String>(3), Err(Error::TooLarge { .. })));

        let (bytes, [server, _]) = hello();
        let mut twice = reading(bytes.repeat(2), server);
        assert_eq!(twice.receive::<String>(100).unwrap(), "hello");
        assert!(matches!(twice.receive::<String>(100), Err(Error::Forged)));
    }
}
