//! What is kept of earlier epochs, and what is not.

use std::collections::{BTreeMap, BTreeSet};

use rillway::arrow::array::AsArray;
use rillway::arrow::datatypes::Int64Type;
use rillway::state::{Change, TableSpec};
use rillway::{Epoch, Error, Folder};
use rillway_driver::Retained;
use rillway_storage::Faulty;

use crate::world::*;

const RETAIN: &str = "SET checkpoint.retain = 5;";

#[tokio::test]
async fn the_state_of_each_retained_epoch_can_be_read_and_no_other_file_stays() {
    for settings in [SHARED, "SET checkpoint.state_every = '7 epochs';", "SET checkpoint.background = false;"] {
        let (sql, world) =
            (job(&format!("{settings} {RETAIN}"), ", output_mode = 'update'", TOTALS), World::with_files(0..0).await);
        for end in [18, 19, 70] {
            world.add("in", world.names("in").await.len() as u64..end).await;
            world.run(&sql).await;
            let (retained, mut named) = (Retained::read(&world.0.child("ck/result")).await.unwrap(), BTreeSet::new());
            assert_eq!(retained.epochs(), Some(Epoch(end - 5)..=Epoch(end - 1)));
            for epoch in end - 5..end {
                let (name, table) = retained.state_at(Some(Epoch(epoch))).unwrap().tables.pop_first().unwrap();
                let schema = table.files.schema(&table.folder).await.unwrap().unwrap();
                let mut totals = BTreeMap::new();
                let note = |change: Change| {
                    let column = |at| change.rows().column(at).as_primitive::<Int64Type>().values().to_vec();
                    totals.extend(column(0).into_iter().zip(column(1)));
                    rillway::state::Result::<()>::Ok(())
                };
                table.files.replay(&table.folder, &TableSpec::new(&name, schema, 1), note).await.unwrap();
                let total = |rest| (rest, (0..3 * (epoch as i64 + 1)).filter(|id| id % 5 == rest).sum::<i64>());
                assert_eq!(totals, (0..5).map(total).collect(), "{settings} at {epoch}");
                named.extend(table.files.0.iter().map(|file| format!("{name}/{}", file.name)));
            }
            // A merge at the stop has given the last epoch other files, and a rollback to it would use its own.
            let timeline = rillway_log::Timeline::read(&world.0.child("ck/result")).await.unwrap();
            let own = timeline.saved_by(Epoch(end - 1)).unwrap().state.to_string();
            let is_needed = |path: &String| named.contains(path) || own.contains(path.rsplit('/').next().unwrap());
            let stray = Vec::from_iter(world.names("ck/result/state").await.into_iter().filter(|it| !is_needed(it)));
            assert_eq!(stray, [""; 0], "{settings}");
        }
    }
}

#[tokio::test]
async fn the_checkpoint_and_a_restart_stay_the_same_size_however_often_the_job_stops() {
    for (sink, query) in [(", output_mode = 'complete'", TOTALS), (", roll_interval = '1 hour'", WINDOWS)] {
        let (sql, world, mut sizes) = (job(RETAIN, sink, query), World::with_files(0..0).await, Vec::new());
        for run in 0..56 {
            world.add("in", run * 3..run * 3 + 3).await;
            let counted = Faulty::new(world.0.clone());
            let mut options = world.options();
            options.checkpoint = Some(Folder::new(counted.clone()).child("ck"));
            world.run_with(&sql, &options).await.unwrap();
            let files = world.names("ck").await.len() + world.names("out/.retained").await.len();
            sizes.push((files as u64, counted.reads()));
        }
        let (files, reads): (Vec<_>, Vec<_>) = sizes[30..].iter().copied().unzip();
        assert!(files.iter().max() < Some(&170) && reads.iter().max() < Some(&220), "{sizes:?}");
        assert_eq!(world.drain(&sql).await, batch(&sql, 0..168).await);
    }
}

#[tokio::test]
async fn what_crashed_runs_left_of_the_state_goes_and_a_later_generations_files_stay() {
    let (sql, world) = (job("", ", output_mode = 'update'", TOTALS), World::with_files(0..1).await);
    world.run(&sql).await;
    let mut expected = world.names("ck/result/state").await;
    let table = expected[0].split('/').next().unwrap().to_owned();
    for name in [format!("{table}/1-7.arrow"), "former/1-0.arrow".to_owned(), format!("{table}/3-0.arrow")] {
        world.0.put(&format!("ck/result/state/{name}"), "stray".into()).await.unwrap();
    }
    world.run(&sql).await;
    expected.push(format!("{table}/3-0.arrow"));
    assert_eq!(world.names("ck/result/state").await, expected);
}

#[tokio::test]
async fn without_retention_nothing_is_kept_and_raising_it_counts_from_then_on() {
    let (sql, world) = (job("", ", output_mode = 'complete'", TOTALS), World::with_files(0..3).await);
    world.run(&sql).await;
    world.add("in", 3..5).await;
    world.run(&format!("SET checkpoint.retain = 0; {sql}")).await;
    assert_eq!(world.names("out").await, ["result.json"]);
    let checkpoint = world.checkpoint().await.unwrap();
    let refusal = checkpoint.roll_back(Epoch(3), true).await.unwrap_err();
    assert!(matches!(&refusal, Error::Refused(why) if why.contains("checkpoint.retain")), "{refusal}");

    world.add("in", 5..8).await;
    world.run(&sql).await;
    assert_eq!(checkpoint.log().await.unwrap().retained, Some((Epoch(5), Epoch(7))));
    checkpoint.roll_back(Epoch(5), false).await.unwrap();
    assert_eq!(world.output().await, batch(&sql, 0..6).await);
}
