//! The cursors that a worker keeps for the driver, of sources that plan by fetching their records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rillway_connector::{Cursor, Source};
use rillway_driver::Result;
use rillway_stages::Stages;
use tokio::sync::{Mutex, Notify};

use crate::chore::{CursorCall, LEASE, Look, Standing};
use crate::protocol::garbled;

/// How long one chore waits for input.
const WATCH: Duration = Duration::from_secs(4);

pub(super) struct Cursors(BTreeMap<String, Host>);

pub(super) struct Host {
    source: Arc<dyn Source>,
    /// The last attempt here to call the cursor, and the cursor as that left it.
    kept: Mutex<Option<(u64, Box<dyn Cursor>)>>,
    /// Ends a watch.
    wanted: Notify,
    renewed_at: parking_lot::Mutex<Instant>,
}

impl Cursors {
    pub(super) fn new(stages: &Stages) -> Self {
        let host =
            |source| Host { source, kept: Mutex::default(), wanted: Notify::new(), renewed_at: Instant::now().into() };
        Self(stages.sources().map(|(name, source)| (name.clone(), host(Arc::clone(source)))).collect())
    }

    pub(super) fn of(&self, source: &str) -> Result<&Host> {
        self.0.get(source).ok_or_else(|| garbled("it names an unknown source"))
    }

    pub(super) fn drop_expired(&self) {
        for host in self.0.values().filter(|host| host.renewed_at.lock().elapsed() > LEASE) {
            if let Ok(mut kept) = host.kept.try_lock() {
                *kept = None;
            }
        }
    }
}

impl Host {
    pub(super) fn renew(&self) {
        *self.renewed_at.lock() = Instant::now();
    }

    /// Makes one call as `attempt`. Unless `base` was made here, the cursor is opened anew where the driver says.
    pub(super) async fn call(
        &self,
        standing: Standing,
        call: CursorCall,
        base: Option<u64>,
        attempt: u64,
    ) -> Result<Look> {
        let mut kept = match self.kept.try_lock() {
            Ok(kept) => kept,
            Err(_) => {
                self.wanted.notify_one();
                self.kept.lock().await
            }
        };
        let warm = kept.take().filter(|(last, _)| Some(*last) == base);
        let mut cursor = match warm {
            Some((_, cursor)) => cursor,
            None => {
                tracing::info!("this worker now follows {}", self.source.describe());
                let mut cursor = self.source.open(Some(&standing.position)).await?;
                if standing.is_frozen {
                    cursor.freeze().await?;
                }
                cursor
            }
        };
        for range in &standing.spent {
            cursor.discard(range).await?;
        }
        let (mut range, mut unsettled) = (None, None);
        match call {
            CursorCall::Next(budget) => range = cursor.next(budget).await?,
            CursorCall::Resume(logged) => range = cursor.resume(&logged).await?,
            CursorCall::Freeze => cursor.freeze().await?,
            CursorCall::Survey => unsettled = cursor.survey().await?,
            CursorCall::Discard => {}
        }
        let look = Look { range, unsettled, position: cursor.position(), status: cursor.status() };
        self.renew();
        *kept = Some((attempt, cursor));
        Ok(look)
    }

    /// Whether the cursor that `base` left is here, and has nothing for a while.
    pub(super) async fn stays_silent(&self, base: Option<u64>) -> bool {
        let Ok(mut kept) = self.kept.try_lock() else { return false };
        let Some((_, cursor)) = kept.as_mut().filter(|(last, _)| Some(*last) == base) else { return false };
        tokio::select! {
            () = cursor.ready() => false,
            () = self.wanted.notified() => true,
            () = tokio::time::sleep(WATCH) => true,
        }
    }
}
