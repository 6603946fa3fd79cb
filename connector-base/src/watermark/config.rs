//! A source's event-time settings, as a configuration file gives them.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error as _};

use crate::{JsonField, Watermarks};

/// The settings of [`Watermarks`], whose setters describe them. All are optional, and durations are
/// text such as `"500ms"` or `"1m 30s"`.
///
/// ```
/// use connector_base::{Watermarks, watermark::WatermarksConfig};
///
/// let text = r#"{"time_field": "placed", "out_of_order": "5s", "max_drift": "30s"}"#;
/// let watermarks: Watermarks = serde_json::from_str::<WatermarksConfig>(text)?.into();
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WatermarksConfig {
    /// The [field](JsonField) of a JSON value that has its event time.
    pub time_field: Option<String>,
    /// How far a record may be behind the latest before it.
    #[serde(deserialize_with = "duration")]
    pub out_of_order: Option<Duration>,
    /// How long a split may be quiet before it stops holding the watermark.
    #[serde(deserialize_with = "duration")]
    pub idle_after: Option<Duration>,
    /// How far a split may run ahead of the watermark.
    #[serde(deserialize_with = "duration")]
    pub max_drift: Option<Duration>,
    /// How far ahead of the clock a record may be and still move a watermark.
    #[serde(deserialize_with = "duration")]
    pub future_limit: Option<Duration>,
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let Some(text) = Option::<String>::deserialize(deserializer)? else {
        return Ok(None);
    };
    let signed = text.parse::<jiff::SignedDuration>().ok();
    match signed.and_then(|signed| signed.try_into().ok()) {
        Some(duration) => Ok(Some(duration)),
        None => Err(D::Error::custom(format_args!(
            "{text:?} isn't a duration; write one like 500ms, 30s or 24h"
        ))),
    }
}

impl From<WatermarksConfig> for Watermarks {
    fn from(config: WatermarksConfig) -> Self {
        let watermarks = Self {
            idle_after: config.idle_after,
            max_drift: config.max_drift,
            future_limit: config.future_limit,
            ..Self::out_of_order(config.out_of_order.unwrap_or_default())
        };
        match config.time_field.map(JsonField::new) {
            Some(field) => watermarks.event_time(move |record| field.time(record)),
            None => watermarks,
        }
    }
}
