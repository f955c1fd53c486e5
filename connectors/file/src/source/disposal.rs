//! What the option `after_read` does with a finished file.

use std::path::{Component, Path, PathBuf};

use rillway_connector::{Error, Options, Result, SourceDefinition};
use rillway_storage::{FileInfo, Folder};

use super::logged::micros;
use super::place::Place;
use crate::Locator;

#[derive(Clone)]
pub(super) enum Disposal {
    Delete,
    Archive(Folder),
}

impl Disposal {
    /// Gives `None` if files are kept.
    pub(super) fn new(
        locator: &Locator,
        place: &Place,
        definition: &SourceDefinition,
        options: &mut Options,
    ) -> Result<Option<Self>> {
        let refuse = |reason: &str| Err(Error::Invalid(reason.to_owned()));
        let action = options.choice("after_read", &["keep", "delete", "archive"].map(|name| (name, name)))?;
        let disposal = match (action.unwrap_or("keep"), options.text("archive_path")) {
            ("keep", None) => return Ok(None),
            ("delete", None) => Self::Delete,
            ("archive", Some(path)) => Self::Archive(locator.folder(&path)?),
            ("archive", None) => return refuse("after_read = 'archive' needs a folder. Add archive_path = '…'"),
            _ => return refuse("the option `archive_path` does nothing alone. Set after_read = 'archive'"),
        };
        if definition.is_table {
            return refuse("a table is read again at each start, so its files must stay. Remove `after_read`");
        }
        if place.may_be_file {
            return refuse("`after_read` would remove the very file that `path` names. Name its folder, or a glob");
        }
        if let Self::Archive(archive) = &disposal
            && let Ok(inner) = address(archive).strip_prefix(address(&place.root))
            && place.enters(&Vec::from_iter(inner.iter().map(|level| level.to_string_lossy())).join("/"))
        {
            return Err(Error::Invalid(format!(
                "the archive {archive} is within the source's `path`, so its files would be read again. Put it \
                 elsewhere, or start its name with _"
            )));
        }
        Ok(Some(disposal))
    }

    /// Removes `file`, which was read as `name`, from `root`. Doing so again after a crash is harmless.
    pub(super) async fn apply(&self, root: &Folder, file: &FileInfo, name: &str) -> Result<()> {
        let Self::Archive(archive) = self else { return Ok(root.delete(&file.name).await?) };
        let target = if archive.stat(name).await?.is_some() { dated(name, file) } else { name.to_owned() };
        Ok(root.move_to(&file.name, archive, &target).await?)
    }
}

/// `name` with the modification time of `file` before its extensions.
pub(super) fn dated(name: &str, file: &FileInfo) -> String {
    let base = name.rfind('/').map_or(0, |slash| slash + 1);
    let (stem, extensions) = name.split_at(name[base..].find('.').map_or(name.len(), |dot| base + dot));
    format!("{stem}-{}{extensions}", micros(file.modified))
}

/// What tells whether one folder lies within another: a URL, or a path without links and `..`.
pub(super) fn address(folder: &Folder) -> PathBuf {
    let Some(local) = folder.local_path("") else { return folder.to_string().into() };
    local.components().fold(PathBuf::new(), |path, part| match part {
        Component::ParentDir => path.parent().map_or_else(|| path.clone(), Path::to_owned),
        _ => path.join(part).canonicalize().unwrap_or_else(|_| path.join(part)),
    })
}
