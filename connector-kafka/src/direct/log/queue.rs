//! The records of one partition that have arrived and haven't been asked for yet.

use std::collections::VecDeque;

use connector_base::{Record, source::Fetch};

use super::{
    Fault,
    piece::{Piece, Records},
    record::{self, Fields},
};
use crate::{KafkaPosition, source::End};

/// Pieces in order, and the positions on either side of them.
pub(crate) struct Queue {
    pieces: VecDeque<Piece>,
    bytes: usize,
    /// The most memory that one batch may take.
    pub(super) limit: usize,
    /// Where the next request starts.
    pub(super) cursor: KafkaPosition,
    delivered: KafkaPosition,
}

impl Queue {
    pub(crate) fn new(position: KafkaPosition, limit: usize) -> Self {
        Self {
            pieces: VecDeque::new(),
            bytes: 0,
            limit,
            cursor: position,
            delivered: position,
        }
    }

    /// The memory that the pieces take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Where the next request starts.
    pub(crate) fn cursor(&self) -> KafkaPosition {
        self.cursor
    }

    /// Where the fetches that were filled so far end.
    pub(crate) fn delivered(&self) -> KafkaPosition {
        self.delivered
    }

    /// Forgets every piece, and goes on from `position`.
    pub(crate) fn reset(&mut self, position: KafkaPosition) {
        *self = Self::new(position, self.limit);
    }

    pub(super) fn push(&mut self, piece: Piece) {
        self.bytes += piece.footprint();
        self.pieces.push_back(piece);
    }

    /// Drops the last pieces until no more than `bytes` are held. They will be fetched again.
    pub(crate) fn trim(&mut self, bytes: usize) {
        while self.bytes > bytes
            && let Some(last) = self.pieces.pop_back()
        {
            self.bytes -= last.footprint();
            self.cursor = KafkaPosition::after(last.first_offset - 1, last.batch.epoch);
        }
        self.shrink();
    }

    fn shrink(&mut self) {
        if self.pieces.capacity() > 2 * self.pieces.len() + 16 {
            self.pieces.shrink_to_fit();
        }
    }

    /// Fills `fetch`, and says whether a record beyond `end` stopped it.
    ///
    /// After a fault, the records before it are in the fetch.
    pub(crate) fn deliver(
        &mut self,
        fetch: &mut Fetch<KafkaPosition>,
        end: End,
    ) -> Result<bool, Fault> {
        let oversized = |piece: &mut Piece| piece.count > 1 && piece.cost > fetch.room();
        if let Some(oversized) = self.pieces.pop_front_if(oversized) {
            // The allowance has shrunk. The records that fit must not keep the others alive.
            self.bytes -= oversized.footprint();
            self.put_back(oversized.records(), fetch.room())?;
        }
        let (mut pieces, mut records, mut cost) = (0, 0, 0usize);
        for piece in &self.pieces {
            cost = cost.saturating_add(piece.cost);
            if pieces > 0 && cost > fetch.room() {
                break;
            }
            (pieces, records) = (pieces + 1, records + piece.count);
        }
        fetch.reserve(records);
        let mut ended = false;
        while pieces > 0
            && !ended
            && let Some(piece) = self
                .pieces
                .pop_front_if(|it| fetch.is_empty() || it.cost <= fetch.room())
        {
            pieces -= 1;
            self.bytes -= piece.footprint();
            ended = self.decode(&piece, fetch, end)?;
        }
        self.shrink();

        // Markers and gaps after the last record move the position too.
        let reached = match end {
            End::Offset(bound) if ended => Some(KafkaPosition::before(bound)),
            _ if ended || !self.is_empty() => None,
            _ if end.clamp(self.cursor.next) == self.cursor.next => Some(self.cursor),
            _ => Some(KafkaPosition::before(end.clamp(self.cursor.next))),
        };
        if let Some(reached) = reached.filter(|reached| reached.next > self.delivered.next) {
            self.delivered = reached;
            fetch.advance(reached);
        }
        Ok(ended)
    }

    /// Decodes a piece into `fetch`, and says whether a record beyond `end` stopped it.
    fn decode(
        &mut self,
        piece: &Piece,
        fetch: &mut Fetch<KafkaPosition>,
        end: End,
    ) -> Result<bool, Fault> {
        let (batch, bytes) = (piece.batch, &piece.bytes);
        let view = |part: &[u8]| {
            let start = part.as_ptr().addr() - bytes.as_ptr().addr();
            bytes.slice(start..start + part.len())
        };
        let (mut rest, mut payload) = (&bytes[..], 0);
        let mut ended = false;
        for left in (1..=piece.count).rev() {
            let fields = Fields::parse(record::next(&mut rest)?, &batch)?;
            if fields.offset < self.delivered.next {
                return Err(Fault::Malformed("its records are out of order"));
            }
            if end.excludes(fields.offset, fields.timestamp) {
                ended = true;
                break;
            }
            let position = KafkaPosition::after(fields.offset, batch.epoch);
            let Fields { key, value, .. } = fields;
            let record = || Record::from_parts(key.map(view), value.map(view), fields.timestamp);
            // The usual case stands apart, so that its record is built in place.
            if fields.header_count == 0 {
                payload += key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
                fetch.push(record(), position);
                self.delivered = position;
                continue;
            }
            let record = record().with_headers(fields.headers(bytes, self.limit)?);
            payload += record.size();
            fetch.push(record, position);
            self.delivered = position;
            // The piece's cost went by its first record's headers, and others may have more.
            if fetch.is_full() {
                let count = left - 1;
                self.put_back(Records { batch, count, rest }, usize::MAX)?;
                break;
            }
        }
        fetch.charge(bytes.len() - payload);
        Ok(ended)
    }

    /// Puts records back at the front, in pieces that cost no more than `budget`.
    fn put_back(&mut self, mut records: Records<'_>, budget: usize) -> Result<(), Fault> {
        let mut pieces = Vec::new();
        while let Some(piece) = records.cut(budget)? {
            pieces.push(piece);
        }
        for piece in pieces.into_iter().rev() {
            self.bytes += piece.footprint();
            self.pieces.push_front(piece);
        }
        Ok(())
    }
}
