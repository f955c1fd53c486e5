//! Joins small files, in a version of its own that changes no rows.
//!
//! Only files of about the same size are joined, so that a row is rewritten a few times in all, not at each turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use rillway_connector::Result;
use serde_json::json;

use super::head::{Head, commit_info};
use super::rewrite::whole;
use crate::data::OpenFile;
use crate::log::{DataFile, Writes};

/// How many files of one size class a partition may gather, and the most commits between two looks.
const FILES: usize = 10;
/// The first class ends here, and each further one at eight times the last.
const FIRST_CLASS_BYTES: u64 = 256 << 10;
/// One turn holds up the next commit, so it reads no more files than this, nor than four full ones' bytes.
const MAX_FILES_PER_TURN: usize = 1000;
const MAX_FETCHES: usize = 8;

#[derive(Default)]
pub(super) struct Compactor {
    commits_to_wait: usize,
}

impl Compactor {
    /// It is called after each commit of rows.
    pub(super) async fn run(&mut self, head: &mut Head) -> Result<()> {
        let (settings, layout) = (Arc::clone(&head.settings), Arc::clone(&head.layout));
        self.commits_to_wait = self.commits_to_wait.saturating_sub(1);
        if self.commits_to_wait > 0 || !settings.compacts || settings.writes == Writes::Overwrites {
            return Ok(());
        }
        self.commits_to_wait = FILES;
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for group in choose(head) {
            let mut writer = settings.writer(&layout);
            let open = |file: DataFile| {
                let table = settings.table.clone();
                async move { OpenFile::open(&table, &file).await }
            };
            let mut files = stream::iter(group.clone()).map(open).buffered(MAX_FETCHES).boxed();
            while let Some(file) = files.try_next().await? {
                let mut batches = whole(&file, &layout.schema)?;
                while let Some(rows) = batches.try_next().await? {
                    writer.write(&rows).await?;
                }
            }
            added.extend(writer.finish().await?);
            removed.extend(group);
        }
        let mut actions = vec![commit_info("OPTIMIZE", &json!({ "auto": "true" }), false)];
        actions.extend(
            removed.iter().map(|file| file.removal(false)).chain(added.iter().map(|file| file.addition(false))),
        );
        for _ in 0..FILES.min(removed.len()) {
            head.catch_up().await?;
            let is_intact = |file: &DataFile| head.files.get(&file.path).is_some_and(|live| live.file == *file);
            let is_valid = Arc::ptr_eq(&layout, &head.layout) && removed.iter().all(is_intact);
            if !is_valid || head.try_commit(&actions).await? {
                break;
            }
        }
        Ok(())
    }
}

/// Groups of one partition each, oldest file first.
fn choose(head: &Head) -> Vec<Vec<DataFile>> {
    let (full, mut classes) = (head.settings.file_bytes, BTreeMap::<_, Vec<&DataFile>>::new());
    for file in head.files.values().map(|live| &live.file).filter(|file| file.deletion_vector.is_none()) {
        if let Some(size) = file.size.filter(|&size| size < full / 2) {
            let class = (size / FIRST_CLASS_BYTES).checked_ilog(8).map_or(0, |log| log + 1);
            classes.entry((class, &file.partition_values)).or_default().push(file);
        }
    }
    let (mut groups, mut files_left, mut bytes_left) = (Vec::new(), MAX_FILES_PER_TURN, 4 * full);
    for mut class in classes.into_values().filter(|class| class.len() >= FILES) {
        class.sort_by_key(|file| (file.modification_time, &file.path));
        let fits = |file: &&DataFile| {
            let left = files_left.checked_sub(1).zip(bytes_left.checked_sub(file.size.unwrap_or(0)));
            left.map(|left| (files_left, bytes_left) = left).is_some()
        };
        groups.push(Vec::from_iter(class.into_iter().take_while(fits).cloned()));
    }
    groups.retain(|group| group.len() > 1);
    groups
}
