//! Where mail goes. `--mail-user` is a user's text, and so is taken only in its plainest form.

use anyhow::{Context, Result};
use lettre::Address;

use crate::{
    model::notice::MailRequest,
    system::settings::{self, MailSettings},
};

pub struct AddressBook {
    mail: Option<MailSettings>,
    domain: String,
}

impl AddressBook {
    pub fn new(mail: Option<&MailSettings>) -> Self {
        let domain =
            mail.and_then(|mail| mail.domain.clone()).or_else(|| settings::slurm_setting("MailDomain"));
        Self { mail: mail.cloned(), domain: domain.unwrap_or("localhost".into()) }
    }

    /// Of a user's name, or of what is an address already.
    pub fn find(&self, name: &str) -> Result<Address> {
        let listed = self.mail.as_ref().and_then(|mail| mail.addresses.get(name));
        let whole = match listed.map_or(name, String::as_str) {
            whole if whole.contains('@') => whole.to_owned(),
            name => format!("{name}@{}", self.domain),
        };
        whole
            .parse()
            .ok()
            .filter(|_| is_plain(&whole))
            .with_context(|| format!("{whole:?} is no mail address"))
    }

    /// Those that the job names. If they cannot be taken, its owner, and why.
    pub fn recipients<'a>(&self, request: &'a MailRequest) -> Result<(Vec<&'a str>, Option<String>)> {
        let most = self.mail.as_ref().and_then(|mail| mail.max_recipients).unwrap_or(1);
        let named = Vec::from_iter(request.to.split(',').map(|name| name.trim_matches(' ')));
        if named.len() <= most && named.iter().all(|name| is_plain(name) && self.find(name).is_ok()) {
            return Ok((named, None));
        }
        let due = if most > 1 { format!("up to {most} plain addresses") } else { "one plain address".into() };
        let fault = format!("--mail-user is not {due}");
        let owner = request.user.as_deref().filter(|user| is_plain(user)).context(fault.clone())?;
        Ok((vec![owner], Some(format!("This mail goes to the job's owner, since {fault}."))))
    }
}

/// No mail program takes it for an option, a file, a pipe, a route or a list.
fn is_plain(address: &str) -> bool {
    address.len() <= 254
        && address.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && address.matches('@').count() <= 1
        && address.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"@._+-='".contains(&byte))
}
