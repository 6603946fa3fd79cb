//! The sink's restores, driven through the client as the base drives them.

use std::{
    fs,
    io::Read,
    path::Path,
    task::{Context, Waker},
};

use connector_base::{
    ErrorKind, Producer, Record, Result, SourceReader, Watermarks,
    sink::{Lane, Sink, SinkClient},
};
use connector_file::{FileSink, FileSource};
use connector_testing::eventually;
use tempfile::tempdir;

pub(crate) async fn open(path: &Path, state: Option<&[u8]>) -> Result<Box<dyn SinkClient>> {
    let client = FileSink::new(path).connect().await?;
    client.restore(state.map(<[u8]>::to_vec)).await?;
    Ok(client)
}

async fn send(client: &dyn SinkClient, value: &'static str) {
    client
        .send(Lane::default(), &[Record::new(value)])
        .await
        .unwrap();
}

/// Writes `kept`, takes a checkpoint, writes more and crashes. Gives the checkpoint's state.
async fn crash_after(path: &Path, kept: &[&'static str]) -> Vec<u8> {
    let client = open(path, None).await.unwrap();
    for value in kept {
        send(&*client, value).await;
    }
    let state = client.snapshot().await.unwrap();
    client.sync().await.unwrap();
    send(&*client, "lost").await;
    crate::append(path, "half a li");
    state
}

#[tokio::test]
async fn a_restore_cuts_back_to_the_checkpoint() {
    for (kept, expected) in [(&[][..], "c\n"), (&["a", "b"], "a\nb\nc\n")] {
        let folder = tempdir().unwrap();
        let path = folder.path().join("out");
        let state = crash_after(&path, kept).await;
        send(&*open(&path, Some(&state)).await.unwrap(), "c").await;
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
    }
}

#[tokio::test]
async fn a_gzip_file_is_whole_after_a_restore() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.gz");
    let state = crash_after(&path, &["a"]).await;
    send(&*open(&path, Some(&state)).await.unwrap(), "b").await;
    let mut text = String::new();
    let mut decoder = flate2::read::MultiGzDecoder::new(fs::File::open(&path).unwrap());
    decoder.read_to_string(&mut text).unwrap();
    assert_eq!(text, "a\nb\n");
}

#[tokio::test]
async fn no_other_file_is_ever_cut() {
    let folder = tempdir().unwrap();
    let file = |name| folder.path().join(name);
    let (empty, written) = (
        crash_after(&file("empty"), &[]).await,
        crash_after(&file("written"), &["a"]).await,
    );
    let stream = br#"{"version":1,"file":null}"#;
    for (name, text, state, kind) in [
        ("other", "mine\n", None, ErrorKind::Config),
        ("other", "mine\n", Some(&stream[..]), ErrorKind::Config),
        ("other", "mine\n", Some(&empty[..]), ErrorKind::DataLoss),
        (
            "other",
            "a\nand mine\n",
            Some(&written[..]),
            ErrorKind::DataLoss,
        ),
        ("empty", "replaced\n", Some(&empty[..]), ErrorKind::DataLoss),
        (
            "written",
            "replaced\n",
            Some(&written[..]),
            ErrorKind::DataLoss,
        ),
        ("written", "", Some(&written[..]), ErrorKind::DataLoss),
        (
            "written",
            "a\nb\n",
            Some(br#"{"version":3}"#),
            ErrorKind::CorruptState,
        ),
        (
            "written",
            "a\nb\n",
            Some(b"\x01kafka"),
            ErrorKind::CorruptState,
        ),
    ] {
        fs::write(file("new"), text).unwrap();
        fs::rename(file("new"), file(name)).unwrap();
        let error = open(&file(name), state).await.err().unwrap();
        assert_eq!(error.kind(), kind, "{error}");
        assert_eq!(fs::read_to_string(file(name)).unwrap(), text);
    }
}

#[tokio::test]
async fn the_stored_state_of_version_1_resumes_a_file_that_was_moved() {
    let state = br#"{"version":1,"file":{"path":"/old/out","identity":{"inode":1,"created_nanos":null},"length":9,"tail_crc32c":3808858755}}"#;
    let folder = tempdir().unwrap();
    let path = folder.path().join("out");
    fs::write(&path, "123456789").unwrap();
    send(&*open(&path, Some(state)).await.unwrap(), "0").await;
    assert_eq!(fs::read_to_string(&path).unwrap(), "1234567890\n");
}

#[tokio::test]
async fn a_write_that_was_given_up_and_retried_appears_once() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out");
    let client = open(&path, None).await.unwrap();
    let records = [Record::new("a"), Record::new("b")];
    // The thread may finish within the first poll, and then the write wasn't given up.
    let mut acknowledged = String::new();
    loop {
        let mut sending = client.send(Lane::default(), &records);
        if sending
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
        {
            let written = async || fs::read(&path).unwrap().len() > acknowledged.len();
            break eventually("the write", written).await;
        }
        acknowledged += "a\nb\n";
    }
    send(&*client, "a").await;
    assert_eq!(fs::read_to_string(&path).unwrap(), acknowledged + "a\n");
}

#[tokio::test]
async fn a_file_can_be_read_as_soon_as_its_producer_has_closed() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out");
    let producer = Producer::builder(FileSink::new(&path));
    let producer = producer.open().await.unwrap();
    producer.send(Record::new("a")).await.unwrap();
    let open_reader = || {
        let source = FileSource::new(&path);
        let builder = SourceReader::builder().source("lines", source, Watermarks::monotonic());
        builder.open()
    };
    let error = open_reader().await.err().unwrap();
    assert!(error.to_string().contains("both read and written"));

    // A clone outlives the close, as the producer's own task may for a moment.
    producer.clone().close().await.unwrap();
    let mut reader = open_reader().await.unwrap();
    let batch = reader.next().await.unwrap().unwrap();
    assert_eq!(batch.records().len(), 1);
}

#[tokio::test]
async fn a_writer_that_has_closed_makes_way_for_the_next_before_it_is_dropped() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out");
    let first = open(&path, None).await.unwrap();
    send(&*first, "a").await;
    let state = first.snapshot().await.unwrap();
    first.close().await.unwrap();

    let second = open(&path, Some(&state)).await.unwrap();
    drop(first);
    send(&*second, "b").await;
    second.close().await.unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "a\nb\n");
}

#[tokio::test]
async fn a_second_writer_is_refused() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out");
    let _first = open(&path, None).await.unwrap();
    let error = open(&path, None).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Locked);
    assert!(
        format!("{error:#}").ends_with("another job is writing to it"),
        "{error:#}"
    );
}
