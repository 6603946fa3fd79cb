//! Where a decoder finds the schema that each record was written with.

use std::fmt;

use connector_base::{Error, Record, Result, decode::Fetched};
use rustc_hash::FxHashMap;

use crate::{
    Registry, Schema,
    fault::{bad, unusable},
    frame,
};

/// Where a decoder finds schemas: in a [`Registry`], which converts into this, or at a Pulsar broker.
#[derive(Clone)]
pub struct Schemas(Keeper);

#[derive(Clone)]
enum Keeper {
    Registry(Registry),
    #[cfg(feature = "pulsar")]
    Pulsar(std::sync::Arc<crate::pulsar::PulsarSchemas>),
}

/// The schemas of the records of one fetch. They stay at hand, whatever a cache drops.
#[derive(Debug, Default)]
pub struct FetchedSchemas {
    /// By id or by Pulsar's version. `None` is for an id that the registry lacks.
    by_number: FxHashMap<u64, Option<Schema>>,
}

impl Schemas {
    /// The Avro and JSON schemas of Pulsar's own. Each is fetched from the cluster that its message
    /// was read from, with the source's credentials.
    ///
    /// A schema of another kind, or a version that has been deleted, fails the job. A message that
    /// names no schema is a bad record.
    #[cfg(feature = "pulsar")]
    pub fn pulsar() -> Self {
        Self(Keeper::Pulsar(crate::pulsar::PulsarSchemas::new().into()))
    }

    pub(super) async fn load(&self, records: &Fetched<'_>) -> Result<FetchedSchemas> {
        let mut fetched = FetchedSchemas::default();
        match &self.0 {
            Keeper::Registry(registry) => {
                let ids = ids_in(records);
                let schemas = registry.find_all(&ids).await?;
                registry.wait_for_known_id(&ids)?;
                for (id, schema) in ids.into_iter().zip(schemas) {
                    fetched.by_number.insert(id.into(), schema);
                }
            }
            #[cfg(feature = "pulsar")]
            Keeper::Pulsar(schemas) => {
                for (version, name) in pulsar_names_in(records) {
                    let schema = schemas.get(&name).await?;
                    fetched.by_number.insert(version, Some(schema));
                }
            }
        }
        Ok(fetched)
    }

    /// The schema that a record was written with, and its body.
    #[inline]
    pub(super) fn open<'a>(
        &self,
        fetched: &'a FetchedSchemas,
        record: &'a Record,
    ) -> Result<(&'a Schema, &'a [u8])> {
        let value: &[u8] = record.value().ok_or_else(tombstone)?;
        match &self.0 {
            Keeper::Registry(registry) => {
                let (id, body) = frame::unframe(value)?;
                match fetched.by_number.get(&u64::from(id)) {
                    Some(Some(schema)) => Ok((schema, body)),
                    Some(None) => Err(registry.unknown_id(id)),
                    None => Err(unprepared()),
                }
            }
            #[cfg(feature = "pulsar")]
            Keeper::Pulsar(_) => match fetched.by_number.get(&crate::pulsar::version_of(record)?) {
                Some(Some(schema)) => Ok((schema, value)),
                _ => Err(unprepared()),
            },
        }
    }
}

/// Each id once. A record with no frame has none, and is refused when it is decoded.
fn ids_in(records: &Fetched<'_>) -> Vec<u32> {
    let mut ids = Vec::new();
    records.for_each(|record| {
        if let Some(id) = frame::id_of(record)
            && ids.last() != Some(&id)
        {
            ids.push(id);
        }
    });
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// A fetch is of one topic, so a version's number tells its schemas apart.
#[cfg(feature = "pulsar")]
fn pulsar_names_in(records: &Fetched<'_>) -> FxHashMap<u64, connector_pulsar::SchemaName> {
    use connector_pulsar::{PulsarPosition, SchemaName};

    let mut names = FxHashMap::default();
    records.for_each(|record| {
        if record.value().is_some()
            && let Some(position) = record.position_as::<PulsarPosition>()
            && let Some(version) = position.schema_version()
            && !names.contains_key(&version)
            && let Some(name) = SchemaName::of(record)
        {
            names.insert(version, name);
        }
    });
    names
}

#[cold]
fn tombstone() -> Error {
    bad("it is null, as in a tombstone: to take those, make the decoder `optional`")
}

#[cold]
fn unprepared() -> Error {
    unusable("the decoder wasn't prepared for this record")
}

impl From<Registry> for Schemas {
    fn from(registry: Registry) -> Self {
        Self(Keeper::Registry(registry))
    }
}

impl From<&Registry> for Schemas {
    fn from(registry: &Registry) -> Self {
        registry.clone().into()
    }
}

impl fmt::Debug for Schemas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Keeper::Registry(registry) => registry.fmt(f),
            #[cfg(feature = "pulsar")]
            Keeper::Pulsar(_) => f.write_str("Pulsar"),
        }
    }
}
