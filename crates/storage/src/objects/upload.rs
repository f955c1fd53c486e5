//! An object that is written in parts, each of which can be sent again.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::Bytes;
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{MultipartId, PutPayload, PutPayloadMut};
use tokio::task::JoinSet;

use super::Objects;
use crate::{Error, Result, Storage, Upload};

/// A smaller object takes one request.
const PART_BYTES: usize = 10 << 20;

pub(super) struct ObjectUpload {
    objects: Objects,
    name: String,
    key: Path,
    /// Gone after a write that failed or was cancelled, so that a file with a hole is never finished.
    parts: Option<Parts>,
}

#[derive(Default)]
struct Parts {
    id: Option<MultipartId>,
    sent: Vec<PartId>,
    /// One part travels while the next is gathered.
    sending: JoinSet<object_store::Result<PartId>>,
    gathered: PutPayloadMut,
    size: u64,
}

impl ObjectUpload {
    pub(super) fn new(objects: Objects, name: &str, key: Path) -> Self {
        Self { objects, name: name.to_owned(), key, parts: Some(Parts::default()) }
    }

    fn take(&mut self) -> Result<Parts> {
        self.parts.take().ok_or_else(|| self.failure("an earlier write to it did not finish"))
    }

    fn failure(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::Failed { action: "write", place: self.objects.describe(&self.name), cause: cause.into() }
    }

    fn error(&self, cause: object_store::Error) -> Error {
        self.objects.failure("write", &self.name, &cause)
    }

    async fn settle(&self, parts: &mut Parts) -> Result<()> {
        if let Some(sent) = parts.sending.join_next().await {
            parts.sent.push(sent.map_err(|cause| self.failure(cause))?.map_err(|cause| self.error(cause))?);
        }
        Ok(())
    }

    async fn send(&self, parts: &mut Parts) -> Result<()> {
        self.settle(parts).await?;
        let (objects, key) = (self.objects.clone(), self.key.clone());
        if parts.id.is_none() {
            let id = objects.patience.ask(|| objects.store.create_multipart(&key)).await;
            parts.id = Some(id.map_err(|cause| self.error(cause))?);
        }
        let (id, number) = (parts.id.clone().unwrap_or_default(), parts.sent.len());
        let part = std::mem::take(&mut parts.gathered).freeze();
        parts.sending.spawn(async move {
            objects.patience.ask(|| objects.store.put_part(&key, &id, number, part.clone())).await
        });
        Ok(())
    }
}

#[async_trait]
impl Upload for ObjectUpload {
    async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        let mut parts = self.take()?;
        parts.size += bytes.len() as u64;
        while !bytes.is_empty() {
            parts.gathered.push(bytes.split_to(bytes.len().min(PART_BYTES - parts.gathered.content_length())));
            if parts.gathered.content_length() == PART_BYTES {
                self.send(&mut parts).await?;
            }
        }
        self.parts = Some(parts);
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        let mut parts = self.take()?;
        let Some(id) = parts.id.clone() else {
            return self.objects.write(&self.name, PutPayload::from(parts.gathered)).await;
        };
        if !parts.gathered.is_empty() {
            self.send(&mut parts).await?;
        }
        self.settle(&mut parts).await?;
        let Objects { patience, store, .. } = &self.objects;
        let attempts = AtomicUsize::new(0);
        let complete = || {
            attempts.fetch_add(1, Relaxed);
            store.complete_multipart(&self.key, &id, parts.sent.clone())
        };
        match patience.ask(complete).await {
            // An attempt whose answer was lost has ended the upload. Without one, any such object is an older one.
            Err(object_store::Error::NotFound { .. })
                if attempts.load(Relaxed) > 1
                    && self.objects.stat(&self.name).await?.is_some_and(|file| file.size == parts.size) =>
            {
                Ok(())
            }
            other => other.map(drop).map_err(|cause| self.error(cause)),
        }
    }
}
