//! The Kafka source and sink against real brokers.
//!
//! # The direct read path
//!
//! Seeded odd logs must read the same on both paths as with Kafka's Java consumer. A read must
//! survive stopped and killed leaders, and come from the follower in its rack. To choose the seeds:
//!
//! ```sh
//! ODD_LOGS_SEED=7 cargo test -p connector-kafka --test it direct::odd_logs
//! FUZZ_SEED=7 FUZZ_ROUNDS=1000000 cargo test -p connector-kafka --lib fuzz
//! ```
//!
//! # Guarantees and their tests
//!
//! The source's tests run on both read paths, and the sink's on both write paths.
//!
//! | Guarantee | Test |
//! |---|---|
//! | Null and empty values, and repeated headers, are kept | `nulls_empty_values_and_repeated_headers_stay_distinct` |
//! | Skewed partitions come out aligned | `skewed_partitions_are_aligned_in_a_small_budget` |
//! | Aborted records are hidden | `aborted_records_are_hidden_unless_asked_for` |
//! | A bounded read ends, whatever its last offset is | `a_read_ends_at_a_transaction_marker_and_in_an_empty_partition`, `a_read_ends_when_its_last_offset_is_compacted_away` |
//! | New topics are read from their beginning | `a_pattern_matches_whole_names_and_new_topics_from_their_beginning` |
//! | The group's offsets never pass a checkpoint | `offsets_reach_the_group_only_after_a_checkpoint` |
//! | Deleted records are never skipped silently | `deleted_records_are_an_error_with_the_range_unless_skipped_and_counted` |
//! | A truncated log is noticed | `a_change_of_leader_is_a_loss_only_if_the_log_was_truncated` |
//! | Offsets are never applied to a new topic of the same name | `a_topic_made_again_while_the_job_is_down_is_an_error_unless_skipped`, `a_topic_made_again_under_a_running_job_is_an_error_unless_skipped` |
//! | Keys are partitioned as in Java | `keys_go_to_the_partitions_that_java_chooses` |
//! | Order is kept | `each_partition_keeps_the_order_of_its_records_with_keys_or_without` |
//! | Retries neither repeat nor reorder | `lost_requests_and_replies_neither_repeat_nor_reorder_records` |
//! | Through librdkafka, a batch that is overtaken is not lost | `a_first_batch_that_is_overtaken_is_not_taken_for_stored`, `a_transaction_does_not_commit_without_its_overtaken_batch` |
//! | A backfill is stored once, though the broker forgets its producer | `a_batch_whose_reply_was_lost_as_the_broker_restarted_is_stored_once` |
//! | A rejected record fails alone, and the rest keep their order | `a_record_dated_too_far_ahead_is_set_aside_alone`, `rejections_among_many_requests_neither_lose_repeat_nor_reorder_records` |
//! | Nothing is written only to be deleted at once | `a_backfill_that_kafka_would_delete_fails_the_job_and_nothing_is_set_aside`, `stragglers_among_current_records_are_stored_with_keys_or_without` |
//! | An output topic that was made again is noticed | `a_topic_made_again_after_it_acknowledged_records_is_a_loss` |
//! | Java's client reads each codec | `java_reads_what_each_codec_wrote` |
//! | A full queue in librdkafka only slows the sender | `a_full_queue_in_librdkafka_is_backpressure_and_keeps_the_order` |
//! | An outage is reported and outlived | `a_lasting_outage_is_warned_of_once_and_then_outlived` |
//! | A hosted service's file works as it is | `confluent_clouds_file_for_java_works_and_its_registrys_secret_is_not_logged`, `aivens_file_works_with_its_two_stores` |
//! | An OAuth2 client's secret is never shown | `an_issuers_refusal_is_final_and_repeats_no_secret` |
//! | A wrong password says so, and is never shown | `a_wrong_password_says_so_and_is_never_shown` |
//!
//! | With exactly-once, after | The job | Test |
//! |---|---|---|
//! | A crash before the commit | Restores the checkpoint before | `a_crash_before_the_commit_restores_the_checkpoint_before`, `a_crash_between_the_marker_and_the_commit_restores_the_checkpoint_before` |
//! | A crash after the commit | Restores that checkpoint | `a_crash_after_the_commit_restores_that_checkpoint` |
//! | A lost reply to the commit | Follows the marker | `when_the_reply_to_a_commit_is_lost_the_marker_decides` |
//! | A commit request that arrives late | Has a newer epoch, so Kafka refuses it | `a_delayed_commit_request_cannot_commit_part_of_the_next_transaction` |
//! | A timeout of the transaction | Restores and writes again | `a_transaction_that_times_out_is_written_again` |
//! | The expiry of its id | Takes the id again | `an_expired_transactional_id_is_taken_again` |
//! | A second instance starts | Stops as `Fenced`, and deletes nothing | `an_old_instance_is_fenced_at_any_step_and_harms_nothing_when_it_wakes` |
//! | The loss of the marker's checkpoint | Refuses to start | `a_marker_that_names_a_missing_checkpoint_stops_the_start` |
//! | The loss of the progress topic | Refuses to start | `a_confirmed_marker_that_is_gone_stops_the_start`, `a_progress_topic_made_again_before_the_first_confirmation_stops_the_start` |
//! | A restore from an older savepoint | Asks for a new id | `an_older_savepoint_needs_a_new_id` |
//! | A change of write path | Resumes | `a_job_that_crashed_on_one_path_resumes_on_the_other` |
//! | A commit that Kafka skips in a partition | Commits it there | `a_skipped_commit_is_finished_before_the_next_transaction`, `a_commit_that_was_skipped_as_the_job_crashed_is_finished_at_the_restore` |
//! | An abort that Kafka skips | Aborts it there | `records_whose_abort_was_skipped_are_never_committed`, `records_that_were_aborted_while_their_folder_had_failed_are_never_committed` |
//! | A change of coordinator | Commits at the new one | `a_transaction_commits_at_its_new_coordinator` |
//! | The broker's death in a commit | Goes on | `a_job_outlives_a_broker_that_is_killed_as_it_commits` |
//! | SIGKILL of a job with several outputs | Leaves each record once in two topics and a file | `two_topics_and_a_file_have_each_record_once_through_sigkills` |
//! | A quota | Commits slowly | `a_job_with_a_backlog_commits_behind_a_quota` |
//! | SIGKILL of the job and of the broker, at random moments | Leaves each record once, in order for its key | `every_record_arrives_once_and_in_order` |
//!
//! These run on both write paths, and most also on Kafka 3.9. One test has Kafka skip a marker by
//! failing a log folder, and in the others a relay diverts it.
//!
//! The last one kills the job at least 8 times, and goes on until a quarter of that number have left
//! a transaction open. For more:
//!
//! ```sh
//! KAFKA_SOAK_KILLS=100 cargo test -p connector-kafka --test it soak -- --nocapture
//! ```
//!
//! A longer test uses three brokers. Before each of its 100 kills of the job, a proxy loses the
//! replies of one broker, which is mostly the coordinator or an output's leader. Three times in four,
//! that broker is killed too. Both tests also check an at-least-once copy of the same input, and the
//! producer that writes that input, half of it as a backfill. The longer test passes on Kafka 4.3.1,
//! where it took 35 minutes on two busy cores. It shortens the brokers' session timeout to 4 s.
//!
//! ```sh
//! cargo test -p connector-kafka --test it soak::three_brokers -- --ignored --nocapture
//! ```
//!
//! # Consumer groups
//!
//! In `sharing`, Java's client is the admin, the predecessor and a fellow member. One test stops the
//! coordinator among three brokers of 4.3.1.
//!
//! Two longer tests kill, freeze and restart three member processes 100 times. Each process copies
//! one input exactly once and at least once. They check every record, every commit in the
//! coordinator's log, and the drift across members. Both pass. On 4.3.1 the members have the consumer
//! protocol and default timeouts, and the run takes 20 minutes. On 3.9.1 they have the classic
//! protocol, a session of 6 s and a transaction timeout of 12 s, and it takes 12. The input is about
//! 40 records a second.
//!
//! ```sh
//! cargo test -p connector-kafka --test it sharing::soak::long -- --ignored --nocapture
//! ```

#[macro_use]
mod support;

mod alive;
mod backfill;
mod bounds;
mod deleted_output;
mod direct;
mod discovery;
mod exactly_once;
mod faults;
mod groups;
mod hosted;
mod kafka_3;
mod loss;
mod overtaking;
mod own_host;
mod producer;
mod reading;
#[cfg(feature = "service")]
mod recipes;
mod rejections;
mod retention;
mod secrets;
mod security;
mod settings;
mod sharing;
mod soak;
mod suite;
mod write_only;
mod writing;
