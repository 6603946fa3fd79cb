//! An output that keeps partitions is compared with the sources before anything is written.

use connector_base::{
    ErrorKind, Identity, Pipeline, Record, Result, async_trait,
    sink::{Lane, Outcome, Sink, SinkClient, kept_partition},
};
use connector_testing::MemoryStream;

use crate::{
    checkpoint::assert_error,
    pipeline::{bounded, numbered},
};

#[derive(Clone)]
struct Mirror(MemoryStream);

#[async_trait]
impl Sink for Mirror {
    fn kind(&self) -> &'static str {
        "mirror"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl SinkClient for Mirror {
    async fn outputs(&self) -> Result<Vec<Identity>> {
        let identity = Identity::new("mirror:only", "the mirror");
        Ok(vec![identity.keeping_partitions(self.0.splits() as u32)])
    }

    async fn send(&self, _: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        for record in records {
            self.0
                .append(kept_partition(record)? as usize, [record.clone()]);
        }
        Ok(vec![Outcome::Stored; records.len()])
    }
}

#[tokio::test(start_paused = true)]
async fn too_few_partitions_are_refused_also_in_a_shared_job() {
    for is_shared in [false, true] {
        let input = MemoryStream::new(3);
        input.append(1, numbered(0..5));
        let output = MemoryStream::new(2);
        let run = || {
            let mut pipeline = Pipeline::new(bounded(&input));
            if is_shared {
                pipeline = pipeline.share("group");
            }
            pipeline.run(Mirror(output.clone()))
        };
        assert_error(run().await, ErrorKind::Config, &["it has 2", "needs 3"]);
        assert!(output.records().iter().all(Vec::is_empty));
        output.add_split();
        run().await.unwrap();
        assert_eq!(output.records(), input.records());
    }
}
