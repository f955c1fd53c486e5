use arrow_flight::FlightDescriptor;
use rillway_storage::Folder;

use crate::fixture::*;

#[tokio::test]
async fn a_bare_port_is_on_loopback_and_any_other_address_needs_a_token() {
    for listen in ["8815", ":8815", "localhost:8815", "127.0.0.1:8815"] {
        assert_eq!(source(listen, &numbered(), &[]).await.unwrap().describe(), "flight 127.0.0.1:8815");
    }
    assert!(source("[::1]:8815", &numbered(), &[]).await.is_ok());
    // Making a source binds nothing.
    for listen in ["0.0.0.0:8815", "[::]:8815"] {
        assert_fails(source(listen, &numbered(), &[]).await, "needs a token");
        assert_fails(source(listen, &numbered(), &[("token", "")]).await, "not empty");
        assert!(!source(listen, &numbered(), &[("token", "secret")]).await.unwrap().describe().contains("secret"));
    }
    for listen in ["0", "65536", "127.0.0.1", "host:1"] {
        assert_fails(source(listen, &numbered(), &[]).await, "It must be a port");
    }
}

#[tokio::test]
async fn files_that_are_no_certificate_and_key_are_refused() {
    let file = "README.md";
    let with = async |options| source(8815, &numbered(), options).await;
    assert_fails(with(&[("tls_key", file)]).await, "needs both");
    assert_fails(source(8815, &numbered(), &[("tls_key", "nothing.pem")]).await, "the file that `tls_key` names");
    assert_fails(source(8815, &numbered(), &[("tls_key", file), ("tls_certificate", file)]).await, "as PEM files");
}

#[tokio::test]
async fn only_the_whole_token_lets_a_client_in() {
    let port = port();
    let source = in_folder(source(port, &numbered(), &[("token", "secret")]).await, &Folder::memory());
    let _cursor = source.open(None).await.unwrap();
    let ask = async |header: Option<&str>| {
        let mut client = client(port);
        header.into_iter().for_each(|header| client.add_header("authorization", header).unwrap());
        client.get_schema(FlightDescriptor::new_path(vec![])).await
    };
    for header in [None, Some("secret"), Some("Bearer secre"), Some("Bearer secrets"), Some("Bearer Secret")] {
        assert_fails(ask(header).await, "the token is missing or wrong");
    }
    assert_eq!(ask(Some("Bearer secret")).await.unwrap(), numbered());
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let source = in_folder(source(address, &numbered(), &[]).await, &Folder::memory());
    assert_fails(source.open(None).await, &format!("cannot listen on {address}"));
}
