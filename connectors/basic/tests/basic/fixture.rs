//! Short ways to make sources and sinks.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use rillway_connector::*;

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];

pub(crate) const ALL: Budget = Budget::Limited { rows: None, bytes: u64::MAX };

pub(crate) async fn source(
    connector: &dyn Connector,
    columns: &[(&str, DataType)],
    options: Pairs<'_>,
) -> Result<Arc<dyn Source>> {
    let columns =
        columns.iter().map(|(name, kind)| Column { field: Field::new(*name, kind.clone(), true), metadata_key: None });
    let definition = SourceDefinition {
        name: "Events".into(),
        columns: columns.collect(),
        is_table: false,
        time_zone: "UTC".into(),
    };
    let mut options = Options::new(options.iter().copied())?;
    let source = connector.source(&definition, &mut options).await?;
    options.finish().map(|()| source)
}

pub(crate) fn definition(mode: OutputMode) -> SinkDefinition {
    SinkDefinition {
        name: "Result".into(),
        schema: kit::numbered(0..0).schema(),
        mode,
        key: None,
        time_zone: "UTC".into(),
    }
}

pub(crate) async fn sink(connector: &dyn Connector, definition: &SinkDefinition, options: Pairs<'_>) -> Arc<dyn Sink> {
    connector.sink(definition, &mut Options::new(options.iter().copied()).unwrap()).await.unwrap()
}

pub(crate) async fn read(source: &dyn Source, range: &Range, report: &Report) -> Result<Vec<String>> {
    let scan =
        Scan { columns: (0..source.schema().fields().len()).collect(), report: report.clone(), ..Scan::default() };
    Ok(kit::rows(&kit::read(source, range, 2, &scan).await?))
}

/// Every row until the source finishes.
pub(crate) async fn finish(source: &dyn Source, cursor: &mut dyn Cursor, report: &Report) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    while !cursor.status().finished {
        cursor.ready().await;
        if let Some(range) = cursor.next(ALL).await? {
            rows.extend(read(source, &range, report).await?);
            cursor.discard(&range).await?;
        }
    }
    Ok(rows)
}
