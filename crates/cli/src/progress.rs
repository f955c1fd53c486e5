//! Reports each epoch: to a file as JSON, and on a terminal as one live line for each query.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use rillway::{Error, Progress, Query, Result};

pub(crate) struct Reporter {
    file: Option<(PathBuf, Mutex<File>)>,
    lines: HashMap<String, Mutex<Line>>,
}

struct Line {
    bar: ProgressBar,
    rows_in: u64,
    rows_out: u64,
    late: u64,
    skipped: u64,
}

impl Reporter {
    pub(crate) fn new(path: Option<&Path>, queries: &[Query], bars: &MultiProgress) -> Result<Self> {
        let open = |path: &Path| {
            let file = OpenOptions::new().create(true).append(true).open(path);
            let file = file.map_err(|error| {
                Error::Refused(format!("cannot open the progress file {}: {error}", path.display()))
            })?;
            Ok::<_, Error>((path.to_owned(), Mutex::new(file)))
        };
        let style = ProgressStyle::with_template("{spinner} {prefix}: {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let line = |query: &Query| {
            let bar =
                bars.add(ProgressBar::new_spinner().with_style(style.clone()).with_prefix(query.name().to_owned()));
            if !bars.is_hidden() {
                bar.set_message("waiting for input");
                bar.enable_steady_tick(Duration::from_millis(200));
            }
            (query.name().to_owned(), Mutex::new(Line { bar, rows_in: 0, rows_out: 0, late: 0, skipped: 0 }))
        };
        Ok(Self { file: path.map(open).transpose()?, lines: queries.iter().map(line).collect() })
    }

    pub(crate) fn report(&self, progress: &Progress) -> Result<(), String> {
        if let Some((path, file)) = &self.file {
            let line = serde_json::to_string(progress).map_err(|error| error.to_string())? + "\n";
            let written = file.lock().unwrap_or_else(PoisonError::into_inner).write_all(line.as_bytes());
            written.map_err(|error| format!("cannot write the progress file {}: {error}", path.display()))?;
        }
        if let Some(line) = self.lines.get(&progress.name) {
            line.lock().unwrap_or_else(PoisonError::into_inner).show(progress);
        }
        Ok(())
    }

    /// Leaves each query's last line on the terminal if the run went well, and says how many rows were late.
    pub(crate) fn finish(&self, succeeded: bool) {
        for (name, line) in &self.lines {
            let line = line.lock().unwrap_or_else(PoisonError::into_inner);
            if line.late > 0 {
                tracing::warn!(
                    "`{name}` dropped {} {} that came behind the watermark. A longer DELAY takes such rows in, and \
                     a source's late_rows sink keeps them",
                    line.late,
                    if line.late == 1 { "row" } else { "rows" }
                );
            }
            if succeeded { line.bar.finish() } else { line.bar.finish_and_clear() }
        }
    }
}

impl Line {
    fn show(&mut self, progress: &Progress) {
        self.rows_in += progress.num_input_rows;
        self.rows_out += progress.sink.num_output_rows;
        self.late +=
            progress.state_operators.iter().map(|operator| operator.num_rows_dropped_by_watermark).sum::<u64>();
        self.skipped += progress.sources.iter().map(|source| source.num_skipped_records).sum::<u64>();
        if self.bar.is_hidden() {
            return;
        }
        let fraction = progress.sources.iter().filter_map(|source| source.fraction_read).fold(1.0, f64::min);
        let state: u64 = progress.state_operators.iter().map(|operator| operator.num_rows_total).sum();
        let counted = |count: u64, what: &str| (count > 0).then(|| format!("{} {what}", HumanCount(count)));
        let parts = [
            Some(format!("epoch {}", progress.batch_id)),
            (fraction < 1.0).then(|| format!("{:.0}%", (fraction * 100.0).floor())),
            Some(format!("{} in, {} out", HumanCount(self.rows_in), HumanCount(self.rows_out))),
            counted(progress.processed_rows_per_second as u64, "rows/s"),
            counted(state, "in state"),
            counted(self.late, "late"),
            counted(self.skipped, "skipped"),
            progress.event_time.watermark.as_ref().map(|watermark| format!("watermark {watermark}")),
        ];
        self.bar.set_message(Vec::from_iter(parts.into_iter().flatten()).join(" · "));
    }
}
