//! Turns `tracing`'s events into log lines, with the query, epoch and task of the spans that they are in.

use std::fmt;

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::{Level, LogLine, Logs};

/// Keeps each query's lines in [`Logs`], and prints those that matter enough.
///
/// It also filters for the subscriber that it is in. Of other libraries it lets only warnings and errors through, since
/// their debugging lines may hold secrets.
pub struct LogLayer {
    logs: Logs,
    level: Level,
    print: Box<dyn Fn(&LogLine) + Send + Sync>,
}

/// What a span or an event says.
#[derive(Default)]
struct Fields(Vec<(&'static str, serde_json::Value)>);

impl LogLayer {
    /// `print` gets the lines up to `level`. `logs` get those too, and always the ones up to [`Level::Info`].
    pub fn new(logs: Logs, level: Level, print: impl Fn(&LogLine) + Send + Sync + 'static) -> Self {
        Self { logs, level, print: Box::new(print) }
    }

    fn wants(&self, metadata: &Metadata<'_>) -> bool {
        if metadata.target().starts_with("rillway") {
            level_of(metadata) <= self.level.max(Level::Info)
        } else {
            metadata.is_event() && level_of(metadata) <= Level::Warn
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogLayer {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.wants(metadata) { Interest::always() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        self.wants(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(match self.level {
            Level::Trace => LevelFilter::TRACE,
            Level::Debug => LevelFilter::DEBUG,
            _ => LevelFilter::INFO,
        })
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let (mut line, mut own) = (LogLine::new(level_of(event.metadata()), ""), Fields::default());
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            span.extensions().get::<Fields>().into_iter().for_each(|fields| fields.fill(&mut line));
        }
        event.record(&mut own);
        own.fill(&mut line);
        if line.level <= self.level {
            (self.print)(&line);
        }
        self.logs.push(line);
    }
}

fn level_of(metadata: &Metadata<'_>) -> Level {
    match *metadata.level() {
        tracing::Level::ERROR => Level::Error,
        tracing::Level::WARN => Level::Warn,
        tracing::Level::INFO => Level::Info,
        tracing::Level::DEBUG => Level::Debug,
        tracing::Level::TRACE => Level::Trace,
    }
}

impl Fields {
    fn fill(&self, line: &mut LogLine) {
        for (name, value) in &self.0 {
            match (*name, value.as_str().map(str::to_owned), value.as_u64()) {
                ("message", Some(text), _) => line.message = text,
                ("query", text @ Some(_), _) => line.query = text,
                ("operator", text @ Some(_), _) => line.operator = text,
                ("worker", text @ Some(_), _) => line.worker = text,
                ("epoch", _, number @ Some(_)) => line.epoch = number,
                ("node", _, number @ Some(_)) => line.node = number,
                ("task", _, number @ Some(_)) => line.task = number,
                _ => drop(line.fields.insert((*name).to_owned(), value.clone())),
            }
        }
    }
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.push((field.name(), value.into()));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.push((field.name(), value.into()));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.push((field.name(), value.into()));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.push((field.name(), format!("{value:?}").into()));
    }
}
