//! A consumer group as the owner of a shared source's splits. A split's row is the group's offset.

use std::{
    any::Any,
    collections::BTreeSet,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use connector_base::{
    Error, ErrorKind, Result, async_trait,
    config::Setting,
    source::{Member, Row, Rows, Split, SplitOwner},
};

use super::{KafkaPartition, KafkaSource, ReadPlan};
use crate::{
    client::{Admin, is_unsupported, wire::groups::Committed},
    group::{Membership, Offsets, Seat, Start, Topics, metadata::Metadata},
    settings::refuse,
    sink::MemberTransaction,
    topic::{PartitionName, partition_of, split_name},
};

/// The most bytes in one of the protocol's strings.
const LONGEST_NAME: usize = i16::MAX as usize;
/// A commit is one small request to a broker, so a member that is held makes the next one soon.
const PACE: Duration = Duration::from_millis(5);
/// An offset that hasn't changed is committed again after this many intervals, or after an hour.
///
/// Under the consumer protocol an offset expires a week after its commit, as soon as the group is
/// empty. Also, a commit that timed out can land after the next, and put an older offset back.
const REWRITE_INTERVALS: u32 = 12;
const LONGEST_UNWRITTEN: Duration = Duration::from_secs(60 * 60);

pub(super) struct GroupOwner {
    membership: Membership,
    offsets: Offsets,
    admin: Admin,
    topics: Topics,
    skip_lost_records: bool,
    rewrite_after: Duration,
    /// Whether the output was found to be on our cluster. The job starts its outputs again after an
    /// abort, which may be in an outage, and that shouldn't fail for asking again.
    is_output_checked: AtomicBool,
}

impl GroupOwner {
    /// Connects our own client if `admin` is librdkafka's, since only ours can be a member.
    pub(super) async fn connect(
        member: &Member,
        plan: &ReadPlan,
        admin: &Admin,
        topics: Topics,
    ) -> Result<Self> {
        let share = Setting::new("share");
        if member.group().len() > LONGEST_NAME {
            return Err(refuse(format!(
                "the name of a Kafka group can have {LONGEST_NAME} bytes; give {share} a shorter one"
            )));
        }
        let cluster = admin.own_client(&plan.settings).await.map_err(|error| {
            if !is_unsupported(&error) {
                return error;
            }
            refuse(format!(
                "{share} needs this connector's own Kafka client, which can't connect here: {error}; \
                 log in another way, or run one copy with {}",
                Setting::new("standby")
            ))
        })?;
        let assignment = member.assignment().clone();
        let seat = Arc::new(Seat::new(
            cluster,
            member.group(),
            assignment,
            topics.clone(),
        ));
        Ok(Self {
            membership: Membership::new(seat.clone(), member.name(), &plan.settings).await?,
            offsets: Offsets::new(seat),
            admin: admin.clone(),
            topics,
            skip_lost_records: plan.skip_lost_records,
            rewrite_after: LONGEST_UNWRITTEN.min(member.interval() * REWRITE_INTERVALS),
            is_output_checked: AtomicBool::new(false),
        })
    }

    fn add(&self, rows: &mut Rows<KafkaSource>, name: PartitionName, committed: &Committed) {
        let (topic, partition) = name;
        let listed_id = self.topics.borrow().get(&topic).and_then(|topic| topic.id);
        let metadata = Metadata::decode(&committed.metadata, committed.position.next);
        let stored_id = metadata.as_ref().and_then(|metadata| metadata.topic_id);
        let details = KafkaPartition {
            topic,
            partition,
            topic_id: stored_id.or(listed_id),
        };
        // The offset is one of an earlier topic of this name. Unless that may be skipped, discovery
        // is shown it, and reports the loss.
        if self.skip_lost_records && details.is_replaced_by(listed_id) {
            return;
        }
        let split = Split::new(details.to_string(), details, committed.position);
        rows.add(split, metadata.map(|metadata| metadata.note));
    }
}

/// The offsets to commit for those of `rows` that are still this member's.
fn offsets_of(rows: &[Row<KafkaSource>]) -> Vec<(PartitionName, Committed)> {
    let mut offsets = Vec::new();
    // A split closes only when its topic is gone, and Kafka keeps no offsets for such a topic.
    for row in rows
        .iter()
        .filter(|row| row.is_current() && !row.split().is_closed())
    {
        let details = row.split().details();
        let position = *row.split().position();
        let metadata = Metadata {
            topic_id: details.topic_id,
            note: row.note(),
        };
        let metadata = metadata.encode(position.next);
        offsets.push((details.name(), Committed { position, metadata }));
    }
    offsets
}

fn kafka_transaction(transaction: &Arc<dyn Any + Send + Sync>) -> Result<MemberTransaction> {
    MemberTransaction::of(transaction).ok_or_else(|| elsewhere("isn't Kafka"))
}

fn elsewhere(what_the_output_is: &str) -> Error {
    refuse(format!(
        "exactly-once with {} commits the group's offsets in the output's transaction, but the output \
         {what_the_output_is}; remove {} to write at least once, or run one copy with {}",
        Setting::new("share"),
        Setting::option("exactly_once"),
        Setting::new("standby")
    ))
}

#[async_trait]
impl SplitOwner<KafkaSource> for GroupOwner {
    async fn run(&self) -> Result<Infallible> {
        self.membership.run().await
    }

    async fn read(&self, rows: &mut Rows<KafkaSource>) -> Result<()> {
        let starting: BTreeSet<PartitionName> = rows
            .starting()
            .iter()
            .filter_map(|split| partition_of(split))
            .collect();
        let in_order = Vec::from_iter(starting.iter().cloned());
        let (all, starts) = tokio::try_join!(self.offsets.all(), self.offsets.starts(&in_order))?;

        let mut decided = starting;
        for (name, start) in in_order.into_iter().zip(starts) {
            match start {
                Start::At(committed) => self.add(rows, name, &committed),
                Start::Unset => {}
                Start::Undecided => {
                    rows.postpone(&split_name(&name.0, name.1));
                    decided.remove(&name);
                }
            }
        }
        for (name, committed) in all {
            if !decided.contains(&name) {
                self.add(rows, name, &committed);
            }
        }
        Ok(())
    }

    async fn write(&self, rows: &[Row<KafkaSource>]) -> Result<()> {
        self.offsets.commit(None, || Ok(offsets_of(rows))).await
    }

    async fn leave(&self) -> Result<()> {
        self.membership.leave().await
    }

    fn pace(&self) -> Duration {
        PACE
    }

    fn rewrite_after(&self) -> Option<Duration> {
        Some(self.rewrite_after)
    }

    async fn check_transaction(&self, transaction: &Arc<dyn Any + Send + Sync>) -> Result<()> {
        let transaction = kafka_transaction(transaction)?;
        if self.is_output_checked.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        // With no topic yet there is nothing to compare. Another cluster would refuse every commit.
        let topic = self.topics.borrow().keys().next().cloned();
        if let Some(topic) = topic
            && !transaction.reaches(&self.admin, &topic).await?
        {
            return Err(elsewhere(&format!(
                "is on another cluster, or its user may not read topic {topic:?}"
            )));
        }
        Ok(())
    }

    async fn write_in(
        &self,
        transaction: &Arc<dyn Any + Send + Sync>,
        rows: &[Row<KafkaSource>],
    ) -> Result<()> {
        let transaction = kafka_transaction(transaction)?;
        let all_or_nothing = || {
            let offsets = offsets_of(rows);
            match rows.iter().find(|row| !row.is_current()) {
                Some(lost) => {
                    let message = format!("this member has lost {}", lost.split().name());
                    Err(Error::new(ErrorKind::Aborted, message))
                }
                None => Ok(offsets),
            }
        };
        self.offsets
            .commit(Some(&transaction), all_or_nothing)
            .await
    }
}
