//! Why a mail was not taken, and so whether it and the others are tried again.

use sledger_record::{Seconds, Timestamp};

/// As long as mail servers try.
const LONGEST_WAIT: Seconds = Seconds(5 * 86_400);

/// In the replies by which Postfix, Exim, sendmail and Exchange refuse a host, a login or a sender.
const WORDS_ABOUT_US: [&str; 5] = ["sender", "client host", "helo", "relay", "authenticat"];

#[derive(Debug, thiserror::Error)]
pub enum Undelivered {
    /// It failed before a recipient was named, so no other mail would fare better now.
    #[error("{0}")]
    Down(String),
    /// Only this mail waits.
    #[error("{0}")]
    Deferred(String),
    /// For good.
    #[error("{0}")]
    Refused(String),
}

impl Undelivered {
    /// Of a permanent failure that came after the recipient was named.
    ///
    /// By default Postfix holds its verdict on the client and the sender back until `RCPT TO`. An admin can cure
    /// those, so the mail is kept.
    pub fn permanent(reply: &str, cause: String) -> Self {
        let reply = reply.to_ascii_lowercase();
        // An address may have any of the words in it.
        let is_address = |word: &&str| word.contains(['@', '<']);
        let words = Vec::from_iter(reply.split_whitespace().filter(|word| !is_address(word)));
        // RFC 3463: 5.1.1 is an unknown mailbox, and 5.1.7 and 5.1.8 are a bad sender.
        let has_status = |status: &str| words.iter().any(|word| word.rsplit('-').next() == Some(status));
        let text = words.join(" ");
        let is_about_us = has_status("5.1.7")
            || has_status("5.1.8")
            || (!has_status("5.1.1") && WORDS_ABOUT_US.iter().any(|word| text.contains(word)));
        if is_about_us { Self::Deferred(cause) } else { Self::Refused(cause) }
    }

    /// Of a mail that was written at that time.
    pub fn unless_too_old(self, written: Timestamp) -> Self {
        match self {
            Self::Down(cause) | Self::Deferred(cause) if written + LONGEST_WAIT < Timestamp::now() => {
                Self::Refused(format!("given up after five days: {cause}"))
            }
            _ => self,
        }
    }
}
