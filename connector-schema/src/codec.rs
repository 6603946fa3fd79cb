//! What each format implements.

use std::any::Any;

use connector_base::Result;

use crate::datum::Datum;

/// A compiled schema. A body is a value without its frame, and each error is that value's fault.
pub(crate) trait Codec: Any + Send + Sync {
    /// Refuses a body that can't be read whole.
    fn check(&self, body: &[u8]) -> Result<()>;

    /// Also refuses a body that breaks a rule of the schema which reading doesn't depend on.
    fn validate(&self, body: &[u8]) -> Result<()> {
        self.check(body)
    }

    /// Appends the body as JSON, with nothing changed or left out.
    fn write_json(&self, body: &[u8], out: &mut Vec<u8>) -> Result<()>;

    /// Appends the body for `datum`, unless any part of it would be changed or left out.
    fn write_body(&self, datum: &Datum<'_>, out: &mut Vec<u8>) -> Result<()>;
}
