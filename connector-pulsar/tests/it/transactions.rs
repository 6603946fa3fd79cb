//! Topics that hold aborted messages and the broker's markers, which no consumer is sent.

use connector_pulsar::base::{Stop, Timestamp};
use connector_testing::{Program, eventually};

use crate::{
    reading::{Reading, read},
    security::{self, SECURE},
    topic::values,
};

#[tokio::test]
async fn only_committed_transactions_are_read() {
    let (topic, token) = (security::topic(), SECURE.token());
    let java = Program::java_with_pulsar(
        "JavaTransactions",
        include_str!("programs/JavaTransactions.java"),
    );
    java.run([SECURE.url(), &token, &topic.name]);
    let entries = || topic.admin("GET", "/internalStats", None)["numberOfEntries"].clone();
    eventually("eight messages and four markers", async || entries() == 12).await;

    // Neither kind of bound waits for the entries at the end, which never come.
    let (source, committed) = (topic.source().token(token), ["0a", "0b", "2a", "2b"]);
    assert_eq!(
        values(&read(source.clone().stop(Stop::At(Timestamp::now()))).await),
        committed
    );
    let bounded = source.stop(Stop::Latest);
    let mut reading = Reading::open(bounded.clone()).await;
    assert_eq!(reading.rest_values().await, committed);

    // Nor are they taken for a loss.
    topic.unload();
    topic.send(["plain"]).await;
    assert_eq!(
        Reading::restore(bounded, &reading.checkpoint())
            .await
            .rest_values()
            .await,
        ["plain"]
    );
}
