//! The sink suite catches each of a range of flaws, in a sink that passes it without them.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use connector_base::sink::{Lane, Outcome, Sink, SinkClient, SinkLimits};
use connector_base::{Error, ErrorKind, Record, Result};
use connector_testing::MemoryStream;
use connector_testing::suite::{SinkFixture, sink};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    AcknowledgesEarly,
    LosesARecord,
    StoresTwice,
    Reorders,
    IgnoresKeys,
    WaitsForAFullBatch,
    ForgetsAtRestore,
    RetriesAHugeRecord,
    LeavesATask,
    DropsTimestamps,
}

thread_local!(static FLAW: Cell<Flaw> = const { Cell::new(Flaw::None) });

connector_testing::sink_suite!(Flawed);

macro_rules! caught {
    ($($name:ident: $flaw:ident by $case:ident, $message:literal;)+) => {$(
        #[tokio::test(start_paused = true)]
        #[should_panic(expected = $message)]
        async fn $name() {
            FLAW.set(Flaw::$flaw);
            sink::$case::<Flawed>().await;
        }
    )+};
}

caught! {
    acknowledging_early: AcknowledgesEarly by a_flush_returns_once_everything_is_stored, "aren't stored";
    losing_a_record: LosesARecord by records_with_no_key_are_stored, "lost or repeated";
    storing_twice: StoresTwice by each_key_is_stored_once_and_in_order, "stored twice";
    reordering: Reorders by each_key_is_stored_once_and_in_order, "out of order";
    ignoring_keys: IgnoresKeys by each_key_is_stored_once_and_in_order, "went to two splits";
    waiting_for_a_full_batch: WaitsForAFullBatch by a_receipt_comes_with_no_flush, "in vain";
    forgetting_at_restore: ForgetsAtRestore by a_restore_keeps_all_that_was_checkpointed, "aren't stored";
    retrying_a_huge_record: RetriesAHugeRecord by a_huge_record_is_stored_or_refused_alone, "in vain";
    leaving_a_task: LeavesATask by a_dropped_producer_stops_its_work, "outlived the drop";
    dropping_timestamps: DropsTimestamps by timestamps_are_stored, "records were changed";
}

/// The fixture, the sink and its client in one.
#[derive(Clone)]
struct Flawed {
    flaw: Flaw,
    stream: MemoryStream,
    routed: Arc<AtomicU64>,
    /// How many records at the start of each split count as erased.
    erased: Arc<AtomicU64>,
}

#[async_trait]
impl SinkFixture for Flawed {
    type Sink = Self;

    async fn create(splits: usize) -> Self {
        let (routed, erased) = Default::default();
        Self {
            flaw: FLAW.get(),
            stream: MemoryStream::new(splits),
            routed,
            erased,
        }
    }

    fn sink(&self) -> Self {
        self.clone()
    }

    async fn stored(&self) -> Vec<Vec<Record>> {
        let erased = self.erased.load(Relaxed) as usize;
        self.stream
            .records()
            .into_iter()
            .map(|split| split[erased..].to_vec())
            .collect()
    }
}

#[async_trait]
impl Sink for Flawed {
    fn kind(&self) -> &'static str {
        "flawed"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        if self.flaw == Flaw::LeavesATask {
            tokio::spawn(std::future::pending::<()>());
        }
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkClient for Flawed {
    fn limits(&self) -> SinkLimits {
        let hours = u64::from(self.flaw == Flaw::WaitsForAFullBatch);
        SinkLimits::default().linger(Duration::from_hours(hours))
    }

    fn lane(&self, record: &Record) -> Lane {
        let hash = match record.key().filter(|_| self.flaw != Flaw::IgnoresKeys) {
            Some(key) => key.iter().copied().map(u64::from).sum(),
            None => self.routed.fetch_add(1, Relaxed),
        };
        Lane(hash % self.stream.splits() as u64)
    }

    async fn send(&self, lane: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        let mut kept = records.to_vec();
        match self.flaw {
            Flaw::LosesARecord => drop(kept.pop()),
            Flaw::StoresTwice => kept.extend(records.last().cloned()),
            Flaw::Reorders => kept.reverse(),
            Flaw::DropsTimestamps => {
                kept = kept.into_iter().map(|it| it.with_timestamp(None)).collect()
            }
            Flaw::RetriesAHugeRecord if records[0].size() > 1 << 20 => {
                return Err(Error::new(ErrorKind::Unavailable, "the server hung up"));
            }
            _ => {}
        }
        let stream = self.stream.clone();
        let store = async move {
            tokio::time::sleep(Duration::from_millis(5)).await;
            stream.append(lane.0 as usize, kept);
        };
        if self.flaw == Flaw::AcknowledgesEarly {
            tokio::spawn(store);
        } else {
            store.await;
        }
        Ok(vec![Outcome::Stored; records.len()])
    }

    async fn restore(&self, state: Option<Vec<u8>>) -> Result<()> {
        if self.flaw == Flaw::ForgetsAtRestore && state.is_some() {
            self.erased.store(1, Relaxed);
        }
        Ok(())
    }
}
