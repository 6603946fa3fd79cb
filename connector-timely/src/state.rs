//! Operators' state: how it joins a checkpoint, and how it is stored.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt,
    rc::Rc,
};

use bytes::{Buf, BufMut};
use connector_base::{Bytes, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;

/// What the stored name of every hook starts with.
const HOOKS: &str = "timely/";
/// The kind of hook that a keyed step has, and an operator of the user's own.
pub(crate) const OPERATOR: &str = "operator";
/// The kind of hook whose parts are all restored to every worker, whatever their routes.
pub(crate) const COMMON: &str = "common";
/// The kind of hook that keeps where each worker of a sink writes.
pub(crate) const DESTINATION: &str = "destination";

/// The parts of each hook, by its stored name.
pub(crate) type States = BTreeMap<String, Vec<StatePart>>;

pub(crate) fn stored_name(kind: &str, name: &str) -> String {
    format!("{HOOKS}{kind}/{name}")
}

pub(crate) fn is_hook(stored_name: &str) -> bool {
    stored_name.starts_with(HOOKS)
}

/// Those of the `stored_names` that belong to operators of the user's own. A keyed step differs from
/// them in that it has a common hook as well, except in its format version 1.
pub(crate) fn own_operators<'a>(stored_names: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    let stored_names: BTreeSet<_> = stored_names.collect();
    let prefix = stored_name(OPERATOR, "");
    let mut own = BTreeSet::new();
    for &stored in &stored_names {
        if let Some(name) = stored.strip_prefix(&prefix)
            && !stored_names.contains(stored_name(COMMON, name).as_str())
        {
            own.insert(stored.to_owned());
        }
    }
    own
}

/// Each worker's share of restored `states`.
pub(crate) fn deal(states: States, workers: usize) -> Vec<States> {
    let mut shares = vec![States::new(); workers];
    for (name, parts) in states {
        if name.starts_with(&stored_name(COMMON, "")) {
            for share in &mut shares {
                share.insert(name.clone(), parts.clone());
            }
            continue;
        }
        for part in parts {
            let worker = (part.route % workers as u64) as usize;
            shares[worker].entry(name.clone()).or_default().push(part);
        }
    }
    shares
}

/// A piece of an operator's state that stays together when the number of workers changes.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatePart {
    route: u64,
    bytes: Bytes,
}

impl StatePart {
    /// A part that a restore gives to worker `route % workers`, as timely's `Exchange` does with a
    /// record of that route. Several parts may have one route.
    pub fn new(route: u64, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { route, bytes }
    }

    /// The route.
    pub fn route(&self) -> u64 {
        self.route
    }

    /// The state.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl fmt::Debug for StatePart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StatePart({}, {} bytes)", self.route, self.bytes.len())
    }
}

/// Puts the state of an operator of your own in the job's checkpoints. From [`Context::hook`](crate::Context::hook).
///
/// The operator must [`save`](Self::save) each time that its input frontier passes an
/// [epoch](crate::Time::epoch), and keep input of a later epoch aside until then. Every checkpoint
/// waits for it. [`Context::keyed`](crate::Context::keyed) does all this for you.
///
/// Start from [`take_restored`](Self::take_restored). Keep no capability behind the input: hold one
/// at the [`meet`](crate::Time::meet) of the frontier, and keep open windows in state. An operator
/// that lags behind its input, or doesn't save, stops the job, which then warns every 30 seconds.
#[derive(Debug, Clone)]
pub struct StateHook(Rc<RefCell<Hooked>>);

#[derive(Debug)]
struct Hooked {
    /// `None` once the operator has taken them.
    restored: Option<Vec<StatePart>>,
    /// The dataflow was built from a checkpoint that had parts for this hook.
    had_parts: bool,
    /// The operator takes restored parts again if they are replaced.
    is_reloadable: bool,
    saved: Option<(u64, Vec<StatePart>)>,
    is_stored: bool,
}

impl StateHook {
    pub(crate) fn new(restored: Vec<StatePart>, is_stored: bool) -> Self {
        Self(Rc::new(RefCell::new(Hooked {
            had_parts: !restored.is_empty(),
            restored: Some(restored),
            is_reloadable: false,
            saved: None,
            is_stored,
        })))
    }

    /// The restored parts that belong on this worker. A second call gives none.
    pub fn take_restored(&self) -> Vec<StatePart> {
        self.0.borrow_mut().restored.take().unwrap_or_default()
    }

    /// Promises to take the restored parts again whenever the hook [has some](Self::has_restored).
    pub(crate) fn reloadable(self) -> Self {
        self.0.borrow_mut().is_reloadable = true;
        self
    }

    /// Whether there are restored parts, or an empty list of them, that haven't been taken.
    pub(crate) fn has_restored(&self) -> bool {
        self.0.borrow().restored.is_some()
    }

    /// Puts in the parts of another checkpoint. It fails if the operator has started from others.
    pub(crate) fn replace_restored(&self, parts: Vec<StatePart>) -> Result<()> {
        let mut hooked = self.0.borrow_mut();
        if hooked.is_reloadable || hooked.restored.is_some() {
            hooked.restored = Some(parts);
        } else if hooked.had_parts || !parts.is_empty() {
            return Err(changed_during_start());
        }
        Ok(())
    }

    /// Whether saved parts are stored. If not, as in a job with no checkpoints, save none.
    pub fn is_stored(&self) -> bool {
        self.0.borrow().is_stored
    }

    /// Gives this worker's whole state, as of all input up to and including `epoch`.
    ///
    /// Once the input frontier is empty, pass `u64::MAX`: that state stands for all later epochs.
    pub fn save(&self, epoch: u64, parts: Vec<StatePart>) {
        self.0.borrow_mut().saved = Some((epoch, parts));
    }

    pub(crate) fn has_saved(&self, epoch: u64) -> bool {
        let hooked = self.0.borrow();
        matches!(hooked.saved, Some((saved, _)) if saved >= epoch)
    }

    pub(crate) fn take_saved(&self) -> Vec<StatePart> {
        match &mut self.0.borrow_mut().saved {
            Some((u64::MAX, parts)) => parts.clone(),
            saved => saved.take().map(|(_, parts)| parts).unwrap_or_default(),
        }
    }

    pub(crate) fn stop_storing(&self) {
        self.0.borrow_mut().is_stored = false;
    }
}

/// The error of an operator that can't go on to the checkpoint which the claim has found.
pub(crate) fn changed_during_start() -> Error {
    let message = "another copy of the job changed it while this one was starting, and has now been \
                   stopped; nothing is lost, so start this one again";
    Error::new(ErrorKind::Unavailable, message)
}

/// A version byte, and then each part's route, length and bytes. Numbers are 64-bit big-endian.
pub(crate) fn encode(parts: &[StatePart]) -> Vec<u8> {
    let size: usize = parts.iter().map(|part| 16 + part.bytes.len()).sum();
    let mut stored = Vec::with_capacity(1 + size);
    stored.put_u8(VERSION);
    for part in parts {
        stored.put_u64(part.route);
        stored.put_u64(part.bytes.len() as u64);
        stored.put_slice(&part.bytes);
    }
    stored
}

pub(crate) fn decode(mut stored: Bytes) -> Result<Vec<StatePart>> {
    let damaged = || {
        let message = "it is cut short; restore an earlier checkpoint";
        Error::new(ErrorKind::CorruptState, message)
    };
    check_version(stored.try_get_u8().map_err(|_| damaged())?, VERSION)?;
    let mut parts = Vec::new();
    while stored.has_remaining() {
        let route = stored.try_get_u64().map_err(|_| damaged())?;
        let size = stored.try_get_u64().map_err(|_| damaged())?;
        if size > stored.len() as u64 {
            return Err(damaged());
        }
        parts.push(StatePart::new(route, stored.split_to(size as usize)));
    }
    Ok(parts)
}

pub(crate) fn check_version(stored: u8, known: u8) -> Result<()> {
    if stored == known {
        return Ok(());
    }
    let message = format!(
        "it has format version {stored}, and this release reads {known}; \
         use the release that wrote it, or a later one"
    );
    Err(Error::new(ErrorKind::CorruptState, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] =
        b"\x01\0\0\0\0\0\0\x01\x02\0\0\0\0\0\0\0\x02hi\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

    #[test]
    fn version_1_is_written_and_read() {
        let parts = [StatePart::new(258, "hi"), StatePart::new(0, "")];
        assert_eq!(encode(&parts), VERSION_1);
        assert_eq!(decode(VERSION_1.into()).unwrap(), parts);
    }

    #[test]
    fn a_newer_or_torn_form_is_refused() {
        let torn = [0, 5, 12, 18].map(|length| &VERSION_1[..length]);
        for stored in torn.into_iter().chain([&b"\x02"[..]]) {
            let error = decode(stored.into()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::CorruptState);
        }
    }
}
