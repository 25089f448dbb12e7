//! Credentials from `auth/slurm`. Each of Slurm's daemons, and sackd on a login host, makes and checks them on a Unix
//! socket, so we never read slurm.key. The requests are those of Slurm's `sack_api.c`, from 23.11 on.
//!
//! A credential is a JSON Web Token. It is signed and not encrypted, so its payload must be no secret.

use std::{
    env,
    io::{self, ErrorKind, Read, Write},
    path::PathBuf,
    time::{Duration, Instant},
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use nix::unistd::Uid;
use serde::Deserialize;
use sledger_record::{Text, Timestamp};

use crate::{Address, Error, Socket, channel::read_sized, noise::MAX_PLAIN};

/// That of 23.11. The daemons only log it.
const SLURM_PROTOCOL: u16 = 40 << 8;
const CREATE: u32 = 64_001;
const VERIFY: u32 = 64_002;

const PATIENCE: Duration = Duration::from_secs(5);

/// This host's daemon for a cluster.
pub struct Sack {
    sockets: Vec<PathBuf>,
}

/// What a credential says.
#[derive(Debug, Deserialize)]
pub struct Claims {
    pub uid: u32,
    /// The only uid for which a daemon checks it.
    #[serde(rename = "ruid")]
    reader: u32,
    #[serde(rename = "exp")]
    expires: i64,
    #[serde(default)]
    payload: String,
    /// Only with `AuthInfo=use_client_ids`.
    id: Option<Identity>,
}

#[derive(Debug, Deserialize)]
struct Identity {
    name: Option<String>,
}

impl Sack {
    /// Looks where Slurm's commands look, in their order. The name may come from the network.
    pub fn of_cluster(name: &str) -> Self {
        let is_plain = !name.is_empty() && !name.contains(['/', '\0']);
        let own = is_plain.then(|| format!("slurm-{name}"));
        let folders = own.into_iter().chain(["slurm", "slurmctld", "slurmdbd"].map(String::from));
        let usual = || folders.map(|folder| format!("/run/{folder}/sack.socket").into()).collect();
        let named = env::var_os("SLURM_SACK_SOCKET").filter(|path| !path.is_empty());
        Self { sockets: named.map_or_else(usual, |path| vec![path.into()]) }
    }

    /// A credential that proves our uid to the user `reader`.
    pub fn create(&self, payload: &[u8], reader: u32) -> Result<Vec<u8>, Error> {
        let mut daemon = self.call(CREATE, &[&reader.to_be_bytes()[..], &sized(payload)].concat())?;
        let token = read_sized(&mut daemon, MAX_PLAIN).map_err(silence)?;
        let token = token.strip_suffix(b"\0").filter(|token| !token.is_empty());
        token.map(Vec::from).ok_or_else(|| Error::Sack("Slurm's daemon made no credential".into()))
    }

    /// The claims of a credential that has this payload, is for us, and has the cluster's signature.
    pub fn verify(&self, token: &[u8], payload: &[u8]) -> Result<Claims, Error> {
        // The daemon gives no reasons, and logs each credential that it refuses. So it comes last.
        let claims = Claims::unverified(token).ok_or(Error::Foreign)?;
        if STANDARD.decode(&claims.payload).ok().as_deref() != Some(payload) {
            return Err(Error::Replayed);
        }
        let (late, us) = (Timestamp::now().0.saturating_sub(claims.expires), Uid::effective().as_raw());
        let refuse = |reason: String| Err(Error::Sack(reason));
        if late > 0 {
            return refuse(format!("the credential expired {late} s ago, so the two hosts' clocks differ"));
        } else if claims.reader != us {
            return refuse(format!("the credential is for uid {}, and not for uid {us}", claims.reader));
        }
        let mut status = [0; 4];
        match self.call(VERIFY, &sized(&[token, b"\0"].concat()))?.read_exact(&mut status) {
            Ok(()) if status == [0; 4] => Ok(claims),
            // Newer daemons refuse by hanging up.
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(silence(error.into())),
            _ => refuse("the credential was not made with this cluster's slurm.key".into()),
        }
    }

    fn call(&self, call: u32, body: &[u8]) -> Result<Socket, Error> {
        let deadline = Instant::now() + PATIENCE;
        let connect = |path: &PathBuf| Socket::connect(&Address::Unix(path.clone()), deadline).ok();
        let mut daemon = self.sockets.iter().find_map(connect).ok_or_else(|| {
            let places = Vec::from_iter(self.sockets.iter().map(|path| format!("{path:?}"))).join(", ");
            Error::Sack(format!("neither sackd nor another of Slurm's daemons answers at {places}"))
        })?;
        // The length counts itself and the call.
        let length = (8 + body.len() as u32).to_be_bytes();
        let request = [&SLURM_PROTOCOL.to_be_bytes()[..], &length, &call.to_be_bytes(), body].concat();
        daemon.write_all(&request).map_err(|error: io::Error| silence(error.into()))?;
        Ok(daemon)
    }
}

impl Claims {
    /// The daemon must check exactly the bytes that we read, and would stop at a zero byte.
    fn unverified(token: &[u8]) -> Option<Self> {
        let parts = token.split(|byte| *byte == b'.').map(|part| URL_SAFE_NO_PAD.decode(part).ok());
        let [_, claims, _] = &parts.collect::<Option<Vec<_>>>()?[..] else { return None };
        serde_json::from_slice(claims).ok()
    }

    pub fn name(&self) -> Option<Text> {
        Text::non_empty(self.id.as_ref()?.name.as_deref()?)
    }
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat()
}

fn silence(error: Error) -> Error {
    Error::Sack(format!("Slurm's daemon gave no answer: {error}"))
}

#[cfg(test)]
mod tests {
    use std::{os::unix::net::UnixListener, thread};

    use serde_json::json;

    use super::*;

    fn token(payload: &[u8], reader: u32, lifetime: i64) -> Vec<u8> {
        let (payload, expires) = (STANDARD.encode(payload), Timestamp::now().0 + lifetime);
        let claims =
            json!({"uid": 5001, "ruid": reader, "exp": expires, "payload": payload, "id": {"name": "wren"}});
        let parts = [r#"{"alg":"HS256"}"#, &claims.to_string(), "signature"];
        parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".").into_bytes()
    }

    /// What `verify` makes of a daemon that gives this answer.
    fn verified(token: &[u8], answer: &'static [u8]) -> Result<Claims, String> {
        let folder = tempfile::tempdir().unwrap();
        let sockets = ["none", "sack.socket"].map(|name| folder.path().join(name));
        let (listener, length) = (UnixListener::bind(&sockets[1]).unwrap(), 15 + token.len());
        thread::spawn(move || {
            let mut caller = listener.accept()?.0;
            caller.read_exact(&mut vec![0; length]).and_then(|()| caller.write_all(answer))
        });
        Sack { sockets: sockets.into() }.verify(token, b"here").map_err(|error| error.to_string())
    }

    #[test]
    fn a_credential_counts_only_if_it_is_for_this_connection_this_user_and_now_and_is_signed() {
        const YES: &[u8] = &[0; 4];
        let us = Uid::effective().as_raw();
        let good = token(b"here", us, 60);
        let claims = verified(&good, YES).unwrap();
        assert_eq!((claims.uid, claims.name()), (5001, Some("wren".into())));
        for (token, answer, reason) in [
            (token(b"elsewhere", us, 60), YES, "made for another connection"),
            (token(b"here", us, -60), YES, "expired"),
            (token(b"here", us + 1, 60), YES, "and not for uid"),
            (good.clone(), &[255; 4], "slurm.key"),
            (good.clone(), &[], "slurm.key"),
            ([&good[..], b"\0more"].concat(), YES, "does not speak"),
            ([&good[..], b".", &good].concat(), YES, "does not speak"),
        ] {
            let refusal = verified(&token, answer).unwrap_err();
            assert!(refusal.contains(reason), "{refusal}");
        }
    }

    #[test]
    fn a_clusters_name_leads_to_no_other_folder() {
        assert_eq!(Sack::of_cluster("x/../../tmp").sockets, Sack::of_cluster("").sockets);
    }
}
