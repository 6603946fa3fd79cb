//! Going back to a checkpoint.

use std::{fs, path::Path, time::Duration};

use connector_base::{
    ByteSize, ErrorKind, Producer, Record, Timestamp,
    checkpoint::{self, Checkpoints},
};
use connector_testing::MemoryStream;

use super::{
    Counted, HOUR, NEVER, at, checkpoint, copy, fixture, send, send_lines, start, store, try_start,
};
use crate::lake::Lake;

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
async fn another_file_in_the_place_of_a_lost_one_is_not_taken_for_it() {
    let lake = Lake::folder();
    let sink = lake.sink().roll_age(Duration::ZERO);
    let producer = start(&sink, None).await;
    send_lines(&producer, &["a", "b"]).await;
    let state = store(&producer).await;
    drop(producer);
    let staged = lake.unfinished().remove(0);
    lake.remove(&staged);
    let name = staged[1..].strip_suffix(".unfinished").unwrap();
    lake.replace(name, "a\n");
    let error = try_start(&sink, Some(&state)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DataLoss);
    assert!(error.to_string().contains("should have 4"), "{error}");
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
