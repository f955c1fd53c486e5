//! Starts, stops and drops the queries that a server has.

use std::sync::Arc;

use rillway::{Error, Result};

use crate::definition::{Definition, Wanted};
use crate::entry::Entry;
use crate::server::carried_through;
use crate::{QueryInfo, Server, Status};

impl Server {
    /// Starts a stored query from its checkpoint, unless it runs, and waits until it runs or has failed. One that waits
    /// to be restarted is tried at once.
    pub async fn start(&self, name: &str) -> Result<QueryInfo> {
        carried_through(self.clone().start_again(name.to_owned(), false)).await
    }

    /// Like [`start`](Self::start), but stops the query first if it runs.
    pub async fn restart(&self, name: &str) -> Result<QueryInfo> {
        carried_through(self.clone().start_again(name.to_owned(), true)).await
    }

    /// Ends a query after its present epoch. It stays stopped when the server restarts.
    pub async fn stop(&self, name: &str) -> Result<QueryInfo> {
        let (server, name) = (self.clone(), name.to_owned());
        carried_through(async move {
            server.store()?;
            let _turn = server.turn(vec![name.clone()]).await?;
            let entry = server.entry(&name)?;
            // Why a stop was not clean shows as the query's error.
            let _ = entry.halt().await;
            if entry.is_stored() && entry.status() == Status::Stopped {
                server.want(&entry, Wanted::Stopped).await?;
            }
            Ok(entry.snapshot())
        })
        .await
    }

    /// Stops a query and forgets it. A stored one loses its checkpoint and the rows of its memory sinks.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let (server, name) = (self.clone(), name.to_owned());
        carried_through(async move {
            let store = server.store()?;
            let _turn = server.turn(vec![name.clone()]).await?;
            let entry = server.entry(&name)?;
            // An epoch that was cut short is of no use now.
            let _ = entry.halt().await;
            if !entry.is_stored() {
                server.unlist(&entry);
                return Ok(());
            }
            store.begin_dropping(&entry.name).await?;
            server.unlist(&entry);
            server.forget_rows(entry.definition.lock().take());
            store.finish_dropping(&entry.name).await
        })
        .await
    }

    async fn start_again(self, name: String, interrupts: bool) -> Result<QueryInfo> {
        self.store()?;
        let turn = self.turn(vec![name.clone()]).await?;
        let entry = self.entry(&name)?;
        let definition = definition_of(&entry)?;
        if interrupts || !matches!(entry.status(), Status::Starting | Status::Running) {
            // The new run does again whatever the old one left unfinished.
            let _ = entry.halt().await;
            self.want(&entry, Wanted::Running).await?;
            entry.info.send_modify(|info| info.error = None);
            self.keep_running(&entry, definition, None);
        }
        // A start that hangs can still be stopped.
        drop(turn);
        let _ = entry.info.subscribe().wait_for(|info| info.status != Status::Starting).await;
        Ok(entry.snapshot())
    }

    /// Stores whether the query is to run after the server's restart.
    pub(crate) async fn want(&self, entry: &Entry, wanted: Wanted) -> Result<()> {
        let definition = Definition { wanted, ..definition_of(entry)? };
        self.store()?.write(&entry.name, &definition).await?;
        entry.define(definition);
        Ok(())
    }

    /// The query that writes the memory sink `sink`, other than those of `except`.
    pub(crate) fn writer_of(&self, sink: &str, except: &[String]) -> Option<Arc<Entry>> {
        self.entries().into_iter().filter(|entry| !except.contains(&entry.name)).find(|entry| {
            entry.definition.lock().as_ref().is_some_and(|it| it.memory_sinks.iter().any(|name| name == sink))
        })
    }

    /// Frees the memory sinks of a definition that has gone, unless another query writes them.
    pub(crate) fn forget_rows(&self, gone: Option<Definition>) {
        for sink in gone.into_iter().flat_map(|definition| definition.memory_sinks) {
            if self.writer_of(&sink, &[]).is_none() {
                self.memory().forget(&sink);
            }
        }
    }
}

pub(crate) fn definition_of(entry: &Entry) -> Result<Definition> {
    let definition = entry.definition.lock().clone();
    definition.ok_or_else(|| {
        let (name, info) = (&entry.name, entry.info.borrow());
        Error::Refused(match &info.error {
            Some(error) if info.is_stored => error.clone(),
            _ => format!("the query `{name}` belongs to the program that started it. Start it again from there"),
        })
    })
}
