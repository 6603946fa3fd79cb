//! Rows as DynamoDB's items, and changes as its expressions.
//!
//! The attributes are KCL's, and those that start with `connector` are ours. KCL keeps attributes
//! that it doesn't know when it moves a checkpoint. So `connectorCheckpoint` repeats the checkpoint
//! that our position and note were written with, and they count only while the two agree.

use std::{collections::HashMap, str::FromStr, time::Duration};

use aws_sdk_dynamodb::types::AttributeValue;
use connector_base::config::quoted;

use super::{
    connect::DURATIONS,
    row::{Change, Checkpoint, Holder, Leader, Lease, Progress},
};
use crate::api::Summary;

/// The version of our attributes.
const VERSION: u32 = 1;

pub(super) const KEY: &str = "leaseKey";
const SHARD_PREFIX: &str = "shardId-";

pub(super) type Item = HashMap<String, AttributeValue>;

/// How a table's keys name the shards of our stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Keys {
    /// A key is a shard's id.
    Plain,
    /// A key is this `account:stream:epoch`, a colon and a shard's id. KCL writes such keys for an
    /// application that reads several streams.
    OfStream(String),
}

impl Keys {
    /// The form that the table's `items` already use for `stream`.
    pub(super) fn of(items: &[Item], stream: &Summary) -> Result<Self, String> {
        let account = stream.arn.split(':').nth(4).unwrap_or_default();
        let name = format!("{account}:{}:", stream.name);
        let exact = format!("{name}{}", stream.created.as_millis() / 1000);
        let mut has_plain_keys = false;
        let mut streams = Vec::new();
        let leases = items.iter().filter(|item| is_lease(item));
        for key in leases.filter_map(|item| text(item, KEY)) {
            match key.rsplit_once(':') {
                Some((stream, shard)) if shard.starts_with(SHARD_PREFIX) => streams.push(stream),
                _ => has_plain_keys |= key.starts_with(SHARD_PREFIX),
            }
        }
        let has_stream_keys = !streams.is_empty();
        streams.retain(|stream| stream.starts_with(&name));
        streams.sort_unstable();
        streams.dedup();
        // KCL's user chooses the epoch, which need not be the time of the stream's creation.
        match streams[..] {
            [] if has_plain_keys || !has_stream_keys => Ok(Self::Plain),
            [] => Ok(Self::OfStream(exact)),
            [only] => Ok(Self::OfStream(only.to_owned())),
            _ if streams.contains(&exact.as_str()) => Ok(Self::OfStream(exact)),
            _ => Err(format!(
                "it has leases for {}, and none of these is {exact}: delete the rows of the \
                 streams that are gone",
                streams.join(" and ")
            )),
        }
    }

    pub(super) fn key(&self, shard: &str) -> AttributeValue {
        match self {
            Self::Plain => string(shard),
            Self::OfStream(stream) => string(format!("{stream}:{shard}")),
        }
    }

    fn shard<'a>(&self, key: &'a str) -> Option<&'a str> {
        let shard = match self {
            Self::Plain => key,
            Self::OfStream(stream) => key.strip_prefix(stream.as_str())?.strip_prefix(':')?,
        };
        shard.starts_with(SHARD_PREFIX).then_some(shard)
    }
}

fn string(text: impl Into<String>) -> AttributeValue {
    AttributeValue::S(text.into())
}

fn number(value: impl ToString) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

fn text<'a>(item: &'a Item, name: &str) -> Option<&'a str> {
    Some(item.get(name)?.as_s().ok()?.as_str())
}

fn parsed<T: FromStr>(item: &Item, name: &str) -> Result<Option<T>, String> {
    let Some(value) = item.get(name) else {
        return Ok(None);
    };
    match value.as_n().map(|digits| digits.parse()) {
        Ok(Ok(value)) => Ok(Some(value)),
        _ => Err(format!("its {name} isn't a whole number in range")),
    }
}

/// KCL 3 also keeps its leader, its workers' metrics and its migration's state in the table.
fn is_lease(item: &Item) -> bool {
    text(item, "entityType").is_none_or(|kind| kind == "LEASE")
}

/// The lock of KCL 3's leader, if `item` is that.
pub(super) fn leader(item: &Item) -> Option<Leader> {
    let millis = text(item, "leaseDuration").and_then(|millis| millis.parse().ok());
    let millis = millis.filter(|_| !item.contains_key("isReleased"));
    Some(Leader {
        duration: Duration::from_millis(millis.unwrap_or(0)).min(*DURATIONS.end()),
        worker: text(item, "ownerName")?.to_owned(),
        version: text(item, "recordVersionNumber")?.to_owned(),
    })
}

/// The lease that `item` holds, or `None` if it is no lease of our stream.
pub(super) fn lease(item: &Item, keys: &Keys) -> Result<Option<Lease>, String> {
    let key = text(item, KEY).unwrap_or_default();
    let Some(shard) = keys.shard(key).filter(|_| is_lease(item)) else {
        return Ok(None);
    };
    match read_lease(item, shard) {
        Ok(lease) => Ok(Some(lease)),
        Err(fault) => Err(format!("the row {} can't be read: {fault}", quoted(key))),
    }
}

fn read_lease(item: &Item, shard: &str) -> Result<Lease, String> {
    if let Some(version) = parsed::<u32>(item, "connectorVersion")?
        && version > VERSION
    {
        return Err(format!(
            "it has format version {version}, and this release reads {VERSION}; use the release \
             that wrote it, or a later one"
        ));
    }
    // KCL's counter is signed, which leaves ours room to grow.
    let counter = parsed::<i64>(item, "leaseCounter")?;
    let Some(Ok(counter)) = counter.map(u64::try_from) else {
        return Err("its leaseCounter is missing or negative".into());
    };
    let millis = parsed::<u64>(item, "connectorLeaseMillis")?;
    let mut parents = match item.get("parentShardId").map(AttributeValue::as_ss) {
        None => Vec::new(),
        Some(Ok(parents)) => parents.clone(),
        Some(Err(_)) => return Err("its parentShardId isn't a set of strings".into()),
    };
    parents.sort_unstable();
    Ok(Lease {
        shard: shard.to_owned(),
        parents,
        progress: read_progress(item)?,
        owner: text(item, "leaseOwner").map(str::to_owned),
        counter,
        duration: millis.map(|millis| Duration::from_millis(millis).min(*DURATIONS.end())),
        wanted_by: text(item, "connectorWantedBy").map(str::to_owned),
    })
}

fn read_progress(item: &Item) -> Result<Progress, String> {
    let is_sequence = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let checkpoint = match text(item, "checkpoint") {
        Some("TRIM_HORIZON") => Checkpoint::TrimHorizon,
        Some("LATEST") => Checkpoint::Latest,
        Some("AT_TIMESTAMP") => Checkpoint::AtTimestamp,
        Some("SHARD_END") => Checkpoint::ShardEnd,
        Some(sequence) if is_sequence(sequence) => Checkpoint::After {
            sequence: sequence.into(),
            sub_record: parsed(item, "checkpointSubSequenceNumber")?.unwrap_or(0),
        },
        Some(other) => return Err(format!("{} is not a checkpoint", quoted(other))),
        None => return Err("it has no checkpoint".into()),
    };
    if text(item, "connectorCheckpoint") != Some(tie(&checkpoint).as_str()) {
        return Ok(Progress::bare(checkpoint));
    }
    Ok(Progress {
        checkpoint,
        position: text(item, "connectorPosition").map(str::to_owned),
        note: text(item, "connectorNote").map(str::to_owned),
    })
}

/// The values of `checkpoint` and `checkpointSubSequenceNumber`.
fn spell(checkpoint: &Checkpoint) -> (&str, u32) {
    match checkpoint {
        Checkpoint::TrimHorizon => ("TRIM_HORIZON", 0),
        Checkpoint::Latest => ("LATEST", 0),
        Checkpoint::AtTimestamp => ("AT_TIMESTAMP", 0),
        Checkpoint::ShardEnd => ("SHARD_END", 0),
        Checkpoint::After {
            sequence,
            sub_record,
        } => (&**sequence, *sub_record),
    }
}

fn tie(checkpoint: &Checkpoint) -> String {
    let (sequence, sub_record) = spell(checkpoint);
    format!("{sequence}:{sub_record}")
}

/// Every attribute that goes with a checkpoint. One with no value is removed.
fn progress_attributes(progress: &Progress) -> [(&'static str, Option<AttributeValue>); 9] {
    let (sequence, sub_record) = spell(&progress.checkpoint);
    let tie = tie(&progress.checkpoint);
    [
        ("checkpoint", Some(string(sequence))),
        ("checkpointSubSequenceNumber", Some(number(sub_record))),
        ("connectorVersion", Some(number(VERSION))),
        ("connectorCheckpoint", Some(string(tie))),
        ("connectorPosition", progress.position.as_ref().map(string)),
        ("connectorNote", progress.note.as_ref().map(string)),
        // As in KCL, a checkpoint replaces one that was only prepared.
        ("pendingCheckpoint", None),
        ("pendingCheckpointSubSequenceNumber", None),
        ("pendingCheckpointState", None),
    ]
}

/// The item of a lease that nobody has held yet.
pub(super) fn new_item(lease: &Lease, keys: &Keys) -> Item {
    let mut attributes = vec![
        (KEY, keys.key(&lease.shard)),
        ("entityType", string("LEASE")),
        ("leaseCounter", number(lease.counter)),
        ("ownerSwitchesSinceCheckpoint", number(0)),
    ];
    for (name, value) in progress_attributes(&lease.progress) {
        attributes.extend(value.map(|value| (name, value)));
    }
    // DynamoDB has no empty sets.
    if !lease.parents.is_empty() {
        attributes.push(("parentShardId", AttributeValue::Ss(lease.parents.clone())));
    }
    if let Keys::OfStream(stream) = keys {
        attributes.push(("streamName", string(stream)));
        attributes.push(("shardId", string(&lease.shard)));
    }
    let owned = |(name, value): (&str, AttributeValue)| (name.to_owned(), value);
    attributes.into_iter().map(owned).collect()
}

/// The condition of a write, and what it changes.
#[derive(Debug, Default)]
pub(super) struct Expressions {
    pub(super) condition: &'static str,
    /// The values of the placeholders.
    pub(super) values: Item,
    set: Vec<String>,
    removed: Vec<&'static str>,
}

impl Expressions {
    /// The expressions for a change that `me` makes.
    pub(super) fn of(change: &Change, me: &Holder) -> Self {
        let mut this = Self::default();
        match change {
            Change::Take {
                seen,
                counter,
                progress,
            } => {
                this.condition = "leaseCounter = :seen";
                this.bind(":seen", number(seen));
                this.set("leaseOwner", string(&me.id));
                this.set("leaseCounter", number(counter));
                this.set("connectorLeaseMillis", number(me.duration.as_millis()));
                // KCL 3 names the former owner in `checkpointOwner` during its own hand-over.
                this.removed = vec!["connectorWantedBy", "checkpointOwner"];
                match progress {
                    Some(progress) => this.set_progress(progress),
                    None => this.set("connectorVersion", number(VERSION)),
                }
            }
            Change::Renew { counter, progress } => {
                this.raise_own_counter(*counter, me);
                if let Some(progress) = progress {
                    this.set_progress(progress);
                    this.set("ownerSwitchesSinceCheckpoint", number(0));
                }
            }
            Change::Release { counter } => {
                this.raise_own_counter(*counter, me);
                this.removed.push("leaseOwner");
            }
            Change::Ask { owner } => {
                this.condition = "leaseOwner = :owner AND attribute_not_exists(connectorWantedBy)";
                this.bind(":owner", string(owner));
                this.set("connectorWantedBy", string(&me.id));
            }
            Change::Withdraw => {
                this.condition = "connectorWantedBy = :me";
                this.bind(":me", string(&me.id));
                this.removed.push("connectorWantedBy");
            }
        }
        this
    }

    /// The condition that a row still has the progress of `lease`.
    pub(super) fn still_at(lease: &Lease) -> Self {
        let mut this = Self::default();
        this.bind(":checkpoint", string(spell(&lease.progress.checkpoint).0));
        match &lease.progress.position {
            Some(position) => {
                this.condition = "checkpoint = :checkpoint AND connectorPosition = :position";
                this.bind(":position", string(position));
            }
            None => {
                this.condition = "checkpoint = :checkpoint AND leaseCounter = :seen";
                this.bind(":seen", number(lease.counter));
            }
        }
        this
    }

    pub(super) fn update(&self) -> String {
        let mut clauses = Vec::new();
        if !self.set.is_empty() {
            clauses.push(format!("SET {}", self.set.join(", ")));
        }
        if !self.removed.is_empty() {
            clauses.push(format!("REMOVE {}", self.removed.join(", ")));
        }
        clauses.join(" ")
    }

    fn bind(&mut self, placeholder: &str, value: AttributeValue) {
        self.values.insert(placeholder.to_owned(), value);
    }

    /// The attribute's new value gets the placeholder `:name`.
    fn set(&mut self, name: &str, value: AttributeValue) {
        self.set.push(format!("{name} = :{name}"));
        self.bind(&format!(":{name}"), value);
    }

    fn set_progress(&mut self, progress: &Progress) {
        for (name, value) in progress_attributes(progress) {
            match value {
                Some(value) => self.set(name, value),
                None => self.removed.push(name),
            }
        }
    }

    fn raise_own_counter(&mut self, counter: u64, me: &Holder) {
        self.condition = "leaseOwner = :me AND leaseCounter < :leaseCounter";
        self.bind(":me", string(&me.id));
        self.set("leaseCounter", number(counter));
    }
}
