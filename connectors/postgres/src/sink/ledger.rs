//! The table that says, for each sink of each query, which run may write and what has been written.

use rillway_connector::{CommitId, Epoch, Error, SinkContext};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::fault::Attempt;
use crate::table::{Table, TableName};

/// The layout of a row.
const VERSION: i32 = 1;
const OTHER_RELEASE: &str = "was written by another release. Run that one";

/// One run's hold on its row.
pub(super) struct Ledger {
    table: TableName,
    query_id: String,
    sink: String,
    generation: i64,
    /// What the sink's transactions are called in `pg_stat_activity`, before their generation.
    label: String,
}

impl Ledger {
    pub(super) fn new(table: TableName, context: &SinkContext, sink: &str) -> Self {
        let label =
            format!("rillway {:016x} ", xxhash_rust::xxh3::xxh3_64([&context.query_id, sink].join("/").as_bytes()));
        let (query_id, generation) = (context.query_id.clone(), context.generation.0 as i64);
        Self { table, query_id, sink: sink.to_owned(), generation, label }
    }

    /// Creates the table if need be, and fences off all earlier runs.
    pub(super) async fn claim(&self, client: &Client) -> Attempt<()> {
        let columns = "query_id text, sink text, version integer NOT NULL, generation bigint NOT NULL, \
                       commit_id bigint, epoch bigint, PRIMARY KEY (query_id, sink)";
        create_if_missing(client, &self.table, columns).await?;
        self.evict(client).await;
        client.batch_execute(&self.begin()).await?;
        let statement = format!(
            "INSERT INTO {} AS t (query_id, sink, version, generation) VALUES ($1, $2, {VERSION}, {}) \
             ON CONFLICT (query_id, sink) DO UPDATE SET generation = greatest(t.generation, EXCLUDED.generation) \
             WHERE t.version = {VERSION}",
            self.table, self.generation
        );
        let claimed =
            client.execute_typed(&statement, &[(&self.query_id, Type::TEXT), (&self.sink, Type::TEXT)]).await?;
        client.batch_execute("COMMIT").await?;
        if claimed == 0 {
            return Err(Error::Invalid(format!("the table {} {OTHER_RELEASE}", self.table)).into());
        }
        Ok(())
    }

    /// Ends this sink's transactions that a paused run, or a cut connection of this one, has left open: they hold its
    /// row. Where that is not allowed, the row's lock is waited for.
    pub(super) async fn evict(&self, client: &Client) {
        let statement = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE starts_with(application_name, $1) \
                         AND substring(application_name FROM ' ([0-9]{1,18})$')::bigint <= $2";
        let _ = client.execute_typed(statement, &[(&self.label, Type::TEXT), (&self.generation, Type::INT8)]).await;
    }

    /// Begins a transaction, locks the row until its end, and gives what was last written.
    pub(super) async fn lock(&self, client: &Client) -> Attempt<Option<(CommitId, Epoch)>> {
        client.batch_execute(&self.begin()).await?;
        let (table, key) = (&self.table, "query_id = $1 AND sink = $2");
        let query = format!("SELECT version, generation, commit_id, epoch FROM {table} WHERE {key} FOR UPDATE");
        let row = client.query_typed_opt(&query, &[(&self.query_id, Type::TEXT), (&self.sink, Type::TEXT)]).await?;
        let why = match row {
            None => "has lost this query's row. Run again, and delete only the rows of queries that are gone",
            Some(row) if row.try_get::<_, i32>(0)? != VERSION => OTHER_RELEASE,
            Some(row) if row.try_get::<_, i64>(1)? > self.generation => {
                "shows that a later run of this query has taken over. Leave the work to it"
            }
            Some(row) => {
                let last = row.try_get::<_, Option<i64>>(2)?.zip(row.try_get::<_, Option<i64>>(3)?);
                return Ok(last.map(|(commit, epoch)| (CommitId(commit as u64), Epoch(epoch as u64))));
            }
        };
        Err(Error::Failed(format!("the table {table} {why}")).into())
    }

    /// Notes, in the open transaction, what it writes.
    pub(super) async fn record(&self, client: &Client, (commit, epoch): (CommitId, Epoch)) -> Attempt<()> {
        let statement = format!(
            "UPDATE {} SET commit_id = {commit}, epoch = {epoch} WHERE query_id = $1 AND sink = $2",
            self.table
        );
        client.execute_typed(&statement, &[(&self.query_id, Type::TEXT), (&self.sink, Type::TEXT)]).await?;
        Ok(())
    }

    /// A commit must be durable when it returns, as the staged rows are then deleted. A wait for a lock is cut into
    /// attempts, so that it is warned of and bounded.
    fn begin(&self) -> String {
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL application_name = '{}{}'; SET LOCAL lock_timeout = '10s'; \
             SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
            self.label, self.generation
        )
    }
}

/// It looks first, as `IF NOT EXISTS` needs the privilege to create even where the table exists.
pub(super) async fn create_if_missing(client: &Client, name: &TableName, columns: &str) -> Attempt<()> {
    if Table::find(client, name).await?.is_none() {
        // Two sessions that create one table at once would otherwise collide in the catalog.
        let turn = "SELECT pg_advisory_xact_lock(hashtext('rillway creates a table'))";
        client.batch_execute(&format!("BEGIN; {turn}; CREATE TABLE IF NOT EXISTS {name} ({columns}); COMMIT")).await?;
    }
    Ok(())
}
