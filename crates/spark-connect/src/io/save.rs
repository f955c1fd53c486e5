//! `df.write` and `df.writeTo`.

use std::collections::BTreeSet;
use std::sync::Arc;

use rillway::{DataFrame, Folder, OutputMode};

use super::files::is_hidden;
use super::{Format, Options, Target};
use crate::interrupter::Interrupter;
use crate::plan::{Error, Result};
use crate::proto::expression::ExprType;
use crate::proto::read::DataSource;
use crate::proto::write_operation::save_table::TableSaveMethod;
use crate::proto::write_operation::{self, SaveType};
use crate::proto::write_operation_v2::Mode;
use crate::proto::{Expression, WriteOperation, WriteOperationV2};
use crate::resolver::Request;
use crate::status::failure;
use crate::tables::Table;
use crate::views;

/// What is done if the target exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SaveMode {
    Append,
    Overwrite,
    /// It is an error.
    Create,
    Ignore,
}

pub(crate) async fn save(request: &Request, write: WriteOperation) -> Result<()> {
    let mode = match write.mode() {
        write_operation::SaveMode::Append => SaveMode::Append,
        write_operation::SaveMode::Overwrite => SaveMode::Overwrite,
        write_operation::SaveMode::Ignore => SaveMode::Ignore,
        write_operation::SaveMode::Unspecified | write_operation::SaveMode::ErrorIfExists => SaveMode::Create,
    };
    if write.bucket_by.is_some() || !write.sort_column_names.is_empty() || !write.clustering_columns.is_empty() {
        return Err(Error::unsupported("bucketBy, sortBy or clusterBy"));
    }
    let _interrupter = Interrupter::new(&request.scope);
    let rows = request.prepare_batch(write.input.as_ref(), "`write`").await?.rows;
    let (format, options) = (write.source.as_deref(), Options::new(&write.options));
    let path = match write.save_type {
        Some(SaveType::Table(named)) if named.save_method() == TableSaveMethod::InsertInto => {
            let table = existing(request, &named.table_name)?;
            return table.insert(request, table.fit(request, rows, false).await?, options, mode).await;
        }
        Some(SaveType::Table(named)) => {
            let table = Table::new(&request.session, &named.table_name)?;
            return table.save(request, rows, table.target(format, options, write.partitioning_columns)?, mode).await;
        }
        Some(SaveType::Path(path)) => Some(path),
        None => None,
    };
    let mut target = Target::new(&request.conf, format, path, options, write.partitioning_columns);
    let is_by_partition = target.overwrites_by_partition(&request.conf);
    let exists = match (Format::find(&target.format)?.0, target.path.clone()) {
        (Format::Files(_), Some(path)) => return save_files(rows, target, &path, mode, is_by_partition).await,
        (Format::Delta, Some(_)) if is_by_partition && mode == SaveMode::Overwrite => {
            return Err(Error::unsupported("partitionOverwriteMode = dynamic for Delta"));
        }
        _ if mode == SaveMode::Append => false,
        (Format::Delta, Some(path)) => !list(&open(&path)?.child("_delta_log")).await?.is_empty(),
        (Format::Jdbc, _) if mode == SaveMode::Overwrite => true,
        (Format::Jdbc, _) => {
            let source = DataSource { format: write.source, options: write.options, ..DataSource::default() };
            match super::read(request, &source, false).await {
                Err(error) if error.message.contains("there is no table") => false,
                found => found.map(|_| true)?,
            }
        }
        (Format::Console | Format::Noop, _) => false,
        _ if mode == SaveMode::Create => false,
        _ => return Err(Error::unsupported(format!("any save mode but append for {}", target.format))),
    };
    match (exists, mode) {
        (true, SaveMode::Ignore) => Ok(()),
        (true, SaveMode::Create) => Err(in_the_way(target.path.as_deref().unwrap_or("the table"))),
        (true, SaveMode::Overwrite) => target.write(rows, OutputMode::Complete).await.map(drop),
        _ => target.write(rows, OutputMode::Append).await.map(drop),
    }
}

pub(crate) async fn write_to(request: &Request, write: WriteOperationV2) -> Result<()> {
    if !write.table_properties.is_empty() || !write.clustering_columns.is_empty() {
        return Err(Error::unsupported("tableProperty or clusterBy"));
    }
    let name = |column: &Expression| match &column.expr_type {
        Some(ExprType::UnresolvedAttribute(column)) => Ok(column.unparsed_identifier.replace('`', "")),
        _ => Err(Error::unsupported("partitionedBy with anything but columns")),
    };
    let partition_by = write.partitioning_columns.iter().map(name).collect::<Result<_>>()?;
    let (table, mode) = match write.mode() {
        Mode::Create => (Table::new(&request.session, &write.table_name)?, SaveMode::Create),
        Mode::CreateOrReplace => (Table::new(&request.session, &write.table_name)?, SaveMode::Overwrite),
        Mode::Replace => (existing(request, &write.table_name)?, SaveMode::Overwrite),
        Mode::Append => (existing(request, &write.table_name)?, SaveMode::Append),
        _ => return Err(Error::unsupported("writeTo with overwrite or overwritePartitions")),
    };
    let _interrupter = Interrupter::new(&request.scope);
    let rows = request.prepare_batch(write.input.as_ref(), "`writeTo`").await?.rows;
    let target = table.target(write.provider.as_deref(), Options::new(&write.options), partition_by)?;
    table.save(request, rows, target, mode).await
}

fn existing(request: &Request, name: &str) -> Result<Table> {
    Table::find(&request.session, name).ok_or_else(|| views::not_found(name))
}

fn in_the_way(place: &str) -> Error {
    Error::analysis("PATH_ALREADY_EXISTS", format!("{place} already exists. Set the mode to append or overwrite"))
}

fn trouble(error: impl ToString) -> Error {
    failure("FAILED_WRITE", error.to_string())
}

fn open(path: &str) -> Result<Folder> {
    Folder::open(path).map_err(|error| Error::invalid(error.to_string()))
}

/// The files that readers see.
async fn list(folder: &Folder) -> Result<BTreeSet<String>> {
    let files = folder.list_where(Arc::new(|name, _| !is_hidden(name))).await.map_err(trouble)?;
    Ok(files.into_iter().map(|file| file.name).collect())
}

/// An overwrite removes the old files only once the new ones are there, so it may read what it replaces, and one that
/// fails loses nothing.
async fn save_files(rows: DataFrame, target: Target, path: &str, mode: SaveMode, is_by_partition: bool) -> Result<()> {
    let folder = open(path)?;
    let mut old = if mode == SaveMode::Append { BTreeSet::new() } else { list(&folder).await? };
    let exists = !old.is_empty() || folder.local_path("").is_some_and(|path| path.exists());
    match mode {
        SaveMode::Create if exists => return Err(in_the_way(path)),
        SaveMode::Ignore if exists => return Ok(()),
        SaveMode::Overwrite if !list(&folder.child("_delta_log")).await?.is_empty() => {
            return Err(Error::invalid(format!("{path} is a Delta table. Overwrite it with format(\"delta\")")));
        }
        _ => {}
    }
    let written = target.clone().write(rows.clone(), OutputMode::Append).await?;
    if is_by_partition && !target.partition_by.is_empty() && !old.is_empty() {
        let parent = |name: &str| name.rsplit_once('/').map(|(folder, _)| folder.to_owned());
        let touched: BTreeSet<_> = list(&folder).await?.difference(&old).map(|name| parent(name)).collect();
        old.retain(|name| touched.contains(&parent(name)));
    }
    for name in &old {
        folder.delete(name).await.map_err(trouble)?;
    }
    // A file without rows still tells readers the columns.
    if written == 0 && target.partition_by.is_empty() && list(&folder).await?.is_empty() {
        let none = rows.session().rows("none", rows.schema(), Vec::new())?;
        target.write(none, OutputMode::Complete).await?;
    }
    folder.put("_SUCCESS", Vec::new().into()).await.map_err(trouble)
}
