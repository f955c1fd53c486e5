//! The checks that each request passes before it reaches a route.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use subtle::ConstantTimeEq;
use tokio::time::timeout;
use tower::ServiceExt;

use crate::http::{HEALTH, Problem};
use crate::limits::{BODY_BYTES, REQUEST_TIME};

const NO_TOKEN: &str = "this server needs its token. Send the header `authorization: Bearer TOKEN`, or give the token \
                        as the password of any user";

/// What every HTTP answer carries. No other site may frame, embed or read one.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    Grpc,
}

#[derive(Clone)]
pub(super) struct Guard {
    pub(super) token: Option<Arc<str>>,
    pub(super) protocol: Protocol,
    pub(super) router: Router,
}

impl Guard {
    /// Whether the token is there, or none is asked for.
    pub(super) fn is_satisfied(&self, headers: &HeaderMap) -> bool {
        let Some(token) = &self.token else { return true };
        let mut shown = headers.get_all(header::AUTHORIZATION).iter().filter_map(shown_token);
        shown.any(|shown| shown.as_slice().ct_eq(token.as_bytes()).into())
    }

    pub(super) async fn answer(self, request: Request, has_token: bool) -> Response {
        match self.protocol {
            Protocol::Grpc => self.grpc(request, has_token).await,
            Protocol::Http => {
                let mut response = self.http(request, has_token).await.into_response();
                for (name, value) in HEADERS {
                    response.headers_mut().insert(name, HeaderValue::from_static(value));
                }
                if response.status() == StatusCode::UNAUTHORIZED {
                    // This makes a browser ask for the token.
                    let challenge = HeaderValue::from_static("Basic realm=\"rillway\"");
                    response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
                }
                response
            }
        }
    }

    async fn grpc(self, request: Request, has_token: bool) -> Response {
        if request.headers().contains_key(header::ORIGIN) {
            return tonic::Status::permission_denied("this port does not serve web pages").into_http();
        }
        if !has_token {
            return tonic::Status::unauthenticated(NO_TOKEN).into_http();
        }
        let scheme = text(request.headers(), "authorization").and_then(|value| value.split(' ').next());
        let logs_in = scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("basic"));
        let Ok(mut response) = self.router.oneshot(request).await;
        // A Flight client that logs in with a password expects to be told what to send from then on.
        let bearer = || HeaderValue::try_from(format!("Bearer {}", self.token.as_deref().unwrap_or("none"))).ok();
        if let Some(mut bearer) = logs_in.then(bearer).flatten() {
            bearer.set_sensitive(true);
            response.headers_mut().insert(header::AUTHORIZATION, bearer);
        }
        response
    }

    async fn http(self, request: Request, has_token: bool) -> Result<Response, Problem> {
        let (head, body) = request.into_parts();
        // Another site can point its own name at 127.0.0.1. With a token that gains it nothing.
        if self.token.is_none() && !text(&head.headers, "host").is_some_and(is_loopback) {
            let reason = "this server answers only to localhost and 127.0.0.1. Give it a token to use another name";
            return Err(Problem::new(StatusCode::FORBIDDEN, reason));
        }
        if is_from_another_site(&head.method, &head.headers) {
            return Err(Problem::new(StatusCode::FORBIDDEN, "a page of another site may not use this server"));
        }
        if !has_token && head.uri.path() != HEALTH {
            return Err(Problem::new(StatusCode::UNAUTHORIZED, NO_TOKEN));
        }
        // A browser sends this type to another site only with a leave that is never given.
        let kind = text(&head.headers, "content-type").and_then(|kind| kind.split(';').next()).unwrap_or_default();
        if head.method == Method::POST && !kind.trim().eq_ignore_ascii_case("application/json") {
            return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send `content-type: application/json`"));
        }
        let request = Request::from_parts(head, whole(body).await?);
        let Ok(response) = self.router.oneshot(request).await;
        Ok(response)
    }
}

async fn whole(body: Body) -> Result<Body, Problem> {
    let too_large =
        || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a request's body may have {} MiB", BODY_BYTES >> 20));
    if body.size_hint().lower() > BODY_BYTES as u64 {
        return Err(too_large());
    }
    match timeout(REQUEST_TIME, to_bytes(body, BODY_BYTES)).await {
        Ok(bytes) => bytes.map(Body::from).map_err(|_| too_large()),
        Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive in time")),
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn shown_token(authorization: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, value) = authorization.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            // Some Flight clients leave the padding out.
            let pair = STANDARD_NO_PAD.decode(value.trim().trim_end_matches('=')).ok()?;
            pair.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec)
        }
        _ => None,
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    })
}

/// A browser says where a request comes from, and no page can alter that. Other clients say nothing.
fn is_from_another_site(method: &Method, headers: &HeaderMap) -> bool {
    match text(headers, "sec-fetch-site") {
        Some("same-origin" | "none") => false,
        // A link to the page may be followed from anywhere.
        Some(_) => method != Method::GET || text(headers, "sec-fetch-dest") != Some("document"),
        None => text(headers, "origin").is_some_and(|origin| {
            let hosts = origin.split_once("://").map(|(_, host)| host).zip(text(headers, "host"));
            !hosts.is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
        }),
    }
}
