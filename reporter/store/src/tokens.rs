//! The API's tokens: a file for each, named by the hash of its secret, which is kept nowhere.
//!
//! They are not in the database, so that revoking waits for no writer, and restoring a backup revives none.

use std::{
    fs,
    io::{self, ErrorKind, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::tz::TimeZone;
use minicbor::{Decode, Encode};
use sha2::{Digest, Sha256};
use sledger_model::{query::Person, table::human};
use sledger_record::{
    Seconds, Text, Timestamp,
    spool::{Access, Folder, Spool},
};
use sledger_site::{names, temp_files};

const FOLDER: &str = "tokens";
const ENDING: &str = ".token";

/// It lets people and scanners recognise a secret that was pasted somewhere.
const PREFIX: &str = "sledger_";
const ID_DIGITS: usize = 12;

const MOST_FOR_A_USER: usize = 20;
const LONGEST_LABEL: usize = 100;
const LARGEST_FILE: u64 = 4096;

const DAY: u64 = 86_400;
const LONGEST_LIFE: Seconds = Seconds(366 * DAY);
/// For so long, whoever uses an expired token is told that it has expired.
const KEPT_AFTER_EXPIRY: Seconds = Seconds(30 * DAY);

#[derive(Clone, Debug, Encode, Decode)]
pub struct Token {
    /// The beginning of the hash.
    #[n(0)]
    pub id: Text,
    #[n(1)]
    pub label: Option<Text>,
    #[n(2)]
    pub uid: u32,
    #[n(3)]
    pub user: Text,
    #[n(4)]
    pub created: Timestamp,
    #[n(5)]
    pub expires: Timestamp,
}

#[derive(Encode, Decode)]
#[cbor(flat)]
pub enum TokenRequest {
    #[n(0)]
    Create {
        #[n(0)]
        label: Option<Text>,
        #[n(1)]
        life: Seconds,
    },
    #[n(1)]
    List {
        #[n(0)]
        of_everyone: bool,
    },
    /// By its id.
    #[n(2)]
    Revoke(#[n(0)] String),
    /// Asks for the token that has this secret, if it holds.
    #[n(3)]
    Check(#[n(0)] String),
}

/// Those that were made, listed, revoked or checked.
#[derive(Default, Encode, Decode)]
pub struct TokenAnswer {
    #[n(0)]
    pub tokens: Vec<Token>,
    /// Of a new one.
    #[n(1)]
    pub secret: Option<String>,
}

/// A reason that whoever asked may hear.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TokenRefusal(pub String);

/// Those of one store. Its folder for them is made with the first.
pub struct Tokens<'a>(pub &'a Path);

impl Token {
    pub fn holder(&self) -> Person {
        Person { uid: self.uid, name: Some(self.user.clone()) }
    }

    pub fn has_expired(&self) -> bool {
        self.expires <= Timestamp::now()
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A secret has 192 random bits, so a fast hash without a salt is enough.
fn file_of(secret: &str) -> String {
    hex(&Sha256::digest(secret)) + ENDING
}

fn refusal(reason: impl Into<String>) -> TokenRefusal {
    TokenRefusal(reason.into())
}

impl Tokens<'_> {
    /// An admin may list and revoke everyone's, and like anyone else make only their own.
    pub fn answer(&self, request: TokenRequest, asker: &Person, is_admin: bool) -> Result<TokenAnswer> {
        let is_own = |token: &Token| token.holder() == *asker;
        let tokens = match request {
            TokenRequest::Create { label, life } => return self.create(asker, label, life),
            TokenRequest::Check(secret) => vec![self.check(&secret)?],
            TokenRequest::List { of_everyone } => {
                ensure!(is_admin || !of_everyone, refusal("only admins may list everyone's tokens"));
                self.all()?
                    .into_iter()
                    .map(|(_, token)| token)
                    .filter(|it| of_everyone || is_own(it))
                    .collect()
            }
            TokenRequest::Revoke(id) => {
                let is_meant =
                    |token: &Token| token.id.as_str() == id || file_of(&id).starts_with(token.id.as_str());
                let revoked = self.remove_where(|token| is_meant(token) && (is_admin || is_own(token)))?;
                ensure!(
                    !revoked.is_empty(),
                    refusal("you have no such token; `sledger token list` has their ids")
                );
                revoked
            }
        };
        Ok(TokenAnswer { tokens, secret: None })
    }

    fn create(&self, asker: &Person, label: Option<Text>, life: Seconds) -> Result<TokenAnswer> {
        let user = asker.name.clone().ok_or_else(|| refusal("your uid has no name, and so gets no token"))?;
        ensure!((1..=LONGEST_LIFE.0).contains(&life.0), refusal("a token lasts from a second to 366 days"));
        let is_short = label.as_ref().is_none_or(|label| label.len() <= LONGEST_LABEL);
        ensure!(is_short, refusal(format!("a token's name may have {LONGEST_LABEL} bytes at most")));

        let now = Timestamp::now();
        let is_own = |token: &Token| token.holder() == *asker;
        self.remove_where(|token| now.since(token.expires) > Some(KEPT_AFTER_EXPIRY))?;
        let count_own = || anyhow::Ok(self.all()?.iter().filter(|(_, token)| is_own(token)).count());
        if count_own()? >= MOST_FOR_A_USER {
            self.remove_where(|token| is_own(token) && token.has_expired())?;
            let reason = format!("you have {MOST_FOR_A_USER} tokens, which is the limit; revoke one first");
            ensure!(count_own()? < MOST_FOR_A_USER, refusal(reason));
        }

        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|error| anyhow!("cannot make a secret: {error}"))?;
        let secret = format!("{PREFIX}{}", hex(&random));
        let (name, expires) = (file_of(&secret), Timestamp(now.0.saturating_add_unsigned(life.0)));
        let token =
            Token { id: name[..ID_DIGITS].into(), label, uid: asker.uid, user, created: now, expires };
        let write = || {
            let folder = Spool::provide(self.0, FOLDER)?.folder()?;
            let mut draft = temp_files::file_in(folder.path(), 0o600)?;
            draft.write_all(&minicbor::to_vec(&token)?)?;
            folder.give_to_owner(draft.as_file())?;
            draft.as_file().sync_data()?;
            draft.persist_noclobber(folder.path().join(name))?;
            anyhow::Ok(folder.sync()?)
        };
        write().with_context(|| format!("cannot write in {}", self.0.join(FOLDER).display()))?;
        Ok(TokenAnswer { tokens: vec![token], secret: Some(secret) })
    }

    fn check(&self, secret: &str) -> Result<Token> {
        let found = self.folder()?.map(|folder| read(&folder, &file_of(secret))).transpose()?.flatten();
        let Some(token) = found else {
            bail!(refusal("the token is not one of this site's, or has been revoked"))
        };
        let end = human::time(token.expires, &TimeZone::UTC);
        ensure!(!token.has_expired(), refusal(format!("the token expired at {end} UTC")));
        // Sites hand out names again.
        let is_same = names::called(&token.user).is_none_or(|person| person.uid == token.uid);
        ensure!(is_same, refusal("the name of the token's maker now belongs to another uid"));
        Ok(token)
    }

    pub(crate) fn remove_where(&self, test: impl Fn(&Token) -> bool) -> Result<Vec<Token>> {
        let Some(folder) = self.folder()? else { return Ok(Vec::new()) };
        let mut removed = Vec::new();
        let remove = |name| unless_gone(folder.remove(name)).and_then(|_| folder.sync());
        for (name, token) in self.all()?.into_iter().filter(|(_, token)| test(token)) {
            remove(name).with_context(|| format!("cannot write in {}", folder.path().display()))?;
            removed.push(token);
        }
        Ok(removed)
    }

    /// Each with its file's name, the oldest first.
    fn all(&self) -> Result<Vec<(String, Token)>> {
        let (Some(folder), mut all) = (self.folder()?, Vec::new()) else { return Ok(Vec::new()) };
        for entry in fs::read_dir(folder.path()).with_context(|| self.unreadable())? {
            if let Some(name) = entry?.file_name().into_string().ok().filter(|name| name.ends_with(ENDING)) {
                all.extend(read(&folder, &name)?.map(|token| (name, token)));
            }
        }
        all.sort_by_key(|(_, token)| (token.created, token.id.clone()));
        Ok(all)
    }

    fn folder(&self) -> Result<Option<Folder>> {
        unless_gone(Folder::open(&self.0.join(FOLDER))).with_context(|| self.unreadable())
    }

    fn unreadable(&self) -> String {
        format!("cannot read {}", self.0.join(FOLDER).display())
    }
}

fn read(folder: &Folder, name: &str) -> Result<Option<Token>> {
    let read = || {
        let Some(file) = unless_gone(folder.file(name, Access::Read))? else { return Ok(None) };
        let mut bytes = Vec::new();
        file.take(LARGEST_FILE).read_to_end(&mut bytes)?;
        minicbor::decode(&bytes).map(Some).map_err(|_| anyhow!("it is damaged; remove it"))
    };
    read().with_context(|| format!("cannot read {}", folder.path().join(name).display()))
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
