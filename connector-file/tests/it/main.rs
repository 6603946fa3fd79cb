//! The file connector, through the base's public API.
//!
//! # Guarantees and their tests
//!
//! Those marked *tool* are in `connector-tool/tests/it`.
//!
//! | Guarantee | Test |
//! |---|---|
//! | Order, restore at every position, pausing, alignment, backpressure, flushing and cancellation, as for every connector | `suite` |
//! | Each record once, in event-time order, through SIGKILLs | *tool* `a_file_gets_each_record_once_through_kills_from_any_directory_and_in_any_order` |
//! | A byte-order mark, CRLF, UTF-16, gzip or no last newline changes nothing | `every_way_of_saving_gives_the_same_records` |
//! | A compressed file gives its lines, and a cut-off one is never taken for a whole one | `every_compression_gives_the_lines_of_the_plain_file`, `a_cut_off_or_damaged_compressed_file_is_an_error` |
//! | Every file that isn't hidden is read, whatever its name | `a_folder_is_read_with_its_subfolders_and_without_what_is_hidden`, `odd_names_and_links_lose_nothing` |
//! | Output is never read as input | `an_open_output_is_never_input`, *tool* `nothing_that_the_copy_writes_into_its_input_folder_is_read` |
//! | A rerun reads exactly what is new | `a_rerun_reads_what_was_appended_and_added`, `a_spool_forgets_removed_files_and_a_name_can_be_used_again` |
//! | Rotation neither loses nor repeats a line | `a_log_that_is_rotated_by_renaming_gives_each_line_once`, `a_log_that_is_copied_and_truncated_gives_each_line_once`, `a_log_that_is_rotated_during_the_read_is_read_to_its_end` |
//! | A line that is being written is not torn | `a_line_that_is_being_written_is_read_once_it_is_whole`, `a_last_line_with_no_newline_is_read_once_and_is_an_error_if_it_grew` |
//! | A file is read once, however it is reached | `a_file_with_several_names_is_read_once_and_a_copy_is_another_file`, `sources_of_a_group_read_each_file_once` |
//! | A binary file is refused, and no text is | `a_binary_file_is_refused_by_name`, `a_text_that_starts_like_a_signature_is_read` |
//! | A file that shrank, was replaced or went missing is an error | `a_file_that_shrank_or_was_replaced_is_an_error`, `a_file_that_is_replaced_during_the_read_is_an_error`, `a_file_may_be_removed_only_once_it_has_been_read` |
//! | A pipe loses nothing under any budget, in a pause or at a stop | *tool* `standard_input_is_read_whole_however_small_the_buffer`, `a_standard_input_that_does_not_block_is_read_through_its_pauses`, `what_was_taken_from_a_pipe_is_written_at_a_stop_and_the_rest_stays_in_it` |
//! | A bad line is named by file and line, or kept | `a_bad_line_is_named_or_kept`, `mutated_lines_are_each_read_or_kept_as_bad` |
//! | The records format loses nothing | `the_records_format_reads_back_any_record` |
//! | The lines format never turns one record into others | `the_lines_format_refuses_what_it_would_garble` |
//! | A restore cuts back to the checkpoint, and no other file is cut | `a_restore_cuts_back_to_the_checkpoint`, `no_other_file_is_ever_cut` |
//! | A crash resumes unaided, and leaves no other file | `a_crash_resumes_with_no_litter_even_if_the_steps_give_other_lines` |
//! | A restore destroys no line that isn't written again | `an_old_checkpoint_destroys_no_line_whose_input_is_gone`, `what_another_program_appended_after_a_finished_run_stays`, `what_was_cut_off_is_kept_until_as_much_has_been_written_again` |
//! | A file that is removed or changed in mid-run is an error | `a_file_that_is_disturbed_in_mid_run_fails_the_next_checkpoint` |
//! | A failed or retried write leaves no torn or repeated line | `a_write_that_was_given_up_and_retried_appears_once`, *tool* `a_full_disk_leaves_whole_lines_and_a_rerun_completes_them` |
//! | One writer at a time | `a_second_writer_is_refused` |
//! | A line past the limit is refused in bounded memory | *tool* `an_endless_line_is_refused_under_a_memory_cap` |
//! | 10,000 files work under 1,024 open files | *tool* `ten_thousand_files_are_merged_under_1024_open_files` |
//! | Stored formats stay readable | `the_stored_position_of_version_1_is_kept`, `snapshots_of_every_version_resume_through_a_rotation`, `the_stored_state_of_version_1_resumes_a_file_that_was_moved` |
//!
//! # Rolling files
//!
//! Those marked *arrow* are in `connector-arrow/tests/it`.
//! `LAKE_KILLS=50 scripts/test kills::each_row` is the long run of the first.
//!
//! | Guarantee | Test |
//! |---|---|
//! | Through SIGKILLs and outages of Kafka, the registry and S3, pyarrow and DuckDB see each row once, with its values, in its hour | *arrow* `each_row_is_once_in_its_hour_in_a_folder`, `each_row_is_once_in_its_hour_in_s3` |
//! | Nothing shows before its checkpoint is stored | `a_file_that_is_full_appears_only_once_its_checkpoint_is_stored` |
//! | A frozen copy can't spoil a published file | `a_large_open_file_is_restored_whole_while_its_old_writer_goes_on` |
//! | Leftovers go, and another job's files stay | `a_restore_publishes_what_its_checkpoint_covers_and_removes_the_rest`, `cleaning_up_leaves_another_jobs_unfinished_files_alone` |
//! | A job with no checkpoints is cleaned up after, and never while it lives | `the_next_job_removes_what_one_with_no_checkpoints_left_at_a_crash`, `a_job_that_runs_on_renews_its_lease_and_removes_what_a_later_crash_leaves` |
//! | No change of the job strands what a checkpoint covers | `another_kind_of_sink_is_refused_after_a_crash_until_a_clean_stop`, `an_output_is_not_dropped_after_a_crash_unless_its_flag_is_removed` |
//! | No bucket is marked before all its writers have published | `members_mark_a_bucket_only_once_all_have_published_it`, `a_worker_marks_no_further_than_its_peers_have_published_and_for_those_that_are_gone` |
//! | No restore repeats what was published | `a_restore_from_behind_what_was_published_is_refused` |
//! | A bad record spoils no neighbour | *arrow* `a_record_that_is_cut_or_changed_anywhere_spoils_no_neighbour` |

mod contents;
mod formats;
mod identity;
mod lake;
#[cfg(feature = "s3")]
mod objects;
mod ordinary;
mod overwriting;
mod resuming;
mod rolling;
mod sink;
mod suite;

use std::io::Write;

use connector_base::{
    Record, Result, SourceReader, Watermarks,
    source::{ReaderBuilder, Snapshot},
};
use connector_file::FileSource;
use connector_testing::in_time;
use flate2::{Compression, write::GzEncoder};

fn reader(source: FileSource) -> ReaderBuilder {
    SourceReader::builder().source("files", source, Watermarks::monotonic())
}

/// Reads to the end, and gives the records and the snapshot after them, as it would be stored.
async fn drain(builder: ReaderBuilder) -> Result<(Vec<Record>, Snapshot)> {
    in_time("the end of the files", async {
        let mut reader = builder.open().await?;
        let mut records = Vec::new();
        while let Some(batch) = reader.next().await? {
            records.extend(batch.into_records());
        }
        Ok((
            records,
            Snapshot::from_bytes(&reader.snapshot()?.to_bytes())?,
        ))
    })
    .await
}

async fn read(source: FileSource) -> Result<Vec<Record>> {
    Ok(drain(reader(source)).await?.0)
}

/// Each record as `split:line:value`, sorted.
fn describe(records: &[Record]) -> Vec<String> {
    let describe = |record: &Record| {
        let (split, line) = (record.split().unwrap().name(), record.position().unwrap());
        format!(
            "{split}:{line}:{}",
            String::from_utf8_lossy(record.value().unwrap())
        )
    };
    let mut described: Vec<_> = records.iter().map(describe).collect();
    described.sort();
    described
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    std::iter::once(0xfeff)
        .chain(text.encode_utf16())
        .flat_map(to_bytes)
        .collect()
}

fn append(path: &std::path::Path, bytes: impl AsRef<[u8]>) {
    let file = std::fs::File::options()
        .append(true)
        .create(true)
        .open(path);
    file.unwrap().write_all(bytes.as_ref()).unwrap();
}
