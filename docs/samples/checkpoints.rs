use connector_base::{Record, Stop};
use connector_testing::MemoryStream;

use crate::support::{in_own_process, values};

use std::time::Duration;

use connector_base::{Pipeline, checkpoint::Checkpoints};

fn resumable(pipeline: Pipeline) -> Pipeline {
    let checkpoints = Checkpoints::new("state/orders", Duration::from_secs(10))
        .retain(3)
        .tolerated_failures(5)
        .on_complete(|done| eprintln!("{} took {:?}", done.id(), done.duration()));
    pipeline.checkpoints(checkpoints)
}

#[test]
fn a_second_run_copies_only_what_is_new() {
    in_own_process(&[], async {
        let input = MemoryStream::new(1);
        let output = MemoryStream::new(1);
        for value in ["first", "second"] {
            input.append(0, [Record::new(value)]);
            let pipeline = Pipeline::new(input.source().stop(Stop::Latest));
            resumable(pipeline).run(output.sink()).await.unwrap();
        }
        assert_eq!(values(&output.records()[0]), ["first", "second"]);
    });
}
