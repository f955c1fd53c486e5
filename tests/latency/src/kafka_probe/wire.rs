//! Kafka's `Produce` (version 3) and `Fetch` (version 4), for partition 0 of a topic on one broker.

use std::io::{Error, Read, Result, Write};
use std::net::TcpStream;
use std::time::{SystemTime, UNIX_EPOCH};

const FETCH_BYTES: i32 = 1 << 20;
const FETCH_WAIT_MILLIS: i32 = 500;
/// A batch's offset and length, which the length does not count.
const BATCH_PREFIX: usize = 12;

/// Writes to a topic, and asks for no acknowledgement: the reader notices what is lost.
pub(crate) struct Producer {
    stream: TcpStream,
    topic: String,
    records: Vec<u8>,
    count: i32,
}

impl Producer {
    pub(crate) fn connect(broker: &str, topic: &str) -> Result<Self> {
        Ok(Self { stream: connect(broker)?, topic: topic.to_owned(), records: Vec::new(), count: 0 })
    }

    pub(crate) fn add(&mut self, value: &[u8]) {
        let (index, length) = (self.count as usize, value.len());
        put_varint(&mut self.records, 4 + varint_size(index) + varint_size(length) + length);
        // No attributes, and the batch's time.
        self.records.extend([0, 0]);
        put_varint(&mut self.records, index);
        // A null key.
        self.records.push(1);
        put_varint(&mut self.records, length);
        self.records.extend(value);
        // No headers.
        self.records.push(0);
        self.count += 1;
    }

    /// Sends what was added, as one batch.
    pub(crate) fn send(&mut self) -> Result<()> {
        let count = std::mem::take(&mut self.count);
        if count == 0 {
            return Ok(());
        }
        let now = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64).to_be_bytes();
        // Between the times and the count: no producer id, epoch or sequence.
        let checked = [&[0; 2][..], &int(count - 1), &now, &now, &[0xff; 14], &int(count), &self.records].concat();
        let length = checked.len() as i32 + 9;
        let batch = [&[0; 8][..], &int(length), &int(-1), &[2], &crc32c(&checked).to_be_bytes(), &checked].concat();
        self.records.clear();
        // No transaction, no acknowledgement, and a timeout.
        let (settings, size) = ([0xff, 0xff, 0, 0, 0, 0, 0x75, 0x30], int(batch.len() as i32));
        request(&mut self.stream, 0, 3, &[&settings, &partition(&self.topic), &size, &batch])
    }
}

/// Reads a topic from an offset on.
pub(crate) struct Consumer {
    stream: TcpStream,
    topic: String,
    offset: i64,
    reply: Vec<u8>,
}

impl Consumer {
    pub(crate) fn connect(broker: &str, topic: &str, offset: i64) -> Result<Self> {
        Ok(Self { stream: connect(broker)?, topic: topic.to_owned(), offset, reply: Vec::new() })
    }

    /// Waits for the next values, for half a second at most.
    pub(crate) fn fetch(&mut self) -> Result<Vec<&[u8]>> {
        let settings = [int(-1), int(FETCH_WAIT_MILLIS), int(1), int(FETCH_BYTES)].concat();
        let parts: [&[u8]; 5] =
            [&settings, &[0], &partition(&self.topic), &self.offset.to_be_bytes(), &int(FETCH_BYTES)];
        request(&mut self.stream, 1, 4, &parts)?;
        let mut size = [0; 4];
        self.stream.read_exact(&mut size)?;
        self.reply.resize(u32::from_be_bytes(size) as usize, 0);
        self.stream.read_exact(&mut self.reply)?;

        let mut reply = Bytes(&self.reply);
        reply.take(22 + self.topic.len())?;
        if let code @ 1.. = reply.number(2)? {
            return Err(Error::other(format!("the broker answers a fetch of {} with error {code}", self.topic)));
        }
        // The two ends, no aborted transactions, and the size of the batches.
        reply.take(24)?;
        let mut values = Vec::new();
        while reply.0.len() >= BATCH_PREFIX {
            let (first, length) = (reply.number(8)?, reply.number(4)?);
            // The limit on a fetch may cut the last batch short.
            let Ok(mut batch) = reply.take(length as usize).map(Bytes) else { break };
            batch.take(9)?;
            if batch.number(2)? & 0b11_0111 != 0 {
                return Err(Error::other("a batch is compressed, or is part of a transaction"));
            }
            self.offset = first + batch.number(4)? + 1;
            batch.take(30)?;
            for _ in 0..batch.number(4)? {
                let mut record = Bytes(batch.field()?);
                record.take(1)?;
                let (_time, _index, _key) = (record.varint()?, record.varint()?, record.field()?);
                values.push(record.field()?);
            }
        }
        Ok(values)
    }
}

struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| Error::other("the broker's answer ends early"))
    }

    fn number(&mut self, size: usize) -> Result<i64> {
        Ok(self.take(size)?.iter().fold(0, |number, &byte| number << 8 | i64::from(byte)))
    }

    fn varint(&mut self) -> Result<i64> {
        let size = self.0.iter().take_while(|&&byte| byte >= 0x80).count() + 1;
        let zigzag = self.take(size)?.iter().rfold(0, |number, &byte| number << 7 | i64::from(byte & 0x7f));
        Ok((zigzag >> 1) ^ -(zigzag & 1))
    }

    /// Bytes after their length. Null is empty.
    fn field(&mut self) -> Result<&'a [u8]> {
        let length = self.varint()?;
        self.take(length.max(0) as usize)
    }
}

fn connect(broker: &str) -> Result<TcpStream> {
    let stream = TcpStream::connect(broker)?;
    stream.set_nodelay(true).map(|()| stream)
}

fn request(stream: &mut TcpStream, key: u8, version: u8, parts: &[&[u8]]) -> Result<()> {
    // After the version: one correlation id for all, and an empty name for the client.
    let (header, body) = ([0, key, 0, version, 0, 0, 0, 0, 0, 0], parts.concat());
    stream.write_all(&[&int((header.len() + body.len()) as i32)[..], &header, &body].concat())
}

/// A list of one topic, with a list of one partition.
fn partition(topic: &str) -> Vec<u8> {
    [&int(1)[..], &(topic.len() as i16).to_be_bytes(), topic.as_bytes(), &int(1), &int(0)].concat()
}

fn int(number: i32) -> [u8; 4] {
    number.to_be_bytes()
}

fn varint_size(number: usize) -> usize {
    (number << 1 | 1).ilog2() as usize / 7 + 1
}

fn put_varint(bytes: &mut Vec<u8>, number: usize) {
    let size = varint_size(number);
    bytes.extend((0..size).map(|at| (number << 1 >> (7 * at)) as u8 & 0x7f | u8::from(at + 1 < size) << 7));
}

fn crc32c(bytes: &[u8]) -> u32 {
    static TABLE: std::sync::LazyLock<[u32; 256]> = std::sync::LazyLock::new(|| {
        std::array::from_fn(|byte| (0..8).fold(byte as u32, |crc, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78)))
    });
    let table = &*TABLE;
    !bytes.iter().fold(!0, |crc, &byte| table[usize::from(crc as u8 ^ byte)] ^ (crc >> 8))
}
