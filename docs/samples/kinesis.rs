use base64::{Engine, engine::general_purpose::STANDARD};
use connector_testing::{Kinesis, unique_name};
use serde_json::json;

use crate::support::{in_own_process, run_until};

use std::time::Duration;

use connector_kinesis::base::{Pipeline, Result};
use connector_kinesis::{KinesisSink, KinesisSource};

async fn copy(from: &str, to: &str) -> Result<()> {
    Pipeline::new(KinesisSource::new(from))
        .checkpoint("checkpoints", Duration::from_secs(10))
        .run(KinesisSink::new(to).aggregate(true))
        .await?;
    Ok(())
}

/// The data of all records in a stream of one shard. An aggregate has its values as they are.
fn contents(stream: &str) -> String {
    let kinesis = Kinesis::shared();
    let request = json!({
        "StreamName": stream,
        "ShardId": "shardId-000000000000",
        "ShardIteratorType": "TRIM_HORIZON",
    });
    let iterator = kinesis.call("GetShardIterator", &request).unwrap();
    let reply = kinesis.call("GetRecords", &iterator).unwrap();
    let mut data = Vec::new();
    for record in reply["Records"].as_array().unwrap() {
        data.extend(STANDARD.decode(record["Data"].as_str().unwrap()).unwrap());
    }
    String::from_utf8_lossy(&data).into_owned()
}

#[test]
fn a_stream_is_copied_with_the_settings_of_the_environment() {
    let kinesis = Kinesis::shared();
    let variables = [
        (Kinesis::VARIABLE, kinesis.endpoint()),
        ("AWS_ENDPOINT_URL", kinesis.endpoint()),
        ("AWS_REGION", Kinesis::REGION),
        ("AWS_ACCESS_KEY_ID", Kinesis::ACCESS_KEY),
        ("AWS_SECRET_ACCESS_KEY", Kinesis::SECRET_KEY),
    ];
    in_own_process(&variables, async {
        let from = unique_name("orders");
        let to = unique_name("copies");
        kinesis.create_stream(&from, 1);
        kinesis.create_stream(&to, 1);
        for value in ["2 pears", "1 plum"] {
            let data = STANDARD.encode(value);
            let request = json!({"StreamName": from, "PartitionKey": "ada", "Data": data});
            kinesis.call("PutRecord", &request).unwrap();
        }
        run_until(copy(&from, &to), async || contents(&to).contains("1 plum")).await;
        assert_eq!(contents(&to).matches("2 pears").count(), 1);
    });
}
