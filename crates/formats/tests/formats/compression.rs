//! gzip and zstd.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use rillway_connector::BadRecord;
use rillway_formats::{Compression, Decompressor, Format};

use crate::fixture::{assert_mentions, write};

fn lines(count: usize) -> RecordBatch {
    let texts = StringArray::from_iter_values((0..count).map(|n| format!("{:100}", n % 7)));
    RecordBatch::try_from_iter([("value", Arc::new(texts) as ArrayRef)]).unwrap()
}

fn decompress(bytes: &[u8], chunk: usize) -> Result<Vec<u8>, BadRecord> {
    let (mut decompressor, mut text) = (Decompressor::new(Compression::detect(bytes).unwrap(), "in"), Vec::new());
    for mut chunk in bytes.chunks(chunk) {
        while let Some(piece) = decompressor.next(&mut chunk)? {
            assert!(piece.len() <= 256 << 10);
            text.extend_from_slice(piece);
        }
    }
    decompressor.finish().map(|()| text)
}

#[test]
fn concatenated_members_read_back_in_bounded_pieces() {
    let plain = write(Format::Text, &[], &lines(8000));
    assert_eq!(Compression::detect(&plain), None);
    for name in ["gzip", "zstd"] {
        let [member, empty] = [8000, 0].map(|count| write(Format::Text, &[("compression", name)], &lines(count)));
        for chunk in [1, 100, usize::MAX] {
            assert!(decompress(&[&member[..], &empty, &member].concat(), chunk).unwrap() == plain.repeat(2));
        }
    }
}

#[test]
fn a_truncated_or_damaged_stream_is_an_error() {
    for name in ["gzip", "zstd"] {
        let mut bytes = write(Format::Text, &[("compression", name)], &lines(20));
        for len in 4..bytes.len() {
            assert_mentions(&decompress(&bytes[..len], 9).unwrap_err().reason, &[name, "cut short"]);
        }
        assert!(decompress(&[&bytes[..], b"trailing text"].concat(), 9).is_err());
        *bytes.last_mut().unwrap() ^= 1;
        assert_mentions(&decompress(&bytes, 9).unwrap_err().reason, &[name, "damaged"]);
    }
}
