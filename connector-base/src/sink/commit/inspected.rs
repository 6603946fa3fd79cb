//! A sink that is connected and has changed nothing yet.

use std::{fmt, time::Duration};

use super::{Destination, Output, change::Change};
use crate::{Identity, Producer, Result, Timestamp, sink::producer::Connection};

/// A sink that has connected, and has not yet fenced a writer or gone back to a checkpoint.
///
/// A [`Checkpointer`](crate::checkpoint::Checkpointer) does all this for its own outputs. A host
/// whose sinks are in other processes gets one from
/// [`ProducerBuilder::inspect`](crate::sink::ProducerBuilder::inspect) in each of them.
#[derive(Clone)]
pub struct InspectedSink {
    connection: Connection,
    destination: Destination,
    outputs: Vec<Identity>,
}

impl InspectedSink {
    pub(in crate::sink) async fn new(connection: Connection) -> Result<Self> {
        let mut destination = Destination::new(connection.kind(), connection.is_transactional())
            .with_identity(connection.client().destination());
        if connection.is_transactional() {
            destination = destination.with_transactional_id(connection.transactions()?.id());
        }
        Ok(Self {
            outputs: connection.outputs().await?,
            connection,
            destination,
        })
    }

    pub(in crate::sink) fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Where the sink writes. A checkpoint stores the [`CheckedSink::destination`].
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// All that the sink writes to, for [`ReaderBuilder::outputs`](crate::source::ReaderBuilder::outputs).
    pub fn outputs(&self) -> &[Identity] {
        &self.outputs
    }

    /// Whether the sink has a [`Publisher`](crate::sink::Publisher).
    pub fn publishes(&self) -> bool {
        self.connection.client().publisher().is_some()
    }

    /// As [`Publisher::expect_peers`](crate::sink::Publisher::expect_peers), if the sink publishes.
    pub fn expect_peers(&self) {
        if let Some(publisher) = self.connection.client().publisher() {
            publisher.expect_peers();
        }
    }

    /// As [`Publisher::peers_have_published`](crate::sink::Publisher::peers_have_published), if the
    /// sink publishes.
    pub fn peers_have_published(&self, watermark: Timestamp) {
        if let Some(publisher) = self.connection.client().publisher() {
            publisher.peers_have_published(watermark);
        }
    }

    pub(crate) fn transaction_timeout(&self) -> Option<Duration> {
        self.connection.transaction_timeout()
    }

    /// The checkpoint that some recent transaction named, learnt with no fencing.
    pub(crate) async fn peek(&self) -> Result<Option<String>> {
        self.connection.peek().await
    }

    /// Fences older writers, and gives the checkpoint that the last transaction named.
    pub(crate) async fn recover(&self) -> Result<Option<String>> {
        self.connection.recover().await
    }

    /// Refuses to go on from a checkpoint if records would be lost or repeated. It changes nothing.
    ///
    /// `stored` and `state` are the checkpoint's destination and sink state, where it has them.
    /// `allow_change` is [`Checkpoints::allows_changed_destination`](crate::checkpoint::Checkpoints::allows_changed_destination).
    pub async fn check_resume(
        &self,
        stored: Option<&Destination>,
        state: Option<Vec<u8>>,
        allow_change: bool,
    ) -> Result<CheckedSink> {
        let change = self.change(stored, state.as_deref()).await?;
        let is_redirected = change.is_some();
        if let Some(change) = change {
            change.judge(allow_change)?;
        }
        let mut flag = None;
        if let Some(publisher) = self.connection.client().publisher() {
            let resumed = state.as_deref().filter(|_| !is_redirected);
            flag = publisher.unpublished_flag(resumed)?;
        }
        let mut sink = self.clone();
        sink.destination = sink.destination.with_unpublished_flag(flag);
        Ok(CheckedSink {
            sink,
            state,
            is_redirected,
        })
    }

    async fn change(
        &self,
        stored: Option<&Destination>,
        state: Option<&[u8]>,
    ) -> Result<Option<Change>> {
        let current = &self.destination;
        if let Some(stored) = stored
            && stored.is_apart_from(current)
        {
            stored.check_abandon().await?;
            return Ok(Some(Change::of_place(Some(stored), current)));
        }
        if let Some(state) = state
            && !state.is_empty()
            && !self.connection.recognizes(state.to_vec()).await?
        {
            return Ok(Some(Change::of_place(stored, current)));
        }
        Ok(stored.and_then(|stored| Change::of_transactions(stored, current)))
    }
}

impl fmt::Debug for InspectedSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InspectedSink")
            .field("destination", &self.destination)
            .finish_non_exhaustive()
    }
}

/// A sink that may go on from a checkpoint, and has still changed nothing.
pub struct CheckedSink {
    sink: InspectedSink,
    state: Option<Vec<u8>>,
    /// The user has changed the sink on purpose, so the stored state is another sink's.
    is_redirected: bool,
}

impl CheckedSink {
    /// What to store in each checkpoint of this run.
    pub fn destination(&self) -> &Destination {
        &self.sink.destination
    }

    /// Takes the sink back to the checkpoint, has it publish what that covers, and starts sending.
    ///
    /// Call it only once the checkpoint location is claimed. A transactional sink is refused.
    pub async fn open(self) -> Result<Producer> {
        if self.is_transactional() {
            return Err(Connection::needs_checkpoints());
        }
        let state = if self.is_redirected { None } else { self.state };
        Producer::start(self.sink.connection, state).await
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.sink.connection.is_transactional()
    }

    pub(crate) fn is_redirected(&self) -> bool {
        self.is_redirected
    }

    /// Opens any sink as the output called `name`. With `starts_afresh`, it isn't given its state.
    pub(crate) async fn open_output(self, name: &str, starts_afresh: bool) -> Result<Output> {
        let is_transactional = self.is_transactional();
        let state = match self.state {
            _ if starts_afresh => None,
            Some(state) if is_transactional && state.is_empty() => None,
            state => state,
        };
        let producer = Producer::start(self.sink.connection, state).await?;
        Ok(Output::new(name, producer, self.sink.destination))
    }
}

impl fmt::Debug for CheckedSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CheckedSink")
            .field("destination", &self.sink.destination)
            .field("is_redirected", &self.is_redirected)
            .finish_non_exhaustive()
    }
}
