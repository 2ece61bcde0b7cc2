//! Accepts HTTP connections, holds them to their limits, and routes their requests.

use super::{Admin, page::Page, reports::Survey, scrape, stream::Stream};
use crate::runtime::{
    self, Task,
    net::{Listener, Socket},
};
use futures_util::{FutureExt, future::OptionFuture};
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS},
    server::conn::http1,
    service::service_fn,
};
use std::{collections::VecDeque, convert::Infallible, rc::Rc, time::Duration};

/// They are among the descriptors that `host` sets aside for this thread.
const CONNECTIONS_MAX: usize = 16;
/// For the one request of a connection, and its reply.
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(10);
const HEAD_BYTES_MAX: usize = 16 << 10;
const ERROR_PAUSE: Duration = Duration::from_millis(50);
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub(super) async fn serve(admin: Rc<Admin>, listener: Listener) {
    let mut open = VecDeque::<Task<()>>::new();
    loop {
        let Ok(accepted) = listener.accept().await else {
            runtime::sleep(ERROR_PAUSE).await;
            continue;
        };
        open.retain_mut(|connection| connection.now_or_never().is_none());
        // The oldest goes, so that idle connections cannot lock a scraper out.
        if open.len() == CONNECTIONS_MAX {
            open.pop_front();
        }
        open.push_back(runtime::spawn(converse(admin.clone(), accepted.into_socket())));
    }
}

async fn converse(admin: Rc<Admin>, socket: Socket) {
    let service = service_fn(|request| route(&admin, request).map(Ok::<_, Infallible>));
    let mut options = http1::Builder::new();
    options.keep_alive(false).half_close(true).max_buf_size(HEAD_BYTES_MAX).header_read_timeout(None);
    let connection = options.serve_connection(Stream::new(socket), service);
    if let Some(Err(error)) = runtime::timeout(CONNECTION_TIME_MAX, connection).await {
        tracing::debug!("An HTTP connection failed: {error}");
    }
}

async fn route(admin: &Admin, request: Request<Incoming>) -> Response<String> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut response = say(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let survey = || OptionFuture::from(admin.reports.get().map(|reports| reports.survey()));
    match request.uri().path() {
        "/metrics" => reply(StatusCode::OK, Page::CONTENT_TYPE, scrape::take(admin).await.into_text()),
        "/health" => verdict(survey().await.as_ref().and_then(Survey::ailment)),
        "/ready" => verdict(survey().await.map_or(Some("the node is starting".into()), |survey| survey.obstacle())),
        _ => say(StatusCode::NOT_FOUND, "no such page; try /metrics, /health or /ready"),
    }
}

fn verdict(trouble: Option<String>) -> Response<String> {
    match trouble {
        Some(trouble) => say(StatusCode::SERVICE_UNAVAILABLE, &trouble),
        None => say(StatusCode::OK, "ok"),
    }
}

fn say(status: StatusCode, line: &str) -> Response<String> {
    reply(status, PLAIN_TEXT, format!("{line}\n"))
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let response = Response::builder().status(status).header(CONTENT_TYPE, content_type);
    response.header(X_CONTENT_TYPE_OPTIONS, "nosniff").body(body).expect("the headers are valid")
}
