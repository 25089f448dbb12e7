//! Decides whether a request gets anything, and for whom.

use std::net::IpAddr;

use anyhow::Result;
use hyper::{
    Request, StatusCode,
    header::{COOKIE, HOST, HeaderName},
    http::uri::Authority,
};
use nix::unistd::{Uid, gethostname};
use sledger_record::Text;
use subtle::ConstantTimeEq;

/// The secret's name in a URL.
pub const TOKEN: &str = "token";
const LONGEST_USER_NAME: usize = 256;

pub enum Guard {
    /// On a port that other users can reach.
    Secret { secret: String, cookie: String, hosts: Vec<String> },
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
    /// For the browser to keep, so that no link needs the secret.
    pub cookie: Option<String>,
}

pub type Refusal = (StatusCode, &'static str);

fn own_names(typed: Option<&str>) -> Vec<String> {
    let own = gethostname().ok().and_then(|name| name.into_string().ok());
    own.into_iter().chain(["localhost"].into_iter().chain(typed).map(String::from)).collect()
}

impl Guard {
    pub fn with_secret(port: u16, typed_host: Option<&str>) -> Result<Self> {
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|error| anyhow::anyhow!("cannot make a secret: {error}"))?;
        let secret = random.iter().map(|byte| format!("{byte:02x}")).collect();
        // Cookies know no ports, and a user may have several portals.
        Ok(Self::Secret { secret, cookie: format!("sledger-{port}"), hosts: own_names(typed_host) })
    }

    pub fn of_private_socket() -> Self {
        Self::Private { hosts: own_names(None) }
    }

    /// What the first URL needs after its path.
    pub fn query(&self) -> String {
        if let Self::Secret { secret, .. } = self { format!("?{TOKEN}={secret}") } else { String::new() }
    }

    pub fn admit<B>(&self, request: &Request<B>, peer: Peer, base: &str) -> Result<Admitted, Refusal> {
        if let Self::Secret { hosts, .. } | Self::Private { hosts } = self
            && !is_for_this_host(request, hosts, peer)
        {
            return Err((StatusCode::FORBIDDEN, "This portal does not answer to that host name."));
        }
        match self {
            Self::Secret { secret, cookie, .. } => {
                let is_secret = |given: &str| bool::from(given.as_bytes().ct_eq(secret.as_bytes()));
                let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
                if query.any(|(name, value)| name == TOKEN && is_secret(&value)) {
                    let path = if base.is_empty() { "/" } else { base };
                    let cookie = format!("{cookie}={secret}; Path={path}; HttpOnly; SameSite=Lax");
                    return Ok(Admitted { user: None, cookie: Some(cookie) });
                }
                let lists =
                    request.headers().get_all(COOKIE).into_iter().filter_map(|list| list.to_str().ok());
                let mut cookies =
                    lists.flat_map(|list| list.split(';')).filter_map(|it| it.trim().split_once('='));
                cookies.any(|(name, value)| name == cookie && is_secret(value)).then(Admitted::default).ok_or((
                    StatusCode::FORBIDDEN,
                    "This portal is one user's own. If it is yours, open the URL that `sledger web` printed.",
                ))
            }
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
                user.map(|user| Admitted { user: Some(user), cookie: None })
                    .ok_or((StatusCode::FORBIDDEN, "The site's proxy did not name exactly one user."))
            }
        }
    }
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
