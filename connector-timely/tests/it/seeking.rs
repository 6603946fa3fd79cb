//! Inspecting and seeking in a job's checkpoints, whatever its number of workers.

use std::time::Duration;

use connector_testing::MemorySource;
use connector_timely::{
    Job,
    base::{
        checkpoint::{self, Checkpoints, Seek},
        source::SeekTarget,
    },
};

use crate::support::{Seen, aligned, bounded, cluster, dealt};

#[tokio::test]
async fn a_seek_is_applied_once_on_any_number_of_workers() {
    let input = dealt(2, 10);
    let folder = tempfile::tempdir().unwrap();
    let run = |workers| {
        let seen = Seen::default();
        let watched = seen.clone();
        let input = input.clone();
        let checkpoints = Checkpoints::new(folder.path(), Duration::from_secs(60));
        cluster(workers, move |worker| {
            let job = Job::new(bounded(&input, aligned(0))).checkpoints(checkpoints.clone());
            job.run(worker, |records, context| watched.watch(records, context))
        });
        seen.sorted()
    };
    assert_eq!(run(2), Vec::from_iter(0..10));
    let inspection = checkpoint::inspect(folder.path()).await.unwrap();
    let splits = inspection.splits().iter();
    let positions = splits.map(|split| split.next_position::<MemorySource>().unwrap());
    assert_eq!(Vec::from_iter(positions), ["5", "5"]);

    let seek = Seek::new(folder.path()).source("in", input.source());
    let seek = seek.split("1", SeekTarget::Position("2".to_owned()));
    seek.reset_watermarks(true).run().await.unwrap();
    assert_eq!(run(3), [5, 7, 9]);
    assert!(run(1).is_empty());
}
