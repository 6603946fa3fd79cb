//! A connected source.

use std::sync::Arc;

use connector_base::{
    Error, ErrorKind, Result, async_trait,
    source::{Discovery, Source, SourceClient, SourceContext, SplitReader},
};

use super::{KafkaSource, ReadPlan};

pub(super) struct Client {
    plan: Arc<ReadPlan>,
}

impl Client {
    pub(super) async fn connect(source: Arc<KafkaSource>, context: SourceContext) -> Result<Self> {
        let mut settings = source.options.resolve()?;
        let plan = Arc::new(ReadPlan {
            path: settings
                .take("read.path")
                .as_deref()
                .unwrap_or("auto")
                .parse()?,
            read_committed: true,
            skip_lost_records: false,
            stop: Source::stop(&*source),
            settings,
            context,
        });
        Ok(Self { plan })
    }
}

#[async_trait]
impl SourceClient<KafkaSource> for Client {
    async fn discover(&self, _discovery: &mut Discovery<KafkaSource>) -> Result<()> {
        Err(Error::new(ErrorKind::Other, "listing is not implemented"))
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<KafkaSource>>> {
        Err(Error::new(ErrorKind::Other, "reading is not implemented"))
    }
}
