//! A file of spooled messages. The input is what follows its checksum, which is made right so that it is read.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use rillway_connector::{Budget, Feed, Inbox, Messages, Result, Scan, Source, SourceContext, Spool, kit};
use rillway_storage::Folder;

use crate::{Target, block_on};

pub(crate) const SPOOL: Target = Target { name: "spool", run, seeds };

const SEGMENT: &str = "00000000000000000000.spool";

/// Sends three messages, and ends.
struct Three {
    has_sent: bool,
}

#[async_trait]
impl Feed for Three {
    fn schema(&self) -> SchemaRef {
        kit::numbered(0..0).schema()
    }

    fn describe(&self) -> String {
        self.identity()
    }

    fn identity(&self) -> String {
        "three".to_owned()
    }

    async fn connect(&self) -> Result<Box<dyn Inbox>> {
        Ok(Box::new(Self { has_sent: false }))
    }

    fn decode(&self, records: &RecordBatch, _scan: &Scan) -> Result<Vec<RecordBatch>> {
        Ok(vec![records.clone()])
    }
}

#[async_trait]
impl Inbox for Three {
    async fn receive(&mut self) -> Result<Option<Messages>> {
        let mut messages = Messages::new(kit::numbered(0..3));
        (0..3).for_each(|row| messages.identify(&[row as u8], row..row + 1));
        Ok((!std::mem::replace(&mut self.has_sent, true)).then_some(messages))
    }

    async fn acknowledge(&mut self) -> Result<()> {
        Ok(())
    }

    fn freeze(&mut self) {}
}

/// Takes the spool in `scratch` over, fills it, and reads its first rows.
async fn read(scratch: &Folder) -> Result<()> {
    let context =
        SourceContext { query: "q".into(), scratch: scratch.clone(), is_continuous: false, is_read_elsewhere: false };
    let source: Arc<dyn Source> =
        Spool::new(Three { has_sent: false }, Default::default()).for_query(&context).expect("a spool of its own");
    let mut cursor = source.open(None).await?;
    cursor.freeze().await?;
    let range = cursor.next(Budget::Limited { rows: Some(100), bytes: u64::MAX }).await?;
    for split in source.split(&range.expect("the feed has sent some, or they were stored"), 1).await? {
        let mut batches = source.read(&split, &Scan::default()).await?;
        while let Some(batch) = std::future::poll_fn(|context| batches.as_mut().poll_next(context)).await {
            batch?;
        }
    }
    Ok(())
}

fn seeds() -> Vec<Vec<u8>> {
    block_on(async {
        let scratch = Folder::memory();
        read(&scratch).await.expect("memory");
        vec![scratch.get(SEGMENT).await.expect("a segment")[4..].to_vec()]
    })
}

fn run(input: &[u8]) -> bool {
    block_on(async {
        let (scratch, file) = (Folder::memory(), [&crc32fast::hash(input).to_le_bytes(), input].concat());
        scratch.put(SEGMENT, file.into()).await.expect("memory");
        read(&scratch).await.is_ok()
    })
}
