//! Which checkpoint a start goes on from.
//!
//! The `catalog` says what a location holds, and a `pointer` may name a checkpoint elsewhere. The one
//! that is chosen is checked and read as a [`RestoredCheckpoint`], with the `seeks` that came after
//! it. Nothing here changes a location.

mod catalog;
mod pointer;
mod restored;
mod seeks;

pub(super) use catalog::Catalog;
pub use catalog::list;
use pointer::Pointer;
pub use restored::RestoredCheckpoint;
use seeks::Seeks;

use super::{Checkpoints, CompletedCheckpoint};
use crate::{
    Error, ErrorKind, Result,
    config::Setting,
    storage::{Directory, Name},
};

/// Who knows which checkpoint is the last.
#[derive(Debug, Clone, Copy)]
pub(super) enum Authority<'a> {
    /// The storage: the last is the newest whole one there.
    Storage,
    /// A transactional sink, with the name in its last commit.
    Sink(Option<&'a str>),
}

/// What a location held at one moment, with what the user has asked to start from.
pub(super) struct Recovery {
    directory: Directory,
    catalog: Catalog,
    pointer: Option<Pointer>,
}

impl Recovery {
    /// Reads a location that has been claimed.
    pub(super) async fn read(settings: &Checkpoints, directory: &Directory) -> Result<Self> {
        let catalog = Catalog::read(directory).await?;
        Self::new(settings, directory.clone(), catalog)
    }

    /// Reads a location where another job may be running, or that may not exist yet.
    pub(super) async fn look(settings: &Checkpoints) -> Result<Self> {
        settings.validate()?;
        let directory = Directory::new(settings.backend().storage()?);
        let catalog = match Catalog::read(&directory).await {
            // The first claim makes the folder.
            Err(error) if error.kind() == ErrorKind::NotFound => Catalog::default(),
            catalog => catalog?,
        };
        Self::new(settings, directory, catalog)
    }

    fn new(settings: &Checkpoints, directory: Directory, catalog: Catalog) -> Result<Self> {
        let mut pointer = None;
        if let Some(text) = settings.pointer_to_restore() {
            pointer = Some(Pointer::parse(text, settings.backend(), &directory)?);
        }
        Ok(Self {
            directory,
            catalog,
            pointer,
        })
    }

    pub(super) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Refuses to start a job, afresh or from a savepoint, under a transactional id that has
    /// committed the checkpoint `marker` for another.
    pub(super) async fn check_new_start(&self, marker: &str) -> Result<()> {
        let authority = Authority::Sink(Some(marker));
        // Otherwise a copy of this job has started meanwhile, and `marker` may be out of date.
        if self.catalog.entries().is_empty() || self.pointer_to_adopt(authority).is_some() {
            self.choose(authority).await?;
        }
        Ok(())
    }

    /// The checkpoint to restore, with all its files checked. `None` only for a new job.
    pub(super) async fn choose(
        &self,
        authority: Authority<'_>,
    ) -> Result<Option<RestoredCheckpoint>> {
        if let Some(pointer) = self.pointer_to_adopt(authority) {
            return self.adopt(pointer, authority).await.map(Some);
        }
        if self.is_new(authority) {
            tracing::debug!("the location has no checkpoint, so the job is new");
            return Ok(None);
        }
        let Authority::Sink(marker) = authority else {
            return Ok(Some(
                self.newest_whole().await?.moved_by(self.catalog.seeks()),
            ));
        };
        tracing::debug!(
            ?marker,
            "the sink's last commit decides which checkpoint is restored"
        );
        match self.named_by_sink(marker).await {
            Ok(restored) => Ok(Some(restored.moved_by(self.catalog.seeks()))),
            Err(error) if error.kind() == ErrorKind::CorruptState => {
                Err(error.context("can't go on exactly once"))
            }
            Err(error) => Err(error),
        }
    }

    async fn named_by_sink(&self, marker: Option<&str>) -> Result<RestoredCheckpoint> {
        let checkpoint = match marker {
            Some(marker) => self.committed(marker)?,
            None => self.never_committed()?,
        };
        RestoredCheckpoint::check(&self.directory, checkpoint, None).await
    }

    /// The checkpoint that [`choose`](Self::choose) gives if no file is damaged, and no sink knows
    /// of a later commit.
    pub(super) async fn likeliest(&self) -> Result<Option<RestoredCheckpoint>> {
        if let Some(pointer) = self.pointer_to_adopt(Authority::Storage) {
            let (checkpoint, seeks) = pointer.load().await?;
            let origin = Some(pointer.canonical());
            let adopted = RestoredCheckpoint::unchecked(pointer.directory(), checkpoint, origin);
            return Ok(Some(adopted.moved_by(&seeks)));
        }
        let Some(newest) = self.catalog.completed().next_back() else {
            return Ok(None);
        };
        let newest = RestoredCheckpoint::unchecked(&self.directory, newest.clone(), None);
        Ok(Some(newest.moved_by(self.catalog.seeks())))
    }

    /// The pointer to start from, unless the job's last checkpoint already descends from it.
    fn pointer_to_adopt(&self, authority: Authority<'_>) -> Option<&Pointer> {
        let pointer = self.pointer.as_ref()?;
        let last = match authority {
            Authority::Sink(Some(marker)) => {
                self.entry(marker).and_then(|entry| entry.as_ref().ok())
            }
            _ => self.catalog.completed().next_back(),
        };
        if let Some(last) = last
            && last.metadata().origin == Some(pointer.canonical())
        {
            return None;
        }
        Some(pointer)
    }

    fn is_new(&self, authority: Authority<'_>) -> bool {
        self.catalog.entries().is_empty()
            && self.catalog.floor().is_none()
            && !matches!(authority, Authority::Sink(Some(_)))
    }

    fn entry(&self, marker: &str) -> Option<&Result<CompletedCheckpoint>> {
        self.catalog.entries().get(&Name::parse(marker)?)
    }

    async fn adopt(
        &self,
        pointer: &Pointer,
        authority: Authority<'_>,
    ) -> Result<RestoredCheckpoint> {
        let (checkpoint, seeks) = pointer.load().await?;
        let origin = pointer.canonical();
        if let Authority::Sink(Some(marker)) = authority
            && marker != checkpoint.marker()
        {
            let message = format!(
                "the sink's last commit is checkpoint {marker:?}, not the one at {origin}: to start \
                 from there, give the sink a new transactional id"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        tracing::debug!(
            origin,
            "starting from the checkpoint that `restore_from` names"
        );
        let adopted = RestoredCheckpoint::check(pointer.directory(), checkpoint, Some(origin));
        Ok(adopted.await?.moved_by(&seeks))
    }

    /// Falling back only repeats records, which a sink has to expect anyway unless it has committed
    /// or published them.
    async fn newest_whole(&self) -> Result<RestoredCheckpoint> {
        let mut damage: Vec<Error> = Vec::new();
        let floor = self.catalog.floor();
        let mut problem = "no whole checkpoint is left".to_owned();
        for (name, entry) in self.catalog.entries().iter().rev() {
            if let Some(floor) = floor
                && *name < floor
            {
                problem = format!(
                    "checkpoint {} can't be restored, and a sink has published its records, which an \
                     older one would repeat",
                    floor.id
                );
                break;
            }
            let checked = match entry.clone() {
                Ok(checkpoint) if !self.catalog.is_completed(&checkpoint) => continue,
                Ok(checkpoint) => {
                    RestoredCheckpoint::check(&self.directory, checkpoint, None).await
                }
                Err(error) => Err(error),
            };
            match checked {
                Ok(restored) => {
                    for error in damage {
                        let id = restored.checkpoint().id();
                        tracing::warn!(
                            "{error:#}; falling back to checkpoint {id}, so the records after it \
                             are read again"
                        );
                    }
                    return Ok(restored);
                }
                Err(error) if error.kind() == ErrorKind::CorruptState => damage.push(error),
                Err(error) => return Err(error),
            }
        }
        let reasons: String = damage.iter().map(|error| format!("{error:#}; ")).collect();
        let message = format!(
            "{reasons}{problem}: restore {} from a backup, start from a savepoint, or start afresh at \
             another location, which writes every record again",
            self.directory.location()
        );
        Err(Error::new(ErrorKind::CorruptState, message))
    }

    fn committed(&self, marker: &str) -> Result<CompletedCheckpoint> {
        let newest_completed = self.catalog.completed().next_back();
        let newest = newest_completed
            .map(CompletedCheckpoint::name)
            .max(self.catalog.floor());
        if let Some(name) = Name::parse(marker)
            && let Some(newest) = newest
            && newest > name
        {
            let message = format!(
                "the sink's last commit is checkpoint {name}, but the later {newest} was completed: \
                 this transactional id is not the one that the job last had, so give it that one, or a \
                 new one"
            );
            return Err(Error::new(ErrorKind::CorruptState, message));
        }
        self.entry(marker).cloned().unwrap_or_else(|| {
            let message = format!(
                "the sink's last commit is checkpoint {marker:?}, which is missing from {}, so the \
                 transactional id has been used with other checkpoints: to go on with that job, give \
                 it its own location; to start a new job, which writes every record again, take a new \
                 transactional id",
                self.directory.location()
            );
            Err(Error::new(ErrorKind::CorruptState, message))
        })
    }

    /// Until its first commit, a job stores only checkpoints that cover no transaction.
    fn never_committed(&self) -> Result<CompletedCheckpoint> {
        if let Some((name, entry)) = self.catalog.entries().last_key_value()
            && self.catalog.last_committed() < Some(*name)
            && self.catalog.floor() <= Some(*name)
        {
            let checkpoint = entry.clone()?;
            if !checkpoint.metadata().provisional {
                return Ok(checkpoint);
            }
        }
        let allow = Setting::new("allow_changed_destination");
        let message = format!(
            "the sink knows of no commit, but this job has made one: if the transactional id has \
             changed, go back to the old one; if the sink's progress was deleted, take a new id and \
             use {allow}, which may repeat the records of the last transaction"
        );
        Err(Error::new(ErrorKind::CorruptState, message))
    }
}
