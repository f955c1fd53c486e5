//! The statements of job files.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::datasource::empty::EmptyTable;
use rillway_sql::{Catalog, Relation, Statement, parse_job};
use serde_json::json;

use crate::fixture::{catalog, declare, lines, run};

fn relation(text: &str) -> Relation {
    match parse_job(text, "job.sql").unwrap().statements.remove(0) {
        Statement::Source(relation) | Statement::Table(relation) => relation,
        other => panic!("{other:?}"),
    }
}

fn refusal(job: &str) -> String {
    declare(&mut catalog(), job, |_| vec![]).unwrap_err().to_string()
}

#[test]
fn a_file_as_editors_save_it_parses() {
    let text = "\u{feff}-- A job.\r\nSET TIME ZONE 'Asia/Tokyo';;\r\nset state.backend = 'memory';\r\n\
                create sink `my sink` with (path = 'a;b', ); /* c; */\r\nCREATE VIEW v (x) AS SELECT 1;\r\n\
                INSERT INTO `my sink` (SELECT x FROM v)";
    let job = parse_job(text, "job.sql").unwrap();
    let [
        Statement::Set { key, value, .. },
        Statement::Set { key: second, .. },
        Statement::Sink(sink),
        Statement::View(view),
        Statement::Insert(insert),
    ] = &job.statements[..]
    else {
        panic!("{job:?}")
    };
    assert_eq!([key, value, second], ["time_zone", "Asia/Tokyo", "state.backend"]);
    assert_eq!([&sink.name, &sink.options[0].1, &sink.place], ["my sink", "a;b", "job.sql line 4, column 13"]);
    assert_eq!([&view.name, &insert.sink, &insert.place], ["v", "my sink", "job.sql line 6, column 13"]);
}

#[test]
fn options_are_handed_on_as_text() {
    let source = relation(
        r#"CREATE SOURCE s WITH (a.b = "${X}", 'c.d' = -1.50, `e-f` = TRUE, kafka.group.id = r'C:\in', from = '\t')"#,
    );
    let options: Vec<_> = source.options.iter().map(|(key, value)| format!("{key}={value}")).collect();
    assert_eq!(options, ["a.b=${X}", "c.d=-1.50", "e-f=true", r"kafka.group.id=C:\in", "from=\t"]);
}

#[test]
fn no_message_shows_the_value_of_an_option() {
    for options in [
        "(password = hunter2)",
        "(password 'hunter2')",
        "(password = 'a' 'hunter2')",
        "(password = 'hunter2)",
        "(password = 'a', PASSWORD = 'hunter2')",
        "(password = 'it's hunter2')",
        "(password = 'a') hunter2",
    ] {
        let message = refusal(&format!("CREATE SINK s WITH {options}"));
        assert!(message.starts_with("job.sql line 1, column ") && !message.contains("hunter2"), "{message}");
    }
    let job = parse_job("CREATE SINK s WITH (a = 'hunter2'); CREATE TABLE t WITH (a = 'hunter2')", "job.sql");
    assert!(!format!("{:?}", job.unwrap()).contains("hunter2"));
}

#[test]
fn stored_columns_leave_out_the_computed_ones() {
    let source = relation(
        "CREATE SOURCE s (Id BIGINT NOT NULL, twice AS id * 2, watermark ARRAY<ARRAY<INT>> COMMENT 'x',
           at TIMESTAMP METADATA FROM 'timestamp', offset LONG METADATA, PRIMARY KEY (ID) NOT ENFORCED,) WITH ()",
    );
    let stored = Catalog::new("Asia/Tokyo").unwrap().stored_columns(&source).unwrap();
    let fields: Vec<_> = stored.iter().map(|column| column.field.clone()).collect();
    let wanted = [
        Field::new("Id", DataType::Int64, false),
        Field::new("watermark", DataType::new_list(DataType::new_list(DataType::Int32, true), true), true),
        Field::new("at", DataType::Timestamp(TimeUnit::Microsecond, Some("Asia/Tokyo".into())), true),
        Field::new("offset", DataType::Int64, true),
    ];
    assert_eq!(fields, wanted);
    let keys: Vec<_> = stored.iter().map(|column| column.metadata_key.as_deref()).collect();
    assert_eq!(keys, [None, None, Some("timestamp"), Some("offset")]);
    assert_eq!(source.primary_key, ["Id"]);
}

#[test]
fn computed_columns_keep_their_place_and_can_carry_the_watermark() {
    let mut catalog = catalog();
    let job = "CREATE SOURCE s (ts AS CAST(text AS TIMESTAMP), text STRING, later AS TS + INTERVAL 1 HOUR, n INT,
                 WATERMARK FOR Later DELAY INTERVAL 1 MINUTE) WITH ()";
    declare(&mut catalog, job, |_| vec![json!({"text": "2024-01-01 00:00:00", "n": 1})]).unwrap();
    let plan = catalog.plan_sql("SELECT * FROM s").unwrap();
    assert!(plan.display_indent().to_string().starts_with("Watermark: s.later, delay 1 minute"));
    let wanted = "2024-01-01T00:00:00Z | 2024-01-01 00:00:00 | 2024-01-01T01:00:00Z | 1";
    assert_eq!(lines(&run(&catalog, plan).unwrap()), [wanted]);
}

#[test]
fn a_source_that_describes_itself_takes_computed_columns_after_its_own() {
    let source =
        relation("CREATE SOURCE s (ts AS CAST(text AS TIMESTAMP), WATERMARK FOR ts DELAY '0 seconds') WITH ()");
    let mut catalog = catalog();
    assert_eq!(catalog.stored_columns(&source).unwrap(), []);
    let schema = Schema::new(vec![Field::new("Text", DataType::Utf8, true)]);
    catalog.add_relation(&source, Arc::new(EmptyTable::new(Arc::new(schema)))).unwrap();
    assert_eq!(catalog.plan_sql("SELECT * FROM s").unwrap().schema().field_names(), ["s.Text", "s.ts"]);
}

#[test]
fn faulty_statements_are_refused_with_their_place() {
    for (job, wanted) in [
        ("CREATE SOURCE s (a INT,\n A INT) WITH ()", "line 2, column 2: the column `A` is declared twice"),
        ("CREATE SOURCE s (a INT b INT) WITH ()", "column 24: expected a comma or )"),
        ("CREATE SOURCE s (a INT)", "column 24: expected WITH"),
        ("CREATE SOURCE s (a INTEGR) WITH ()", "line 1, column 18: "),
        ("CREATE SOURCE s (a INT, PRIMARY KEY (b)) WITH ()", "column 38: unknown column `b`"),
        ("CREATE SOURCE s (a INT, WATERMARK FOR a DELAY '1 second') WITH ()", "which is INT and not TIMESTAMP"),
        ("CREATE SOURCE s (a TIMESTAMP, WATERMARK FOR a DELAY '-1 second') WITH ()", "cannot be negative"),
        ("CREATE SOURCE s (a TIMESTAMP, WATERMARK FOR a AS a) WITH ()", "expected DELAY"),
        ("CREATE SOURCE s (a INT, b AS sum(a)) WITH ()", "a computed column cannot hold an aggregate"),
        ("CREATE SOURCE T (a INT) WITH ()", "job.sql line 1, column 15: `T` is declared twice"),
        ("CREATE VIEW v (a, b) AS SELECT 1", "2 column names are given for 1 columns"),
        ("CREATE VIEW v AS SELECT * FROM v", "unknown source, table or view `v`"),
        ("CREATE SINK s (a INT) WITH ()", "takes its columns from its query"),
        ("CREATE SINK s WITH ()\nINSERT INTO s SELECT 1", "line 2, column 1: expected the end of the statement"),
        ("\nSELECT 1", "line 2, column 1: this query has no sink"),
        ("INSERT INTO s\nSELECT id\nFROM t WHERE nn > 1", "line 3, column 14: unknown column `nn`"),
        ("DROP TABLE t", "expected CREATE, INSERT INTO or SET"),
        ("CREATE SINK s WITH (a = ‘x’)", "typographic quote"),
    ] {
        let message = refusal(job);
        assert!(message.contains(wanted), "{job}: {message}");
    }
}

#[test]
fn the_manuals_job_plans() {
    let job = include_str!("../../../../docs/sql.md").split("```").nth(1).unwrap().strip_prefix("sql").unwrap();
    assert_eq!(declare(&mut Catalog::new("UTC").unwrap(), job, |_| vec![]), Ok(()));
}
