//! Warnings and errors on stderr, printed above any progress lines.

use std::fmt;
use std::io::{self, Write};

use indicatif::MultiProgress;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

/// Sends the libraries' warnings to stderr, and gives the place for progress lines.
pub(crate) fn install() -> MultiProgress {
    let bars = MultiProgress::new();
    let above = AboveBars(bars.clone());
    tracing_subscriber::fmt().with_max_level(Level::WARN).event_format(Plain).with_writer(move || above.clone()).init();
    bars
}

pub(crate) fn print_error(bars: &MultiProgress, error: &dyn fmt::Display) {
    // With stderr closed there is nowhere left to say so.
    let _ = AboveBars(bars.clone()).write_all(format!("error: {error}\n").as_bytes());
}

#[derive(Clone)]
struct AboveBars(MultiProgress);

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, F: for<'a> FormatFields<'a> + 'static> FormatEvent<S, F> for Plain {
    fn format_event(&self, context: &FmtContext<'_, S, F>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        write!(writer, "warning: ")?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
