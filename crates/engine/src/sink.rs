//! A declared sink, which is made once the columns that it gets are known.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use rillway_connector::{AtOnce, Connector, Options, OutputMode, Registry, Sink, SinkDefinition};

use crate::mistakes::check_unknown;
use crate::place::Place;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct DeclaredSink {
    /// In lower case, as checkpoints know it.
    pub(crate) name: String,
    pub(crate) mode: OutputMode,
    /// Whether rows show as they are made, rather than at the commit.
    pub(crate) is_at_once: bool,
    /// Where it is declared, for messages.
    pub(crate) place: Place,
    pub(crate) connector: Arc<dyn Connector>,
    pub(crate) options: Options,
}

impl DeclaredSink {
    pub(crate) fn new(registry: &Registry, name: &str, place: Place, mut options: Options) -> Result<Self> {
        let connector = registry.select(&mut options).map_err(|error| place.blame(Error::refused(error)))?;
        Self::with(connector, name, place, options)
    }

    pub(crate) fn with(connector: Arc<dyn Connector>, name: &str, place: Place, mut options: Options) -> Result<Self> {
        let mode =
            options.choice("output_mode", &OutputMode::NAMES).map_err(|error| place.blame(Error::refused(error)))?;
        let mode = mode.unwrap_or_default();
        let is_at_once = AtOnce::is_chosen(&mut options).map_err(|error| place.blame(Error::refused(error)))?;
        let obstacle = match mode {
            OutputMode::Complete => Some("complete mode replaces the whole result at a commit"),
            OutputMode::Changelog => Some("in changelog mode a row shown before a crash might never be deleted"),
            OutputMode::Append | OutputMode::Update => None,
        };
        if let Some(obstacle) = obstacle.filter(|_| is_at_once) {
            return Err(
                Error::refused(format!("{obstacle}. Leave out delivery = 'at_once'")).at(place.near("delivery"))
            );
        }
        Ok(Self { name: name.to_lowercase(), mode, is_at_once, place, connector, options })
    }

    pub(crate) async fn make(&self, schema: SchemaRef, keys: &[Vec<usize>], time_zone: &str) -> Result<Arc<dyn Sink>> {
        let mut definition = SinkDefinition {
            name: self.name.clone(),
            schema,
            mode: self.mode,
            key: None,
            time_zone: time_zone.to_owned(),
        };
        // Of the result's keys the sink is shown the one that it asks for, if it asks for any of them.
        let asked = definition.key_columns(&mut self.options.clone()).ok().flatten().unwrap_or_default();
        let is_asked = |key: &&Vec<usize>| key.len() == asked.len() && key.iter().all(|column| asked.contains(column));
        definition.key = keys.iter().find(is_asked).or(keys.first()).cloned();
        let mut options = self.options.clone();
        let sink = self.connector.sink(&definition, &mut options).await;
        let wrap = |sink| if self.is_at_once { Ok(Arc::new(AtOnce::new(sink)?) as _) } else { Ok(sink) };
        sink.and_then(wrap)
            .and_then(|sink| check_unknown(&options).map(|()| sink))
            .map_err(|error| self.place.blame(error.into()))
    }
}
