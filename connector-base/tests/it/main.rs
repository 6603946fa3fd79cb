//! The base crate, through its public API.
//!
//! # The producer's promises
//!
//! | Promise | Test in `connector-base/tests/it/producer.rs` |
//! |---|---|
//! | A failure in the background fails the next send, a waiting send and every flush | `a_background_failure_fails_a_waiting_send_and_all_that_follows` |
//! | With `fail_on_error` off, a bad record is counted and goes to the handler, or else to the log | `with_a_handler_failed_and_refused_records_go_to_it_and_the_rest_flow` |
//! | No other fault sets a record aside | `a_fault_that_is_not_the_records_own_fails_the_producer_whatever_the_settings` |
//! | Dropping the last clone with records outstanding logs an error with their number | `dropping_the_last_clone_logs_what_may_be_lost` |
//! | No flush passes a record that the handler couldn't take | `a_handlers_error_fails_the_producer_so_that_no_flush_passes_the_record` |
//! | A record that is refused before it is queued fails that send alone | `a_refused_record_fails_its_own_send_alone` |
//! | A flush or checkpoint ends only when all earlier records are acknowledged | `a_checkpoint_waits_for_all_three_earlier_records_and_for_no_later_one` |
//! | Only failed records are retried, in order | `only_failed_records_are_retried_and_they_keep_their_order` |
//! | A request that isn't answered is retried | `an_unanswered_request_is_retried_until_the_deadline` |
//! | A cancelled send is not queued | `a_cancelled_send_is_not_queued_and_the_count_stays_right` |
//! | A shard or partition that is stuck holds no other while the queue has room | `a_stuck_lane_does_not_hold_the_others` |
//!
//! # The promises of event time
//!
//! | Promise | Test |
//! |---|---|
//! | **Drift.** No record is handed out more than `max_drift` + out-of-orderness + 1 ms ahead of the last watermark | `alignment::drift_and_watermark_promises_hold` |
//! | With both at zero, sorted splits come out as one sorted stream | `alignment::with_no_drift_sorted_splits_come_out_sorted` |
//! | **Watermark.** It is the minimum over the active splits, and there is none until all have spoken | `alignment::there_is_no_watermark_until_every_split_has_spoken` |
//! | It never goes back, across restarts too, and makes no record late that kept to its split's out-of-orderness | `restore::a_backfill_is_followed_with_only_the_new_records_and_none_late` |
//! | A closed split holds it until its children start | `alignment::a_child_starts_after_both_parents_and_holds_nothing_until_then` |
//! | **Idleness.** Time spent paused, held, backpressured, behind or disconnected doesn't count | all of `idleness` |
//! | **Progress.** No timer caps the speed of a backlog | `alignment::a_day_of_backlog_is_read_without_waiting_for_any_timer` |
//! | **Memory.** See backpressure | `reading::two_hundred_splits_that_each_return_ten_mebibytes_stay_within_the_budget` |

mod alignment;
mod checkpoint;
mod decoding;
mod embedding;
mod encoded;
mod extractors;
mod future;
mod groups;
mod health;
mod hybrid;
mod idleness;
mod mailbox;
mod mirroring;
mod observe;
mod operating;
mod origins;
mod pipeline;
mod producer;
mod reading;
mod restore;
mod script;
mod series;
#[cfg(all(unix, feature = "signals"))]
mod signals;
mod state;
mod unpausable;
