//! The SMTP dialogue, one command at a time, since what a reply means depends on what it answers (RFC 5321, 4.3.2).

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lettre::{
    Address,
    transport::smtp::{
        Error, SMTP_PORT, SUBMISSION_PORT, SUBMISSIONS_PORT,
        authentication::{Credentials, DEFAULT_MECHANISMS},
        client::{SmtpConnection, TlsParameters},
        commands::{Data, Mail},
        extension::{ClientId, MailBodyParameter, MailParameter},
        response::{Response, Severity},
    },
};
use sledger_site::{input, settings::MailSettings};
use url::Url;

use crate::{address::Recipient, undelivered::Undelivered};

const PATIENCE: Duration = Duration::from_secs(60);

/// RFC 4954: the server wants a login first.
const NEEDS_LOGIN: u16 = 530;

/// How servers refuse the syntax of an address.
const BAD_ADDRESS: [u16; 3] = [501, 504, 553];

pub struct Relay {
    pub url: String,
    host: String,
    port: u16,
    tls: Tls,
    hello: ClientId,
    login: Option<Credentials>,
}

enum Tls {
    None,
    IfOffered(TlsParameters),
    Required(TlsParameters),
    FromTheStart(TlsParameters),
}

impl Relay {
    pub fn new(url: &str, mail: &MailSettings) -> Result<Self> {
        ensure!(
            !url.contains('@'),
            "everyone can read this file, so give a login by smtp_user and smtp_password_file"
        );
        let forms = "expected smtp://HOST:PORT, smtp://HOST:PORT?tls=required or smtps://HOST:PORT";
        let parts = Url::parse(url).context(forms)?;
        let host = parts.host_str().context(forms)?.trim_matches(['[', ']']).to_owned();
        let trust = || TlsParameters::new(host.clone());
        let (tls, usual_port) = match (parts.scheme(), parts.query()) {
            ("smtp", None) => (Tls::None, SMTP_PORT),
            ("smtp", Some("tls=opportunistic")) => (Tls::IfOffered(trust()?), SUBMISSION_PORT),
            ("smtp", Some("tls=required")) => (Tls::Required(trust()?), SUBMISSION_PORT),
            ("smtps", None | Some("tls=required")) => (Tls::FromTheStart(trust()?), SUBMISSIONS_PORT),
            _ => bail!(forms),
        };
        Ok(Self {
            url: url.into(),
            port: parts.port().unwrap_or(usual_port),
            hello: ClientId::Domain(nix::unistd::gethostname()?.to_string_lossy().into_owned()),
            login: login(mail, &tls)?,
            host,
            tls,
        })
    }

    /// Goes as far as is the same for every mail.
    pub fn probe(&self, from: &Address) -> Result<(), Undelivered> {
        self.begin(from, true).map(|mut connection| connection.abort())
    }

    pub fn send(&self, from: &Address, to: &Recipient, message: &[u8]) -> Result<(), Undelivered> {
        let mut connection = self.begin(from, message.is_ascii())?;
        let mut hand_over = || {
            let taken = Severity::PositiveCompletion;
            self.judge(connection.command(format_args!("RCPT TO:<{to}>\r\n")), taken, "RCPT TO", to)?;
            self.judge(connection.command(Data), Severity::PositiveIntermediate, "DATA", to)?;
            self.judge(connection.message(message), taken, "the end of DATA", to)
        };
        let outcome = hand_over();
        // A server that has fallen silent is not waited for again. This says QUIT, and hangs up.
        let _ = connection.set_timeout(Some(Duration::from_secs(1)));
        connection.abort();
        outcome
    }

    /// Up to `MAIL FROM`. Whatever fails here, with whatever code, is no fault of one mail.
    fn begin(&self, from: &Address, is_ascii: bool) -> Result<SmtpConnection, Undelivered> {
        let down =
            |stage: &str, error: Error| Undelivered::Down(format!("{}, at {stage}: {error}", self.url));
        let wrapper = if let Tls::FromTheStart(trust) = &self.tls { Some(trust) } else { None };
        let server = (self.host.as_str(), self.port);
        let mut connection = SmtpConnection::connect(server, Some(PATIENCE), &self.hello, wrapper, None)
            .map_err(|error| down("the greeting", error))?;
        match &self.tls {
            Tls::IfOffered(_) if !connection.can_starttls() => {}
            Tls::IfOffered(trust) | Tls::Required(trust) => {
                connection.starttls(trust, &self.hello).map_err(|error| down("STARTTLS", error))?;
            }
            Tls::None | Tls::FromTheStart(_) => {}
        }
        if let Some(login) = &self.login {
            connection.auth(DEFAULT_MECHANISMS, login).map_err(|error| down("AUTH", error))?;
        }
        let needs = [
            (!AsRef::<str>::as_ref(from).is_ascii()).then_some(MailParameter::SmtpUtfEight),
            (!is_ascii).then_some(MailParameter::Body(MailBodyParameter::EightBitMime)),
        ];
        let sender = Mail::new(Some(from.clone()), needs.into_iter().flatten().collect());
        connection.command(sender).map_err(|error| down("MAIL FROM", error))?;
        Ok(connection)
    }

    /// From `RCPT TO` on, a failure may be this mail's alone, and so holds up no other.
    fn judge(
        &self,
        reply: Result<Response, Error>,
        due: Severity,
        stage: &str,
        to: &Recipient,
    ) -> Result<(), Undelivered> {
        let cause = |what: &dyn std::fmt::Display| format!("{}, at {stage} for {to}: {what}", self.url);
        let error = match reply {
            Ok(reply) if reply.code().severity == due => return Ok(()),
            Ok(reply) => {
                return Err(Undelivered::Deferred(cause(&format!("unexpected reply {}", reply.code()))));
            }
            Err(error) => error,
        };
        Err(match error.status().filter(|_| error.is_permanent()).map(u16::from) {
            None | Some(NEEDS_LOGIN) => Undelivered::Deferred(cause(&error)),
            Some(code) if BAD_ADDRESS.contains(&code) && !to.has_domain() => {
                Undelivered::Deferred(cause(&error) + "; set `domain` in [mail]")
            }
            Some(_) => Undelivered::permanent(&error.to_string(), cause(&error)),
        })
    }
}

fn login(mail: &MailSettings, tls: &Tls) -> Result<Option<Credentials>> {
    let (user, file) = match (&mail.smtp_user, &mail.smtp_password_file) {
        (None, None) => return Ok(None),
        (Some(user), Some(file)) => (user, file),
        _ => bail!("a login needs both smtp_user and smtp_password_file"),
    };
    let has_tls = matches!(tls, Tls::Required(_) | Tls::FromTheStart(_));
    ensure!(has_tls, "a password is sent only over TLS: add ?tls=required, or use smtps://");
    let password =
        input::read_settings_text(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(Some(Credentials::new(user.clone(), password.trim_end_matches(['\r', '\n']).into())))
}
