//! A sink that runs under a job's checkpoints.

use std::{collections::VecDeque, sync::Arc};

use super::Destination;
use crate::{Error, Producer, Record, Result, Timestamp, sink::Transactions};

/// One of a job's [`Outputs`](crate::checkpoint::Outputs), with or without transactions.
///
/// It can only be borrowed from them, so nothing can be sent while a checkpoint is being cut.
#[derive(Debug)]
pub struct Output {
    name: Arc<str>,
    producer: Producer,
    destination: Arc<Destination>,
}

impl Output {
    /// The name of a job's main output.
    pub(crate) const MAIN: &str = "main";

    pub(super) fn new(name: &str, producer: Producer, destination: Destination) -> Self {
        Self {
            name: name.into(),
            producer,
            destination: Arc::new(destination),
        }
    }

    /// Says which output `error` came from. A job with one output has no need of that.
    pub(crate) fn blame(name: &str, error: Error) -> Error {
        if name == Self::MAIN {
            return error;
        }
        error.context(format!("output {name:?}"))
    }

    fn named<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| Self::blame(&self.name, error))
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// As [`Producer::send`].
    pub async fn send(&self, record: Record) -> Result<()> {
        self.named(self.producer.send(record).await)
    }

    /// As [`Producer::feed`].
    pub async fn feed(&self, records: &mut VecDeque<Record>) -> Result<()> {
        self.named(self.producer.feed(records).await)
    }

    /// As [`Producer::wants_watermarks`].
    pub fn wants_watermarks(&self) -> bool {
        self.producer.wants_watermarks()
    }

    /// As [`Producer::send_watermark`].
    pub async fn send_watermark(&self, watermark: Timestamp) -> Result<()> {
        self.named(self.producer.send_watermark(watermark).await)
    }

    /// As [`Producer::flush`]. It commits nothing.
    pub async fn flush(&self) -> Result<()> {
        self.named(self.producer.flush().await)
    }

    /// As [`Producer::outstanding`].
    pub fn outstanding(&self) -> usize {
        self.producer.outstanding()
    }

    /// A second handle, for the part of a checkpoint that goes on in the background.
    pub(crate) fn share(&self) -> Self {
        Self {
            name: self.name.clone(),
            producer: self.producer.clone(),
            destination: self.destination.clone(),
        }
    }

    pub(crate) fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Says that what is outstanding will be read again, so that a drop doesn't log it as lost.
    pub(crate) fn expect_replay(&self) {
        self.producer.expect_replay();
    }

    /// How many records have ever been accepted.
    pub(crate) fn accepted(&self) -> u64 {
        self.producer.accepted()
    }

    pub(crate) async fn prepare(&self) -> Result<Vec<u8>> {
        self.named(self.producer.prepare().await)
    }

    pub(crate) async fn sync(&self) -> Result<()> {
        self.named(self.producer.sync().await)
    }

    /// The transactions in which this output writes.
    pub(crate) fn transactions(&self) -> Result<&dyn Transactions> {
        self.named(self.producer.transactions())
    }

    /// Commits the transaction in which this output writes, and so that of all who share it.
    pub(crate) async fn commit_transaction(&self, checkpoint: &str) -> Result<()> {
        self.named(self.producer.commit_transaction(checkpoint).await)
    }

    pub(crate) async fn publish(&self, state: &[u8]) -> Result<()> {
        self.named(self.producer.publish(state).await)
    }

    pub(crate) async fn close(&self) -> Result<()> {
        self.named(self.producer.clone().close().await)
    }
}
