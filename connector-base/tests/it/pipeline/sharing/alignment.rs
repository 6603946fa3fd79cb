//! Event time across members.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use connector_base::{Pipeline, Stop, Watermarks, source::ReaderStatus};
use connector_testing::{MemorySource, eventually};
use tokio::time::Instant;

use super::{INTERVAL, Rig, Running, SPLIT_STEP, number, pass};

const DRIFT: i64 = 20;

fn aligned() -> Watermarks {
    Watermarks::monotonic().max_drift(Duration::from_millis(DRIFT as u64))
}

/// The values that any member has handed out, in order.
#[derive(Clone, Default)]
struct Handed(Arc<Mutex<Vec<i64>>>);

impl Handed {
    fn pipeline(&self, rig: &Rig, member: &str, source: MemorySource) -> Pipeline {
        let handed = self.0.clone();
        let pipeline = rig.pipeline(member, source).watermarks(aligned());
        pipeline.map(move |record| {
            handed.lock().unwrap().push(number(&record));
            record
        })
    }

    /// The time of the latest record that has been handed out of `split`.
    fn latest(&self, split: usize) -> Option<i64> {
        let values = self.0.lock().unwrap();
        let own = values
            .iter()
            .filter(|value| *value / SPLIT_STEP == split as i64);
        own.map(|value| value % SPLIT_STEP).max()
    }

    /// How far any record was ahead of the group's earliest that had yet to be handed out.
    fn greatest_lead(&self, splits: usize, records: i64) -> i64 {
        let mut next = vec![0_i64; splits];
        let mut greatest: i64 = 0;
        for value in self.0.lock().unwrap().iter() {
            let time = value % SPLIT_STEP;
            if let Some(earliest) = next.iter().filter(|next| **next < records).min() {
                greatest = greatest.max(time - earliest);
            }
            let next = &mut next[(value / SPLIT_STEP) as usize];
            *next = (time + 1).max(*next);
        }
        greatest
    }
}

#[tokio::test(start_paused = true)]
async fn the_drift_holds_against_the_slowest_member_through_joins_leaves_and_a_crash() {
    let rig = Rig::new(6, 600);
    let handed = Handed::default();
    let start = |name: &str, rate: u64| {
        let pipeline = handed.pipeline(&rig, name, rig.input.source().stop(Stop::Latest));
        Running::start(pipeline.rate(rate), rig.sink())
    };
    let slow = start("a", 100);
    let leaving = start("b", 100_000);
    pass(2000).await;
    let killed = start("c", 100_000);
    pass(2000).await;
    leaving.stop().await;
    pass(1000).await;
    killed.kill().await;
    let fast = start("d", 100_000);
    assert!(slow.end().await.unwrap().is_finished());
    assert!(fast.end().await.unwrap().is_finished());

    rig.assert_nothing_lost();
    assert_eq!(handed.greatest_lead(6, 600), DRIFT);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_read_without_waiting_for_the_interval() {
    let rig = Rig::new(2, 2000);
    let handed = Handed::default();
    let began = Instant::now();
    let members = ["a", "b"].map(|name| {
        let pipeline = handed.pipeline(&rig, name, rig.input.source().stop(Stop::Latest));
        Running::start(pipeline.rate(1000), rig.sink())
    });
    for member in members {
        assert!(member.end().await.unwrap().records_in() > 1000);
    }
    // The input spans a hundred drifts, and the rate alone takes two intervals.
    assert!(began.elapsed() < INTERVAL * 6, "{:?}", began.elapsed());
    rig.assert_each_record_once();
}

#[tokio::test(start_paused = true)]
async fn the_status_names_the_split_and_the_member_that_hold_the_group() {
    let rig = Rig::new(2, 0);
    let status = Arc::new(Mutex::new(ReaderStatus::default()));
    let reported = status.clone();
    let handed = Handed::default();
    let watching = handed.pipeline(&rig, "a", rig.input.source());
    let watching = watching.on_progress(INTERVAL, move |progress| {
        *reported.lock().unwrap() = progress.reader().clone();
    });
    let _watching = Running::start(watching, rig.sink());
    let _behind = Running::start(handed.pipeline(&rig, "b", rig.input.source()), rig.sink());
    rig.until_owns("b", 1).await;
    let behind = rig.group.splits_of("b")[0];
    rig.append(behind, 0..51);
    rig.append(1 - behind, 0..500);
    pass(5000).await;

    let status = status.lock().unwrap().clone();
    assert_eq!(status.slowest().unwrap().name(), behind.to_string());
    assert_eq!(status.slowest_member(), Some("b"));
    assert_eq!(handed.latest(1 - behind), Some(50 + DRIFT));
}

#[tokio::test(start_paused = true)]
async fn an_idle_split_holds_nobody_until_its_member_stops_saying_so() {
    let rig = Rig::new(2, 0);
    let handed = Handed::default();
    let start = |name: &str, watermarks: Watermarks| {
        let pipeline = handed.pipeline(&rig, name, rig.input.source());
        Running::start(pipeline.watermarks(watermarks), rig.sink())
    };
    let _busy = start("a", aligned());
    let _quiet = start("b", aligned().idle_after(INTERVAL));
    rig.until_owns("b", 1).await;
    let quiet = rig.group.splits_of("b")[0];
    let busy = 1 - quiet;
    rig.append(busy, 0..500);
    eventually("the busy split", async || handed.latest(busy) == Some(499)).await;

    // The mark lasts three intervals and five seconds, which is less than the session.
    rig.group.disconnect("b");
    pass(8500).await;
    rig.append(busy, 500..1000);
    pass(500).await;
    assert_eq!(handed.latest(busy), Some(499 + DRIFT));

    rig.group.reconnect("b");
    eventually("the busy split", async || handed.latest(busy) == Some(999)).await;
}
