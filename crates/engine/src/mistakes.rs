//! Mistakes that take more than one statement, or more than one connector, to recognise.

use rillway_connector::Options;
use rillway_sql::Statement;
use rillway_storage::Folder;

use crate::relation::Relation;
use crate::{Error, Query, Result, RunOptions};

/// [`Options::finish`], with a better cure for an option that belongs somewhere else.
pub(crate) fn check_unknown(options: &Options) -> rillway_connector::Result<()> {
    let Some(key) = options.unknown() else { return Ok(()) };
    let cure = match key.replace('_', "").as_str() {
        "checkpoint" | "checkpointlocation" => "Give the checkpoint to the run, as in --checkpoint DIR",
        "trigger" => "Give the trigger to the run, as in --trigger '5 seconds'",
        "watermark" => "Write it among the source's columns, as in WATERMARK FOR ts DELAY '10 seconds'",
        _ if key == "output_mode" => "Set it on the sink",
        "header" | "delimiter" | "sep" => "`header` and `delimiter` go with format = 'csv'",
        _ => return options.finish(),
    };
    Err(rillway_connector::Error::Invalid(format!("unknown option `{key}`. {cure}")))
}

/// Refuses an `INSERT` into a source or a table, before that is refused for its lack of input.
pub(crate) fn check_targets(statements: &[Statement], is_sink: impl Fn(&str) -> bool) -> Result<()> {
    let (mut sinks, mut inputs, mut inserts) = (Vec::new(), Vec::new(), Vec::new());
    for statement in statements {
        match statement {
            Statement::Sink(sink) => sinks.push(sink.name.to_lowercase()),
            Statement::Source(input) | Statement::Table(input) => inputs.push((input.name.to_lowercase(), input)),
            Statement::Insert(insert) => inserts.push(insert),
            _ => {}
        }
    }
    for insert in inserts {
        let name = insert.sink.to_lowercase();
        if let Some((_, input)) = inputs.iter().find(|(other, _)| *other == name)
            && !sinks.contains(&name)
            && !is_sink(&name)
        {
            return Err(Error::Refused(format!(
                "{}: there is no sink `{name}`, and a source or a table can only be read. Declare what is written \
                 with CREATE SINK, which takes no columns\n{}: it is declared here",
                insert.place, input.place
            )));
        }
    }
    Ok(())
}

impl Query {
    /// Refuses a query that would take its own output, or its checkpoint, for input.
    pub(crate) fn check_feedback(&self, options: &RunOptions) -> Result<()> {
        let output = self.sink.options.clone().text("path").filter(|path| !path.contains("://"));
        let written =
            [("output", output.and_then(|it| Folder::open(&it).ok())), ("checkpoint", self.own_checkpoint(options))];
        for Relation { source, place, .. } in Relation::sources_in(&self.logical) {
            for (what, folder) in &written {
                if let Some(folder) = folder.as_ref().filter(|folder| source.would_read(folder)) {
                    return Err(Error::Refused(format!(
                        "{}: it would read the query's own {what}, in {folder}. Keep that outside the source's folder",
                        place.near("path")
                    )));
                }
            }
        }
        Ok(())
    }
}
