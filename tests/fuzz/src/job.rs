//! Job files: their syntax alone, which is quick, and all that `rillway explain` does, on files in memory.

use std::sync::LazyLock;

use rillway::{Folder, Registry, STACK_BYTES, Session, Settings};
use rillway_file::FileConnector;
use rillway_sql::{outline, parse_job, with_excerpts};

use crate::{Target, block_on, texts};

pub(crate) const SYNTAX: Target = Target { name: "syntax", run: syntax, seeds: syntax_seeds };
pub(crate) const JOB: Target = Target { name: "job", run: explain, seeds: || texts(&QUERIES) };

const DECLARATIONS: &str = "\
CREATE SOURCE e (i INT, s STRING NOT NULL, n DECIMAL(10, 2), l ARRAY<STRUCT<a: BIGINT, b: MAP<STRING, DATE>>>, ms BIGINT,
  t AS timestamp_millis(ms), WATERMARK FOR t DELAY '5 seconds') WITH (connector = 'file', path = 'e', format = 'json');
CREATE TABLE d (i INT PRIMARY KEY, s STRING) WITH (connector = 'file', path = 'd', format = 'csv', header = true);
CREATE SINK o WITH (connector = 'file', path = 'o', format = 'json', output_mode = 'changelog');";

const QUERIES: [&str; 9] = [
    "INSERT INTO o SELECT s, window.start, sum(n * 1.5BD), count(DISTINCT i) FROM e GROUP BY s, window(t, '1 hour', '5 minutes')",
    "INSERT INTO o SELECT a.i, b.s FROM e a LEFT JOIN e b ON a.i = b.i AND b.t BETWEEN a.t AND a.t + INTERVAL 1 MINUTE",
    "INSERT INTO o SELECT x.a, x.b['k'], transform(l, y -> y.a >> 1)[0] z FROM e LATERAL VIEW explode(l) v AS x",
    "CREATE VIEW v AS SELECT DISTINCT ON (i) * FROM e; INSERT INTO o SELECT i FROM v WHERE i IN (SELECT i FROM d)",
    "INSERT INTO o WITH c (k) AS (SELECT i FROM e UNION ALL SELECT -i FROM e) SELECT k, count(*) c FROM c GROUP BY ROLLUP (k)",
    "INSERT INTO o SELECT i, row_number() OVER (PARTITION BY s ORDER BY n DESC) r FROM e QUALIFY r <= 3",
    "INSERT INTO o SELECT CASE WHEN s LIKE 'a\\_%' THEN X'0a' END a, CAST('1' AS TINYINT) b, DATE '2024-01-01' + i c, \
     substring('abc' FROM 2) d, date_format(t, 'yyyy') f, round(2.5e0, 1) g FROM e /* c */ -- d",
    "INSERT INTO o SELECT s, max(i) FILTER (WHERE n > 0) m FROM e JOIN (SELECT i FROM d) USING (i) GROUP BY s, session_window(t, '1 minute')",
    "CREATE SOURCE f (a MAP<INT, ARRAY<FLOAT>>, `b c` TIMESTAMP) WITH (connector = 'file', path = 'f', format = 'json'); \
     INSERT INTO o SELECT from_json('{\"a\":1}', 'a INT').a x, * FROM f",
];

fn syntax_seeds() -> Vec<Vec<u8>> {
    let setting = "SET TIME ZONE 'UTC';\r\nSET a.b = -1; CREATE SINK s WITH ('a.b' = r\"c\", d = '\\u00e9')";
    [texts(&QUERIES), texts(&[DECLARATIONS, setting])].concat()
}

fn syntax(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    match parse_job(&text, "job") {
        Ok(_) => {
            let outline = outline(&text, "job").expect("a job has an outline");
            parse_job(&outline, "outline").expect("an outline is a job");
            true
        }
        Err(error) => {
            assert!(with_excerpts(&error.to_string(), &text, "job").contains('^'), "{error}");
            false
        }
    }
}

fn explain(input: &[u8]) -> bool {
    static SESSION: LazyLock<Session> = LazyLock::new(|| {
        let registry = Registry::default().with(FileConnector::within(Folder::memory()));
        let mut session = Session::new(registry, Settings::default()).expect("a session");
        block_on(session.execute(DECLARATIONS)).expect("valid declarations");
        session
    });
    let (mut session, text) = (SESSION.clone(), String::from_utf8_lossy(input));
    let explain = async {
        for query in session.execute(&text).await?.queries() {
            query.explain().await?;
        }
        Ok::<_, rillway::Error>(())
    };
    stacker::grow(STACK_BYTES, || block_on(explain)).is_ok()
}
