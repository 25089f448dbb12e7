//! How a connection begins.
//!
//! 1. The server greets with its version, its uid, the credentials that it takes, and its half of the key exchange.
//! 2. If the client trusts that uid, it sends its own half. Under the new key follow its purpose and its credential.
//! 3. The server refuses the client, or admits it and proves its own uid.
//!
//! On a Unix socket the kernel names both sides, so there is neither a credential nor a proof.

use std::{
    io::{Read, Write},
    time::{Duration, Instant},
};

use minicbor::{
    Decode, Encode,
    bytes::{ByteArray, ByteVec},
};
use nix::unistd::Uid;
use sledger_record::Text;

use crate::{
    Address, Authority, Channel, Error, Munge, Socket,
    channel::{append_message, read_sized},
    credential::{Credential, Owed, Vouched},
    noise::{Cipher, Exchange, MAX_SEALED, Transcript},
};

/// Both ends must have the same. Raise it with any change to a message, and with any new field that a query can name.
pub const VERSION: u32 = 4;

const MAGIC: &[u8; 8] = b"sledger\n";

/// A credential of `auth/slurm` may list all its user's groups.
const MAX_MESSAGE: usize = MAX_SEALED + 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Purpose {
    #[n(0)]
    Deliver,
    #[n(1)]
    Query,
    /// The client sends one framed snapshot, and gets no answer.
    #[n(2)]
    Snapshot,
}

/// Every version has the first four fields, so that any two ends can say which one to upgrade.
#[derive(Encode, Decode)]
struct Greeting {
    #[n(0)]
    oldest: u32,
    #[n(1)]
    newest: u32,
    #[n(2)]
    uid: u32,
    #[n(3)]
    reserved: ByteArray<16>,
    /// Its payload lists the methods.
    #[n(4)]
    exchange: Option<ByteVec>,
}

#[derive(Encode, Decode)]
struct Reply {
    #[n(0)]
    version: u32,
    #[n(1)]
    exchange: ByteVec,
    /// A sealed [`Introduction`].
    #[n(2)]
    introduction: ByteVec,
}

#[derive(Encode, Decode)]
struct Introduction {
    #[n(0)]
    purpose: Purpose,
    #[n(1)]
    credential: Option<Credential>,
}

#[derive(Encode, Decode)]
#[cbor(flat)]
enum Verdict {
    /// With the server's proof, sealed.
    #[n(0)]
    Admitted(#[n(0)] ByteVec),
    #[n(1)]
    Refused(#[n(0)] String),
}

/// What a client must know of a server.
#[derive(Clone, Debug)]
pub struct Server {
    pub address: Address,
    /// In case the server asks for munge.
    pub munge: Munge,
    /// Besides root and the client's own user.
    pub trusted_uids: Vec<u32>,
}

impl Server {
    pub fn connect(&self, purpose: Purpose, deadline: Instant) -> Result<Channel, Error> {
        let mut socket = Socket::connect(&self.address, deadline)?;
        let greeting: Greeting = read(&mut socket)?;
        if !(greeting.oldest..=greeting.newest).contains(&VERSION) {
            return Err(Error::Version { server: greeting.newest, client: VERSION });
        }
        let local_uid = socket.peer_uid()?;
        let uid = local_uid.unwrap_or(greeting.uid);
        if !(uid == 0 || uid == Uid::effective().as_raw() || self.trusted_uids.contains(&uid)) {
            return Err(Error::Untrusted(uid));
        }

        let mut exchange = Exchange::answering(&prologue(greeting.uid))?;
        let methods = decoded(&exchange.read(&greeting.exchange.ok_or(Error::Foreign)?)?)?;
        let our_half = exchange.write(&[])?;
        let (mut cipher, transcript) = exchange.finish()?;
        let vouch = || Authority { methods, munge: self.munge.clone() }.vouch(&transcript, uid);
        let (credential, expected) = local_uid.is_none().then(vouch).transpose()?.unzip();
        let introduction = cipher.seal(&encoded(&Introduction { purpose, credential }))?.into();
        write(&mut socket, &Reply { version: VERSION, exchange: our_half.into(), introduction })?;

        let proof = match read(&mut socket)? {
            Verdict::Refused(reason) => return Err(Error::Refused(reason)),
            Verdict::Admitted(sealed) => cipher.open(&sealed)?,
        };
        expected.map_or(Ok(()), |expected| expected.check(&proof, &transcript, uid))?;
        Ok(Channel::new(socket, cipher))
    }
}

/// A client whose identity is proven, and who waits to be admitted or refused.
pub struct Caller {
    pub uid: u32,
    /// What their own host calls them, if their credential says so.
    pub name: Option<Text>,
    pub purpose: Purpose,
    cipher: Cipher,
    transcript: Transcript,
    owed: Option<Owed>,
}

impl Caller {
    pub fn identify(socket: &mut Socket, authority: &Authority) -> Result<Self, Error> {
        let uid = Uid::effective().as_raw();
        let mut exchange = Exchange::opening(&prologue(uid))?;
        let our_half = Some(exchange.write(&encoded(&authority.methods))?.into());
        let (oldest, newest, reserved) = (VERSION, VERSION, [0; 16].into());
        write(socket, &Greeting { oldest, newest, uid, reserved, exchange: our_half })?;

        let reply: Reply = read(socket)?;
        if reply.version != VERSION {
            return Err(Error::Version { server: VERSION, client: reply.version });
        }
        exchange.read(&reply.exchange)?;
        let (mut cipher, transcript) = exchange.finish()?;
        let Introduction { purpose, credential } = decoded(&cipher.open(&reply.introduction)?)?;
        let (uid, name, owed) = match socket.peer_uid()? {
            Some(uid) => (uid, None, None),
            None => {
                let Vouched { uid, name, owed } =
                    authority.check(&credential.ok_or(Error::Foreign)?, &transcript)?;
                (uid, name, Some(owed))
            }
        };
        Ok(Self { uid, name, purpose, cipher, transcript, owed })
    }

    pub fn admit(mut self, mut socket: Socket) -> Result<Channel, Error> {
        let proof = self.owed.map_or(Ok(Vec::new()), |owed| owed.proof(&self.transcript, self.uid));
        let proof = proof.inspect_err(|error| refuse(socket.clone(), &error.to_string()))?;
        write(&mut socket, &Verdict::Admitted(self.cipher.seal(&proof)?.into()))?;
        Ok(Channel::new(socket, self.cipher))
    }
}

/// Tells a client that has been greeted why it gets no further, and closes the connection.
pub fn refuse(mut socket: Socket, reason: &str) {
    socket.allow(Duration::from_secs(1));
    if write(&mut socket, &Verdict::Refused(reason.into())).is_ok() {
        socket.discard_input();
    }
}

/// It brings what the greeting says in the clear into the transcript.
fn prologue(server_uid: u32) -> Vec<u8> {
    format!("sledger {VERSION} {server_uid}").into_bytes()
}

fn encoded(message: &impl Encode<()>) -> Vec<u8> {
    minicbor::to_vec(message).expect("writing to a vector cannot fail")
}

fn decoded<T: for<'a> Decode<'a, ()>>(bytes: &[u8]) -> Result<T, Error> {
    minicbor::decode(bytes).map_err(|_| Error::Foreign)
}

fn write(socket: &mut Socket, message: &impl Encode<()>) -> Result<(), Error> {
    let mut bytes = MAGIC.to_vec();
    append_message(&mut bytes, message)?;
    Ok(socket.write_all(&bytes)?)
}

fn read<T: for<'a> Decode<'a, ()>>(socket: &mut Socket) -> Result<T, Error> {
    let mut magic = [0; MAGIC.len()];
    socket.read_exact(&mut magic)?;
    if magic != *MAGIC {
        return Err(Error::Foreign);
    }
    decoded(&read_sized(socket, MAX_MESSAGE)?)
}
