//! The server's time, from the `Date` of its replies.
//!
//! Arrival times and retention go by the server's clock, so a wrong local clock must not decide
//! where "latest" is or whether records have expired.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

use aws_sdk_kinesis::{
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        interceptors::BeforeDeserializationInterceptorContextRef,
    },
    error::BoxError,
    primitives::{DateTime, DateTimeFormat},
};
use connector_base::Timestamp;

#[derive(Debug, Clone, Default)]
pub(super) struct ServerClock(Arc<Mutex<Option<(Timestamp, Instant)>>>);

impl ServerClock {
    pub(super) fn now(&self) -> Timestamp {
        match *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((date, received)) => date + received.elapsed(),
            None => Timestamp::now(),
        }
    }
}

impl Intercept for ServerClock {
    fn name(&self) -> &'static str {
        "ServerClock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response();
        // An error may come from a proxy, with a clock of its own.
        if response.status().is_success()
            && let Some(date) = response.headers().get("date")
            && let Ok(date) = DateTime::from_str(date, DateTimeFormat::HttpDate)
        {
            let reading = (timestamp(&date), Instant::now());
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(reading);
        }
        Ok(())
    }
}

/// Rounds, since times travel as floating-point seconds and 0.123 may arrive as 0.122999.
pub(super) fn timestamp(time: &DateTime) -> Timestamp {
    let millis = (i64::from(time.subsec_nanos()) + 500_000) / 1_000_000;
    Timestamp::from_millis(time.secs().saturating_mul(1000).saturating_add(millis))
}
