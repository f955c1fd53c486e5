//! The paths and options of files.

use std::sync::Arc;

use arrow::datatypes::Field;
use percent_encoding::percent_decode_str;
use rillway::Folder;

use super::Options;
use super::infer::{Guess, Guesser};
use crate::plan::{Error, Result};

/// A path as Spark spells it, as the connectors do.
pub(crate) fn location(path: &str) -> String {
    let path = match path.split_once(':') {
        Some(("s3a" | "s3n", rest)) => format!("s3:{rest}"),
        Some(("file", rest)) => rest.strip_prefix("//").unwrap_or(rest).to_owned(),
        _ => path.to_owned(),
    };
    if path.len() > 1 { path.trim_end_matches('/').to_owned() } else { path }
}

/// Whether readers pass over what has this path, as they do `_SUCCESS`.
pub(super) fn is_hidden(path: &str) -> bool {
    path.split('/').any(|part| part.starts_with(['.', '_']))
}

/// The columns that the `key=value` folders below `paths` fill, with the types that their values have.
pub(super) async fn partition_columns(paths: &[String], zone: &str) -> Result<Vec<Field>> {
    let (guesser, mut columns) = (Guesser::new(&Options::default(), zone)?, Vec::<(String, Guess)>::new());
    for path in paths {
        // A path that cannot be listed is a file or a glob, or else the connector will say what is wrong with it.
        let Ok(folder) = Folder::open(path) else { continue };
        let files = folder.list_where(Arc::new(|name, _| !is_hidden(name))).await.unwrap_or_default();
        let folders =
            files.iter().filter_map(|file| file.name.rsplit_once('/')).flat_map(|(folders, _)| folders.split('/'));
        for (key, value) in folders.filter_map(|folder| folder.split_once('=')) {
            let [key, value] = [key, value].map(|text| percent_decode_str(text).decode_utf8_lossy());
            let guess = match guesser.text(&value) {
                _ if value == "__HIVE_DEFAULT_PARTITION__" => Guess::Null,
                Guess::Boolean => Guess::Text,
                guess => guess,
            };
            match columns.iter_mut().find(|(name, _)| *name == key) {
                Some((_, known)) => known.widen(guess),
                None => columns.push((key.into_owned(), guess)),
            }
        }
    }
    Ok(columns.into_iter().map(|(name, guess)| Field::new(name, guess.data_type(zone), true)).collect())
}

fn in_both_directions(format: &str, options: &mut Options) -> Result<()> {
    options.set("format", format);
    if format == "json" || format == "csv" {
        options.rename(&[("timestampFormat", "timestamp_format"), ("dateFormat", "date_format")]);
    }
    if format == "csv" {
        options.rename(&[("sep", "delimiter"), ("nullValue", "null_value")]);
        if options.get("delimiter") == Some("\\t") {
            options.set("delimiter", "\t");
        }
        [("header", "false"), ("delimiter", ","), ("escape", "\\")]
            .iter()
            .for_each(|(key, value)| options.default_to(key, value));
    }
    options.only(&[("lineSep", "\n")])
}

pub(super) fn reading(format: &str, options: &mut Options, is_streaming: bool) -> Result<()> {
    in_both_directions(format, options)?;
    options.rename(&[("ignoreMissingFiles", "ignore_missing_files"), ("charset", "encoding")]);
    options.only(&[("ignoreCorruptFiles", "false"), ("mergeSchema", "false"), ("wholetext", "false")])?;
    // Folders are read to any depth, a record may span lines, and every record is looked at for its types.
    options.only(&[("recursiveFileLookup", "true")])?;
    options.pass_over(&["multiLine", "samplingRatio", "compression", "maxColumns", "maxCharsPerColumn"]);
    // Short of `Lenient`, a record of which Spark would make nulls fails the query and is named.
    let modes = [("PERMISSIVE", "fail"), ("FAILFAST", "fail"), ("DROPMALFORMED", "skip")];
    if let Some(on_error) = options.choice("mode", &modes)? {
        options.set("on_error", on_error);
    }
    if format == "json" && options.get("timestamp_format").is_none() {
        options.default_to("timestamp_unit", "seconds");
    }
    if format == "csv" {
        let is_by_position = options.flag("enforceSchema")?.unwrap_or(true);
        if is_by_position && options.get("header").is_some_and(|header| header.eq_ignore_ascii_case("true")) {
            options.default_to("match_columns", "position");
        }
        let trims = [options.flag("ignoreLeadingWhiteSpace")?, options.flag("ignoreTrailingWhiteSpace")?];
        match trims.map(Option::unwrap_or_default) {
            [true, true] => options.set("trim", "true"),
            [false, false] => {}
            _ => return Err(Error::unsupported("only one of ignoreLeadingWhiteSpace and ignoreTrailingWhiteSpace")),
        }
    }
    if !is_streaming {
        options.pass_over(&["maxFilesPerTrigger", "maxBytesPerTrigger"]);
        return Ok(());
    }
    options.rename(&[
        ("maxFilesPerTrigger", "max_files_per_epoch"),
        ("maxBytesPerTrigger", "max_bytes_per_epoch"),
        ("sourceArchiveDir", "archive_path"),
    ]);
    options.only(&[("latestFirst", "false"), ("fileNameOnly", "false")])?;
    options.pass_over(&["maxCachedFiles", "discardCachedInputRatio"]);
    if let Some(fate) =
        options.choice("cleanSource", &[("off", "keep"), ("delete", "delete"), ("archive", "archive")])?
    {
        options.set("after_read", fate);
    }
    // Spark takes a file as whole once it sees it, so files that arrive together are read together.
    options.default_to("settle_time", "0 seconds");
    options.default_to("quiet_time", "0 seconds");
    Ok(())
}

pub(super) fn writing(format: &str, options: &mut Options) -> Result<()> {
    in_both_directions(format, options)?;
    options.rename(&[("codec", "compression")]);
    if options.get("compression").is_some_and(|codec| codec.eq_ignore_ascii_case("uncompressed")) {
        options.set("compression", "none");
    }
    options.pass_over(&["mergeSchema", "overwriteSchema", "retention"]);
    options.only(&[
        ("ignoreNullFields", "true"),
        ("quoteAll", "false"),
        ("encoding", "utf-8"),
        ("maxRecordsPerFile", "0"),
    ])
}
