//! The entries of one named state of one key, on which values, lists and maps are built.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    entry::{EncodedKey, Kind},
    expiry::Expiry,
    inventory::Inventory,
    table::Table,
};
use crate::{
    Error, Result,
    state::{codec, store::scan_prefix},
};

pub(super) struct Scope<'a> {
    table: &'a mut Table,
    inventory: &'a mut Inventory,
    expiry: &'a mut Expiry,
    key: &'a EncodedKey,
    kind: Kind,
    name: &'a str,
}

impl<'a> Scope<'a> {
    #[inline]
    pub(super) fn new(
        table: &'a mut Table,
        inventory: &'a mut Inventory,
        expiry: &'a mut Expiry,
        key: &'a EncodedKey,
        kind: Kind,
        name: &'a str,
    ) -> Self {
        Self {
            table,
            inventory,
            expiry,
            key,
            kind,
            name,
        }
    }

    pub(super) fn name(&self) -> &str {
        self.name
    }

    /// Must be called before values of `V` are read or written. `M` is the type of a map's keys.
    pub(super) fn note_use<M, V>(&mut self) -> Result<()>
    where
        M: Serialize + DeserializeOwned,
        V: DeserializeOwned,
    {
        let noted = self.inventory.note_use::<M, V>(self.kind, self.name);
        noted.map_err(|error| in_state(self.name, error))
    }

    /// What all the entries begin with. It is itself the entry of a value, or of a list's length.
    pub(super) fn prefix(&self) -> Result<Vec<u8>> {
        self.key.state_entry(self.kind, self.name)
    }

    /// The entry for a list's index or a map's key.
    pub(super) fn entry<M: Serialize>(&self, within: &M) -> Result<Vec<u8>> {
        let mut entry = self.prefix()?;
        codec::encode(within, &mut entry).map_err(|error| in_state(self.name, error))?;
        Ok(entry)
    }

    pub(super) fn get<V: DeserializeOwned>(&mut self, entry: &[u8]) -> Result<Option<V>> {
        let Some(stored) = self.table.get(entry)? else {
            return Ok(None);
        };
        let value = codec::decode(stored).map_err(|error| in_state(self.name, error))?;
        Ok(Some(value))
    }

    pub(super) fn put<V: Serialize>(&mut self, entry: &[u8], value: &V) -> Result<()> {
        self.expiry.note_write(self.table, self.key)?;
        let stored = self.table.put(entry, value);
        stored.map_err(|error| in_state(self.name, error))
    }

    pub(super) fn remove(&mut self, entry: &[u8]) -> Result<()> {
        self.table.remove(entry)
    }

    /// Visits what follows the prefix in each entry's key, and the value.
    pub(super) fn scan(&self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let prefix = self.prefix()?;
        let scanned = scan_prefix(self.table.view(), &prefix, |entry, value| {
            visit(&entry[prefix.len()..], value)
        });
        scanned.map_err(|error| in_state(self.name, error))
    }

    pub(super) fn is_empty(&self) -> Result<bool> {
        let prefix = self.prefix()?;
        Ok(self.table.entries(&prefix, &prefix, 1)?.is_empty())
    }

    pub(super) fn clear(&mut self) -> Result<()> {
        let prefix = self.prefix()?;
        self.table.remove_all(&prefix)
    }
}

fn in_state(name: &str, error: Error) -> Error {
    error.context(format!("state {name:?}"))
}
