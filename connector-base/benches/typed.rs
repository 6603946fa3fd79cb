//! What a typed read costs with no server: `cargo bench -p connector-base --bench typed [-- RECORDS]`.
//!
//! Everything runs on one thread. Each read is a pipeline over 64 aligned splits of 100-byte JSON,
//! whose one step drops every element. The target is that a typed read, aligned by a time in the
//! value, costs at most 1.2 times the untyped read plus one parse.

use std::{hint::black_box, time::Duration};

use connector_base::{
    Bytes, Error, Pipeline, Record, Result, Timestamp, Watermarks, async_trait,
    decode::{Decoder, Json},
    source::{Fetch, FetchStatus, SimpleSource},
};
use connector_testing::{MemoryStream, Spread, Usage};

const SPLITS: usize = 64;
const VALUE_BYTES: usize = 100;
/// As many records as fill a batch of 16 KiB.
const RUN: usize = 160;
const FIRST_TIME: i64 = 1_700_000_000_000;
const ROUNDS: usize = 7;

#[derive(serde::Deserialize)]
struct View {
    ts: Timestamp,
    id: u64,
    user: String,
    page: String,
}

impl View {
    fn is_wanted(&self) -> bool {
        black_box(self.id == 0 && self.user.is_empty() && self.page.is_empty())
    }
}

/// Splits with a record each 10 ms, which are left encoded as on Kafka's direct path.
#[derive(Clone)]
struct Views {
    /// Each split's values, one after another.
    splits: Vec<Bytes>,
}

impl Views {
    fn new(records: usize) -> Self {
        let split = |split: usize| {
            let mut values = Vec::new();
            for number in 0..records / SPLITS {
                let ts = time_of(number).as_millis();
                let id = 1_000_000_000 + number;
                let value = format!(
                    r#"{{"ts":{ts},"id":{id},"user":"{split:016x}","page":"/products/{number:016}"}}"#
                );
                values.extend(format!("{value:VALUE_BYTES$}").bytes());
            }
            Bytes::from(values)
        };
        let splits = (0..SPLITS).map(split).collect();
        Self { splits }
    }
}

fn time_of(number: usize) -> Timestamp {
    Timestamp::from_millis(FIRST_TIME + 10 * number as i64)
}

#[async_trait]
impl SimpleSource for Views {
    type Position = usize;
    const KIND: &'static str = "views";

    fn is_bounded(&self) -> bool {
        true
    }

    async fn discover(&self) -> Result<Vec<(String, usize)>> {
        Ok((0..SPLITS).map(|split| (split.to_string(), 0)).collect())
    }

    async fn fetch(&self, split: &str, from: &usize, fetch: &mut Fetch<usize>) -> Result<()> {
        let split: usize = split.parse().map_err(Error::other)?;
        let len = self.splits[split].len() / VALUE_BYTES;
        let mut next = *from;
        while next < len {
            let end = len.min(next + RUN);
            let bytes = (end - next) * VALUE_BYTES;
            if !fetch.is_empty() && fetch.encoded_cost(end - next, bytes) > fetch.room() {
                return Ok(());
            }
            let values = self.splits[split].clone();
            let records = (next..end).map(move |number| {
                let value = values.slice(number * VALUE_BYTES..(number + 1) * VALUE_BYTES);
                let record = Record::from_parts(None, Some(value), Some(time_of(number)));
                (record, number + 1)
            });
            fetch.push_encoded(records, bytes, end);
            next = end;
        }
        fetch.set_status(FetchStatus::Ended);
        Ok(())
    }
}

fn aligned() -> Watermarks {
    Watermarks::monotonic().max_drift(Duration::from_secs(1))
}

/// Runs `pipeline` to its end, and gives the number of records that it read.
fn drain<T: Send + 'static>(
    pipeline: Pipeline<T>,
    is_wanted: impl Fn(&T) -> bool + Send + 'static,
) -> usize {
    let nothing =
        pipeline.try_flat_map(move |element| Ok(is_wanted(&element).then(Record::default)));
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().expect("a runtime");
    let summary = runtime.block_on(nothing.run(MemoryStream::new(1).sink()));
    let summary = summary.expect("a read");
    assert_eq!(summary.late_records(), 0);
    summary.records_in() as usize
}

fn untyped(source: &Views, watermarks: Watermarks) -> usize {
    let pipeline = Pipeline::new(source.clone()).watermarks(watermarks);
    drain(pipeline, |record| black_box(record.size() == 0))
}

fn typed(source: &Views) -> usize {
    let decoder = Json::<View>::new().event_time(|view| view.ts);
    let pipeline = Pipeline::new(source.clone()).watermarks(aligned());
    drain(pipeline.decode(decoder), View::is_wanted)
}

fn parsed_in_a_step(source: &Views) -> usize {
    let pipeline = Pipeline::new(source.clone()).watermarks(aligned());
    let parsed = pipeline.try_map(|record| record.json::<View>());
    drain(parsed, View::is_wanted)
}

fn parse(source: &Views) -> usize {
    let mut count = 0;
    for values in &source.splits {
        for value in values.chunks(VALUE_BYTES) {
            let view: View = serde_json::from_slice(value).expect("a view");
            count += usize::from(!view.is_wanted());
        }
    }
    count
}

fn main() {
    let records = std::env::args().find_map(|argument| argument.parse::<usize>().ok());
    let records = records.unwrap_or(4_000_000) / SPLITS * SPLITS;
    let source = Views::new(records);
    let cases: [(&str, &dyn Fn() -> usize); 5] = [
        ("Untyped", &|| untyped(&source, aligned())),
        ("One parse, with no reader", &|| parse(&source)),
        ("Typed, aligned by the value", &|| typed(&source)),
        ("Untyped, and parsed in a step", &|| {
            parsed_in_a_step(&source)
        }),
        ("Untyped, aligned by `time_field`", &|| {
            untyped(&source, aligned().time_field("ts"))
        }),
    ];
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(cases.map(|(_, run)| {
            let before = Usage::own().cpu();
            assert_eq!(run(), records);
            (Usage::own().cpu() - before).as_nanos() as f64 / records as f64
        }));
    }
    println!("| Read | CPU ns a record | Against the untyped read plus one parse |");
    for (index, (name, _)) in cases.iter().enumerate() {
        let cost = Spread::of(rounds.iter().map(|costs| costs[index]));
        let ratios = rounds
            .iter()
            .map(|costs| costs[index] / (costs[0] + costs[1]));
        println!("| {name} | {cost} | {:.2} |", Spread::of(ratios));
    }
}
