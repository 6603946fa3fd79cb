use connector_base::Timestamp;
use connector_testing::MemoryStream;

use crate::support::source_of;

use std::time::Duration;

use connector_base::{Pipeline, Record};

fn numbered(pipeline: Pipeline) -> Pipeline {
    pipeline
        .key_by(|record| record.key().cloned())
        .time_to_live(Duration::from_secs(3600))
        .process("numbers", |record: Record, context| {
            let number: u64 = context.value("number").get()?.unwrap_or(0) + 1;
            context.emit(record.with_header("number", number.to_string()));
            context.value("number").set(&number)
        })
}

#[tokio::test]
async fn each_key_is_numbered_until_it_is_quiet_for_an_hour() {
    let input = [("ada", 0), ("bob", 1), ("ada", 2), ("eve", 90), ("ada", 91)];
    let records = input.map(|(key, minute)| {
        let time = Timestamp::from_millis(minute * 60_000);
        Record::new("order").with_key(key).with_timestamp(time)
    });
    // A watermark follows each batch, so here it follows each record.
    let pipeline = Pipeline::new(source_of(records)).reader(|reader| reader.batch_size(1));
    let output = MemoryStream::new(1);
    numbered(pipeline).run(output.sink()).await.unwrap();

    let number = |record: &Record| record.headers()[0].value().unwrap().clone();
    let numbers: Vec<_> = output.records()[0].iter().map(number).collect();
    assert_eq!(numbers, ["1", "1", "2", "1", "1"]);
}
