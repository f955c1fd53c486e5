//! What the service does with requests that PySpark cannot make. `tests/pyspark` has those that it can.

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use rillway::{Registry, STACK_BYTES};
use rillway_server::{Access, Server};
use rillway_spark_connect::{PythonConfig, limits, serve};
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

#[derive(Message)]
struct AnalyzeRequest {
    #[prost(string, tag = "1")]
    session_id: String,
    #[prost(bytes, tag = "4")]
    schema: Vec<u8>,
}

/// A message whose only field is `number`.
fn wrap(number: u32, message: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut bytes);
    encode_varint(message.len() as u64, &mut bytes);
    [&bytes, message].concat()
}

/// `SELECT 1` under `steps` limits.
fn limited(steps: usize) -> Vec<u8> {
    (0..steps).fold(wrap(10, &wrap(1, b"SELECT 1")), |input, _| wrap(8, &wrap(1, &input)))
}

/// Asks one server for the columns of each relation in turn.
fn analyze<const N: usize>(relations: [Vec<u8>; N]) -> Vec<Result<(), Status>> {
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build();
    runtime.unwrap().block_on(async {
        let (dir, port) = (tempfile::tempdir().unwrap(), Access::default().bind("127.0.0.1:0").await.unwrap());
        let channel = Channel::from_shared(format!("http://{}", port.address())).unwrap().connect_lazy();
        let server = Server::open(dir.path(), Registry::default()).await.unwrap();
        tokio::spawn(serve(server, port, PythonConfig::default()));
        let (mut client, mut answers) = (Grpc::new(channel), Vec::new());
        for relation in relations {
            let request =
                AnalyzeRequest { session_id: uuid::Uuid::new_v4().to_string(), schema: wrap(1, &wrap(1, &relation)) };
            let path = "/spark.connect.SparkConnectService/AnalyzePlan".parse().unwrap();
            client.ready().await.unwrap();
            let answer = client.unary(Request::new(request), path, ProstCodec::<_, ()>::default()).await;
            answers.push(answer.map(drop));
        }
        answers
    })
}

#[test]
fn a_plan_that_nests_too_deep_is_refused_and_the_server_goes_on() {
    let most = limits::NESTED_MESSAGES / 2;
    let answers = analyze([limited(10 * most), limited(most - 5), limited(60)]);
    let refusal = answers[0].as_ref().unwrap_err().message();
    assert!(refusal.contains("nests more than 1000 steps"), "{refusal}");
    assert!(answers[2].is_ok(), "{:?}", answers[2]);
}

#[test]
fn a_relation_that_rillway_lacks_is_refused_by_name() {
    let as_of_join = wrap(39, b"");
    let answers = analyze([as_of_join]);
    let refusal = answers[0].as_ref().unwrap_err().message();
    assert!(refusal.contains("AsOfJoin"), "{refusal}");
}
