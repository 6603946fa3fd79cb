//! Windows and joins against plain models, for seeded orders of arrival and moments of restore.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    time::Duration,
};

use connector_base::{
    Timestamp,
    state::{IntervalJoin, KeyedLogic, Side, Window, Windows},
};
use fastrand::Rng;

use super::host::Host;

const SEEDS: u64 = 150;
const ELEMENTS: usize = 80;

fn millis(millis: i64) -> Duration {
    Duration::from_millis(millis.unsigned_abs())
}

#[derive(Debug, Clone)]
struct Arrival {
    /// Its place in the order of arrival.
    id: usize,
    key: String,
    time: i64,
    /// The watermark before it, less the allowed lateness.
    closed: Option<i64>,
}

struct Case {
    seed: u64,
    lateness: i64,
    /// In every other case, no element is later than is allowed.
    is_within_lateness: bool,
    arrivals: Vec<Arrival>,
}

impl Case {
    fn new(seed: u64, random: &mut Rng) -> Self {
        let lateness = random.i64(0..60);
        let is_within_lateness = seed.is_multiple_of(2);
        let most_delay = lateness + if is_within_lateness { 0 } else { 40 };
        let mut delayed = Vec::new();
        for _ in 0..ELEMENTS {
            let time = random.i64(-200..200);
            // Some keys are too long to be kept inline.
            let key = "k".repeat(1 + 15 * random.usize(..4));
            delayed.push((time + random.i64(0..=most_delay), key, time));
        }
        delayed.sort_by_key(|(arrival, ..)| *arrival);
        let mut arrivals = Vec::new();
        let mut closed = None;
        for (id, (_, key, time)) in delayed.into_iter().enumerate() {
            arrivals.push(Arrival {
                id,
                key,
                time,
                closed,
            });
            if random.bool() {
                closed = closed.max(Some(time - 1 - lateness));
            }
        }
        Self {
            seed,
            lateness,
            is_within_lateness,
            arrivals,
        }
    }

    /// Gives the results and the ids of the late elements. They must be the same, in the same order,
    /// if the step is restored again and again, and if the input ends in place of a last watermark.
    fn run<T: 'static, O: Debug + PartialEq, L>(
        &self,
        logic: impl Fn() -> L,
        element: impl Fn(usize) -> T,
    ) -> (Vec<(O, Option<Timestamp>)>, BTreeSet<usize>)
    where
        L: KeyedLogic<String, T, Output = O> + 'static,
    {
        let mut calm = Host::new(logic());
        let mut restored = Host::new(logic());
        let mut random = Rng::with_seed(self.seed);
        let mut last_closed = None;
        for arrival in &self.arrivals {
            if random.u8(..8) == 0 {
                restored.restart();
            }
            for host in [&mut calm, &mut restored] {
                if let Some(closed) = arrival.closed.filter(|_| arrival.closed > last_closed) {
                    host.watermark(closed + self.lateness);
                }
                host.element(&arrival.key, element(arrival.id), arrival.time)
                    .unwrap();
            }
            last_closed = arrival.closed;
        }
        assert!(calm.size() > 0, "seed {}", self.seed);
        calm.watermark(1000);
        restored.end();
        assert_eq!([calm.size(), restored.size()], [0, 0], "seed {}", self.seed);
        assert_eq!(
            calm.emitted.results, restored.emitted.results,
            "seed {}",
            self.seed
        );
        assert_eq!(
            calm.emitted.diverted, restored.emitted.diverted,
            "seed {}",
            self.seed
        );

        let diverted = calm.emitted.diverted.iter();
        let late: BTreeSet<usize> = diverted.map(|(_, record)| record.json().unwrap()).collect();
        assert!(
            !self.is_within_lateness || late.is_empty(),
            "seed {}",
            self.seed
        );
        (calm.emitted.results, late)
    }
}

fn for_each_case(mut check: impl FnMut(&Case, &mut Rng) -> usize) {
    let mut late = 0;
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        late += check(&Case::new(seed, &mut random), &mut random);
    }
    assert!(late > 100, "only {late} elements were late");
}

/// The ids in each window, by its key, start and end.
type Members = BTreeMap<(String, i64, i64), Vec<usize>>;
type Results = Vec<(Window<String, Vec<usize>>, Option<Timestamp>)>;

fn collect(ids: &mut Vec<usize>, id: &usize) {
    ids.push(*id);
}

fn members(results: Results) -> Members {
    assert!(results.is_sorted_by_key(|(_, time)| *time));
    let mut members = Members::new();
    for (window, time) in results {
        assert_eq!(time, Some(window.end() - millis(1)));
        let start = window.start().as_millis();
        let end = window.end().as_millis();
        let (key, mut ids) = window.into_parts();
        ids.sort_unstable();
        let earlier = members.insert((key, start, end), ids);
        assert_eq!(earlier, None, "a window has two results");
    }
    members
}

/// Gives the number of late elements.
fn check_fixed(case: &Case, size: i64, slide: i64, offset: i64) -> usize {
    let logic = || {
        let windows = if size == slide {
            Windows::tumbling(millis(size))
        } else {
            Windows::sliding(millis(size), millis(slide))
        };
        let windows = windows.offset(millis(offset)).late_to("late");
        windows
            .allowed_lateness(millis(case.lateness))
            .fold::<String, _>(collect)
    };
    let (results, late) = case.run(logic, |id| id);

    let mut expected = Members::new();
    let mut expected_late = BTreeSet::new();
    for arrival in &case.arrivals {
        let starts = arrival.time - size + 1..=arrival.time;
        for start in starts.filter(|start| (start - offset) % slide == 0) {
            if Some(start + size - 1) <= arrival.closed {
                expected_late.insert(arrival.id);
                continue;
            }
            let window = (arrival.key.clone(), start, start + size);
            expected.entry(window).or_default().push(arrival.id);
        }
    }
    assert_eq!(members(results), expected, "seed {}", case.seed);
    assert_eq!(late, expected_late, "seed {}", case.seed);
    late.len()
}

#[test]
fn tumbling_windows_match_the_model() {
    for_each_case(|case, random| {
        let size = random.i64(1..50);
        check_fixed(case, size, size, random.i64(0..100))
    });
}

#[test]
fn sliding_windows_match_the_model() {
    for_each_case(|case, random| {
        let slide = random.i64(3..30);
        check_fixed(case, slide + random.i64(1..50), slide, random.i64(0..100))
    });
}

#[test]
fn sessions_match_the_model() {
    for_each_case(|case, random| {
        let gap = random.i64(1..40);
        let logic = || {
            let merge = |ids: &mut Vec<usize>, later: Vec<usize>| ids.extend(later);
            let windows = Windows::sessions(millis(gap), merge).late_to("late");
            windows
                .allowed_lateness(millis(case.lateness))
                .fold::<String, _>(collect)
        };
        let (results, late) = case.run(logic, |id| id);

        let mut taken = case.arrivals.clone();
        taken.retain(|arrival| !late.contains(&arrival.id));
        taken.sort_by_key(|arrival| (arrival.key.clone(), arrival.time));
        let mut expected = Members::new();
        for session in taken.chunk_by(|a, b| a.key == b.key && b.time - a.time < gap) {
            let end = session[session.len() - 1].time + gap;
            let mut ids: Vec<_> = session.iter().map(|arrival| arrival.id).collect();
            ids.sort_unstable();
            expected.insert((session[0].key.clone(), session[0].time, end), ids);
        }
        assert_eq!(members(results), expected, "seed {}", case.seed);
        for id in &late {
            let arrival = &case.arrivals[*id];
            assert!(Some(arrival.time) <= arrival.closed, "seed {}", case.seed);
        }
        late.len()
    });
}

fn is_left(id: usize) -> bool {
    !id.is_multiple_of(3)
}

fn side(id: usize) -> Side<usize, usize> {
    if is_left(id) {
        Side::Left(id)
    } else {
        Side::Right(id)
    }
}

#[test]
fn inner_and_outer_joins_match_the_model() {
    for_each_case(|case, random| {
        let before = random.i64(-10..30).max(0);
        let after = random.i64(-10..30).max(0);
        let join = || {
            let join = IntervalJoin::<usize, usize>::new(millis(before), millis(after));
            join.allowed_lateness(millis(case.lateness)).late_to("late")
        };
        let (mut outer, late) = case.run(|| join().outer::<String>(), side);
        let (mut inner, late_for_inner) = case.run(|| join().inner::<String>(), side);

        let arrivals = case.arrivals.iter();
        let (taken, behind): (Vec<_>, Vec<_>) =
            arrivals.partition(|each| Some(each.time) > each.closed);
        assert_eq!(
            late,
            behind.iter().map(|each| each.id).collect::<BTreeSet<_>>()
        );
        assert_eq!(late, late_for_inner);
        let mut pairs = Vec::new();
        let mut rows = Vec::new();
        let mut matched = BTreeSet::new();
        for left in taken.iter().filter(|each| is_left(each.id)) {
            for right in taken.iter().filter(|each| !is_left(each.id)) {
                if left.key == right.key && (-before..=after).contains(&(right.time - left.time)) {
                    let time = Some(Timestamp::from_millis(left.time.max(right.time)));
                    pairs.push(((left.id, right.id), time));
                    rows.push(((Some(left.id), Some(right.id)), time));
                    matched.extend([left.id, right.id]);
                }
            }
        }
        for alone in taken.iter().filter(|each| !matched.contains(&each.id)) {
            let id = Some(alone.id);
            let row = if is_left(alone.id) {
                (id, None)
            } else {
                (None, id)
            };
            rows.push((row, Some(Timestamp::from_millis(alone.time))));
        }
        inner.sort_unstable();
        pairs.sort_unstable();
        assert_eq!(inner, pairs, "seed {}", case.seed);
        outer.sort_unstable();
        rows.sort_unstable();
        assert_eq!(outer, rows, "seed {}", case.seed);
        late.len()
    });
}
