//! Reads a folder of files on two workers, and prints each line: FOLDER.

use connector_file::FileSource;
use connector_timely::base::{SourceReader, Watermarks};
use connector_timely::{Job, timely};
use timely::dataflow::operators::Inspect;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).expect("a folder");
    let files = FileSource::new(folder);
    let sources = SourceReader::builder().source("files", files, Watermarks::monotonic());
    let workers = timely::execute(timely::Config::process(2), move |worker| {
        Job::new(sources.clone()).run(worker, |records, context| {
            context.probe(records.inspect(|record| {
                let line = record.value().expect("a line is never null");
                println!("{}", String::from_utf8_lossy(line));
            }));
            Ok(())
        })
    })?;
    for summary in workers.join() {
        assert!(summary??.is_finished());
    }
    Ok(())
}
