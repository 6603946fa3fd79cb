use connector_base::{Record, Stop};
use connector_testing::MemoryStream;

use crate::support::read;

#[tokio::test]
async fn splits_are_aligned_by_the_nested_field() {
    use std::time::Duration;

    use connector_base::Watermarks;

    let watermarks = Watermarks::out_of_order(Duration::from_secs(5))
        .time_field("order.time")
        .idle_after(Duration::from_secs(60))
        .max_drift(Duration::from_secs(30));

    // They are further apart than the drift, so they must come in order.
    let orders: Vec<_> = (10..16)
        .map(|minute| format!(r#"{{"order":{{"time":"2025-01-01T09:{minute}:00Z"}}}}"#))
        .collect();
    let input = MemoryStream::new(2);
    for (index, order) in orders.iter().enumerate() {
        input.append(index % 2, [Record::new(order.clone())]);
    }
    let source = input.source().stop(Stop::Latest);
    assert_eq!(read(source, watermarks).await, orders);
}
