//! Where mail goes. `--mail-user` is a user's text, and so is taken only in its plainest form.

use std::fmt;

use anyhow::{Context, Result, ensure};
use lettre::Address;
use sledger_model::notice::MailRequest;
use sledger_site::settings::{self, MailSettings};

/// A plain address, or a bare name that the mail server completes.
#[derive(Clone)]
pub struct Recipient(String);

impl Recipient {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn has_domain(&self) -> bool {
        self.0.contains('@')
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct AddressBook {
    mail: Option<MailSettings>,
    slurms_domain: Option<String>,
}

impl AddressBook {
    pub fn new(mail: Option<&MailSettings>) -> Self {
        Self { mail: mail.cloned(), slurms_domain: mail.and_then(|_| settings::slurm_setting("MailDomain")) }
    }

    /// Of a user's name, or of what is an address already.
    pub fn find(&self, name: &str) -> Result<Recipient> {
        self.complete(self.listed(name).unwrap_or(name))
    }

    /// Adds the site's domain to a bare name, if the site has one.
    pub fn complete(&self, address: &str) -> Result<Recipient> {
        let domain = self.mail.as_ref().and_then(|mail| mail.domain.as_ref()).or(self.slurms_domain.as_ref());
        let whole = match domain.filter(|_| !address.contains('@')) {
            Some(domain) => format!("{address}@{domain}"),
            None => address.to_owned(),
        };
        let is_valid = is_plain(&whole) && (!whole.contains('@') || whole.parse::<Address>().is_ok());
        ensure!(is_valid, "{whole:?} is no mail address");
        Ok(Recipient(whole))
    }

    /// Those that the job names. If they cannot be taken, its owner, and why.
    pub fn recipients<'a>(&self, request: &'a MailRequest) -> Result<(Vec<&'a str>, Option<String>)> {
        let most = self.mail.as_ref().and_then(|mail| mail.max_recipients).unwrap_or(1);
        let named = request.to.split(',').map(|name| name.trim_matches(' '));
        let named = Vec::from_iter(named.map(|name| self.without_slurms_domain(name, request)));
        if named.len() <= most && named.iter().all(|name| self.find(name).is_ok()) {
            return Ok((named, None));
        }
        let due = if most > 1 { format!("up to {most} plain addresses") } else { "one plain address".into() };
        let fault = format!("--mail-user is not {due}");
        let owner = request.user.as_deref().filter(|user| self.find(user).is_ok()).context(fault.clone())?;
        Ok((vec![owner], Some(format!("This mail goes to the job's owner, since {fault}."))))
    }

    /// slurmctld has added `MailDomain` to a user's name before we are asked.
    fn without_slurms_domain<'a>(&self, address: &'a str, request: &MailRequest) -> &'a str {
        let name = self.slurms_domain.as_ref().and_then(|it| address.strip_suffix(it)?.strip_suffix('@'));
        let is_user = |name: &&str| request.user.as_deref() == Some(name) || self.listed(name).is_some();
        name.filter(is_user).unwrap_or(address)
    }

    fn listed(&self, name: &str) -> Option<&str> {
        self.mail.as_ref()?.addresses.get(name).map(String::as_str)
    }
}

/// No mail program takes it for an option, a file, a pipe, a route or a list.
fn is_plain(address: &str) -> bool {
    address.len() <= 254
        && address.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && address.matches('@').count() <= 1
        && address.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"@._+-='".contains(&byte))
}
