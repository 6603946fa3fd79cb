//! Resolves where a partition's read starts and stops to positions.

use connector_base::{Error, ErrorKind, Result, Start, Stop, Timestamp};

use super::{PulsarPosition, PulsarSource, consumers::Consumers};
use crate::{id::EntryId, topic::Topic, wire::Ends};

/// One partition, as it was at one moment.
pub(super) struct Range<'a> {
    consumers: &'a Consumers,
    source: &'a PulsarSource,
    partition: &'a Topic,
    /// Where the oldest ledger starts. Only compaction keeps anything before it.
    log_start: EntryId,
    /// The last message in the ledgers, if they have one.
    last: Option<EntryId>,
}

impl<'a> Range<'a> {
    pub async fn ask(
        consumers: &'a Consumers,
        source: &'a PulsarSource,
        partition: &'a Topic,
    ) -> Result<Self> {
        let Ends { last, mark } = consumers.ends_after(partition, EntryId::EARLIEST).await?;
        Ok(Self {
            consumers,
            source,
            partition,
            log_start: mark,
            last: last.is_entry().then_some(last),
        })
    }

    /// Before all that the broker has.
    pub fn earliest(&self) -> PulsarPosition {
        PulsarPosition::earliest(self.log_start)
    }

    /// Where the source's settings start the job's first run.
    pub async fn start(&self) -> Result<PulsarPosition> {
        let mut messages = self.source.start_messages.iter();
        if let Some((_, id)) = messages.rfind(|(topic, _)| topic == self.partition) {
            return Ok(PulsarPosition::before(*id));
        }
        self.position_of(self.source.start).await
    }

    /// The place that `start` stands for.
    pub async fn position_of(&self, start: Start) -> Result<PulsarPosition> {
        match start {
            Start::Earliest => Ok(self.earliest()),
            Start::Latest => Ok(PulsarPosition::after(self.last.unwrap_or(self.log_start))),
            Start::At(time) => Ok(self.search(time).await?.not_before(time)),
            other => {
                let message = format!("Pulsar can't start at {other:?}");
                Err(Error::new(ErrorKind::Config, message))
            }
        }
    }

    /// A place before every message of `time` or later.
    ///
    /// The broker's search is a binary one, over times that come from the producers' clocks. So it
    /// is asked for a time that is earlier by as much as those may differ.
    async fn search(&self, time: Timestamp) -> Result<PulsarPosition> {
        let Some(last) = self.last else {
            return Ok(self.earliest());
        };
        // If the broker forgets the cursor between the two, the second starts at the oldest entry.
        // That is slower, and as right.
        let cursor = self.consumers.after(EntryId::EARLIEST);
        let seeker = self.consumers.open(self.partition, &cursor).await?;
        seeker.seek(time - self.source.max_clock_skew).await?;
        let found = self.consumers.ends(self.partition, &cursor).await?.mark;
        if found.is_entry() {
            return Ok(PulsarPosition::after(found.min(last)));
        }
        Ok(self.earliest())
    }

    /// Where the source's settings stop the read, if that is a place.
    pub async fn bound(&self) -> Result<Option<PulsarPosition>> {
        match self.source.stop {
            Some(Stop::Latest) => Ok(Some(PulsarPosition::after(self.end().await?))),
            None | Some(Stop::At(_)) => Ok(None),
            Some(other) => {
                let message = format!("Pulsar can't stop at {other:?}");
                Err(Error::new(ErrorKind::Config, message))
            }
        }
    }

    /// The last message that can be read, or with none, the start of the ledgers.
    async fn end(&self) -> Result<EntryId> {
        if let Some(last) = self.last {
            return Ok(last);
        }
        let compacted = self.consumers.at_end().compacted();
        let last = self.consumers.ends(self.partition, &compacted).await?.last;
        Ok(if last.is_entry() {
            last
        } else {
            self.log_start
        })
    }
}
