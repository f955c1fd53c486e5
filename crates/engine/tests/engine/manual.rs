//! The code that the manual's pages show.

use rillway::connector::Move;
use rillway::processor::UserResult;
use rillway::{Checkpoint, Epoch, Folder, Job, Registry, Repair, RunOptions, Session, Settings, Trigger};
use rillway_basic::NoopConnector;
use rillway_file::FileConnector;

use crate::rig;

const JOB: &str = "
    CREATE SOURCE visits (page STRING) WITH (connector = 'file', path = 'in', format = 'json', max_rows_per_epoch = 1);
    CREATE SINK pages WITH (connector = 'noop', output_mode = 'update');
    INSERT INTO pages SELECT page, count(*) AS views FROM visits GROUP BY page";

async fn views(job: &Job, options: &RunOptions) -> UserResult<Vec<(String, i64)>> {
    let handle = job.start(options).await?.remove(0);
    handle.await_termination().await?;
    let mut session = Session::new(Registry::default(), Settings::default())?;

    let tables = handle.tables();
    session.register_tables(&tables)?;
    let rows = session.sql("SELECT * FROM pages_aggregate WHERE page = '/'")?.collect().await?;
    Ok(rig::rows(&rows))
}

#[tokio::test]
async fn a_program_queries_state_and_rolls_it_back() -> UserResult {
    let (root, folder) = (Folder::memory(), Folder::memory());
    root.put("in/a.json", "{\"page\": \"/\"}\n".repeat(3).into()).await?;
    let registry = Registry::default().with(FileConnector::within(root)).with(NoopConnector::default());
    let job = Job::load(JOB, "job.sql", registry, Vec::new()).await?;
    let mut options = RunOptions::default();
    (options.checkpoint, options.trigger) = (Some(folder.clone()), Trigger::AvailableNow);
    assert_eq!(views(&job, &options).await?, [("/".to_owned(), 3)]);

    let query = Checkpoint::new(folder).query(None).await?.with_job(&job)?;
    println!("{:?}", query.log().await?.retained);
    query.roll_back(Epoch(1), false).await?;
    query.repair(&Repair::Offsets { source: None, to: Move::Latest }).await?;

    assert_eq!(views(&job, &options).await?, [("/".to_owned(), 2)], "the third row was undone, and then passed over");
    Ok(())
}
