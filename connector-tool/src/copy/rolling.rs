//! The sink that ends in `/`: rolling files in a folder or in S3.

use connector_base::sink::Sink;
use connector_file::RollingSink;

use super::registry::Registry;
use crate::{
    command_line::CopyArgs,
    endpoint::Endpoint,
    failure::{Failure, usage},
};

pub fn sink(
    folder: &Endpoint,
    args: &CopyArgs,
    registry: Option<&Registry>,
) -> Result<Box<dyn Sink>, Failure> {
    let mut sink = match folder {
        Endpoint::Path(path) => RollingSink::new(path),
        Endpoint::S3(location) => RollingSink::new(location.url()),
        Endpoint::Stream(_) => return usage("rolling files go to a folder or to S3"),
    };
    let rolling = &args.rolling;
    if let Some(pattern) = &rolling.bucket {
        sink = sink.bucket(pattern);
    }
    if let Some(size) = rolling.roll_size {
        sink = sink.roll_size(size);
    }
    if let Some(age) = rolling.roll_age {
        sink = sink.roll_age(age);
    }
    if let Some(files) = rolling.open_files {
        sink = sink.open_files(files.get());
    }
    if args.files.is_parquet() {
        return Ok(Box::new(as_parquet(sink, args, registry)?));
    }
    Ok(Box::new(sink.format(args.files.of_sink())))
}

#[cfg(feature = "parquet")]
fn as_parquet(
    sink: RollingSink,
    args: &CopyArgs,
    registry: Option<&Registry>,
) -> Result<RollingSink, Failure> {
    use connector_arrow::{Columns, Compression, Parquet};

    use crate::command_line::Compression as Named;

    let rolling = &args.rolling;
    let columns = match (&rolling.schema, registry) {
        (Some(path), _) => Columns::json_from_file(path)?,
        (None, Some(registry)) => Columns::registry(registry),
        (None, None) => {
            return usage(
                "--sink-format parquet needs its columns: --schema-registry URL, or for JSON \
                 values --schema FILE",
            );
        }
    };
    let compression = match rolling.compression {
        None | Some(Named::Snappy) => Compression::Snappy,
        Some(Named::Zstd) => Compression::Zstd,
        Some(Named::None) => Compression::None,
    };
    let format = Parquet::new(columns.origin(rolling.origin_columns));
    Ok(sink.format(format.compression(compression)))
}

#[cfg(not(feature = "parquet"))]
fn as_parquet(
    _sink: RollingSink,
    _args: &CopyArgs,
    _registry: Option<&Registry>,
) -> Result<RollingSink, Failure> {
    usage("this build has no Parquet; build it with the feature `parquet`")
}
