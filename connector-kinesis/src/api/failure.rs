//! What the service's errors mean, and what to do about them.

use std::{error::Error as StdError, fmt::Debug};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use connector_base::{Error, ErrorKind};

/// The errors that the connector handles itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    ExpiredIterator,
    InvalidArgument,
    NotFound,
    InUse,
    Other,
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) error: Error,
}

impl Failure {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Error::new(kind, message).into()
    }

    /// An error that the service named. `call` says what was tried, and where.
    pub(crate) fn from_code(call: &str, name: &str, detail: &str, status: Option<u16>) -> Self {
        use ErrorKind::*;
        let (code, kind, advice) = match name.strip_suffix("Exception").unwrap_or(name) {
            "ExpiredIterator" => (Code::ExpiredIterator, Unavailable, ""),
            "InvalidArgument" => (Code::InvalidArgument, Config, ""),
            "ResourceInUse" => (Code::InUse, Unavailable, ""),
            "ResourceNotFound" => {
                let advice = "; check the name, the region and the account";
                (Code::NotFound, NotFound, advice)
            }
            "ProvisionedThroughputExceeded" | "LimitExceeded" | "Throttling" | "KMSThrottling" => {
                (Code::Other, Throttled, "")
            }
            "InternalFailure" | "ServiceUnavailable" | "ExpiredNextToken" | "RequestTimeout"
            | "RequestExpired" => (Code::Other, Unavailable, ""),
            "AccessDenied" | "NotAuthorized" => {
                let advice = "; allow this action in the caller's IAM policy";
                (Code::Other, Authentication, advice)
            }
            "UnrecognizedClient"
            | "InvalidSignature"
            | "IncompleteSignature"
            | "ExpiredToken"
            | "InvalidClientTokenId"
            | "MissingAuthenticationToken" => {
                (Code::Other, Authentication, "; check the AWS credentials")
            }
            kms if kms.starts_with("KMS") => {
                let advice = "; check the stream's KMS key and the right to use it";
                (Code::Other, Authentication, advice)
            }
            "Validation" => (Code::Other, Config, ""),
            _ => match status {
                Some(429) => (Code::Other, Throttled, ""),
                Some(401 | 403) => (Code::Other, Authentication, "; check the AWS credentials"),
                Some(413) => (Code::Other, TooLarge, ""),
                Some(300..=407 | 409..=499) => (Code::Other, Config, "; check the endpoint"),
                _ => (Code::Other, Unavailable, ""),
            },
        };
        // After a wrong signature the service quotes the signed request, session token included.
        let detail = detail.lines().next().unwrap_or_default();
        let detail = detail.trim_end_matches('.');
        let colon = if detail.is_empty() { "" } else { ": " };
        let message = format!("{call} failed with {name}{colon}{detail:.500}{advice}");
        let error = Error::new(kind, message);
        Self { code, error }
    }

    pub(super) fn from_sdk<E, R>(call: &str, error: SdkError<E, R>, status: Option<u16>) -> Self
    where
        E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
        R: Debug + Send + Sync + 'static,
    {
        if let Some(name) = error.code() {
            return Self::from_code(call, name, error.message().unwrap_or_default(), status);
        }
        if let Some(status) = status.filter(|status| *status >= 300) {
            return Self::from_code(call, &format!("HTTP status {status}"), "", Some(status));
        }
        let causes = || std::iter::successors(error.source(), |&cause| cause.source());
        let says = |text| causes().any(|cause| cause.to_string().contains(text));
        let ours = if causes().any(|cause| cause.is::<CredentialsError>())
            || says("failed to select an auth scheme")
        {
            let message = format!(
                "{call} has no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or a profile, or run with a role"
            );
            // A provider that worked at the start may be out of reach for a moment.
            Error::new(ErrorKind::Authentication, message).with_retryable(true)
        } else if says("certificate") {
            let message = format!("{call} doesn't trust the server's TLS certificate");
            Error::new(ErrorKind::Authentication, message)
        } else if matches!(error, SdkError::ConstructionFailure(_)) {
            Error::new(ErrorKind::Config, format!("{call} can't be formed"))
        } else {
            let message = format!("{call} got no usable answer: check the network and endpoint");
            Error::new(ErrorKind::Unavailable, message)
        };
        // The SDK's own error is left behind: its `Debug` holds the whole exchange.
        let causes: Vec<_> = causes().map(ToString::to_string).collect();
        ours.with_source(causes.join(": ")).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = Code::Other;
        Self { code, error }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
