//! What a closed window gives.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// The result of one key's window. Its event time is the window's last millisecond.
///
/// As JSON it is `{"key": .., "start": MILLIS, "end": MILLIS, "value": ..}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window<K, A> {
    key: K,
    start: Timestamp,
    end: Timestamp,
    value: A,
}

impl<K, A> Window<K, A> {
    pub(super) fn new(key: K, start: Timestamp, end: Timestamp, value: A) -> Self {
        Self {
            key,
            start,
            end,
            value,
        }
    }

    /// The key of its elements.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The first time that is in it.
    pub fn start(&self) -> Timestamp {
        self.start
    }

    /// The first time that is after it.
    pub fn end(&self) -> Timestamp {
        self.end
    }

    /// What its elements were folded into.
    pub fn value(&self) -> &A {
        &self.value
    }

    /// The key and the value.
    pub fn into_parts(self) -> (K, A) {
        (self.key, self.value)
    }
}
