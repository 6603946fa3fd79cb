//! The connector through the real SDK, against the emulator and the stand-in.
//!
//! # Guarantees and their tests
//!
//! `suite` runs the behaviour suite for polling, fan-out and the sink on the stand-in, and except for
//! fan-out, on the emulator.
//!
//! | Promise | Test |
//! |---|---|
//! | Keys stay in order through splits, merges and restores | `resharding::keys_stay_in_order_through_splits_and_merges`, `emulator::keys_stay_in_order_through_a_split_and_a_merge` |
//! | Also across readers | `resharding::lineage_holds_across_readers` |
//! | Also from Kafka and back, through SIGKILL | `connector-tool/tests/it/kinesis.rs` |
//! | A merge neither stalls alignment nor makes a record late | `resharding::a_merge_hands_over_the_watermark_without_a_stall` |
//! | A checkpoint at a parent's end leads to its children | `resharding::a_checkpoint_at_a_parents_end_restores_to_its_children` |
//! | Every shard is found | `resharding::shards_are_listed_page_by_page`, `resharding::children_are_read_while_the_listing_lags` |
//! | A drained shard gets no more calls | `resharding::a_drained_shard_gets_no_more_calls` |
//! | A start at latest misses nothing written after it | `ranges::latest_is_exact_and_survives_a_restart`, `resharding::a_child_found_after_a_start_at_latest_is_read_from_its_beginning`, `polling::an_expired_iterator_at_latest_misses_nothing` |
//! | Iterators and subscriptions are renewed with no gap or repeat | `polling::an_expired_iterator_is_renewed_with_no_gap_or_repeat`, `fan_out::a_subscription_is_renewed_with_no_gap_or_repeat` |
//! | Empty pages don't mean caught up | `polling::empty_pages_while_behind_are_neither_idleness_nor_the_end` |
//! | Polling keeps to the service's limits | `calls_keep_to_four_and_to_two_mib_a_second_across_cursors` in `src/source/tests.rs` |
//! | Other consumers and the account keep their share | `neighbours` |
//! | A quiet stretch is crossed once | `quiet` |
//! | Five streams a connection limit nothing, and a silent connection is replaced | `connections` |
//! | What AWS's SDKs retry ends no job | `refusals` |
//! | A consumer is deregistered by whoever registered it | `consumers` |
//! | A named profile wins over the environment | `identity` |
//! | Replies in flight are bounded | `polling::few_shards_of_unknown_size_are_asked_at_once` |
//! | A paused subscription stalls no other | `fan_out::paused_shards_do_not_stall_another_on_one_http2_connection` |
//! | Expired records are reported | `retention::expired_records_are_a_loss`, `retention::expired_shards_are_a_loss_and_their_descendants_can_be_read` |
//! | Also after the retention was raised | `retention::a_retention_that_is_raised_too_late_hides_no_loss` |
//! | A quiet shard isn't | `retention::a_shard_that_was_quiet_for_longer_than_retention_has_lost_nothing` |
//! | A restore resumes inside an aggregate | `aggregation::a_restore_resumes_inside_an_aggregate` |
//! | Aggregates match AWS's `aws-kinesis-agg`, both ways | `aggregation::reads_what_aws_aggregates`, `aggregation::aws_reads_what_we_aggregate` |
//! | A damaged aggregate causes no panic | `mutated_aggregates_are_read_whole_or_left_plain` in `src/aggregate/tests.rs` |
//! | A join and a rolling restart lose and repeat nothing | `leases::members::a_join_and_a_rolling_restart_lose_and_repeat_nothing` |
//! | A child waits for a parent that another member reads | `leases::members::a_stalled_member_keeps_its_lease_and_a_merged_child_waits_for_it` |
//! | A frozen member stores nothing | `leases::members::a_frozen_member_that_wakes_stores_nothing` |
//! | A stopped KCL application is taken over, and a live one is refused | `leases::kcl` |
//! | A stream at an emulator gets no table at AWS | `a_stream_at_an_emulator_never_gets_a_table_at_aws` in `src/lease/connect.rs` |
//! | Only failed entries are resent | `writing::only_the_failed_entry_is_resent` |
//! | Writes keep the order per key | `writing::a_key_keeps_its_order_when_its_first_record_is_throttled`, `writing::keys_keep_their_order_through_failures_and_reshards` |
//! | No aggregate is left for KCL to drop | `aggregation::an_aggregate_that_lands_astride_a_split_is_resent` |
//! | Lasting throttling makes `send` wait | `writing::throttled_for_ever_send_waits_at_the_queue_limit` |
//! | A throttled shard holds up no other while the queue has room | `writing::a_throttled_shard_does_not_hold_up_the_others` |
//! | A stream that is made again is a loss if it had records of this run, and is followed if not | `deletion` |
//! | An oversized record is refused before it is queued | `routing::what_is_too_large_is_refused_with_its_size_and_the_limit` |
//!
//! # The stand-in
//!
//! The tests have a scriptable Kinesis service, in `testing/src/kinesis_stand_in`. It enforces the
//! documented rates and sizes, stores a call's entries in reverse, and refuses a signature by a wrong
//! clock. The tests reach it over TLS and HTTP/2, with five streams a connection. A test can change a
//! stream's retention, move the clock past it, and limit how far a page searches. Scripts refuse,
//! hang or lose calls and fail single entries.
//!
//! # The soaks
//!
//! The first soak copies one stream of the stand-in into another, by polling and fan-out in turn, and
//! kills the job at random moments. Meanwhile both streams reshard, calls and entries are refused,
//! connections break or go silent, and days pass, so that records and shards expire. Every record
//! must arrive, in order for its key. It isn't part of CI:
//!
//! ```sh
//! KINESIS_SOAK_SECONDS=600 cargo test -p connector-kinesis --test it every_record_arrives -- --ignored --nocapture
//! ```
//!
//! The second has three aligned members, each a process, on the stand-in and `dynalite`. They are
//! killed, frozen past their leases, stopped and started at random while the stream reshards. Every
//! record must arrive, in order for its key. No stored position may go back, and no member may hand
//! out a record more than the drift ahead of one that none has handed out:
//!
//! ```sh
//! KINESIS_SOAK_EVENTS=100 cargo test -p connector-kinesis --test it members_come_and_go -- --ignored --nocapture
//! ```
//!
//! It passes with 120 such events and leases of 3 s, in about seven minutes. With default settings,
//! `leases::members::a_killed_members_shards_are_taken_over` prints how long the shards stood still:
//! 10 to 14 s on the emulators.

#[macro_use]
mod rig;

mod aggregation;
mod connections;
mod consumers;
mod deletion;
mod emulator;
mod fan_out;
mod faults;
mod identity;
mod leases;
mod metrics;
mod neighbours;
mod polling;
mod quiet;
mod ranges;
mod refusals;
mod resharding;
mod retention;
mod routing;
mod settings;
mod soak;
mod suite;
mod writing;
