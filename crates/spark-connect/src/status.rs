//! Errors as PySpark reads them: a gRPC status that names the Java class whose Python twin is to be raised.

use std::collections::BTreeMap;

use prost::Message;
use prost_types::Any;
use tonic::{Code, Status};

use crate::plan::{Error, Kind};

/// The class of the error that ended a streaming query.
pub(crate) const STREAM_FAILED: &str = "STREAM_FAILED";
/// A status rides twice in headers, of which the client takes 8 KB. It fetches a longer message by its id.
const INLINE_BYTES: usize = 1_024;

#[derive(Message)]
struct Details {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

#[derive(Message)]
struct ErrorInfo {
    #[prost(string, tag = "1")]
    reason: String,
    #[prost(btree_map = "string, string", tag = "3")]
    metadata: BTreeMap<String, String>,
}

/// An error that is no fault of the plan.
pub(crate) fn failure(class: &'static str, message: impl Into<String>) -> Error {
    Error { kind: Kind::Failed, class: Some(class), message: message.into() }
}

/// The error for a message that lacks a part which every client sends.
pub(crate) fn lacking(part: &str) -> Error {
    Error::invalid(format!("the request has no {part} that rillway knows"))
}

pub(crate) fn java_class(error: &Error) -> &'static str {
    match error.kind {
        Kind::Analysis => "org.apache.spark.sql.AnalysisException",
        Kind::Parse => "org.apache.spark.sql.catalyst.parser.ParseException",
        Kind::Unsupported => "java.lang.UnsupportedOperationException",
        Kind::Invalid => "java.lang.IllegalArgumentException",
        Kind::Failed => match error.class {
            Some(STREAM_FAILED) => "org.apache.spark.sql.streaming.StreamingQueryException",
            Some("SQL_CONF_NOT_FOUND") => "org.apache.spark.SparkNoSuchElementException",
            _ if error.message.contains(rillway_python::EXCEPTION) => "org.apache.spark.api.python.PythonException",
            _ => run_time_class(&error.to_string()),
        },
    }
}

/// The engine's failures are text, so Spark's class for one is told by its words.
fn run_time_class(text: &str) -> &'static str {
    const CLASSES: [(&[&str], &str); 4] = [
        (
            &[" is not a time of ", "' cannot be cast to DATE", "' cannot be cast to TIMESTAMP"],
            "java.time.DateTimeException",
        ),
        (&["' cannot be cast to "], "java.lang.NumberFormatException"),
        (&[" divides by zero", " overflows ", " cannot be cast to "], "java.lang.ArithmeticException"),
        (&[" is outside an array "], "java.lang.ArrayIndexOutOfBoundsException"),
    ];
    let found = CLASSES.iter().find(|(marks, _)| marks.iter().any(|mark| text.contains(mark)));
    found.map_or("org.apache.spark.SparkException", |(_, class)| class)
}

/// `keep` stores a message that is too long, and gives its id.
pub(crate) fn status(error: &Error, keep: impl FnOnce(String) -> Option<String>) -> Status {
    let (class, whole) = (java_class(error), error.to_string());
    let message = whole[..whole.floor_char_boundary(INLINE_BYTES)].to_owned();
    let mut metadata = BTreeMap::from([("classes".to_owned(), format!("[\"{class}\"]"))]);
    metadata.extend(error.class.map(|class| ("errorClass".to_owned(), class.to_owned())));
    if message.len() < whole.len() {
        metadata.extend(keep(whole).map(|id| ("errorId".to_owned(), id)));
    }
    let info = ErrorInfo { reason: class.to_owned(), metadata };
    let info = Any { type_url: "type.googleapis.com/google.rpc.ErrorInfo".to_owned(), value: info.encode_to_vec() };
    let details = Details { code: Code::Internal as i32, message: message.clone(), details: vec![info] };
    Status::with_details(Code::Internal, message, details.encode_to_vec().into())
}
