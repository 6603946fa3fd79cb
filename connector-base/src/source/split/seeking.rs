//! Asks the servers where a seek moves a snapshot's splits to.

use std::collections::BTreeSet;

use super::{Moves, Snapshot, SourceState};
use crate::{
    Error, ErrorKind, Result, SplitId,
    config::{Setting, quoted},
    host::SplitState,
    source::{
        connector::{SeekTarget, Start},
        erased::{AnyClient, NamedSource},
    },
};

/// How many names a refusal lists.
const NAMES_SHOWN: usize = 5;

/// What the user has asked a seek to do.
#[derive(Debug, Clone, Default)]
pub(crate) struct MoveRequest {
    /// Where all splits go that aren't in `splits`.
    pub(crate) start: Option<Start>,
    pub(crate) splits: Vec<(String, SeekTarget)>,
    pub(crate) resets_watermarks: bool,
}

/// A connected source, with those of the snapshot's splits that are its own.
struct Matched<'a> {
    named: &'a NamedSource,
    client: &'a AnyClient,
    splits: Vec<SplitState>,
}

pub(crate) async fn find_moves(
    sources: &[NamedSource],
    clients: &[AnyClient],
    snapshot: &Snapshot,
    request: &MoveRequest,
) -> Result<Moves> {
    let mut matched = Vec::new();
    for (named, client) in sources.iter().zip(clients) {
        let splits = own_splits(named, client, sources, snapshot).await?;
        matched.push(Matched {
            named,
            client,
            splits,
        });
    }
    let mut moves = Moves::new();
    let mut named_splits = BTreeSet::new();
    for (name, target) in &request.splits {
        let (source, split) = find_split(&matched, name)?;
        if !named_splits.insert(split.id.clone()) {
            return Err(refuse(format!("{} is given two positions", split.id)));
        }
        let added = source.seek(std::slice::from_ref(split), target, &mut moves);
        if added.await.map_err(|error| error.in_split(&split.id))? == 0 {
            let message = "it can't be moved, since its server no longer has it";
            return Err(Error::new(ErrorKind::NotFound, message).in_split(&split.id));
        }
    }
    if let Some(start) = request.start {
        let target = SeekTarget::Start(start);
        for source in &matched {
            let mut others = source.splits.clone();
            others.retain(|split| !named_splits.contains(&split.id));
            if !others.is_empty() {
                let added = source.seek(&others, &target, &mut moves).await;
                added.map_err(|error| error.context(&source.named.name))?;
            }
        }
    }
    if request.resets_watermarks {
        let mut reset: Vec<_> = moves.moved_splits().cloned().collect();
        if request.start.is_none() && request.splits.is_empty() {
            let all = matched.iter().flat_map(|source| &source.splits);
            reset.extend(all.map(|split| split.id.clone()));
        }
        moves.reset_watermarks(reset);
    }
    if moves.changed_splits().next().is_none() {
        let message = "none of the checkpoint's splits can be moved, since they are all gone";
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Ok(moves)
}

impl Matched<'_> {
    /// Adds the moves of `splits` to `moves`, and says how many they are.
    async fn seek(
        &self,
        splits: &[SplitState],
        target: &SeekTarget,
        moves: &mut Moves,
    ) -> Result<usize> {
        let Some(first) = splits.first() else {
            return Ok(0);
        };
        let moved = self.client.seek(splits, target).await?;
        let count = moved.len();
        let source = SourceState::of(&self.named.source);
        for split in moved {
            // The move is stored under the checkpoint's name for the source, which may be an old one.
            let id = SplitId::new(first.id.source(), split.id.name());
            moves.add(&source, id, split.details, split.position);
        }
        Ok(count)
    }
}

/// The splits that `named` covers, of the stored source that has its name or that its server recognizes.
async fn own_splits(
    named: &NamedSource,
    client: &AnyClient,
    all: &[NamedSource],
    snapshot: &Snapshot,
) -> Result<Vec<SplitState>> {
    let is_stored = snapshot.sources().contains_key(&*named.name);
    for (name, stored) in snapshot.sources() {
        let is_candidate = if is_stored {
            *name == *named.name
        } else {
            all.iter().all(|other| *name != *other.name)
        };
        if !is_candidate || stored.kind != named.source.kind() {
            continue;
        }
        if stored.format > named.source.format_version() {
            let message = format!(
                "the positions of {name:?} have format version {}, which is newer than this \
                 release's: use the release that wrote them",
                stored.format
            );
            return Err(Error::new(ErrorKind::CorruptState, message));
        }
        let mut covered = Vec::new();
        for split in snapshot.splits() {
            if split.id.source() == name && named.source.covers(split)? {
                covered.push(split.clone());
            }
        }
        if !covered.is_empty() && (is_stored || client.recognizes(&covered).await?) {
            return Ok(covered);
        }
    }
    let names: Vec<_> = snapshot.sources().keys().collect();
    Err(refuse(format!(
        "the checkpoint has no splits of the {} source {:?}; its sources are {names:?}. If it is one \
         of those, give it that name with {}",
        named.source.kind(),
        named.name,
        Setting::new("name")
    )))
}

fn find_split<'a, 'b>(
    sources: &'a [Matched<'b>],
    name: &str,
) -> Result<(&'a Matched<'b>, &'a SplitState)> {
    let mut found = Vec::new();
    for source in sources {
        let namesakes = source.splits.iter().filter(|split| split.id.name() == name);
        found.extend(namesakes.map(|split| (source, split)));
    }
    let name = quoted(name);
    match found[..] {
        [only] => Ok(only),
        [] => {
            let all = sources.iter().flat_map(|source| &source.splits);
            let some: Vec<_> = all.map(|split| split.id.name()).take(NAMES_SHOWN).collect();
            let message = format!(
                "the checkpoint has no split {name} in these sources; its splits have names like {some:?}"
            );
            Err(Error::new(ErrorKind::NotFound, message))
        }
        _ => Err(refuse(format!(
            "several sources have a split {name}: seek in one of them at a time"
        ))),
    }
}

fn refuse(message: String) -> Error {
    Error::new(ErrorKind::Config, message)
}
