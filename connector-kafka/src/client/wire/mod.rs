//! The part of Kafka's protocol that our client needs.
//!
//! Nothing here does I/O. Every length and count in a reply is checked against the bytes that are
//! left before it is used, so a reply can neither panic nor make us allocate by a number in it.

pub(crate) mod code;
pub(crate) mod epoch_ends;
pub(crate) mod fetch;
#[cfg(test)]
pub(crate) mod fuzz;
pub(crate) mod groups;
pub(crate) mod handshake;
pub(crate) mod hanging;
pub(crate) mod list_offsets;
pub(crate) mod membership;
pub(crate) mod metadata;
pub(crate) mod produce;
pub(crate) mod producer_id;
pub(crate) mod subscription;
pub(crate) mod topics;
pub(crate) mod transactions;

mod decoder;
mod encoder;
mod partitions;

use std::{ops::RangeInclusive, time::Duration};

use bytes::Bytes;

pub(crate) use decoder::{Decoder, Malformed};
pub(crate) use encoder::Encoder;

/// A topic's id. All zeros stands for none.
pub(crate) type TopicId = [u8; 16];

/// One kind of request, and how to read its reply.
pub(crate) trait Request: Send + Sync {
    type Reply: Send;

    const NAME: &'static str;
    const KEY: i16;
    const VERSIONS: RangeInclusive<i16>;
    /// The first version with compact lengths and tagged fields.
    const FLEXIBLE_FROM: i16 = i16::MAX;

    /// The newest version that can express this very request.
    fn newest(&self) -> i16 {
        *Self::VERSIONS.end()
    }

    /// How long the broker may rightly hold this request. It is added to the timeout.
    fn wait(&self) -> Duration {
        Duration::ZERO
    }

    /// How long the broker wants to be sent nothing after this reply.
    fn throttle(_reply: &Self::Reply) -> Duration {
        Duration::ZERO
    }

    fn encode(&self, version: i16, out: &mut Encoder);

    fn decode(&self, version: i16, input: &mut Decoder<'_>) -> Result<Self::Reply, Malformed>;
}

/// The bytes to send for `request`, with their length in front.
pub(crate) fn frame<R: Request>(request: &R, version: i16, id: i32, client: &str) -> Vec<Bytes> {
    let mut out = Encoder::default();
    out.i16(R::KEY);
    out.i16(version);
    out.i32(id);
    // The client id keeps the old encoding in every version of the header.
    out.string(client);
    out.set_flexible(version >= R::FLEXIBLE_FROM);
    out.tags();
    request.encode(version, &mut out);
    let mut parts = out.finish();
    let length: usize = parts.iter().map(Bytes::len).sum();
    let length = i32::try_from(length).unwrap_or(i32::MAX);
    // The first part is the header, with whatever was copied in after it.
    parts[0] = [&length.to_be_bytes(), &parts[0][..]].concat().into();
    parts
}

/// Reads the reply to `request` from a frame whose length has been taken off.
pub(crate) fn parse<R: Request>(
    request: &R,
    version: i16,
    id: i32,
    frame: &Bytes,
) -> Result<R::Reply, Malformed> {
    let mut input = Decoder::new(frame, version >= R::FLEXIBLE_FROM);
    if input.i32()? != id {
        return Err(Malformed("it answers another request"));
    }
    // A client must be able to read this one header before it knows the broker's versions.
    if R::KEY != handshake::ApiVersions::KEY {
        input.tags()?;
    }
    let reply = request.decode(version, &mut input)?;
    if !input.is_empty() {
        return Err(Malformed("there are bytes after its end"));
    }
    Ok(reply)
}

/// Kafka writes -1 for "no epoch".
pub(crate) fn epoch(raw: i32) -> Option<i32> {
    (raw >= 0).then_some(raw)
}
