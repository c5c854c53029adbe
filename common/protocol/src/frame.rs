//! Framing: four bytes of big-endian length, then that much CBOR.
//!
//! This is the only file that names the CBOR library. The golden bytes in its tests are the wire
//! format, and a second library reads them too, so the first can be swapped.

use std::{
    io,
    task::{Context, Waker},
    time::Duration,
};

use quinn::{Connection, RecvStream, SendStream};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

/// A status with many findings is a few KiB. This bounds what a peer can make us hold.
pub const MAX_FRAME: usize = 256 * 1024;

/// How long a peer may take over a frame that it has begun, or to make room for ours.
const FRAME_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    #[error("a frame of {0} bytes is over the limit of {MAX_FRAME}")]
    TooLarge(usize),
    #[error("a frame is malformed: {0}")]
    Malformed(String),
    #[error("the peer did not answer in time")]
    TimedOut,
    #[error("the link failed")]
    Link(#[source] io::Error),
}

/// Sends a request on a new stream and waits for its reply.
pub async fn ask<R: DeserializeOwned>(
    connection: &Connection,
    request: &impl Serialize,
    timeout: Duration,
) -> Result<R, ExchangeError> {
    within(timeout, async {
        let streams = connection.open_bi().await;
        let (send, receive) = streams.map_err(|error| ExchangeError::Link(error.into()))?;
        write(send, encode(request)?).await?;
        read_last(receive).await
    })
    .await
}

pub async fn read_request<R: DeserializeOwned>(stream: RecvStream) -> Result<R, ExchangeError> {
    within(FRAME_TIMEOUT, read_last(stream)).await
}

/// Also takes the stream's end, if it is there. To drop a stream before that costs more packets.
async fn read_last<R: DeserializeOwned>(mut stream: RecvStream) -> Result<R, ExchangeError> {
    let message = read(&mut stream).await;
    let _end = stream.poll_read(&mut Context::from_waker(Waker::noop()), &mut [0]);
    message
}

pub async fn answer(stream: SendStream, reply: &impl Serialize) -> Result<(), ExchangeError> {
    within(FRAME_TIMEOUT, write(stream, encode(reply)?)).await
}

async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, ExchangeError>>,
) -> Result<T, ExchangeError> {
    let outcome = tokio::time::timeout(timeout, work).await;
    outcome.unwrap_or(Err(ExchangeError::TimedOut))
}

/// Dropping the stream finishes it.
async fn write(mut stream: SendStream, frame: Vec<u8>) -> Result<(), ExchangeError> {
    let written = AsyncWriteExt::write_all(&mut stream, &frame).await;
    written.map_err(ExchangeError::Link)
}

fn encode(message: &impl Serialize) -> Result<Vec<u8>, ExchangeError> {
    let body = serde_cbor::to_vec(message).map_err(malformed)?;
    match u32::try_from(body.len()) {
        Ok(length) if body.len() <= MAX_FRAME => Ok([&length.to_be_bytes(), &body[..]].concat()),
        _ => Err(ExchangeError::TooLarge(body.len())),
    }
}

async fn read<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<T, ExchangeError> {
    let length = stream.read_u32().await.map_err(ExchangeError::Link)?;
    if length as usize > MAX_FRAME {
        return Err(ExchangeError::TooLarge(length as usize));
    }
    // Grows as bytes arrive, so that announcing a large frame reserves nothing.
    let mut body = Vec::new();
    let received = stream.take(length.into()).read_to_end(&mut body).await;
    received.map_err(ExchangeError::Link)?;
    serde_cbor::from_slice(&body).map_err(malformed)
}

fn malformed(error: serde_cbor::Error) -> ExchangeError {
    ExchangeError::Malformed(error.to_string().chars().take(200).collect())
}

#[cfg(test)]
mod tests;
