//! Tests against a real broker, with Apache's clients on the other side.
//!
//! # Guarantees and their tests
//!
//! | Guarantee | Test |
//! |---|---|
//! | Order, bounds, pausing, alignment, idleness, discovery, backpressure, flush and cancellation, as for every connector | `suite` |
//! | Nothing is lost to a stalled, reset or slow link, or to a restart | `faults` |
//! | A restore repeats and skips nothing | `source_suite::a_restore_at_every_position_resumes_exactly`, `resuming::entry_ids_that_restart_in_a_new_ledger_are_read` |
//! | That holds inside a batch, and between chunks | That suite case, whose input is batched, and `chunks::a_checkpoint_between_chunks_loses_and_repeats_nothing` |
//! | And across unloads and outages | `resuming::unloads_during_a_read_cause_no_gap_or_repeat`, `a_read_from_latest_skips_nothing_across_a_long_outage` |
//! | Only completed checkpoints are acknowledged, and only whole entries | `acknowledging::the_backlog_falls_only_when_a_checkpoint_completes`, `a_half_read_batch_is_not_acknowledged` |
//! | Deleted messages are reported | `loss` |
//! | A job's own subscription keeps its backlog, and goes with its checkpoints | `protection`, and `pulsar` in `connector-timely/tests/it` |
//! | Expiry and compaction hide nothing that is still stored | `read_policies` |
//! | A message that can't be decoded is an error, and is never skipped | `formats::an_entry_that_cannot_be_decoded_is_an_error_and_is_never_skipped` |
//! | Only committed transactions are read | `transactions::only_committed_transactions_are_read` |
//! | The broker sends only what the reader has room for | `source::the_broker_sends_little_more_than_the_budget_holds` |
//! | A key gets the partition that Java gives it | `sink::keys_go_to_the_partitions_that_java_chooses`, `formats::java_agrees_on_nulls_binary_keys_codecs_and_partitions` |
//! | A key stays on one `Key_Shared` consumer, and a rate limit only slows the sink | `batching` |
//! | A copy keeps its values' schemas and its keys' partitions | `copying` |
//! | `initial_subscription` keeps messages, and each policy that stops the sink is named | `write_policies` |
//! | The source's and the sink's suites pass through Apache's proxy, version 4.0.6 | `proxy` |
//! | The sink writes at least once, with each key's first occurrences in order | `sink::an_unload_among_sends_loses_nothing_and_keeps_first_occurrences_in_order`, `a_restart_loses_nothing_to_the_brokers_deduplication` |
//! | A deleted output topic is a loss, and an unload or a trimmed ledger is not | `deletion` |
//! | An oversized record fails alone | `sink::a_record_that_cannot_be_stored_is_refused_alone_before_it_is_queued` |
//! | A missing topic, a refused token and an unknown authority are told apart | `source::a_missing_topic_is_an_error_and_is_not_created`, `security::each_refusal_says_what_was_refused` |
//! | Pulsar and Kafka align as one group; Pulsar to a file is exactly once across kills and a broker restart | `pulsar` in `connector-tool/tests/it` |
//!
//! # The soak
//!
//! The soak kills two jobs in a row at random, restarts the broker, and unloads, trims and compacts
//! their topics, under a TTL, expiry of subscriptions and a publish rate limit. Two more cases wait
//! until the broker has deleted an idle subscription beside a quiet job's, and an idle topic beside
//! that of a job that is down. They take minutes, and run only when asked for:
//!
//! ```sh
//! PULSAR_SOAK_SECONDS=120 cargo test -p connector-tool --test it pulsar_soak -- --ignored --nocapture
//! ```

mod acknowledging;
mod batching;
mod chunks;
mod copying;
mod deletion;
mod faults;
mod formats;
mod lag;
mod loss;
mod peer;
mod protection;
mod proxy;
mod raw;
mod read_policies;
mod reading;
mod resuming;
mod security;
mod sink;
mod source;
mod stand_in;
mod suite;
mod topic;
mod transactions;
mod write_policies;
