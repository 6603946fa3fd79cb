use connector_testing::MemoryStream;

use crate::support::values;

use connector_base::{Producer, Record, Result, sink::Sink};

async fn write(sink: impl Sink) -> Result<()> {
    let producer = Producer::builder(sink).queue_limit(4000).open().await?;
    producer.send(Record::new("queued")).await?;
    let receipt = producer.send_with_receipt(Record::new("stored")).await?;
    receipt.await?;
    producer.close().await
}

#[tokio::test]
async fn both_records_are_stored_in_order() {
    let output = MemoryStream::new(1);
    write(output.sink()).await.unwrap();
    assert_eq!(values(&output.records()[0]), ["queued", "stored"]);
}
