//! The clients of the Kafka latency benchmark: it writes records to one topic, and times their rows in another.
//!
//! `kafka-probe copy BROKER INPUT OUTPUT` stands in for an engine. `kafka-probe time BROKER INPUT OUTPUT OFFSET RATE
//! COUNT ROWS` sends `COUNT` records, and expects their rows from `OFFSET` on: the `query`'s, or a `copy` of each. It
//! prints each row's delay in microseconds, as four bytes in the machine's order.
//!
//! They share the cores with what they measure, so they speak the protocol themselves, with one thread and one system
//! call a request. `tests/bench/kafka.py` compiles this with `rustc`, so it uses the standard library alone.

mod wire;

use std::io::{Error, Result, Write};
use std::time::{Duration, Instant};

use wire::{Consumer, Producer};

/// Records fall due together, once in each of these.
const TICK: Duration = Duration::from_millis(1);
const TICKS_A_SECOND: u64 = 1000;
/// The most records in a batch, which keeps it under a broker's limit.
const BATCH: usize = 5_000;
const COUNTRIES: u64 = 97;
/// How long after the last record was due its row may arrive.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    rate: u64,
    count: u64,
}

impl Schedule {
    fn due(self, id: u64) -> Instant {
        self.start + TICK * (id * TICKS_A_SECOND / self.rate) as u32
    }

    /// The first record that is not yet due at `time`.
    fn next_at(self, time: Instant) -> u64 {
        let ticks = (time - self.start).as_nanos() / TICK.as_nanos() + 1;
        (ticks as u64 * self.rate).div_ceil(TICKS_A_SECOND).min(self.count)
    }

    /// Writes the record `id` into `text`, or with a capital `initial` the row that the query makes of it.
    fn write(self, text: &mut Vec<u8>, id: u64, initial: char) -> Result<()> {
        let due = (self.due(id) - self.start).as_nanos();
        text.clear();
        write!(text, r#"{{"id":{id},"due":{due},"country":"{initial}{}"}}"#, id % COUNTRIES)
    }
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["copy", broker, input, output] => {
            copy(Consumer::connect(broker, input, 0)?, Producer::connect(broker, output)?)
        }
        ["time", broker, input, output, offset, rate, count, rows @ ("query" | "copy")] => {
            let [offset, rate, count] = [offset, rate, count].map(|text| text.parse::<u64>().map_err(Error::other));
            let consumer = Consumer::connect(broker, output, offset? as i64)?;
            let mut producer = Producer::connect(broker, input)?;
            let schedule = Schedule { start: Instant::now(), rate: rate?.max(1), count: count? };
            let delays = std::thread::scope(|scope| {
                let sending = scope.spawn(|| send(&mut producer, schedule));
                let delays = receive(consumer, schedule, rows == "copy");
                sending.join().map_err(|_| Error::other("the sender panicked"))?.and(delays)
            })?;
            std::io::stdout().write_all(delays.as_flattened())
        }
        _ => Err(Error::other(
            "it takes `copy BROKER INPUT OUTPUT` or `time BROKER INPUT OUTPUT OFFSET RATE COUNT ROWS`",
        )),
    }
}

/// Sends each record when it is due, however late the rows of earlier ones are.
fn send(producer: &mut Producer, schedule: Schedule) -> Result<()> {
    let (mut next, mut text) = (0, Vec::new());
    while next < schedule.count {
        std::thread::sleep(schedule.due(next).saturating_duration_since(Instant::now()));
        let end = schedule.next_at(Instant::now()).min(next + BATCH as u64);
        for id in std::mem::replace(&mut next, end)..end {
            schedule.write(&mut text, id, 'c')?;
            producer.add(&text);
        }
        producer.send()?;
    }
    Ok(())
}

/// The least that any engine must do: it passes each value on unread.
fn copy(mut consumer: Consumer, mut producer: Producer) -> Result<()> {
    loop {
        for values in consumer.fetch()?.chunks(BATCH) {
            values.iter().for_each(|value| producer.add(value));
            producer.send()?;
        }
    }
}

/// Checks that every row is right and comes once, in its turn, and gives their delays.
fn receive(mut consumer: Consumer, schedule: Schedule, is_copy: bool) -> Result<Vec<[u8; 4]>> {
    let mut ids = (0..schedule.count).filter(|id| is_copy || id % 10 != 0).peekable();
    let (mut delays, mut right) = (Vec::with_capacity(schedule.count as usize), Vec::new());
    while ids.peek().is_some() {
        let (values, now) = (consumer.fetch()?, Instant::now());
        for value in values {
            let id = ids.next().ok_or_else(|| Error::other("a row came after the last"))?;
            schedule.write(&mut right, id, if is_copy { 'c' } else { 'C' })?;
            if value != right {
                let [found, right] = [value, &right].map(String::from_utf8_lossy);
                return Err(Error::other(format!("{found} came in place of {right}")));
            }
            delays.push(((now - schedule.due(id)).as_micros() as u32).to_ne_bytes());
        }
        if now > schedule.due(schedule.count) + PATIENCE {
            return Err(Error::other(format!("only {} rows arrived", delays.len())));
        }
    }
    Ok(delays)
}
