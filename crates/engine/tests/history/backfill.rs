//! Starting a stream from history.

use rillway::{Epoch, Error, Result};

use crate::world::*;

/// The history is a source here so that it takes several epochs, and its columns come in another order.
const ARCHIVE: &str = "CREATE SOURCE archive (note STRING, ts TIMESTAMP, id BIGINT)
                       WITH (connector = 'file', path = 'old', format = 'json', max_files_per_epoch = 2);";

async fn backfill(world: &World, sql: &str) -> Result<()> {
    world.load(sql).await?.backfill(&[("events", "archive")], &world.options()).await
}

/// The newest history comes first, so that a stream would drop the rest as late.
async fn with_history() -> World {
    let world = World::with_files(6..9).await;
    world.add("draft", 0..6).await;
    for minute in 0..6 {
        let rows = world.0.get(&format!("draft/{:04}.json", 5 - minute)).await.unwrap();
        world.0.put(&format!("old/{minute}.json"), rows).await.unwrap();
    }
    world
}

#[tokio::test]
async fn a_backfill_that_crashes_at_any_write_and_then_the_stream_give_the_batch_answer_over_both() {
    let (sql, start) = (job(ARCHIVE, "", WINDOWS), with_history().await);
    let (expected, mut refusals) = (batch(&sql, 0..9).await, 0);
    for write in 1.. {
        let world = start.copy().await;
        let (crashing, storage) = world.crashing(write, write % 2 == 0);
        assert_eq!(backfill(&crashing, &sql).await.is_err(), storage.has_crashed());
        let early = world.copy().await;
        match early.run_with(&sql, &early.options()).await {
            Err(Error::Refused(why)) => refusals += u32::from(why.contains("--from events=archive")),
            // Either nothing of the backfill counts yet, or all of it does.
            other => {
                other.unwrap();
                let rows = early.drain(&sql).await;
                assert!(rows == expected || rows == batch(&sql, 6..9).await, "after write {write}");
            }
        }
        backfill(&world, &sql).await.unwrap();
        // The windows that end by the last minute of history have closed.
        assert_eq!(world.output().await.len(), 2 * 5, "after write {write}");
        assert_eq!(world.drain(&sql).await, expected, "after write {write}");
        if !storage.has_crashed() {
            break;
        }
    }
    assert!(refusals > 2);
}

#[tokio::test]
async fn a_rollback_to_the_last_epoch_of_a_backfill_keeps_it_and_one_into_it_reopens_it() {
    let (sql, world) = (job(ARCHIVE, "", WINDOWS), with_history().await);
    backfill(&world, &sql).await.unwrap();
    let (checkpoint, expected) = (world.checkpoint().await.unwrap(), batch(&sql, 0..9).await);
    let (_, last) = checkpoint.log().await.unwrap().retained.unwrap();
    assert_eq!(world.drain(&sql).await, expected);
    assert!(matches!(backfill(&world, &sql).await, Err(Error::Refused(why)) if why.contains("has been used")));

    checkpoint.roll_back(last, false).await.unwrap();
    assert_eq!(world.drain(&sql).await, expected);
    checkpoint.roll_back(Epoch(0), false).await.unwrap();
    assert!(
        matches!(world.run_with(&sql, &world.options()).await, Err(Error::Refused(why)) if why.contains("backfill"))
    );
    backfill(&world, &sql).await.unwrap();
    assert_eq!(world.drain(&sql).await, expected);
}

#[tokio::test]
async fn history_waits_in_a_join_for_the_source_that_has_none() {
    let other = format!(
        "{ARCHIVE} CREATE SOURCE others ({COLUMNS}, WATERMARK FOR ts DELAY '0 seconds')
         WITH (connector = 'file', path = 'others', format = 'json');"
    );
    let (world, query) =
        (with_history().await, "SELECT e.id FROM events e JOIN others o ON e.id = o.id AND e.ts = o.ts");
    let sql = job(&other, "", query);
    world.add("others", 0..9).await;
    backfill(&world, &sql).await.unwrap();
    assert_eq!(world.output().await, [""; 0]);
    assert_eq!(world.drain(&sql).await, batch(&job("", "", "SELECT id FROM events"), 0..9).await);
}
