//! A request of the API: its token is checked, and it then takes its turn as a page does.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use hyper::{Request, Response, StatusCode, body::Incoming};
use sledger_draw::html::links::Params;
use sledger_record::Text;
use sledger_site::{limiter::Limits, names};
use tokio::{task::spawn_blocking, time::timeout};

use super::{
    FAULT, PAGE_TIME, Server, TOO_MANY, TOO_SLOW,
    body::Body,
    check_form,
    guard::{Admitted, Guard, Peer, Refusal, TOKEN},
    response, with_advice,
};
use crate::{api, pages, request_context::Asked};

/// Anyone can cause these, so they have turns of their own, and keep no page waiting.
pub const TOKEN_CHECKS: Limits =
    Limits { what: "checks of tokens", running_each: 1, running: 1, present_each: 256, present: 256 };

struct Failure(StatusCode, String);

impl From<Refusal> for Failure {
    fn from((status, reason): Refusal) -> Self {
        Self(status, reason.into())
    }
}

impl Server {
    pub(super) async fn respond_in_json(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Peer,
        is_known: &AtomicBool,
    ) -> Response<Body> {
        let answer = timeout(PAGE_TIME, self.answer(request, peer, is_known)).await;
        let answer = answer.unwrap_or_else(|_| Err(TOO_SLOW.into()));
        let (status, json) = answer.unwrap_or_else(|Failure(status, reason)| (status, api::failure(&reason)));
        with_advice(response(status, "application/json", Body::whole(json)), "Bearer realm=\"sledger\"")
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Peer,
        is_known: &AtomicBool,
    ) -> Result<(StatusCode, Vec<u8>), Failure> {
        let deadline = Instant::now() + PAGE_TIME;
        let Admitted { user, token, .. } = self.guard.admit_to_api(&request, peer)?;
        check_form(&request)?;
        let has_token = token.is_some();
        let user = match token {
            Some(token) => Arc::clone(&self).user_with(token, deadline).await?,
            None => user,
        };
        is_known.store(true, Ordering::Relaxed);

        let (path, query) =
            (self.path_of(&request).unwrap_or_default(), request.uri().query().unwrap_or_default());
        let asked = Asked { path: path.into(), params: Params::parse(query), user, has_token, deadline };
        let query =
            Vec::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned().filter(|it| it.0 != TOKEN));
        let turn = self.pages.join(asked.user.clone()).map_err(|_| TOO_MANY)?.turn().await;
        // The turn lasts as long as the work, even if the client leaves.
        Ok(spawn_blocking(move || (api::answer(&self.portal, &asked, &query), turn).0)
            .await
            .map_err(|_| FAULT)?)
    }

    /// `None` for the user who runs the portal. Only a site's portal takes the tokens of others.
    async fn user_with(self: Arc<Self>, token: String, deadline: Instant) -> Result<Option<Text>, Failure> {
        let turn = self.token_checks.join(None).map_err(|_| TOO_MANY)?.turn().await;
        let check = move || {
            let _turn = turn;
            let holder = self.portal.source.holder_of(&token, deadline).map_err(|error| {
                match pages::describe_to_program(&error) {
                    (status @ StatusCode::UNAUTHORIZED, reason) => Failure(status, reason),
                    // The cause may name hosts and paths, and nobody has shown a right to those yet.
                    _ => (
                        StatusCode::SERVICE_UNAVAILABLE,
                        "The token cannot be checked; the portal's log says why.",
                    )
                        .into(),
                }
            })?;
            match self.guard {
                Guard::Header(_) => Ok(Some(holder.name.ok_or(FAULT)?)),
                _ if holder == names::me() => Ok(None),
                _ => {
                    Err((StatusCode::FORBIDDEN, "This portal is one user's own, and the token is another's.")
                        .into())
                }
            }
        };
        spawn_blocking(check).await.map_err(|_| FAULT)?
    }
}
