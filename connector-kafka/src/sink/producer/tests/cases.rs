//! One case for each thing that a producer must get right.

use std::{ops::Range, time::Duration};

use connector_base::{ErrorKind, Record};
use tokio::time::Instant;

use super::{
    super::{
        ProducerId, action::Action, batch::Numbering, requests::Rejections, topic::MISSING_FOR,
    },
    TODAY, TOPIC, backfilling_engine,
    model::{Decoded, invalid_record, record},
    rig::{FIRST_ID, Rig},
    tuning, write,
};
use crate::client::wire::{Request, code::Code, produce::Produce};

fn batch(request: &Produce) -> Decoded {
    Decoded::new(&request.topics[0].batches[0])
}

/// The records `numbers`, of which those in `invalid` are.
fn with_invalid(numbers: Range<i64>, invalid: &[i64]) -> Vec<Record> {
    let make = |number| {
        if invalid.contains(&number) {
            invalid_record(number)
        } else {
            record(number, 10)
        }
    };
    numbers.map(make).collect()
}

fn indexes(rejections: &Rejections) -> Vec<usize> {
    rejections.iter().map(|(index, _)| *index).collect()
}

#[test]
fn after_a_lost_reply_the_same_batch_is_sent_and_its_duplicate_is_a_success() {
    let mut rig = Rig::started();
    rig.write(10..15);
    let first = rig.requests().remove(0);
    rig.lose_reply(&first);
    rig.write(15..18);
    assert!(rig.requests().is_empty(), "it backs off");
    let again = rig.later_requests();
    assert_eq!(Vec::from_iter(again.iter().map(batch)), [batch(&first)]);
    let body = |request: &Produce| request.topics[0].batches[0].body.as_ptr();
    assert_eq!(body(&again[0]), body(&first), "the batch isn't copied");
    rig.serve(&again[0]);
    rig.assert_stored(0..18);
}

#[test]
fn an_old_broker_s_word_for_a_duplicate_is_a_success() {
    let mut rig = Rig::started();
    rig.write(10..20);
    let request = rig.requests().remove(0);
    rig.model.produce(0, &request);
    rig.answer(&request, Code::DUPLICATE_SEQUENCE_NUMBER);
    assert!(rig.engine.is_idle());
    rig.assert_stored(0..20);
}

#[test]
fn a_first_batch_goes_alone_and_then_five_are_in_flight() {
    let mut rig = Rig::with(tuning(10), 1, None);
    rig.write(0..100);
    let first = rig.requests();
    assert_eq!(first.len(), 1);
    rig.serve(&first[0]);
    let sequences = Vec::from_iter(rig.requests().iter().map(|sent| batch(sent).sequence));
    assert_eq!(sequences, [10, 20, 30, 40, 50]);
}

#[test]
fn each_write_has_its_own_request_until_the_broker_has_five_and_then_they_share_one() {
    let mut rig = Rig::started();
    for number in 10..18 {
        rig.write(number..number + 1);
    }
    let sent = rig.requests();
    let numbers = Vec::from_iter(sent.iter().map(|request| batch(request).numbers));
    assert_eq!(numbers, [[10], [11], [12], [13], [14]]);
    rig.serve(&sent[0]);
    assert_eq!(batch(&rig.requests()[0]).numbers, [15, 16, 17]);
}

#[test]
fn a_batch_goes_alone_after_a_pause_in_which_the_broker_may_have_forgotten_us() {
    let mut rig = Rig::started();
    rig.now += Duration::from_secs(86_400);
    rig.write(10..50);
    assert_eq!(rig.requests().len(), 1);
}

#[test]
fn when_the_first_of_several_fails_all_are_sent_again_in_order() {
    let mut rig = Rig::started();
    rig.write(10..60);
    let sent = rig.requests();
    rig.answer(&sent[0], Code::NOT_ENOUGH_REPLICAS);
    for request in &sent[1..] {
        assert!(rig.later_requests().is_empty(), "a fate is still unknown");
        rig.serve(request);
    }
    let mut again = rig.later_requests();
    rig.serve(&again[0]);
    again.extend(rig.requests());
    assert!(again.iter().map(batch).eq(sent.iter().map(batch)));
}

#[test]
fn a_batch_that_may_be_stored_is_sent_again_unchanged() {
    for code in [
        Code::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        Code::REQUEST_TIMED_OUT,
        Code::NOT_LEADER_OR_FOLLOWER,
        // A code from a later release.
        Code(30_000),
    ] {
        let mut rig = Rig::started();
        rig.write(10..20);
        let request = rig.requests().remove(0);
        rig.model.produce(0, &request);
        rig.answer(&request, code);
        assert!(rig.engine.trouble().unwrap().contains(&code.to_string()));
        rig.assert_stored(0..20);
    }
}

#[test]
fn the_cause_of_a_wait_is_kept_until_the_oldest_records_are_stored() {
    let mut rig = Rig::started();
    rig.write(10..30);
    let sent = rig.requests();
    rig.answer(&sent[0], Code::NOT_ENOUGH_REPLICAS);
    rig.serve(&sent[1]);
    let cause = Code::NOT_ENOUGH_REPLICAS.to_string();
    assert!(rig.engine.trouble().unwrap().contains(&cause));
    rig.assert_stored(0..30);
    assert_eq!(rig.engine.trouble(), None);
}

#[test]
fn after_a_rejection_the_epoch_rises_once_every_fate_is_known_and_shuts_out_strays() {
    let mut rig = Rig::started();
    rig.write_records(with_invalid(10..40, &[13]));
    let sent = rig.requests();
    for request in &sent {
        assert!(rig.later_requests().is_empty(), "a fate is still unknown");
        rig.serve(request);
    }
    let next = rig.requests().remove(0);
    assert_eq!((batch(&next).epoch, batch(&next).sequence), (1, 0));
    rig.serve(&next);
    rig.model.produce(0, &sent[1]);
    rig.assert_stored((0..40).filter(|number| *number != 13));
}

#[test]
fn invalid_records_fail_alone_whether_or_not_the_broker_names_them() {
    for names_culprits in [true, false] {
        let mut rig = Rig::with(tuning(100), 1, None);
        rig.model.names_culprits = names_culprits;
        rig.write_records(with_invalid(0..100, &[0, 41, 42, 99]));
        let rejections = rig.finish();
        assert_eq!(indexes(&rejections), [0, 41, 42, 99]);
        let error = &rejections[0].1;
        assert_eq!(error.kind(), ErrorKind::InvalidData);
        assert_eq!(error.to_string().contains("it is marked"), names_culprits);
        rig.assert_stored((1..41).chain(43..99));
    }
}

#[test]
fn a_batch_that_is_too_large_is_split_and_later_ones_are_smaller() {
    let mut rig = Rig::with(tuning(1000), 1, None);
    rig.model.max_batch_bytes = 500;
    let size = |number| if number == 77 { 500 } else { 10 };
    rig.write_records(
        (0..200)
            .map(|number| record(number, size(number)))
            .collect(),
    );
    let rejections = rig.finish();
    assert_eq!(indexes(&rejections), [77]);
    assert_eq!(rejections[0].1.kind(), ErrorKind::TooLarge);
    rig.write(200..400);
    for request in rig.requests() {
        let produced = rig.model.produce(0, &request);
        assert_eq!(produced.answers[0].code, Code::NONE);
        rig.engine.produced(0, &request, Ok(produced), rig.now);
    }
    rig.assert_stored((0..400).filter(|number| *number != 77));
}

#[test]
fn a_producer_that_retention_has_removed_goes_on_in_a_new_epoch() {
    let mut rig = Rig::started();
    rig.model.logs[0].producers.clear();
    rig.write(10..30);
    for request in rig.requests() {
        rig.answer(&request, Code::UNKNOWN_PRODUCER_ID);
    }
    let next = rig.later_requests().remove(0);
    assert_eq!((batch(&next).epoch, batch(&next).sequence), (1, 0));
    rig.serve(&next);
    rig.assert_stored(0..30);
}

#[test]
fn a_batch_stored_ahead_of_its_turn_is_repeated_behind_the_one_before() {
    let mut rig = Rig::started();
    rig.write(10..30);
    let sent = rig.requests();
    rig.model.logs[0].producers.clear();
    rig.answer(&sent[0], Code::NOT_ENOUGH_REPLICAS);
    rig.serve(&sent[1]);
    rig.assert_stored((0..10).chain(20..30).chain(10..30));
}

#[test]
fn a_leader_that_lacks_acknowledged_records_is_a_loss_unless_retention_took_them() {
    for log_start in [0, 20] {
        let mut rig = Rig::started();
        rig.write(10..20);
        rig.finish();
        let log = &mut rig.model.logs[0];
        log.start = log_start;
        let known = log.producers.get_mut(&FIRST_ID.id).unwrap();
        known.batches.pop_back();
        log.headers.pop();
        rig.write(20..30);
        match log_start {
            0 => rig.assert_failed(ErrorKind::DataLoss, "partition 0 of topic \"orders\""),
            _ => rig.assert_stored(0..30),
        }
    }
}

#[test]
fn old_batches_go_alone_and_current_ones_five_at_a_time_once_one_is_stored() {
    let mut rig = Rig::in_backfill();
    rig.write(10..30);
    rig.write(TODAY..TODAY + 100);
    for _ in 0..3 {
        let sent = rig.requests();
        assert_eq!(sent.len(), 1);
        rig.serve(&sent[0]);
    }
    assert_eq!(rig.requests().len(), 5);
}

#[test]
fn old_batches_go_five_at_a_time_in_a_transaction() {
    let now = Instant::now();
    let mut rig = Rig::around(backfilling_engine(tuning(10), Some("job"), now), 1, now);
    rig.engine.begin(FIRST_ID, false);
    rig.write(0..10);
    rig.finish();
    rig.write(10..100);
    assert_eq!(rig.requests().len(), 5);
}

#[test]
fn an_old_batch_whose_reply_was_lost_is_stored_once_though_the_broker_forgets() {
    let mut rig = Rig::in_backfill();
    rig.write(10..30);
    let request = rig.requests().remove(0);
    rig.lose_reply(&request);
    rig.model.logs[0].expire_producers();
    rig.assert_stored(0..30);
}

#[test]
fn an_old_batch_that_cannot_be_looked_for_is_sent_again() {
    let mut rig = Rig::in_backfill();
    rig.may_read = false;
    rig.write(10..30);
    let request = rig.requests().remove(0);
    rig.lose_reply(&request);
    rig.model.logs[0].expire_producers();
    rig.assert_stored((0..20).chain(10..30));
}

#[test]
fn a_search_starts_where_the_log_ended_shortly_before_the_batch_was_sent() {
    let mut rig = Rig::in_backfill();
    rig.model.logs[0].numbers.extend([-1; 500]);
    rig.now += Duration::from_secs(3600);
    rig.write(10..20);
    let request = rig.requests().remove(0);
    rig.lose_reply(&request);
    rig.engine.looked_up(Ok(rig.model.metadata()), rig.now);
    rig.now += Duration::from_secs(100);
    let Ok(Action::Search(search)) = rig.engine.next_action(rig.now) else {
        panic!("the log isn't searched");
    };
    assert_eq!(search.from, 510);
}

#[test]
fn a_broker_that_has_only_lost_count_is_no_loss_if_its_log_shows_that() {
    for may_read in [true, false] {
        let mut rig = Rig::in_backfill();
        rig.may_read = may_read;
        rig.write(10..30);
        let late = rig.requests().remove(0);
        rig.serve(&late);
        rig.finish();
        rig.model.logs[0].expire_producers();
        rig.model.produce(0, &late);
        rig.write(30..40);
        if may_read {
            rig.assert_stored((0..30).chain(10..20).chain(30..40));
        } else {
            rig.assert_failed(ErrorKind::DataLoss, "OUT_OF_ORDER");
        }
    }
}

#[test]
fn the_sequence_wraps_to_zero() {
    let mut rig = Rig::with(tuning(10), 1, None);
    rig.engine.skip_to(Numbering {
        producer: FIRST_ID,
        sequence: i32::MAX - 3,
    });
    rig.write(0..20);
    let first = rig.requests().remove(0);
    rig.serve(&first);
    let second = rig.requests().remove(0);
    assert_eq!((batch(&second).epoch, batch(&second).sequence), (0, 6));
    rig.serve(&second);
    rig.assert_stored(0..20);
}

#[test]
fn a_partition_that_has_used_up_its_epochs_takes_a_new_id() {
    let mut rig = Rig::with(tuning(10), 1, None);
    let producer = ProducerId {
        id: 50,
        epoch: i16::MAX - 1,
    };
    rig.engine.skip_to(Numbering {
        producer,
        sequence: 0,
    });
    rig.write_records(with_invalid(0..10, &[9]));
    rig.assert_stored(0..9);
    assert!(rig.model.logs[0].producers.contains_key(&FIRST_ID.id));
}

#[test]
fn nothing_is_sent_to_a_broker_for_the_time_that_it_gives() {
    let mut rig = Rig::started();
    rig.write(10..20);
    let request = rig.requests().remove(0);
    let mut produced = rig.model.produce(0, &request);
    produced.throttle = Duration::from_secs(3);
    rig.engine.produced(0, &request, Ok(produced), rig.now);
    rig.write(20..30);
    let end = rig.now + Duration::from_secs(3);
    rig.now = end - Duration::from_millis(1);
    assert!(rig.requests().is_empty());
    assert_eq!(rig.alarm, Some(end));
    rig.now = end;
    assert_eq!(rig.requests().len(), 1);
}

#[test]
fn records_with_no_key_fill_one_partition_and_move_on_to_the_next_with_a_leader() {
    let mut rig = Rig::with(tuning(usize::MAX), 4, None);
    rig.model.logs[2].leader = None;
    rig.engine.looked_up(Ok(rig.model.metadata()), rig.now);
    rig.write_records((0..192).map(|number| record(number, 1024)).collect());
    rig.write(192..193);
    rig.write(193..194);
    rig.finish();
    let stored = Vec::from_iter(rig.model.logs.iter().map(|log| log.numbers.clone()));
    let expected = [
        Vec::from_iter(128..192),
        Vec::from_iter((0..64).chain([192])),
        Vec::new(),
        Vec::from_iter((64..128).chain([193])),
    ];
    assert_eq!(stored, expected);
}

#[test]
fn a_full_request_leaves_out_other_partitions_each_time() {
    let mut tuning = tuning(1);
    tuning.request_bytes = 1;
    tuning.in_flight = 1;
    let mut rig = Rig::with(tuning, 3, None);
    let records = Vec::from_iter((0..30).map(|number| record(number, 10)));
    let choose = |record: &Record| Some(record.timestamp()?.as_millis() as i32 / 10);
    write(&mut rig.engine, &records, choose, rig.now);
    for partition in [0, 1, 2, 0, 1, 2] {
        let request = rig.requests().remove(0);
        let batches = &request.topics[0].batches;
        assert_eq!((batches.len(), batches[0].partition), (1, partition));
        rig.serve(&request);
    }
}

#[test]
fn a_topic_made_again_is_a_loss_only_once_it_has_acknowledged_records() {
    let mut rig = Rig::started();
    rig.model.id = [2; 16];
    rig.write(10..20);
    rig.assert_failed(ErrorKind::DataLoss, "made again");

    let mut rig = Rig::with(tuning(10), 1, None);
    rig.model.id = [2; 16];
    rig.write(0..20);
    rig.assert_stored(0..20);
}

#[test]
fn a_topic_may_be_unknown_for_a_while_but_not_for_long() {
    for comes_back in [true, false] {
        let mut rig = Rig::started();
        rig.write(10..20);
        let mut unknown = rig.model.metadata();
        unknown.get_mut(TOPIC).unwrap().code = Code::UNKNOWN_TOPIC_OR_PARTITION;
        rig.engine.looked_up(Ok(unknown.clone()), rig.now);
        rig.now += MISSING_FOR - Duration::from_secs(1);
        rig.engine.looked_up(Ok(unknown.clone()), rig.now);
        assert!(rig.engine.trouble().unwrap().contains("deleted"));
        if comes_back {
            rig.assert_stored(0..20);
        } else {
            rig.now += Duration::from_secs(1);
            rig.engine.looked_up(Ok(unknown), rig.now);
            rig.assert_failed(ErrorKind::NotFound, "topic \"orders\" doesn't exist");
        }
    }
}

#[test]
fn a_refusal_that_is_no_fault_of_a_record_ends_the_producer() {
    for (code, kind) in [
        (Code::TOPIC_AUTHORIZATION_FAILED, ErrorKind::Authentication),
        (Code::UNSUPPORTED_COMPRESSION_TYPE, ErrorKind::Config),
    ] {
        let mut rig = Rig::started();
        rig.write(10..11);
        let request = rig.requests().remove(0);
        rig.answer(&request, code);
        rig.assert_failed(kind, &code.to_string());
    }
}

#[test]
fn topics_that_are_forgotten_start_again_under_a_new_id() {
    let mut rig = Rig::started();
    rig.engine.forget_topics();
    assert!(!rig.engine.knows(TOPIC));
    rig.engine.add_topic(TOPIC, None, rig.now);
    rig.write(10..20);
    rig.assert_stored(0..20);
}

#[test]
fn under_the_first_protocol_a_partition_is_added_before_its_first_write_in_each_transaction() {
    let mut rig = Rig::with(tuning(10), 1, Some("job"));
    for first in [0, 10] {
        rig.engine.begin(FIRST_ID, true);
        rig.write(first..first + 10);
        let Ok(Action::Enrol(partitions)) = rig.engine.next_action(rig.now) else {
            panic!("the partition isn't added");
        };
        assert_eq!(partitions, [(TOPIC.into(), 0)]);
        assert!(rig.requests().is_empty());
        rig.engine.enrolled(Ok(()));
        let request = rig.requests().remove(0);
        assert_eq!(request.transactional_id.as_deref(), Some("job"));
        assert_eq!(request.newest(), 11);
        assert!(batch(&request).is_transactional);
        assert_eq!(i64::from(batch(&request).sequence), first);
        rig.serve(&request);
    }
}

#[test]
fn under_the_second_protocol_each_epoch_starts_at_zero_and_a_busy_coordinator_is_awaited() {
    let mut rig = Rig::in_transaction();
    rig.engine.begin(FIRST_ID.next_epoch().unwrap(), false);
    rig.write(10..20);
    let request = rig.requests().remove(0);
    assert_eq!(request.newest(), 13);
    assert_eq!((batch(&request).epoch, batch(&request).sequence), (1, 0));
    rig.answer(&request, Code::CONCURRENT_TRANSACTIONS);
    rig.assert_stored(0..20);
}

#[test]
fn a_transaction_outlives_a_rejection_unless_a_stray_batch_could_take_a_freed_sequence() {
    for loses_reply in [false, true] {
        let mut rig = Rig::in_transaction();
        rig.write_records(with_invalid(10..30, &[13]));
        let sent = rig.requests();
        rig.serve(&sent[0]);
        if loses_reply {
            rig.lose_reply(&sent[1]);
            rig.assert_failed(ErrorKind::Aborted, "INVALID_RECORD");
        } else {
            rig.serve(&sent[1]);
            let next = rig.requests().remove(0);
            assert_eq!((batch(&next).epoch, batch(&next).sequence), (0, 10));
            rig.serve(&next);
            rig.assert_stored((0..30).filter(|number| *number != 13));
        }
    }
}

#[test]
fn what_would_need_a_new_epoch_aborts_a_transaction() {
    for code in [
        Code::INVALID_PRODUCER_EPOCH,
        Code::PRODUCER_FENCED,
        Code::TRANSACTION_ABORTABLE,
        Code::UNKNOWN_PRODUCER_ID,
        Code::OUT_OF_ORDER_SEQUENCE_NUMBER,
    ] {
        let mut rig = Rig::in_transaction();
        rig.write(10..20);
        let request = rig.requests().remove(0);
        rig.answer(&request, code);
        rig.assert_failed(ErrorKind::Aborted, &code.to_string());
    }
}
