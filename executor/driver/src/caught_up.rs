//! Tells those outside a run when it has read and published all the input that there was when they asked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rillway_connector::Epoch;
use tokio::sync::{mpsc, oneshot};

/// How often sources are looked at while someone waits. A source that has nothing new never wakes the run by itself.
const POLL: Duration = Duration::from_millis(10);

/// What a run can be asked from outside.
#[derive(Debug, Clone)]
pub struct Attendant {
    /// The query's id, which lasts as long as its checkpoint.
    pub id: String,
    /// This run's id.
    pub run_id: String,
    asks: mpsc::UnboundedSender<oneshot::Sender<()>>,
    is_busy: Arc<AtomicBool>,
}

impl Attendant {
    /// Waits until all the input that exists now has been published. It gives `false` if the run ends first.
    pub async fn caught_up(&self) -> bool {
        let (answer, answered) = oneshot::channel();
        self.asks.send(answer).is_ok() && answered.await.is_ok()
    }

    /// Whether the run is at work, rather than waiting for input or for its trigger.
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Relaxed)
    }
}

struct Waiter {
    answer: oneshot::Sender<()>,
    /// How many more looks must leave nothing behind in each source. A look that took input may have held back the end
    /// of it, which only the next survey shows, so that takes two.
    looks: BTreeMap<String, u8>,
    /// Once those are done: every epoch before this one must be published.
    before: Option<Epoch>,
}

/// The run's end of an [`Attendant`].
pub(crate) struct Waiters {
    pub(crate) attendant: Attendant,
    asks: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    sources: Vec<String>,
    waiting: Vec<Waiter>,
}

impl Waiters {
    pub(crate) fn new(id: String, run_id: String, sources: Vec<String>) -> Self {
        let (sender, asks) = mpsc::unbounded_channel();
        let attendant = Attendant { id, run_id, asks: sender, is_busy: Arc::new(AtomicBool::new(true)) };
        Self { attendant, asks, sources, waiting: Vec::new() }
    }

    pub(crate) fn set_busy(&self, is_busy: bool) {
        self.attendant.is_busy.store(is_busy, Ordering::Relaxed);
    }

    fn admit(&mut self, answer: oneshot::Sender<()>) {
        let looks = self.sources.iter().map(|name| (name.clone(), 2)).collect();
        self.waiting.push(Waiter { answer, looks, before: None });
    }

    fn want_looks(&self) -> bool {
        self.waiting.iter().any(|waiter| waiter.before.is_none())
    }

    /// Whether anyone waits for the look that is about to begin. Those who ask later wait for the next.
    pub(crate) fn begin_look(&mut self) -> bool {
        while let Ok(answer) = self.asks.try_recv() {
            self.admit(answer);
        }
        self.waiting.retain(|waiter| !waiter.answer.is_closed());
        self.want_looks()
    }

    /// Waits until a look would serve someone.
    pub(crate) async fn look_wanted(&mut self) {
        if self.want_looks() {
            tokio::time::sleep(POLL).await;
        } else if let Some(answer) = self.asks.recv().await {
            self.admit(answer);
        }
    }

    /// Notes the sources in which that look left nothing behind, each with whether it took anything. All that it took
    /// is in the epochs before `next`.
    pub(crate) fn end_look(&mut self, emptied: &[(String, bool)], next: Epoch) {
        for waiter in self.waiting.iter_mut().filter(|waiter| waiter.before.is_none()) {
            for (name, took_input) in emptied {
                waiter.looks.entry(name.clone()).and_modify(|left| *left = if *took_input { *left - 1 } else { 0 });
            }
            waiter.looks.retain(|_, left| *left > 0);
            waiter.before = waiter.looks.is_empty().then_some(next);
        }
    }

    /// Notes that every epoch before `next` is published.
    pub(crate) fn published(&mut self, next: Epoch) {
        for waiter in self.waiting.extract_if(.., |waiter| waiter.before.is_some_and(|before| before <= next)) {
            let _ = waiter.answer.send(());
        }
    }
}
