//! Tells people without being asked: the job mail that Slurm wants, warnings and digests.
//!
//! Every mail is kept until a mail server has taken it, and is made under the view of the one that it is for.

mod address;
pub mod compose;
mod controller_conf;
mod digests;
mod holds;
mod job_mail_sender;
mod mail_prog;
pub mod mailer;
mod message;
mod outbox;
mod program;
mod smtp;
mod statements;
mod transport;
mod undelivered;
mod warnings;

pub use self::{
    digests::digests,
    holds::holds,
    job_mail_sender::JobMailSender,
    mail_prog::mail_prog,
    mailer::probe,
    outbox::{Delivery, Outbox, send_test},
    statements::statements,
    warnings::warnings,
};
