//! Reading one split, up to its end or an error.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::Offset;
use rillway_connector::{BatchStream, Error, Result, Scan};
use tokio::time::timeout;

use super::KafkaSource;
use super::decode::Decoder;
use super::input::{Input, Loss};
use super::logged::{Work, differ};
use super::prefetch::{Loan, Prefetch, Slot};
use crate::client::{Attempt, Chunk, Fault, PartitionId};

const BATCH_MESSAGES: usize = 8192;
/// How long planned messages may fail to arrive before the reader asks why.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn read(source: &KafkaSource, Work { topic, id, partition, from, to }: Work, scan: &Scan) -> BatchStream {
    let (input, prefetch) = (Arc::clone(&source.input), Arc::clone(&source.prefetch));
    let slot = prefetch.slot(PartitionId::new(&topic, partition), id.clone());
    let decoder = Decoder::new(&input.columns, scan);
    let checks_id = id.is_some() && !source.confirms_at_commit();
    let reader = Reader { input, prefetch, slot, id, checks_id, at: from, to, loan: None, undecoded: None, decoder };
    let step = |mut reader: Reader| async move {
        let batches = reader.next().await?;
        Ok::<_, Error>(batches.map(|batches| (stream::iter(batches).map(Ok), reader)))
    };
    stream::try_unfold(reader, step).try_flatten().boxed()
}

struct Reader {
    input: Arc<Input>,
    prefetch: Arc<Prefetch>,
    slot: Arc<Slot>,
    id: Option<String>,
    /// Whether what it fetches is used only once the topic is known to have kept its id.
    checks_id: bool,
    /// The first offset that has not been fetched.
    at: i64,
    to: i64,
    loan: Option<Loan>,
    undecoded: Option<Chunk>,
    decoder: Decoder,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        if self.undecoded.is_none() {
            self.undecoded = self.fetch().await?;
        }
        let Some(mut chunk) = self.undecoded.take() else { return Ok(None) };
        if chunk.count() > BATCH_MESSAGES {
            self.undecoded = chunk.split_off(chunk.offset(BATCH_MESSAGES));
        }
        self.decoder.decode(&self.input.columns, &self.slot.partition, &chunk).await.map(Some)
    }

    /// The next chunk, or `None` once the position has reached the split's end.
    async fn fetch(&mut self) -> Result<Option<Chunk>> {
        let mut attempts = None;
        while self.at < self.to {
            let fault = match self.try_fetch().await {
                Ok(Some(chunk)) => {
                    self.at = chunk.to;
                    self.loan.take_if(|_| self.at == self.to);
                    return Ok(Some(chunk));
                }
                Ok(None) => continue,
                Err(fault) => fault,
            };
            if self.skip_losses().await? {
                continue;
            }
            let what = format!("read {} at offset {}", self.slot.partition, self.at);
            if fault.lasts {
                return Err(Error::Failed(format!("cannot {what}: {fault}")));
            }
            attempts.get_or_insert_with(|| self.input.retry().attempts(what)).failed(fault).await?;
        }
        Ok(None)
    }

    /// A chunk that starts at the position, or `None` if it is worth asking again.
    async fn try_fetch(&mut self) -> Attempt<Option<Chunk>> {
        let Some(loan) = &mut self.loan else {
            if let Some(chunk) = self.slot.take(self.at, self.to) {
                return Ok(Some(chunk));
            }
            // A new feed would read a topic that has replaced the planned one without a word.
            if !self.slot.is_fed_at(self.at) && self.is_replaced().await? {
                return Err(Fault::passing("the topic has changed"));
            }
            self.loan = Some(self.prefetch.borrow(&self.slot, self.at)?);
            return Ok(None);
        };
        let feed = loan.feed();
        if let Some(mut chunk) = self.prefetch.take_from(feed) {
            if self.checks_id {
                let verdict = self.is_replaced().await;
                // The chunk is dropped, so the feed is past the position.
                self.loan.take_if(|_| !matches!(verdict, Ok(false)));
                if verdict? {
                    return Err(Fault::passing("the topic has changed"));
                }
            }
            chunk.split_off(self.to).into_iter().for_each(|rest| self.slot.leave(rest));
            return Ok(Some(chunk));
        }
        if let Some(fault) = feed.fault() {
            self.loan = None;
            return Err(fault);
        }
        timeout(PATIENCE, feed.arrival()).await.map(|()| None).map_err(|_| feed.stall())
    }

    async fn is_replaced(&self) -> Attempt<bool> {
        let topics = self.input.cluster.describe(vec![self.slot.partition.topic.to_string()]).await?;
        Ok(topics.values().next().is_none_or(|topic| differ(&self.id, &topic.id)))
    }

    /// Fails if what is left to read is gone, or moves past it if the user has opted out. Tells whether it moved.
    async fn skip_losses(&mut self) -> Result<bool> {
        let (cluster, partition) = (&self.input.cluster, &self.slot.partition);
        let (topic, only) = (&*partition.topic, std::slice::from_ref(partition));
        // Where the cluster cannot be asked, the fault that led here is the one to report.
        let Ok(topics) = cluster.describe(vec![topic.to_owned()]).await else { return Ok(false) };
        let (loss, at, to) = match topics.get(topic) {
            None => (Loss::Deleted { topic }, self.to, self.to),
            Some(now) if differ(&self.id, &now.id) => {
                (Loss::Recreated { topic, old: &self.id, new: &now.id }, self.to, self.to)
            }
            Some(_) => {
                let bounds =
                    tokio::try_join!(cluster.bounds(only, Offset::Beginning), cluster.bounds(only, Offset::End));
                match bounds.map(|(earliest, end)| (earliest[0], end[0])) {
                    Ok((earliest, _)) if earliest > self.at => {
                        (Loss::Expired { partition, wanted: self.at, earliest }, earliest, self.to)
                    }
                    Ok((_, end)) if end < self.to => {
                        (Loss::Truncated { partition, wanted: self.to, end }, self.at, end)
                    }
                    _ => return Ok(false),
                }
            }
        };
        self.input.lose(loss)?;
        (self.at, self.to, self.loan) = (at, to, None);
        Ok(true)
    }
}
