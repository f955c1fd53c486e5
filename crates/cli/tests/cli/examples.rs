//! What a new user tries first: the jobs in `examples/`, and completions.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;

use parquet::file::reader::SerializedFileReader;

use crate::fixture::*;

fn example(name: &str) -> Work {
    Work::new(&fs::read_to_string(repository().join("examples").join(name)).unwrap())
}

/// The cells of each row of the tables that the console printed.
fn cells(printed: &str) -> Vec<Vec<&str>> {
    let lines = printed.lines().filter(|line| line.starts_with('|'));
    lines.map(|line| line.trim_matches('|').split('|').map(str::trim).collect()).collect()
}

#[test]
fn the_quickstart_prints_whole_windows_and_ends_by_itself() {
    let printed = example("quickstart.sql").run("run job.sql").ok().stdout;
    let rows = Vec::from_iter(cells(&printed).into_iter().filter(|row| row[0] != "second"));
    let mut windows = std::collections::BTreeMap::<_, u32>::new();
    rows.iter().for_each(|row| *windows.entry(row[0]).or_default() += row[2].parse::<u32>().unwrap());
    // The first window began before the stream did.
    let whole = Vec::from_iter(windows.into_values().skip(1));
    assert!(whole.len() >= 3 && whole.iter().all(|&readings| readings == 1000), "{printed}");
    assert!(!printed.contains("no rows"), "{printed}");
}

#[test]
fn counts_by_country_are_one_parquet_file_that_follows_the_input() {
    let work = example("country_counts.sql");
    for file in repository().join("examples/data/visits").read_dir().unwrap().flatten() {
        work.write(&format!("examples/data/visits/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    let counts = || {
        work.run(CATCH_UP).ok();
        // What a rollback needs is hidden, and under a name that no glob for Parquet matches.
        let is_kept = |name: &String| name.contains("/.retained/") && name.ends_with(".kept");
        let shown = Vec::from_iter(work.files("examples/out").into_iter().filter(|name| !is_kept(name)));
        assert_eq!(shown, ["examples/out/country_counts/result.parquet"]);
        let file = File::open(work.path("examples/out/country_counts/result.parquet")).unwrap();
        let rows = SerializedFileReader::new(file).unwrap().into_iter();
        Vec::from_iter(rows.map(|row| row.unwrap().to_string().replace(['{', '}', '"'], "")))
    };
    let row = |(country, visits)| format!("country: {country}, visits: {visits}");
    assert_eq!(counts(), [("Kenya", 4), ("Brazil", 3), ("Japan", 2), ("Norway", 1)].map(row));
    work.write("examples/data/visits/12.json", "{\"country\": \"Norway\"}\n".repeat(4));
    assert_eq!(counts(), [("Norway", 5), ("Kenya", 4), ("Brazil", 3), ("Japan", 2)].map(row));
}

#[test]
fn the_word_count_follows_a_socket_until_it_closes() {
    let (mut work, server) = (example("word_count.sql"), TcpListener::bind("127.0.0.1:0").unwrap());
    work.environment.push(("PORT", server.local_addr().unwrap().port().to_string()));
    server.set_nonblocking(true).unwrap();
    let (mut job, mut accepted) = (work.start(FOLLOW), None);
    job.until(|| {
        accepted = server.accept().ok();
        accepted.is_some()
    });
    let (mut client, _) = accepted.unwrap();
    client.write_all(b"the rill and  the river\n").unwrap();
    job.until(|| !work.progress().is_empty());
    client.write_all(b"The river\r\n").unwrap();
    drop(client);
    let printed = job.wait().exits(0, &[]).stdout;
    let last = printed.rsplit("counts, epoch").next().unwrap();
    assert_eq!(cells(last), [["word", "n"], ["the", "3"], ["river", "2"], ["and", "1"], ["rill", "1"]]);
}

#[test]
fn completions_know_the_flags_of_each_command() {
    let script = Work::new("").run("completions bash").ok().stdout;
    assert!(["--checkpoint", "--otlp-endpoint", "--log-level"].iter().all(|flag| script.contains(flag)), "{script}");
}
