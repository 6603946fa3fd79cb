//! A source's event-time settings, as a configuration file gives them.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::{Error, JsonField, Result, Watermarks, config};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "the settings of watermarks")]
struct Config {
    time_field: Option<String>,
    time_format: Option<config::TimeFormat>,
    out_of_order: Option<Span>,
    idle_after: Option<Span>,
    max_drift: Option<Span>,
    future_limit: Option<Limit>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Span(Duration);

impl TryFrom<String> for Span {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        config::duration(&text).map(Self)
    }
}

/// A duration, or `off`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Limit(Option<Duration>);

impl TryFrom<String> for Limit {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if text == "off" {
            return Ok(Self(None));
        }
        match config::duration(&text) {
            Ok(limit) => Ok(Self(Some(limit))),
            Err(error) => Err(error.context("`future_limit` takes \"off\" or a duration")),
        }
    }
}

/// Reads a map of `time_field`, `time_format`, `out_of_order`, `idle_after`, `max_drift` and
/// `future_limit`, which may be `"off"`. All are optional, and any other key is an error.
///
/// ```
/// let text = r#"{"time_field": "placed", "out_of_order": "5s", "max_drift": "1m 30s"}"#;
/// let watermarks: connector_base::Watermarks = serde_json::from_str(text)?;
/// # Ok::<(), serde_json::Error>(())
/// ```
///
/// `time_format` is the pattern of a `time_field` whose times have no usual spelling. One example
/// is `%d.%m.%Y %H:%M`.
impl<'de> Deserialize<'de> for Watermarks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let config = Config::deserialize(deserializer)?;
        let mut watermarks = match config.out_of_order {
            Some(Span(bound)) => Self::out_of_order(bound),
            None => Self::monotonic(),
        };
        if let Some(Span(timeout)) = config.idle_after {
            watermarks = watermarks.idle_after(timeout);
        }
        if let Some(Span(drift)) = config.max_drift {
            watermarks = watermarks.max_drift(drift);
        }
        if let Some(Limit(limit)) = config.future_limit {
            watermarks = watermarks.future_limit(limit);
        }
        match (config.time_field, config.time_format) {
            (None, None) => Ok(watermarks),
            (None, Some(_)) => Err(de::Error::custom("`time_format` needs a `time_field`")),
            (Some(path), None) => Ok(watermarks.time_field(path)),
            (Some(path), Some(format)) => {
                let field = JsonField::new(path).time_format(format);
                Ok(watermarks.time_from(field))
            }
        }
    }
}
