//! Delivering each commit exactly once.
//!
//! A session starts by taking over the sink's transactional id, which ends any open transaction and fences the last
//! session. Only then is the ledger read. So whatever became of an earlier try, its rows are sent again only if
//! they are not there and never will be.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rdkafka::error::KafkaResult;
use rdkafka::producer::Producer as _;
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    Attempts, BatchStream, CommitId, Deliver, Epoch, Error, Generation, Result, Retry, SinkContext,
};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::Output;
use super::ledger::{self, Note};
use super::outbox::{Outbox, Record};
use super::outgoing::Tombstones;
use crate::client::{Attempt, Fault, Producer, blocking, persist};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A commit must be sent within this time. Readers wait as long behind a job that died and is not started again.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(300);
/// A message that has not arrived by then ends the session, and the next one sends the whole commit again.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// The file that names the newest run to have opened the sink.
const OWNER: &str = "producer.json";

#[derive(Serialize, Deserialize)]
struct Owner {
    generation: Generation,
}

impl Versioned for Owner {
    const WHAT: &'static str = "owner of a Kafka sink";
    const VERSION: u64 = 1;
}

struct Session {
    outbox: Outbox,
    /// The last note in the ledger, once that is known.
    delivered: Option<Option<Note>>,
}

pub(super) struct Transactions {
    output: Arc<Output>,
    context: SinkContext,
    id: String,
    /// Taken for each delivery, and put back only if that ends well.
    session: Mutex<Option<Session>>,
    /// The making of the first session. It can take the brokers seconds, so the query reads meanwhile.
    opening: Mutex<Option<JoinHandle<Result<Session>>>>,
}

impl Transactions {
    pub(super) fn new(output: Arc<Output>, context: SinkContext) -> Self {
        let id = format!("{}-{}-{}", output.id_prefix, context.query_id, output.name);
        Self { output, context, id, session: Mutex::default(), opening: Mutex::default() }
    }

    /// Rows at once need no transactions, and no right to them, unless an earlier run may have left one open.
    async fn are_needed(&self) -> Result<bool> {
        Ok(!self.output.is_at_once || self.context.scratch.stat(OWNER).await?.is_some())
    }

    /// Claims the sink for this run.
    pub(super) async fn claim(&self) -> Result<()> {
        let SinkContext { scratch, generation, .. } = &self.context;
        self.check_owner().await?;
        if self.are_needed().await? {
            scratch.put(OWNER, Owner { generation: *generation }.to_json().to_string().into()).await?;
        }
        Ok(())
    }

    /// Starts on the first session, which fences that of whoever delivered last.
    pub(super) async fn begin(self: &Arc<Self>) -> Result<()> {
        if self.are_needed().await? {
            ledger::prepare(&self.output).await?;
            *self.opening.lock() = Some(tokio::spawn(Arc::clone(self).first_session().in_current_span()));
        }
        Ok(())
    }

    /// Whether the first session has been made or has failed, unless that has been settled.
    pub(super) fn has_opened(&self) -> Option<bool> {
        self.opening.lock().as_ref().map(JoinHandle::is_finished)
    }

    /// Waits for the first session.
    pub(super) async fn settle(&self) -> Result<()> {
        let Some(opening) = self.opening.lock().take() else { return Ok(()) };
        *self.session.lock() = Some(opening.await.map_err(|cause| Error::Failed(cause.to_string()))??);
        Ok(())
    }

    pub(super) fn stop_opening(&self) {
        self.opening.lock().iter().for_each(JoinHandle::abort);
    }

    async fn first_session(self: Arc<Self>) -> Result<Session> {
        let what = format!(
            "start transactions for the sink `{}`, which needs at least as many brokers as their \
                 transaction.state.log.replication.factor",
            self.output.name
        );
        let session = persist(Retry::AT_START, &what, || self.connect()).await?;
        if !self.context.is_fresh {
            return Ok(session);
        }
        // Nothing was delivered before this run, and a newer one will fence this session before it delivers.
        self.check_owner().await.map(|()| Session { delivered: Some(None), ..session })
    }

    /// Fails if a newer run has opened the sink.
    ///
    /// A producer cannot tell being fenced from its transaction's timing out. Without this, a run that was paused would
    /// take the id back, and the two would fence each other in turn.
    async fn check_owner(&self) -> Result<()> {
        let bytes = match self.context.scratch.get(OWNER).await {
            Err(rillway_storage::Error::NotFound(_)) => return Ok(()),
            other => other?,
        };
        let owner = Owner::from_json(&serde_json::from_slice(&bytes).unwrap_or_default())?;
        if owner.generation > self.context.generation {
            return Err(Error::Failed("a newer run of this query has taken over the sink. Let that one go on".into()));
        }
        Ok(())
    }

    async fn connect(&self) -> Attempt<Session> {
        self.check_owner().await?;
        let settings = &self.output.cluster.settings;
        let given = settings.property("transaction.timeout.ms").and_then(|millis| millis.parse().ok());
        let transaction = given.unwrap_or(TRANSACTION_TIMEOUT.as_millis());
        let message =
            settings.retry.timeout().clamp(Duration::from_secs(1), MESSAGE_TIMEOUT).as_millis().min(transaction);
        let defaults =
            [("transaction.timeout.ms", &*transaction.to_string()), ("message.timeout.ms", &message.to_string())];
        let outbox = Outbox::new(&self.output, &defaults, &[("transactional.id", &self.id)])?;
        let _ =
            outbox.warm(self.output.layout.topic.iter().chain([&self.output.commits_topic]).cloned().collect()).await;
        call(&outbox, |producer| producer.init_transactions(CALL_TIMEOUT)).await?;
        Ok(Session { outbox, delivered: None })
    }

    async fn try_deliver(&self, note: Note, rows: BatchStream) -> Attempt<()> {
        let kept = self.session.lock().take();
        let mut session = match kept {
            Some(session) => session,
            None => self.connect().await?,
        };
        let delivered = match session.delivered {
            Some(known) => known,
            None => match ledger::last_note(&self.output, &self.id).await {
                Ok(found) => found,
                Err(fault) => {
                    *self.session.lock() = Some(session);
                    return Err(fault);
                }
            },
        };
        if let Some(later) = delivered.filter(|&delivered| delivered > note) {
            self.check_owner().await?;
            return Err(Fault::lasting(format!(
                "Kafka has this query's commit {}, but the checkpoint is at {}, so it is an old copy. Use the newest, \
                 or change transactional_id_prefix to write the rows again",
                later.commit, note.commit
            )));
        }
        if delivered != Some(note)
            && let Err(fault) = self.transact(&session.outbox, note, rows).await
        {
            if fault.lasts {
                // Readers would otherwise wait behind the transaction until the next run.
                let _ = call(&session.outbox, |producer| producer.abort_transaction(CALL_TIMEOUT)).await;
            }
            return Err(fault);
        }
        session.delivered = Some(Some(note));
        *self.session.lock() = Some(session);
        Ok(())
    }

    async fn transact(&self, outbox: &Outbox, note: Note, mut rows: BatchStream) -> Attempt<()> {
        call(outbox, |producer| producer.begin_transaction()).await?;
        let mut tombstones = Tombstones::default();
        while let Some(batch) = rows.try_next().await? {
            let messages = Arc::new(self.output.layout.encode(&batch).await?);
            outbox.send(&messages, tombstones.hold_back(&messages).into_iter()).await?;
            if tombstones.is_full() {
                tombstones.send(outbox).await?;
            }
        }
        tombstones.send(outbox).await?;
        let value = note.to_json().to_string();
        let record = || {
            let record = Record::with_opaque_to(&self.output.commits_topic, outbox.ticket());
            Ok(record.partition(ledger::PARTITION).key(self.id.as_bytes()).payload(value.as_bytes()))
        };
        outbox.queue(record).await?;
        outbox.flush().await?;
        call(outbox, |producer| {
            // The last report may still be in its callback, and for that `rdkafka` would wait a tenth of a second.
            for _ in (0..100).take_while(|_| producer.in_flight_count() > 0) {
                std::thread::sleep(Duration::from_micros(50));
            }
            producer.commit_transaction(CALL_TIMEOUT)
        })
        .await
    }
}

/// What [`Staging`](rillway_connector::Staging) delivers to.
pub(super) struct Target(pub(super) Arc<Transactions>);

#[async_trait]
impl Deliver for Target {
    fn describe(&self) -> String {
        self.0.output.describe()
    }

    async fn deliver(&self, commit: CommitId, epoch: Epoch, mut rows: BatchStream) -> Result<()> {
        self.0.settle().await?;
        let Some(first) = rows.try_next().await? else { return Ok(()) };
        let rows = stream::iter([Ok(first)]).chain(rows).boxed();
        self.0
            .try_deliver(Note { commit, epoch }, rows)
            .await
            .map_err(|fault| fault.into_error(&self.0.output.writing()))
    }

    fn attempts(&self) -> Option<Attempts> {
        Some(self.0.output.cluster.settings.retry.attempts(self.0.output.writing()))
    }

    fn takes_whole_commits(&self) -> bool {
        // A topic is only added to, so even in complete mode this gives the same messages.
        true
    }
}

async fn call(outbox: &Outbox, step: fn(&Producer) -> KafkaResult<()>) -> Attempt<()> {
    let producer = Arc::clone(&outbox.producer);
    blocking(move || step(&producer).map_err(|error| producer.context().explain(&error))).await
}
