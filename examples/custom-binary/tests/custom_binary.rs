//! Runs the program as its user would.

use std::fs;
use std::process::Command;

const JOB: &str = "
    CREATE SOURCE incoming WITH (connector = 'mailbox', path = 'in');
    CREATE SINK shouts WITH (connector = 'console', format = 'json');
    INSERT INTO shouts SELECT upper(text) AS shout FROM incoming;";

#[test]
fn a_job_names_the_added_connector_beside_a_built_in_one() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("in")).unwrap();
    fs::write(folder.path().join("job.sql"), JOB).unwrap();
    for (number, text) in [("0", "hello"), ("1", "again")] {
        fs::write(folder.path().join("in").join(number), text).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_custom-binary"));
        command.args(["run", "job.sql", "--checkpoint", "checkpoint", "--trigger", "available-now"]);
        let done = command.current_dir(folder.path()).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        assert_eq!(String::from_utf8(done.stdout).unwrap(), format!("{{\"shout\":\"{}\"}}\n", text.to_uppercase()));
    }
}
