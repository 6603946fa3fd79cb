//! Records in a producer's queues. Their tags are kept apart, so that both move in bulk.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use super::Outstanding;
use crate::{Error, Record, Result, sink::Placement};

/// The other end of a receipt.
#[derive(Debug)]
pub(in crate::sink) struct Recipient {
    sender: oneshot::Sender<Result<Option<Placement>>>,
    /// What the sink said of the record's last attempt.
    placement: Option<Placement>,
}

/// What an entry is, and who waits to hear of it.
#[derive(Debug)]
pub(in crate::sink) enum TagKind {
    Record,
    RecordWithReceipt(Box<Recipient>),
    /// The entry's record is empty, and its timestamp is the watermark.
    Watermark,
}

impl TagKind {
    pub(in crate::sink) fn with_receipt(
        sender: oneshot::Sender<Result<Option<Placement>>>,
    ) -> Self {
        let placement = None;
        Self::RecordWithReceipt(Box::new(Recipient { sender, placement }))
    }
}

/// What the producer keeps beside each record.
#[derive(Debug)]
pub(in crate::sink) struct Tag {
    number: u64,
    size: usize,
    kind: TagKind,
}

impl Tag {
    /// Counts `record` in as outstanding.
    #[inline]
    pub(in crate::sink) fn accept(
        outstanding: &mut Outstanding,
        record: &Record,
        kind: TagKind,
    ) -> Self {
        let size = record.size();
        Self {
            number: outstanding.accept(size),
            size,
            kind,
        }
    }

    /// Counts its record out again.
    #[inline]
    pub(in crate::sink) fn settle(&self, outstanding: &mut Outstanding) {
        outstanding.settle(self.number, self.size);
    }

    #[inline]
    pub(in crate::sink) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(in crate::sink) fn is_watermark(&self) -> bool {
        matches!(self.kind, TagKind::Watermark)
    }

    pub(super) fn has_receipt(&self) -> bool {
        matches!(self.kind, TagKind::RecordWithReceipt(_))
    }

    pub(super) fn set_placement(&mut self, placement: Option<Placement>) {
        if let TagKind::RecordWithReceipt(recipient) = &mut self.kind {
            recipient.placement = placement;
        }
    }

    /// Tells the record's receipt, if it has one, that it is stored or why it isn't.
    #[inline]
    pub(in crate::sink) fn answer(self, result: Result<(), &Error>) {
        if let TagKind::RecordWithReceipt(recipient) = self.kind {
            let Recipient { sender, placement } = *recipient;
            // The sender may have dropped its receipt.
            let _ = sender.send(result.map(|()| placement).map_err(Error::clone));
        }
    }
}

/// Records in order, each with its tag.
#[derive(Debug, Default)]
pub(in crate::sink) struct Entries {
    records: VecDeque<Record>,
    tags: VecDeque<Tag>,
    bytes: usize,
}

impl Entries {
    #[inline]
    pub(in crate::sink) fn len(&self) -> usize {
        self.tags.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.iter()
    }

    #[inline]
    pub(in crate::sink) fn push(&mut self, record: Record, tag: Tag) {
        self.bytes += tag.size;
        self.records.push_back(record);
        self.tags.push_back(tag);
    }

    /// Takes records from the front of `from`, for as long as `tag` gives each a tag.
    #[inline]
    pub(in crate::sink) fn fill(
        &mut self,
        from: &mut VecDeque<Record>,
        tag: impl FnMut(&Record) -> Option<Tag>,
    ) {
        let before = self.len();
        let tags = from.iter().map_while(tag);
        self.tags.extend(tags.inspect(|tag| self.bytes += tag.size));
        let count = self.len() - before;
        if count == from.len() {
            append(&mut self.records, from);
        } else {
            self.records.extend(from.drain(..count));
        }
        debug_assert_eq!(self.records.len(), self.tags.len());
    }

    /// Moves all of `later` to the back.
    pub(super) fn append(&mut self, later: &mut Self) {
        append(&mut self.records, &mut later.records);
        append(&mut self.tags, &mut later.tags);
        self.bytes += std::mem::take(&mut later.bytes);
    }

    /// Puts `earlier` at the front.
    pub(super) fn prepend(&mut self, earlier: Vec<(Record, Tag)>) {
        for (record, tag) in earlier.into_iter().rev() {
            self.bytes += tag.size;
            self.records.push_front(record);
            self.tags.push_front(tag);
        }
    }

    /// Puts them in the order in which they were accepted.
    pub(super) fn sort(&mut self) {
        let mut all: Vec<_> = self.drain().collect();
        all.sort_by_key(|(_, tag)| tag.number);
        self.prepend(all);
    }

    pub(in crate::sink) fn drain(&mut self) -> impl Iterator<Item = (Record, Tag)> {
        self.bytes = 0;
        self.records.drain(..).zip(self.tags.drain(..))
    }

    /// Takes as many from the front as keep to both limits, and at least one.
    pub(super) fn take(&mut self, records: usize, bytes: usize) -> (Vec<Record>, Vec<Tag>) {
        if self.len() <= records && self.bytes <= bytes {
            let all = std::mem::take(self);
            return (all.records.into(), all.tags.into());
        }
        let mut count = 0;
        let mut taken = 0;
        for tag in self.tags.iter().take(records) {
            if count > 0 && taken + tag.size > bytes {
                break;
            }
            count += 1;
            taken += tag.size;
        }
        self.bytes -= taken;
        let records = self.records.drain(..count).collect();
        (records, self.tags.drain(..count).collect())
    }
}

fn append<T>(to: &mut VecDeque<T>, from: &mut VecDeque<T>) {
    // A caller's roomy queue isn't kept for the sake of a few records.
    if to.is_empty() && from.capacity() <= 2 * from.len() {
        std::mem::swap(to, from);
    } else {
        to.append(from);
    }
}
