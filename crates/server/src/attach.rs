//! Queries that a program has built, shown beside the stored ones.

use std::sync::Arc;

use rillway::{Error, Job, Query, QueryHandle, Result, RunOptions};

use crate::entry::Entry;
use crate::server::{carried_through, closed};
use crate::supervisor::{contained, note_end};
use crate::{Server, Status};

/// How many of them stay listed once they have ended.
const MAX_ENDED: usize = 100;

impl Server {
    /// Starts `query`, and shows it as `name`, in place of any attached query of that name that has ended. The server
    /// neither stores nor restarts it. Its folder in a checkpoint is still named after the query itself.
    pub async fn attach(&self, name: &str, query: &Query, options: RunOptions) -> Result<QueryHandle> {
        let (query, options) = (query.clone().shown_as(name), self.observed(options));
        let shown = vec![(name.to_owned(), query.clone())];
        let (server, run) = (self.clone(), options.clone());
        let start = Box::pin(async move { query.start(&run).await.map(|handle| vec![handle]) });
        Ok(carried_through(server.show(shown, options, start)).await?.remove(0))
    }

    /// Like [`attach`](Self::attach) for every query of `job`, each under its own name. None starts if any is refused.
    pub async fn attach_job(&self, job: Job, options: RunOptions) -> Result<Vec<QueryHandle>> {
        let shown = job.queries().iter().map(|query| (query.name().to_owned(), query.clone())).collect();
        let options = self.observed(options);
        let run = options.clone();
        carried_through(self.clone().show(shown, options, Box::pin(async move { job.start(&run).await }))).await
    }

    async fn show(
        self,
        queries: Vec<(String, Query)>,
        options: RunOptions,
        start: impl Future<Output = Result<Vec<QueryHandle>>>,
    ) -> Result<Vec<QueryHandle>> {
        self.forget_oldest().await?;
        let _turn = self.turn(queries.iter().map(|(name, _)| name.clone()).collect()).await?;
        for (name, _) in &queries {
            self.make_room_for(name).await?;
        }
        let (mut entries, mut plans) = (Vec::new(), Vec::new());
        let begin = async {
            for (name, query) in &queries {
                let entry = Entry::new(name, false, options.checkpoint.clone());
                entry.info.send_modify(|info| info.set_options(&options));
                self.list(&entry)?;
                entries.push(entry);
                // The start says what is wrong with a query.
                plans.push(query.explain().await.ok());
            }
            start.await
        };
        let handles = self.closing().run_until_cancelled(contained(begin)).await.unwrap_or_else(|| Err(closed()));
        let handles = handles.inspect_err(|_| entries.iter().for_each(|entry| self.unlist(entry)))?;
        for (((entry, handle), plan), (_, query)) in entries.iter().zip(&handles).zip(plans).zip(queries) {
            entry.set_running(query, handle.clone(), plan);
            self.follow(entry, handle.clone());
        }
        Ok(handles)
    }

    /// Refuses if the name is taken, and otherwise forgets any attached query that had it.
    pub(crate) async fn make_room_for(&self, name: &str) -> Result<()> {
        let Ok(entry) = self.entry(name) else { return Ok(()) };
        if entry.is_stored() || entry.snapshot().handle.is_some_and(|handle| handle.is_active()) {
            let cure = if entry.is_stored() { "Drop" } else { "Stop" };
            return Err(Error::Refused(format!("there is a query `{name}` already. {cure} it, or use another name")));
        }
        // Its owner has been told how it ended.
        let _ = entry.halt().await;
        self.unlist(&entry);
        Ok(())
    }

    fn follow(&self, entry: &Arc<Entry>, handle: QueryHandle) {
        let (server, followed, stop) = (self.clone(), Arc::clone(entry), self.closing());
        entry.supervise(stop.clone(), async move {
            match server.await_end(&followed, &handle, &stop).await {
                ended if stop.is_cancelled() => note_end(&followed, Status::Stopped, ended),
                Ok(()) if handle.was_told_to_stop() => note_end(&followed, Status::Stopped, Ok(())),
                Ok(()) => note_end(&followed, Status::Finished, Ok(())),
                Err(error) => {
                    followed.set_failure(Status::Failed, &error, None);
                    Ok(())
                }
            }
        });
    }

    async fn forget_oldest(&self) -> Result<()> {
        let mut ended = self.entries();
        ended.retain(|entry| !entry.is_stored() && !entry.status().is_active());
        ended.sort_by_cached_key(|entry| entry.info.borrow().started_at.clone());
        for entry in &ended[..ended.len().saturating_sub(MAX_ENDED)] {
            let _turn = self.turn(vec![entry.name.clone()]).await?;
            if self.entry(&entry.name).is_ok_and(|listed| Arc::ptr_eq(&listed, entry)) {
                self.unlist(entry);
            }
        }
        Ok(())
    }
}
