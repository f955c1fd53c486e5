//! Runs the program as its user would, and holds its store to the contract.

#[path = "../src/store.rs"]
mod store;

use std::process::Command;

#[test]
fn the_store_keeps_the_contract() {
    rillway_state::kit::check_backend(&store::Trees).unwrap();
}

#[test]
fn a_second_run_goes_on_from_the_state_of_the_first() {
    let checkpoint = tempfile::tempdir().unwrap();
    let printed = |end: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_custom-engine"));
        command.args(["SELECT n % 2 AS odd, count(*) AS seen, sum(n) AS total FROM numbers GROUP BY odd", end]);
        let done = command.arg(checkpoint.path()).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap()
    };
    let first = printed("2500");
    assert!(first.contains(r#"{"odd":0,"seen":1250,"total":1561250}"#), "{first}");
    assert!(first.contains(r#"{"odd":1,"seen":1250,"total":1562500}"#), "{first}");
    assert_eq!(printed("2501"), "{\"odd\":0,\"seen\":1251,\"total\":1563750}\n");
}
