//! The web console: server-rendered HTML that reuses the logic of the API's routes. `docs/console.md`
//! describes it. Only the URLs of the front page and of a request are a stable interface.

mod answer;
mod arguments;
mod assurance;
mod background;
mod browser;
mod budgets;
mod chart;
mod editor;
mod fields;
mod full_view;
mod halts;
mod inbox;
mod invisible;
mod layout;
mod link;
mod log;
mod outcomes;
mod paths;
mod progress;
mod record_parts;
mod request;
mod rules;
mod sign_in;
mod single_sign_on;
mod standing;
mod story;
mod text;
mod timeline;
mod values;
mod viewer;

use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{any, get};
use axum::{Extension, Router};
use fields::Fields;
use futures_util::FutureExt;
use inbox::Tab;
use layout::{Frame, Page};

use super::Server;
use super::auth::{Caller, Permission};
use super::lanes::Lane;
use super::memory::Reservation;
use super::problem::{ApiResult, Code};
use super::rate::Peer;
use super::routes::{APPROVE, HALT, RESOLVE, SEE_APPROVALS, SEE_HALTS, SEE_LEDGER, SEE_LOG, VERIFY};
use super::table::RequestContext;
use crate::gate::Gate;

/// The header with which a live page polls for changes. Its value is the size of the log when the page was
/// rendered.
const SEEN: &str = "x-console-seen";

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const ASSETS: [(&str, &str, &str); 7] = [
    ("base.css", STYLE, include_str!("assets/base.css")),
    ("pages.css", STYLE, include_str!("assets/pages.css")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("draft.js", SCRIPT, include_str!("assets/draft.js")),
    ("link.js", SCRIPT, include_str!("assets/link.js")),
    ("live.js", SCRIPT, include_str!("assets/live.js")),
    ("times.js", SCRIPT, include_str!("assets/times.js")),
];

/// What one server keeps in memory. Everything else is in the store, so any server can answer.
#[derive(Default)]
pub(super) struct Console {
    link: Mutex<Option<link::Link>>,
    verifying: Arc<tokio::sync::Mutex<()>>,
}

/// A request from someone who is signed in.
struct View {
    context: RequestContext,
    /// The query of a `GET`, or the form of a `POST`.
    fields: Fields,
    csrf: String,
}

enum Reply {
    Page(Page),
    Redirect(String),
}

pub(super) fn router(server: &Arc<Server>) -> Router {
    let assets = ASSETS.into_iter().fold(Router::new(), |router, (name, kind, text)| {
        let asset = move || std::future::ready(([(header::CONTENT_TYPE, kind)], text));
        router.route(&format!("{}/assets/{name}", paths::HOME), get(asset))
    });
    assets
        .route("/", get(async || Redirect::to(paths::HOME)))
        .route("/console", any(handle))
        .route("/console/", any(handle))
        .route("/console/{*page}", any(handle))
        .layer(axum::middleware::map_response(browser::add_security_headers))
        .with_state(Arc::clone(server))
}

async fn handle(
    State(server): State<Arc<Server>>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Response {
    let answer = respond(&server, peer, request).await;
    answer.unwrap_or_else(|problem| {
        (problem.headers(), layout::failure(&server, problem).render(None)).into_response()
    })
}

async fn respond(server: &Arc<Server>, peer: Peer, request: Request) -> ApiResult<Response> {
    let (head, content) = request.into_parts();
    let posts = match head.method {
        Method::POST => browser::check_origin(server, &head.headers).map(|()| true)?,
        Method::GET | Method::HEAD => false,
        _ => return Err(Code::MethodNotAllowed.because("the console takes only GET and POST")),
    };
    let query = || head.uri.query().unwrap_or_default().as_bytes();
    if is_sign_in_path(head.uri.path()) {
        return route_sign_in(server, peer, &head, content).await;
    }
    let Some(secret) = browser::cookie(server, &head.headers).filter(|secret| !secret.is_empty()) else {
        return Ok(signed_out(&head));
    };
    let Some(caller) = signed_in(server, peer, &secret).await? else { return Ok(signed_out(&head)) };
    // The kill switch's page uses the control lane, as its form does, so that it opens even when the lane for
    // reads is full.
    let lane = if posts || head.uri.path() == paths::HALTS { Lane::Control } else { Lane::Reads };
    server.rate_limits.count(&caller, lane)?;
    let (form, memory) = match posts {
        true => server.body_reader.read(&caller, lane, content).await?,
        false => (query().to_vec(), Reservation::default()),
    };
    let id = head.uri.path().split('/').nth(3).unwrap_or_default().into();
    let context = RequestContext {
        server: Arc::clone(server),
        caller: Arc::new(caller),
        lane,
        id,
        memory: memory.clone(),
        trace: None,
        last_event_id: None,
    };
    memory.run(&server.tasks, respond_signed_in(context, head, form, secret).boxed()).await
}

/// Whether `path` is one of the addresses that need no sign-in.
fn is_sign_in_path(path: &str) -> bool {
    [paths::SIGN_IN, paths::SSO_START, paths::SSO_CALLBACK].contains(&path)
}

async fn route_sign_in(server: &Server, peer: Peer, head: &Parts, body: Body) -> ApiResult<Response> {
    let query = Fields::parse(head.uri.query().unwrap_or_default().as_bytes());
    match (&head.method, head.uri.path()) {
        (&Method::POST, paths::SIGN_IN) => {
            sign_in::submit(server, peer, head, &Fields::parse(&server.body_reader.read_sign_in(body).await?))
                .await
        }
        (_, paths::SIGN_IN) => Ok(sign_in::show(server, &query)),
        (&Method::GET, paths::SSO_START) => Ok(single_sign_on::start(server, &head.headers, &query).await),
        (&Method::GET, _) => Ok(single_sign_on::finish(server, peer, &head.headers, &query).await),
        _ => Err(Code::MethodNotAllowed.because("single sign-on takes only GET")),
    }
}

async fn respond_signed_in(
    context: RequestContext,
    head: Parts,
    form: Vec<u8>,
    secret: String,
) -> ApiResult<Response> {
    let view = View { context, fields: Fields::parse(&form), csrf: browser::csrf_token(&secret) };
    let posts = head.method == Method::POST;
    if posts && !browser::is_same_secret(view.fields.get("csrf"), &view.csrf) {
        return Ok(sign_in::out_of_date(&head));
    }
    if posts && head.uri.path() == "/console/sign-out" {
        let RequestContext { server, caller, .. } = &view.context;
        server.auth.sign_out(&caller.principal, &secret).await?;
        return Ok(browser::with_cookie(server, "", &sign_in::address(&head, Some("out"))));
    }
    serve(&view, &head).await
}

/// The caller whose cookie has this secret. An unknown secret counts as a failure for the address, but
/// returns `None` and never a rate-limit error, so that other people's failures cannot block the sign-in
/// form.
async fn signed_in(server: &Server, peer: Peer, secret: &str) -> ApiResult<Option<Caller>> {
    let check = async {
        let found = server.auth.signed_in(secret).await.transpose();
        found.ok_or_else(|| Code::Unauthenticated.because("sign in again"))
    };
    server.rate_limits.authenticate(peer, check).await.ok().transpose()
}

async fn serve(view: &View, head: &Parts) -> ApiResult<Response> {
    // The log's size is read first, so that any change made during rendering is noticed by the next poll.
    let size = view.context.at_gate(|gate, caller, _| Ok(caller.queries(gate).log_size()?)).await?;
    if head.headers.get(SEEN) == Some(&HeaderValue::from(size)) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let page = match route(view, head.method == Method::POST, head.uri.path()).await {
        Ok(Reply::Redirect(path)) => return Ok(Redirect::to(&path).into_response()),
        Ok(Reply::Page(page)) => page,
        Err(problem) if problem.code == Code::Unavailable => return Err(problem),
        Err(problem) => layout::failure(&view.context.server, problem),
    };
    Ok(page.render(Some(frame(view, size).await?)))
}

async fn frame(view: &View, log_size: u64) -> ApiResult<Frame<'_>> {
    let read = |gate: &Gate, caller: &Caller, _: &str| {
        let waiting = inbox::count_needing(gate, caller, layout::MOST_COUNTED + 1)?;
        Ok((waiting, caller.require(SEE_HALTS).is_ok() && !gate.halts()?.is_empty()))
    };
    let (waiting, halted) = view.context.at_gate(read).await?;
    Ok(Frame { view, log_size, waiting, halted })
}

/// Routes every page and form, and checks the permission that each requires.
async fn route(view: &View, posts: bool, path: &str) -> ApiResult<Reply> {
    let parts: Vec<_> = path.trim_end_matches('/').split('/').skip(2).collect();
    let with = |permission| view.context.caller.require(permission).map(|()| view);
    match (posts, parts.as_slice()) {
        (false, []) if !view.may(SEE_APPROVALS) => Ok(Reply::Redirect(paths::OUTCOMES.into())),
        (false, []) => inbox::list(with(SEE_APPROVALS)?, Tab::Waiting).await,
        (false, ["mine"]) => inbox::list(with(SEE_APPROVALS)?, Tab::NeedsYou).await,
        (false, ["answered"]) => inbox::list(with(SEE_APPROVALS)?, Tab::Answered).await,
        (false, ["requests", _]) => request::page(with(SEE_APPROVALS)?, None).await,
        (false, ["requests", _, "whole"]) => full_view::of_request(with(SEE_APPROVALS)?).await,
        (true, ["requests", _]) => request::submit(with(APPROVE)?).await,
        (false, ["standing"] | ["standing", _]) => standing::list(with(SEE_APPROVALS)?).await,
        (true, ["standing", _]) => standing::revoke(with(APPROVE)?).await,
        // After a refused answer the browser stays at the form's URL, so that URL also shows the list.
        (false, ["outcomes"] | ["outcomes", _]) => outcomes::list(with(SEE_LEDGER)?, None).await,
        (false, ["outcomes", _, "whole"]) => full_view::of_unknown_call(with(SEE_LEDGER)?).await,
        (true, ["outcomes", _]) => outcomes::resolve(with(RESOLVE)?).await,
        (false, ["budgets"]) => budgets::list(with(SEE_LEDGER)?).await,
        (false, ["halts"]) => halts::list(with(SEE_HALTS)?).await,
        (true, ["halts"]) => halts::switch(with(HALT)?).await,
        (false, ["log"]) => log::search(with(SEE_LOG)?).await,
        (false, ["runs", _]) => timeline::show(with(SEE_LOG)?).await,
        (false, ["calls", _]) => story::call(with(SEE_LOG)?).await,
        (false, ["records", _]) => story::record(with(SEE_LOG)?).await,
        (false, ["audit"]) => assurance::show(with(SEE_LOG)?).await,
        (true, ["audit"]) => assurance::verify(with(VERIFY)?).await,
        _ => Err(Code::NotFound.because("the console has no such page")),
    }
}

fn signed_out(head: &Parts) -> Response {
    if head.headers.contains_key(SEEN) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let why = (head.method == Method::POST).then_some("lost");
    Redirect::to(&sign_in::address(head, why)).into_response()
}

impl View {
    fn may(&self, permission: Permission) -> bool {
        self.context.caller.require(permission).is_ok()
    }

    /// The hidden CSRF field that every form must contain.
    fn csrf_field(&self) -> maud::Markup {
        maud::html! { input type="hidden" name="csrf" value=(self.csrf); }
    }
}
