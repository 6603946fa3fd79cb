//! The bytes of one object, for the decoders, which block.

use std::{
    io::{self, Read},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
};

use bytes::{Buf, Bytes};
use connector_base::{Error, ErrorKind, Result, S3Object, S3Prefix};
use tokio::runtime::Handle;

/// The first request is small, since an object that is far ahead in event time then waits.
const FIRST_RANGE: usize = 8 << 10;
const LARGEST_RANGE: usize = 4 << 20;

/// What a download and its cursor tell each other, past the decoders between them.
#[derive(Default)]
pub(super) struct Link {
    /// The allowance of the current fetch, which limits how far the download reads ahead.
    pub(super) room: AtomicUsize,
    /// Why the download has stopped. A decoder may pass that on as an error of its own.
    pub(super) failure: OnceLock<Failure>,
}

pub(super) enum Failure {
    /// The object has been removed or replaced.
    Gone,
    Request(Error),
}

/// Reads an object in ranges, so that it holds no connection while its split waits.
pub(super) struct Download {
    prefix: S3Prefix,
    object: S3Object,
    runtime: Handle,
    link: Arc<Link>,
    /// What has arrived and has not been read.
    arrived: Bytes,
    /// Where the next request begins.
    offset: u64,
    last_range: usize,
}

impl Download {
    /// Call it, and all else here, on a thread of the runtime that may block.
    pub(super) fn new(prefix: S3Prefix, object: S3Object, link: Arc<Link>) -> Self {
        Self {
            prefix,
            object,
            runtime: Handle::current(),
            link,
            arrived: Bytes::new(),
            offset: 0,
            last_range: 0,
        }
    }

    /// The next bytes, which stay to be read. It is empty only at the end.
    pub(super) fn peek(&mut self) -> io::Result<&[u8]> {
        if self.arrived.is_empty() && self.offset < self.object.size {
            let failure = match self.request() {
                Ok(Some(bytes)) => {
                    self.offset += bytes.len() as u64;
                    self.arrived = bytes;
                    return Ok(&self.arrived);
                }
                Ok(None) => Failure::Gone,
                Err(error) => Failure::Request(error),
            };
            self.link.failure.get_or_init(|| failure);
            return Err(io::Error::other("the download has stopped"));
        }
        Ok(&self.arrived)
    }

    pub(super) fn skip(&mut self, length: u64) {
        let arrived = length.min(self.arrived.len() as u64);
        self.arrived.advance(arrived as usize);
        self.offset = self.offset.saturating_add(length - arrived);
    }

    fn request(&mut self) -> Result<Option<Bytes>> {
        let most = self
            .link
            .room
            .load(Relaxed)
            .clamp(FIRST_RANGE, LARGEST_RANGE);
        self.last_range = (self.last_range * 4).clamp(FIRST_RANGE, most);
        let end = self.object.size.min(self.offset + self.last_range as u64);
        let range = self.offset..end;
        let prefix = self.prefix.clone();
        let object = self.object.clone();
        let (sender, reply) = mpsc::sync_channel(1);
        // A runtime that shuts down drops the task, which ends the wait below.
        self.runtime.spawn(async move {
            let bytes = prefix.get_range(&object, range).await;
            _ = sender.send(bytes);
        });
        let stopped = |_| Error::new(ErrorKind::Closed, "the runtime has shut down");
        match reply.recv().map_err(stopped)?? {
            Some(bytes) if bytes.len() as u64 != end - self.offset => {
                let message = "S3 answered with another range than was asked for";
                Err(Error::new(ErrorKind::Unavailable, message))
            }
            bytes => Ok(bytes),
        }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.peek()?.len().min(buffer.len());
        self.arrived.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
