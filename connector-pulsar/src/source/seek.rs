//! Finds the position that a seek moves a partition to, and spells a position for one.

use connector_base::{
    Error, ErrorKind, Result,
    source::{SeekTarget, Split},
};
use tokio::time::timeout;

use super::{
    PulsarPartition, PulsarPosition, PulsarSource, client::Session, position::Next, range::Range,
};
use crate::{
    id::{EntryId, MessageId},
    topic::Topic,
    wire::{Consumer, Delivery, Entry, decode_entry},
};

/// The next message to read if its id is known, and else what it follows.
pub(super) fn next_position(position: &PulsarPosition) -> String {
    match (position.message_id(), position.next) {
        (Some(id), _) => format!("{}{id}", SeekTarget::AFTER),
        (None, Some(Next::InEntry)) => position.entry.to_string(),
        (None, _) => match position.unfinished().not_before {
            Some(time) => time.to_string(),
            None => "earliest".to_owned(),
        },
    }
}

/// Gives `split` at `target`, or `None` if its topic has left the source's pattern.
pub(super) async fn seek(
    session: &Session,
    split: &Split<PulsarSource>,
    target: &SeekTarget,
) -> Result<Option<Split<PulsarSource>>> {
    match find(session, split, target).await {
        Ok(position) => Ok(Some(Split::new(split.name(), PulsarPartition, position))),
        Err(error)
            if matches!(target, SeekTarget::Start(_)) && session.is_deleted_match(&error) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

async fn find(
    session: &Session,
    split: &Split<PulsarSource>,
    target: &SeekTarget,
) -> Result<PulsarPosition> {
    let partition = Topic::parse(split.name())?;
    let text = match target {
        SeekTarget::Start(start) => {
            let range = Range::ask(&session.consumers, &session.source, &partition).await?;
            return range.position_of(*start).await;
        }
        SeekTarget::Position(text) => text,
    };
    let last_read = text.strip_prefix(SeekTarget::AFTER);
    let id: MessageId = last_read.unwrap_or(text).parse()?;
    let count = count_messages(session, &partition, id.entry_id()).await?;
    if id.batch_index().unwrap_or(0) >= count {
        let message = format!("message {id} doesn't exist: it was deleted, or was never written");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    if last_read.is_none() {
        return Ok(PulsarPosition::before(id));
    }
    Ok(match id.batch_index() {
        Some(index) if index + 1 < count => PulsarPosition::before(id.with_batch_index(index + 1)),
        _ => PulsarPosition::after(id.entry_id()),
    })
}

/// How many messages the entry `id` holds, which is 0 if the partition doesn't have it.
async fn count_messages(session: &Session, partition: &Topic, id: EntryId) -> Result<u32> {
    let consumers = &session.consumers;
    let (consumer, ends) = consumers.open_after(partition, id.previous()).await?;
    if id > ends.last || id <= ends.mark {
        return Ok(0);
    }
    let Ok(first) = timeout(consumers.cluster.timeout(), first_entry(&consumer)).await else {
        let message = format!("the broker didn't send entry {id} of {partition} in time");
        return Err(Error::new(ErrorKind::Unavailable, message));
    };
    let Some(entry) = first?.filter(|entry| entry.id == id) else {
        return Ok(0);
    };
    let (metadata, _) = decode_entry(&entry.bytes)?;
    Ok(metadata.num_messages_in_batch().max(1).unsigned_abs())
}

async fn first_entry(consumer: &Consumer) -> Result<Option<Entry>> {
    consumer.set_limit(usize::MAX);
    consumer.grant(1);
    loop {
        match consumer.take()? {
            Some(Delivery::Entry(entry)) => return Ok(Some(entry)),
            Some(Delivery::Terminated | Delivery::Overflowed) => return Ok(None),
            None => consumer.changed().await,
        }
    }
}
