//! How the two ends of a TCP connection prove their uids, by munge or by `auth/slurm`.
//!
//! The client's credential holds the key exchange's transcript, so it is of no use on another connection. The server
//! answers with a proof. Under `auth/slurm` that is a credential of its own. munge encrypts, so there it is a secret
//! from the client's credential, which only the server's uid can open. That spares a second credential.

use minicbor::{Decode, Encode};
use nix::unistd::Uid;
use sledger_record::Text;

use crate::{Error, Munge, noise::Transcript, sack::Sack};

/// Who vouches for a uid.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub enum Method {
    #[n(0)]
    Munge,
    /// With the cluster's name, by which a host with several clusters finds its daemon.
    #[n(1)]
    Slurm(#[n(0)] String),
}

#[derive(Debug, Encode, Decode)]
pub(crate) struct Credential {
    #[n(0)]
    method: Method,
    #[cbor(n(1), with = "minicbor::bytes")]
    bytes: Vec<u8>,
}

/// What a server accepts. It tells its clients, so they need no setting.
#[derive(Clone, Debug)]
pub struct Authority {
    /// A client takes the first that its host has.
    pub methods: Vec<Method>,
    pub munge: Munge,
}

/// How a client will know the server.
pub(crate) enum Expected {
    Secret([u8; 32]),
    Credential(Sack),
}

/// How a server will prove itself.
pub(crate) enum Owed {
    Secret(Vec<u8>),
    Credential(Sack),
}

pub(crate) struct Vouched {
    pub uid: u32,
    pub name: Option<Text>,
    pub owed: Owed,
}

/// The side is part of it, so that a client's credential cannot be sent back to it as the server's.
fn payload(side: &str, transcript: &Transcript) -> Vec<u8> {
    [b"sledger ", side.as_bytes(), transcript].concat()
}

impl Authority {
    /// Whether this host's daemon makes and accepts a credential.
    pub fn round_trip(&self) -> Result<(), Error> {
        let (credential, _) = self.vouch(&Transcript::default(), Uid::effective().as_raw())?;
        self.check(&credential, &Transcript::default()).map(drop)
    }

    /// The client's credential for the server with this uid. If no method works, the error is the first one's.
    pub(crate) fn vouch(
        &self,
        transcript: &Transcript,
        server: u32,
    ) -> Result<(Credential, Expected), Error> {
        let payload = payload("client", transcript);
        let mut tries = self.methods.iter().map(|method| {
            let (bytes, expected) = match method {
                Method::Munge => {
                    let mut secret = [0; 32];
                    getrandom::fill(&mut secret).map_err(std::io::Error::other)?;
                    (self.munge.encode(&[&payload[..], &secret].concat(), server)?, Expected::Secret(secret))
                }
                Method::Slurm(cluster) => {
                    let sack = Sack::of_cluster(cluster);
                    (sack.create(&payload, server)?, Expected::Credential(sack))
                }
            };
            Ok((Credential { method: method.clone(), bytes }, expected))
        });
        tries.next().ok_or(Error::Foreign)?.or_else(|first| tries.find(Result::is_ok).unwrap_or(Err(first)))
    }

    pub(crate) fn check(&self, credential: &Credential, transcript: &Transcript) -> Result<Vouched, Error> {
        let payload = payload("client", transcript);
        match self.methods.iter().find(|method| **method == credential.method).ok_or(Error::Foreign)? {
            Method::Munge => {
                let (uid, opened) = self.munge.decode(&credential.bytes)?;
                let secret = opened.strip_prefix(&payload[..]).ok_or(Error::Replayed)?;
                Ok(Vouched { uid, name: None, owed: Owed::Secret(secret.into()) })
            }
            Method::Slurm(cluster) => {
                let sack = Sack::of_cluster(cluster);
                let claims = sack.verify(&credential.bytes, &payload)?;
                Ok(Vouched { uid: claims.uid, name: claims.name(), owed: Owed::Credential(sack) })
            }
        }
    }
}

impl Owed {
    pub fn proof(self, transcript: &Transcript, client: u32) -> Result<Vec<u8>, Error> {
        match self {
            Self::Secret(secret) => Ok(secret),
            Self::Credential(sack) => sack.create(&payload("server", transcript), client),
        }
    }
}

impl Expected {
    pub fn check(self, proof: &[u8], transcript: &Transcript, server: u32) -> Result<(), Error> {
        let is_proven = match self {
            Self::Secret(secret) => proof == secret,
            Self::Credential(sack) => sack.verify(proof, &payload("server", transcript))?.uid == server,
        };
        if is_proven { Ok(()) } else { Err(Error::Unproven(server)) }
    }
}
