//! Rolling files. Dropping a producer stands for a crash, since the sink then does nothing more.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use connector_base::{
    ByteSize, Bytes, ErrorKind, Pipeline, Producer, Record, Result, Stop, Timestamp, Watermarks,
    async_trait,
    checkpoint::{self, Checkpoints},
    sink::Sink,
};
use connector_file::{FileEncoder, FileSource, Format, RollingFormat, RollingSink};
use connector_testing::{MemoryStream, eventually};

use crate::lake::Lake;

const HOUR: i64 = 3_600_000;
const HOURLY: &str = "dt=%F/hour=%H";
const NEVER: Duration = Duration::from_secs(86_400);

/// Lines that are held until a flush, and then a line that counts them. A file has one key.
#[derive(Debug)]
struct Counted;

#[derive(Default)]
struct CountedEncoder {
    key: Option<Bytes>,
    held: Vec<u8>,
    lines: usize,
}

#[async_trait]
impl RollingFormat for Counted {
    fn extension(&self) -> &str {
        "txt"
    }

    async fn encoder(&self, first: &Record) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(CountedEncoder {
            key: first.key().cloned(),
            ..CountedEncoder::default()
        }))
    }
}

impl FileEncoder for CountedEncoder {
    fn fits(&self, record: &Record) -> bool {
        record.key() == self.key.as_ref()
    }

    fn write(&mut self, record: &Record, _output: &mut Vec<u8>) -> Result<()> {
        Format::Lines.write(record, &mut self.held)?;
        self.lines += 1;
        Ok(())
    }

    fn flush(&mut self, output: &mut Vec<u8>) -> Result<()> {
        output.append(&mut self.held);
        Ok(())
    }

    fn trailer(&self) -> Result<Vec<u8>> {
        Ok(format!("end {}\n", self.lines).into_bytes())
    }

    fn unflushed_size(&self) -> usize {
        self.held.len()
    }

    fn memory(&self) -> usize {
        self.held.len()
    }
}

fn at(millis: i64, value: &str) -> Record {
    Record::new(value.to_owned()).with_timestamp(Timestamp::from_millis(millis))
}

/// Starts as a job does: from `state`, and with a checkpoint before the first record.
async fn try_start(sink: &RollingSink, state: Option<&[u8]>) -> Result<Producer> {
    let mut builder = Producer::builder(sink.clone());
    if let Some(state) = state {
        builder = builder.restore(state);
    }
    let producer = builder.open().await?;
    checkpoint(&producer).await;
    Ok(producer)
}

async fn start(sink: &RollingSink, state: Option<&[u8]>) -> Producer {
    try_start(sink, state).await.unwrap()
}

/// The state of a checkpoint that is stored, and that the sink hasn't been told of.
async fn store(producer: &Producer) -> Vec<u8> {
    let state = producer.prepare().await.unwrap();
    producer.sync().await.unwrap();
    state
}

async fn checkpoint(producer: &Producer) -> Vec<u8> {
    let state = store(producer).await;
    producer.publish(&state).await.unwrap();
    state
}

async fn send(producer: &Producer, records: impl IntoIterator<Item = Record>) {
    for record in records {
        producer.send(record).await.unwrap();
    }
    producer.flush().await.unwrap();
}

async fn send_lines(producer: &Producer, lines: &[&str]) {
    let records: Vec<_> = lines.iter().map(|line| at(0, line)).collect();
    send(producer, records).await;
}

#[tokio::test]
async fn a_file_that_is_full_appears_only_once_its_checkpoint_is_stored() {
    for lake in Lake::each() {
        let sink = lake.sink().roll_size(ByteSize::b(4)).roll_age(NEVER);
        let producer = start(&sink, None).await;
        send_lines(&producer, &["a", "b", "c", "d", "e"]).await;
        let state = store(&producer).await;
        send_lines(&producer, &["f", "g"]).await;
        assert!(lake.texts().is_empty());
        producer.publish(&state).await.unwrap();
        assert_eq!(lake.texts(), ["a\nb\n", "c\nd\n"]);

        checkpoint(&producer).await;
        producer.close().await.unwrap();
        assert_eq!(lake.texts(), ["a\nb\n", "c\nd\n", "e\nf\n", "g\n"]);
        assert_eq!(lake.unfinished(), [""; 0]);
    }
}

#[tokio::test]
async fn a_file_stays_open_through_checkpoints_until_it_is_old_enough() {
    let lake = Lake::folder();
    let producer = start(&lake.sink().format(Counted).roll_age(NEVER), None).await;
    for line in ["a", "b"] {
        send_lines(&producer, &[line]).await;
        checkpoint(&producer).await;
    }
    assert!(lake.texts().is_empty());
    tokio::time::pause();
    tokio::time::advance(NEVER).await;
    tokio::time::resume();
    checkpoint(&producer).await;
    assert_eq!(lake.texts(), ["a\nb\nend 2\n"]);
    assert_eq!(lake.unfinished(), [""; 0]);
}

#[tokio::test]
async fn a_restore_publishes_what_its_checkpoint_covers_and_removes_the_rest() {
    for lake in Lake::each() {
        let sink = lake
            .sink()
            .format(Counted)
            .roll_size(ByteSize::b(6))
            .roll_age(NEVER);
        let crashed = start(&sink, None).await;
        send_lines(&crashed, &["a", "b", "c", "d"]).await;
        let state = store(&crashed).await;
        send_lines(&crashed, &["e", "f", "g", "h", "i", "j"]).await;
        store(&crashed).await;
        drop(crashed);

        // The first restore crashes too, before it has a checkpoint of its own.
        let builder = Producer::builder(sink.clone()).restore(state.clone());
        drop(builder.open().await.unwrap());
        let resumed = start(&sink, Some(&state)).await;
        assert_eq!(lake.texts(), ["a\nb\nc\nend 3\n", "d\nend 1\n"]);
        assert_eq!(lake.unfinished(), [""; 0]);
        send_lines(&resumed, &["e"]).await;
        checkpoint(&resumed).await;
        resumed.close().await.unwrap();
        assert_eq!(
            lake.texts().concat(),
            "a\nb\nc\nend 3\nd\nend 1\ne\nend 1\n"
        );
    }
}

#[tokio::test]
async fn a_large_open_file_is_restored_whole_while_its_old_writer_goes_on() {
    let lines = |letters: &str| -> Vec<String> {
        let line = |letter: char| letter.to_string().repeat(1 << 20);
        letters.chars().map(line).collect()
    };
    for lake in Lake::each() {
        let sink = lake.sink().format(Counted).roll_age(NEVER);
        let frozen = start(&sink, None).await;
        send(&frozen, lines("abcdef").into_iter().map(Record::new)).await;
        let state = checkpoint(&frozen).await;
        send(&frozen, lines("ghijkl").into_iter().map(Record::new)).await;
        store(&frozen).await;

        let builder = Producer::builder(sink.clone()).restore(state.clone());
        drop(builder.open().await.unwrap());
        send(&frozen, lines("mnopqr").into_iter().map(Record::new)).await;
        // In S3 this fails, since the upload is complete.
        _ = frozen.prepare().await;

        start(&sink, Some(&state)).await;
        let expected = lines("abcdef").join("\n") + "\nend 6\n";
        assert!(lake.texts() == [expected], "{:?}", lake.names());
        assert_eq!(lake.unfinished(), [""; 0]);
    }
}

#[tokio::test]
async fn cleaning_up_leaves_another_jobs_unfinished_files_alone() {
    for lake in Lake::each() {
        let sink = lake.sink().roll_size(ByteSize::b(4)).roll_age(NEVER);
        let other = start(&sink, None).await;
        send_lines(&other, &["x", "y", "z"]).await;
        let others_state = store(&other).await;
        let others_files = lake.unfinished();
        assert_eq!(others_files.len(), 2);

        let crashed = start(&sink, None).await;
        let state = checkpoint(&crashed).await;
        send_lines(&crashed, &["a", "b", "c"]).await;
        store(&crashed).await;
        drop(crashed);
        assert_eq!(lake.unfinished().len(), 4);
        start(&sink, Some(&state)).await;
        assert_eq!(lake.unfinished(), others_files);

        other.publish(&others_state).await.unwrap();
        other.close().await.unwrap();
        assert_eq!(lake.texts(), ["x\ny\n", "z\n"]);
    }
}

#[tokio::test]
async fn a_bucket_is_marked_when_the_watermark_passes_it_and_late_records_are_still_written() {
    for lake in Lake::each() {
        let sink = lake.sink().bucket(HOURLY).roll_age(NEVER);
        let producer = start(&sink, None).await;
        send(&producer, [at(HOUR, "b"), at(HOUR - 1, "a")]).await;
        producer
            .send_watermark(Timestamp::from_millis(HOUR - 2))
            .await
            .unwrap();
        checkpoint(&producer).await;
        assert!(lake.complete().is_empty() && lake.texts().is_empty());

        producer
            .send_watermark(Timestamp::from_millis(HOUR - 1))
            .await
            .unwrap();
        let state = store(&producer).await;
        assert!(lake.complete().is_empty());
        producer.publish(&state).await.unwrap();
        assert_eq!(lake.complete(), ["dt=1970-01-01/hour=00"]);
        assert_eq!(lake.texts(), ["a\n"]);

        for late in [at(5, "late"), at(6, "later"), at(-1, "early")] {
            send(&producer, [late]).await;
        }
        let state = checkpoint(&producer).await;
        assert_eq!(lake.texts(), ["early\n", "a\n", "late\nlater\n"]);
        drop(producer);

        // The hour that was open at the crash is marked with no further record.
        let resumed = start(&sink, Some(&state)).await;
        assert_eq!(lake.complete().len(), 2);
        resumed
            .send_watermark(Timestamp::from_millis(2 * HOUR))
            .await
            .unwrap();
        checkpoint(&resumed).await;
        let hours = [
            "dt=1969-12-31/hour=23",
            "dt=1970-01-01/hour=00",
            "dt=1970-01-01/hour=01",
        ];
        assert_eq!(lake.complete(), hours);
        let (name, text) = lake.published().pop_last().unwrap();
        assert!(name.starts_with(hours[2]) && text == "b\n", "{name}");
    }
}

#[tokio::test]
async fn a_record_that_does_not_fit_a_file_gets_another() {
    let lake = Lake::folder();
    let producer = Producer::builder(lake.sink().format(Counted))
        .open()
        .await
        .unwrap();
    let records = [("k", "a"), ("kk", "b"), ("k", "c"), ("kk", "d")];
    send(
        &producer,
        records.map(|(key, value)| Record::new(value).with_key(key)),
    )
    .await;
    producer.close().await.unwrap();
    assert_eq!(lake.texts(), ["a\nc\nend 2\n", "b\nd\nend 2\n"]);
}

#[tokio::test]
async fn one_bucket_too_many_finishes_the_idlest_file() {
    let lake = Lake::folder();
    let producer = start(
        &lake.sink().bucket(HOURLY).open_files(2).roll_age(NEVER),
        None,
    )
    .await;
    let records = [at(0, "a"), at(HOUR, "b"), at(0, "c"), at(2 * HOUR, "d")];
    send(&producer, records).await;
    checkpoint(&producer).await;
    assert_eq!(lake.texts(), ["b\n"]);
}

#[tokio::test]
async fn over_the_memory_budget_the_largest_file_is_written_out() {
    for lake in Lake::each() {
        let sink = lake.sink().format(Counted).bucket(HOURLY).roll_age(NEVER);
        let producer = start(&sink.memory(ByteSize::b(100)), None).await;
        send(&producer, [at(0, "small"), at(HOUR, &"large".repeat(20))]).await;
        assert_eq!(lake.unfinished(), [""; 0]);
        send(&producer, [at(0, "small")]).await;
        let staged = lake.unfinished();
        assert!(
            matches!(&staged[..], [only] if only.contains("-000001.")),
            "{staged:?}"
        );
    }
}

#[tokio::test]
async fn a_bad_record_is_refused_alone_and_leaves_no_file() {
    let lake = Lake::folder();
    let refusals = Arc::new(Mutex::new(Vec::new()));
    let seen = refusals.clone();
    let builder = Producer::builder(lake.sink().bucket(HOURLY)).on_error(move |_, error| {
        seen.lock().unwrap().push(error.to_string());
        Ok(())
    });
    let producer = builder.open().await.unwrap();
    let records = [
        at(0, "../../a"),
        Record::new("no time"),
        at(i64::MAX, "far"),
        at(HOUR, "two\nlines"),
        at(0, "b"),
    ];
    producer.feed(&mut records.into()).await.unwrap();
    producer.close().await.unwrap();
    assert_eq!(lake.texts(), ["../../a\nb\n"]);
    assert_eq!(lake.names().len(), 1);
    let refusals = refusals.lock().unwrap().join("; ");
    for words in ["no event time", "outside the years", "newline"] {
        assert!(refusals.contains(words), "{refusals}");
    }
}

#[tokio::test]
async fn with_no_checkpoints_a_file_appears_as_soon_as_it_is_finished() {
    for lake in Lake::each() {
        let sink = lake.sink().roll_size(ByteSize::b(4)).roll_age(NEVER);
        let producer = Producer::builder(sink).open().await.unwrap();
        send_lines(&producer, &["a", "b", "c"]).await;
        eventually("the full file", async || lake.texts() == ["a\nb\n"]).await;
        producer.sync().await.unwrap();
        assert_eq!(lake.texts(), ["a\nb\n", "c\n"]);
        assert_eq!(lake.names().len(), 2);
    }
}

#[tokio::test]
async fn a_member_of_a_shared_job_publishes_at_each_sync_and_marks_no_bucket() {
    let lake = Lake::folder();
    let sink = lake
        .sink()
        .bucket(HOURLY)
        .for_member("one")
        .unwrap()
        .unwrap();
    let builder = Producer::builder(sink);
    assert!(!builder.clone().inspect().await.unwrap().publishes());
    let producer = builder.open().await.unwrap();
    send(&producer, [at(0, "a"), at(HOUR, "b")]).await;
    producer
        .send_watermark(Timestamp::from_millis(HOUR))
        .await
        .unwrap();
    producer.flush().await.unwrap();
    producer.sync().await.unwrap();
    assert_eq!(lake.texts(), ["a\n", "b\n"]);
    assert!(lake.complete().is_empty());
}

#[tokio::test]
async fn published_files_may_be_taken_away_before_a_restore() {
    for lake in Lake::each() {
        let sink = lake.sink().roll_size(ByteSize::b(4)).roll_age(NEVER);
        let producer = start(&sink, None).await;
        send_lines(&producer, &["a", "b", "c"]).await;
        let state = checkpoint(&producer).await;
        producer.close().await.unwrap();
        assert_eq!(lake.texts().len(), 2);
        lake.published().keys().for_each(|name| lake.remove(name));
        start(&sink, Some(&state)).await;
        assert!(lake.texts().is_empty());
    }
}

#[tokio::test]
async fn staged_files_that_were_removed_are_a_loss() {
    for lake in Lake::each() {
        let sink = lake.sink().roll_size(ByteSize::b(4)).roll_age(NEVER);
        let producer = start(&sink, None).await;
        send_lines(&producer, &["a", "b", "c"]).await;
        let state = store(&producer).await;
        drop(producer);
        lake.remove_unfinished();
        let error = try_start(&sink, Some(&state)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DataLoss, "{error:#}");
        assert!(
            error.to_string().contains("2 of the checkpoint's files"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_copy_that_was_taken_over_publishes_no_more() {
    let lake = Lake::folder();
    let sink = lake.sink().roll_age(Duration::ZERO);
    let old = start(&sink, None).await;
    send_lines(&old, &["a"]).await;
    let state = checkpoint(&old).await;
    let new = start(&sink, Some(&state)).await;
    send_lines(&new, &["b"]).await;
    checkpoint(&new).await;
    send_lines(&old, &["b", "c"]).await;
    let error = old.publish(&store(&old).await).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Fenced);
    assert_eq!(lake.texts(), ["a\n", "b\n"]);
}

async fn copy(input: &MemoryStream, checkpoints: Checkpoints, sink: RollingSink) -> Result<()> {
    let pipeline = Pipeline::new(input.source().stop(Stop::Latest));
    pipeline.checkpoints(checkpoints).run(sink).await.map(drop)
}

#[tokio::test]
async fn a_short_input_marks_the_buckets_that_it_has_passed_and_leaves_the_last_to_a_later_run() {
    let lake = Lake::folder();
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("in");
    let names = ["dt=1970-01-01/hour=00", "dt=1970-01-01/hour=01"];
    let mut text = String::new();
    for (hours, passed) in [([0, 1], 1), ([1, 2], 2)] {
        for hour in hours {
            let time = hour * HOUR + 5;
            text += &format!("{{\"timestamp\":{time},\"value\":\"a\"}}\n");
        }
        fs::write(&input, &text).unwrap();
        Pipeline::new(FileSource::new(&input).format(Format::Records))
            .watermarks(Watermarks::monotonic())
            .checkpoints(Checkpoints::new(folder.path().join("state"), NEVER))
            .run(lake.sink().bucket(HOURLY))
            .await
            .unwrap();
        assert_eq!(lake.complete(), &names[..passed]);
    }
    assert_eq!(lake.texts().concat().lines().count(), 4);
}

#[tokio::test]
async fn a_restore_from_behind_what_was_published_is_refused() {
    for lake in Lake::each() {
        let folder = tempfile::tempdir().unwrap();
        let settings = |name| Checkpoints::new(folder.path().join(name), NEVER).retain(10);
        let newest = async || {
            let stored = checkpoint::list(folder.path().join("first")).await.unwrap();
            let newest = stored.iter().max_by_key(|each| each.id()).unwrap();
            newest.pointer().unwrap().to_owned()
        };
        let input = MemoryStream::new(1);
        input.append(0, [at(0, "a")]);
        copy(&input, settings("first"), lake.sink()).await.unwrap();
        let behind = newest().await;
        input.append(0, [at(1, "b")]);
        copy(&input, settings("first"), lake.sink()).await.unwrap();
        let last = newest().await;
        input.append(0, [at(2, "c")]);

        let going_back = settings("second").restore_from(&behind);
        let error = copy(&input, going_back, lake.sink()).await.unwrap_err();
        assert!(
            error.to_string().contains("would write them again"),
            "{error:#}"
        );
        copy(&input, settings("third").restore_from(last), lake.sink())
            .await
            .unwrap();
        assert_eq!(lake.texts(), ["a\n", "b\n", "c\n"]);

        let elsewhere = Lake::folder();
        let going_back = settings("fourth").restore_from(&behind);
        let error = copy(&input, going_back.clone(), elsewhere.sink())
            .await
            .unwrap_err();
        assert!(
            error.to_string().contains("allow_changed_destination"),
            "{error:#}"
        );
        let allowed = going_back.allow_changed_destination(true);
        copy(&input, allowed, elsewhere.sink()).await.unwrap();
        assert_eq!(elsewhere.texts(), ["b\nc\n"]);
    }
}

#[tokio::test]
async fn another_folder_is_refused_until_the_old_one_has_all_its_records() {
    for lake in Lake::each() {
        let sink = lake.sink().roll_age(NEVER);
        let crashed = start(&sink, None).await;
        send_lines(&crashed, &["a"]).await;
        let state = checkpoint(&crashed).await;
        drop(crashed);
        let elsewhere = Lake::folder();
        let new = Producer::builder(elsewhere.sink()).inspect().await.unwrap();
        let refused = new.check_resume(None, Some(state.clone()), true).await;
        let error = refused.unwrap_err();
        assert!(error.to_string().contains("not yet published"), "{error:#}");
        start(&sink, Some(&state)).await;
        new.check_resume(None, Some(state), true).await.unwrap();
    }
}

#[tokio::test]
async fn a_folder_that_was_moved_resumes_and_reads_back_as_its_records() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let sink = |name| {
        RollingSink::new(path(name))
            .format(Format::Records)
            .bucket(HOURLY)
    };
    let settings = Checkpoints::new(path("checkpoints"), NEVER);
    let records = [
        at(0, "a\nb").with_key("k"),
        at(HOUR, "c"),
        at(2 * HOUR, "d"),
    ];
    let input = MemoryStream::new(1);
    input.append(0, records[..2].to_vec());
    copy(&input, settings.clone(), sink("old")).await.unwrap();
    fs::rename(path("old"), path("new")).unwrap();
    input.append(0, records[2..].to_vec());
    copy(&input, settings, sink("new")).await.unwrap();

    let source = FileSource::new(path("new")).format(Format::Records);
    let mut read = crate::read(source).await.unwrap();
    read.sort_by_key(Record::timestamp);
    assert_eq!(read, records);
}

#[tokio::test]
async fn a_job_does_not_read_its_own_rolling_files() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), "a\n").unwrap();
    let inside = folder.path().join("out");
    for _ in 0..2 {
        let pipeline = Pipeline::new(FileSource::new(folder.path()));
        let summary = pipeline.run(RollingSink::new(&inside)).await.unwrap();
        assert_eq!(summary.records_in(), 1);
    }
    let pipeline = Pipeline::new(FileSource::new(&inside));
    let error = pipeline.run(RollingSink::new(&inside)).await.unwrap_err();
    assert!(
        error.to_string().contains("both read and written"),
        "{error:#}"
    );
}

#[tokio::test]
async fn wrong_settings_are_refused_at_the_start() {
    let lake = Lake::folder();
    for (sink, words) in [
        (lake.sink().bucket("../%F"), "`bucket`"),
        (lake.sink().roll_size(ByteSize::b(0)), "`roll_size`"),
        (lake.sink().open_files(0), "`open_files`"),
        (RollingSink::new("gs://bucket/lake/"), "s3://"),
    ] {
        let error = Producer::builder(sink).open().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(words), "{error}");
    }
}

fn fixture(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/rolling-v1")
        .join(name)
}

#[tokio::test]
async fn the_state_and_the_ledger_of_version_1_are_restored() {
    let lake = Lake::folder();
    fs::create_dir(lake.location()).unwrap();
    for entry in fs::read_dir(fixture("lake")).unwrap().flatten() {
        let copy = Path::new(&lake.location()).join(entry.file_name());
        fs::copy(entry.path(), copy).unwrap();
    }
    let sink = lake.sink().bucket("%F");
    let state = fs::read_to_string(fixture("state.json")).unwrap();
    for (from, to) in [("\"version\":1", "\"version\":2"), ("1970-01-01/", "../")] {
        let changed = state.replace(from, to);
        let error = try_start(&sink, Some(changed.as_bytes()))
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::CorruptState);
    }

    let producer = start(&sink, Some(state.as_bytes())).await;
    assert_eq!(lake.texts(), ["a\nb\nend 2\n", "c\nd\nend 2\n"]);
    assert_eq!(lake.complete(), ["1970-01-01"]);
    assert_eq!(lake.unfinished(), [""; 0]);
    producer
        .send_watermark(Timestamp::from_millis(48 * HOUR))
        .await
        .unwrap();
    checkpoint(&producer).await;
    assert_eq!(lake.complete(), ["1970-01-01", "1970-01-02"]);
}

#[cfg(feature = "s3")]
mod s3 {
    use connector_base::{S3Prefix, Secret};
    use connector_testing::{SeaweedFs, in_time};

    use super::*;
    use crate::lake::sink_at;

    #[tokio::test]
    async fn the_state_of_version_1_completes_its_upload() {
        let lake = Lake::s3();
        let options = SeaweedFs::OPTIONS.map(|(key, value)| (key.to_owned(), Secret::from(value)));
        let prefix = S3Prefix::new(&lake.location(), &options.into()).unwrap();
        let name = "part-0123456789abcdef-0002-000000.txt";
        let upload = prefix.begin_upload(name).await.unwrap();
        let tag = prefix
            .upload_part(&upload, 0, "a\nb\n".into())
            .await
            .unwrap();
        let state = fs::read_to_string(fixture("state-s3.json")).unwrap();
        let state = state.replace("UPLOAD", &upload.id);
        let state = state.replace("\"TAG\"", &serde_json::to_string(&tag).unwrap());
        start(&lake.sink(), Some(state.as_bytes())).await;
        assert_eq!(lake.read(name), "a\nb\n");
    }

    #[tokio::test]
    async fn a_wrong_bucket_or_key_fails_at_the_start() {
        let endpoint = SeaweedFs::shared().endpoint();
        let no_bucket = sink_at(format!("s3://no-such-bucket/lake/?endpoint={endpoint}"));
        let wrong_key = Lake::s3().sink().option("aws_secret_access_key", "wrong");
        for (sink, kind) in [
            (no_bucket, ErrorKind::NotFound),
            (wrong_key, ErrorKind::Authentication),
        ] {
            let error = Producer::builder(sink).open().await.unwrap_err();
            assert_eq!(error.kind(), kind, "{error:#}");
        }
    }

    #[tokio::test]
    async fn lost_replies_in_each_step_lose_and_repeat_nothing() {
        let lake = Lake::s3();
        let proxy = SeaweedFs::shared().start_proxy();
        let sink = sink_at(lake.location_at(&format!("http://{}", proxy.address())));
        let sink = sink.roll_size(ByteSize::b(4)).roll_age(NEVER);
        let producer = start(&sink, None).await;
        let lose_replies = async || {
            let stalls = proxy.stalls();
            proxy.stall_replies();
            eventually("a reply to be held", async || proxy.stalls() > stalls).await;
            proxy.reset();
            proxy.heal();
        };
        let lines = ["a", "b", "c", "d", "e"];
        tokio::join!(biased; lose_replies(), send_lines(&producer, &lines));
        let ((), state) = tokio::join!(biased; lose_replies(), store(&producer));
        let publishing = in_time("the files", producer.publish(&state));
        tokio::join!(biased; lose_replies(), publishing).1.unwrap();
        assert_eq!(lake.texts(), ["a\nb\n", "c\nd\n"]);
        drop(producer);
        start(&sink, Some(&state)).await;
        assert_eq!(lake.texts(), ["a\nb\n", "c\nd\n", "e\n"]);
        assert_eq!(lake.unfinished(), [""; 0]);
    }
}
