//! Parquet row groups that a filter rules out are not read.

use rillway::{Folder, Job, Registry, RunOptions, Trigger};
use rillway_basic::MemoryConnector;
use rillway_file::FileConnector;

use crate::rig::{rows, sorted};

const ROWS: &str = "SELECT id, CAST(id * 3 AS BIGINT) AS big, concat('k', 100 + id) AS name, nullif(id % 7, 0) AS rest,
                           CAST(id / 4 AS DECIMAL(9, 2)) AS price, date_add(DATE '2024-01-01', id) AS day,
                           timestamp_seconds(id) AS ts, if(id = 5, double('NaN'), id) AS ratio
                    FROM (SELECT explode(sequence(0, 39)) AS id)";

/// `ROWS` in four files of ten.
struct Files(Folder);

impl Files {
    async fn new() -> Self {
        let files = Self(Folder::memory());
        for part in 0..4 {
            let sql = format!(
                "CREATE SINK o WITH (connector = 'file', path = 'in/{part}', format = 'parquet');
                 INSERT INTO o SELECT * FROM ({ROWS}) WHERE id DIV 10 = {part}"
            );
            files.load(&sql, &MemoryConnector::default()).await.queries()[0].run_batch().await.unwrap();
        }
        files
    }

    /// Spoils the pages of the first ten rows, and leaves their footer whole.
    async fn spoil(&self) {
        let folder = self.0.child("in/0");
        for file in folder.list().await.unwrap().iter().filter(|file| file.name.ends_with(".parquet")) {
            let mut bytes = folder.get(&file.name).await.unwrap().to_vec();
            let end = bytes.len() - 8;
            let footer = u32::from_le_bytes(bytes[end..end + 4].try_into().unwrap()) as usize;
            bytes[4..end - footer].fill(0xff);
            folder.put(&file.name, bytes.into()).await.unwrap();
        }
    }

    async fn load(&self, sql: &str, memory: &MemoryConnector) -> Job {
        let registry = Registry::default().with(memory.clone()).with(FileConnector::within(self.0.clone()));
        Job::load(sql, "job", registry, Vec::new()).await.unwrap()
    }

    async fn batch(&self, sql: &str) -> rillway::Result<Vec<(i64,)>> {
        Ok(sorted(rows(&self.load(sql, &MemoryConnector::default()).await.queries()[0].collect().await?)))
    }

    /// The rows that come out, and how many are counted as input.
    async fn stream(&self, sql: &str) -> rillway::Result<(Vec<(i64,)>, u64)> {
        let (memory, mut options) = (MemoryConnector::default(), RunOptions::default());
        options.trigger = Trigger::AvailableNow;
        let queries = self.load(sql, &memory).await.start(&options).await?;
        queries[0].await_termination().await?;
        let read = queries[0].last_progress().unwrap().num_input_rows;
        Ok((memory.rows("o").map(|(_, batches)| sorted(rows(&batches))).unwrap_or_default(), read))
    }

    async fn check(&self, columns: &str, test: &str) {
        let sql = job(columns, "", &format!("SELECT id FROM a WHERE {test}"));
        let expected = self.batch(&job("", "", &format!("SELECT id FROM ({ROWS}) WHERE {test}"))).await.unwrap();
        assert_eq!(self.batch(&sql).await.expect(test), expected, "{test}");
        assert_eq!(self.stream(&sql).await.expect(test), (expected, 40), "{test}");
    }
}

fn job(columns: &str, options: &str, query: &str) -> String {
    format!(
        "CREATE SOURCE a {columns} WITH (connector = 'file', path = 'in/*/*.parquet'{options});
         CREATE SINK o WITH (connector = 'memory'); INSERT INTO o {query}"
    )
}

#[tokio::test]
async fn no_filter_loses_a_row_at_the_edge_of_a_row_group() {
    let files = Files::new().await;
    for op in ["=", "<", "<=", ">", ">=", "<>", "<=>"] {
        for test in [format!("id {op} 9"), format!("10 {op} id"), format!("name {op} 'k119'"), format!("price {op} 5")]
        {
            files.check("", &test).await;
        }
    }
    let tests = [
        "ratio > 30",
        "rest IS NULL OR id > 35",
        "rest <=> NULL",
        "NOT (id > 9)",
        "id NOT IN (0, 1, 2, 3, 4)",
        "id IN (3, 12, 50, 60, NULL)",
        "id IN (30, 31, 32, 33, rest)",
        "id > 8.5 AND price < 2.505",
        "id < 2 OR big > 110",
    ];
    for test in tests {
        files.check("", test).await;
    }
}

#[tokio::test]
async fn row_groups_that_are_ruled_out_are_counted_and_not_decoded() {
    let files = Files::new().await;
    files.spoil().await;
    let tests = [
        "id > 9",
        "big >= 30 AND rest <> 3",
        "name = 'k117' OR name BETWEEN 'k125' AND 'k131'",
        "id IN (10, 15, 22, 39, 50)",
        "price > 2.25",
        "day >= DATE '2024-01-11'",
        "ts > TIMESTAMP '1970-01-01 00:00:09Z'",
    ];
    for test in tests {
        files.check("", test).await;
    }
    files.check("(name STRING, id BIGINT)", "id > 9").await;
    let sql = job("", "", "SELECT id FROM a WHERE id >= 9");
    assert!(files.batch(&sql).await.unwrap_err().to_string().contains("damaged"));
    assert!(files.stream(&sql).await.unwrap_err().to_string().contains("damaged"));
}

#[tokio::test]
async fn every_row_is_read_for_a_watermark_a_second_use_or_a_count_of_bad_records() {
    let (files, query) = (Files::new().await, "SELECT id FROM a WHERE id > 9");
    let twice = job("", "", &format!("{query} UNION ALL SELECT id FROM a WHERE id < 9"));
    assert_eq!(files.stream(&twice).await.unwrap().0.len(), 39);
    files.spoil().await;
    let timed = job("(id INT, ts TIMESTAMP, WATERMARK FOR ts DELAY '1 second')", "", query);
    assert!(files.stream(&timed).await.unwrap_err().to_string().contains("damaged"));
    assert_eq!(files.batch(&timed).await.unwrap().len(), 30);
    // The spoiled rows are a bad record, so they are not input.
    assert_eq!(files.stream(&job("", ", on_error = 'skip'", query)).await.unwrap().1, 30);
}
