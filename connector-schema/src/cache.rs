//! A bounded cache of schemas.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Mutex, MutexGuard, PoisonError},
};

use connector_base::{ByteSize, Result};

use crate::Schema;

pub(crate) const DEFAULT_SIZE: ByteSize = ByteSize::mib(4);
/// What an entry counts beside its text, so that the number of tiny schemas is bounded too.
const ENTRY_BYTES: u64 = 1024;

/// Keeps the schemas that were used last, up to a total size of their texts.
pub(crate) struct Cache<K> {
    limit: u64,
    entries: Mutex<Entries<K>>,
    /// It is held during a load, so that many splits that meet a new schema ask for it once.
    loading: tokio::sync::Mutex<()>,
}

struct Entries<K> {
    by_key: HashMap<K, Entry>,
    bytes: u64,
    /// It counts the uses of all entries.
    clock: u64,
}

struct Entry {
    schema: Schema,
    last_used: u64,
}

impl<K: Clone + Eq + Hash> Cache<K> {
    pub(crate) fn new(limit: ByteSize) -> Self {
        Self {
            limit: limit.as_u64(),
            entries: Mutex::new(Entries {
                by_key: HashMap::new(),
                bytes: 0,
                clock: 0,
            }),
            loading: tokio::sync::Mutex::new(()),
        }
    }

    /// The schema for `key`, from `load` if it isn't here. That there is none isn't remembered,
    /// since it may be registered a moment later.
    pub(crate) async fn get_or_load(
        &self,
        key: &K,
        load: impl Future<Output = Result<Option<Schema>>>,
    ) -> Result<Option<Schema>> {
        if let Some(schema) = self.get(key) {
            return Ok(Some(schema));
        }
        let _turn = self.loading.lock().await;
        if let Some(schema) = self.get(key) {
            return Ok(Some(schema));
        }
        let loaded = load.await?;
        if let Some(schema) = &loaded {
            self.insert(key.clone(), schema.clone());
        }
        Ok(loaded)
    }

    fn get(&self, key: &K) -> Option<Schema> {
        let mut entries = self.entries();
        entries.clock += 1;
        let now = entries.clock;
        let entry = entries.by_key.get_mut(key)?;
        entry.last_used = now;
        Some(entry.schema.clone())
    }

    /// The newest entry always stays, even if it alone is over the limit.
    fn insert(&self, key: K, schema: Schema) {
        let mut entries = self.entries();
        entries.bytes += size_of_entry(&schema);
        while entries.bytes > self.limit {
            let oldest = entries
                .by_key
                .iter()
                .min_by_key(|(_, entry)| entry.last_used);
            let Some(oldest) = oldest.map(|(key, _)| key.clone()) else {
                break;
            };
            if let Some(entry) = entries.by_key.remove(&oldest) {
                entries.bytes -= size_of_entry(&entry.schema);
            }
        }
        let last_used = entries.clock;
        let earlier = entries.by_key.insert(key, Entry { schema, last_used });
        debug_assert!(earlier.is_none(), "loads take turns");
    }

    fn entries(&self) -> MutexGuard<'_, Entries<K>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn size_of_entry(schema: &Schema) -> u64 {
    let references = schema.references().iter();
    let referred: usize = references.map(|(_, other)| other.text().len()).sum();
    (schema.text().len() + referred) as u64 + ENTRY_BYTES
}
