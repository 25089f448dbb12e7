//! A mail's headers and parts.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use lettre::{
    Message,
    address::Envelope,
    message::{
        Mailbox, MultiPart,
        header::{ContentType, HeaderName, HeaderValue},
    },
};
use sledger_model::table::human::printable;
use sledger_record::Timestamp;
use sledger_site::settings::{MailSettings, Settings};

use crate::{address::Recipient, compose::Body};

/// In characters. Slurm puts how the job ended last, so it is the middle that goes.
const LONGEST_SUBJECT: usize = 400;

pub struct Letterhead {
    pub from: Mailbox,
    reply_to: Option<Mailbox>,
}

pub struct Heading<'a> {
    pub to: &'a [Recipient],
    pub subject: &'a str,
    pub time: Timestamp,
    /// The same at each try, so that a mailbox can tell a repeat.
    pub id: &'a str,
}

impl Letterhead {
    pub fn new(mail: &MailSettings) -> Result<Self> {
        let mailbox = |key: &str, text: &str| {
            let fault =
                || format!("`{key}` in {} is {text:?}, and no mail address", Settings::path().display());
            text.parse::<Mailbox>().ok().with_context(fault)
        };
        let reply_to = mail.reply_to.as_deref().map(|text| mailbox("reply_to", text)).transpose()?;
        Ok(Self { from: mailbox("from", &mail.from)?, reply_to })
    }

    /// Without a body, it is as bare as Slurm's own.
    pub fn message(&self, heading: &Heading, body: Option<Body>) -> Result<Vec<u8>> {
        let header = |name, value| HeaderValue::new(HeaderName::new_from_ascii_str(name), value);
        let mut message = Message::builder()
            // lettre has no address without a domain, and wants an envelope, which is not part of the text.
            .envelope(Envelope::new(None, vec![self.from.email.clone()])?)
            .raw_header(header("To", Vec::from_iter(heading.to.iter().map(Recipient::as_str)).join(", ")))
            .from(self.from.clone())
            .subject(subject_line(heading.subject))
            .date(
                SystemTime::UNIX_EPOCH + Duration::from_secs(heading.time.0.clamp(0, 1 << 37).unsigned_abs()),
            )
            .message_id(Some(format!("<sledger.{}@{}>", heading.id, self.from.email.domain())))
            .raw_header(header("Auto-Submitted", "auto-generated".into()));
        message = self.reply_to.iter().fold(message, |message, to| message.reply_to(to.clone()));
        let message = match body {
            Some(Body { text, html }) => message.multipart(MultiPart::alternative_plain_html(text, html)),
            None => message.header(ContentType::TEXT_PLAIN).body(String::from("\n")),
        };
        Ok(message?.formatted())
    }
}

/// One line, with no control characters.
pub fn subject_line(subject: &str) -> String {
    let letters = Vec::from_iter(printable(subject).chars());
    match letters.len().checked_sub(LONGEST_SUBJECT) {
        Some(excess @ 1..) => {
            let (start, rest) = letters.split_at(LONGEST_SUBJECT / 2);
            start.iter().chain(&['…']).chain(&rest[excess + 1..]).collect()
        }
        _ => letters.into_iter().collect(),
    }
}
