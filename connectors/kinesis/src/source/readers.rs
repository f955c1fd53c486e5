//! The tasks that read ahead, one for each shard, and what they have read.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::types::ChildShard;
use rillway_connector::{Error, Result};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::Settings;
use super::feed::Feed;
use super::message::Message;
use super::offsets::Mark;
use super::tail::{Beginning, News, Tail};
use crate::clock::Millis;
use crate::stream::Shards;

/// How many polled pages, of up to 10 MB each, may be on their way into the buffer.
const PAGES_IN_FLIGHT: usize = 32;
/// What a page costs in the buffer besides its messages.
const PAGE_BYTES: u64 = 128;
const LIST_EVERY: Duration = Duration::from_secs(60);

/// What one page brought.
pub(super) struct Delivery {
    pub(super) messages: VecDeque<Message>,
    pub(super) seen_until: Millis,
    pub(super) last: Option<Last>,
    is_behind: bool,
    millis_behind: i64,
    came_at: Instant,
    _room: OwnedSemaphorePermit,
}

/// Why nothing follows a delivery.
pub(super) enum Last {
    /// The shard has ended, and these follow it.
    OfShard(Vec<ChildShard>),
    /// The rest came after the input was frozen.
    OfInput,
}

pub(super) enum Event {
    Delivered(String, Delivery),
    Listed(Shards),
    Failed(Error),
}

#[derive(Default)]
pub(super) struct Reader {
    pub(super) queue: VecDeque<Delivery>,
    /// The last message taken.
    pub(super) mark: Option<Mark>,
    /// When its last page came, if one has.
    pub(super) heard_at: Option<Instant>,
    /// Whether the shard is known to hold more than has been delivered, or has not said yet.
    pub(super) owes_more: bool,
    pub(super) millis_behind: i64,
}

impl Reader {
    pub(super) fn first(&self) -> Option<&Message> {
        self.queue.iter().find_map(|delivery| delivery.messages.front())
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.owes_more || self.first().is_some()
    }
}

/// Dropping it stops the tasks.
pub(super) struct Readers {
    settings: Arc<Settings>,
    consumer: Option<String>,
    /// The last arrival time that belongs to the input, once that is frozen.
    cut: Option<Millis>,
    pub(super) shards: BTreeMap<String, Reader>,
    tasks: JoinSet<()>,
    sender: mpsc::UnboundedSender<Event>,
    /// Bounded by `room`.
    pub(super) events: mpsc::UnboundedReceiver<Event>,
    room: Arc<Semaphore>,
    slots: Arc<Semaphore>,
    relist: Arc<Notify>,
}

impl Readers {
    pub(super) fn new(settings: Arc<Settings>, consumer: Option<String>, cut: Option<Millis>) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self {
            room: Arc::new(Semaphore::new(settings.buffer_bytes as usize)),
            settings,
            consumer,
            cut,
            shards: BTreeMap::new(),
            tasks: JoinSet::new(),
            sender,
            events,
            slots: Arc::new(Semaphore::new(PAGES_IN_FLIGHT)),
            relist: Arc::default(),
        }
    }

    /// Starts listing the shards now and then.
    pub(super) fn watch(&mut self, created: Millis) {
        let (stream, relist) = (Arc::clone(&self.settings.stream), Arc::clone(&self.relist));
        let (sender, room) = (self.sender.clone(), Arc::clone(&self.room));
        let work = async move {
            loop {
                let _ = timeout(LIST_EVERY, relist.notified()).await;
                // Listings must not pile up while nothing is taken.
                drop(room.acquire().await);
                let _ = sender.send(stream.shards_again(created).await.map_or_else(Event::Failed, Event::Listed));
            }
        };
        self.tasks.spawn(work.in_current_span());
    }

    pub(super) fn list_soon(&self) {
        self.relist.notify_one();
    }

    /// Whether the buffer is so full that the tasks may be waiting for room.
    pub(super) fn is_backed_up(&self) -> bool {
        (self.room.available_permits() as u64) < self.settings.buffer_bytes / 2
    }

    pub(super) fn start(&mut self, at: Beginning) {
        while self.tasks.try_join_next().is_some() {}
        self.shards.insert(at.id.clone(), Reader { mark: at.after.clone(), owes_more: true, ..Reader::default() });
        let stream = Arc::clone(&self.settings.stream);
        let feed = Feed::new(stream, &at.id, self.consumer.clone(), Some(Arc::clone(&self.slots)));
        let (settings, sender) = (Arc::clone(&self.settings), self.sender.clone());
        let (room, cut) = (Arc::clone(&self.room), self.cut);
        let rest = if cut.is_some() || self.consumer.is_some() { Duration::ZERO } else { settings.poll_interval };
        let work = async move {
            if let Err(error) = follow(settings, feed, at, cut, rest, room, &sender).await {
                let _ = sender.send(Event::Failed(error));
            }
        };
        self.tasks.spawn(work.in_current_span());
    }

    /// Queues a delivery, and tells whether it changes what a range or the status would hold.
    pub(super) fn accept(&mut self, shard: &str, delivery: Delivery) -> bool {
        let Some(reader) = self.shards.get_mut(shard) else { return false };
        // Frozen input is owed until its end is seen.
        let owes_more = delivery.last.is_none() && (delivery.is_behind || self.cut.is_some());
        let is_news = !delivery.messages.is_empty() || delivery.last.is_some() || owes_more != reader.owes_more;
        (reader.owes_more, reader.millis_behind) = (owes_more, delivery.millis_behind);
        reader.heard_at = Some(delivery.came_at);
        reader.queue.push_back(delivery);
        is_news
    }
}

async fn follow(
    settings: Arc<Settings>,
    feed: Feed,
    at: Beginning,
    cut: Option<Millis>,
    rest: Duration,
    room: Arc<Semaphore>,
    sender: &mpsc::UnboundedSender<Event>,
) -> Result<()> {
    let (shard, buffer_bytes) = (at.id.clone(), settings.buffer_bytes);
    // A closed shard is read until the service says that it has ended, as its children wait for that.
    let cut = cut.filter(|_| at.shard.as_ref().is_some_and(|shard| shard.ends_at.is_none()));
    let mut tail = Tail::new(settings, feed, at)?;
    loop {
        let News { mut messages, is_caught_up, mut seen_until, page } = tail.next().await?;
        let (mut last, came_at) = (page.children.map(Last::OfShard), Instant::now());
        if let Some(cut) = cut {
            if let Some(late) = messages.iter().position(|message| message.mark.arrival > cut) {
                messages.truncate(late);
                (last, seen_until) = (Some(Last::OfInput), cut);
            } else if is_caught_up {
                last.get_or_insert(Last::OfInput);
            }
        }
        let bytes = PAGE_BYTES + messages.iter().map(Message::bytes).sum::<u64>();
        // Taking no more than half keeps a task from waiting while the buffer does not count as backed up.
        let needed = bytes.min(buffer_bytes / 2) as u32;
        let Ok(_room) = Arc::clone(&room).acquire_many_owned(needed).await else { return Ok(()) };
        drop(page.slot);
        let (is_last, is_behind, millis_behind) = (last.is_some(), page.is_behind, page.millis_behind);
        let delivery =
            Delivery { messages: messages.into(), seen_until, last, is_behind, millis_behind, came_at, _room };
        if sender.send(Event::Delivered(shard.clone(), delivery)).is_err() || is_last {
            return Ok(());
        }
        if !is_behind {
            tail.feed.rest(rest);
        }
    }
}
