//! Rows that a connector has stored as an Arrow IPC stream.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use bytes::Bytes;

/// The batches of a whole stream, or `None` if it is damaged.
///
/// Arrow's own reader allocates whatever length a stream claims, and asserts in places on what only damage breaks.
pub fn read(stream: Bytes) -> Option<Vec<RecordBatch>> {
    let read = || {
        let (mut decoder, mut buffer, mut batches) = (StreamDecoder::new(), Buffer::from(stream), Vec::new());
        while let Some(batch) = decoder.decode(&mut buffer).ok()? {
            batches.push(batch);
        }
        decoder.finish().ok().map(|()| batches)
    };
    catch_unwind(AssertUnwindSafe(read)).ok().flatten()
}

/// The batch of a whole stream that has just one, or else `None`.
pub fn read_one(stream: Bytes) -> Option<RecordBatch> {
    <[RecordBatch; 1]>::try_from(read(stream)?).ok().map(|[only]| only)
}
