//! librdkafka's clients. All calls that go past the `rdkafka` crate to the C library are in `admin` and `feed`.

mod admin;
mod cluster;
mod context;
mod fault;
mod feed;
mod fetched;
mod iam;
mod settings;

pub(crate) use self::admin::{Topic, hurry};
pub(crate) use self::cluster::{Cluster, PartitionId, Topics, blocking, check_topic_name};
pub(crate) use self::context::{Consumer, Producer, Ticket};
pub(crate) use self::fault::{Attempt, Fault, persist};
pub(crate) use self::feed::{Feed, Lane};
pub(crate) use self::fetched::{Chunk, Parts};
pub(crate) use self::settings::Settings;
