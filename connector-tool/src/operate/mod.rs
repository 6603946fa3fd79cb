//! `connector inspect`, `seek` and `savepoint`. Each is one call of the library, and `display`
//! shows what it gives.

mod display;

use connector_base::checkpoint::{self, Seek};
use connector_file::FileSource;

use crate::{
    command_line::{InspectArgs, Reading, SavepointArgs, SeekArgs},
    copy,
    endpoint::{self, Endpoint},
    failure::{Failure, usage},
    terminal,
};

pub async fn inspect(args: InspectArgs) -> Result<(), Failure> {
    endpoint::check_location(&args.location).map_err(Failure::Usage)?;
    let inspection = checkpoint::inspect(args.location.as_str()).await?;
    let text = if args.json {
        terminal::escape_json(&format!("{:#}\n", display::object(&inspection)))
    } else {
        display::tables(&inspection)
    };
    Ok(terminal::print(&text)?)
}

pub async fn savepoint(args: SavepointArgs) -> Result<(), Failure> {
    endpoint::check_location(&args.location).map_err(Failure::Usage)?;
    let savepoint = checkpoint::savepoint(args.location.as_str()).await?;
    let location = terminal::clean(savepoint.location().unwrap_or_default());
    Ok(terminal::print(&format!("{location}\n"))?)
}

pub async fn seek(args: SeekArgs) -> Result<(), Failure> {
    endpoint::check_location(&args.location).map_err(Failure::Usage)?;
    let mut seek = Seek::new(args.location.as_str()).reset_watermarks(args.reset_watermarks);
    if let Some(start) = args.to {
        seek = seek.to(start);
    }
    for (split, target) in args.split {
        seek = seek.split(split, target);
    }
    let reading = Reading {
        connecting: args.connecting,
        ..Reading::default()
    };
    for (name, source) in copy::parse_sources(&args.sources, &reading.connecting)? {
        seek = match &source {
            _ if source.is_standard() => return usage("standard input can't be moved by a seek"),
            Endpoint::Path(path) => seek.source(name, FileSource::new(path)),
            #[cfg(feature = "s3")]
            Endpoint::S3(location) => {
                seek.source(name, connector_file::S3Source::new(location.url()))
            }
            #[cfg(not(feature = "s3"))]
            Endpoint::S3(_) => {
                return usage("this build has no s3:// endpoints; build it with the feature `s3`");
            }
            Endpoint::Stream(stream) => {
                seek.source(name, copy::stream_source(stream, &reading, false)?)
            }
        };
    }
    let outcome = seek.run().await?;
    terminal::print(&display::moves(&outcome))?;
    tracing::info!(
        "the next run starts there; the checkpoint before the seek is kept as {}",
        outcome.savepoint().location().unwrap_or_default()
    );
    Ok(())
}
