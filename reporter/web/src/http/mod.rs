//! HTTP: admits a request, waits for its turn, and has a thread of its own make the answer.

mod api;
mod body;
mod connections;
mod guard;
mod listener;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body as _, Incoming},
    header::{self, HeaderValue},
};
use sledger_draw::html::links::Params;
use sledger_record::Text;
use sledger_site::limiter::{Limiter, Limits};
use tokio::{runtime, sync::oneshot, task::spawn_blocking, time::timeout};

pub use self::listener::{Endpoint, parse_base};
use self::{
    body::Body,
    guard::{Admitted, Guard, Peer, Refusal, TOKEN},
};
use super::{
    Portal, downloads,
    pages::{self, Reply},
    request_context::Asked,
};
use crate::frame::ASSETS;

const LONGEST_URL: usize = 8 << 10;
/// With the wait for a turn.
const PAGE_TIME: Duration = Duration::from_secs(30);
const DOWNLOAD_TIME: Duration = Duration::from_secs(15 * 60);

/// A proxy may take no more than 4 KiB of headers.
const MOST_CAVEAT_HEADERS: usize = 8;
const LONGEST_CAVEAT_HEADER: usize = 300;

/// The number of connections is limited already.
const PAGES: Limits =
    Limits { what: "pages", running_each: 2, running: 4, present_each: 64, present: usize::MAX };
const DOWNLOADS: Limits = Limits { what: "downloads", running_each: 1, running: 2, present_each: 4, ..PAGES };

const TEXT: &str = "text/plain; charset=utf-8";
const ALWAYS_SENT: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

const TOO_MANY: Refusal =
    (StatusCode::TOO_MANY_REQUESTS, "You have too many requests under way. Try again shortly.");
const TOO_SLOW: Refusal = (
    StatusCode::SERVICE_UNAVAILABLE,
    "This took longer than the limit. Try again, or ask for a shorter period.",
);
const FAULT: Refusal = (StatusCode::INTERNAL_SERVER_ERROR, "The portal failed; its log says why.");

struct Server {
    portal: Portal,
    guard: Guard,
    /// These bound the memory, and keep one user from taking every thread.
    pages: Arc<Limiter<Option<Text>>>,
    downloads: Arc<Limiter<Option<Text>>>,
    token_checks: Arc<Limiter<Option<Text>>>,
}

/// Returns only if it cannot start.
pub fn serve(endpoint: Endpoint, portal: Portal) -> Result<()> {
    // Huge pages would double the memory of the threads. A kernel that refuses has none to give.
    let _ = nix::sys::prctl::set_thp_disable(true);
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    endpoint.announce(&portal.base)?;
    let [pages, downloads, token_checks] = [PAGES, DOWNLOADS, api::TOKEN_CHECKS].map(Limiter::new);
    let server = Arc::new(Server { portal, guard: endpoint.guard, pages, downloads, token_checks });
    runtime.block_on(connections::accept(endpoint.listener, server))
}

fn response(status: StatusCode, kind: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    for (name, value) in ALWAYS_SENT.into_iter().chain([("content-type", kind)]) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn with(mut response: Response<Body>, name: header::HeaderName, value: &str) -> Response<Body> {
    response.headers_mut().extend(HeaderValue::from_str(value).ok().map(|value| (name, value)));
    response
}

fn refused((status, reason): Refusal) -> Response<Body> {
    with_advice(response(status, TEXT, Body::whole(format!("{reason}\n"))), "Basic realm=\"sledger web\"")
}

/// Adds the header that its status calls for.
fn with_advice(response: Response<Body>, challenge: &str) -> Response<Body> {
    match response.status() {
        StatusCode::UNAUTHORIZED => with(response, header::WWW_AUTHENTICATE, challenge),
        StatusCode::METHOD_NOT_ALLOWED => with(response, header::ALLOW, "GET, HEAD"),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            with(response, header::RETRY_AFTER, "5")
        }
        _ => response,
    }
}

fn redirect(url: &str) -> Response<Body> {
    with(response(StatusCode::SEE_OTHER, TEXT, Body::whole("")), header::LOCATION, url)
}

fn check_form(request: &Request<Incoming>) -> Result<(), Refusal> {
    let uri = request.uri();
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        Err((StatusCode::METHOD_NOT_ALLOWED, "The portal only shows, and changes nothing."))
    } else if !request.body().is_end_stream() {
        Err((StatusCode::PAYLOAD_TOO_LARGE, "A request may have no body."))
    } else if uri.path().len() + uri.query().unwrap_or_default().len() > LONGEST_URL {
        Err((StatusCode::URI_TOO_LONG, "A URL may have 8 KiB at most."))
    } else {
        Ok(())
    }
}

impl Server {
    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Peer,
        is_known: &AtomicBool,
    ) -> Response<Body> {
        if self.path_of(&request).is_some_and(|path| path.split('/').next() == Some(crate::api::TOP)) {
            return self.respond_in_json(request, peer, is_known).await;
        }
        let Admitted { user, next_url, .. } = match self.guard.admit(&request, peer) {
            Ok(admitted) => admitted,
            Err(refusal) => return refused(refusal),
        };
        is_known.store(true, Ordering::Relaxed);
        match next_url {
            Some(url) => redirect(&url),
            None => self.route(request, user).await.unwrap_or_else(refused),
        }
    }

    /// After the base, with no slash at either end.
    fn path_of<'a>(&self, request: &'a Request<Incoming>) -> Option<&'a str> {
        let path = request.uri().path().strip_prefix(&self.portal.base)?;
        (path.is_empty() || path.starts_with('/')).then(|| path.trim_matches('/'))
    }

    async fn route(
        self: Arc<Self>,
        request: Request<Incoming>,
        user: Option<Text>,
    ) -> Result<Response<Body>, Refusal> {
        check_form(&request)?;
        let query = request.uri().query().unwrap_or_default();
        let path = self.path_of(&request).ok_or((StatusCode::NOT_FOUND, "There is no such page."))?;
        if let Some((_, kind, content)) = ASSETS.iter().find(|(name, ..)| *name == path) {
            let asset = response(StatusCode::OK, kind, Body::whole(content.concat()));
            // Its URL changes with its content.
            return Ok(with(asset, header::CACHE_CONTROL, "private, max-age=86400"));
        }
        let params = Params::parse(query).without(&[TOKEN]);
        let asked = |time| Asked {
            path: path.to_owned(),
            params,
            user,
            has_token: false,
            deadline: Instant::now() + time,
        };
        match path.strip_prefix("csv/").and_then(|file| file.strip_suffix(".csv")) {
            Some(command) => self.download(command.to_owned(), asked(DOWNLOAD_TIME)).await,
            None => timeout(PAGE_TIME, self.page(asked(PAGE_TIME))).await.map_err(|_| TOO_SLOW)?,
        }
    }

    async fn page(self: Arc<Self>, asked: Asked) -> Result<Response<Body>, Refusal> {
        let turn = self.pages.join(asked.user.clone()).map_err(|_| TOO_MANY)?.turn().await;
        // The turn lasts as long as the work, even if the client leaves.
        let answer = spawn_blocking(move || (pages::answer(&self.portal, &asked), turn).0);
        Ok(match answer.await.map_err(|_| FAULT)? {
            Reply::Page(status, html) => response(status, "text/html; charset=utf-8", Body::whole(html)),
            Reply::Elsewhere(url) => redirect(&url),
        })
    }

    async fn download(self: Arc<Self>, command: String, asked: Asked) -> Result<Response<Body>, Refusal> {
        let turn = self.downloads.join(asked.user.clone()).map_err(|_| TOO_MANY)?.turn();
        let turn = timeout(PAGE_TIME, turn).await.map_err(|_| TOO_SLOW)?;
        let (mut pipe, begun) = Body::piped();
        let disposition = format!("attachment; filename=\"{command}.csv\"");
        let (announce, mut announced) = oneshot::channel();
        let writer = spawn_blocking(move || {
            let _turn = turn;
            downloads::write(&self.portal, &asked, &command, &mut pipe, |caveats| {
                drop(announce.send(caveats))
            })?;
            anyhow::Ok(pipe.finish()?)
        });
        if let Some(body) = begun.await {
            let mut file = response(StatusCode::OK, "text/csv; charset=utf-8", body);
            for caveat in announced.try_recv().unwrap_or_default().iter().take(MOST_CAVEAT_HEADERS) {
                let plain = caveat
                    .chars()
                    .map(|c| if c.is_ascii_graphic() { c } else { ' ' })
                    .take(LONGEST_CAVEAT_HEADER);
                file.headers_mut().append(
                    "sledger-caveat",
                    HeaderValue::try_from(String::from_iter(plain)).map_err(|_| FAULT)?,
                );
            }
            return Ok(with(file, header::CONTENT_DISPOSITION, &disposition));
        }
        let (status, reason) =
            pages::describe_to_program(&writer.await.map_err(|_| FAULT)?.err().ok_or(FAULT)?);
        Ok(response(status, TEXT, Body::whole(reason + "\n")))
    }
}
