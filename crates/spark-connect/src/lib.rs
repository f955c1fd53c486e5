#![doc = include_str!("../README.md")]

mod analyze;
mod catalog;
mod conf;
mod execute;
mod host;
mod interrupter;
mod io;
pub mod limits;
mod local;
mod operation;
mod plan;
mod proto;
mod python;
mod replace;
mod resolver;
mod service;
mod session;
mod statements;
mod status;
mod streams;
mod tables;
mod views;
mod wire;

use std::sync::Arc;

pub use rillway_python::Config as PythonConfig;
use rillway_python::Python;
use rillway_server::{Port, Server};

use crate::host::Host;
use crate::service::Service;

/// Answers PySpark clients on `port`, and runs their queries on `server`. `python` says how their functions are run.
///
/// It runs until it is dropped, which ends every session. The runtime's threads need [`rillway::STACK_BYTES`] of stack.
pub async fn serve(server: Server, port: Port, python: PythonConfig) {
    struct Ending(Arc<Host>);

    impl Drop for Ending {
        fn drop(&mut self) {
            self.0.end();
        }
    }

    let host = Ending(Host::new(server, Python::new(python)));
    let routes = Service { host: Arc::clone(&host.0), is_for_workers: false }.routes();
    tokio::join!(port.serve_grpc(routes), host.0.tidy());
}
