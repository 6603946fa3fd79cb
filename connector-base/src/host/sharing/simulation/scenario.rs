//! What a seed decides before the simulation starts.

use fastrand::Rng;

#[derive(Debug, Clone)]
pub(super) struct Scenario {
    /// Parents come before their children. A split's name is its index.
    pub(super) splits: Vec<Log>,
    pub(super) members: usize,
    /// In milliseconds, like the records' times.
    pub(super) drift: Option<i64>,
    /// A read that isn't bounded has an idle timeout, so that it gets to the last record.
    pub(super) is_bounded: bool,
    pub(super) is_transactional: bool,
    pub(super) starts_at_latest: bool,
    /// Whether any member can make a missing row, as with leases.
    pub(super) creates_rows: bool,
    pub(super) has_crashes: bool,
    /// Whether requests are slow, fail, and give stale rows.
    pub(super) has_delays: bool,
    pub(super) troubled_steps: usize,
}

/// One split's records.
#[derive(Debug, Clone)]
pub(super) struct Log {
    /// They are sorted, and none is before a parent's last.
    pub(super) times: Vec<i64>,
    /// How many are there when the job starts.
    pub(super) backlog: usize,
    pub(super) parents: Vec<usize>,
    pub(super) has_children: bool,
}

impl Scenario {
    pub(super) fn draw(random: &mut Rng) -> Self {
        let starts_at_latest = random.u8(..4) == 0;
        let mut splits = Vec::new();
        for _ in 0..random.usize(2..=4) {
            let log = Log::draw(0, Vec::new(), random);
            splits.push(log);
        }
        if !starts_at_latest && random.bool() {
            let (parents, children) = if random.bool() {
                (vec![0], 2)
            } else {
                (vec![0, 1], 1)
            };
            let mut start: i64 = 0;
            for parent in &parents {
                let parent = &mut splits[*parent];
                parent.has_children = true;
                start = start.max(parent.times.last().copied().unwrap_or(0));
            }
            for _ in 0..children {
                splits.push(Log::draw(start, parents.clone(), random));
            }
        }
        Self {
            splits,
            members: random.usize(1..=3),
            drift: [None, Some(0), Some(10), Some(10), Some(40)][random.usize(..5)],
            is_bounded: random.bool(),
            is_transactional: random.u8(..3) == 0,
            starts_at_latest,
            creates_rows: random.bool(),
            has_crashes: random.u8(..3) > 0,
            has_delays: true,
            troubled_steps: random.usize(10..50),
        }
    }

    /// Splits with a record for each quarter of the drift, and servers that answer at once.
    pub(super) fn backlog(members: usize, splits: usize) -> Self {
        let log = Log {
            times: (0..80).map(|index| index * 250).collect(),
            backlog: 80,
            parents: Vec::new(),
            has_children: false,
        };
        Self {
            splits: vec![log; splits],
            members,
            drift: Some(1000),
            is_bounded: false,
            is_transactional: false,
            starts_at_latest: false,
            creates_rows: true,
            has_crashes: false,
            has_delays: false,
            troubled_steps: 0,
        }
    }
}

impl Log {
    fn draw(mut time: i64, parents: Vec<usize>, random: &mut Rng) -> Self {
        let mut times = Vec::new();
        for _ in 0..random.usize(..7) {
            // Some gaps are longer than any drift.
            let longest_gap = if random.u8(..8) == 0 { 100 } else { 12 };
            time += random.i64(0..longest_gap);
            times.push(time);
        }
        Self {
            backlog: random.usize(..=times.len()),
            times,
            parents,
            has_children: false,
        }
    }
}
