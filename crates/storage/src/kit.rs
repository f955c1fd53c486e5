//! The tests that every [`Storage`](crate::Storage) must pass.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;

use crate::{Entry, Error, Folder, Result};

/// Checks the contract in an empty `folder`, and leaves files there.
///
/// # Panics
///
/// Where the storage breaks the contract or fails.
pub async fn check(folder: &Folder) {
    let all = async {
        missing_files(&folder.child("missing")).await?;
        ranges(&folder.child("ranges")).await?;
        one_creator_wins(&folder.child("create")).await?;
        uploads(&folder.child("uploads")).await?;
        renames(&folder.child("renames")).await?;
        listings(&folder.child("listings")).await?;
        names_are_text(&folder.child("names")).await?;
        locks(&folder.child("locks")).await
    };
    all.await.unwrap_or_else(|error| panic!("the storage failed: {error}"));
}

async fn names(folder: &Folder) -> Result<Vec<String>> {
    let mut names: Vec<_> = folder.list().await?.into_iter().map(|file| file.name).collect();
    names.sort();
    Ok(names)
}

async fn missing_files(folder: &Folder) -> Result<()> {
    assert!(matches!(folder.get("a").await, Err(Error::NotFound(place)) if place == folder.describe("a")));
    assert!(matches!(folder.get_range("a", 0..1).await, Err(Error::NotFound(_))));
    assert!(matches!(folder.rename("a", "b").await, Err(Error::NotFound(place)) if place == folder.describe("a")));
    assert_eq!(folder.stat("a").await?, None);
    assert_eq!(folder.list().await?, []);
    folder.delete("a").await
}

async fn ranges(folder: &Folder) -> Result<()> {
    folder.put("a", "an older and longer text".into()).await?;
    folder.put("a", "0123456789".into()).await?;
    for (range, expected) in [(2..5, "234"), (8..20, "89"), (10..20, ""), (15..20, ""), (3..3, "")] {
        assert_eq!(folder.get_range("a", range.clone()).await?, expected, "bytes {range:?}");
    }
    folder.put("empty", Bytes::new()).await?;
    assert_eq!(folder.get("empty").await?, "");
    assert_eq!(folder.get_range("empty", 0..1).await?, "");
    Ok(())
}

async fn one_creator_wins(folder: &Folder) -> Result<()> {
    let results = join_all((0..8).map(|rival| folder.create("a", rival.to_string().into()))).await;
    let winners: Vec<_> = (0..8).filter(|&rival| results[rival].is_ok()).collect();
    assert_eq!(winners.len(), 1, "{results:?}");
    assert!(results.iter().all(|result| matches!(result, Ok(()) | Err(Error::AlreadyExists(_)))), "{results:?}");
    assert_eq!(folder.get("a").await?, winners[0].to_string());
    folder.create("a", winners[0].to_string().into()).await?;
    assert_eq!(names(folder).await?, ["a"]);
    Ok(())
}

async fn uploads(folder: &Folder) -> Result<()> {
    // The last is large enough for an object store to take it in parts.
    for pieces in [0, 1, 11] {
        let (name, mut whole) = (pieces.to_string(), Vec::new());
        let mut upload = folder.upload(&name).await?;
        for piece in 0..pieces {
            let bytes = vec![piece; (1 << 20) + 1];
            whole.extend_from_slice(&bytes);
            upload.write(bytes.into()).await?;
        }
        assert_eq!(folder.stat(&name).await?, None, "an unfinished upload is visible");
        upload.finish().await?;
        assert!(folder.get(&name).await? == whole, "an upload of {pieces} pieces reads back changed");
    }
    let mut dropped = folder.upload("dropped").await?;
    dropped.write("a part".into()).await?;
    drop(dropped);
    assert_eq!(names(folder).await?, ["0", "1", "11"]);
    Ok(())
}

async fn renames(folder: &Folder) -> Result<()> {
    folder.put("a", "new".into()).await?;
    folder.put("b", "old".into()).await?;
    for (from, to) in [("a", "b"), ("b", "b"), ("b", "c/d/e")] {
        folder.rename(from, to).await?;
        assert_eq!(folder.get(to).await?, "new");
        assert_eq!(names(folder).await?, [to]);
    }
    folder.delete("c/d/e").await?;
    assert_eq!(folder.list().await?, []);
    Ok(())
}

async fn listings(folder: &Folder) -> Result<()> {
    for name in ["a/.hidden", "a/b/c", "a/d", "ab/e"] {
        folder.put(name, name.into()).await?;
    }
    let inner = folder.child("a");
    assert_eq!(names(&inner).await?, [".hidden", "b/c", "d"]);
    assert_eq!(folder.stat("a").await?, None, "a folder is no file");
    assert_eq!(inner.child("d").list().await?, [], "a file is no folder");
    assert_eq!(inner.stat("b/c").await?.map(|file| file.size), Some(5));
    let kept = inner.list_where(Arc::new(|name, entry| entry == Entry::File && !name.starts_with('.'))).await?;
    assert_eq!(Vec::from_iter(kept.iter().map(|file| (file.name.as_str(), file.size))), [("d", 3)]);
    assert_eq!(inner.stat("d").await?.as_ref(), kept.first(), "a listing and a look at one file disagree");
    Ok(())
}

async fn names_are_text(folder: &Folder) -> Result<()> {
    for name in ["100%", "a%2Fb", "a b+c", "a#b?c", "k=v&w", "[a]*{b}", "żółć/日本語", &"n".repeat(255)] {
        let (moved, inner) = (format!("{name}/{name}"), folder.child(name));
        inner.create("first", name.to_owned().into()).await?;
        folder.rename(&format!("{name}/first"), &moved).await?;
        assert_eq!(names(folder).await?, [moved.as_str()]);
        assert_eq!(inner.get(name).await?, name);
        inner.put(name, "again".into()).await?;
        assert_eq!(names(&inner).await?, [name]);
        folder.delete(&moved).await?;
    }
    assert!(matches!(folder.put("../outside", Bytes::new()).await, Err(Error::Location(_))));
    Ok(())
}

async fn locks(folder: &Folder) -> Result<()> {
    let Some(lock) = folder.lock("lock").await? else { return Ok(()) };
    assert!(matches!(folder.lock("lock").await, Err(Error::Locked(_))));
    drop(lock);
    assert!(folder.lock("lock").await?.is_some());
    Ok(())
}
