//! S3 as a source.

use std::time::Duration;

use connector_base::{
    ByteSize, ErrorKind, Pipeline, S3Prefix, Secret, SourceReader, Start, Watermarks,
    checkpoint::{Checkpoints, Seek},
    source::{ReaderBuilder, SeekTarget, Snapshot},
};
use connector_file::{FileSource, Format, S3Source};
use connector_testing::{MemoryStream, SeaweedFs, eventually, in_time};

use crate::{
    describe, drain, gzip,
    lake::{Lake, sink_at},
    utf16,
};

fn source_at(location: String) -> S3Source {
    let mut source = S3Source::new(location);
    for (key, value) in SeaweedFs::OPTIONS {
        source = source.option(key, value);
    }
    source
}

fn reader(source: S3Source) -> ReaderBuilder {
    SourceReader::builder().source("objects", source, Watermarks::monotonic())
}

async fn put(lake: &Lake, name: &str, contents: impl Into<Vec<u8>>) {
    let options = SeaweedFs::OPTIONS.map(|(key, value)| (key.to_owned(), Secret::from(value)));
    let prefix = S3Prefix::new(&lake.location(), &options.into()).unwrap();
    prefix.put(name, contents.into().into()).await.unwrap();
}

/// Lines that hardly compress, so that each form of them takes several requests.
fn many_lines() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..3000)
        .map(|_| format!("{:032x}", random.u128(..)))
        .collect()
}

#[tokio::test]
async fn a_prefix_is_read_like_a_folder() {
    let lake = Lake::s3();
    put(&lake, "a", "1\n\n2").await;
    put(&lake, "deep/b c+é%.gz", gzip(b"3\r\n")).await;
    put(&lake, "marked", "\u{feff}4\n").await;
    put(&lake, "wide", utf16("5\n", u16::to_le_bytes)).await;
    put(&lake, "empty", "").await;
    for hidden in [
        ".hidden",
        "_temporary/x",
        "_published-0123456789abcdef",
        "job/state/x",
    ] {
        put(&lake, hidden, "no\n").await;
    }
    put(&lake, "job/owners/000001", "0123456789abcdef\n").await;
    let Lake::S3(bucket) = &lake else {
        unreachable!()
    };
    SeaweedFs::shared().request("PUT", &format!("{bucket}/lake-next-door/x"), "no\n");

    let (records, _) = drain(reader(source_at(lake.location()))).await.unwrap();
    let expected = [
        "a:1:1",
        "a:3:2",
        "deep/b c+é%.gz:1:3",
        "marked:1:4",
        "wide:1:5",
    ];
    assert_eq!(describe(&records), expected);

    let lone = source_at(lake.location().replace("/lake/", "/lake/marked"));
    let (records, _) = drain(reader(lone)).await.unwrap();
    assert_eq!(describe(&records), ["marked:1:4"]);
}

#[tokio::test]
async fn a_read_resumes_in_the_middle_of_a_plain_or_compressed_object() {
    let lines = many_lines();
    let text = lines.join("\n");
    for contents in [
        format!("\u{feff}{text}").into_bytes(),
        gzip(text.as_bytes()),
    ] {
        let lake = Lake::s3();
        put(&lake, "object", contents).await;
        let settings = reader(source_at(lake.location())).batch_size(700);
        let settings = settings.buffer(ByteSize::kib(256));
        let mut values = Vec::new();
        let mut reader = settings.clone().open().await.unwrap();
        while let Some(batch) = in_time("a batch", reader.next()).await.unwrap() {
            values.extend(
                batch
                    .records()
                    .iter()
                    .map(|record| record.value().unwrap().clone()),
            );
            let snapshot = reader.snapshot().unwrap();
            reader = settings.clone().restore(snapshot).open().await.unwrap();
        }
        assert!(values == lines);
    }
}

#[tokio::test]
async fn a_rerun_reads_what_was_added_and_refuses_an_object_that_was_replaced() {
    let lake = Lake::s3();
    let source = source_at(lake.location());
    let rerun =
        async |source: S3Source, from: &Snapshot| drain(reader(source).restore(from.clone())).await;
    put(&lake, "a", "1\n").await;
    put(&lake, "b", "2\n").await;
    let (_, snapshot) = drain(reader(source.clone())).await.unwrap();
    lake.remove("a");
    put(&lake, "c", "3\n").await;
    let (records, snapshot) = rerun(source.clone(), &snapshot).await.unwrap();
    assert_eq!(describe(&records), ["c:1:3"]);

    put(&lake, "b", "4\n").await;
    let error = rerun(source.clone(), &snapshot).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DataLoss, "{error:#}");
    let (records, _) = rerun(source.skip_lost_records(true), &snapshot)
        .await
        .unwrap();
    assert_eq!(describe(&records), ["b:1:4"]);
}

#[tokio::test]
async fn an_object_that_is_replaced_during_the_read_is_a_loss() {
    let lake = Lake::s3();
    let text = many_lines().join("\n");
    put(&lake, "object", text.clone()).await;
    let settings = reader(source_at(lake.location())).buffer(ByteSize::kib(64));
    let mut reader = settings.open().await.unwrap();
    reader.next().await.unwrap();
    put(&lake, "object", text.to_uppercase()).await;
    let error = loop {
        match in_time("a batch", reader.next()).await {
            Ok(batch) => assert!(batch.is_some(), "the read has ended"),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::DataLoss, "{error:#}");
}

#[tokio::test]
async fn an_outage_in_the_middle_of_a_compressed_object_is_retried() {
    let lake = Lake::s3();
    let lines = many_lines();
    let lines = [&lines[..]; 5].concat();
    put(&lake, "object", gzip(lines.join("\n").as_bytes())).await;
    let proxy = SeaweedFs::shared().start_proxy();
    let source = source_at(lake.location_at(&format!("http://{}", proxy.address())));
    let mut reader = reader(source)
        .buffer(ByteSize::kib(256))
        .open()
        .await
        .unwrap();
    let mut records = reader.next().await.unwrap().unwrap().into_records();
    proxy.stall();
    let outage = async {
        // That is more than the object store's client retries by itself.
        for _ in 0..6 {
            let stalls = proxy.stalls();
            proxy.reset();
            eventually("another request", async || proxy.stalls() > stalls).await;
        }
        proxy.heal();
    };
    let rest = async {
        while let Some(batch) = reader.next().await.unwrap() {
            records.extend(batch.into_records());
        }
    };
    in_time("the end", async { tokio::join!(outage, rest) }).await;
    let values: Vec<_> = records
        .iter()
        .map(|record| record.value().unwrap().clone())
        .collect();
    assert!(values == lines);
}

#[tokio::test]
async fn a_bad_line_or_a_binary_object_is_named() {
    let lake = Lake::s3();
    put(&lake, "a", "{\"value\":1}\nnot JSON\n").await;
    let source = source_at(lake.location()).format(Format::Records);
    let error = drain(reader(source.clone())).await.unwrap_err();
    assert!(error.to_string().contains("line 2"), "{error}");
    let (records, _) = drain(reader(source.clone().keep_bad_lines(true)))
        .await
        .unwrap();
    assert!(FileSource::bad_line(&records[1]).is_some());

    put(&lake, "a", b"PAR1\x15\0\x15\0\0\x80\xff".to_vec()).await;
    let error = drain(reader(source)).await.unwrap_err();
    assert!(format!("{error:#}").contains("Parquet"), "{error:#}");
}

#[tokio::test]
async fn a_job_does_not_read_its_own_rolling_files() {
    let lake = Lake::s3();
    put(&lake, "input", "a\n").await;
    let inside = lake.location().replace("/lake/", "/lake/out/");
    for _ in 0..2 {
        let pipeline = Pipeline::new(source_at(lake.location()));
        let summary = pipeline.run(sink_at(inside.clone())).await.unwrap();
        assert_eq!(summary.records_in(), 1);
    }
    let pipeline = Pipeline::new(source_at(inside.clone()));
    let error = pipeline.run(sink_at(inside)).await.unwrap_err();
    assert!(
        error.to_string().contains("both read and written"),
        "{error:#}"
    );
}

#[tokio::test]
async fn a_seek_moves_plain_and_compressed_objects_to_a_line_or_either_end() {
    let lake = Lake::s3();
    put(&lake, "packed", gzip(b"1\n2\n3\n")).await;
    put(&lake, "plain", "\u{feff}4\n\n5\r\n6").await;
    let folder = tempfile::tempdir().unwrap();
    let output = MemoryStream::new(1);
    let run = async || {
        let before = output.records()[0].len();
        let settings = Checkpoints::new(folder.path(), Duration::from_secs(600));
        let pipeline = Pipeline::new(source_at(lake.location())).checkpoints(settings);
        pipeline.run(output.sink()).await.unwrap();
        let mut values = Vec::new();
        for record in &output.records()[0][before..] {
            values.extend_from_slice(record.value().unwrap());
        }
        values.sort_unstable();
        String::from_utf8(values).unwrap()
    };
    let seek = || Seek::new(folder.path()).source("objects", source_at(lake.location()));
    let line = |number: u64| SeekTarget::Position(number.to_string());
    assert_eq!(run().await, "123456");

    let within = seek().split("packed", line(3)).split("plain", line(3));
    within.run().await.unwrap();
    assert_eq!(run().await, "356");
    seek().to(Start::Earliest).run().await.unwrap();
    assert_eq!(run().await, "123456");

    let error = seek().split("packed", line(5)).run().await.unwrap_err();
    assert!(format!("{error:#}").contains("from 1 to 4"), "{error:#}");

    // A seek is also a way past an object that was replaced.
    put(&lake, "packed", gzip(b"7\n8\n")).await;
    let outcome = seek().to(Start::Latest).run().await.unwrap();
    assert_eq!(outcome.splits().len(), 2);
    assert_eq!(run().await, "");
    seek().split("packed", line(2)).run().await.unwrap();
    assert_eq!(run().await, "8");
}

#[tokio::test]
async fn a_snapshot_of_version_1_resumes() {
    let lake = Lake::s3();
    put(&lake, "a", "1\n2\n").await;
    let stored = include_bytes!("../fixtures/reader-s3-1.json");
    let settings = reader(source_at(lake.location()));
    let snapshot = Snapshot::from_bytes(stored).unwrap();
    let (records, _) = drain(settings.restore(snapshot)).await.unwrap();
    assert_eq!(describe(&records), ["a:2:2"]);
}
