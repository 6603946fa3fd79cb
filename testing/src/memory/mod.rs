//! A stream in memory, with a source and a sink, for testing code that is built on connectors.

mod group;
mod sink;
mod source;
mod transaction;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use connector_base::{Identity, Record, Timestamp};
pub use group::MemoryGroup;
pub use sink::MemorySink;
pub use source::MemorySource;
use tokio::sync::watch;
pub use transaction::MemoryGroupSink;

/// Splits of records, kept in memory. Clones share them.
///
/// ```
/// # use connector_base::{Record, Stop};
/// # use connector_testing::MemoryStream;
/// let input = MemoryStream::new(2);
/// input.append(0, [Record::new("a"), Record::new("b")]);
/// let source = input.source().stop(Stop::Latest);
/// assert_eq!(input.records(), [vec![Record::new("a"), Record::new("b")], vec![]]);
/// ```
#[derive(Clone, Debug)]
pub struct MemoryStream {
    splits: Arc<watch::Sender<Vec<Vec<Stored>>>>,
    identity: Option<Identity>,
    groups: Arc<Mutex<BTreeMap<String, MemoryGroup>>>,
}

#[derive(Debug)]
struct Stored {
    /// What start and stop times are compared with. It never goes back within a split.
    arrival: Timestamp,
    record: Record,
}

impl MemoryStream {
    /// A stream of `splits` empty splits. Their names are their numbers, from 0.
    pub fn new(splits: usize) -> Self {
        let splits = std::iter::repeat_with(Vec::new).take(splits).collect();
        Self {
            splits: Arc::new(watch::Sender::new(splits)),
            identity: None,
            groups: Arc::default(),
        }
    }

    /// Gives the stream an [`Identity`], as a server would. A checkpoint then tells it from a stream
    /// of another name, and a job that writes to it doesn't read it.
    #[must_use]
    pub fn named(mut self, name: &str) -> Self {
        let identity = Identity::new(format!("memory:{name}"), format!("the stream {name:?}"));
        self.identity = Some(identity);
        self
    }

    /// Adds records at the end of a split.
    #[track_caller]
    pub fn append(&self, split: usize, records: impl IntoIterator<Item = Record>) {
        assert!(split < self.splits(), "the stream has no split {split}");
        let records: Vec<Record> = records.into_iter().collect();
        self.splits.send_modify(|splits| {
            let split = &mut splits[split];
            let now = Timestamp::now();
            let arrival = split.last().map_or(now, |last| last.arrival.max(now));
            split.extend(records.into_iter().map(|record| Stored { arrival, record }));
        });
    }

    /// Adds an empty split with the next number.
    pub fn add_split(&self) {
        self.splits.send_modify(|splits| splits.push(Vec::new()));
    }

    /// How many splits there are.
    pub fn splits(&self) -> usize {
        self.splits.borrow().len()
    }

    /// The records of each split.
    pub fn records(&self) -> Vec<Vec<Record>> {
        let records = |split: &Vec<Stored>| split.iter().map(|each| each.record.clone()).collect();
        self.splits.borrow().iter().map(records).collect()
    }

    /// A source that follows the stream from its beginning.
    pub fn source(&self) -> MemorySource {
        MemorySource::new(self.clone())
    }

    /// A sink that appends to the stream. A key always goes to the same split, and records with no
    /// key go to split 0.
    pub fn sink(&self) -> MemorySink {
        MemorySink::new(self.clone())
    }

    /// The group of the jobs that [share](connector_base::Pipeline::share) the stream under `name`.
    pub fn group(&self, name: &str) -> MemoryGroup {
        let mut groups = self.groups.lock().unwrap();
        groups.entry(name.to_owned()).or_default().clone()
    }

    /// A sink with which a job that shares another stream writes to this one exactly once.
    pub fn group_sink(&self) -> MemoryGroupSink {
        MemoryGroupSink::new(self.clone())
    }
}
