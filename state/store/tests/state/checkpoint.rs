use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use rand::{Rng, SeedableRng, rngs::StdRng};
use rillway_state::{Archive, Change, Delta, Manifest, MemoryBackend, Partitioner, Table, TableSpec, write_changes};
use rillway_storage::Folder;

fn spec() -> TableSpec {
    let fields = ["key", "value"].map(|name| Field::new(name, DataType::Int64, true));
    TableSpec::new("test", Arc::new(Schema::new(fields.to_vec())), 1)
}

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn contents(table: &Table) -> BTreeMap<i64, i64> {
    let mut rows = BTreeMap::new();
    for batch in table.store().scan().map(Result::unwrap) {
        let column = |index: usize| batch.column(index).as_primitive::<Int64Type>().values().to_vec();
        rows.extend(column(0).into_iter().zip(column(1)));
    }
    rows
}

async fn restored(folder: &Folder, manifest: &Manifest) -> rillway_state::Result<Table> {
    let mut table = Table::new(&spec(), &MemoryBackend::default())?;
    Archive::new(folder.clone(), spec(), manifest.clone(), 9).replay(|change| table.restore(&change)).await?;
    Ok(table)
}

async fn save(archive: &mut Archive, table: &mut Table) {
    archive.append(table.take_changes(), table.store().rows() as u64).await.unwrap();
}

async fn delete_retired(archive: &mut Archive, folder: &Folder) {
    for name in archive.take_retired() {
        folder.delete(&name).await.unwrap();
    }
}

#[tokio::test]
async fn every_version_restores_while_files_are_merged_and_stay_few() {
    let (folder, mut random) = (Folder::memory(), StdRng::seed_from_u64(1));
    let mut archive = Archive::new(folder.clone(), spec(), Manifest::default(), 1);
    let mut table = Table::new(&spec(), &MemoryBackend::default()).unwrap();
    for version in 0..600 {
        table.put(vec![numbers((0..5).map(|_| random.random_range(0..200))), numbers([version; 5])]).unwrap();
        table.delete(&[numbers((0..3).map(|_| random.random_range(0..200)))]).unwrap();
        save(&mut archive, &mut table).await;
        if version % 7 == 0 {
            assert_eq!(contents(&restored(&folder, archive.manifest()).await.unwrap()), contents(&table));
            archive.finish_merge().await.unwrap();
        }
    }
    delete_retired(&mut archive, &folder).await;
    assert!(folder.list().await.unwrap().len() < 64);
}

#[tokio::test]
async fn a_snapshot_drops_dead_rows() {
    let folder = Folder::memory();
    let mut archive = Archive::new(folder.clone(), spec(), Manifest::default(), 1);
    let mut table = Table::new(&spec(), &MemoryBackend::default()).unwrap();
    table.put(vec![numbers(0..60_000), numbers(0..60_000)]).unwrap();
    table.delete(&[numbers(10..60_000)]).unwrap();
    save(&mut archive, &mut table).await;
    assert!(archive.finish_merge().await.unwrap());
    assert_eq!(archive.manifest().0.iter().map(|segment| segment.rows).sum::<u64>(), 10);
    assert_eq!(contents(&restored(&folder, archive.manifest()).await.unwrap()), contents(&table));
}

#[tokio::test]
async fn a_damaged_file_is_named() {
    let folder = Folder::memory();
    let mut archive = Archive::new(folder.clone(), spec(), Manifest::default(), 1);
    let mut table = Table::new(&spec(), &MemoryBackend::default()).unwrap();
    table.put(vec![numbers(0..10), numbers(0..10)]).unwrap();
    save(&mut archive, &mut table).await;
    let name = &archive.manifest().0[0].name;
    let whole = folder.get(name).await.unwrap();
    let flipped = whole.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == whole.len() / 2)).collect();
    for (damage, reason) in [(Some(flipped), "checksum"), (Some(whole.slice(..20)), "20 bytes"), (None, "missing")] {
        match damage {
            Some(bytes) => folder.put(name, bytes).await.unwrap(),
            None => folder.delete(name).await.unwrap(),
        }
        let message = restored(&folder, archive.manifest()).await.err().unwrap().to_string();
        assert!(message.contains(name) && message.contains(reason), "{message}");
    }
}

#[tokio::test]
async fn each_epoch_of_a_shared_file_restores_and_can_be_built_on() {
    let (folder, mut random) = (Folder::memory(), StdRng::seed_from_u64(4));
    let mut archive = Archive::new(folder.clone(), spec(), Manifest::default(), 1);
    let mut table = Table::new(&spec(), &MemoryBackend::default()).unwrap();
    let mut worker = Archive::new(folder.clone(), spec(), Manifest::default(), 2);
    let (mut deltas, mut expected) = (Vec::new(), Vec::new());
    for epoch in 0..12 {
        for _ in 0..epoch % 4 {
            table.put(vec![numbers((0..5).map(|_| random.random_range(0..20))), numbers([epoch; 5])]).unwrap();
            table.delete(&[numbers([random.random_range(0..20)])]).unwrap();
        }
        let mut delta = Delta { live_rows: Some(table.store().rows() as u64), ..Delta::default() };
        if epoch == 6 {
            save(&mut worker, &mut table).await;
            delta.written = worker.manifest().0.clone();
        }
        deltas.push(Delta { changes: table.take_changes(), ..delta });
        expected.push(contents(&table));
    }
    let cuts = archive.append_epochs(deltas).await.unwrap();
    assert_eq!((cuts.len(), archive.manifest().0.len()), (12, 3));
    for (generation, (cut, mut rows)) in (3..).zip(cuts.into_iter().zip(expected)) {
        let mut later = Archive::new(folder.clone(), spec(), archive.manifest().up_to(cut), generation);
        let mut table = restored(&folder, later.manifest()).await.unwrap();
        assert_eq!(contents(&table), rows);
        for value in 0..16 {
            table.put(vec![numbers([99]), numbers([value])]).unwrap();
            save(&mut later, &mut table).await;
        }
        later.finish_merge().await.unwrap();
        assert!(!later.take_retired().is_empty(), "no merge has run");
        rows.insert(99, 15);
        assert_eq!(contents(&restored(&folder, later.manifest()).await.unwrap()), rows);
    }
}

/// How many files, batches and rows a restart reads.
async fn replayed(archive: &Archive) -> (usize, usize, usize) {
    let (mut batches, mut rows) = (0, 0);
    let count = |change: Change| {
        (batches, rows) = (batches + 1, rows + change.rows().num_rows());
        rillway_state::Result::<()>::Ok(())
    };
    archive.replay(count).await.unwrap();
    (archive.manifest().0.len(), batches, rows)
}

#[tokio::test]
async fn what_a_restart_reads_follows_the_state_and_not_its_age() {
    const LIVE: i64 = 2_000;
    const STEP: i64 = 250;
    let mut archive = Archive::new(Folder::memory(), spec(), Manifest::default(), 1);
    let mut table = Table::new(&spec(), &MemoryBackend::default()).unwrap();
    // Keys come and go, so merging small files frees little. In all, 500 times the state is written.
    for first in (0..500_000).step_by(STEP as usize) {
        table.put(vec![numbers(first..first + STEP), numbers(0..STEP)]).unwrap();
        table.delete(&[numbers(first - LIVE..first - LIVE + STEP)]).unwrap();
        save(&mut archive, &mut table).await;
        archive.finish_merge().await.unwrap();
        if first % (50 * STEP) == 0 {
            let (files, _, rows) = replayed(&archive).await;
            assert!(
                files < 48 && rows <= (2 * LIVE + 16 * 2 * STEP) as usize,
                "{files} files and {rows} rows at {first}"
            );
        }
    }
}

#[tokio::test]
async fn a_large_row_that_is_written_again_and_again_leaves_no_long_history() {
    let columns = vec![numbers([1]), Arc::new(BinaryArray::from_iter_values([vec![0; 5 << 20]])) as _];
    let rows = RecordBatch::try_from_iter(["key", "value"].into_iter().zip(columns)).unwrap();
    let spec = TableSpec::new("test", rows.schema(), 1);
    let mut archive = Archive::new(Folder::memory(), spec, Manifest::default(), 1);
    for _ in 0..30 {
        archive.append(vec![Change::Put(rows.clone())], 1).await.unwrap();
        archive.finish_merge().await.unwrap();
        assert!(archive.manifest().0.iter().map(|segment| segment.bytes).sum::<u64>() < 48 << 20);
    }
}

#[tokio::test]
async fn tiny_changes_are_written_as_the_last_change_to_each_row() {
    let (folder, mut random) = (Folder::memory(), StdRng::seed_from_u64(2));
    let mut archive = Archive::new(folder.clone(), spec(), Manifest::default(), 1);
    let mut table = Table::new(&spec(), &MemoryBackend::default()).unwrap();
    for step in 0..6_000 {
        table.put(vec![numbers((0..3).map(|_| random.random_range(0..100))), numbers(step..step + 3)]).unwrap();
        table.delete(&[numbers([random.random_range(0..100)])]).unwrap();
        if step == 5_990 {
            table.put(vec![numbers(50..5_050), numbers(0..5_000)]).unwrap();
        }
    }
    save(&mut archive, &mut table).await;
    let (files, batches, rows) = replayed(&archive).await;
    assert!(files == 1 && batches <= 5 && rows <= 5_200, "{files} files, {batches} batches and {rows} rows");
    assert_eq!(contents(&restored(&folder, archive.manifest()).await.unwrap()), contents(&table));
}

#[tokio::test]
async fn a_merge_that_cannot_remember_all_rows_keeps_the_last_of_each_and_leaves_no_file_behind() {
    // The smaller limit needs two rounds of dealing.
    for merge_rows in [15, 400] {
        let (folder, mut random) = (Folder::memory(), StdRng::seed_from_u64(3));
        let mut archive = Archive::new(folder.clone(), spec(), Manifest::default(), 1).with_merge_rows(merge_rows);
        let mut table = Table::new(&spec(), &MemoryBackend::default()).unwrap();
        for version in 0..48 {
            let keys = (0..100).map(|row| if row < 30 { 7 } else { random.random_range(0..900) });
            table.put(vec![numbers(keys), numbers(version * 100..version * 100 + 100)]).unwrap();
            table.delete(&[numbers((0..20).map(|_| random.random_range(0..900)))]).unwrap();
            save(&mut archive, &mut table).await;
            if archive.finish_merge().await.unwrap() && version < 16 {
                assert_eq!(replayed(&archive).await.2, table.store().rows());
            }
        }
        delete_retired(&mut archive, &folder).await;
        assert_eq!((folder.list().await.unwrap().len(), archive.manifest().0.len()), (3, 3));
        assert_eq!(contents(&restored(&folder, archive.manifest()).await.unwrap()), contents(&table));
    }
}

#[tokio::test]
async fn small_files_are_merged_while_a_snapshot_is_written() {
    let folder = Folder::memory();
    let mut archive = Archive::new(folder.clone(), spec(), Manifest::default(), 1).with_merge_rows(2_000);
    let mut table = Table::new(&spec(), &MemoryBackend::default()).unwrap();
    table.put(vec![numbers(0..60_000), numbers(0..60_000)]).unwrap();
    table.delete(&[numbers(100..60_000)]).unwrap();
    for version in 0..200 {
        table.put(vec![numbers([version % 150]), numbers([-version])]).unwrap();
        table.delete(&[numbers([version * 7 % 150])]).unwrap();
        save(&mut archive, &mut table).await;
    }
    archive.finish_merge().await.unwrap();
    assert_eq!(contents(&restored(&folder, archive.manifest()).await.unwrap()), contents(&table));
}

#[tokio::test]
async fn one_huge_change_is_cut_into_files_that_are_cheap_to_read() {
    let column = Arc::new(Int64Array::from(vec![0; 3_000_000])) as ArrayRef;
    let rows = RecordBatch::try_new(spec().schema, vec![column.clone(), column]).unwrap();
    let mut archive = Archive::new(Folder::memory(), spec(), Manifest::default(), 1);
    archive.append(vec![Change::Put(rows)], 3_000_000).await.unwrap();
    assert!(archive.manifest().0.iter().all(|segment| segment.bytes < 40 << 20));
    assert_eq!(replayed(&archive).await.2, 3_000_000);
}

#[tokio::test]
async fn a_partition_needs_only_the_files_that_have_its_key_groups() {
    let (folder, partitioner) = (Folder::memory(), Partitioner::new(4));
    let all = RecordBatch::try_new(spec().schema, vec![numbers(0..1_000), numbers(0..1_000)]).unwrap();
    let mut files = Vec::new();
    for (partition, rows) in partitioner.split(&all, 1).unwrap() {
        let writer = format!("1-{partition}");
        files.extend(write_changes(folder.clone(), spec(), &writer, vec![Change::Put(rows)]).await.unwrap());
    }
    let needed =
        |partitioner, partition| Vec::from_iter((0..4).filter(|&at| files[at].concerns(partitioner, partition)));
    assert_eq!(needed(partitioner, 2), [2]);
    assert_eq!(needed(Partitioner::new(3), 1), [1, 2]);
    assert_eq!(needed(Partitioner::new(1), 0), [0, 1, 2, 3]);
}

#[tokio::test]
async fn files_are_merged_once_a_key_group_is_in_sixteen_or_there_are_sixty_four() {
    for (partitions, epochs) in [(1, 16), (2, 16), (4, 16), (16, 4)] {
        let folder = Folder::memory();
        let mut archive = Archive::new(folder.clone(), spec(), Manifest::default(), 1);
        for epoch in 1..=epochs {
            let all = RecordBatch::try_new(spec().schema, vec![numbers(0..2_000), numbers([epoch; 2_000])]).unwrap();
            let mut written = Vec::new();
            for (partition, rows) in Partitioner::new(partitions).split(&all, 1).unwrap() {
                let writer = format!("1-{epoch}-{partition}");
                written.extend(write_changes(folder.clone(), spec(), &writer, vec![Change::Put(rows)]).await.unwrap());
            }
            archive.append_epochs(vec![Delta { written, changes: Vec::new(), live_rows: Some(2_000) }]).await.unwrap();
            assert_eq!(
                archive.finish_merge().await.unwrap(),
                epoch == epochs,
                "{partitions} partitions, epoch {epoch}"
            );
        }
        let table = restored(&folder, archive.manifest()).await.unwrap();
        assert_eq!(contents(&table), BTreeMap::from_iter((0..2_000).map(|key| (key, epochs))));
    }
}
