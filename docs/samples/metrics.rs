use connector_base::{Pipeline, Record, Result};
use connector_testing::{MemorySink, MemorySource, MemoryStream, Scraper};
use rustix::process::{Signal, getpid, kill_process};

use crate::support::in_own_process;

async fn copy(source: MemorySource, address: String, sink: MemorySink) -> Result<()> {
    Pipeline::new(source).serve(address).run(sink).await?;
    Ok(())
}

#[test]
fn the_job_serves_its_metrics_and_health_and_stops_at_sigterm() {
    in_own_process(&[], async {
        let input = MemoryStream::new(1);
        input.append(0, ["a", "b"].map(Record::new));
        let scraper = Scraper::reserve();
        let sink = MemoryStream::new(1).sink();
        let job = tokio::spawn(copy(input.source(), scraper.address(), sink));

        scraper.wait_for("connector_records_out_total", "", |count| count == 2.0);
        assert_eq!(scraper.get("/healthz").unwrap().0, 200);
        kill_process(getpid(), Signal::TERM).unwrap();
        job.await.unwrap().unwrap();
    });
}
