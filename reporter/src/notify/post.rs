//! All that `[mail]` says about making and sending a mail.

use anyhow::{Context, Result};
use lettre::Address;

use super::{
    address::AddressBook,
    message::Letterhead,
    transport::{Transport, Undelivered},
};
use crate::system::settings::{self, MailSettings, Settings};

pub struct Post {
    pub settings: MailSettings,
    pub addresses: AddressBook,
    pub letterhead: Letterhead,
    pub transport: Transport,
}

impl Post {
    /// An error unless mail is turned on.
    pub fn open() -> Result<Self> {
        let off = || {
            format!(
                "mail is off: turn it on with `from` in the section [mail] of {}",
                Settings::path().display()
            )
        };
        let settings = settings::mail()?.with_context(off)?;
        Ok(Self {
            addresses: AddressBook::new(Some(&settings)),
            letterhead: Letterhead::new(&settings)?,
            transport: Transport::new(&settings)?,
            settings,
        })
    }

    pub fn send(&self, to: &[Address], message: &[u8]) -> Result<(), Undelivered> {
        self.transport.send(&self.letterhead.from.email, to, message)
    }
}
