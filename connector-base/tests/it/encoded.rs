//! Records that a source leaves encoded behave like those that it decodes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use connector_base::{
    ByteSize, Event, Record, Result, SourceReader, Watermarks, async_trait,
    source::{Fetch, FetchStatus, HybridPosition, HybridSource, SimpleSource},
};

use crate::script::{at, ms};

/// One split. It pushes runs of the given lengths in turn, and a length of 0 is one decoded record.
#[derive(Clone)]
struct Runs {
    times: Arc<[Option<i64>]>,
    lengths: Vec<usize>,
    decoded: Arc<AtomicUsize>,
}

impl Runs {
    fn new(times: impl IntoIterator<Item = Option<i64>>, lengths: &[usize]) -> Self {
        Self {
            times: times.into_iter().collect(),
            lengths: lengths.into(),
            decoded: Arc::default(),
        }
    }

    fn decode(&self, index: usize) -> (Record, usize) {
        self.decoded.fetch_add(1, Relaxed);
        let record = Record::new(format!("{index:010}"));
        (record.with_timestamp(self.times[index].map(at)), index + 1)
    }
}

#[async_trait]
impl SimpleSource for Runs {
    type Position = usize;
    const KIND: &'static str = "runs";

    fn is_bounded(&self) -> bool {
        true
    }

    async fn discover(&self) -> Result<Vec<(String, usize)>> {
        Ok(vec![("only".into(), 0)])
    }

    async fn fetch(&self, _: &str, from: &usize, fetch: &mut Fetch<usize>) -> Result<()> {
        let mut next = *from;
        let mut lengths = self.lengths.iter().cycle();
        while next < self.times.len() && !fetch.is_full() {
            let length = *lengths.next().unwrap();
            let source = self.clone();
            let end = self.times.len().min(next + length.max(1));
            let records = (next..end).map(move |index| source.decode(index));
            if length == 0 {
                records.for_each(|(record, position)| fetch.push(record, position));
            } else {
                let room = fetch.room();
                let bytes = 10 * records.len();
                let cost = fetch.encoded_cost(records.len(), bytes);
                fetch.push_encoded(records, bytes, end);
                assert!(fetch.room() == room.saturating_sub(cost));
            }
            next = end;
        }
        if next == self.times.len() {
            fetch.set_status(FetchStatus::Ended);
        }
        Ok(())
    }
}

/// Every event, and the count of late records. Checks each record's position and each snapshot's.
async fn read(source: Runs, watermarks: Watermarks, batch: usize, kib: u64) -> (Vec<Event>, u64) {
    let builder = SourceReader::builder().source("in", source, watermarks);
    let builder = builder.batch_size(batch).buffer(ByteSize::kib(kib));
    let mut reader = builder.open().await.unwrap();
    let mut events = Vec::new();
    let mut count = 0;
    while let Some(next) = reader.next().await.unwrap() {
        assert!(next.records().len() <= batch);
        for record in next.records() {
            count += 1;
            assert_eq!(record.position_as::<usize>(), Some(&count));
            assert_eq!(record.position().unwrap().to_string(), count.to_string());
            assert_eq!(record.split().unwrap().name(), "only");
        }
        let stored = String::from_utf8(reader.snapshot().unwrap().to_bytes()).unwrap();
        let position = format!(r#""position":{count},"#);
        assert!(stored.contains(&position), "{position} in {stored}");
        events.extend(next);
    }
    (events, reader.status().late_records())
}

/// Each record with the watermark before it. How many steps a watermark takes depends on the fetches.
fn with_watermarks(events: Vec<Event>) -> Vec<(Record, Option<i64>)> {
    let mut watermark = None;
    let pair = |event| match event {
        Event::Record(record) => Some((record, watermark)),
        Event::Watermark(time) => {
            watermark = Some(time.as_millis());
            None
        }
        _ => None,
    };
    events.into_iter().filter_map(pair).collect()
}

#[tokio::test(start_paused = true)]
async fn records_watermarks_and_snapshots_are_those_of_decoded_records() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let time = |index: i64| match random.u8(..20) {
            0 => None,
            1 => Some(i64::MAX),
            _ => Some(index * 2 + random.i64(0..12)),
        };
        let times: Vec<_> = (0..200).map(time).collect();
        let lengths = [&[7][..], &[40, 1, 5], &[9, 9, 0], &[2, 30]][random.usize(..4)];
        let watermarks = Watermarks::out_of_order(ms(random.u64(..6))).max_drift(ms(0));
        let watermarks = watermarks.future_limit(ms(1000));
        let batch = random.usize(1..50);
        let kib = random.choice([1, 8, 500]).unwrap();

        let plain = Runs::new(times.clone(), &[0]);
        let (expected, late) = read(plain, watermarks.clone(), batch, kib).await;
        let (events, also_late) = read(Runs::new(times, lengths), watermarks, batch, kib).await;
        assert_eq!(with_watermarks(events), with_watermarks(expected), "{seed}");
        assert!(late > 0 && late == also_late, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_is_decoded_only_when_it_is_the_next() {
    let source = Runs::new((0..1000).map(Some), &[100]);
    let builder = SourceReader::builder().source("in", source.clone(), Watermarks::monotonic());
    let mut reader = builder.batch_size(150).open().await.unwrap();
    assert_eq!(reader.next().await.unwrap().unwrap().records().len(), 150);
    assert_eq!(source.decoded.load(Relaxed), 151);
    assert!(reader.status().buffered() < ByteSize::kib(16));
}

#[tokio::test(start_paused = true)]
async fn a_time_extractor_sees_encoded_records() {
    let watermarks = Watermarks::monotonic().max_drift(ms(0));
    let watermarks = watermarks.event_time(|record| {
        let position = record.position_as::<usize>().unwrap();
        Ok(Some(at(*position as i64 * 10)))
    });
    let (events, _) = read(Runs::new([None; 20], &[10]), watermarks, 7, 500).await;
    let pairs = with_watermarks(events).into_iter();
    let pairs = pairs.map(|(record, watermark)| (record.timestamp(), watermark));
    assert!(pairs.eq((1..=20).map(|nth| (Some(at(nth * 10)), Some(nth * 10 - 1)))));
}

#[tokio::test(start_paused = true)]
async fn records_wait_encoded_on_both_sides_of_a_hybrid() {
    let first = Runs::new((0..1000).map(Some), &[100]);
    let second = Runs::new((1000..2000).map(Some), &[100]);
    let source = HybridSource::new(first.clone(), second.clone(), |live, _| Ok(live.clone()));
    let builder = SourceReader::builder().source("in", source, Watermarks::monotonic());
    let builder = builder.batch_size(250);
    let mut reader = builder.clone().open().await.unwrap();
    for side in [&first, &second] {
        while reader.next().await.unwrap().unwrap().records().is_empty() {}
        assert_eq!(side.decoded.load(Relaxed), 251);

        // The snapshot falls inside a run of encoded records.
        let restored = builder.clone().restore(reader.snapshot().unwrap());
        reader = restored.open().await.unwrap();
        let mut rest = Vec::new();
        while rest.len() < 750 {
            rest.extend(reader.next().await.unwrap().unwrap().into_records());
        }
        for (record, count) in rest.iter().zip(251..) {
            assert_eq!(record.position_as::<usize>(), Some(&count));
            let both = record
                .position_as::<HybridPosition<usize, usize>>()
                .unwrap();
            assert_eq!(both.first().or(both.second()), Some(&count));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_time_field_nor_asking_for_a_foreign_position_decodes_a_record_again() {
    struct Counted(Arc<AtomicUsize>);

    #[async_trait]
    impl SimpleSource for Counted {
        type Position = usize;
        const KIND: &'static str = "counted";

        async fn discover(&self) -> Result<Vec<(String, usize)>> {
            Ok(vec![("only".into(), 0)])
        }

        async fn fetch(&self, _: &str, _: &usize, fetch: &mut Fetch<usize>) -> Result<()> {
            let decoded = self.0.clone();
            let records = (0..10_usize).map(move |index| {
                decoded.fetch_add(1, Relaxed);
                (Record::new(r#"{"t":7}"#), index + 1)
            });
            fetch.push_encoded(records, 70, 10);
            fetch.set_status(FetchStatus::Ended);
            Ok(())
        }
    }

    let decoded = Arc::new(AtomicUsize::new(0));
    let watermarks = Watermarks::monotonic().time_field("t");
    let builder = SourceReader::builder().source("in", Counted(decoded.clone()), watermarks);
    let mut reader = builder.open().await.unwrap();
    let seen = crate::script::read(&mut reader).await;
    assert_eq!(seen.times(), [7000; 10]);
    let first = seen.records().next().unwrap();
    assert_eq!(first.position_as::<String>(), None);
    assert_eq!(decoded.load(Relaxed), 10);
    assert_eq!(first.position_as::<usize>(), Some(&1));
}
