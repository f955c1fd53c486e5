//! The graph, and the rows of its nodes and tasks.

use std::sync::{Arc, Mutex};

use rillway::progress::{Figures, NodeKind, TaskProgress};
use rillway::{Executor, Trigger};
use rillway_metrics::view::QueryView;
use serde_json::json;

use crate::rig::{BOTH, Rig, WINDOWS, file_job, write};

/// The rows in and out of each node whose label starts with `start`, added up.
fn rows(view: &QueryView, start: &str) -> (u64, u64) {
    let nodes =
        view.pipeline.nodes.iter().filter(|node| node.label.starts_with(start)).map(|node| &view.nodes[node.id]);
    let each = nodes.map(|node| (node.rows_in.total, node.rows_out.total));
    each.reduce(|sum, node| (sum.0 + node.0, sum.1 + node.1)).unwrap_or_else(|| panic!("{start}: {:#?}", view.pipeline))
}

#[tokio::test(flavor = "multi_thread")]
async fn each_node_and_task_counts_its_rows_under_either_executor() {
    for executor in [Executor::MicroBatch, Executor::Continuous] {
        let mut rig = Rig::new();
        (rig.options.executor, rig.options.trigger) = (executor, Trigger::AvailableNow);
        rig.push("a", &[("x", 1), ("x", 2), ("noise", 3), ("y", 4), ("x", 25)]);
        rig.push("b", &[("z", 5), ("noise", 21)]);
        rig.start(BOTH).await.await_termination().await.unwrap();

        let view = rig.view();
        assert_eq!([rows(&view, "read a"), rows(&view, "read b")], [(5, 5), (2, 2)]);
        assert_eq!([rows(&view, "watermark"), rows(&view, "filter")], [(7, 7), (7, 5)]);
        assert_eq!([rows(&view, "aggregate"), rows(&view, "write out")], [(5, 3), (3, 0)]);
        for node in &view.pipeline.nodes {
            assert!(node.inputs.iter().all(|&input| input < node.id));
            assert_eq!(node.inputs.is_empty(), node.kind == NodeKind::Source);
            assert_eq!(node.waits_for_watermark, node.kind == NodeKind::Operator);
        }
        let kind = |task: &&rillway_metrics::view::TaskView| view.pipeline.nodes[task.node].kind;
        let (partitions, readers): (Vec<_>, Vec<_>) = view.tasks.iter().partition(|it| kind(it) == NodeKind::Operator);
        assert_eq!(Vec::from_iter(partitions.iter().map(|task| task.task)), [0, 1]);
        assert_eq!(partitions.iter().map(|task| task.state_rows).sum::<u64>(), 1);
        assert_eq!(partitions.iter().map(|task| task.rows_out.total).sum::<u64>(), 3);
        assert_eq!(readers.iter().map(|task| task.rows_in.total).sum::<u64>(), 7);
        assert!(view.tasks.iter().all(|task| &*task.worker == "local" && task.busy.total > 0));
        assert_eq!(view.workers["local"].tasks, view.tasks.len());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_is_named_twice_is_one_node() {
    let mut rig = Rig::new();
    rig.options.trigger = Trigger::AvailableNow;
    rig.push("a", &[("x", 1), ("x", 2), ("y", 3)]);
    let sql = "INSERT INTO out SELECT l.key FROM a AS l JOIN a AS r ON l.key = r.key";
    rig.start(sql).await.await_termination().await.unwrap();
    assert_eq!([rows(&rig.view(), "read"), rows(&rig.view(), "write")], [(3, 3), (5, 0)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_and_late_rows_have_sinks_in_the_graph() {
    let (mut rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    rig.options.trigger = Trigger::AvailableNow;
    write(folder.path(), "1.json", &["10", "not json", "nor this"]);
    write(folder.path(), "2.json", &["1", "11"]);
    let options = "max_files_per_epoch = 1, on_error = 'skip', dead_letter = 'bad', late_rows = 'late'";
    rig.start_job(&file_job(folder.path(), options)).await.await_termination().await.unwrap();
    let view = rig.view();
    assert_eq!([rows(&view, "read"), rows(&view, "write bad"), rows(&view, "write late")], [(5, 3), (2, 0), (1, 0)]);
    assert_eq!(rig.value("rillway_late_rows_total", &[]), Some(1.0));
    assert_eq!(rig.value("rillway_source_bad_rows_total", &[("source", "logs")]), Some(2.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_report_names_only_the_tasks_that_had_rows_and_the_backlog_that_is_left() {
    let (mut rig, lines) = (Rig::new(), Arc::new(Mutex::new(Vec::new())));
    let written = Arc::clone(&lines);
    (rig.options.partitions, rig.options.trigger) = (64, Trigger::AvailableNow);
    rig.options.listener = Some(Arc::new(move |progress| {
        written.lock().unwrap().push((progress.tasks.len(), serde_json::to_value(progress).unwrap()));
        Ok(())
    }));
    rig.push("a", &[("x", 1), ("x", 2), ("x", 3)]);
    let sql = format!("{}{WINDOWS}", crate::rig::DECLARED.replacen("'memory'", "'memory', max_rows_per_epoch = 1", 1));
    rig.start_job(&sql).await.await_termination().await.unwrap();

    let (tasks, line) = lines.lock().unwrap().remove(0);
    assert_eq!((tasks, line["tasks"].as_array().unwrap().len()), (65, 2));
    // The source, its watermark, the filter of rows without a time, the aggregate and the sink.
    assert_eq!(line["nodeRows"], json!([[1, 1], [1, 1], [1, 1], [1, 0], [0, 0]]));
    assert_eq!((&line["sources"][0]["backlog"], &line["sources"][0]["backlogUnit"]), (&json!(2), &json!("records")));
}

#[test]
fn figures_come_back_from_a_worker_with_its_name() {
    let mut theirs = Figures::default();
    theirs.node(2).rows_in = 5;
    theirs.tasks.push(TaskProgress::new(2, 1));
    theirs.operators.entry(0).or_default().num_rows_dropped_by_watermark = 3;
    let sent = serde_json::to_string(&theirs.clone().on_worker("far:1")).unwrap();

    theirs.add(serde_json::from_str(&sent).unwrap());
    assert_eq!((theirs.nodes[2].rows_in, theirs.operators[&0].num_rows_dropped_by_watermark), (10, 6));
    assert_eq!(Vec::from_iter(theirs.tasks.iter().map(|task| &*task.worker)), ["local", "far:1"]);
}
