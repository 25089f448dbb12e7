//! All that `[mail]` says about making and sending a mail.

use anyhow::{Context, Result};
use sledger_site::settings::{self, MailSettings, Settings};

use crate::{
    address::{AddressBook, Recipient},
    compose::templates::Templates,
    message::Letterhead,
    transport::Transport,
    undelivered::Undelivered,
};

pub struct Mailer {
    pub settings: MailSettings,
    pub addresses: AddressBook,
    pub letterhead: Letterhead,
    pub transport: Transport,
}

impl Mailer {
    /// An error unless mail is turned on.
    pub fn open() -> Result<Self> {
        let off = || {
            format!(
                "mail is off: turn it on with `from` in the section [mail] of {}",
                Settings::path().display()
            )
        };
        let settings = settings::mail()?.with_context(off)?;
        let addresses = AddressBook::new(Some(&settings));
        // Otherwise every mail would pass for one with a bad address, and be given up.
        let place = || format!("correct `domain` in {}, or Slurm's MailDomain", Settings::path().display());
        addresses.complete("user").with_context(place)?;
        Ok(Self {
            addresses,
            letterhead: Letterhead::new(&settings)?,
            transport: Transport::new(&settings)?,
            settings,
        })
    }

    pub fn send(&self, to: &Recipient, message: &[u8]) -> Result<(), Undelivered> {
        self.transport.send(&self.letterhead.from.email, to, message)
    }
}

pub fn probe() -> Result<String> {
    let mailer = Mailer::open()?;
    Templates::load(mailer.settings.templates.as_deref())?;
    for user in mailer.settings.addresses.keys() {
        mailer.addresses.find(user).with_context(|| format!("{user} in [mail.addresses]"))?;
    }
    mailer.transport.probe(&mailer.letterhead.from.email)
}
