//! The source suite catches each of a range of flaws, in a source that passes it without them.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use connector_base::source::{
    Discovery, Fetch, FetchStatus, Source, SourceClient, SourceContext, Split, SplitKey,
    SplitReader,
};
use connector_base::{Record, Result, Start, Stop};
use connector_testing::MemoryStream;
use connector_testing::suite::{SourceFixture, source};
use tokio::time::Instant;

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    SkipsARecord,
    EndsEarly,
    RepeatsAtRestore,
    SkipsAtRestore,
    ReadsPastItsBound,
    ResolvesLatestLate,
    StartsNewSplitsAtLatest,
    ClaimsCaughtUp,
    NeverCaughtUp,
    LosesCancelledFetches,
    LeavesATask,
    DropsHeaders,
    MakesNullsEmpty,
}

thread_local!(static FLAW: Cell<Flaw> = const { Cell::new(Flaw::None) });

connector_testing::source_suite!(Flawed, without: TimeRanges);

macro_rules! caught {
    ($($name:ident: $flaw:ident by $case:ident, $message:literal;)+) => {$(
        #[tokio::test(start_paused = true)]
        #[should_panic(expected = $message)]
        async fn $name() {
            FLAW.set(Flaw::$flaw);
            source::$case::<Flawed>().await;
        }
    )+};
}

caught! {
    skipping: SkipsARecord by splits_are_read_in_order, "skipped record 40";
    ending_early: EndsEarly by skewed_splits_come_out_sorted, "the input ended early";
    repeating_at_restore: RepeatsAtRestore by a_restore_at_every_position_resumes_exactly, "repeated record 0";
    skipping_at_restore: SkipsAtRestore by a_restore_at_every_position_resumes_exactly, "skipped record 1";
    reading_past_a_bound: ReadsPastItsBound by a_bound_survives_a_crash, "past the bound";
    resolving_latest_late: ResolvesLatestLate by a_start_at_latest_is_fixed_before_the_first_record, "is stuck";
    starting_a_new_split_at_latest: StartsNewSplitsAtLatest by a_new_split_is_found_while_reading, "is stuck";
    claiming_to_be_caught_up: ClaimsCaughtUp by a_split_with_a_backlog_never_goes_idle, "is late";
    never_being_caught_up: NeverCaughtUp by a_quiet_split_goes_idle_and_wakes, "is stuck";
    losing_a_cancelled_fetch: LosesCancelledFetches by cancelled_polls_and_fetches_lose_nothing, "in vain";
    leaving_a_task: LeavesATask by a_dropped_reader_stops_its_work, "outlived the drop";
    dropping_headers: DropsHeaders by headers_are_read, "records were changed";
    making_nulls_empty: MakesNullsEmpty by null_and_empty_values_are_read, "records were changed";
}

/// The fixture, the source and its client in one.
#[derive(Clone)]
struct Flawed {
    flaw: Flaw,
    stream: MemoryStream,
    start: Start,
    stop: Option<Stop>,
}

#[async_trait]
impl SourceFixture for Flawed {
    type Source = Self;

    async fn create(splits: usize) -> Self {
        Self {
            flaw: FLAW.get(),
            stream: MemoryStream::new(splits),
            start: Start::Earliest,
            stop: None,
        }
    }

    async fn append(&self, split: usize, records: &[Record]) {
        self.stream.append(split, records.to_vec());
    }

    async fn add_split(&self) {
        self.stream.add_split();
    }

    fn source(&self, start: Start, stop: Option<Stop>) -> Self {
        Self {
            start,
            stop,
            ..self.clone()
        }
    }
}

#[async_trait]
impl Source for Flawed {
    type Details = usize;
    type Position = usize;

    fn kind(&self) -> &'static str {
        "flawed"
    }

    fn stop(&self) -> Option<Stop> {
        self.stop
    }

    fn discovery_interval(&self) -> Option<Duration> {
        Some(Duration::from_millis(100))
    }

    async fn connect(self: Arc<Self>, _: SourceContext) -> Result<Box<dyn SourceClient<Self>>> {
        if self.flaw == Flaw::LeavesATask {
            tokio::spawn(std::future::pending::<()>());
        }
        Ok(Box::new(Self::clone(&self)))
    }
}

const UNRESOLVED: usize = usize::MAX;

#[async_trait]
impl SourceClient<Self> for Flawed {
    async fn discover(&self, discovery: &mut Discovery<Self>) -> Result<()> {
        let applies = discovery.is_first() || self.flaw == Flaw::StartsNewSplitsAtLatest;
        for (number, records) in self.stream.records().iter().enumerate() {
            let position = match self.start {
                Start::Latest if self.flaw == Flaw::ResolvesLatestLate => UNRESOLVED,
                Start::Latest if applies => records.len(),
                _ => 0,
            };
            let bound = self.stop.map(|_| records.len());
            discovery.add(Split::new(number.to_string(), number, position).with_bound(bound));
        }
        Ok(())
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<Self>>> {
        Ok(Box::new(Reader {
            source: self.clone(),
            cursors: HashMap::new(),
            asked: VecDeque::new(),
        }))
    }
}

/// Answers each fetch after a delay, as a server would.
struct Reader {
    source: Flawed,
    cursors: HashMap<SplitKey, Cursor>,
    asked: VecDeque<(Instant, Fetch<usize>)>,
}

struct Cursor {
    number: usize,
    next: usize,
    bound: Option<usize>,
    fetches: usize,
}

#[async_trait]
impl SplitReader<Flawed> for Reader {
    fn add(&mut self, key: SplitKey, split: Split<Flawed>) -> Result<()> {
        let number = *split.details();
        let next = match *split.position() {
            UNRESOLVED => self.source.stream.records()[number].len(),
            next => next,
        };
        self.cursors.insert(
            key,
            Cursor {
                number,
                next,
                bound: split.bound().copied(),
                fetches: 0,
            },
        );
        Ok(())
    }

    fn remove(&mut self, key: SplitKey) {
        self.cursors.remove(&key);
        self.asked.retain(|(_, fetch)| fetch.key() != key);
    }

    fn resume(&mut self, fetch: Fetch<usize>) {
        self.asked
            .push_back((Instant::now() + Duration::from_millis(10), fetch));
    }

    async fn fetch(&mut self) -> Result<Vec<Fetch<usize>>> {
        let Some(&(due, _)) = self.asked.front() else {
            return std::future::pending().await;
        };
        if self.source.flaw != Flaw::LosesCancelledFetches {
            tokio::time::sleep_until(due).await;
        }
        let (_, mut fetch) = self.asked.pop_front().unwrap();
        if self.source.flaw == Flaw::LosesCancelledFetches {
            tokio::time::sleep_until(due).await;
        }
        self.cursors
            .get_mut(&fetch.key())
            .unwrap()
            .fill(&self.source, &mut fetch);
        Ok(vec![fetch])
    }
}

impl Cursor {
    fn fill(&mut self, Flawed { flaw, stream, .. }: &Flawed, fetch: &mut Fetch<usize>) {
        self.fetches += 1;
        if *flaw == Flaw::ClaimsCaughtUp && self.number == 0 && (2..6).contains(&self.fetches) {
            // An empty page, taken for the end of the backlog.
            return fetch.set_status(FetchStatus::CaughtUp);
        }
        let records = &stream.records()[self.number];
        let bound = self.bound.filter(|_| *flaw != Flaw::ReadsPastItsBound);
        let end = bound.unwrap_or(records.len());
        while self.next < end && !fetch.is_full() {
            let record = records[self.next].clone();
            self.next += 1;
            match flaw {
                Flaw::SkipsARecord if self.next == 41 => {}
                Flaw::RepeatsAtRestore => fetch.push(record, self.next - 1),
                Flaw::SkipsAtRestore => fetch.push(record, self.next + 1),
                Flaw::DropsHeaders => fetch.push(record.with_headers([]), self.next),
                Flaw::MakesNullsEmpty if record.value().is_none() => {
                    fetch.push(record.with_value(""), self.next);
                }
                _ => fetch.push(record, self.next),
            }
        }
        fetch.set_status(match self.bound {
            Some(_) if self.next >= end || *flaw == Flaw::EndsEarly => FetchStatus::Ended,
            None if self.next >= end && *flaw != Flaw::NeverCaughtUp => FetchStatus::CaughtUp,
            _ => FetchStatus::Behind,
        });
    }
}
