//! `--metrics-addr`.

use connector_base::Pipeline;

use crate::failure::{Failure, usage};

#[cfg(feature = "prometheus")]
pub fn serve(pipeline: Pipeline, address: &str) -> Result<Pipeline, Failure> {
    use connector_base::{ErrorKind, service::Service};

    // The tool has its own logs, and stops on a signal with or without this option.
    let builder = Service::builder(address).logs(false).signals(false);
    match builder.start() {
        Ok(service) => Ok(pipeline.service(&service)),
        Err(error) if error.kind() == ErrorKind::Config => {
            usage(format!("--metrics-addr: {error}"))
        }
        Err(error) => Err(error.into()),
    }
}

#[cfg(not(feature = "prometheus"))]
pub fn serve(_pipeline: Pipeline, _address: &str) -> Result<Pipeline, Failure> {
    usage("this build has no --metrics-addr; build it with the feature `prometheus`")
}
