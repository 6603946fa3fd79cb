//! All that a step has for its keys: the table, and what finds things in it or stands in for it.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    KeyGroups, KeyedSnapshot,
    decoded::AnyDecoded,
    entry::{self, EncodedKey, Kind},
    expiry::Expiry,
    inventory::Inventory,
    table::Table,
    timers::Timers,
};
use crate::{
    Result, Timestamp,
    state::{codec::malformed, store::KeyedStore},
};

pub(super) struct Contents {
    pub(super) table: Table,
    pub(super) timers: Timers,
    pub(super) clock_timers: Timers,
    pub(super) expiry: Expiry,
    pub(super) inventory: Inventory,
    /// The state of a step with windows or a join.
    pub(super) decoded: Option<Box<dyn AnyDecoded>>,
    /// A timer has had a tag or been on the clock, which version 1 of the stored form lacks.
    has_new_timers: bool,
    /// The restored keys have the times of their last writes.
    restored_expires: bool,
}

impl Contents {
    pub(super) fn new(name: &str, groups: KeyGroups, store: Box<dyn KeyedStore>) -> Self {
        Self {
            table: Table::new(store, groups),
            timers: Timers::new(Kind::Timer, groups),
            clock_timers: Timers::new(Kind::ClockTimer, groups),
            expiry: Expiry::new(groups),
            inventory: Inventory::new(name),
            decoded: None,
            has_new_timers: false,
            restored_expires: false,
        }
    }

    pub(super) fn has_new_timers(&self) -> bool {
        self.has_new_timers
    }

    pub(super) fn set_restored_expires(&mut self, expires: bool) {
        self.restored_expires = expires;
    }

    /// Sets a user's timer, in event time or on the clock.
    pub(super) fn set_timer(
        &mut self,
        kind: Kind,
        key: &EncodedKey,
        time: Timestamp,
        tag: &[u8],
    ) -> Result<()> {
        // A timer on the clock always has a tag.
        self.has_new_timers |= !tag.is_empty();
        let timers = match kind {
            Kind::ClockTimer => &mut self.clock_timers,
            _ => &mut self.timers,
        };
        timers.set(&mut self.table, key, time, tag)
    }

    /// How far event time must go for the timers that are set to fire, or `None` if there is none.
    pub(super) fn horizon(&self) -> Option<Timestamp> {
        let latest = self.timers.latest();
        match &self.decoded {
            // Such a key has a timer only for its first item, and runs out of items.
            Some(decoded) if latest.is_some() || !decoded.is_empty() => {
                Some(Timestamp::from_millis(i64::MAX))
            }
            _ => latest,
        }
    }

    pub(super) fn snapshot(&mut self) -> Result<KeyedSnapshot> {
        self.inventory.report_renames();
        let decoded = match &mut self.decoded {
            Some(decoded) => decoded.encode(&mut self.table)?,
            None => Vec::new(),
        };
        self.table.snapshot(decoded)
    }

    /// Takes in an entry from a checkpoint. Its user's key must be that of a `K`.
    pub(super) fn restore<K>(&mut self, entry: &[u8], value: &[u8]) -> Result<()>
    where
        K: Serialize + DeserializeOwned,
    {
        let group = entry::group_of(entry);
        let (kind, from_key_on) = entry::parse(entry).ok_or_else(malformed)?;
        self.inventory.add::<K>(kind, from_key_on, value)?;
        let key = self.inventory.last_key();

        if let Some(decoded) = &mut self.decoded {
            let is_taken = match kind {
                Kind::Value => decoded.restore(&mut self.table, group, key, value)?,
                // A decoded value knows the time of its own timer.
                Kind::Timer => self.table.is_in_memory(),
                _ => return Err(malformed()),
            };
            if is_taken {
                return Ok(());
            }
        }

        let expires = self.expiry.time_to_live().is_some();
        if !expires && matches!(kind, Kind::Written | Kind::Expiry) {
            // The time to live has been taken away, so nothing would keep these true or remove them.
            self.table.count_change(group);
            return Ok(());
        }
        if expires && !self.restored_expires && Kind::NAMED.contains(&kind) {
            let mut encoded = EncodedKey::default();
            encoded.set_encoded(key, group);
            self.expiry.adopt(&mut self.table, &encoded)?;
        }

        self.table.put_restored(entry, value)?;
        if let Some((time, _)) = entry::parse_timer(entry) {
            // Only a timer with a tag has a value.
            self.has_new_timers |= !value.is_empty();
            let timers = match kind {
                Kind::ClockTimer => &mut self.clock_timers,
                Kind::Expiry => self.expiry.timers(),
                _ => &mut self.timers,
            };
            timers.note(time, entry);
        }
        Ok(())
    }
}
