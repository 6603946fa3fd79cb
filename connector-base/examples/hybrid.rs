//! Reads an archive of files, and then a live source from just after the archive's last record.

use std::time::Duration;

use connector_base::{
    Record, Result, SourceReader, Timestamp, Watermarks, async_trait,
    source::{Fetch, FetchStatus, HybridSource, SimpleSource},
};
use connector_file::FileSource;

/// Stands in for Kafka, Kinesis or Pulsar: it has a record for every second up to now.
struct Ticks {
    start: i64,
}

#[async_trait]
impl SimpleSource for Ticks {
    type Position = i64;
    const KIND: &'static str = "ticks";

    async fn discover(&self) -> Result<Vec<(String, i64)>> {
        Ok(vec![("clock".to_owned(), self.start)])
    }

    async fn fetch(&self, _: &str, from: &i64, fetch: &mut Fetch<i64>) -> Result<()> {
        for second in *from..Timestamp::now().as_millis() / 1000 {
            if fetch.is_full() {
                return Ok(());
            }
            fetch.push(Record::new(event(second)), second + 1);
        }
        fetch.set_status(FetchStatus::CaughtUp);
        Ok(())
    }
}

fn event(second: i64) -> String {
    format!("{{\"time\": {second}}}\n")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let archive = tempfile::tempdir()?;
    std::fs::write(archive.path().join("even"), [0, 2].map(event).concat())?;
    std::fs::write(archive.path().join("odd"), [1, 3].map(event).concat())?;

    let (files, live) = (FileSource::new(archive.path()), Ticks { start: 0 });
    let source = HybridSource::new(files, live, |_, switch| {
        let last = switch.last_event_time();
        let start = last.map_or(0, |last| last.as_millis() / 1000 + 1);
        Ok(Ticks { start })
    });
    let watermarks = Watermarks::monotonic()
        .time_field("time")
        .max_drift(Duration::ZERO);
    let settings = SourceReader::builder().source("events", source, watermarks);
    let settings = settings.batch_size(1);

    // It restores after every record, to show that a checkpoint may fall anywhere.
    let mut reader = settings.clone().open().await?;
    let mut seconds = Vec::new();
    while seconds.len() < 8
        && let Some(batch) = reader.next().await?
    {
        for record in batch.into_records() {
            if let Some((time, split)) = record.timestamp().zip(record.split()) {
                println!("{time} from {}", split.name());
                seconds.push(time.as_millis() / 1000);
            }
            reader = settings.clone().restore(reader.snapshot()?).open().await?;
        }
    }
    assert_eq!(seconds, [0, 1, 2, 3, 4, 5, 6, 7]);
    Ok(())
}

#[test]
fn runs() -> Result<()> {
    main()
}
