//! Writing to a [`MemoryStream`] exactly once, from a job that shares another.

use std::{
    any::Any,
    mem,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use connector_base::{
    Error, ErrorKind, Record, Result,
    sink::{Lane, Outcome, Sink, SinkClient, Transactions},
};

use super::MemoryStream;

/// A sink that appends to the first split of a [`MemoryStream`] in transactions, which also hold the
/// positions of a [`MemoryGroup`](super::MemoryGroup). It is only for a shared job.
#[derive(Clone, Debug)]
pub struct MemoryGroupSink {
    stream: MemoryStream,
    has_member: bool,
}

impl MemoryGroupSink {
    pub(super) fn new(stream: MemoryStream) -> Self {
        Self {
            stream,
            has_member: false,
        }
    }
}

#[async_trait]
impl Sink for MemoryGroupSink {
    fn kind(&self) -> &'static str {
        "memory"
    }

    fn is_transactional(&self) -> bool {
        true
    }

    fn for_member(&self, _member: &str) -> Result<Option<Box<dyn Sink>>> {
        Ok(Some(Box::new(Self {
            stream: self.stream.clone(),
            has_member: true,
        })))
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        if !self.has_member || self.stream.splits() == 0 {
            let message = "this sink needs a shared job, and a stream with a split";
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(Box::new(Client(Arc::new(Transaction {
            stream: self.stream.clone(),
            records: Mutex::default(),
        }))))
    }
}

/// What one connection has sent and not committed. Dropping it aborts that.
pub(super) struct Transaction {
    stream: MemoryStream,
    records: Mutex<Vec<Record>>,
}

impl Transaction {
    pub(super) fn of(shared: &Arc<dyn Any + Send + Sync>) -> Result<&Self> {
        shared.downcast_ref().ok_or_else(|| {
            let message = "a group in memory can commit only in the transaction of a `group_sink`";
            Error::new(ErrorKind::Config, message)
        })
    }

    pub(super) fn publish(&self) {
        let records = mem::take(&mut *self.records.lock().unwrap());
        self.stream.append(0, records);
    }
}

struct Client(Arc<Transaction>);

#[async_trait]
impl SinkClient for Client {
    async fn send(&self, _lane: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        self.0.records.lock().unwrap().extend_from_slice(records);
        Ok(vec![Outcome::Stored; records.len()])
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        Some(self)
    }
}

#[async_trait]
impl Transactions for Client {
    fn shared(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(self.0.clone())
    }

    async fn recover(&self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn commit(&self, _checkpoint: &str) -> Result<()> {
        self.0.publish();
        Ok(())
    }
}
