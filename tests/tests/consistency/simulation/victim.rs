//! What befalls one process at its calls of the storage.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rillway_storage::{Error, Result};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::disk::{Disk, Edit};
use super::scheduler::{now, pause_until, process};

/// The milliseconds that a call may take on its way there, and again on its way back.
const DELAYS: [u64; 24] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 5, 25];
/// A request to an object store may arrive this many milliseconds after its process has died.
pub(super) const MAX_LATENESS: u64 = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Kill,
    PowerCut,
    /// All its threads stand still for this long, and the next run starts.
    Pause(Duration),
    Stop,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Hazards {
    /// What happens at which step. A read is one step; a write has one before its effect, and one before it is synced.
    pub(super) fate: Option<(u32, Fate)>,
    /// Whether the steps of reads, which are most, go uncounted and never fail.
    pub(super) spares_reads: bool,
    /// How many steps in a thousand fail.
    pub(super) failures: u32,
}

/// How often each thing that is worth testing has happened.
pub(super) type Counts = BTreeMap<&'static str, usize>;

/// What all processes of a schedule share.
#[derive(Default)]
pub(super) struct Site {
    pub(super) is_remote: bool,
    pub(super) disk: Mutex<Disk>,
    pub(super) counts: Mutex<Counts>,
}

impl Site {
    pub(super) fn count(&self, what: &'static str, count: usize) {
        *self.counts.lock().entry(what).or_default() += count;
    }

    pub(super) fn note(&self, what: String) {
        self.disk.lock().note(what, Bytes::new());
    }
}

pub(super) struct Victim {
    pub(super) site: Arc<Site>,
    hazards: Hazards,
    /// How many power cuts there had been at its start, and how many writers.
    born: (u32, usize),
    life: Mutex<Life>,
    pub(super) dies: Notify,
    pub(super) stops: Notify,
}

struct Life {
    dice: SmallRng,
    steps: u32,
    is_dead: bool,
    was_refused: bool,
    /// Dropped once the next run may start.
    way: Option<Sender<()>>,
}

impl Victim {
    pub(super) fn new(site: &Arc<Site>, hazards: Hazards, dice: SmallRng, way: Option<Sender<()>>) -> Arc<Self> {
        let life = Mutex::new(Life { dice, steps: 0, is_dead: false, was_refused: false, way });
        let (disk, (dies, stops)) = (site.disk.lock(), Default::default());
        let born = (disk.power_cuts, disk.writers.len());
        Arc::new(Self { site: Arc::clone(site), hazards, born, life, dies, stops })
    }

    pub(super) fn roll<T>(&self, roll: impl FnOnce(&mut SmallRng) -> T) -> T {
        roll(&mut self.life.lock().dice)
    }

    fn is_dead(&self) -> bool {
        self.life.lock().is_dead || self.site.disk.lock().power_cuts != self.born.0
    }

    /// Whether another run has taken a generation that outranks its own.
    pub(super) fn is_overtaken(&self) -> bool {
        let (disk, own) = (self.site.disk.lock(), process());
        let writers = &disk.writers[self.born.1..];
        let generation = writers.iter().find(|(_, process)| *process == own).map(|(generation, _)| generation);
        writers.iter().any(|(other, process)| *process != own && Some(other) >= generation)
    }

    /// Whether it has been given a reason to fail with `error`.
    pub(super) fn may_fail_with(&self, error: &str) -> bool {
        let names_rival = error.contains("another process");
        self.is_dead()
            || (self.is_overtaken() && names_rival)
            || (self.life.lock().was_refused && !error.contains("panicked"))
    }

    pub(super) fn die(&self) {
        self.life.lock().is_dead = true;
        self.site.disk.lock().holder.take_if(|holder| *holder == process());
        self.dies.notify_one();
        self.make_way();
    }

    fn make_way(&self) {
        let way = self.life.lock().way.take();
        drop(way);
    }

    pub(super) fn lock(&self, name: &str) -> Result<()> {
        self.answer(name)?;
        let is_taken = *self.site.disk.lock().holder.get_or_insert(process()) != process();
        self.life.lock().was_refused |= is_taken;
        if is_taken { Err(Error::Locked(name.to_owned())) } else { Ok(()) }
    }

    fn answer(&self, name: &str) -> Result<()> {
        if self.is_dead() { Err(fault(name)) } else { Ok(()) }
    }

    async fn travel(&self) {
        let millis = self.roll(|dice| *DELAYS.choose(dice).unwrap());
        if millis > 0 {
            sleep(Duration::from_millis(millis)).await;
        }
    }

    /// Meets its fate if that is due, and says whether the call goes on.
    fn step(&self, name: &str) -> Result<()> {
        self.answer(name)?;
        self.life.lock().steps += 1;
        if let Some((_, fate)) = self.hazards.fate.filter(|(step, _)| *step == self.life.lock().steps) {
            self.meet(fate);
        }
        self.answer(name)?;
        if self.roll(|dice| dice.random_ratio(self.hazards.failures, 1_000)) {
            self.life.lock().was_refused = true;
            self.site.note(format!("the call for {name} fails"));
            return Err(fault(name));
        }
        Ok(())
    }

    fn meet(&self, fate: Fate) {
        self.site.note(format!("{fate:?}"));
        match fate {
            Fate::Kill => {
                self.site.count("kills", 1);
                self.die();
            }
            Fate::PowerCut => {
                let lost = self.site.disk.lock().cut_power(|| self.roll(|dice| dice.random_ratio(2, 3)));
                self.site.count("writes lost to power cuts", lost);
                self.die();
            }
            Fate::Pause(time) => {
                self.make_way();
                pause_until(now() + time);
            }
            Fate::Stop => self.stops.notify_one(),
        }
    }

    pub(super) async fn read<T>(&self, action: &str, name: &str, look: impl FnOnce(&Disk) -> Result<T>) -> Result<T> {
        self.travel().await;
        if self.hazards.spares_reads { self.answer(name) } else { self.step(name) }?;
        self.site.note(format!("{action} {name}"));
        let found = look(&self.site.disk.lock());
        self.travel().await;
        self.answer(name).and(found)
    }

    /// Like a real write, it goes on if the caller stops waiting for it.
    pub(super) async fn write(self: Arc<Self>, name: &str, edit: Edit) -> Result<()> {
        self.answer(name)?;
        let own = name.to_owned();
        tokio::spawn(async move { self.carry_out(&own, &edit).await }).await.unwrap_or_else(|_| Err(fault(name)))
    }

    async fn carry_out(&self, name: &str, edit: &Edit) -> Result<()> {
        self.travel().await;
        if let Err(error) = self.step(name) {
            if self.is_dead() && self.roll(|dice| dice.random()) {
                self.leave_behind(name, edit).await;
            }
            return Err(error);
        }
        self.site.count("writes of overtaken runs", usize::from(self.is_overtaken()));
        let result = self.apply(name, edit);
        self.travel().await;
        let step = self.step(name);
        self.site.count("writes that succeeded and failed", usize::from(step.is_err() && !self.is_dead()));
        step?;
        self.site.disk.lock().sync(name);
        result
    }

    /// What a write comes to that was on its way when the process died: it arrives late, or leaves a draft.
    async fn leave_behind(&self, name: &str, edit: &Edit) {
        if self.site.is_remote {
            sleep(Duration::from_millis(self.roll(|dice| dice.random_range(0..MAX_LATENESS)))).await;
            self.site.count("writes after death", 1);
            let _ = self.apply(name, edit);
        } else if let (Edit::Put(all) | Edit::Create(all), Some((folder, file))) = (edit, name.rsplit_once('/')) {
            let _ = self.apply(&format!("{folder}/.{file}.{}.tmp", process()), &Edit::Put(all.slice(..all.len() / 2)));
        }
    }

    fn apply(&self, name: &str, edit: &Edit) -> Result<()> {
        let mut disk = self.site.disk.lock();
        let result = disk.edit(name, edit);
        let (action, contents) = match edit {
            Edit::Put(contents) => ("put".to_owned(), contents.clone()),
            Edit::Create(contents) => ("create".to_owned(), contents.clone()),
            Edit::CopyOf(from) => (format!("copy {from} to"), Bytes::new()),
            Edit::MoveOf(from) => (format!("move {from} to"), Bytes::new()),
            Edit::Delete => ("delete".to_owned(), Bytes::new()),
        };
        disk.note(format!("{action} {name}{}", if result.is_err() { ", in vain" } else { "" }), contents);
        if self.site.is_remote {
            disk.sync(name);
        }
        result
    }
}

fn fault(name: &str) -> Error {
    Error::Failed { action: "reach", place: name.to_owned(), cause: "a simulated fault".into() }
}
