//! The cursors that a worker keeps for the driver, of sources that plan by fetching their records.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use rillway_connector::{Cursor, Range, Source};
use rillway_driver::Result;
use rillway_stages::Stages;

use super::desk::Desk;
use crate::chore::{CursorCall, Look, Reply, Standing};
use crate::protocol::garbled;

pub(super) struct Cursors(BTreeMap<String, Followed>);

pub(super) struct Followed {
    source: Arc<dyn Source>,
    pub(super) desk: Desk<Box<dyn Cursor>>,
}

impl Cursors {
    pub(super) fn new(stages: &Stages) -> Self {
        let follow = |source| Followed { source, desk: Desk::default() };
        Self(stages.sources().map(|(name, source)| (name.clone(), follow(Arc::clone(source)))).collect())
    }

    pub(super) fn of(&self, source: &str) -> Result<&Followed> {
        self.0.get(source).ok_or_else(|| garbled("it names an unknown source"))
    }

    pub(super) fn drop_expired(&self) {
        self.0.values().for_each(|followed| followed.desk.drop_if_expired());
    }
}

impl Followed {
    pub(super) async fn open(&self, standing: Standing, host: IpAddr, attempt: u64) -> Result<Reply> {
        let open = async {
            tracing::info!("this worker now follows {}", self.source.describe());
            let mut hosted = self.source.open_on_worker(&standing.position, host).await?;
            if standing.is_frozen {
                hosted.opened.freeze().await?;
            }
            Ok(hosted)
        };
        self.desk.open(attempt, true, open).await
    }

    pub(super) async fn call(&self, spent: Vec<Range>, call: CursorCall, base: Option<u64>, attempt: u64) -> Reply {
        let make = |mut cursor: Box<dyn Cursor>| async move {
            for range in &spent {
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
            Ok((cursor, Reply::Looked(Box::new(look))))
        };
        self.desk.call(base, attempt, make).await
    }

    pub(super) async fn watch(&self, base: Option<u64>) -> Reply {
        if self.desk.stays_silent(base, |cursor| cursor.ready()).await { Reply::Silent } else { Reply::Done }
    }
}
