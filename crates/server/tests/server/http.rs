//! The JSON API.

use reqwest::{Client, Method, RequestBuilder};
use rillway::{Job, RunOptions};
use rillway_server::{Access, Server};
use serde_json::{Value, json};

use crate::rig::{Rig, registry};

pub(crate) struct Api {
    pub(crate) address: String,
    client: Client,
}

impl Api {
    pub(crate) async fn of(server: &Server, access: Access) -> Self {
        let (port, server) = (access.bind("0").await.unwrap(), server.clone());
        let address = port.address().to_string();
        tokio::spawn(async move { server.serve_http(port).await });
        Self { address, client: Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap() }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.address))
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let request = self.request(method, path).header("content-type", "application/json").body(body.to_string());
        let response = request.send().await.unwrap();
        (response.status().as_u16(), serde_json::from_slice(&response.bytes().await.unwrap()).unwrap())
    }

    pub(crate) async fn get(&self, path: &str) -> (u16, Value) {
        self.call(Method::GET, path, Value::Null).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.call(Method::POST, path, body).await
    }
}

#[tokio::test]
async fn a_query_lives_its_whole_life_through_json() {
    let rig = Rig::new().await;
    let api = Api::of(&rig.server, Access::default()).await;
    let (sql, path) =
        (rig.job("out", "SELECT hour(timestamp_seconds(n)) + 0L FROM numbers"), "/api/queries/a%2F%3Cb%3E");
    let job = json!({ "sql": sql, "name": "a/<b>", "partitions": 1, "settings": { "time_zone": "Asia/Tokyo" } });
    assert_eq!(api.post("/api/queries", job).await.1["queries"][0]["status"], "running");
    rig.feed(0);
    rig.gets("out", &[9]).await;
    let (_, stopped) = api.post(&format!("{path}/stop"), json!({})).await;
    assert_eq!((&stopped["status"], &stopped["lastProgress"]["numInputRows"]), (&json!("stopped"), &json!(1)));
    let (_, shown) = api.get(path).await;
    assert_eq!((&shown["sql"], &shown["restarts"], &shown["error"]), (&json!(sql), &json!(0), &Value::Null));
    assert!(shown["plan"].as_str().unwrap().contains("numbers"));
    assert_eq!(api.get("/api/queries").await.1["queries"][0]["name"], "a/<b>");
    for action in ["start", "restart"] {
        assert_eq!(api.post(&format!("{path}/{action}"), json!({})).await.1["status"], "running");
    }
    assert_eq!(api.call(Method::DELETE, path, Value::Null).await.0, 200);
    assert_eq!(api.get(path).await.0, 404);
    assert_eq!(api.post(&format!("{path}/stop"), json!({})).await.0, 404);
}

#[tokio::test]
async fn a_wrong_request_is_told_why() {
    let rig = Rig::new().await;
    let api = Api::of(&rig.server, Access::default()).await;
    for (path, body, status, words) in [
        ("/api/queries", json!({ "sql": "", "triger": "once" }), 400, "unknown field `triger`"),
        ("/api/queries", json!({ "sql": rig.job("out", "SELECT m FROM numbers") }), 400, "`m`"),
        ("/api/sql", json!({}), 400, "missing field `sql`"),
        ("/api/sql", json!({ "sql": "SHOW QUERIES", "limit": 10_001 }), 400, "at most 10000"),
        ("/api/nothing", json!({}), 404, "nothing at this path"),
        ("/health", json!({}), 405, "another method"),
    ] {
        let (given, answer) = api.post(path, body).await;
        assert!(given == status && answer["error"].as_str().unwrap().contains(words), "{given} {answer}");
    }
}

#[tokio::test]
async fn a_read_only_server_shows_a_job_and_lets_no_client_change_anything() {
    let rig = Rig::new().await;
    let server = Server::read_only(registry(&rig.probes));
    let job = Job::load(&rig.copy("out"), "job.sql", server.registry().clone(), Vec::new()).await.unwrap();
    let handles = server.attach_job(job, RunOptions::default()).await.unwrap();
    let api = Api::of(&server, Access::default()).await;
    assert_eq!(api.get("/api/server").await.1["readOnly"], true);
    assert_eq!(api.post("/api/sql", json!({ "sql": "SHOW QUERIES" })).await.1["rows"][0][1], "running");
    for (path, sql) in [
        ("/api/queries", rig.copy("other")),
        ("/api/sql", rig.copy("other")),
        ("/api/sql", "STOP QUERY out".to_owned()),
        ("/api/queries/out/stop", String::new()),
    ] {
        assert_eq!(api.post(path, json!({ "sql": sql })).await.0, 403);
    }
    assert_eq!(api.call(Method::DELETE, "/api/queries/out", Value::Null).await.0, 403);
    for sql in [&rig.copy("other"), "STOP QUERY out", "RESTART QUERY out", "DROP QUERY out"] {
        assert!(server.sql(sql).await.is_err());
    }
    assert!(handles[0].is_active() && server.queries().len() == 1);
}
