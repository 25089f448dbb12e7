//! The key exchange and the cipher: the Noise protocol, by the crate snow.
//!
//! Both sides make a new key for each connection, and forget it afterwards. So no secret that a host keeps can open a
//! recording. The exchange does not say who the other side is: a [credential](crate::credential) does.

use snow::{Builder, HandshakeState, TransportState};

use crate::Error;

const PROTOCOL: &str = "Noise_NN_25519_ChaChaPoly_SHA256";

const KEY_BYTES: usize = 32;
const TAG_BYTES: usize = 16;
/// Noise's own limit.
pub const MAX_SEALED: usize = 65_535;
pub const MAX_PLAIN: usize = MAX_SEALED - TAG_BYTES;

/// A digest of the whole exchange. Someone in the middle cannot give both sides the same one.
pub type Transcript = [u8; 32];

pub struct Exchange(HandshakeState);

impl Exchange {
    /// For the side that writes first. Unless both sides have the same `prologue`, the exchange fails.
    pub fn opening(prologue: &[u8]) -> Result<Self, Error> {
        builder(prologue).and_then(Builder::build_initiator).map(Self).map_err(failure)
    }

    pub fn answering(prologue: &[u8]) -> Result<Self, Error> {
        builder(prologue).and_then(Builder::build_responder).map(Self).map_err(failure)
    }

    /// Our half, with a payload that enters the transcript.
    pub fn write(&mut self, payload: &[u8]) -> Result<Vec<u8>, Error> {
        filled(KEY_BYTES + payload.len() + TAG_BYTES, |message| self.0.write_message(payload, message))
    }

    /// Takes the other half, and gives its payload.
    pub fn read(&mut self, message: &[u8]) -> Result<Vec<u8>, Error> {
        filled(message.len(), |payload| self.0.read_message(message, payload))
    }

    pub fn finish(self) -> Result<(Cipher, Transcript), Error> {
        let transcript = self.0.get_handshake_hash().try_into().map_err(|_| Error::Foreign)?;
        Ok((Cipher(self.0.into_transport_mode().map_err(failure)?), transcript))
    }
}

/// Each direction has a key of its own and counts its packets, so none can be changed, repeated, dropped or reflected.
pub struct Cipher(TransportState);

impl Cipher {
    pub fn seal(&mut self, plain: &[u8]) -> Result<Vec<u8>, Error> {
        if plain.len() > MAX_PLAIN {
            return Err(Error::TooLarge { size: plain.len(), limit: MAX_PLAIN });
        }
        filled(plain.len() + TAG_BYTES, |sealed| self.0.write_message(plain, sealed))
    }

    pub fn open(&mut self, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        filled(sealed.len(), |plain| self.0.read_message(sealed, plain))
    }
}

fn builder(prologue: &[u8]) -> Result<Builder<'_>, snow::Error> {
    Builder::new(PROTOCOL.parse()?).prologue(prologue)
}

fn filled(room: usize, fill: impl FnOnce(&mut [u8]) -> Result<usize, snow::Error>) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; room];
    let length = fill(&mut bytes).map_err(failure)?;
    bytes.truncate(length);
    Ok(bytes)
}

fn failure(error: snow::Error) -> Error {
    match error {
        snow::Error::Decrypt => Error::Forged,
        snow::Error::Rng => std::io::Error::other("the system gave no random bytes").into(),
        _ => Error::Foreign,
    }
}

/// The two ends of a new connection: the one that opened it, and the other.
#[cfg(test)]
pub fn pair() -> [Cipher; 2] {
    let [mut first, mut second] = [Exchange::opening, Exchange::answering].map(|begin| begin(b"").unwrap());
    second.read(&first.write(&[]).unwrap()).unwrap();
    first.read(&second.write(&[]).unwrap()).unwrap();
    [first, second].map(|exchange| exchange.finish().unwrap().0)
}
