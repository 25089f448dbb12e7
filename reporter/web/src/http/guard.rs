//! Decides whether a request gets anything, and for whom.
//!
//! A browser keeps the secret as the password of HTTP's Basic scheme, which it sends only to the port that asked for it.
//! A cookie would go to every port of the host, and so to other users' servers.

use std::net::IpAddr;

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use hyper::{
    Request, StatusCode,
    header::{ACCEPT, AUTHORIZATION, HOST, HeaderName},
    http::uri::Authority,
};
use nix::unistd::{Uid, gethostname};
use sledger_record::Text;
use subtle::ConstantTimeEq;

/// The secret's name in a URL.
pub const TOKEN: &str = "token";
/// How a token of the API begins. A site's login may send bearer tokens of its own.
const API_TOKEN: &str = "sledger_";
const LONGEST_USER_NAME: usize = 256;

pub enum Guard {
    /// On a port that other users can reach.
    Secret { secret: String, hosts: Vec<String> },
    /// On a socket that only this user can open. ssh may forward a port to it.
    Private { hosts: Vec<String> },
    /// The same, where OnDemand has checked the user and the host.
    Passenger,
    /// On a socket that only the site's proxy can open.
    Header(HeaderName),
}

/// What the kernel says of a connection.
#[derive(Clone, Copy)]
pub enum Peer {
    /// The address that was called.
    Tcp(IpAddr),
    Unix {
        uid: u32,
    },
}

#[derive(Default)]
pub struct Admitted {
    /// `None` for the user who runs the portal.
    pub user: Option<Text>,
    /// Where a browser goes instead, on its way from the first URL to one without the secret.
    pub next_url: Option<String>,
    /// A token of the API. It is yet to be checked, and then says who is asking.
    pub token: Option<String>,
}

pub type Refusal = (StatusCode, &'static str);

fn own_names(typed: Option<&str>) -> Vec<String> {
    let own = gethostname().ok().and_then(|name| name.into_string().ok());
    own.into_iter().chain(["localhost"].into_iter().chain(typed).map(String::from)).collect()
}

impl Guard {
    pub fn with_secret(typed_host: Option<&str>) -> Result<Self> {
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|error| anyhow::anyhow!("cannot make a secret: {error}"))?;
        let secret = random.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self::Secret { secret, hosts: own_names(typed_host) })
    }

    pub fn of_private_socket() -> Self {
        Self::Private { hosts: own_names(None) }
    }

    /// What the first URL needs after its path.
    pub fn query(&self) -> String {
        if let Self::Secret { secret, .. } = self { format!("?{TOKEN}={secret}") } else { String::new() }
    }

    /// A token stands in for the secret and for the proxy's login, and not for the checks of the host and the socket.
    pub fn admit_to_api<B>(&self, request: &Request<B>, peer: Peer) -> Result<Admitted, Refusal> {
        const NO_TOKEN: &str =
            "Send the header `Authorization: Bearer TOKEN`. `sledger token create` makes a token.";
        self.check_host(request, peer)?;
        let by_token = |token: &str| Ok(Admitted { token: Some(token.into()), ..Admitted::default() });
        match (self.admit(request, peer), credentials(request, "Bearer")) {
            (Err(refusal), _) if matches!(self, Self::Private { .. } | Self::Passenger) => Err(refusal),
            (_, Some(token)) if token.starts_with(API_TOKEN) => by_token(token),
            (Ok(admitted), _) => Ok(admitted),
            (Err(_), Some(_)) => {
                Err((StatusCode::UNAUTHORIZED, "The token is not one that `sledger token` made."))
            }
            (Err(_), None) => Err((StatusCode::UNAUTHORIZED, NO_TOKEN)),
        }
    }

    fn check_host<B>(&self, request: &Request<B>, peer: Peer) -> Result<(), Refusal> {
        if let Self::Secret { hosts, .. } | Self::Private { hosts } = self
            && !is_for_this_host(request, hosts, peer)
        {
            return Err((StatusCode::FORBIDDEN, "This portal does not answer to that host name."));
        }
        Ok(())
    }

    pub fn admit<B>(&self, request: &Request<B>, peer: Peer) -> Result<Admitted, Refusal> {
        self.check_host(request, peer)?;
        match self {
            Self::Secret { secret, .. } => admit_by_secret(request, secret),
            Self::Private { .. } | Self::Passenger => {
                matches!(peer, Peer::Unix { uid } if uid == 0 || uid == Uid::effective().as_raw())
                    .then(Admitted::default)
                    .ok_or((StatusCode::FORBIDDEN, "This portal is one user's own."))
            }
            Self::Header(header) => {
                // A proxy that adds to the client's header, and does not replace it, leaves two or a list.
                let is_name = |name: &&str| {
                    (1..=LONGEST_USER_NAME).contains(&name.len()) && !name.contains([',', ' ', '\t'])
                };
                let user = only(request, header).filter(is_name).map(Text::from);
                user.map(|user| Admitted { user: Some(user), ..Admitted::default() })
                    .ok_or((StatusCode::FORBIDDEN, "The site's proxy did not name exactly one user."))
            }
        }
    }
}

/// The first URL leads a browser to the same page with the password in its address, and an empty token. The browser is
/// challenged there, answers with the password, and is led on to the plain address. A program needs only the token.
fn admit_by_secret<B>(request: &Request<B>, secret: &str) -> Result<Admitted, Refusal> {
    const NOT_YOURS: &str =
        "This portal is one user's own. If it is yours, open the URL that `sledger web` printed.";
    let is_secret = |given: &[u8]| bool::from(given.ct_eq(secret.as_bytes()));
    let pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let (tokens, others): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| name == TOKEN);
    let has_token = tokens.iter().any(|(_, token)| is_secret(token.as_bytes()));
    let has_password = password(request).map(|password| is_secret(&password));
    match has_password {
        _ if has_token => {}
        Some(true) => {}
        // A page that was left open has an earlier portal's password, and must not make the browser ask for another.
        Some(false) if tokens.is_empty() => return Err((StatusCode::FORBIDDEN, NOT_YOURS)),
        _ => return Err((StatusCode::UNAUTHORIZED, NOT_YOURS)),
    }
    let is_browser = only(request, &ACCEPT).is_some_and(|kinds| kinds.contains("text/html"));
    if tokens.is_empty() || !is_browser {
        return Ok(Admitted::default());
    }
    let (mut query, mut login) = (form_urlencoded::Serializer::new(String::new()), String::new());
    query.extend_pairs(others);
    if has_password != Some(true) {
        query.append_pair(TOKEN, "");
        login = format!("sledger:{secret}@");
    }
    // An address without a host would keep the password of the one before it.
    let (host, path, query) =
        (only(request, &HOST).unwrap_or_default(), request.uri().path(), query.finish());
    let next_url = format!("//{login}{host}{path}{}{query}", if query.is_empty() { "" } else { "?" });
    Ok(Admitted { next_url: Some(next_url), ..Admitted::default() })
}

/// With any user name.
fn password<B>(request: &Request<B>) -> Option<Vec<u8>> {
    let pair = STANDARD.decode(credentials(request, "Basic")?).ok()?;
    Some(pair.splitn(2, |byte| *byte == b':').nth(1)?.to_vec())
}

fn credentials<'a, B>(request: &'a Request<B>, scheme: &str) -> Option<&'a str> {
    let (given, rest) = only(request, &AUTHORIZATION)?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
}

fn only<'a, B>(request: &'a Request<B>, header: &HeaderName) -> Option<&'a str> {
    let mut values = request.headers().get_all(header).into_iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// A page elsewhere can point its own name at this address. A tunnel may change the port, so that is not compared.
fn is_for_this_host<B>(request: &Request<B>, names: &[String], peer: Peer) -> bool {
    let is_ours = |authority: &Authority| match authority.host().trim_matches(['[', ']']).parse::<IpAddr>() {
        _ if authority.as_str().contains('@') => false,
        Ok(address) => {
            address.is_loopback() || matches!(peer, Peer::Tcp(own) if own.to_canonical() == address)
        }
        Err(_) => names.iter().any(|name| name.eq_ignore_ascii_case(authority.host())),
    };
    only(request, &HOST).and_then(|host| host.parse().ok()).is_some_and(|host| is_ours(&host))
        && request.uri().authority().is_none_or(is_ours)
}
