//! Changes that meet a crash, state that was not saved, or other queries of the same job.

use rillway::Folder;
use rillway_storage::Faulty;

use super::deployment::{Deployment, contents, edited, job};

const SUMS: &str = "SELECT n, sum(v) AS total FROM events GROUP BY n";
const WIDER: [(&str, &str); 2] = [("n INT", "n BIGINT"), ("AS total", "AS total, count(*) AS c")];
const SECOND_QUERY: &str = "
    CREATE SINK second WITH (connector = 'file', path = 'second', format = 'json', output_mode = 'complete');
    INSERT INTO second SELECT name, max(v) AS most FROM others GROUP BY name;";

#[tokio::test]
async fn a_crash_at_any_write_of_a_migration_leaves_a_checkpoint_that_gives_the_right_answer() {
    let old = job("complete", SUMS);
    let new = edited(&old, &WIDER);
    for write in 1.. {
        let mut deployment = Deployment::new().after(&old, true).await;
        let faulty = Faulty::new(deployment.checkpoint.clone());
        faulty.crash_at(write, write % 2 == 0);
        deployment.options.checkpoint = Some(Folder::new(faulty.clone()));
        let _ = deployment.run(&new).await;
        deployment.options.checkpoint = Some(deployment.checkpoint.clone());
        deployment.run(&new).await.unwrap();
        assert_eq!(deployment.rows("out").await, ["1 9 1", "2 8 1", "3 4 0", "4 7 1"], "write {write}");
        if !faulty.has_crashed() {
            assert!(write > 4);
            break;
        }
    }
}

#[tokio::test]
async fn state_that_was_not_saved_is_rebuilt_by_the_job_as_it_was() {
    let old = job("complete", &SUMS.replace("GROUP", "WHERE k <> 'it\\'s \\\\ %' /* hunter2 */ GROUP"));
    let old = edited(&old, &[("path = 'others'", "path = 'hunter2'")]);
    let new = edited(&edited(&old, &WIDER), &[("WHERE", "WHERE v > 4 AND")]);
    let mut deployment = Deployment::new();
    // In line, the commit cannot be shared with the stop, which would save the state.
    let settings = [("checkpoint.state_every", "1 hour"), ("checkpoint.background", "false")];
    deployment.settings.extend(settings.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let deployment = deployment.after(&old, true).await;
    let history = rillway_log::History::read(&deployment.checkpoint.child("result")).await.unwrap();
    assert!(history.last_commit().unwrap().replay_from.is_some());
    assert!(!contents(&deployment.checkpoint).await.values().any(|it| String::from_utf8_lossy(it).contains("hunter2")));

    deployment.refuses(&edited(&new, &[("n BIGINT", "n SMALLINT")]), "no wider").await;
    let text = deployment.checkpoint.get("result/job.json").await.unwrap();
    deployment.checkpoint.delete("result/job.json").await.unwrap();
    deployment.refuses(&new, "only the query as it was").await;
    deployment.checkpoint.put("result/job.json", text).await.unwrap();

    deployment.run(&new).await.unwrap();
    assert_eq!(deployment.rows("out").await, ["1 9 1", "2 8 1", "3 4 0", "4 7 1"]);
}

#[tokio::test]
async fn no_query_of_a_job_touches_its_checkpoint_if_a_later_one_is_refused() {
    let old = job("complete", SUMS) + SECOND_QUERY;
    let deployment = Deployment::new();
    deployment.arrive(0).await;
    deployment.run(&old).await.unwrap();
    let new = edited(&old, &WIDER);
    deployment.refuses(&edited(&new, &[("max(v)", "min(v)")]), "`max(v)`").await;
    deployment.refuses(&edited(&new, &[("path = 'others'", "path = 'events'")]), "its path is now").await;
}
