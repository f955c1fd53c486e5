//! Runs real threads one at a time, in an order and on a clock that follow from a seed.
//!
//! A thread runs in no time until it waits or wakes another. The one that is due first then goes on, and the clock
//! jumps to that moment. Each simulated process has dice of its own, so the way that one ends cannot disturb another.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, RngCore, SeedableRng};

/// A simulation that is still going by then is stuck.
const LAST_MOMENT: Duration = Duration::from_secs(120);
/// A thread that reads the clock this often without waiting expects it to move, and would burn a core until it does.
const MAX_CLOCK_READS: u32 = 100_000;
/// In real time, for a thread that waits for something outside the simulation.
const PATIENCE: Duration = Duration::from_secs(600);

/// A process, and a thread's number in it.
type Id = (usize, u32);

/// Dice that differ for any other `parts`.
pub(super) fn dice(parts: &[u64]) -> SmallRng {
    let mix = |mut dice: SmallRng, part: &u64| SmallRng::seed_from_u64(dice.next_u64() ^ part);
    parts.iter().fold(SmallRng::seed_from_u64(0), mix)
}

struct Process {
    dice: SmallRng,
    threads: u32,
    paused_until: Duration,
}

struct Thread {
    due: Option<Duration>,
    /// The address that it waits to be woken at.
    futex: Option<usize>,
    turn: Arc<Turn>,
}

#[derive(Default)]
struct Turn(Mutex<bool>, Condvar);

impl Turn {
    fn give(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    fn take(&self) {
        *self.1.wait_while(self.0.lock().unwrap(), |is_given| !*is_given).unwrap() = false;
    }
}

struct Machine {
    seed: u64,
    now: Duration,
    processes: Vec<Process>,
    threads: BTreeMap<Id, Thread>,
    end: Sender<Result<(), &'static str>>,
}

impl Machine {
    fn add_process(&mut self) -> usize {
        let dice = dice(&[self.seed, self.processes.len() as u64]);
        self.processes.push(Process { dice, threads: 0, paused_until: Duration::ZERO });
        self.processes.len() - 1
    }

    /// How long a thread that could run waits for a core: mostly a moment, and at times longer than a write takes.
    fn lag(&mut self, process: usize) -> Duration {
        let dice = &mut self.processes[process].dice;
        let most = if dice.random_ratio(1, 16) { 5_000 } else { 50 };
        Duration::from_micros(dice.random_range(1..most))
    }

    /// Moves the clock to the next thread's turn. Without one, the simulation has ended.
    fn next(&mut self) -> Option<Arc<Turn>> {
        let due = |(id, thread): (&Id, &Thread)| Some((thread.due?.max(self.processes[id.0].paused_until), *id));
        let Some((due, id)) = self.threads.iter().filter_map(due).min().filter(|(due, _)| *due < LAST_MOMENT) else {
            let _ = self.end.send(if self.threads.is_empty() { Ok(()) } else { Err("some thread never ends") });
            return None;
        };
        self.now = due;
        Some(Arc::clone(&self.threads[&id].turn))
    }
}

/// A thread's own part in a simulation.
pub(super) struct Member {
    machine: Arc<Mutex<Machine>>,
    id: Id,
    turn: Arc<Turn>,
    /// The process of the threads that it starts.
    offspring: Cell<usize>,
    clock_reads: Cell<u32>,
    /// How often it has asked for random bytes, by the kind of request.
    requests: RefCell<BTreeMap<u64, u64>>,
}

/// Gives up a thread's turn for good. It is the first of its thread's locals, and so the last to be dropped.
struct Farewell;

impl Drop for Farewell {
    fn drop(&mut self) {
        // SAFETY: `enter` leaked the box, and nothing else takes it back.
        let member = unsafe { Box::from_raw(MEMBER.replace(std::ptr::null_mut())) };
        let mut machine = member.machine();
        machine.threads.remove(&member.id);
        let next = machine.next();
        drop(machine);
        next.inspect(|turn| turn.give());
    }
}

thread_local! {
    static MEMBER: Cell<*mut Member> = const { Cell::new(std::ptr::null_mut()) };
    static FAREWELL: Farewell = const { Farewell };
}

/// Gives `None` on a thread that is not simulated. Within `act` it is not, so that the scheduler can really wait.
pub(super) fn simulated<T>(act: impl FnOnce(&Member) -> T) -> Option<T> {
    let member = MEMBER.replace(std::ptr::null_mut());
    // SAFETY: it is null, or lives until the thread's farewell.
    let result = unsafe { member.as_ref() }.map(act);
    MEMBER.set(member);
    result
}

impl Member {
    fn new(shared: &Arc<Mutex<Machine>>, process: usize) -> Self {
        let (mut machine, turn) = (shared.lock().unwrap(), Arc::<Turn>::default());
        machine.processes[process].threads += 1;
        let (id, due) = ((process, machine.processes[process].threads), Some(machine.now + machine.lag(process)));
        machine.threads.insert(id, Thread { due, futex: None, turn: Arc::clone(&turn) });
        let (clock_reads, requests) = Default::default();
        Self { machine: Arc::clone(shared), id, turn, offspring: Cell::new(process), clock_reads, requests }
    }

    /// The part of a thread that this one is about to start.
    pub(super) fn child(&self) -> Self {
        Self::new(&self.machine, self.offspring.replace(self.id.0))
    }

    /// Makes the calling thread a simulated one, once its turn has come.
    pub(super) fn enter(self) {
        self.turn.take();
        FAREWELL.with(|_| ());
        MEMBER.set(Box::into_raw(Box::new(self)));
    }

    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().unwrap()
    }

    pub(super) fn now(&self) -> Duration {
        if self.clock_reads.replace(self.clock_reads.get() + 1) == MAX_CLOCK_READS {
            let _ = self.machine().end.send(Err("a thread spins on the clock"));
            self.turn.take();
        }
        self.machine().now
    }

    /// Lets others run until `deadline`, or until it is woken at `futex`. It says whether it was woken.
    pub(super) fn wait(&self, futex: Option<usize>, deadline: Option<Duration>) -> bool {
        let mut machine = self.machine();
        let due = deadline.map(|deadline| deadline.max(machine.now).saturating_add(machine.lag(self.id.0)));
        machine.threads.insert(self.id, Thread { due, futex, turn: Arc::clone(&self.turn) });
        let next = machine.next();
        drop(machine);
        if next.as_ref().is_none_or(|next| !Arc::ptr_eq(next, &self.turn)) {
            next.inspect(|turn| turn.give());
            self.turn.take();
        }
        self.clock_reads.set(0);
        self.machine().threads.get_mut(&self.id).unwrap().futex.take().is_none()
    }

    /// Wakes at most `most` of the threads that wait at `futex`, and may then lose its turn.
    pub(super) fn wake(&self, futex: usize, most: usize) -> usize {
        let mut machine = self.machine();
        let waiting = machine.threads.iter().filter(|(_, thread)| thread.futex == Some(futex));
        let woken = Vec::from_iter(waiting.map(|(id, _)| *id).take(most));
        for id in &woken {
            let due = Some(machine.now + machine.lag(id.0));
            let thread = machine.threads.get_mut(id).unwrap();
            (thread.due, thread.futex) = (due, None);
        }
        let yields = !woken.is_empty() && machine.processes[self.id.0].dice.random_ratio(1, 8);
        drop(machine);
        if yields {
            self.wait(None, Some(Duration::ZERO));
        }
        woken.len()
    }

    /// Each `kind` has its own series, so that what a library asks for only once in a real process shifts no other.
    pub(super) fn entropy(&self, kind: u64) -> SmallRng {
        let count = *self.requests.borrow_mut().entry(kind).and_modify(|count| *count += 1).or_default();
        dice(&[self.machine().seed, self.id.0 as u64, self.id.1.into(), kind, count])
    }

    pub(super) fn cores(&self) -> usize {
        dice(&[self.machine().seed, self.id.0 as u64, 0]).random_range(1..=3)
    }
}

fn own<T>(act: impl FnOnce(&Member) -> T) -> T {
    simulated(act).expect("this thread is not simulated")
}

/// Runs `main` as the process 0 of a new machine, until all threads have ended. Only one may run in a real process,
/// and nothing beside it: a simulated thread that waited for a lock of an outside one would never be woken.
pub(super) fn simulate<T: Send + 'static>(seed: u64, main: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    let (end, ended) = channel();
    let mut machine = Machine { seed, now: Duration::ZERO, processes: Vec::new(), threads: BTreeMap::new(), end };
    let process = machine.add_process();
    let first = Member::new(&Arc::new(Mutex::new(machine)), process);
    first.turn.give();
    let thread = thread::Builder::new().stack_size(rillway::STACK_BYTES).spawn(move || {
        first.enter();
        main()
    });
    ended.recv_timeout(PATIENCE).unwrap_or(Err("a thread waits for something outside the simulation"))?;
    thread.unwrap().join().map_err(|_| "the simulation panicked".to_owned())
}

/// Runs `main` as a new process. Processes are numbered in the order of their starts.
pub(super) fn spawn_process(main: impl FnOnce() + Send + 'static) {
    own(|member| member.offspring.set(member.machine().add_process()));
    thread::Builder::new().stack_size(rillway::STACK_BYTES).spawn(main).unwrap();
}

/// The number of the calling process.
pub(super) fn process() -> usize {
    own(|member| member.id.0)
}

pub(super) fn now() -> Duration {
    own(Member::now)
}

pub(super) fn sleep_until(moment: Duration) {
    own(|member| member.wait(None, Some(moment)));
}

/// Stops all threads of the calling process until `moment`.
pub(super) fn pause_until(moment: Duration) {
    own(|member| member.machine().processes[member.id.0].paused_until = moment);
    sleep_until(moment);
}
