//! Runs the program as its user would.

use std::fs;
use std::process::Command;

#[test]
fn each_run_counts_only_the_lines_that_are_new() {
    let folder = tempfile::tempdir().unwrap();
    let counts = |text: &str| {
        fs::write(folder.path().join("text"), text).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_consumer"));
        let done = command.args(["text", "checkpoint"]).current_dir(folder.path()).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        let mut lines = Vec::from_iter(String::from_utf8(done.stdout).unwrap().lines().map(str::to_owned));
        lines.sort();
        lines
    };
    let text = "rill way rill\n".repeat(2500);
    assert_eq!(counts(&(text.clone() + "ri")), ["rill 5000", "way 2500"]);
    // What has been read is not read again, so changing it has no effect.
    let grown = text.replace("way", "bay") + "river\nway\n";
    assert_eq!(counts(&grown), ["rill 5000", "river 1", "way 2501"]);
    assert_eq!(counts(&grown), ["rill 5000", "river 1", "way 2501"]);
}
