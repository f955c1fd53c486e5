//! Starts a DataFrame from a connector.

use rillway_connector::{Column, SourceDefinition};

use super::DataFrame;
use crate::{Result, Session};

/// Describes a source or a static table, with the connectors and options of a job file.
#[must_use]
pub struct Reader {
    session: Session,
    name: String,
    is_table: bool,
    columns: Option<String>,
    more_columns: Vec<Column>,
    options: Vec<(String, String)>,
}

impl Reader {
    pub(crate) fn new(session: Session, name: &str, is_table: bool) -> Self {
        Self { session, name: name.to_owned(), is_table, columns: None, more_columns: Vec::new(), options: Vec::new() }
    }

    /// Sets the connector, such as `file`.
    pub fn connector(self, name: &str) -> Self {
        self.option("connector", name)
    }

    /// Declares the columns, as in `"page STRING, ts TIMESTAMP"`. Leave it out where the source describes itself.
    pub fn schema(self, columns: &str) -> Self {
        Self { columns: Some(columns.to_owned()), ..self }
    }

    /// Declares more columns, which may be metadata.
    pub fn columns(mut self, columns: impl IntoIterator<Item = Column>) -> Self {
        self.more_columns.extend(columns);
        self
    }

    /// Sets an option. `${NAME}` in its value reads the environment.
    pub fn option(mut self, key: &str, value: impl ToString) -> Self {
        self.options.push((key.to_owned(), value.to_string()));
        self
    }

    /// Checks the options, and gives the rows. No data is read yet.
    pub async fn load(self) -> Result<DataFrame> {
        let Self { session, name, is_table, columns, more_columns, options } = self;
        let fields = columns.map(|columns| session.columns(&columns)).transpose()?.unwrap_or_default();
        let columns = fields.iter().map(|field| Column { field: field.as_ref().clone(), metadata_key: None });
        let columns = columns.chain(more_columns).collect();
        let definition = SourceDefinition {
            name: name.clone(),
            columns,
            is_table,
            time_zone: session.catalog.time_zone().to_owned(),
        };
        let place = crate::place::Place::named(format!("`{name}`"));
        let provider = session.provider(definition, options, &place).await.map_err(|error| error.at(&place))?;
        let plan = crate::table::scan(&name, provider)?;
        Ok(DataFrame { session, plan })
    }
}
