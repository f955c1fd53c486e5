//! Who gets through to a port.

use arrow_flight::Empty;
use arrow_flight::flight_service_client::FlightServiceClient;
use reqwest::Method;
use rillway::{Error, Registry};
use rillway_server::{Access, Server, limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;
use tonic::service::Routes;
use tonic::transport::Endpoint;

use crate::http::Api;

const TOKEN: &str = "0123456789abcdef";
/// `user:` and the token, in Base64 without padding, as Flight's Go client sends it.
const BASIC: &str = "Basic dXNlcjowMTIzNDU2Nzg5YWJjZGVm";

fn guarded() -> Access {
    Access::default().with_token(&format!("{TOKEN}\n")).unwrap()
}

async fn api(access: Access) -> Api {
    Api::of(&Server::read_only(Registry::default()), access).await
}

async fn status(api: &Api, method: Method, path: &str, headers: &[(&str, &str)]) -> u16 {
    let request =
        headers.iter().fold(api.request(method, path), |request, (name, value)| request.header(*name, *value));
    request.body(r#"{"sql": "SHOW QUERIES"}"#).send().await.unwrap().status().as_u16()
}

/// The first line of the answer to `request`, or nothing if the connection is closed.
async fn first_line(stream: &mut TcpStream, request: &str) -> String {
    let mut answer = [0; 12];
    let talk = async {
        stream.write_all(request.as_bytes()).await?;
        stream.read_exact(&mut answer).await
    };
    talk.await.map(|_| String::from_utf8_lossy(&answer).into_owned()).unwrap_or_default()
}

#[tokio::test]
async fn any_address_but_loopback_is_refused_without_a_token() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        let refusal = Access::default().bind(address).await.unwrap_err();
        assert!(matches!(refusal, Error::Refused(reason) if reason.contains("needs a token")));
    }
    let port = Access::default().bind("0").await.unwrap();
    assert!(port.address().ip().is_loopback());
    for (address, words) in [(&*port.address().to_string(), "cannot listen"), ("127.0.0.1", "is no address")] {
        assert!(Access::default().bind(address).await.unwrap_err().to_string().contains(words));
    }
}

#[test]
fn a_weak_token_and_a_wrong_certificate_are_refused() {
    for token in ["", "short", "sixteen or more, with spaces"] {
        assert!(Access::default().with_token(token).is_err());
    }
    assert!(Access::default().with_tls(b"text", b"text").unwrap_err().to_string().contains("Give it in PEM"));
    assert!(!format!("{:?}", guarded()).contains(TOKEN));
}

#[tokio::test]
async fn with_a_token_only_health_is_open() {
    let api = api(guarded()).await;
    assert_eq!(status(&api, Method::GET, "/health", &[]).await, 200);
    for path in ["/", "/metrics", "/api/queries", "/health/../api/queries", "/nothing"] {
        assert_eq!(status(&api, Method::GET, path, &[]).await, 401);
    }
    let bearer = format!("bearer {TOKEN}");
    for (shown, expected) in [
        (&*bearer, 200),
        (BASIC, 200),
        (&bearer[..bearer.len() - 1], 401),
        (&format!("{bearer}0"), 401),
        (TOKEN, 401),
        ("Basic dXNlcjo=", 401),
    ] {
        let headers = [("authorization", shown), ("host", "rillway.example")];
        assert_eq!(status(&api, Method::GET, "/api/queries", &headers).await, expected, "{shown}");
    }
    let challenge = api.request(Method::GET, "/").send().await.unwrap();
    assert!(challenge.headers()["www-authenticate"].to_str().unwrap().starts_with("Basic"));
}

#[tokio::test]
async fn a_page_of_another_site_cannot_drive_or_frame_it() {
    let api = api(Access::default()).await;
    let (json, own) = (("content-type", "application/json; charset=utf-8"), format!("http://{}", api.address));
    for (headers, expected) in [
        (&[json][..], 200),
        (&[json, ("origin", &own)], 200),
        (&[json, ("host", "localhost:1"), ("sec-fetch-site", "same-origin")], 200),
        (&[json, ("host", "[::1]:1")], 200),
        (&[json, ("host", "other.example"), ("origin", "http://other.example")], 403),
        (&[json, ("host", "127.0.0.1.other.example")], 403),
        (&[json, ("origin", "http://other.example")], 403),
        (&[json, ("origin", "http://127.0.0.1:1")], 403),
        (&[json, ("origin", "null")], 403),
        (&[json, ("sec-fetch-site", "same-site"), ("sec-fetch-dest", "document")], 403),
        (&[("content-type", "text/plain; application/json")], 415),
        (&[], 415),
    ] {
        assert_eq!(status(&api, Method::POST, "/api/sql", headers).await, expected, "{headers:?}");
    }
    for (destination, expected) in [("document", 200), ("iframe", 403), ("script", 403)] {
        let headers = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", destination)];
        assert_eq!(status(&api, Method::GET, "/api/queries", &headers).await, expected);
    }
    let headers = api.request(Method::GET, "/nothing").send().await.unwrap().headers().clone();
    assert!(headers["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));
    assert!(!headers.contains_key("access-control-allow-origin"));
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused_whether_or_not_its_length_is_given() {
    let api = api(Access::default()).await;
    let (head, size) =
        ("POST /api/sql HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n", limits::BODY_BYTES + 1);
    for rest in [
        format!("content-length: {size}\r\n\r\n"),
        format!("transfer-encoding: chunked\r\n\r\n{size:x}\r\n{}", " ".repeat(size)),
    ] {
        let mut stream = TcpStream::connect(&api.address).await.unwrap();
        assert_eq!(first_line(&mut stream, &format!("{head}{rest}")).await, "HTTP/1.1 413");
    }
}

#[tokio::test]
async fn connections_past_the_limit_are_closed_until_one_ends() {
    let api = api(Access::default()).await;
    let ask = async || {
        let mut stream = TcpStream::connect(&api.address).await.unwrap();
        let line = first_line(&mut stream, "GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
        (line == "HTTP/1.1 200").then_some(stream)
    };
    let mut open = Vec::new();
    for _ in 0..limits::CONNECTIONS {
        open.push(ask().await.unwrap());
    }
    assert!(ask().await.is_none());
    open.pop();
    let served_again = async { while ask().await.is_none() {} };
    tokio::time::timeout(limits::REQUEST_TIME / 2, served_again).await.unwrap();
}

#[tokio::test]
async fn grpc_follows_the_same_rule() {
    let port = guarded().bind("0").await.unwrap();
    let endpoint = Endpoint::try_from(format!("http://{}", port.address())).unwrap();
    tokio::spawn(port.serve_grpc(Routes::default()));
    let mut client = FlightServiceClient::new(endpoint.connect().await.unwrap());
    let bearer = format!("Bearer {TOKEN}");
    // The port has no service, so that is what a call which gets through is told.
    for (headers, expected) in [
        (&[][..], Code::Unauthenticated),
        (&[("authorization", "Bearer 0123456789abcdeg")], Code::Unauthenticated),
        (&[("authorization", &*bearer)], Code::Unimplemented),
        (&[("authorization", BASIC)], Code::Unimplemented),
        (&[("authorization", &*bearer), ("origin", "https://other.example")], Code::PermissionDenied),
    ] {
        let mut request = tonic::Request::new(Empty {});
        for (name, value) in headers {
            request.metadata_mut().insert(*name, value.parse().unwrap());
        }
        let status = client.list_actions(request).await.unwrap_err();
        assert_eq!(status.code(), expected, "{headers:?}");
        let told = status.metadata().get("authorization").map(|value| value.to_str().unwrap());
        assert_eq!(told, (headers == [("authorization", BASIC)]).then_some(&*bearer));
    }
}
