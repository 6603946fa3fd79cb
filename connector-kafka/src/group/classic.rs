//! The classic protocol with cooperative moves, in which one member assigns the partitions.
//!
//! In a rebalance every member joins with what it owns, and goes on reading that. A move takes two
//! rebalances: the first takes the partition from its owner, which stores its position and then
//! starts the second, in which it goes to another.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use bytes::Bytes;
use connector_base::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::{
    assignor,
    seat::{Seat, Turn},
};
use crate::{
    client::wire::{
        Malformed,
        code::Code,
        groups::Standing,
        membership::{Heartbeat, JoinGroup, LeaveGroup, SyncGroup},
        subscription::{Subscription, decode_assignment, encode_assignment},
    },
    settings::{Settings, refuse},
    topic::{PartitionName, partition_of, split_name},
};

/// Java's defaults.
const DEFAULT_SESSION: Duration = Duration::from_secs(45);
const DEFAULT_INTERVAL: Duration = Duration::from_secs(3);
/// A member joins again whatever its sink does, so it needs far less than Java's five minutes.
const LEAST_REBALANCE_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the leader looks for partitions that it hasn't assigned.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(5);
const NO_GENERATION: i32 = -1;

#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    session: Duration,
    interval: Duration,
}

impl Timing {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let duration = |key: &str| {
            let millis = settings.of_membership(key)?.parse().ok()?;
            Some(Duration::from_millis(millis))
        };
        let session = duration("session.timeout.ms").unwrap_or(DEFAULT_SESSION);
        let interval = duration("heartbeat.interval.ms");
        let interval = interval.unwrap_or(DEFAULT_INTERVAL.min(session / 3));
        if interval >= session {
            return Err(refuse(format!(
                "heartbeat.interval.ms is {} and session.timeout.ms is {}, so the session would end \
                 between heartbeats; make the interval a third of the session or less",
                interval.as_millis(),
                session.as_millis()
            )));
        }
        Ok(Self { session, interval })
    }

    fn rebalance_timeout(self) -> Duration {
        self.session.max(LEAST_REBALANCE_TIMEOUT)
    }
}

pub(super) struct Classic {
    timing: Timing,
    standing: Standing,
    /// What the last assignment gave this member.
    target: BTreeSet<PartitionName>,
    /// The generation that is in force. With none, the member has to join.
    generation: Option<Generation>,
}

/// What a generation was formed on. A change in any of it calls for the next.
struct Generation {
    topics: BTreeSet<String>,
    /// The splits that this member owned and has to give up.
    surrendered: BTreeSet<String>,
    /// Only the leader has one.
    census: Option<Census>,
}

/// How many partitions each topic of any member has. One that doesn't exist has none.
struct Census {
    partitions: BTreeMap<String, i32>,
    taken: Instant,
}

impl Classic {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            standing: Standing {
                member: String::new(),
                epoch: NO_GENERATION,
            },
            target: BTreeSet::new(),
            generation: None,
        }
    }

    pub(super) fn interval(&self) -> Duration {
        self.timing.interval
    }

    /// Has the next exchange join with nothing. The seat has been vacated.
    pub(super) fn start_over(&mut self) {
        self.standing.epoch = NO_GENERATION;
        self.target.clear();
        self.generation = None;
    }

    /// Sends one heartbeat, or takes part in one rebalance.
    pub(super) async fn exchange(&mut self, seat: &Seat) -> Result<Turn> {
        self.reconcile(seat);
        let timing = self.timing;
        let Some(generation) = &mut self.generation else {
            return tokio::select! {
                turn = self.rebalance(seat) => turn,
                never = keep_alive(seat, timing) => match never {},
            };
        };
        let code = heartbeat(seat, &self.standing, timing).await?;
        if code != Code::NONE {
            return self.refused(code, "a heartbeat");
        }
        if generation.is_outdated(seat, timing).await? {
            self.generation = None;
            return Ok(Turn::Changing);
        }
        Ok(Turn::Steady)
    }

    async fn rebalance(&mut self, seat: &Seat) -> Result<Turn> {
        // What is still being given up counts as owned, or another member would get it too soon.
        let mut owned = self.target.clone();
        owned.extend(
            seat.assignment
                .held()
                .iter()
                .filter_map(|split| partition_of(split)),
        );
        let subscription = Subscription {
            topics: seat.topic_names(),
            owned,
            generation: self.standing.epoch,
        };
        let request = JoinGroup {
            group: &seat.group,
            member: &self.standing.member,
            session_timeout: self.timing.session,
            rebalance_timeout: self.timing.rebalance_timeout(),
            assignor: assignor::NAME,
            subscription: &subscription.encode(),
        };
        let joined = seat.cluster.call(seat.coordinator(), &request).await?;
        match joined.code {
            Code::NONE => {}
            Code::MEMBER_ID_REQUIRED => {
                self.standing.member = joined.standing.member;
                return Ok(Turn::Changing);
            }
            code => return self.refused(code, "a request to join"),
        }
        // The coordinator starts every member's session anew as it answers.
        self.standing = joined.standing;
        seat.confirm(self.standing.clone(), Instant::now() + self.timing.session);

        let mut census = None;
        let mut assignments = Vec::new();
        if joined.leader == self.standing.member {
            let members = subscriptions(joined.members);
            let mut topics = BTreeSet::new();
            for member in members.values() {
                topics.extend(member.topics.iter().cloned());
            }
            let counted = Census::take(seat, topics, self.timing).await?;
            for (member, partitions) in assignor::assign(&members, &counted.partitions) {
                assignments.push((member, encode_assignment(&partitions)));
            }
            census = Some(counted);
        }
        let request = SyncGroup {
            group: &seat.group,
            standing: &self.standing,
            assignments: &assignments,
            wait: self.timing.rebalance_timeout(),
        };
        let (code, assignment) = seat.cluster.call(seat.coordinator(), &request).await?;
        if code != Code::NONE {
            return self.refused(code, "a request for the assignment");
        }
        self.target = decode_assignment(&assignment).map_err(|Malformed(why)| {
            let message = format!("the assignment from the group's leader is malformed: {why}");
            Error::new(ErrorKind::InvalidData, message)
        })?;
        tracing::debug!(
            generation = self.standing.epoch,
            partitions = self.target.len(),
            "got an assignment"
        );
        self.generation = Some(Generation {
            surrendered: split_names(subscription.owned.difference(&self.target)),
            topics: subscription.topics,
            census,
        });
        self.reconcile(seat);
        Ok(Turn::Changing)
    }

    /// Follows an error code in the answer to `what`.
    fn refused(&mut self, code: Code, what: &str) -> Result<Turn> {
        match code {
            Code::REBALANCE_IN_PROGRESS => {
                self.generation = None;
                return Ok(Turn::Changing);
            }
            Code::UNKNOWN_MEMBER_ID => self.standing.member.clear(),
            Code::ILLEGAL_GENERATION => {}
            _ => return Err(code.error(what)),
        }
        Ok(Turn::Expelled(format!("Kafka answered with {code}")))
    }

    /// Brings what the job holds closer to the target.
    fn reconcile(&self, seat: &Seat) {
        let held = seat.assignment.held();
        let target = split_names(&self.target);
        for split in held.difference(&target) {
            seat.assignment.revoke(split);
        }
        for split in target.difference(&held) {
            seat.assignment.assign(split);
        }
    }

    pub(super) async fn leave(&self, seat: &Seat) -> Result<()> {
        if self.standing.member.is_empty() {
            return Ok(());
        }
        let request = LeaveGroup {
            group: &seat.group,
            member: &self.standing.member,
        };
        let left = seat
            .cluster
            .ask(seat.coordinator(), &request, |code| match code {
                Code::UNKNOWN_MEMBER_ID => Ok(()),
                code => code.check("the request"),
            });
        left.await
    }
}

impl Generation {
    async fn is_outdated(&mut self, seat: &Seat, timing: Timing) -> Result<bool> {
        let has_surrendered =
            !self.surrendered.is_empty() && self.surrendered.is_disjoint(&seat.assignment.held());
        if has_surrendered || self.topics != seat.topic_names() {
            return Ok(true);
        }
        if let Some(census) = &mut self.census
            && census.taken.elapsed() >= RECOUNT_INTERVAL
        {
            let topics = census.partitions.keys().cloned().collect();
            let recount = Census::take(seat, topics, timing).await?;
            census.taken = recount.taken;
            return Ok(recount.partitions != census.partitions);
        }
        Ok(false)
    }
}

impl Census {
    async fn take(seat: &Seat, topics: BTreeSet<String>, timing: Timing) -> Result<Self> {
        let layout = seat.look_up(&topics, timing.session).await?;
        let mut partitions = BTreeMap::new();
        for name in topics {
            let topic = layout.topics.get(name.as_str());
            partitions.insert(name, topic.map_or(0, |topic| topic.partitions));
        }
        Ok(Self {
            partitions,
            taken: Instant::now(),
        })
    }
}

async fn heartbeat(seat: &Seat, standing: &Standing, timing: Timing) -> Result<Code> {
    let request = Heartbeat {
        group: &seat.group,
        standing,
    };
    let sent = Instant::now();
    let code = seat.call(&request, timing.session).await?;
    if matches!(code, Code::NONE | Code::REBALANCE_IN_PROGRESS) {
        seat.extend(sent + timing.session);
    }
    Ok(code)
}

/// Sends heartbeats during a rebalance, which may wait longer than a session for a member that has
/// died. Their answers show that our own partitions are still ours.
async fn keep_alive(seat: &Seat, timing: Timing) -> Infallible {
    loop {
        sleep(timing.interval).await;
        if let Some(standing) = seat.standing() {
            let outcome = heartbeat(seat, &standing, timing).await;
            tracing::debug!(?outcome, "sent a heartbeat during a rebalance");
        }
    }
}

/// A member whose subscription can't be read gets nothing, and the others go on.
fn subscriptions(members: Vec<(String, Bytes)>) -> BTreeMap<String, Subscription> {
    let mut subscriptions = BTreeMap::new();
    for (member, bytes) in members {
        let subscription = Subscription::decode(&bytes).unwrap_or_else(|Malformed(why)| {
            tracing::warn!("member {member:?} gets nothing, since its request is malformed: {why}");
            Subscription::default()
        });
        subscriptions.insert(member, subscription);
    }
    subscriptions
}

fn split_names<'a>(partitions: impl IntoIterator<Item = &'a PartitionName>) -> BTreeSet<String> {
    let name = |(topic, number): &PartitionName| split_name(topic, *number);
    partitions.into_iter().map(name).collect()
}
