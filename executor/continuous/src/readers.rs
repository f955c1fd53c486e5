//! The threads that read one source.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use rillway_connector::{EventTime, Split};
use rillway_driver::{Reading, Result};
use rillway_stages::{Context, Delivery, Scanner, Stages, share_splits};
use tokio::sync::oneshot;

use crate::threads::Threads;
use crate::{guarded, vanished};

/// What ends with a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cut {
    /// Nothing: rows for stages stay with their reader, which goes on reducing them.
    None,
    /// The stages run.
    Step,
    /// The stages run, and the epoch ends.
    Epoch,
}

pub(crate) type Answer = oneshot::Receiver<Result<(Reading, Vec<Delivery>)>>;

struct Order {
    context: Arc<Context>,
    splits: Vec<Split>,
    horizon: EventTime,
    cut: Cut,
    answer: oneshot::Sender<Result<(Reading, Vec<Delivery>)>>,
}

struct Reader {
    orders: SyncSender<Order>,
    /// Whether it has read anything in this epoch.
    is_used: bool,
}

pub(crate) struct Readers {
    readers: Vec<Reader>,
    /// Whether rows stay with a reader from one step to the next, so that their order is that of the readers.
    holds_rows: bool,
    /// The reader of each partition of the source in this epoch, while that is so.
    owners: HashMap<String, usize>,
}

impl Readers {
    /// Starts the threads, and numbers their outlets from `outlets` on.
    pub(crate) fn start(
        stages: &Arc<Stages>,
        source: &str,
        holds_rows: bool,
        outlets: &mut usize,
        threads: &Threads,
    ) -> Result<Self> {
        let mut readers = Vec::new();
        for number in 0..stages.parallelism() {
            let ((orders, received), first_outlet) = (sync_channel(1), *outlets);
            *outlets += Scanner::outlets(stages, source);
            let (stages, source) = (Arc::clone(stages), source.to_owned());
            threads.spawn(format!("reader-{number}"), move || {
                serve(Scanner::new(&stages, &source, first_outlet).numbered(number), &received)
            })?;
            readers.push(Reader { orders, is_used: false });
        }
        Ok(Self { readers, holds_rows, owners: HashMap::new() })
    }

    pub(crate) fn count(&self) -> usize {
        self.readers.len()
    }

    /// Has `splits` read, and gives the answers in the order of their rows.
    pub(crate) fn order(
        &mut self,
        context: &Arc<Context>,
        splits: Vec<Split>,
        horizon: EventTime,
        cut: Cut,
    ) -> Result<Vec<Answer>> {
        let mut shares = self.share(splits, cut).into_iter();
        let mut answers = Vec::new();
        for reader in &mut self.readers {
            let splits = shares.next().unwrap_or_default();
            if !splits.is_empty() || (reader.is_used && cut == Cut::Epoch) {
                let (answer, answered) = oneshot::channel();
                let order = Order { context: Arc::clone(context), splits, horizon, cut, answer };
                reader.orders.send(order).map_err(|_| vanished())?;
                reader.is_used = cut != Cut::Epoch;
                answers.push(answered);
            }
        }
        if cut == Cut::Epoch {
            self.owners.clear();
        }
        Ok(answers)
    }

    /// Shares splits so that the rows of each partition of the source keep their order.
    fn share(&mut self, splits: Vec<Split>, cut: Cut) -> Vec<Vec<Split>> {
        // What earlier steps left with the first reader comes before all of this step.
        let is_last_and_after_all = cut == Cut::Epoch && self.owners.values().all(|&owner| owner == 0);
        if !self.holds_rows || is_last_and_after_all {
            return share_splits(splits, self.count());
        }
        let mut shares = vec![Vec::new(); self.count()];
        for split in splits {
            let next = self.owners.len() % shares.len();
            shares[*self.owners.entry(split.partition.clone()).or_insert(next)].push(split);
        }
        shares
    }
}

fn serve(mut scanner: Scanner<'_>, orders: &Receiver<Order>) {
    for Order { context, splits, horizon, cut, answer } in orders {
        let result = guarded(|| {
            let reading = scanner.read(&context, &splits, horizon)?;
            let deliveries = match cut {
                Cut::None => Vec::new(),
                Cut::Step => scanner.pass_on()?,
                Cut::Epoch => scanner.finish(&context)?,
            };
            Ok((reading, deliveries))
        });
        // Nobody listens once the query has ended.
        let _ = answer.send(result);
    }
}
