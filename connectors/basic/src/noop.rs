//! The sink that drops its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use rillway_connector::{
    Commit, Connector, Epoch, OpenSink, Options, Reach, Result, Sink, SinkContext, SinkDefinition, Staged, Writer,
};

/// The connector `noop`: a sink that drops its rows, for measuring a query.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct NoopConnector;

struct Noop;

#[async_trait]
impl Connector for NoopConnector {
    fn name(&self) -> &str {
        "noop"
    }

    async fn sink(&self, _definition: &SinkDefinition, _options: &mut Options) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(Noop))
    }
}

#[async_trait]
impl Sink for Noop {
    fn describe(&self) -> String {
        "noop".into()
    }

    fn can_forward(&self) -> bool {
        true
    }

    fn reach(&self) -> Reach {
        Reach::Writers
    }

    fn can_undo(&self) -> bool {
        true
    }

    async fn open(&self, _context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        Ok(Arc::new(Self))
    }
}

#[async_trait]
impl OpenSink for Noop {
    async fn writer(&self, _epoch: Epoch, _task: usize) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Self))
    }

    async fn publish(&self, _commit: &Commit) -> Result<()> {
        Ok(())
    }

    async fn abort(&self) -> Result<()> {
        Ok(())
    }

    async fn forward(&self, _rows: RecordBatch) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Writer for Noop {
    async fn write(&mut self, _batch: RecordBatch) -> Result<()> {
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<Option<Staged>> {
        Ok(None)
    }
}
