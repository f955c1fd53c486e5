use rillway::{Folder, Job, Registry, RunOptions, Trigger};
use rillway_basic::MemoryConnector;
use rillway_file::FileConnector;

use crate::rig::{rows, sorted};

/// Parquet stores `kind` in a dictionary, which filters and joins work on without unpacking it.
#[tokio::test]
async fn text_in_dictionaries_gives_the_batch_answer() {
    let files = Folder::memory();
    let load = async |sql: String, memory: &MemoryConnector| {
        let registry = Registry::default().with(memory.clone()).with(FileConnector::within(files.clone()));
        Job::load(&sql, "job", registry, Vec::new()).await.unwrap()
    };
    let write = "CREATE SINK o WITH (connector = 'file', path = 'in', format = 'parquet');
                 INSERT INTO o SELECT id, nullif(concat('k', id % 4), 'k0') AS kind FROM (SELECT explode(sequence(0, 99)) AS id)";
    load(write.to_owned(), &MemoryConnector::default()).await.queries()[0].run_batch().await.unwrap();

    let queries = [
        "SELECT id, kind FROM a WHERE kind = 'k1' OR (kind <> 'k2' AND id < 9)",
        "SELECT id, upper(kind) FROM a WHERE kind IN ('k1', 'k3', 'x', 'y', 'z') AND kind LIKE 'k%'",
        "SELECT id, kind FROM a WHERE exists(array('k2'), x -> x = kind)",
        "SELECT id, t.kind FROM a JOIN t ON a.kind = t.kind WHERE a.kind <> 'k1'",
        "SELECT id, a.kind FROM a LEFT JOIN t ON a.kind = t.kind AND concat(a.kind, t.kind) > 'k2'",
        "SELECT id, a.kind FROM a JOIN t ON a.kind <=> t.kind",
        "SELECT id, kind FROM a LEFT ANTI JOIN t USING (kind)",
        "SELECT id, kind FROM a WHERE id < 3 OR kind IN (SELECT kind FROM t)",
        "SELECT DISTINCT 0, kind FROM a WHERE id > 0",
    ];
    for query in queries {
        let sql = format!(
            "CREATE SOURCE a WITH (connector = 'file', path = 'in', format = 'parquet');
             CREATE VIEW t AS SELECT * FROM VALUES ('k1'), ('k2'), (NULL) AS t(kind);
             CREATE SINK o WITH (connector = 'memory'); INSERT INTO o {query}"
        );
        let (memory, mut options) = (MemoryConnector::default(), RunOptions::default());
        options.trigger = Trigger::AvailableNow;
        let job = load(sql, &memory).await;
        job.start(&options).await.unwrap()[0].await_termination().await.unwrap();
        let streamed: Vec<(i32, Option<String>)> = sorted(rows(&memory.rows("o").unwrap().1));
        assert!(!streamed.is_empty(), "{query}");
        assert_eq!(streamed, sorted(rows(&job.queries()[0].collect().await.unwrap())), "{query}");
    }
}
