//! A query's latest reports, as PySpark's `StreamingQueryProgress` reads them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rillway::Progress;
use serde_json::{Value, json};

pub(super) struct Reports {
    name: Option<String>,
    most: usize,
    kept: Mutex<VecDeque<Progress>>,
    count: AtomicU64,
}

pub(super) fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

impl Reports {
    pub(super) fn new(name: Option<String>, most: usize) -> Self {
        Self { name, most, kept: Mutex::default(), count: AtomicU64::new(0) }
    }

    pub(super) fn add(&self, progress: &Progress) {
        let mut kept = self.kept.lock();
        if kept.len() >= self.most {
            kept.pop_front();
        }
        kept.push_back(progress.clone());
        self.count.fetch_add(1, Ordering::Relaxed);
    }

    /// How many there have been.
    pub(super) fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    /// The last `most`, oldest first.
    pub(super) fn latest(&self, most: usize) -> Vec<String> {
        let kept = self.kept.lock();
        kept.range(kept.len().saturating_sub(most)..).map(|progress| self.json(progress).to_string()).collect()
    }

    /// The client insists on some keys that rillway has no figure for. Those are null.
    pub(super) fn json(&self, progress: &Progress) -> Value {
        let mut report = json!(progress);
        (report["name"], report["observedMetrics"]) = (json!(self.name), json!({}));
        for time in report["durationMs"].as_object_mut().into_iter().flat_map(|times| times.values_mut()) {
            *time = json!(time.as_f64().map(|millis| millis.round() as u64));
        }
        report["batchDuration"] = report["durationMs"]["triggerExecution"].clone();
        for operator in report["stateOperators"].as_array_mut().into_iter().flatten() {
            operator["numStateStoreInstances"] = operator["numShufflePartitions"].clone();
            ["allUpdatesTimeMs", "allRemovalsTimeMs", "commitTimeMs"]
                .iter()
                .for_each(|key| operator[key] = Value::Null);
        }
        for (source, own) in report["sources"].as_array_mut().into_iter().flatten().zip(&progress.sources) {
            let share = own.num_input_rows as f64 / progress.num_input_rows.max(1) as f64;
            source["inputRowsPerSecond"] = json!(progress.input_rows_per_second * share);
            source["processedRowsPerSecond"] = json!(progress.processed_rows_per_second * share);
            source["latestOffset"] = Value::Null;
        }
        report
    }
}
