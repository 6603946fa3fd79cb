//! Three member processes that are killed, frozen and replaced at random moments.
//!
//! `KAFKA_SOAK_EVENTS` sets how often, and `KAFKA_SOAK_SEED` what happens. An aligned group waits a
//! whole session for a dead member, so events come in bursts, and the group catches up between them.

mod member;

use std::{collections::BTreeMap, env, time::Duration};

use connector_testing::{Kafka, init_logging};
use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::{Instant, sleep, sleep_until};

use self::member::{Copying, DRIFT, Job, Process};
use super::{
    alignment::greatest_lead,
    rig::{Feed, Group, PARTITIONS, SHORT_SESSION_MS},
};
use crate::support::{Topic, is_version_3};

/// The test that a member's process is started as.
const ENTRY: &str = "sharing::soak::a_few_kills_and_freezes_lose_nothing";

struct Plan {
    events: u64,
    burst: u64,
    session: Duration,
    /// The settings of the source and of the exactly-once sink.
    options: [&'static [(&'static str, &'static str)]; 2],
}

impl Plan {
    /// A transaction outlasts this session, so a member can wake with one that is still open.
    fn short_session(events: u64) -> Self {
        Self {
            events,
            burst: 2,
            session: Duration::from_millis(SHORT_SESSION_MS.parse().unwrap()),
            options: [
                &[("session.timeout.ms", SHORT_SESSION_MS)],
                &[("transaction.timeout.ms", "12000")],
            ],
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_few_kills_and_freezes_lose_nothing() {
    if let Some(job) = Job::of_this_process() {
        init_logging();
        // The runtime would wait for the read of the standard input, so a failure exits at once.
        if let Err(error) = job.run().await {
            println!("the member failed: {error:?}");
            std::process::exit(1);
        }
        return;
    }
    soak(Kafka::shared_version_3(), Plan::short_session(4)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "it takes about 20 minutes"]
async fn long_with_the_consumer_protocol() {
    assert!(!is_version_3(), "this soak needs Kafka 4");
    let plan = Plan {
        events: setting("KAFKA_SOAK_EVENTS", 100),
        burst: 5,
        session: Duration::from_secs(45),
        options: [&[], &[]],
    };
    soak(&Kafka::private().start(), plan).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "it takes about 12 minutes"]
async fn long_with_the_classic_protocol() {
    let plan = Plan::short_session(setting("KAFKA_SOAK_EVENTS", 100));
    soak(&Kafka::private().version_3().start(), plan).await;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The member is killed, and a new one joins.
    Kill,
    /// The member is stopped until its session has passed.
    Freeze,
    /// The member leaves, and a new one joins.
    Restart,
}

async fn soak(kafka: &Kafka, plan: Plan) {
    let input = Topic::on(kafka.address(), PARTITIONS as i32).await;
    let exact = Group::reading(input.clone()).await;
    let repeating = Group::reading(input.clone()).await;
    let folder = tempfile::tempdir().unwrap();
    let copying = |group: &Group| Copying {
        group: group.name.clone(),
        output: group.output.name.clone(),
    };
    let [source_options, sink_options] = plan.options.map(|options| {
        Vec::from_iter(
            options
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string())),
        )
    });
    let job = Job {
        address: kafka.address().to_owned(),
        input: input.name.clone(),
        exact: copying(&exact),
        repeating: copying(&repeating),
        folder: folder.path().to_owned(),
        source_options,
        sink_options,
    };
    println!("the members' logs are in {}", folder.path().display());

    let feed = Feed::start(&input);
    let mut members = Vec::from_iter((0..3).map(|number| Process::start(&job, number)));
    let caught_up = async |count| {
        exact.caught_up(count).await;
        repeating.caught_up(count).await;
    };
    let mut random = Rng::with_seed(setting("KAFKA_SOAK_SEED", 1));
    let mut events = Vec::new();
    caught_up(20 * PARTITIONS).await;
    while (events.len() as u64) < plan.events {
        let earlier = events.len();
        let last_event = burst(&plan, &job, &mut members, &mut events, &mut random).await;
        caught_up(feed.count() + 10 * PARTITIONS).await;
        members.iter_mut().for_each(Process::assert_running);
        let waited = last_event.elapsed();
        println!(
            "{}: {:?}, and caught up after {waited:.1?}",
            events.len(),
            &events[earlier..]
        );
    }
    let count = feed.stop().await;
    caught_up(count).await;
    for member in &mut members {
        member.leave().await;
    }

    exact.assert_each_once(count).await;
    let aborted = exact
        .output
        .records_as("read_uncommitted")
        .await
        .concat()
        .len() as i64
        - count;
    let mut written = repeating.written().await;
    let repeated = written.len() as i64 - count;
    written.dedup();
    assert!(
        written.into_iter().eq(0..count),
        "the at-least-once output lacks records"
    );
    let times = |kind| events.iter().filter(|event| **event == kind).count();
    println!(
        "{} kills, {} freezes and {} restarts: {count} records, each once; {aborted} more were \
         aborted, and at-least-once repeated {repeated}",
        times(Event::Kill),
        times(Event::Freeze),
        times(Event::Restart)
    );
    for group in [&exact, &repeating] {
        let lead = greatest_lead(&job.handed_out(&group.name));
        assert!(lead <= DRIFT, "a record was {lead} ms ahead of the group");
        let commits = assert_offsets_never_go_back(group).await;
        println!(
            "{commits} offsets were stored in order; the greatest lead was {lead} of {DRIFT} ms"
        );
    }
}

/// Adds one burst to `events`, thaws whom it has frozen, and gives the time of its last event.
async fn burst(
    plan: &Plan,
    job: &Job,
    members: &mut [Process],
    events: &mut Vec<Event>,
    random: &mut Rng,
) -> Instant {
    let mut thaws = BTreeMap::new();
    for _ in 0..plan.burst.min(plan.events - events.len() as u64) {
        sleep(Duration::from_millis(random.u64(..2500))).await;
        let awake = Vec::from_iter((0..members.len()).filter(|place| !thaws.contains_key(place)));
        let place = awake[random.usize(..awake.len())];
        let event = match random.u8(..5) {
            0 | 1 if awake.len() > 1 => Event::Freeze,
            0..=3 => Event::Kill,
            _ => Event::Restart,
        };
        let member = &mut members[place];
        member.assert_running();
        if event == Event::Freeze {
            member.signal(Signal::STOP);
            let extra = Duration::from_millis(random.u64(500..6000));
            thaws.insert(place, Instant::now() + plan.session + extra);
        } else {
            if event == Event::Restart {
                member.leave().await;
            }
            *member = Process::start(job, (3 + events.len()) as u64);
        }
        events.push(event);
    }
    let last_event = Instant::now();
    let mut thaws = Vec::from_iter(thaws);
    thaws.sort_by_key(|(_, time)| *time);
    for (place, time) in thaws {
        sleep_until(time).await;
        members[place].signal(Signal::CONT);
    }
    last_event
}

/// Goes through every commit of the group in the coordinator's own log, and gives how many there are.
async fn assert_offsets_never_go_back(group: &Group) -> usize {
    // The key of an offset has the version 1, the group, the topic and the partition.
    let mut prefix = 1_i16.to_be_bytes().to_vec();
    for name in [&group.name, &group.input.name] {
        prefix.extend((name.len() as i16).to_be_bytes());
        prefix.extend(name.as_bytes());
    }
    let log = Topic::named(&group.input.address, "__consumer_offsets")
        .records()
        .await;
    let mut latest = BTreeMap::new();
    let mut commits = 0;
    for record in log.iter().flatten() {
        let Some(partition) = record.key().and_then(|key| key.strip_prefix(&prefix[..])) else {
            continue;
        };
        // The value begins with a version and the offset.
        let offset = i64::from_be_bytes(record.value().unwrap()[2..10].try_into().unwrap());
        let before = latest.insert(partition, offset).unwrap_or(0);
        assert!(
            before <= offset,
            "partition {partition:?} went from {before} back to {offset}"
        );
        commits += 1;
    }
    assert_eq!(latest.len(), PARTITIONS as usize);
    commits
}
