//! A group whose members share a [`MemoryStream`](super::MemoryStream): its coordinator and its rows.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use connector_base::{
    Error, ErrorKind, Result,
    source::{Member, Row, Rows, Split, SplitOwner},
};
use tokio::time::Instant;

use super::{MemorySource, MemoryStream, transaction::Transaction};

const HEARTBEAT: Duration = Duration::from_millis(100);

/// The coordinator of the jobs that [share](connector_base::Pipeline::share) a
/// [`MemoryStream`] under one name. It spreads the splits evenly, and moves one only once its owner
/// has released it or fallen silent. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct MemoryGroup(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// When each member was last heard from, by name.
    members: BTreeMap<String, Instant>,
    owners: BTreeMap<usize, String>,
    /// Each split's position, with its note.
    rows: BTreeMap<usize, (usize, String)>,
    disconnected: BTreeSet<String>,
}

impl MemoryGroup {
    /// How long a member may be silent before its splits go to the others, on Tokio's clock.
    pub const SESSION: Duration = Duration::from_secs(10);

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no call of the group has panicked")
    }

    /// The splits of the member with this name.
    pub fn splits_of(&self, member: &str) -> Vec<usize> {
        self.lock().splits_of(member)
    }

    /// The stored position of a split, which is the number of its records that have been read.
    pub fn position(&self, split: usize) -> Option<usize> {
        self.lock().rows.get(&split).map(|(position, _)| *position)
    }

    /// Stores a position with no note, as a consumer of another library would.
    pub fn set_position(&self, split: usize, position: usize) {
        self.lock().rows.insert(split, (position, String::new()));
    }

    /// Fails each request of the member with this name, which goes on running. To the group, it
    /// is frozen.
    pub fn disconnect(&self, member: &str) {
        self.lock().disconnected.insert(member.to_owned());
    }

    /// Undoes [`disconnect`](Self::disconnect).
    pub fn reconnect(&self, member: &str) {
        self.lock().disconnected.remove(member);
    }

    /// The state as a request of `member` finds it. A member whose session has ended loses its splits.
    fn request(&self, member: &Member) -> Result<MutexGuard<'_, State>> {
        let mut state = self.lock();
        if state.disconnected.contains(member.name()) {
            let message = "the group can't be reached";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        state
            .members
            .retain(|_, heard| heard.elapsed() < Self::SESSION);
        state.free_abandoned_splits();
        if !state.members.contains_key(member.name()) {
            member.assignment().lose_all();
        }
        Ok(state)
    }
}

impl State {
    fn splits_of(&self, member: &str) -> Vec<usize> {
        let own = self.owners.iter().filter(|(_, owner)| *owner == member);
        own.map(|(split, _)| *split).collect()
    }

    fn free_abandoned_splits(&mut self) {
        self.owners
            .retain(|_, owner| self.members.contains_key(owner));
    }

    /// Takes in what `member` has released, and brings it closer to its part of the `splits`.
    fn heartbeat(&mut self, member: &Member, splits: usize) {
        let name = member.name();
        let assignment = member.assignment();
        self.members.insert(name.to_owned(), Instant::now());
        let held = assignment.held();
        self.owners
            .retain(|split, owner| owner != name || held.contains(&split.to_string()));

        let members = self.members.len();
        let rank = self
            .members
            .keys()
            .take_while(|other| *other != name)
            .count();
        let part = splits / members + usize::from(rank < splits % members);
        let own = self.splits_of(name);
        for split in own.iter().skip(part) {
            assignment.revoke(&split.to_string());
        }
        let free = (0..splits).filter(|split| !self.owners.contains_key(split));
        for split in Vec::from_iter(free.take(part.saturating_sub(own.len()))) {
            self.owners.insert(split, name.to_owned());
            assignment.assign(&split.to_string());
        }
    }

    /// Like Kafka, it doesn't ask whose split a row is. A position that goes back fails the job.
    fn store(&mut self, row: &Row<MemorySource>) -> Result<()> {
        let split = *row.split().details();
        let position = *row.split().position();
        match self.rows.insert(split, (position, row.note().to_owned())) {
            Some((before, _)) if before > position => {
                let message = format!("split {split} has gone back from {before} to {position}");
                Err(Error::new(ErrorKind::Other, message))
            }
            _ => Ok(()),
        }
    }
}

/// One member's connection to its group.
pub(super) struct Owner {
    stream: MemoryStream,
    group: MemoryGroup,
    member: Member,
}

impl Owner {
    pub(super) fn new(stream: MemoryStream, member: Member) -> Self {
        Self {
            group: stream.group(member.group()),
            stream,
            member,
        }
    }

    fn heartbeat(&self) -> Result<()> {
        let splits = self.stream.splits();
        let mut state = self.group.request(&self.member)?;
        state.heartbeat(&self.member, splits);
        Ok(())
    }
}

#[async_trait]
impl SplitOwner<MemorySource> for Owner {
    async fn run(&self) -> Result<Infallible> {
        loop {
            self.heartbeat()?;
            let released = self.member.assignment().released();
            // The next heartbeat is due either way.
            let _ = tokio::time::timeout(HEARTBEAT, released).await;
        }
    }

    async fn read(&self, rows: &mut Rows<MemorySource>) -> Result<()> {
        let state = self.group.request(&self.member)?;
        for (split, (position, note)) in &state.rows {
            let split = Split::new(split.to_string(), *split, *position);
            rows.add(split, Some(note.as_str()));
        }
        Ok(())
    }

    async fn write(&self, rows: &[Row<MemorySource>]) -> Result<()> {
        let mut state = self.group.request(&self.member)?;
        for row in rows.iter().filter(|row| row.is_current()) {
            state.store(row)?;
        }
        Ok(())
    }

    async fn leave(&self) -> Result<()> {
        let mut state = self.group.request(&self.member)?;
        state.members.remove(self.member.name());
        state.free_abandoned_splits();
        Ok(())
    }

    async fn check_transaction(&self, transaction: &Arc<dyn Any + Send + Sync>) -> Result<()> {
        Transaction::of(transaction).map(drop)
    }

    /// The records are published with the rows, which is what the commit that follows would do.
    async fn write_in(
        &self,
        transaction: &Arc<dyn Any + Send + Sync>,
        rows: &[Row<MemorySource>],
    ) -> Result<()> {
        let mut state = self.group.request(&self.member)?;
        if !rows.iter().all(Row::is_current) {
            let message = "the group has fenced this member";
            return Err(Error::new(ErrorKind::Aborted, message));
        }
        for row in rows {
            state.store(row)?;
        }
        Transaction::of(transaction)?.publish();
        Ok(())
    }
}
