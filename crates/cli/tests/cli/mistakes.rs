//! A newcomer's mistakes: each message points at a place in the job file, shows its line, and gives the cure.

use crate::fixture::*;

const JOB: &str = "\
CREATE SOURCE sales (
  country STRING, amount DECIMAL(10, 2), ts TIMESTAMP
  , WATERMARK FOR ts DELAY '10 seconds'
) WITH (connector = 'file', path = 'in', format = 'json');

CREATE SINK hourly WITH (
  connector = 'file', path = 'out',
  format = 'parquet', output_mode = 'append'
);

INSERT INTO hourly
SELECT country, window.start AS hour, sum(amount) AS total
FROM sales
GROUP BY country, window(ts, '1 hour');
";
const WATERMARK: &str = ", WATERMARK FOR ts DELAY '10 seconds'";

/// Expects a refusal with `cure`, whose carets are under `marked`, at the lines and columns that it names.
#[track_caller]
fn assert_points(work: &Work, command: &str, marked: &[&str], cure: &str) {
    let (said, job) = (work.run(command).exits(2, &[cure]).stderr, work.read("job.sql"));
    let lines = Vec::from_iter(said.strip_prefix("error: ").unwrap().lines());
    assert_eq!(lines.len(), 3 * marked.len(), "{said}");
    for (lines, marked) in lines.chunks(3).zip(marked) {
        let (line, rest) = lines[0].strip_prefix("job.sql line ").unwrap().split_once(", column ").unwrap();
        let column: usize = rest.split([':', ',']).next().unwrap().parse().unwrap();
        let written = job.lines().nth(line.parse::<usize>().unwrap() - 1).unwrap();
        assert!(written[column - 1..].starts_with(marked), "{said}");
        let shown = String::from_iter(lines[1].chars().skip(lines[2].find('^').unwrap()));
        assert!(lines[1].starts_with(&format!("  {line} | ")) && shown.starts_with(marked), "{said}");
    }
}

#[track_caller]
fn refused(from: &str, to: &str, marked: &[&str], cure: &str) {
    let work = Work::new(JOB);
    work.edit_job(from, to);
    assert_points(&work, CATCH_UP, marked, cure);
    assert_eq!(work.files("ck"), [""; 0]);
}

#[test]
fn every_command_shows_the_line() {
    let work = Work::new(&JOB.replace("'append'", "'apend'").replace('\n', "\r\n"));
    let wanted = "\
error: job.sql line 8, column 23, sink `hourly`: the option `output_mode` is 'apend'. It must be one of 'append', 'update', 'complete', 'changelog'
  8 |   format = 'parquet', output_mode = 'apend'
    |                       ^
";
    for command in [CATCH_UP, "batch job.sql", "explain job.sql", "backfill job.sql --checkpoint ck --from a=b"] {
        assert_eq!(work.run(command).exits(2, &[]).stderr, wanted);
    }
}

#[test]
fn a_wrong_option_is_pointed_at() {
    refused("format = 'json'", "fromat = 'json'", &["fromat"], "Add format = '…', with one of 'json', 'csv'");
    refused("output_mode", "outputMode", &["outputMode"], "Did you mean `output_mode`?");
    refused("'json'", "'jsonl'", &["format = 'jsonl'"], "It must be one of 'json'");
    refused("'file'", "'files'", &["connector = 'files'"], "Did you mean 'file'?");
    refused("connector = 'file', ", "", &["sales"], "Add connector = '…', with one of console, ");
    refused("'json'", "'json', header = true", &["header = true"], "format = 'csv'");
    refused("'json'", "'json', output_mode = 'update'", &["output_mode"], "on the sink");
    refused("'append'", "'append', checkpointLocation = 'ck'", &["checkpointLocation"], "--checkpoint DIR");
    refused("'append'", "'append', partition_by = 'contry'", &["partition_by"], "The columns are country, hour");
    refused("'json'", "'json', late_rows = 'late'", &["late_rows = 'late'"], "Declare it with CREATE SINK");
    refused("'in'", "'${DATA}'", &["path = '${DATA}'"], "Set it before the run");
}

#[test]
fn a_wrong_setting_is_pointed_at() {
    refused("CREATE", "SET state.backnd = 'memory';\nCREATE", &["state.backnd"], "Did you mean `state.backend`?");
    refused("CREATE", "SET TIME ZONE 'Europe/Olso';\nCREATE", &["'Europe/Olso'"], "like 'America/New_York'");
}

#[test]
fn a_forgotten_watermark_points_at_the_aggregate_and_at_both_cures() {
    refused(WATERMARK, "", &["GROUP BY", "sales", "output_mode"], "WATERMARK FOR ts DELAY '10 seconds'");
    let view = JOB.replace(WATERMARK, "").replace("INSERT INTO hourly", "CREATE VIEW totals AS");
    let work = Work::new(&format!("{view}INSERT INTO hourly SELECT * FROM totals"));
    assert_points(&work, CATCH_UP, &["GROUP BY", "sales", "output_mode"], "it has no watermark");
}

#[test]
fn the_wrong_mode_points_at_the_clause_and_at_the_sink() {
    refused("'1 hour')", "'1 hour') ORDER BY total", &["ORDER BY", "output_mode"], "output_mode = 'complete'");
    let work = Work::new(&format!("{} SELECT * FROM sales", JOB.split("\nSELECT").next().unwrap()));
    work.edit_job("'append'", "'complete'");
    assert_points(&work, CATCH_UP, &["hourly", "output_mode = 'complete'"], "Set output_mode to 'append'");
}

#[test]
fn a_wrong_folder_is_pointed_at() {
    refused("'in'", "'inn'", &["path = 'inn'"], "Create it, or correct the option `path`");
    refused("'in'", "'~/in'", &["path = '~/in'"], "${HOME}");
    refused("'out'", "'job.sql'", &["path = 'job.sql'"], "to a folder");
    refused("'out'", "'./in/out'", &["path = 'in'"], "own output, in ");
    assert_points(&Work::new(JOB), "run job.sql --checkpoint in/ck --trigger once", &["path = 'in'"], "own checkpoint");
    Work::new(&JOB.replace("'out'", "'in/_out'")).run("run job.sql --checkpoint in/.ck --trigger once").ok();
}

#[test]
fn wrong_sql_is_pointed_at() {
    refused("sum(amount)", "sum(amout)", &["amout"], "Did you mean `amount`?");
    refused("'json');", "'json')", &["CREATE SINK"], "semicolon");
    refused("INTO hourly", "INTO hourli", &["hourli"], "use `hourly`");
    refused("CREATE SINK", "CREATE TABLE", &["hourly", "hourly WITH"], "with CREATE SINK");
    refused("CREATE SOURCE", "CREATE TABLE", &["hourly"], "with CREATE SOURCE");
    refused("window(ts, '1 hour')", "TUMBLE(ts, INTERVAL '1' HOUR)", &["window.start"], "Group by window(ts, ");
    refused("'10 seconds'", "'10'", &["'10'"], "Write it like '10 seconds'");
}

#[test]
fn a_changed_query_points_at_the_change() {
    let work = Work::new(JOB);
    work.folder("other").write("in/a", "{\"country\":\"NO\",\"ts\":\"2024-01-01 00:00:00\"}\n").run(CATCH_UP).ok();
    for (from, to, marked, cure) in [
        ("'1 hour'", "'2 hours'", "GROUP BY", "--allow-drop"),
        ("'append'", "'complete'", "output_mode", "Undo that change"),
        ("'out'", "'elsewhere'", "path = 'elsewhere'", "a new checkpoint"),
        ("'in'", "'other'", "path = 'other'", "Go back to that path"),
        ("hourly", "totals", "totals", "rename ck/hourly to totals"),
    ] {
        assert_points(work.write("job.sql", JOB.replace(from, to)), CATCH_UP, &[marked], cure);
    }
}

#[test]
fn a_line_is_shown_without_its_secrets() {
    for rest in [
        "WITH (connector = 'noop', pasword = 'hunter2')",
        "WITH (connector = 'nop', pin = 2222, url = 'postgres://a:hunter2@b')",
        "WITH (connector = 'nop') -- password = 'hunter2'",
        "WITH (connector = 'file', path = 's3://a:hunter2@b/c')",
        "WITH (password = hunter2, b = 'hunter2')",
        "WITH (password = a.hunter2=hunter2 hunter2)",
        "WITH (password = 'a hunter2)",
        "WITH (password = 'it's hunter2', b = 'hunter2')",
        "WITH (password hunter2)",
        "WITH (path = 'a, password = \"hunter2\", b = 'c')",
        "WITH (key = 'a\nhunter2' oops)",
        "(password = 'hunter2')",
        "OPTIONS (password 'hunter2')",
        "WITH (); INSERT INTO s SELECT 1 CREATE SINK t WITH (password = 'hunter2')",
        "WITH (); INSERT INTO s WITH (password = 'hunter2') SELECT 1",
    ] {
        let said = Work::new(&format!(
            "CREATE SINK s {rest};\nINSERT INTO s SELECT id FROM e;{}",
            source("id INT", "").replace("events", "e")
        ))
        .run("explain job.sql")
        .exits(2, &["^"])
        .stderr;
        assert!(!said.contains("hunter2") && !said.contains("2222"), "{said}");
    }
}
