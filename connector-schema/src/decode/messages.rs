//! Values as prost types.

use std::{fmt, marker::PhantomData};

use connector_base::{
    Record, Result, Timestamp, async_trait,
    decode::{Decoder, Fetched},
};
use prost_reflect::prost::Message;

use super::{FetchedSchemas, Schemas};
use crate::{Registry, fault::bad, protobuf::undecodable};

/// Decodes each value into a type of [`prost`](crate::prost)'s. As always in Protobuf, a field that
/// the type lacks is skipped, and one that the value lacks has its default.
///
/// Protobuf has no end mark. So a message that is cut between two fields looks whole, and left-over
/// bytes that look like a field are skipped.
pub struct Protobuf<M> {
    schemas: Schemas,
    name: String,
    output: PhantomData<fn() -> M>,
}

impl<M: Message + Default> Protobuf<M> {
    /// A decoder for the message of this `name`, such as `shop.Order`. Any other message is a bad
    /// record, since Protobuf would often read it as this one with no error.
    pub fn new(registry: &Registry, name: impl Into<String>) -> Self {
        Self {
            schemas: registry.into(),
            name: name.into(),
            output: PhantomData,
        }
    }
}

#[async_trait]
impl<M: Message + Default + 'static> Decoder for Protobuf<M> {
    type Output = M;
    type Prepared = FetchedSchemas;

    async fn prepare(&self, records: &Fetched<'_>) -> Result<FetchedSchemas> {
        self.schemas.load(records).await
    }

    fn decode(
        &self,
        fetched: &mut FetchedSchemas,
        record: &Record,
    ) -> Result<(M, Option<Timestamp>)> {
        let (schema, body) = self.schemas.open(fetched, record)?;
        let (descriptor, bytes) = schema.message(body)?;
        let name = descriptor.full_name();
        if name != self.name {
            return Err(bad(format!(
                "the message is a {name}, and not a {}",
                self.name
            )));
        }
        Ok((M::decode(bytes).map_err(undecodable)?, record.timestamp()))
    }
}

impl<M> fmt::Debug for Protobuf<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Protobuf")
            .field("schemas", &self.schemas)
            .field("name", &self.name)
            .finish()
    }
}
