//! What a stored checkpoint is: its metadata, and the description of it that users see.
//!
//! Nothing here does I/O.
//!
//! # Version 1
//!
//! `checkpoints-v1` and `checkpoints-v1-outputs` in `tests/fixtures` are samples that the tests open.
//! A location has these files:
//!
//! ```text
//! owners/GENERATION             the claim of a run; the highest is the owner
//! heartbeats/NAME               a run's latest heartbeat
//! checkpoints/NAME.meta         the metadata; a checkpoint exists once this does
//! checkpoints/NAME.committed    empty; a transactional sink has committed NAME
//! checkpoints/NAME.published    empty; sinks may have published what NAME covers
//! checkpoints/NAME.seek         new positions for every checkpoint with a lower NAME
//! state/NAME.INDEX              up to 4 MiB of state, first written by checkpoint NAME
//! savepoints/NAME/              a location of its own, with one checkpoint
//! ```
//!
//! `NAME` is `GENERATION-ID-TOKEN`: two decimal numbers, padded to 6 and 10 digits, and 16 hex digits
//! that are random for each run and are also the contents of its claim. Checkpoints are ordered by
//! generation, then by id. Every file is created atomically, only if its name is free, and never
//! changed. A writer checks that it is still the owner before and after it creates the metadata.
//!
//! A heartbeat is the JSON `{"version":1,"has_ended":false}`, with `true` in a run's last. In its
//! `NAME`, the generation is that of the run's first claim, and the id counts heartbeats. Only one
//! with the owner's token counts. Each run deletes those before its latest. `heartbeat-v1` among the
//! fixtures is a sample. A standby fails at a newer version.
//!
//! A seek makes a claim of its own, and its `NAME` has that generation and the id 0. It is a line of
//! JSON, and a line with the CRC-32C of the first in hex. The JSON has `version` (1), the `kind` and
//! `format` of its `sources`, `splits` with each one's `id`, `details` and `position`, and the ids in
//! `reset_watermarks`. It is deleted with the last checkpoint before it. `seek-v1` among the fixtures
//! is a sample.
//!
//! The metadata is at most 64 MiB. Its frame is the same in every version: the bytes `CONNCKPT`, the
//! version, the body, and the CRC-32C of all before it. Both numbers are 32 bits, little-endian. The
//! body is a MessagePack map:
//!
//! | Field | Value |
//! |---|---|
//! | `job`, `name` | The job's id, and `NAME` |
//! | `timestamp`, `duration_ms` | The trigger, in Unix milliseconds, and the time from there until the state was stored |
//! | `properties` | `discard_subsumed`, `discard_finished`, `discard_cancelled`, `discard_failed`, `discard_suspended` |
//! | `provisional` | Whether it counts only once a sink has committed it |
//! | `origin` | The pointer that the job was started from, or nil |
//! | `operators` | By name: `state`, a blob, and `key_groups`, a list of blobs |
//! | `hooks` | By name: a blob |
//!
//! A blob is the contents of its `files` in order, each given as `checkpoint`, `index`, `size` and
//! `crc32c`, and then its `inline` bytes. State of up to 64 KiB and key groups of up to 1 KiB are
//! inline, to about 8 MiB in all.
//!
//! | Operator | Its state |
//! |---|---|
//! | `reader` | The reader's `Snapshot`, which has a version of its own |
//! | `destination` for the output `main`, `destination:NAME` for any other | JSON: `version` (1), the sink's `kind`, `is_transactional`, `transactional_id`, and an `identity` with an `id`, a `name` and perhaps an `instance`. `connector-base/tests/fixtures/destination-v1.json` is a sample |
//! | `sink:KIND` for the output `main`, `output:NAME` for any other | What the sink's `snapshot` gave |
//! | `state:STEP`, `keyed:STEP`, in a pipeline | As `state/keyed/mod.rs` describes |

mod completed;
mod entries;
mod heartbeat;
mod metadata;
mod properties;

pub use completed::CompletedCheckpoint;
pub(super) use entries::{
    POSITIONS, destination_entry, main_kind_of_entry, output_of_entry, output_state_entry,
};
pub(super) use heartbeat::Heartbeat;
pub(super) use metadata::{Blob, MAX_FILE, MAX_METADATA, Metadata, OperatorState, Unreadable};
pub use properties::{CheckpointProperties, JobEnd};
