//! What a connector supplies to the behaviour suite.

use async_trait::async_trait;
use connector_base::sink::Sink;
use connector_base::source::Source;
use connector_base::{Record, Start, Stop};

/// One new stream for one case of [`source_suite!`](crate::source_suite).
///
/// Cases run side by side, so each stream needs a [name of its own](crate::unique_name). A fixture
/// panics when it can't do as asked.
///
/// [`MemoryFixture`](crate::MemoryFixture) is the shortest example.
#[async_trait]
pub trait SourceFixture: Sized + Send + Sync + 'static {
    /// The source under test.
    type Source: Source;

    /// Creates a stream with `splits` empty splits, numbered from 0.
    async fn create(splits: usize) -> Self;

    /// Stores `records` at the end of a split, in order, with a client that isn't the connector's.
    /// It returns when they can be read.
    ///
    /// A record has only a value, one line of ASCII, except in the cases of a [`Capability`]. One
    /// with no timestamp gets the present time. Write in batches where the system has them, so that
    /// restores in the middle of a batch are tested.
    async fn append(&self, split: usize, records: &[Record]);

    /// Adds an empty split with the next number. The earlier numbers stay in use: in a system that
    /// grows by dividing a split, one child takes over the parent's number.
    async fn add_split(&self) {
        panic!("implement `add_split`, or declare `without: NewSplits`");
    }

    /// A source for the whole stream. If it follows, it should look for new splits several times a
    /// second, and if it polls, poll as often.
    fn source(&self, start: Start, stop: Option<Stop>) -> Self::Source;
}

/// One new destination for one case of [`sink_suite!`](crate::sink_suite).
#[async_trait]
pub trait SinkFixture: Sized + Send + Sync + 'static {
    /// The sink under test.
    type Sink: Sink;

    /// Creates an empty destination, with `splits` splits if the system has any.
    async fn create(splits: usize) -> Self;

    /// A sink for the destination, without transactions. A case may ask for several in turn.
    fn sink(&self) -> Self::Sink;

    /// Every record that is stored now, in order for each split, read with a client that isn't the
    /// connector's. It must not wait for more to arrive.
    async fn stored(&self) -> Vec<Vec<Record>>;
}

/// Something that not every system can do. Name it after `without:` in a suite's macro, and the
/// cases that need it aren't generated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// Reading with no stop, and from [`Start::Latest`].
    Following,
    /// [`SourceFixture::add_split`].
    NewSplits,
    /// [`Start::At`] and [`Stop::At`].
    TimeRanges,
    /// Keeping a record's key, which is UTF-8 and not empty.
    Keys,
    /// Keeping a value of any bytes, line ends among them.
    BinaryValues,
    /// Keeping a null value apart from an empty one.
    Nulls,
    /// Keeping headers. The suite's have distinct keys, in sorted order, and UTF-8 values.
    Headers,
    /// Keeping the timestamp that a record was written with.
    Timestamps,
}
