//! How a stream is named in a request.

use std::fmt;

use connector_base::{Error, ErrorKind, Result, config};

/// A stream's name or ARN, checked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StreamId(String);

impl StreamId {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let name = match text.strip_prefix("arn:") {
            None => Some(text),
            Some(rest) => match rest.splitn(5, ':').collect::<Vec<_>>()[..] {
                [_, "kinesis", region, _, resource] if !region.is_empty() => {
                    resource.strip_prefix("stream/")
                }
                _ => None,
            },
        };
        if name.is_some_and(is_valid_name) {
            return Ok(Self(text.to_owned()));
        }
        let message = format!(
            "{} is not a Kinesis stream: give a name of 1 to 128 letters, digits, \
             '_', '.' and '-', or an ARN like arn:aws:kinesis:REGION:ACCOUNT:stream/NAME",
            config::quoted(text)
        );
        Err(Error::new(ErrorKind::Config, message))
    }

    fn is_arn(&self) -> bool {
        self.0.starts_with("arn:")
    }

    /// The `StreamName` of a request, unless the stream was given by ARN.
    pub(crate) fn name_parameter(&self) -> Option<String> {
        (!self.is_arn()).then(|| self.0.clone())
    }

    /// The `StreamARN` of a request, if the stream was given by ARN.
    pub(crate) fn arn_parameter(&self) -> Option<String> {
        self.is_arn().then(|| self.0.clone())
    }

    /// The stream's name, also where it was given by ARN.
    pub(crate) fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or(&self.0)
    }

    pub(crate) fn region(&self) -> Option<&str> {
        self.0.split(':').nth(3)
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The number in an id like `shardId-000000000003`.
pub(crate) fn shard_number(id: &str) -> Option<u32> {
    id.strip_prefix("shardId-")?.parse().ok()
}

/// The rule for the names of streams and of consumers.
pub(crate) fn is_valid_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    (1..=128).contains(&name.len()) && name.bytes().all(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arn_gives_its_region_and_a_name_gives_none() {
        let arn = StreamId::parse("arn:aws-cn:kinesis:cn-north-1:123456789012:stream/a.b").unwrap();
        assert_eq!(arn.region(), Some("cn-north-1"));
        assert_eq!(arn.name_parameter(), None);
        let name = StreamId::parse("orders").unwrap();
        assert_eq!((name.region(), name.arn_parameter()), (None, None));
    }

    #[test]
    fn what_is_not_a_stream_is_refused() {
        let consumer = "arn:aws:kinesis:eu-west-1:1:stream/a/consumer/b:1";
        let long = "x".repeat(129);
        for text in ["", "a b", "é", "arn:", "arn:aws:sqs:r:1:q", consumer, &long] {
            assert_eq!(StreamId::parse(text).unwrap_err().kind(), ErrorKind::Config);
        }
    }
}
