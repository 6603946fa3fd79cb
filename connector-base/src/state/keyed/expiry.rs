//! Drops the state of keys that haven't been written for their time to live.
//!
//! A key has the time of its last write, and one timer that is no later. A write moves only the time,
//! and a timer that finds it moved follows it. Neither holds the time to live, so a new one applies to
//! restored state too.

use std::time::Duration;

use super::{
    KeyGroups,
    entry::{EncodedKey, Kind},
    table::Table,
    timers::Timers,
};
use crate::{Result, Timestamp, state::codec};

/// Stands for a write at a time that isn't known. The key's life begins once there is a time.
const UNKNOWN: Timestamp = Timestamp::from_millis(i64::MIN);
const MILLISECOND: Duration = Duration::from_millis(1);

/// How long a key's state is kept after it was last written. A `Duration` converts to event time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeToLive {
    duration: Duration,
    is_on_clock: bool,
}

impl TimeToLive {
    /// Until the watermark is `duration` past the event time of the write. An element with no event
    /// time fails the job.
    pub fn event_time(duration: Duration) -> Self {
        Self {
            duration,
            is_on_clock: false,
        }
    }

    /// Until the system's clock is `duration` past the write. That goes on while the job is down.
    pub fn clock(duration: Duration) -> Self {
        Self {
            duration,
            is_on_clock: true,
        }
    }

    pub(in crate::state) fn duration(self) -> Duration {
        self.duration
    }

    pub(in crate::state) fn is_on_clock(self) -> bool {
        self.is_on_clock
    }
}

impl From<Duration> for TimeToLive {
    fn from(duration: Duration) -> Self {
        Self::event_time(duration)
    }
}

pub(super) struct Expiry {
    time_to_live: Option<TimeToLive>,
    timers: Timers,
    /// The time to note at the present call's first write.
    call_time: Option<Timestamp>,
}

impl Expiry {
    pub(super) fn new(groups: KeyGroups) -> Self {
        Self {
            time_to_live: None,
            timers: Timers::new(Kind::Expiry, groups),
            call_time: None,
        }
    }

    #[inline]
    pub(super) fn time_to_live(&self) -> Option<TimeToLive> {
        self.time_to_live
    }

    pub(super) fn set_time_to_live(&mut self, time_to_live: TimeToLive) {
        self.time_to_live = Some(time_to_live);
    }

    pub(super) fn timers(&mut self) -> &mut Timers {
        &mut self.timers
    }

    /// A time before which no state expires, or `None` if none ever does.
    pub(super) fn earliest(&self) -> Option<Timestamp> {
        Some(self.timers.earliest()? + self.time_to_live?.duration)
    }

    /// Takes in the event time and the clock's time of a call that may write.
    #[inline]
    pub(super) fn begin_call(&mut self, event_time: Option<Timestamp>, clock: Option<Timestamp>) {
        if let Some(time_to_live) = self.time_to_live {
            let time = if time_to_live.is_on_clock {
                clock
            } else {
                event_time
            };
            self.call_time = Some(time.unwrap_or(UNKNOWN));
        }
    }

    #[inline]
    pub(super) fn note_write(&mut self, table: &mut Table, key: &EncodedKey) -> Result<()> {
        match self.call_time.take() {
            Some(time) => self.renew(table, key, time),
            None => Ok(()),
        }
    }

    /// Takes in a key whose state was stored when the step had no time to live.
    pub(super) fn adopt(&mut self, table: &mut Table, key: &EncodedKey) -> Result<()> {
        self.renew(table, key, UNKNOWN)
    }

    fn renew(&mut self, table: &mut Table, key: &EncodedKey, time: Timestamp) -> Result<()> {
        let entry = key.prefix(Kind::Written);
        match last_write(table, &entry)? {
            Some(written) if written >= time => return Ok(()),
            Some(_) => {}
            None => self.timers.set(table, key, time, &[])?,
        }
        table.put(&entry, &time)
    }

    /// Looks at one key that may have expired by `reached`, and says whether there was one. The
    /// present time is `now`, and `key` is used as a buffer.
    pub(super) fn expire_next(
        &mut self,
        table: &mut Table,
        reached: Timestamp,
        now: Timestamp,
        key: &mut EncodedKey,
    ) -> Result<bool> {
        let Some(time_to_live) = self.time_to_live else {
            return Ok(false);
        };
        let until = reached - time_to_live.duration;
        let Some(time) = self.timers.pop(table, until, key, &mut Vec::new())? else {
            return Ok(false);
        };
        let entry = key.prefix(Kind::Written);
        match last_write(table, &entry)? {
            Some(UNKNOWN) => {
                let written = now.max(UNKNOWN + MILLISECOND);
                table.put(&entry, &written)?;
                self.timers.set(table, key, written, &[])?;
            }
            Some(written) if written > time => self.timers.set(table, key, written, &[])?,
            _ => {
                table.remove(&entry)?;
                for kind in Kind::NAMED {
                    table.remove_all(&key.prefix(kind))?;
                }
            }
        }
        Ok(true)
    }
}

fn last_write(table: &mut Table, entry: &[u8]) -> Result<Option<Timestamp>> {
    table.get(entry)?.map(codec::decode).transpose()
}
