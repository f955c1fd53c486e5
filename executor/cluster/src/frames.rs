//! The connection between the driver and a lane: messages, each after its length.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) async fn send(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u64).to_le_bytes(), message].concat()).await
}

/// Memory is taken as the bytes come, so a length that is wrong costs none.
pub(crate) async fn receive(stream: &mut TcpStream, max_bytes: u64) -> io::Result<Vec<u8>> {
    let (length, mut message) = (stream.read_u64_le().await?, Vec::new());
    stream.take(length.min(max_bytes)).read_to_end(&mut message).await?;
    if message.len() as u64 == length { Ok(message) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
