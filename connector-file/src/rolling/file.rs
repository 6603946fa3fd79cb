//! One file, from its first record until the store has all of it.

use std::{collections::VecDeque, mem};

use bytes::Bytes;
use connector_base::{Record, Result};
use tokio::time::Instant;

use super::{
    FileEncoder,
    bucket::Bucket,
    names::{self, Run},
    state::StagedFile,
    store::Store,
};

/// How much a store that takes any length is given at a time.
const USUAL_APPEND: usize = 256 << 10;

/// The bytes of a file on their way to the store. Nothing leaves it until the store has it, so a call
/// that failed can be repeated.
pub(super) struct Output {
    staged: StagedFile,
    /// What is to be appended next, in order.
    pieces: VecDeque<Bytes>,
    /// What follows the pieces.
    buffer: Vec<u8>,
}

/// How much of its buffer an [`Output`] sends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urge {
    /// What makes an append worthwhile.
    Usual,
    /// All that the store takes of a file that may go on.
    Most,
    /// All of it, since the file ends here.
    Last,
}

impl Output {
    pub(super) fn staged(&self) -> &StagedFile {
        &self.staged
    }

    /// The length that the store doesn't have yet.
    #[inline]
    fn unsent(&self) -> usize {
        self.buffer.len() + self.pieces.iter().map(Bytes::len).sum::<usize>()
    }

    pub(super) async fn send(&mut self, store: &dyn Store, urge: Urge) -> Result<()> {
        self.cut(store.part_size(), urge);
        while let Some(piece) = self.pieces.front().cloned() {
            store.append(&mut self.staged, piece).await?;
            self.pieces.pop_front();
        }
        Ok(())
    }

    fn cut(&mut self, part_size: Option<usize>, urge: Urge) {
        let least = match (urge, part_size) {
            (Urge::Last, _) | (Urge::Most, None) => 1,
            (Urge::Usual, None) => USUAL_APPEND,
            (_, Some(size)) => size,
        };
        if self.buffer.len() < least {
            return;
        }
        let mut bytes = Bytes::from(mem::take(&mut self.buffer));
        while bytes.len() >= least {
            let length = part_size.unwrap_or(usize::MAX).min(bytes.len());
            self.pieces.push_back(bytes.split_to(length));
        }
        self.buffer = bytes.to_vec();
    }
}

/// A file that takes records.
pub(super) struct OpenFile {
    pub(super) bucket: Bucket,
    pub(super) opened: Instant,
    /// The watermark had passed its bucket when it was opened.
    pub(super) is_late: bool,
    /// The writer's count of records when this file last took one.
    pub(super) last_used: u64,
    encoder: Box<dyn FileEncoder>,
    output: Output,
    /// What the last checkpoint holds of it, if no record has come since.
    saved: Option<StagedFile>,
    /// The name of the last tail that was stored.
    tail: Option<String>,
}

impl OpenFile {
    pub(super) fn new(bucket: Bucket, name: &str, encoder: Box<dyn FileEncoder>) -> Self {
        let staged = StagedFile {
            path: format!("{}{name}", bucket.folder),
            ..StagedFile::default()
        };
        Self {
            bucket,
            opened: Instant::now(),
            is_late: false,
            last_used: 0,
            encoder,
            output: Output {
                staged,
                pieces: VecDeque::new(),
                buffer: Vec::new(),
            },
            saved: None,
            tail: None,
        }
    }

    #[inline]
    pub(super) fn takes(&self, record: &Record) -> bool {
        self.bucket.takes(record.timestamp()) && self.encoder.fits(record)
    }

    #[inline]
    pub(super) fn write(&mut self, record: &Record) -> Result<()> {
        self.encoder.write(record, &mut self.output.buffer)?;
        self.saved = None;
        Ok(())
    }

    /// About its length if it ended now, without its trailer.
    #[inline]
    pub(super) fn size(&self) -> u64 {
        self.output.staged.length + (self.output.unsent() + self.encoder.unflushed_size()) as u64
    }

    pub(super) fn memory(&self) -> usize {
        self.output.unsent() + self.encoder.memory()
    }

    pub(super) fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    pub(super) fn saved(&self) -> Option<&StagedFile> {
        self.saved.as_ref()
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.encoder.flush(&mut self.output.buffer)
    }

    /// Flushes, and gives the bytes that would end the file.
    pub(super) fn trailer(&mut self) -> Result<Vec<u8>> {
        self.flush()?;
        self.encoder.trailer()
    }

    /// Stores all that another run needs to finish the file with this `trailer`. It gives the name of
    /// the tail that is no longer needed, if there is one.
    pub(super) async fn save(
        &mut self,
        trailer: &[u8],
        store: &dyn Store,
        run: &Run,
    ) -> Result<Option<String>> {
        self.output.send(store, Urge::Most).await?;
        let tail = [self.output.buffer.as_slice(), trailer].concat();
        let saved = StagedFile {
            tail_length: tail.len() as u64,
            ..self.output.staged.clone()
        };
        let mut name = None;
        if !tail.is_empty() {
            let name = name.insert(names::tail(&saved.path, saved.size()));
            store.put(name, tail.into(), run).await?;
        }
        self.saved = Some(saved);
        let earlier = mem::replace(&mut self.tail, name);
        Ok(earlier.filter(|earlier| Some(earlier) != self.tail.as_ref()))
    }

    /// Ends the file with its `trailer`. It also gives the name of its tail, if it has stored one.
    pub(super) fn finish(mut self, trailer: &[u8]) -> (Output, Option<String>) {
        self.output.buffer.extend_from_slice(trailer);
        (self.output, self.tail)
    }
}
